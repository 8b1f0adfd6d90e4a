from __future__ import annotations

from typing import Unpack

from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._arguments import Options, declare


def unique(*columns: str, **options: Unpack[Options]) -> Rule:
    """No key repeats. It returns one row per repeated key, and skips keys with a NULL part."""
    names = given.columns("columns", columns)
    return declare("unique", names, f"{_key(names)} is unique", "uniqueness", options, by=names)


def not_unique(*columns: str, **options: Unpack[Options]) -> Rule:
    """At least one key repeats. It skips keys with a NULL part, and an empty table fails."""
    names = given.columns("columns", columns)
    return declare("not_unique", names, f"{_key(names)} repeats", "uniqueness", options, by=names)


def _key(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"
