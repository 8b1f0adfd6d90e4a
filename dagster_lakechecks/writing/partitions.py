"""A slice as the single partitions that it lists."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from itertools import groupby, product
from typing import Any

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.limits import MAX_PARTITIONS
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import PartitionSize
from dagster_lakechecks.model.source import Partition, Window
from dagster_lakechecks.writing.slices import listed_parts, predicates

Single = Mapping[str, Any]


@dataclass(frozen=True)
class PartitionList:
    """The partitions of some slices: one for each combination of the values of their keys."""

    table: TableName
    slices: Sequence[Partition]

    @cached_property
    def _parts(self) -> list[dict[str, list[Any]]]:
        return [part for each in self.slices for part in listed_parts(self.table, each)]

    @cached_property
    def _singles(self) -> list[Single]:
        if sum(math.prod(map(len, part.values())) for part in self._parts) > MAX_PARTITIONS:
            raise ConfigError(
                f"The load has more than {MAX_PARTITIONS:,} partitions, which are too many to "
                "judge one by one. Load fewer at a time."
            )
        choices = (dict(zip(p, c, strict=True)) for p in self._parts for c in product(*p.values()))
        return list({repr(single): single for single in choices}.values())

    @cached_property
    def labels(self) -> list[str]:
        return [
            ", ".join(f"{key}={_shown(value)}" for key, value in single.items())
            for single in self._singles
        ]

    def numbering(self, session: Session, columns: Sequence[Column]) -> tuple[str, str]:
        """SQL that is true for a row in any of the partitions, and SQL for that one's index."""
        singles, predicate = self._singles, predicates(session, self.table, columns, self._parts)

        def halved(start: int, end: int) -> str:
            if end - start <= 1:
                return str(start)
            middle = (start + end) // 2
            is_early = predicate(list(_gathered(singles[start:middle])))
            return (
                f"CASE WHEN {is_early} THEN {halved(start, middle)} ELSE {halved(middle, end)} END"
            )

        return predicate(self._parts), halved(0, len(singles))

    def sizes(
        self, session: Session, columns: Sequence[Column], rows: str, n_rows: int
    ) -> tuple[PartitionSize, ...]:
        """The rows of a batch in each partition. Empty if we can't tell the partitions apart."""
        with suppress(ConfigError):
            counts = {0: n_rows}
            if len(self._singles) > 1:
                within, index = self.numbering(session, columns)
                query = f"SELECT {index}, count(*) FROM {rows} WHERE {within} GROUP BY 1"
                counts = dict(session.execute(query))
            return tuple(_size(each, counts.get(i, 0)) for i, each in enumerate(self._singles))
        return ()


def _gathered(singles: Sequence[Single]) -> Iterator[Single]:
    """Neighbours that differ only in their last key, as one, whose windows can be joined."""
    for _, alike in groupby(singles, lambda each: repr((list(each), list(each.values())[:-1]))):
        first, *others = alike
        last = list(first)[-1]
        yield {**first, last: [each[last] for each in (first, *others)]}


def _size(single: Single, n_rows: int) -> PartitionSize:
    times = {key: time for key, value in single.items() if (time := _time(value))}
    others = sorted((fold(key), str(value)) for key, value in single.items() if key not in times)
    series = hashlib.sha256(repr(others).encode()).hexdigest()[:8] if others else ""
    return PartitionSize(n_rows, series, max(times.values(), default=None))


def _time(value: object) -> str | None:
    if isinstance(value, str) and "-" in value:
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    start = value.start if isinstance(value, Window) else value
    return start.isoformat() if isinstance(start, date) else None


def _shown(value: object) -> str:
    if isinstance(value, Window):
        return str(value.start).removesuffix("+00:00").removesuffix(" 00:00:00")
    return str(value)
