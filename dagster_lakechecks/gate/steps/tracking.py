"""Noting which rows a transaction adds to a table and removes from it."""

from __future__ import annotations

from dataclasses import dataclass

from dagster_lakechecks.catalog import row_counts
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.checking.change import Rows, TableChange
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.writing import Prepared


@dataclass
class Tracker:
    """One table's change so far."""

    session: Session
    table: TableName
    table_id: int | None
    """None if this transaction makes it."""
    change: TableChange | None = None
    """After a second write it has only the rows removed, and `finish` finds those added."""

    def before_write(self, prepared: Prepared, watched: bool, by_load: bool) -> None:
        """Read what the write will remove, which can't be read afterwards.

        `watched`: some check reads the table. `by_load`: failures must be laid to this load.
        """
        rows = Rows(prepared.rows, prepared.n_rows)
        earlier, whole = self.change, prepared.created or prepared.replaces == "true"
        why_full = _why_full(prepared) or (earlier.why_full if earlier else None)
        if not watched:
            self.lose_track(why_full or "no check read the table when it was written")
        elif earlier is None and whole:
            # Copying a whole table pays only to tell whose failures are new.
            removed = self._removed(prepared) if by_load or prepared.created else None
            self.change = TableChange(
                rows, removed, whole=True, why_full=why_full, n_rows=rows.count
            )
        elif earlier is None:
            assert self.table_id is not None
            n_before = row_counts.count_rows(self.session.database, self.table_id)
            removed = self._removed(prepared)
            n_rows = n_before - removed.count + rows.count
            self.change = TableChange(
                rows,
                removed,
                why_full=why_full,
                n_rows=n_rows,
                is_pending=not _hides_pending_rows(prepared),
            )
        elif earlier.removed is None or why_full or _hides_pending_rows(prepared):
            self.lose_track(why_full or "the table was written more than once")
        else:
            more = self._removed(prepared, " AND snapshot_id IS NOT NULL")
            relation = f"(FROM {earlier.removed.relation} UNION ALL FROM {more.relation})"
            self.change = TableChange(removed=Rows(relation, earlier.removed.count + more.count))

    def lose_track(self, why: str) -> None:
        self.change = TableChange(why_full=why)

    def finish(self) -> TableChange:
        assert self.change is not None
        if self.change.added is None and self.change.removed is not None:
            # After several writes only DuckLake knows which of the new rows are still there.
            pending = self.session.keep(f"FROM {self._name} WHERE snapshot_id IS NULL", "added")
            return TableChange(Rows(*pending), self.change.removed)
        return self.change

    @property
    def _name(self) -> str:
        return self.session.table(self.table)

    def _removed(self, prepared: Prepared, also: str = "") -> Rows:
        if prepared.replaces is None or prepared.created:
            return Rows(f"(FROM {prepared.rows} WHERE false)", 0)
        select = f"FROM {self._name} WHERE ({prepared.replaces}){also}"
        return Rows(*self.session.keep(select, "removed"))


def _why_full(prepared: Prepared) -> str | None:
    if prepared.created:
        return f"{prepared.table} is new"
    if prepared.schema_changes:
        return f"the schema of {prepared.table} has changed"
    return f"{prepared.table} was replaced" if prepared.replaces == "true" else None


def _hides_pending_rows(prepared: Prepared) -> bool:
    return any(fold(column.name) == "snapshot_id" for column in prepared.columns)
