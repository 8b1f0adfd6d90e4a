"""Noting which rows a transaction adds to a table and removes from it."""

from collections.abc import Iterator

from dagster_lakechecks.catalog import row_counts
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.checking.change import Rows, TableChange
from dagster_lakechecks.gate.effects import Summary, Written
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.writing import Prepared


def change_with(
    session: Session, so_far: Summary, prepared: Prepared, watched: bool, by_load: bool
) -> TableChange:
    """Before a write, since the rows that it removes can't be read afterwards.

    `watched`: some check reads the table. `by_load`: failures must be laid to this load.
    """
    rows, earlier = Rows(prepared.rows, prepared.n_rows), so_far.changes.get(prepared.table)
    why_full = _why_full(prepared) or (earlier.why_full if earlier else None)
    hides_pending = any(fold(column.name) == "snapshot_id" for column in prepared.columns)
    if not watched:
        return TableChange(why_full=why_full or "no check read the table when it was written")
    if earlier is None and (prepared.created or prepared.replaces == "true"):
        # Copying a whole table pays only to tell whose failures are new.
        removed = _removed(session, prepared) if by_load or prepared.created else None
        return TableChange(rows, removed, whole=True, why_full=why_full, n_rows=rows.count)
    if earlier is None:
        n_rows = row_counts.count_rows(session.database, so_far.present_ids[prepared.table])
        n_rows += rows.count - (removed := _removed(session, prepared)).count
        return TableChange(rows, removed, False, why_full, n_rows, is_pending=not hides_pending)
    if earlier.removed is None or why_full or hides_pending:
        return TableChange(why_full=why_full or "the table was written more than once")
    more = _removed(session, prepared, " AND snapshot_id IS NOT NULL")
    relation = f"(FROM {earlier.removed.relation} UNION ALL FROM {more.relation})"
    return TableChange(removed=Rows(relation, earlier.removed.count + more.count))


def find_added_rows(session: Session, so_far: Summary) -> Iterator[Written]:
    """A last step. After several writes only DuckLake knows which new rows are still there."""
    for table, change in so_far.changes.items():
        if change.added is None and change.removed is not None:
            added = session.keep(f"FROM {session.table(table)} WHERE snapshot_id IS NULL", "added")
            yield Written(table, TableChange(Rows(*added), change.removed))


def _removed(session: Session, prepared: Prepared, also: str = "") -> Rows:
    if prepared.replaces is None or prepared.created:
        return Rows(f"(FROM {prepared.rows} WHERE false)", 0)
    select = f"FROM {session.table(prepared.table)} WHERE ({prepared.replaces}){also}"
    return Rows(*session.keep(select, "removed"))


def _why_full(prepared: Prepared) -> str | None:
    if prepared.created:
        return f"{prepared.table} is new"
    if prepared.schema_changes:
        return f"the schema of {prepared.table} has changed"
    return f"{prepared.table} was replaced" if prepared.replaces == "true" else None
