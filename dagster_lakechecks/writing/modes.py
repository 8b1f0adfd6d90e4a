"""The steps of a write: prove the batch, shape the table, and put the rows in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.key_index import KeyIndex
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.sql.quoting import identifier, identifiers
from dagster_lakechecks.writing import alterations, ddl, feed, merging, pending
from dagster_lakechecks.writing.batch import Batch
from dagster_lakechecks.writing.conversion import unsigned_zeros
from dagster_lakechecks.writing.messages import example, log, names, progress
from dagster_lakechecks.writing.schema import Intake, SchemaPlan, plan_schema
from dagster_lakechecks.writing.slices import partition_keys, partition_predicate, subject_sql
from dagster_lakechecks.writing.values import require_faithful


@dataclass(frozen=True)
class Prepared:
    """A table that is ready for a batch, and the batch in the table's shape."""

    table: TableName
    columns: tuple[Column, ...]
    """The table's columns after any change."""
    rows: str
    """For a FROM clause: the rows as the table will hold them, the same at each reading."""
    n_rows: int
    replaces: str | None
    """A predicate over the table's bare columns for the rows that `apply` removes."""
    created: bool
    schema_changes: tuple[str, ...]
    key: tuple[Column, ...] = ()
    required: tuple[str, ...] = ()
    """The columns that take no NULL."""
    files: str | None = None
    """Where `replaces` has to read every key of some files, a condition that picks those."""
    replaced: tuple[str, int] | None = None
    """A copy of the rows that `replaces` picks, and their number, once it has been made."""
    sequence: tuple[Column, ...] = ()
    deletes: str | None = None
    """For a FROM clause: the rows of a change feed that remove their keys."""
    outdated: str | None = None
    """Likewise, those that newer rows supersede. They have only the batch's columns."""

    def merged_keys(self) -> str:
        """For a FROM clause: the key and the sequence of each row that is written or deleted."""
        listed = identifiers(dict.fromkeys(column.name for column in (*self.key, *self.sequence)))
        parts = (f"SELECT {listed} FROM {rows}" for rows in (self.rows, self.deletes) if rows)
        return f"({' UNION ALL '.join(parts)})"


def precheck(
    session: Session,
    table: TableName,
    existing: tuple[Column, ...] | None,
    batch: Batch,
    options: WriteOptions,
) -> str | None:
    """Do the scans of `prepare` ahead of the lock. The batch remembers their answers.

    It gives the rows as the table will hold them, where they can be known so early.
    """
    if existing is not None and options.on_schema_change == "follow":
        return None  # the types then depend on the table's rows, which only the lock holds still
    load = Intake(session, table, existing, batch, options)
    plan = plan_schema(load)
    _prove(load, plan)
    if _needs_copy(load, plan) or _is_feed(options):
        return None
    _slice(load, plan.columns, rows := _projection(load, plan, plan.columns))
    return rows


def require_as_declared(session: Session, table: TableName, options: WriteOptions) -> None:
    """Check the rows that SQL has written against the contract, `not_null` and the partition."""
    if options.contract is None and options.partition is None and not options.not_null:
        return
    columns, rows = describe(session, session.table(table)), pending.new_rows(session, table)
    options = WriteOptions(
        "append", partition=options.partition, not_null=options.not_null, contract=options.contract
    )
    load = Intake(session, table, columns, Batch(rows, columns, 0), options)
    required = tuple(ddl.required_columns(load, plan_schema(load)))
    _refuse_nulls(session, Prepared(table, columns, rows, 0, None, False, (), (), required), rows)
    _slice(load, columns, rows)


def prepare(
    session: Session,
    table: TableName,
    existing: tuple[Column, ...] | None,
    batch: Batch,
    options: WriteOptions,
    index: KeyIndex | None = None,
) -> Prepared:
    """Create or alter the table in the open transaction. No row of the batch is written yet."""
    load = Intake(session, table, existing, batch, options)
    plan = plan_schema(load)
    key, sequence = _prove(load, plan), merging.named_by("sequence_by", load, plan)
    changes = feed.reduced(load, plan, key, sequence) if _is_feed(options) else None
    columns = (ddl.create_table if existing is None else ddl.alter_table)(load, plan)
    rows = _projection(load, plan, columns, changes.writes if changes else None)
    n_rows = batch.n_rows
    if index is None or plan.changes:
        index = KeyIndex(session, 0, {})
    keys = changes.latest if changes else rows
    held, files = merging.located(load, key, keys, index) if key else ("false", None)
    if changes:
        if sequence:
            feed.drop_outdated(load, changes, key, sequence, held)  # `held` then has fewer keys too
        n_rows = session.value(f"SELECT count(*) FROM {rows}")
    if _needs_copy(load, plan):
        if key:
            rows = merging.completed(load, key, rows, n_rows, held, columns, plan)
        else:
            rows, _ = session.keep(f"FROM {rows}", "filled")
    replaces: str | None = _slice(load, columns, rows)
    if options.mode == "merge":
        replaces = held
    elif options.mode == "append":
        replaces = None
    return Prepared(
        table=table,
        columns=columns,
        rows=rows,
        n_rows=n_rows,
        replaces=replaces,
        created=existing is None,
        schema_changes=plan.changes,
        key=key,
        required=tuple(ddl.required_columns(load, plan)),
        files=files,
        sequence=sequence,
        deletes=changes.deletes if changes else None,
        outdated=changes.outdated if changes else None,
    )


