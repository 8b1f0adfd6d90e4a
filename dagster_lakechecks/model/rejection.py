"""A rejected load that was kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Report


@dataclass(frozen=True)
class KeptBatch:
    """The rows that a rejected load brought for one table.

    Attributes:
        table: The table that they were meant for.
        mode: The write's mode, or "sql" for the rows that statements had added.
        rows: How many there are.
        query: A SELECT of the rows, in their own types, for `Lake.sql` or any DuckDB client.
    """

    table: TableName
    mode: str
    rows: int
    query: str


@dataclass(frozen=True)
class Rejection:
    """A rejected load that `keep_rejected` holds. See `Lake.rejections`.

    Attributes:
        id: What `Lake.resend` takes.
        time: When it was rejected.
        tables: The tables that it would have written.
        batches: Its rows, each batch with a `query` that reads them.
        report: The checks' results. Empty if the batch did not fit its table, so that none ran.
        causes: Causes other than a failed check.
        author, message, metadata: As the load gave them.
        run_id: The Dagster run that made the load.
        can_resend: False where the transaction did more than write these batches.
        resent: Whether it has been resent and committed.
    """

    id: str
    time: datetime
    tables: tuple[TableName, ...]
    batches: tuple[KeptBatch, ...]
    report: Report
    causes: tuple[str, ...] = ()
    author: str | None = None
    message: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    run_id: str | None = None
    can_resend: bool = True
    resent: bool = False

    @property
    def stopped_by(self) -> list[str]:
        """The names of the checks that rejected it, and then its other `causes`."""
        return [*(result.name for result in self.report if result.rejects), *self.causes]

    @property
    def rows(self) -> int:
        """The number of rows in all its batches."""
        return sum(batch.rows for batch in self.batches)

    @property
    def state(self) -> str:
        """One of "resent", "waiting", and "on record" if it can't be resent."""
        return "resent" if self.resent else "waiting" if self.can_resend else "on record"
