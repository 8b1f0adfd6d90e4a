"""Reading a source exactly once, so that what is checked is what is committed."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog.database import (
    Database,
    Session,
    scratch_database,
    unique_name,
    use_schema,
)
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import ConfigError, InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.sql.commands import Command
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing import arrow_types, frames
from dagster_lakechecks.writing.batch import Batch
from dagster_lakechecks.writing.conversion import (
    changed,
    convert,
    unsigned_zeros,
    without_collations,
)
from dagster_lakechecks.writing.messages import Unfit, names, progress
from dagster_lakechecks.writing.schema import guess_holds
from dagster_lakechecks.writing.sources import Stream, open_stream, require_names
from dagster_lakechecks.writing.sqltypes import Type

LARGE_FRAME = 1_000_000

Guard = Callable[[str, Sequence[Column]], str]
"""Wraps a SELECT over the source in one with the same columns that may raise at a bad row.

A stream is read in chunks, and each is guarded on its own.
"""


def stage(
    database: Database,
    source: object,
    table: TableName,
    *,
    guard: Guard | None = None,
    is_still: bool = False,
) -> Batch:
    """Copy a source into a database of its own, which outlives rollbacks and spills to disk.

    With `is_still`, the caller won't change the source while the batch is open, so a large frame
    needs no copy.
    """
    scratch = ExitStack()
    relation = scratch.enter_context(scratch_database(database, "batch"))
    batch = Batch(relation, (), 0, release=scratch.close)
    try:
        with database.session() as session, progress(lambda: _reading(batch, table)):
            _keep_to_memory_limit(session)
            if isinstance(source, Query):
                use_schema(session.connection, database.alias, database.config.schema)
                _run(session, source, batch, table, guard)
            else:
                stream = open_stream(database, source, table)
                if is_still and not guard and frames.n_rows(source) >= LARGE_FRAME:
                    _view_in_place(session, next(stream.chunks), batch, table)
                else:
                    _copy(session, stream, batch, table, guard)
    except BaseException as error:
        batch.close()
        if isinstance(error, Unfit):
            raise InvalidData(error.describe(table, database.show_values)) from None
        raise
    return batch


def stage_query(session: Session, query: Query, table: TableName) -> Batch:
    """Copy a query's rows within the open transaction, whose pending writes it sees."""
    batch = Batch(f"temp.main.{unique_name('batch')}", (), 0)
    with session.users_names(), progress(lambda: _reading(batch, table)):
        _run(session, query, batch, table, None)
    return batch


def _run(
    session: Session, query: Query, batch: Batch, table: TableName, guard: Guard | None
) -> None:
    kind = "TEMP TABLE" if batch.relation.startswith("temp.") else "TABLE"
    select = _select(session, query, table, guard)
    session.execute(f"CREATE {kind} {batch.relation} AS {select}", query.parameters)
    batch.columns = describe(session, batch.relation)
    batch.n_rows = session.value(f"SELECT count(*) FROM {batch.relation}")  # a PIVOT gives none


def _keep_to_memory_limit(session: Session) -> None:
    """DuckDB holds on to hundreds of megabytes that it has freed, on top of its limit."""
    given = set(map(fold, session.database.config.settings))
    if given & {"memory_limit", "max_memory"}:
        for name in {
            "allocator_flush_threshold",
            "allocator_bulk_deallocation_flush_threshold",
        } - given:
            session.execute(f"SET GLOBAL {name} = '32MB'")


def _reading(batch: Batch, table: TableName) -> str:
    so_far = f": {counted(batch.n_rows, 'row')} so far" if batch.n_rows else ""
    return f"Reading the batch for {table}{so_far}"


def _select(session: Session, query: Query, table: TableName, guard: Guard | None) -> str:
    commands = list(Command.all_in(query.sql))
    if [command.type for command in commands] != [duckdb.StatementType.SELECT]:
        raise ConfigError(f"The Query for {table} must be exactly one SELECT.")
    sql = f"(\n{commands[0].sql}\n)"
    columns = [Column(*row[:2]) for row in session.execute(f"DESCRIBE {sql}", query.parameters)]
    require_names([column.name for column in columns], table)
    values = ", ".join(
        f"{without_collations(unsigned_zeros(name, type_), type_)} AS {name}"
        for column in columns
        for name, type_ in [(identifier(column.name), Type.parse(session, column.type))]
    )
    select = f"SELECT {values} FROM {sql}"
    return guard(select, columns) if guard else select


