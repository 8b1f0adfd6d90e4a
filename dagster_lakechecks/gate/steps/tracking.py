"""Noting which rows a transaction adds to a table and removes from it."""

from collections.abc import Iterator

from dagster_lakechecks.catalog import row_counts
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.removed_rows import copy_removed
from dagster_lakechecks.catalog.tables import PENDING
from dagster_lakechecks.checking.change import Rows, TableChange
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.gate.effects import Summary, Written
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.writing import Prepared, pending


def change_with(
    session: Session, so_far: Summary, prepared: Prepared, watched: bool, by_load: bool
) -> TableChange:
    """Before a write, which knows its rows unless the transaction has changed the table already.

    `watched`: some check reads the table. `by_load`: we must know which failures this load caused.
    """
    table, why_full = prepared.table, _why_full(prepared)
    if table in so_far.changes or not watched:
        return unseen(session, so_far, table, why_full, prepared.replaces is not None)
    rows = Rows(prepared.rows, prepared.n_rows)
    if prepared.created or prepared.replaces == "true":
        # Copying a whole table pays only to tell whose failures are new.
        removed = _removed(session, prepared) if by_load or prepared.created else None
        return TableChange(rows, removed, whole=True, why_full=why_full, n_rows=rows.count)
    n_rows = row_counts.committed(session, so_far.present_ids[table])
    n_rows += rows.count - (removed := _removed(session, prepared)).count
    return TableChange(
        rows, removed, False, why_full, n_rows, pending.are_identifiable(prepared.columns)
    )


def unseen(
    session: Session, so_far: Summary, table: TableName, why_full: str | None, may_remove: bool
) -> TableChange:
    """A change whose rows are left for `find_rows`."""
    earlier = so_far.changes.get(table, TableChange(removed=_nothing(session, table)))
    removed = None if may_remove or why_full else earlier.removed
    return TableChange(removed=removed, why_full=earlier.why_full or why_full)


def find_rows(session: Session, so_far: Summary) -> Iterator[Written]:
    """A last step. After SQL or several writes, only DuckLake knows what has become of a table."""
    for table in so_far.loaded:
        is_unseen = so_far.changes[table].added is None and table in so_far.book.namespace.tables
        if is_unseen and any(entry.concerns({table}) for entry in so_far.checks):
            yield Written(table, _found(session, so_far, table))


def count_rows(session: Session, so_far: Summary, table: TableName) -> tuple[int, int]:
    """How many rows the transaction added to a table, and how many committed ones it removed."""
    name, change = session.table(table), so_far.changes[table]
    n_added = session.value(f"SELECT count(*) FROM {pending.new_rows(session, table)}")
    if change.removed is not None:
        return n_added, change.removed.count
    n_kept = session.value(f"SELECT count(*) FROM {name}") - n_added
    return n_added, max(_n_before(session, so_far, table) - n_kept, 0)


def _found(session: Session, so_far: Summary, table: TableName) -> TableChange:
    scans, change = Scans(session), so_far.changes[table]
    if not pending.are_identifiable(scans.columns(table)):
        return TableChange(why_full="a column named snapshot_id hides which rows are new")
    name, removed, why_full = session.table(table), change.removed, change.why_full
    if table not in so_far.book.table_ids:
        removed = _nothing(session, table)
    if not session.execute(f"SELECT 1 FROM {name} WHERE NOT {PENDING} LIMIT 1"):
        rows = Rows(f"({scans.rows(table)})", session.value(f"SELECT count(*) FROM {name}"))
        by_load = all(options.effective_scope == "load" for options in so_far.loaded[table])
        if removed is None and by_load and not why_full:
            removed = _removed_since(session, so_far, table, _n_before(session, so_far, table))
        return TableChange(rows, removed, True, why_full or f"{table} was replaced", rows.count)
    if why_full and change.removed is None:
        return change  # older rows may read differently now, or have come from another table
    n_added, n_removed = count_rows(session, so_far, table)
    removed = change.removed or _removed_since(session, so_far, table, n_removed)
    added = Rows(*session.keep(f"FROM {name} WHERE {PENDING}", "added"))
    n_rows = _n_before(session, so_far, table) + n_added - n_removed
    unknown = None if removed else f"the rows that {table} has lost can't be told"
    return TableChange(added, removed, False, why_full or unknown, n_rows)


def _removed_since(session: Session, so_far: Summary, table: TableName, n: int) -> Rows | None:
    if n == 0:
        return _nothing(session, table)
    copy = copy_removed(session, table, so_far.base, n)
    return Rows(copy, n) if copy else None


def _n_before(session: Session, so_far: Summary, table: TableName) -> int:
    table_id = so_far.present_ids.get(table)
    return 0 if table_id is None else row_counts.committed(session, table_id)


def _nothing(session: Session, table: TableName) -> Rows:
    return Rows(f"(FROM {session.table(table)} WHERE false)", 0)


def _removed(session: Session, prepared: Prepared) -> Rows:
    if prepared.replaced:
        return Rows(*prepared.replaced)
    if prepared.replaces is None or prepared.created:
        return Rows(f"(FROM {prepared.rows} WHERE false)", 0)
    select = f"FROM {session.table(prepared.table)} WHERE {prepared.replaces}"
    return Rows(*session.keep(select, "removed"))


def _why_full(prepared: Prepared) -> str | None:
    if prepared.created:
        return f"{prepared.table} is new"
    if prepared.schema_changes:
        return f"the schema of {prepared.table} has changed"
    return f"{prepared.table} was replaced" if prepared.replaces == "true" else None
