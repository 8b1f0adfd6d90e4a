"""Rules about values that are missing."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Unpack

from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import (
    MetricKind,
    MetricOptions,
    Options,
    RowKind,
    SeriesKind,
)
from dagster_lakechecks.sql.quoting import literal

__all__ = ["no_gaps", "not_null", "null_rate"]


def not_null(*columns: str, **options: Unpack[Options]) -> Rule:
    """No row has NULL in any of the columns. NaN and empty text are not NULL.

    Args:
        *columns: The columns that need a value.
        **options: See `help(rules)`.

    Example:
        rules.not_null("id", "amount")
    """
    names = given.columns("columns", columns)
    label = f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} never NULL"
    return NotNull.rule(names, label, options, columns=names)


class NotNull(RowKind, made_by=not_null, dimension="completeness"):
    def broken(self) -> str:
        return " OR ".join(f"{column} IS NULL" for column in self.columns("columns"))

    def is_about(self, columns: Sequence[str]) -> bool:
        return set(columns) <= set(self.subject)


def null_rate(
    column: str,
    *,
    min: float | None = None,
    max: float | None = None,
    inclusive: bool = True,
    **options: Unpack[MetricOptions],
) -> Rule:
    """The share of NULLs in a column is within bounds. An empty table passes.

    Args:
        column: The column.
        min, max: The bounds, from 0 to 1. Give one or both.
        inclusive: Whether a share that equals a bound passes.
        **options: See `help(rules)`. It also takes `by` and `per`.

    Example:
        rules.null_rate("email", max=0.1)
        rules.null_rate("deleted_at", min=1)  # all are NULL
    """
    given.number("min", min, 0, 1)
    given.number("max", max, 0, 1)
    spec = {"column": given.text("column", column), **given.bounds(min, max, inclusive)}
    label = f"the share of NULLs in {column} is {given.in_words(spec)}"
    return NullRate.rule([column], label, options, **spec)


class NullRate(MetricKind, made_by=null_rate, dimension="completeness"):
    def metric(self) -> str:
        return self.of_table(
            f"CAST(count(*) - count({self.column}) AS DOUBLE) / nullif(count(*), 0)"
        )


def no_gaps(
    column: str,
    *,
    every: timedelta | str | int,
    by: given.Names | None = None,
    **options: Unpack[Options],
) -> Rule:
    """No value is further than `every` from the one before it.

    Each gap is one failure. NULLs are left out.

    Args:
        column: A column of times, dates or numbers.
        every: The longest step: a `timedelta`, text such as "1 month", or for a column of numbers
            a whole number.
        by: The column or columns that tell one series from another.
        **options: See `help(rules)`.

    Example:
        rules.no_gaps("day", every="1 day", by="shop")
    """
    step = every if type(every) is int and every > 0 else given.interval("every", every)
    series = [] if by is None else given.columns("by", by)
    label = f"{given.text('column', column)} has no gap of more than {step}"
    label += f" per {', '.join(series)}" if series else ""
    spec = {"column": column, "every": step, "by": series}
    return NoGaps.rule([column], label, options, **spec)


class NoGaps(SeriesKind, made_by=no_gaps, dimension="completeness"):
    def view(self) -> str:
        column, series, every = self.column, ", ".join(self.columns("by")), self.spec["every"]
        start, end = (self.unused(name, self.spec["by"]) for name in ("gap_after", "gap_until"))
        window = f"{f'PARTITION BY {series} ' if series else ''}ORDER BY {column}"
        shown = ", ".join([*self.selected("by"), f"lag({column})"])
        steps = (
            f"SELECT {shown} OVER ({window}) AS {start}, "
            f"{column} AS {end} FROM {self.source()}{self.where(f'{column} IS NOT NULL')}"
        )
        if isinstance(every, int):
            return f"SELECT * FROM ({steps}) AS steps WHERE {end} - {start} > {every}"
        step = f"CAST({literal(every)} AS INTERVAL)"
        # Month ends follow each other too, though 28 February plus a month is 28 March.
        month_ends = f"{end} + INTERVAL 1 DAY > {start} + INTERVAL 1 DAY + {step}"
        due = f"{start} + {step}"  # a time of day wraps round at midnight
        late = f"{end} > {due} AND {due} > {start}"
        return f"SELECT * FROM ({steps}) AS steps WHERE {late} AND {month_ends}"
