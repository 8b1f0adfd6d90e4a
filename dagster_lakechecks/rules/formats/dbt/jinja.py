"""Telling where a project's Jinja decides something. None of it is ever run."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule

ADVICE = "Run `dbt compile`, and give target/manifest.json."

_KNOWN_PACKAGES = ("dbt", "dbt_duckdb", "dbt_utils", "dbt_expectations")
# dbt takes an argument that is only such a call as if it stood in braces.
_JINJA = re.compile(r"\{[{%#]|^\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*$")

PLACING = ("alias", "schema", "database", "target_schema", "target_database", "enabled", "contract")
"""The configs that decide where a model's table is, and which of its clauses count."""
NAMING = ("generate_schema_name", "generate_alias_name", "generate_database_name")

_DEFINITION = re.compile(r"\{%[-+]?\s*(macro|test)\s+(\w+)")
_CONFIG = re.compile(r"\bconfig\s*\(.*?(?:\)\s*-?\}\}|\Z)", re.DOTALL)
_PLACING = re.compile(rf"""\b(?:(?:{"|".join(PLACING)})(?=["']?\s*[=:])|ephemeral\b)""")


def has_jinja(value: object) -> bool:
    return isinstance(value, str) and bool(_JINJA.search(value))


def require_plain(settings: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if has_jinja(settings.get(key)):
            raise InvalidRule(f"Only dbt can work out its {key}, {settings[key]!r}. {ADVICE}")


def own_macros(macros: Iterable[Mapping[str, Any]]) -> set[str]:
    """The names under which a project's macros could stand in for those that we know."""
    names = (macro["name"] for macro in macros if macro["package_name"] not in _KNOWN_PACKAGES)
    return {name.removeprefix("default__").removeprefix("duckdb__") for name in names}


def macros_defined(text: str) -> list[str]:
    return [name if tag == "macro" else f"test_{name}" for tag, name in _DEFINITION.findall(text)]


def placing_in(code: str) -> list[str]:
    """What a model's own `config()` says about where its table is, or whether it has one."""
    return sorted({word for call in _CONFIG.findall(code) for word in _PLACING.findall(call)})
