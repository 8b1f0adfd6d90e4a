"""Telling where a project's Jinja decides something. None of it is ever run."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_KNOWN_PACKAGES = ("dbt", "dbt_duckdb", "dbt_utils", "dbt_expectations")
# dbt takes an argument that is only such a call as if it stood in braces.
_JINJA = re.compile(r"\{[{%#]|^\s*(env_var|ref|var|source|doc)\s*\(.+\)\s*$")


def has_jinja(value: object) -> bool:
    return isinstance(value, str) and bool(_JINJA.search(value))


def own_macros(macros: Iterable[Mapping[str, Any]]) -> set[str]:
    """The names under which a project's macros could stand in for those that we know."""
    names = (macro["name"] for macro in macros if macro["package_name"] not in _KNOWN_PACKAGES)
    return {name.removeprefix("default__").removeprefix("duckdb__") for name in names}
