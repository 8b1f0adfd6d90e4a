from __future__ import annotations

import sys
from typing import Any, Unpack

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import require_count
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._arguments import Names, Options, declare


def row_count(min: int | None = None, max: int | None = None, **options: Unpack[Options]) -> Rule:
    """The table's number of rows is within bounds."""
    spec = given.count_bounds(min, max)
    label = f"the number of rows is {given.in_words(spec)}"
    return declare("row_count", [], label, "volume", options, **spec)


def group_row_count(
    by: Names, min: int | None = None, max: int | None = None, **options: Unpack[Options]
) -> Rule:
    """Each group's number of rows is within bounds. It skips keys with a NULL part."""
    spec = {"by": given.columns("by", by), **given.count_bounds(min, max)}
    label = f"the number of rows per {', '.join(spec['by'])} is {given.in_words(spec)}"
    return declare("group_row_count", spec["by"], label, "volume", options, **spec)


def batch_size(min: int | None = None, max: int | None = None, **options: Unpack[Options]) -> Rule:
    """The batch's number of rows, before any quarantine, is within bounds."""
    spec = given.count_bounds(min, max)
    label = f"the number of rows in a batch is {given.in_words(spec)}"
    return declare("batch_size", [], label, "volume", options, **spec)


def volume_change(
    *,
    max_drop: float | None = None,
    max_spike: float | None = None,
    history: int = 7,
    min_history: int = 3,
    **options: Unpack[Options],
) -> Rule:
    """The batch is at most a share smaller or larger than the median of the last `history` loads.

    It is skipped while the stamps tell of fewer than `min_history` loads.
    """
    given.number("max_drop", max_drop, 0, 1)
    given.number("max_spike", max_spike, 0, sys.maxsize)
    require_count("history", history, InvalidRule)
    require_count("min_history", min_history, InvalidRule)
    if max_drop is None and max_spike is None:
        raise InvalidRule("The rule has no bounds. Give max_drop, max_spike or both.")
    if not 1 <= min_history <= history:
        raise InvalidRule(f"min_history={min_history} must be from 1 to history ({history}).")
    shares = {"smaller": max_drop, "larger": max_spike}
    limits = " or ".join(f"{s * 100:g}% {word}" for word, s in shares.items() if s is not None)
    spec: dict[str, Any] = {"history": history, "min_history": min_history}
    spec["max_drop"], spec["max_spike"] = (None if s is None else float(s) for s in shares.values())
    label = f"a batch is at most {limits} than usual"
    return declare("volume_change", [], label, "volume", options, **spec)
