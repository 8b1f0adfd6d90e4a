"""What a load did to each table, as far as the checks need to know."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from datetime import date
from typing import get_args

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import Mode
from dagster_lakechecks.model.result import TableWrite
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
    """None where the rows that went can't be told."""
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


def batch_size(write: TableWrite) -> int | None:
    """None for a correction, and for rows from quarantine, which counted when their load came."""
    is_load = write.is_batch or write.mode in get_args(Mode)
    return write.rows + write.rows_quarantined + write.rows_left_out if is_load else None


@dataclass(frozen=True)
class Load:
    base_snapshot: int
    changes: Mapping[TableName, TableChange] = field(default_factory=dict)
    batches: Mapping[TableName, tuple[int, date | None]] = field(default_factory=dict)
    """For rules about loads: the rows that were offered, and their business date."""
    redefined: frozenset[str] = frozenset()
    """The names of the checks whose views or macros the load has changed."""
    measured: Measured = field(default_factory=dict)
    is_write: bool = False
    """False for checks that run on the lake as it stands."""
    steady_ids: Mapping[TableName, int] = field(default_factory=dict)
    """The committed tables whose columns, and whose older rows, read as they did."""
