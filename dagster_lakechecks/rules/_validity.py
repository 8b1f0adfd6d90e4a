from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack

import duckdb

from dagster_lakechecks.model import constants
from dagster_lakechecks.model.constants import Constant
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import require_choice
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._arguments import Options, declare
from dagster_lakechecks.sql import syntax

Aggregate = Literal["mean", "sum", "min", "max", "median", "quantile", "stddev", "distinct_count"]

_VALUES_IN_A_LABEL = 10


def accepted_values(
    column: str, values: Iterable[Constant | None], **options: Unpack[Options]
) -> Rule:
    """Each value is one of `values`. NULL passes, whether or not None is listed."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidRule(f"values={values!r} is not valid. Give a list of values.")
    listed = [value for value in values if value is not None]
    if isinstance(values, set | frozenset):
        listed.sort(key=repr)  # a set's order differs by process, and would look like a new rule
    if not listed:
        raise InvalidRule(f"No value is accepted for {column!r}. For 'all NULL' use null_rate.")
    encoded = [constants.encode(value) for value in listed]
    plain: list[Any] = [constants.decode(value) for value in encoded]
    if any(value != value for value in plain):
        raise InvalidRule(f"NaN can't be listed for {column!r}. Skip it with where='NOT isnan(…)'.")
    try:
        sorted(plain)
        mixed = len({isinstance(value, bool) for value in plain}) > 1
    except TypeError:
        mixed = True
    if mixed:
        raise InvalidRule(f"The values for {column!r} are of several types. Use one type.")
    shown = ", ".join(map(str, plain[:_VALUES_IN_A_LABEL]))
    more = len(listed) - _VALUES_IN_A_LABEL
    label = f"{given.text('column', column)} is one of {shown}"
    label += f" and {more:,} more" if more > 0 else ""
    spec = {"column": column, "values": encoded}
    return declare("accepted_values", [column], label, "validity", options, **spec)


def accepted_range(
    column: str,
    min: Constant | None = None,
    max: Constant | None = None,
    *,
    inclusive: bool = True,
    **options: Unpack[Options],
) -> Rule:
    """Each value is within bounds. NaN fails, and NULL passes."""
    spec = {"column": given.text("column", column), **given.bounds(min, max, inclusive)}
    label = f"{column} is {given.in_words(spec)}"
    return declare("accepted_range", [column], label, "validity", options, **spec)


def matches(column: str, pattern: str, **options: Unpack[Options]) -> Rule:
    """The whole of each value matches a regular expression in RE2 syntax. NULL passes."""
    try:
        syntax.ask_duckdb("SELECT regexp_full_match('', ?)", given.text("pattern", pattern))
    except duckdb.Error as error:
        raise InvalidRule(f"pattern={pattern!r} is no regular expression: {error}") from None
    spec = {"column": given.text("column", column), "pattern": pattern}
    return declare("matches", [column], f"{column} matches {pattern}", "validity", options, **spec)


def length(
    column: str, min: int | None = None, max: int | None = None, **options: Unpack[Options]
) -> Rule:
    """Each text's number of characters, or each list's of items, is within bounds. NULL passes."""
    spec = {"column": given.text("column", column), **given.count_bounds(min, max)}
    label = f"the length of {column} is {given.in_words(spec)}"
    return declare("length", [column], label, "validity", options, **spec)


def aggregate(
    column: str,
    function: Aggregate,
    *,
    min: float | None = None,
    max: float | None = None,
    inclusive: bool = True,
    quantile: float | None = None,
    **options: Unpack[Options],
) -> Rule:
    """An aggregate of the column is within bounds.

    NULLs are left out. With no values the rule passes, except that `distinct_count` is then 0.
    A NaN in the column fails it, again except for `distinct_count`. Quantiles interpolate.
    """
    require_choice("function", function, Aggregate, InvalidRule)
    if (function == "quantile") != (quantile is not None):
        raise InvalidRule("function='quantile' and quantile=… go together. Give both, or neither.")
    given.number("quantile", quantile, 0, 1)
    given.number("min", min, -math.inf, math.inf)
    given.number("max", max, -math.inf, math.inf)
    spec = {"column": given.text("column", column), **given.bounds(min, max, inclusive)}
    spec.update(function=function, quantile=None if quantile is None else float(quantile))
    figure = function if quantile is None else f"p{quantile * 100:g}"
    label = f"the {figure.replace('_', ' ')} of {column} is {given.in_words(spec)}"
    return declare("aggregate", [column, figure], label, "validity", options, **spec)
