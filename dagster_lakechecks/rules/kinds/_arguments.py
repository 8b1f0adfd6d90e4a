"""Checks on the arguments that constructors share, and their wording in a label."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import duckdb

from dagster_lakechecks.model import constants
from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.names import TableLike, TableName, fold
from dagster_lakechecks.model.validation import as_names, require_count
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.quoting import require_storable

Names = str | Sequence[str]


def text(option: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InvalidRule(f"{option}={value!r} is not valid. Give text that is not empty.")
    require_storable(value, f"The rule's {option}", InvalidRule)
    return value


def switch(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidRule(f"{option}={value!r} is not valid. Give True or False.")
    return value


def sql_expression(option: str, value: object) -> str:
    if trees.is_one_for_each_column(syntax.parse_expression(sql := text(option, value))):
        raise InvalidRule(  # a row would fail only if all of the columns did
            f"{option}={value!r} stands for one condition per column. Write them out, joined by "
            "AND or OR."
        )
    return sql


def columns(option: str, value: object) -> list[str]:
    names = as_names(option, value, InvalidRule)
    if not names or len(set(map(fold, names))) < len(names):
        raise InvalidRule(f"{option}={value!r} is not valid. Name one or more columns, each once.")
    return list(names)


def table_reference(option: str, value: TableLike) -> list[str]:
    """`[schema, name]`, where an empty schema stands for that of the rule's own table."""
    if isinstance(value, str) and value and "." not in value:
        return ["", value]
    try:
        return TableName.parse(value).to_json()
    except ConfigError as error:
        raise InvalidRule(f"{option}: {error}") from None


def bounds(low: Any, high: Any, inclusive: bool = True) -> dict[str, Any]:
    if low is None and high is None:
        raise InvalidRule("The rule has no bounds. Give min, max or both.")
    if isinstance(low, bool) or isinstance(high, bool):
        raise InvalidRule("True and False can't be bounds. Give a number, text, a date or a time.")
    switch("inclusive", inclusive)
    spec = {"min": constants.encode(low), "max": constants.encode(high), "inclusive": inclusive}
    if low != low or high != high:
        raise InvalidRule("NaN can't be a bound. Give a number.")
    if isinstance(low, str) and isinstance(high, str):
        return spec  # they are read as the column's type, in which '2 hours' < '10 hours'
    try:
        empty = None not in (low, high) and (low > high or (low == high and not inclusive))
    except TypeError:
        raise InvalidRule(f"min={low!r} and max={high!r} can't be compared.") from None
    if empty:
        raise InvalidRule(f"No value lies between min={low!r} and max={high!r}.")
    return spec


def count_bounds(low: int | None, high: int | None) -> dict[str, Any]:
    for option, value in (("min", low), ("max", high)):
        if value is not None:
            require_count(option, value, InvalidRule)
    return bounds(low, high)


def number(option: str, value: Any, low: float, high: float) -> None:
    """Refuse anything but None or a number from `low` to `high`."""
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if value is not None and not (is_number and low <= float(value) <= high):
        raise InvalidRule(f"{option}={value!r} is not valid. Give a number from {low} to {high}.")


def in_words(spec: dict[str, Any]) -> str:
    """Bounds as a label says them."""
    low, high = constants.decode(spec["min"]), constants.decode(spec["max"])
    if low is not None and low == high:
        return f"exactly {low}"
    if spec["inclusive"] and None not in (low, high):
        return f"from {low} to {high}"
    words = ("at least", "at most") if spec["inclusive"] else ("above", "below")
    pairs = zip(words, (low, high), strict=True)
    return " and ".join(f"{word} {bound}" for word, bound in pairs if bound is not None)


def key_in_words(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def interval(option: str, value: object) -> str:
    """A positive length of time, as the text of a DuckDB INTERVAL."""
    written = value if isinstance(value, str) and not value.strip().isdigit() else ""
    if isinstance(value, timedelta):
        written = f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    try:
        ((spelled, positive),) = syntax.ask_duckdb(
            "SELECT $1::INTERVAL::VARCHAR, $1::INTERVAL > INTERVAL 0 SECONDS", written
        )
    except duckdb.Error:
        spelled, positive = "", False
    if not positive:
        raise InvalidRule(
            f"{option}={value!r} is not a positive length of time. Give a timedelta, or text "
            "such as '2 hours'."
        )
    return str(spelled)
