"""The rows of a table in the form that an input's annotation asks for, with no value changed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog.data_frames import as_pandas, as_polars, class_named
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifiers

_ROWS_PER_BATCH = 122_880


@dataclass(frozen=True)
class InputQuery:
    table: TableName
    select: str
    connect: Callable[[], duckdb.DuckDBPyConnection]
    """A stream ends in silence when its connection runs anything else, so each has its own."""
    shared: Callable[[], duckdb.DuckDBPyConnection]
    """Only relations of one connection can be joined."""


def reader_for(annotation: Any, table: TableName) -> Callable[[InputQuery], object]:
    if reader := READERS.get(class_named(annotation)):
        return reader
    raise ConfigError(
        f"{table} can't be loaded as {annotation}. Annotate the input as pyarrow.Table, "
        "pyarrow.RecordBatchReader, pandas.DataFrame, polars.DataFrame, polars.LazyFrame or "
        "duckdb.DuckDBPyRelation, or name the asset in deps= to load nothing."
    )


def _relation(query: InputQuery) -> duckdb.DuckDBPyRelation:
    return query.shared().sql(query.select)


def _arrow(query: InputQuery) -> pa.Table:
    with query.connect() as connection:
        return connection.execute(query.select).to_arrow_table()


def _stream(query: InputQuery) -> pa.RecordBatchReader:
    connection = query.connect()
    batches = connection.execute(query.select).to_arrow_reader(_ROWS_PER_BATCH)

    def until_read() -> Iterator[pa.RecordBatch]:
        with connection:
            yield from batches

    return pa.RecordBatchReader.from_batches(batches.schema, until_read())


def _pandas(query: InputQuery) -> object:
    with query.connect() as connection:
        return as_pandas(connection, query.select)


def _polars(query: InputQuery) -> object:
    return as_polars(_arrow(query), query.table)


def _lazy_polars(query: InputQuery) -> object:
    """Polars applies the filters itself, so they mean what they mean on any other frame."""

    def scan(
        columns: list[str] | None, predicate: Any, n_rows: int | None, _: int | None
    ) -> Iterator[Any]:
        listed = identifiers(columns or ()) or "*"
        limit = "" if n_rows is None else f" LIMIT {n_rows:d}"
        with query.connect() as connection:
            connection.execute(f"SELECT {listed} FROM ({query.select}){limit}")
            for batch in connection.to_arrow_reader(_ROWS_PER_BATCH):
                frame = as_polars(pa.Table.from_batches([batch]), query.table)
                yield frame if predicate is None else frame.filter(predicate)

    with query.connect() as connection:
        empty = connection.execute(f"FROM ({query.select}) LIMIT 0").to_arrow_table()
    schema = as_polars(empty, query.table).schema
    return import_module("polars.io.plugins").register_io_source(scan, schema=schema)


READERS: dict[tuple[str, str], Callable[[InputQuery], object]] = {
    ("pyarrow", "Table"): _arrow,
    ("pyarrow", "RecordBatchReader"): _stream,
    ("pandas", "DataFrame"): _pandas,
    ("polars", "DataFrame"): _polars,
    ("polars", "LazyFrame"): _lazy_polars,
    ("duckdb", "DuckDBPyRelation"): _relation,
}
DEFAULT_READERS = {"arrow": _arrow, "pandas": _pandas, "polars": _polars, "duckdb": _relation}

NOTHING: dict[Callable[[InputQuery], object], Callable[[], object]] = {
    _arrow: lambda: pa.table({}),
    _stream: lambda: pa.table({}).to_reader(),
    _pandas: lambda: import_module("pandas").DataFrame(),
    _polars: lambda: import_module("polars").DataFrame(),
    _lazy_polars: lambda: import_module("polars").LazyFrame(),
}
"""For no partitions of a table that is not there yet. A relation can't be without columns."""
