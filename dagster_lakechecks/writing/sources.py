"""Any source as a series of Arrow tables.

Streams are pulled here, on the caller's thread, and not by DuckDB. So a generator may use objects
that are tied to its thread, its exceptions arrive as they are, and nothing reads ahead.
"""

import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.errors import InvalidData, QueryFailed
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql.quoting import identifier, require_storable
from dagster_lakechecks.writing import frames
from dagster_lakechecks.writing.messages import Unfit
from dagster_lakechecks.writing.sqltypes import Type

_CHUNK_BYTES = 32 * 2**20
_ROWS_PER_BATCH = 122_880

# Arrow's form of these drops digits, offsets or the type itself.
CARRIED_AS_TEXT = dict.fromkeys(
    ("hugeint", "uhugeint", "bignum", "bit", "interval", "time with time zone", "time_ns"),
    "VARCHAR",
)

_read_before: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_unfinished: dict[int, object] = {}
"""Iterators such as `map` take no weak reference, so the last few are held until they end."""
_MOST_UNFINISHED = 16


@dataclass(frozen=True)
class Stream:
    chunks: Iterator[pa.Table]
    types: Sequence[str] | None = None
    """The columns' SQL types, where the source knows them better than Arrow does."""


def open_stream(database: Database, source: object, table: TableName) -> Stream:
    if isinstance(source, duckdb.DuckDBPyRelation):
        require_names(source.columns, table)
        types = [Type.of(native) for native in source.types]
        tables = _from_relation(database, source, types, table)
        return Stream(_gathered(tables), [type_.sql for type_ in types])
    return Stream(_gathered(_tables(source)))


def require_names(columns: Sequence[str], table: TableName) -> None:
    """DuckDB would rename the second of two such columns, and say nothing."""
    if not columns:
        raise InvalidData(f"The batch for {table} has no columns. Even an empty batch needs them.")
    seen: dict[str, str] = {}
    for name in columns:
        if not name:
            raise InvalidData(f"The batch for {table} has a column with no name. Name it.")
        require_storable(name, f"The column name {name!r} in the batch for {table}")
        if fold(name).startswith("_ducklake_internal_"):
            raise InvalidData(f"DuckLake reserves the name {name!r}. Rename it in {table}.")
        if fold(name) in seen:
            raise InvalidData(
                f"The batch for {table} has both {seen[fold(name)]!r} and {name!r}, which are one "
                "name in a lake, where case is ignored. Rename or drop one."
            )
        seen[fold(name)] = name


def _tables(source: Any, nested: bool = False) -> Iterator[pa.Table]:
    if isinstance(source, pa.Table):
        yield source
    elif isinstance(source, pa.RecordBatch):
        yield pa.Table.from_batches([source])
    elif frames.is_instance(source, "pandas", "DataFrame"):
        yield frames.from_pandas(source)
    elif frames.is_instance(source, "polars", "DataFrame"):
        yield frames.from_polars(source)
    elif frames.is_instance(source, "polars", "LazyFrame"):
        yield from frames.from_lazy_polars(source)
    elif frames.is_instance(source, "pyarrow.dataset", "Dataset"):
        yield from _from_reader(source.scanner(batch_readahead=2, fragment_readahead=1).to_reader())
    elif frames.is_instance(source, "pyarrow.dataset", "Scanner"):
        yield from _from_reader(source.to_reader())
    elif isinstance(source, pa.RecordBatchReader):
        _read_once(source)
        yield from _from_reader(source)
    elif hasattr(source, "__arrow_c_stream__"):
        try:
            reader = pa.RecordBatchReader.from_stream(source)
        except pa.ArrowInvalid:  # one column, and no table
            raise _wrong_type(source, nested) from None
        yield from _from_reader(reader)
    elif isinstance(source, Iterable) and not (nested or isinstance(source, str | bytes | Mapping)):
        if isinstance(source, Iterator):
            _read_once(source)
        for part in source:
            yield from _tables(part, nested=True)
        _unfinished.pop(id(source), None)  # another reading gives nothing, which is refused too
    else:
        raise _wrong_type(source, nested)


def _wrong_type(source: object, nested: bool) -> Unfit:
    return Unfit(
        f"{'holds a value' if nested else 'is'} of type {type(source).__name__}, which can't be "
        "written",
        "Give an Arrow table, batch, reader or dataset, a pandas or Polars frame, an iterable of "
        "those, a DuckDB relation, or a Query.",
    )


def _read_once(stream: object) -> None:
    """A second reading gives no rows, or only the rest, and would replace a table with them."""
    if _read_before.get(id(stream)) is stream or id(stream) in _unfinished:
        raise Unfit("is a stream that an earlier write has read", "Open it again.")
    if type(stream).__weakrefoffset__:
        _read_before[id(stream)] = stream
    else:
        _unfinished[id(stream)] = stream
        for oldest in list(_unfinished)[:-_MOST_UNFINISHED]:
            _unfinished.pop(oldest, None)


def _from_reader(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    empty = True
    for batch in reader:
        empty = False
        yield pa.Table.from_batches([batch])
    if empty:
        yield pa.Table.from_batches([], reader.schema)


def _from_relation(
    database: Database, relation: duckdb.DuckDBPyRelation, types: Sequence[Type], table: TableName
) -> Iterator[pa.Table]:
    carried = ", ".join(
        f"CAST({name} AS {type_.with_leaves(CARRIED_AS_TEXT)}) AS {name}"
        if any(part.kind in CARRIED_AS_TEXT for part in type_.walk())
        else name
        for name, type_ in zip(map(identifier, relation.columns), types, strict=True)
    )
    try:
        # A new relation starts afresh, even if the user has fetched some rows of this one.
        yield from _from_reader(relation.project(carried).to_arrow_reader(_ROWS_PER_BATCH))
    except (duckdb.Error, OSError) as error:
        cause = database.explain(error)
    else:
        return
    raise QueryFailed(f"Could not read the relation for {table}: {cause}")


def _gathered(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Join small tables into chunks that double in size, so that a bad start is seen early."""
    held: list[pa.Table] = []
    size = wanted = 0
    for table in tables:
        if held and table.schema != held[0].schema:
            yield pa.concat_tables(held)
            held, size = [], 0
        held.append(table)
        size += _size(table)
        if size >= wanted:
            yield held[0] if len(held) == 1 else pa.concat_tables(held)
            held, size, wanted = [], 0, min(2 * size, _CHUNK_BYTES)
    if held:
        yield pa.concat_tables(held)


def _size(table: pa.Table) -> int:
    try:
        return int(table.nbytes)
    except pa.ArrowException:  # it knows no view types
        return int(table.get_total_buffer_size())
