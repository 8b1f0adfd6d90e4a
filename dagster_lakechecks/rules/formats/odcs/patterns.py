"""A contract's pattern may match anywhere in the text, as in JSON Schema. Ours match all of it."""

from contextlib import suppress
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds.validity import matches

_START, _END = "^(?:", ")$"


def anchored(whole: str) -> str:
    return f"{_START}{whole}{_END}"


def matching(column: str, pattern: Any) -> Rule:
    as_given = matches(column, pattern)
    if pattern.startswith(_START) and pattern.endswith(_END):
        with suppress(InvalidRule):  # in ^(?:a)|(?:b)$ those parentheses are no pair
            return matches(column, pattern[len(_START) : -len(_END)])
    is_enclosed = pattern.startswith("^") and pattern.endswith("$") and pattern[-2] != "\\"
    if is_enclosed and "|" not in pattern:
        return as_given
    label = f"{column} has a match of {pattern}"
    return matches(column, f"(?s:.*)(?:{pattern})(?s:.*)", label=label)