def with_replaced_rows(session: Session, prepared: Prepared) -> Prepared:
    """Copy the rows that a merge replaces, so that `apply` can delete them by row id."""
    if prepared.files is None or any(fold(column.name) == "rowid" for column in prepared.columns):
        return prepared
    select = f"SELECT rowid, * FROM {session.table(prepared.table)} WHERE {prepared.replaces}"
    copy, n_rows = session.keep(select, "removed")
    prepared = replace(prepared, replaced=(f"(SELECT * EXCLUDE (rowid) FROM {copy})", n_rows))
    if session.execute(f"SELECT 1 FROM {copy} WHERE {pending.MAY_SHARE_ITS_ID} LIMIT 1"):
        return prepared
    return replace(prepared, replaces=f"({prepared.files} AND rowid IN (SELECT rowid FROM {copy}))")


def narrow(session: Session, prepared: Prepared, rows: str, n_rows: int) -> Prepared:
    """The write of only some of the prepared rows. A merge then leaves the other keys alone."""
    prepared = replace(prepared, rows=rows, n_rows=n_rows)
    if not prepared.key:
        return prepared
    among = merging.key_predicate(session, prepared.key, prepared.merged_keys())
    return replace(prepared, replaces=f"({prepared.replaces} AND {among})")


def apply(session: Session, prepared: Prepared) -> int:
    """Write the prepared rows. Gives the number of rows removed."""
    name, rows, replaces = session.table(prepared.table), prepared.rows, prepared.replaces
    _refuse_nulls(session, prepared, rows)
    removed = 0
    with progress(lambda: f"Writing {counted(prepared.n_rows, 'row')} to {prepared.table}"):
        if replaces is not None and not prepared.created:
            removed = int(session.value(f"DELETE FROM {name} WHERE {replaces}"))
        if prepared.replaced and removed != prepared.replaced[1]:
            raise InvalidData(
                f"Rows of {prepared.table} share their row ids, so a merge would remove too many. "
                "Replace the table with its own rows, which gives them new ones."
            )
        written = session.value(f"INSERT INTO {name} SELECT * FROM {rows}")
    if removed and not written and not prepared.key:
        log.warning(
            "The batch for %s has no rows, so it clears the %s that %s held.",
            prepared.table,
            counted(removed, "row"),
            "the table" if replaces == "true" else "its partition",
        )
    return removed


def _prove(load: Intake, plan: SchemaPlan) -> tuple[Column, ...]:
    """Refuse values that would change, and keys that can't be merged. Gives the key."""
    transfers, folders = plan.transfers.values(), _folder_columns(load)
    require_faithful(load.session, load.table, load.batch, transfers, load.options, folders)
    key = merging.named_by("key", load, plan)
    if key:
        merging.require_sound_keys(load, key, _projection(load, plan, key))
    return key


def _folder_columns(load: Intake) -> set[str]:
    if load.options.partition_by is not None or load.existing is None:
        return set(map(fold, load.options.partition_by or ()))
    keys = alterations.current_layout(load.session, load.table).partitioning
    return {key.column for key in keys if key.transform == "identity"}


def _is_feed(options: WriteOptions) -> bool:
    return bool(options.sequence_by) or options.delete_when is not None


def _needs_copy(load: Intake, plan: SchemaPlan) -> bool:
    """Whether the rows draw on the table, or on a default that may differ at each reading."""
    lacking = [column for column in plan.columns if fold(column.name) not in plan.transfers]
    return any(load.options.mode == "merge" or column.default for column in lacking)


def _projection(
    load: Intake, plan: SchemaPlan, columns: Sequence[Column], converted: str | None = None
) -> str:
    """The batch as rows of the table, or some rows of it that have the table's types already."""
    values = [
        (identifier(transfer.name) if converted else transfer.converted)
        if (transfer := plan.transfers.get(fold(column.name)))
        else unsigned_zeros(f"CAST({column.default} AS {column.type})", load.type_of(column))
        if column.default
        else f"CAST(NULL AS {column.type})"
        for column in columns
    ]
    quoted = [identifier(column.name) for column in columns]
    if not converted and values == quoted == [
        identifier(column.name) for column in load.batch.columns
    ]:
        return load.batch.relation
    listed = ", ".join(f"{value} AS {name}" for value, name in zip(values, quoted, strict=True))
    return f"(SELECT {listed} FROM {converted or load.batch.relation})"


def _slice(load: Intake, columns: Sequence[Column], rows: str) -> str:
    """The load's slice as a predicate, once it is sure that all of `rows` lie in it."""
    session, table, partition = load.session, load.table, load.options.partition
    if partition is None:
        return "true"
    predicate = partition_predicate(session, table, columns, partition)
    if n := load.batch.count(session, rows, [f"NOT {predicate}"])[0]:
        keys = partition_keys(table, partition)
        values = [subject_sql(session, table, columns, key) for key in keys]
        shown = example(session, rows, f"NOT {predicate}", *values) if keys else ""
        raise InvalidData(
            f"The batch for {table} has {counted(n, 'row')} outside its partition"
            f"{f' by {names(keys)}' if keys else ', which is empty'}{shown}. A later run would "
            "not replace them. Filter the batch to its partition."
        )
    return predicate


def _refuse_nulls(session: Session, prepared: Prepared, rows: str) -> None:
    if not prepared.required:
        return
    counts = ", ".join(f"count(*) - count({identifier(name)})" for name in prepared.required)
    (nulls,) = session.execute(f"SELECT {counts} FROM {rows}")
    for name, n in zip(prepared.required, nulls, strict=True):
        if n:
            raise InvalidData(
                f"Column {name!r} of {prepared.table} is NOT NULL, and the batch has no value for "
                f"it in {counted(n, 'row')}. Fill them, or leave those rows out."
            )
