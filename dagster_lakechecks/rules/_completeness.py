from __future__ import annotations

from datetime import timedelta
from typing import Unpack

from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._arguments import Names, Options, declare


def not_null(*columns: str, **options: Unpack[Options]) -> Rule:
    """No row has NULL in any of the columns. NaN and empty text are not NULL."""
    names = given.columns("columns", columns)
    label = f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} never NULL"
    return declare("not_null", names, label, "completeness", options, columns=names)


def null_rate(
    column: str,
    *,
    min: float | None = None,
    max: float | None = None,
    inclusive: bool = True,
    **options: Unpack[Options],
) -> Rule:
    """The share of NULLs, from 0 to 1, is within bounds. An empty table passes.

    "All are NULL" is `min=1`, and "some are" is `min=0, inclusive=False`.
    """
    given.number("min", min, 0, 1)
    given.number("max", max, 0, 1)
    spec = {"column": given.text("column", column), **given.bounds(min, max, inclusive)}
    label = f"the share of NULLs in {column} is {given.in_words(spec)}"
    return declare("null_rate", [column], label, "completeness", options, **spec)


def no_gaps(
    column: str,
    *,
    every: timedelta | str | int,
    by: Names | None = None,
    **options: Unpack[Options],
) -> Rule:
    """No time is further than `every` from the one before it, in each series of `by`.

    A whole number as `every` is for a column of numbers. It returns a row for each gap, and
    leaves NULLs out.
    """
    step = every if type(every) is int and every > 0 else given.interval("every", every)
    series = [] if by is None else given.columns("by", by)
    label = f"{given.text('column', column)} has no gap of more than {step}"
    label += f" per {', '.join(series)}" if series else ""
    spec = {"column": column, "every": step, "by": series}
    return declare("no_gaps", [column], label, "completeness", options, **spec)
