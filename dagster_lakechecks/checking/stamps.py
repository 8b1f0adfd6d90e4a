"""Whether a stamp still holds: nothing that it judged has changed since."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice, takewhile, tee
from typing import TypeVar

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.snapshots import Changes, Snapshot
from dagster_lakechecks.checking.change import partition_sizes
from dagster_lakechecks.model.names import TableName, quarantine_of
from dagster_lakechecks.model.result import CheckResult, PartitionSize, TableWrite
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.rulebook.book import Entry

_MOST_LOADS = 5000


@dataclass
class Logged:
    """A commit whose stamp, which can be long, is read only if it is needed."""

    database: Database
    id: int
    changes: Changes

    @cached_property
    def snapshot(self) -> Snapshot | None:
        return next(iter(self.database.metadata.snapshots(self.id, self.id)), None)

    @property
    def stamp(self) -> Stamp | None:
        return self.snapshot.stamp if self.snapshot else None


C = TypeVar("C", Logged, Snapshot)


def last_stamp(commits: Iterator[C], touches: Callable[[C], bool]) -> tuple[C, Stamp] | str:
    """The stamp that still holds for some inputs, or else why there is none.

    `commits` run back in time with no gap. Only the last one that touched an input can tell.
    """
    if (last := next(filter(touches, commits), None)) is None:
        return "its last stamp has expired"
    if (stamp := last.stamp) is None:
        return f"snapshot {last.id} changed what it reads outside the gate"
    # With locks per table, other commits can come between a stamp's base and its own.
    n_between = last.id - stamp.base_snapshot - 1
    between = list(islice(commits, min(max(n_between, 0), last.id)))
    if len(between) != n_between or any(map(touches, between)):
        return f"the stamp of snapshot {last.id} may have missed an earlier commit"
    return last, stamp


def stamped_result(
    entry: Entry, commits: Iterator[C], touches: Callable[[C], bool], engine: str | None = None
) -> CheckResult | str:
    """A check's counted result that still holds, by this `engine` if one is given, or why not."""
    if isinstance(found := last_stamp(commits, touches), str):
        return found
    last, stamp = found
    result = stamp.report.get(entry.name)
    if result is None or result.n_fail is None or result.status not in ("passed", "failed"):
        return f"the stamp of snapshot {last.id} has no count for it"
    if result.fingerprint != entry.reading.fingerprint:
        return "the rule has changed"
    return result if engine in (None, stamp.engine) else "DuckDB's version or settings have changed"


class Chain:
    """The lake's commits, from a base snapshot back to the first one that has expired."""

    def __init__(self, database: Database, base: int, table_ids: Mapping[TableName, int]) -> None:
        self._engine, self._table_ids = database.engine, table_ids
        self._metadata = database.metadata
        logged = database.metadata.changes_back_from(base)
        (self._commits,) = tee((Logged(database, *commit) for commit in logged), 1)

    @staticmethod
    def at(database: Database, snapshot_id: int) -> Chain:
        return Chain(database, snapshot_id, database.metadata.table_ids(snapshot_id))

    def earlier_count(self, entry: Entry) -> int | str:
        """The check's count at the base snapshot, or else why that is not known."""
        touches = self._touching(entry.reading.tables, {entry.view, *entry.reading.lookups})
        result = stamped_result(entry, self._back(), touches, self._engine)
        return result if isinstance(result, str) else result.n_fail or 0

    def last_change(self, table: TableName) -> Snapshot | None:
        """The table's last commit, if its stamp holds."""
        found = last_stamp(self._back(), self._touching([table], {table}))
        return None if isinstance(found, str) else found[0].snapshot

    def has_ungated_change(self, table: TableName, is_recent: Callable[[Snapshot], bool]) -> bool:
        changes = filter(self._touching([table], {table}), self._back())
        recent = takewhile(is_recent, filter(None, (commit.snapshot for commit in changes)))
        return any(snapshot.stamp is None for snapshot in recent)

    def earlier_sizes(self, table: TableName) -> Iterator[tuple[date, PartitionSize]]:
        """The partitions of a table's gated loads, newest first, each with its commit's day."""
        names, ids = self._metadata.names_ever(table), (None, self._table_ids.get(table))

        def is_its(write: TableWrite) -> bool:
            return write.table == table or (write.table in names and write.table_id in ids)

        asides = set(map(quarantine_of, {*names, table}))  # all rows may have gone there
        touches = self._touching([table, quarantine_of(table)], {*names, *asides})
        commits = islice(filter(touches, self._back()), _MOST_LOADS)
        for snapshot in filter(None, (commit.snapshot for commit in commits)):
            if stamp := snapshot.stamp:
                writes = filter(is_its, stamp.writes)
                for size in reversed(partition_sizes(writes, stamp.dagster)):
                    yield snapshot.time.date(), size

    def was_merged(self, table: TableName) -> bool:
        """Whether one of its recent commits was a merge."""
        recent = islice(filter(self._touching([table], {table}), self._back()), 100)
        writes = (write for commit in recent if commit.stamp for write in commit.stamp.writes)
        return any((write.table, write.mode) == (table, "merge") for write in writes)

    def _back(self) -> Iterator[Logged]:
        return copy.copy(self._commits)  # a copy of a tee starts over, and reads nothing twice

    def _touching(
        self, tables: Iterable[TableName], names: set[TableName]
    ) -> Callable[[Logged], bool]:
        ids = {self._table_ids.get(table, -1) for table in tables}
        return lambda commit: commit.changes.touches(ids, names)
