"""The last steps of a gated connection, which make a load of what its statements have left."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from dagster_lakechecks import writing
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import PENDING, Column, describe
from dagster_lakechecks.gate.connection.steps import NOT_REPEATED
from dagster_lakechecks.gate.effects import Step, Summary, Written
from dagster_lakechecks.gate.steps import quarantine, statement, superseding, tracking
from dagster_lakechecks.model.errors import CommitConflict
from dagster_lakechecks.model.names import TableName, fold, quarantine_of
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.result import PartitionSize, TableWrite
from dagster_lakechecks.rulebook.editing import columns_in, declare
from dagster_lakechecks.writing import alterations, pending
from dagster_lakechecks.writing.partitions import PartitionList


def last_steps(read_at: Mapping[str, int], may_differ: bool, has_updates: bool) -> list[Step]:
    """`may_differ`: a second run reads a frame or a file that may have changed, or a stream."""
    as_loads = partial(_as_loads, has_updates)
    steps = same_rows_or_none(as_loads) if may_differ else [as_loads]
    return [_require_fresh(read_at), statement.require_as_declared, *steps]


def same_rows_or_none(*between: Step) -> list[Step]:
    """Last steps that refuse a second run of the statements, if it writes other rows."""
    return [_require_same(_added), *between, tracking.find_rows, _require_same(_removed)]


def _require_fresh(read_at: Mapping[str, int]) -> Step:
    """Rows that were read before the lock, and written under it, would undo a commit in between."""

    def step(session: Session, so_far: Summary) -> list[Written]:
        for table in so_far.loaded:
            if (since := read_at.get(fold(table.name), so_far.base)) == so_far.base:
                continue
            log = session.database.metadata.changes_back_from(so_far.base)
            later = [changes for _, changes in islice(log, so_far.base - since)]
            ids = [so_far.book.table_ids.get(table, -1)]
            if len(later) < so_far.base - since or any(c.touches(ids, [table]) for c in later):
                raise CommitConflict(
                    f"Another writer changed {table} after this block had read it, and before the "
                    "block's first write took the lock. Nothing was written. Run it again, or "
                    "put it between BEGIN, which takes the lock at once, and COMMIT."
                )
        return []

    return step


def _require_same(rows_of: Callable[[Session, Summary, TableName], str]) -> Step:
    runs: list[object] = []

    def step(session: Session, so_far: Summary) -> Iterator[Written]:
        relations = (rows_of(session, so_far, table) for table in so_far.by_sql)
        digest = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM "
        runs.append([session.execute(digest + rows) for rows in relations])
        if runs[-1] != runs[0]:
            yield Written(so_far.by_sql[0], None, refusal=NOT_REPEATED)

    return step


def _added(session: Session, _: Summary, table: TableName) -> str:
    return pending.new_rows(session, table)


def _removed(session: Session, so_far: Summary, table: TableName) -> str:
    """If the removed rows were not copied, the ids of the remaining ones identify them."""
    if removed := so_far.changes[table].removed:
        return removed.relation
    return pending.rows_where(session, table, f"NOT {PENDING}", ids_only=True)


def _as_loads(has_updates: bool, session: Session, so_far: Summary) -> Iterator[Written]:
    """One write for each table, in place of one for each statement."""
    for table in so_far.by_sql:
        options, split = so_far.sql_options(table), None
        n_added, n_removed = tracking.count_rows(session, so_far, table)
        is_batch = any(w.brings_rows for w in so_far.current if w.table == table)
        if (is_batch or n_removed) and superseding.may_have_rows(so_far, table):
            yield from _supersede(session, so_far, table, has_updates)
        sizes = _sizes(session, table, options, n_added) if is_batch else ()
        if n_added and (split := _quarantine(session, so_far, table, has_updates)):
            yield Written.aside(quarantine_of(table))
        n_aside = split.bad.count if split else 0
        write = TableWrite(
            table,
            "sql",
            n_added - n_aside,
            n_removed,
            n_aside,
            business_date=str(options.business_date) if options.business_date else None,
            is_batch=is_batch,
            partitions=sizes,
        )
        whole = Written(table, so_far.changes[table], write, options, sums_up=True)
        if split:
            refusal = split.refusal(table, options.max_quarantine)
            whole = replace(whole, set_aside=split.by_check, refusal=refusal)
        yield whole


def _sizes(
    session: Session, table: TableName, options: WriteOptions, n_rows: int
) -> tuple[PartitionSize, ...]:
    if options.partition is None:
        return ()
    columns, rows = describe(session, session.table(table)), pending.new_rows(session, table)
    return PartitionList(table, [options.partition]).sizes(session, columns, rows, n_rows)


def _supersede(
    session: Session, so_far: Summary, table: TableName, has_updates: bool
) -> Iterator[Written]:
    """SQL has replaced the table, or its partition, if it cleared it and left no older row."""
    cleared = {written.clears for written in so_far.current if written.table == table}
    columns, partition = (
        describe(session, session.table(table)),
        so_far.sql_options(table).partition,
    )
    if "all" in cleared:
        replaced = "true"
    elif "some" in cleared and partition is not None:
        replaced = writing.partition_predicate(session, table, columns, partition)
    else:
        return
    surely_new = "false" if has_updates else PENDING  # an updated row is pending too
    is_new = _inserted(session, so_far, table, columns, has_updates) or surely_new
    older = pending.rows_where(session, table, f"NOT ({is_new})")
    if not session.execute(f"SELECT 1 FROM {older} WHERE {replaced} LIMIT 1"):
        yield from superseding.by_slice(session, table, columns, replaced)


def _quarantine(
    session: Session, so_far: Summary, table: TableName, has_updates: bool
) -> quarantine.Split | None:
    """Only inserted rows. To take out one that was updated would lose its earlier values."""
    declared = declare(so_far.book, so_far.declarations, columns_in(session)).concerning({table})
    if not (entries := quarantine.rules_for(so_far, table, so_far.sql_options(table), declared)):
        return None
    columns = describe(session, name := session.table(table))
    if (inserted := _inserted(session, so_far, table, columns, has_updates)) is None:
        return None
    rows, n_rows = session.keep(f"FROM {name} WHERE {inserted}", "inserted")
    prepared = writing.Prepared(table, columns, rows, n_rows, inserted, False, ())
    split = quarantine.set_aside(session, so_far, prepared, entries, {})
    if split:
        writing.apply(
            session, writing.narrow(session, prepared, split.good.relation, split.good.count)
        )
    return split


def _inserted(
    session: Session,
    so_far: Summary,
    table: TableName,
    columns: Sequence[Column],
    has_updates: bool,
) -> str | None:
    """True for the rows that were inserted, not updated. None if we can't tell."""
    inserted = pending.inserted(columns)
    if inserted and has_updates and (table_then := alterations.committed_as(session, table)):
        inserted += f" AND {pending.is_not_an_update(session, table, table_then, so_far.base)}"
    return inserted
