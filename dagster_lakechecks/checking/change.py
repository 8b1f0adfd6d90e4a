"""What a load did to each table, as far as the checks need to know."""

from collections import Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Protocol, get_args

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import Mode
from dagster_lakechecks.model.result import WHOLE, PartitionSize, TableWrite
from dagster_lakechecks.rules.kinds._kind import Measurement

Measured = MutableMapping[tuple[str, str], Measurement]
"""What rules in Python have found already, by the check's name and the relation that it got."""


@dataclass(frozen=True)
class Rows:
    """Some rows of a table, in the table's shape."""

    relation: str
    """Usable after FROM."""
    count: int


@dataclass(frozen=True)
class TableChange:
    """The table now holds its rows of the base snapshot, less `removed`, and `added`."""

    added: Rows | None = None
    removed: Rows | None = None
    """None where the removed rows are unknown."""
    whole: bool = False
    """The table holds the added rows and no others."""
    why_full: str | None = None
    """Why no earlier count of a check on this table can be built on."""
    n_rows: int | None = None
    """The rows that the table now holds, where that is known without asking it."""
    is_pending: bool = True
    """The added rows are exactly those for which DuckLake's `snapshot_id` is NULL."""

    @property
    def is_known(self) -> bool:
        return self.added is not None and self.removed is not None

    @property
    def is_empty(self) -> bool:
        counts = [rows.count if rows else None for rows in (self.added, self.removed)]
        return counts == [0, 0] and not self.why_full


def n_offered(write: TableWrite) -> int:
    return write.rows + write.rows_quarantined + write.rows_left_out


def batch_size(write: TableWrite) -> int | None:
    """None for a correction, and for rows from quarantine, which counted when their load came."""
    is_load = write.is_batch or write.mode in get_args(Mode)
    return n_offered(write) if is_load else None


def partition_sizes(
    writes: Iterable[TableWrite], dagster: Mapping[str, Any] | None
) -> list[PartitionSize]:
    """Of one table's writes in one commit. A batch that names no partition is one."""
    sizes: Counter[tuple[str | None, str | None]] = Counter()
    batches = [(write, size) for write in writes if (size := batch_size(write)) is not None]
    day = next((w.business_date for w, _ in reversed(batches) if w.business_date), None)
    for write, size in batches:
        series = None if write.partitions is None else WHOLE
        for each in write.partitions or [PartitionSize(size, series, day)]:
            sizes[each.series, each.start] += each.rows
    # Older stamps, and SQL with no partition_expr, give one size for a whole backfill.
    if (
        batches
        and not any(write.partitions for write, _ in batches)
        and (n := _n_keys(dagster)) > 1
    ):
        return [PartitionSize(round(sizes.total() / n))] * n
    return [PartitionSize(rows, *which) for which, rows in sizes.items()]


def _n_keys(dagster: Mapping[str, Any] | None) -> int:
    """The partitions that all assets of a commit share. A stamp's `dagster` can be anything."""
    match (dagster or {}).get("assets"):
        case [{"partitions": list(keys)}, *others]:
            alike = (isinstance(each, dict) and each.get("partitions") == keys for each in others)
            return len(keys) * all(alike)
    return 0


class Partitions(Protocol):
    """A load's partitions. `PartitionList` is one, in a layer that this one does not import."""

    @property
    def labels(self) -> list[str]: ...

    def numbering(self, session: Session, columns: Sequence[Column]) -> tuple[str, str]: ...


@dataclass(frozen=True)
class Load:
    base_snapshot: int
    changes: Mapping[TableName, TableChange] = field(default_factory=dict)
    batches: Mapping[TableName, tuple[int, date | None]] = field(default_factory=dict)
    """For load rules: the rows that were offered, and their business date."""
    redefined: frozenset[str] = frozenset()
    """The names of the checks whose views or macros the load has changed."""
    measured: Measured = field(default_factory=dict)
    is_write: bool = False
    """False for checks that run on the lake as it stands."""
    steady_ids: Mapping[TableName, int] = field(default_factory=dict)
    """The committed tables whose columns, and whose older rows, read as they did."""
    sizes: Mapping[TableName, list[PartitionSize]] = field(default_factory=dict)
    partitions: Mapping[TableName, Partitions] = field(default_factory=dict)
    unpartitioned: frozenset[TableName] = frozenset()
    """The tables that got a batch which names no partition."""