def _copy(
    session: Session, stream: Stream, batch: Batch, table: TableName, guard: Guard | None
) -> None:
    view = unique_name("chunk")
    for chunk in stream.chunks:
        require_names(chunk.column_names, table)
        untyped = arrow_types.untyped_columns(chunk)
        select = _register(session, view, chunk, stream.types)
        columns = describe(session, f"({select})")
        if guard:
            select = guard(select, columns)
        if batch.columns:
            batch.n_rows += _extend(session, batch, select, columns, untyped)
        else:
            batch.n_rows = session.value(f"CREATE TABLE {batch.relation} AS {select}")
            batch.columns, batch.untyped = columns, frozenset(untyped)
        session.connection.unregister(view)
    if not batch.columns:
        raise Unfit(
            "is an iterable that gave nothing, so its columns are unknown",
            "If it has been read before, open it again. For no rows, give an empty table.",
        )


def _view_in_place(session: Session, rows: pa.Table, batch: Batch, table: TableName) -> None:
    """Make the batch a view of the rows."""
    require_names(rows.column_names, table)
    connection, (place, _, view) = session.connection, batch.relation.rpartition(".")
    connection.execute(f"USE {place}")
    select = _register(session, f"{view}_arrow", rows, None, shared=True)
    # Through a CASE no filter is handed to Arrow, which need not compare as DuckDB does.
    values = ", ".join(
        f"CASE WHEN {name} IS NOT NULL THEN {name} END AS {name}"
        for name in map(identifier, rows.column_names)
    )
    connection.execute(f"CREATE VIEW {batch.relation} AS SELECT {values} FROM ({select})")
    batch.columns, batch.n_rows = describe(session, batch.relation), len(rows)
    batch.untyped = frozenset(arrow_types.untyped_columns(rows))


def _register(
    session: Session, view: str, chunk: pa.Table, types: Sequence[str] | None, shared: bool = False
) -> str:
    """Show a chunk to DuckDB, and give the SELECT that reads it."""
    arrays = list(map(arrow_types.readable, chunk.column_names, chunk.columns))
    plain = [f"c{index}" for index in range(len(arrays))]
    if shared:  # in the current database, where every session finds it
        session.connection.from_arrow(pa.table(arrays, names=plain)).create_view(view)
    else:
        session.connection.register(view, pa.table(arrays, names=plain))
    values = [f"CAST({c} AS {t})" for c, t in zip(plain, types, strict=True)] if types else plain
    given = session.connection.sql(f"SELECT {', '.join(values)} FROM {view}").types
    values = list(map(unsigned_zeros, values, map(Type.of, given)))
    listed = zip(values, map(identifier, chunk.column_names), strict=True)
    return f"SELECT {', '.join(f'{value} AS {name}' for value, name in listed)} FROM {view}"


def _extend(
    session: Session, batch: Batch, select: str, columns: Sequence[Column], untyped: set[str]
) -> int:
    """Add a later chunk. Frames that were made one by one often differ in their types."""
    given = {fold(column.name): column for column in columns}
    if given.keys() != {fold(column.name) for column in batch.columns}:
        raise Unfit(
            f"starts with the columns {names(c.name for c in batch.columns)} and goes on with "
            f"{names(c.name for c in columns)}",
            "Give every part of a stream the same columns.",
        )
    values = []
    for column in batch.columns:
        later, value = given[fold(column.name)], identifier(column.name)
        is_blank = later.name in untyped
        if later.type != column.type:
            value = _reconcile(session, batch, f"({select})", column, later, is_blank)
        if not is_blank:
            batch.untyped -= {column.name}
        elif not batch.n_rows and later.type == column.type:
            batch.untyped |= {column.name}
        values.append(value)
    insert = f"INSERT INTO {batch.relation} SELECT {', '.join(values)} FROM ({select})"
    return int(session.value(insert))


def _reconcile(
    session: Session, batch: Batch, chunk: str, first: Column, later: Column, is_blank: bool
) -> str:
    """Settle on whichever of two types holds all the values, and give the chunk's value in it."""
    name = identifier(first.name)
    old, new = Type.parse(session, first.type), Type.parse(session, later.type)

    def fits(rows: str, source: Type, target: Type) -> bool:
        condition = changed(name, source, target)
        return not (
            condition and session.execute(f"SELECT 1 FROM {rows} WHERE {condition} LIMIT 1")
        )

    may_stay = first.name not in batch.untyped or guess_holds(old, new, is_blank)
    if may_stay and fits(chunk, new, old):
        return convert(name, new, old)
    if not fits(batch.relation, old, new):
        raise Unfit(
            f"has the column {first.name!r} first as {first.type} and later as {later.type}",
            "Give every part of a stream the same types.",
        )
    # ALTER … USING can't bind the TRY that a conversion to a date or a time holds.
    retyped = f"SELECT * REPLACE ({convert(name, old, new)} AS {name}) FROM {batch.relation}"
    session.execute(f"CREATE OR REPLACE TABLE {batch.relation} AS {retyped}")
    batch.columns = describe(session, batch.relation)
    return name
