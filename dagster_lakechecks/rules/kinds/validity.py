"""Rules about the values of one column."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, Unpack

import duckdb

from dagster_lakechecks.model import constants
from dagster_lakechecks.model.constants import Constant
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import require_choice
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import MetricKind, MetricOptions, Options, RowKind
from dagster_lakechecks.rules.kinds._spelling import not_among, or_nan, outside
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.quoting import literal

__all__ = ["accepted_range", "accepted_values", "aggregate", "length", "matches"]

_VALUES_IN_A_LABEL = 10
Function = Literal["mean", "sum", "min", "max", "median", "quantile", "stddev", "distinct_count"]


def accepted_values(
    column: str, values: Iterable[Constant | None], **options: Unpack[Options]
) -> Rule:
    """Each value is in a list. NULL passes, whether or not None is listed.

    Args:
        column: The column.
        values: The values that pass, all of one type. Text is read as the column's type.
        **options: See `help(rules)`.

    Example:
        rules.accepted_values("status", ["open", "paid"])
    """
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidRule(f"values={values!r} is not valid. Give a list of values.")
    listed = [value for value in values if value is not None]
    if isinstance(values, set | frozenset):
        listed.sort(key=repr)  # a set's order differs by process, and would look like a new rule
    if not listed:
        raise InvalidRule(f"No value is accepted for {column!r}. For 'all NULL' use null_rate.")
    encoded = [constants.encode(value) for value in listed]
    if any(value != value for value in listed):  # NaT too
        raise InvalidRule(f"NaN can't be listed for {column!r}. Skip it with where='NOT isnan(…)'.")
    plain: list[Any] = [constants.decode(value) for value in encoded]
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
    return AcceptedValues.rule([column], label, options, **spec)


class AcceptedValues(RowKind, made_by=accepted_values, dimension="validity"):
    @property
    def column_type(self) -> str | None:
        return _type_of(self.spec["values"])

    def broken(self) -> str:
        return not_among(self.column, [constants.decode(value) for value in self.spec["values"]])


def accepted_range(
    column: str,
    min: Constant | None = None,
    max: Constant | None = None,
    *,
    inclusive: bool = True,
    **options: Unpack[Options],
) -> Rule:
    """Each value is within bounds. NULL passes, and NaN fails.

    Args:
        column: The column.
        min, max: The bounds. Give one or both. Text is read as the column's type.
        inclusive: Whether a value that equals a bound passes.
        **options: See `help(rules)`.

    Example:
        rules.accepted_range("amount", min=0, inclusive=False)
        rules.accepted_range("ordered_at", min="2024-01-01")
    """
    spec = {"column": given.text("column", column), **given.bounds(min, max, inclusive)}
    label = f"{column} is {given.in_words(spec)}"
    return AcceptedRange.rule([column], label, options, **spec)


class AcceptedRange(RowKind, made_by=accepted_range, dimension="validity"):
    @property
    def column_type(self) -> str | None:
        return _type_of([self.spec["min"], self.spec["max"]])

    def broken(self) -> str:
        bound = self.spec["max"] if self.spec["min"] is None else self.spec["min"]
        return outside(self.column, self.spec) + or_nan(self.column, constants.decode(bound))


def matches(column: str, pattern: str, **options: Unpack[Options]) -> Rule:
    """Each value matches a regular expression from start to end. NULL passes.

    Args:
        column: A column of text.
        pattern: The expression, in RE2 syntax, which has no lookaround and no backreference.
        **options: See `help(rules)`.

    Example:
        rules.matches("zip", "[0-9]{5}")
    """
    try:
        syntax.ask_duckdb("SELECT regexp_full_match('', ?)", given.text("pattern", pattern))
    except duckdb.Error as error:
        raise InvalidRule(f"pattern={pattern!r} is not a regular expression: {error}") from None
    spec = {"column": given.text("column", column), "pattern": pattern}
    return Matches.rule([column], f"{column} matches {pattern}", options, **spec)


class Matches(RowKind, made_by=matches, dimension="validity"):
    column_type = "VARCHAR"

    def broken(self) -> str:
        return f"NOT regexp_full_match({self.column}, {literal(self.spec['pattern'])})"


def length(
    column: str, min: int | None = None, max: int | None = None, **options: Unpack[Options]
) -> Rule:
    """The length of each text or list is within bounds. NULL passes.

    Args:
        column: A column of text or of lists.
        min, max: The fewest and the most characters, or items. Give one or both.
        **options: See `help(rules)`.

    Example:
        rules.length("country", min=2, max=2)
    """
    spec = {"column": given.text("column", column), **given.count_bounds(min, max)}
    label = f"the length of {column} is {given.in_words(spec)}"
    return Length.rule([column], label, options, **spec)


class Length(RowKind, made_by=length, dimension="validity"):
    column_type = "VARCHAR"

    def broken(self) -> str:
        return outside(f"length({self.column})", self.spec)


def aggregate(
    column: str,
    function: Function,
    *,
    min: float | None = None,
    max: float | None = None,
    inclusive: bool = True,
    quantile: float | None = None,
    **options: Unpack[MetricOptions],
) -> Rule:
    """An aggregate of a column, such as its mean, is within bounds.

    NULLs are left out. With no values the rule passes, and with a NaN it fails. `distinct_count`
    is the exception to both: it is then 0, and counts NaN as a value.

    Args:
        column: The column.
        function: "mean", "sum", "min", "max", "median", "quantile", "stddev" (of a sample) or
            "distinct_count".
        min, max: The bounds. Give one or both.
        inclusive: Whether a metric that equals a bound passes.
        quantile: For the function "quantile", which one, from 0 to 1. It is interpolated.
        **options: See `help(rules)`. It also takes `by` and `per`.

    Example:
        rules.aggregate("amount", "mean", min=10, max=100, by="region")
        rules.aggregate("amount", "quantile", quantile=0.99, max=5000)
    """
    require_choice("function", function, Function, InvalidRule)
    if (function == "quantile") != (quantile is not None):
        raise InvalidRule("function='quantile' and quantile=… go together. Give both, or neither.")
    given.number("quantile", quantile, 0, 1)
    given.number("min", min, -math.inf, math.inf)
    given.number("max", max, -math.inf, math.inf)
    spec = {"column": given.text("column", column), **given.bounds(min, max, inclusive)}
    spec.update(function=function, quantile=None if quantile is None else float(quantile))
    metric = function if quantile is None else f"p{quantile * 100:g}"
    label = f"the {metric.replace('_', ' ')} of {column} is {given.in_words(spec)}"
    return Aggregate.rule([column, metric], label, options, **spec)


class Aggregate(MetricKind, made_by=aggregate, dimension="validity"):
    @property
    def shows_value(self) -> bool:
        return bool(self.spec["function"] != "distinct_count")

    @property
    def bounds(self) -> list[float]:
        given = (constants.decode(self.spec[end]) for end in ("min", "max"))
        return [float(str(bound)) for bound in given if bound is not None]

    def metric(self) -> str:
        return self.of_table(self._aggregate(self.column))

    def is_wrong(self, value: str) -> str:
        return f"{super().is_wrong(value)} OR isnan({value})"

    def _aggregate(self, column: str) -> str:
        """The metric, or NaN if the column holds one."""
        match function := self.spec["function"]:
            case "distinct_count":
                return f"count(DISTINCT {column})"
            case "stddev":  # it raises an error on NaN and infinity
                finite, nan = f"isfinite({column})", "CAST('nan' AS DOUBLE)"
                metric = f"stddev_samp({column}) FILTER ({finite})"
                return f"CASE WHEN bool_or(NOT {finite}) THEN {nan} ELSE {metric} END"
            case "median" | "quantile":  # the division keeps a DECIMAL's midpoints whole
                share = 0.5 if function == "median" else self.spec["quantile"]
                metric = f"quantile_cont({column} / 1, {literal(share)})"
            case _:
                metric = f"{'avg' if function == 'mean' else function}({column})"
        # The maximum is then NaN, and unlike a constant it leaves the metric its type.
        return f"CASE WHEN bool_or(isnan({column})) THEN max({column}) ELSE {metric} END"


def _type_of(encoded: Iterable[Any]) -> str | None:
    types = {str: "VARCHAR", int: "DOUBLE", float: "DOUBLE", Decimal: "DOUBLE"}
    return next(filter(None, (types.get(type(constants.decode(each))) for each in encoded)), None)
