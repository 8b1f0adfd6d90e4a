"""Rules about numbers of rows."""

import statistics
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from datetime import UTC, date, datetime
from fractions import Fraction
from functools import cache
from itertools import islice, tee
from typing import Any, Unpack

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.result import WHOLE, PartitionSize, counted
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import require_count
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import (
    Evidence,
    LoadKind,
    Measurement,
    MetricKind,
    MetricOptions,
    Options,
    ViewKind,
)
from dagster_lakechecks.rules.kinds._spelling import outside

__all__ = ["batch_size", "group_row_count", "row_count", "volume_change"]


def row_count(
    min: int | None = None, max: int | None = None, **options: Unpack[MetricOptions]
) -> Rule:
    """The table's number of rows is within bounds.

    Args:
        min, max: The fewest and the most rows. Give one or both.
        **options: See `help(rules)`. It also takes `by` and `per`.

    Example:
        rules.row_count(min=1, per="partition")  # no partition is loaded empty
    """
    spec = given.count_bounds(min, max)
    label = f"the number of rows is {given.in_words(spec)}"
    return RowCount.rule([], label, options, **spec)


class RowCount(MetricKind, made_by=row_count, dimension="volume"):
    def metric(self) -> str:
        return self.of_table("count(*)")


def group_row_count(
    by: given.Names, min: int | None = None, max: int | None = None, **options: Unpack[Options]
) -> Rule:
    """Each group's number of rows is within bounds. Keys with a NULL part are skipped.

    Each group that is out of bounds is one failure.

    Args:
        by: The column or columns to group by.
        min, max: The fewest and the most rows in a group. Give one or both.
        **options: See `help(rules)`.

    Example:
        rules.group_row_count("order_id", max=100)
    """
    spec = {"by": given.columns("by", by), **given.count_bounds(min, max)}
    label = f"the number of rows per {', '.join(spec['by'])} is {given.in_words(spec)}"
    return GroupRowCount.rule(spec["by"], label, options, **spec)


class GroupRowCount(ViewKind, made_by=group_row_count, dimension="volume"):
    takes_listing = True

    def view(self) -> str:
        return f"{self.groups()} HAVING {outside('count(*)', self.spec)}"


def batch_size(min: int | None = None, max: int | None = None, **options: Unpack[Options]) -> Rule:
    """The number of rows that a load brings is within bounds. It is skipped outside a load.

    Args:
        min, max: The fewest and the most rows, before any quarantine. Give one or both.
        **options: See `help(rules)`.

    Example:
        rules.batch_size(min=1)  # rejects an empty batch
    """
    spec = given.count_bounds(min, max)
    label = f"the number of rows in a batch is {given.in_words(spec)}"
    return BatchSize.rule([], label, options, **spec)


class BatchSize(LoadKind, made_by=batch_size, dimension="volume"):
    def of_batch(self, n_rows: int, evidence: Evidence) -> Measurement:
        low, high = self.spec["min"], self.spec["max"]
        broken = n_rows < (low or 0) or (high is not None and n_rows > high)
        return Measurement(broken, f"The batch has {counted(n_rows, 'row')}.", n_rows)


def volume_change(
    *,
    max_drop: float | None = None,
    max_spike: float | None = None,
    history: int = 7,
    min_history: int = 3,
    same_weekday: bool = False,
    **options: Unpack[Options],
) -> Rule:
    """Each partition of a load has about as many rows as the median of earlier ones.

    A batch with no partition is compared with other such batches. The result's `value` is the
    change of the worst partition, as a share. It is skipped outside a load.

    Args:
        max_drop: How much smaller it may be, as a share from 0 to 1.
        max_spike: How much larger it may be: 1 allows twice the median. Give either, or both.
        history: How many earlier partitions or batches the median is taken of.
        min_history: The check is skipped while there are fewer than this.
        same_weekday: Compare a Sunday only with Sundays, and so on.
        **options: See `help(rules)`.

    Example:
        rules.volume_change(max_drop=0.5, max_spike=1, same_weekday=True)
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
    given.switch("same_weekday", same_weekday)
    if same_weekday:  # else the rule stays as earlier releases stored it
        spec["same_weekday"] = True
        label += " on its weekday"
    return VolumeChange.rule([], label, options, **spec)


class VolumeChange(LoadKind, made_by=volume_change, dimension="volume"):
    def of_batch(self, n_rows: int, evidence: Evidence) -> Measurement:
        today, (earlier,) = datetime.now(UTC).date(), tee(evidence.earlier_sizes, 1)
        history = cache(lambda *alike: self._history(lambda: copy(earlier), *alike))
        found = [
            self._against(size, history(size.series, bool(size.start), self._weekday(today, size)))
            for size in evidence.sizes
        ]
        worst = max(found, key=lambda m: (bool(m.broken), m.broken is False, abs(m.value or 0)))
        if (n_broken := sum(bool(each.broken) for each in found)) > 1:
            return replace(worst, note=f"{worst.note} {n_broken:,} partitions are out of bounds.")
        return worst

    def _weekday(self, committed: date, size: PartitionSize) -> int | None:
        day = date.fromisoformat(size.start[:10]) if size.start else committed
        return day.weekday() if self.spec.get("same_weekday") else None

    def _history(
        self,
        earlier: Callable[[], Iterator[tuple[date, PartitionSize]]],
        series: str | None,
        is_dated: bool,
        weekday: int | None,
    ) -> list[int] | str:
        """The sizes to compare with, or why there are too few."""

        def last(is_alike: Callable[[str | None], bool]) -> list[int]:
            sizes = (size for day, size in earlier() if self._weekday(day, size) == weekday)
            return [*islice((s.rows for s in sizes if is_alike(s.series)), self.spec["history"])]

        least = self.spec["min_history"]
        own = known = last(lambda other: None in (series, other) or series == other)
        # A partition with no time, such as a month's number, may be loaded only once.
        if len(own) < least and not is_dated and series != WHOLE:
            known = last(lambda other: other != WHOLE)
        if len(known) < least:
            return f"It needs {counted(least, 'earlier load')}, and has {len(known)}."
        return own or known

    def _against(self, size: PartitionSize, sizes: list[int] | str) -> Measurement:
        if isinstance(sizes, str):
            return Measurement(None, sizes)
        usual, n_rows = statistics.median(map(Fraction, sizes)), size.rows
        moves = ((usual - n_rows, self.spec["max_drop"]), (n_rows - usual, self.spec["max_spike"]))
        broken = any(by > usual * Fraction(str(share)) for by, share in moves if share is not None)
        note = f"The batch has {counted(n_rows, 'row')}, and the usual load {float(usual):,.15g}."
        if size.series not in (None, WHOLE):
            which = f"The partition of {size.start[:10]}" if size.start else "A partition"
            note = f"{which} has {counted(n_rows, 'row')}, and the usual one {float(usual):,.15g}."
        return Measurement(broken, note, float(n_rows / usual - 1) if usual else None)
