"""A rejected load that was kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Report


@dataclass(frozen=True)
class KeptBatch:
    table: TableName
    mode: str
    """`sql` for the rows that statements had added."""
    rows: int
    query: str
    """A SELECT of the rows, in their own types, for any DuckDB client."""


@dataclass(frozen=True)
class Rejection:
    id: str
    time: datetime
    tables: tuple[TableName, ...]
    batches: tuple[KeptBatch, ...]
    report: Report
    """Empty where the batch did not fit its table, so that no check ran."""
    causes: tuple[str, ...] = ()
    """Those that are no check's failure."""
    author: str | None = None
    message: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    run_id: str | None = None
    can_resend: bool = True
    """False where the transaction did more than write these batches."""
    resent: bool = False

    @property
    def stopped_by(self) -> list[str]:
        return [*(result.name for result in self.report if result.rejects), *self.causes]

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)

    @property
    def state(self) -> str:
        return "resent" if self.resent else "waiting" if self.can_resend else "on record"
