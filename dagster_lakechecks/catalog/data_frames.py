"""Rows of the lake as pandas and Polars frames, with no value changed."""

import types
import typing
from collections.abc import Callable
from importlib import import_module
from typing import Any

import duckdb
import pyarrow as pa

from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifier


def class_named(annotation: Any) -> tuple[str, str]:
    """The library and the class that an annotation asks for. Neither library is imported."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(annotation) if option is not type(None)]
        annotation = options[0] if len(options) == 1 else annotation
    library = getattr(annotation, "__module__", "").partition(".")[0].lstrip("_")
    return library, getattr(annotation, "__name__", "")


def as_pandas(connection: duckdb.DuckDBPyConnection, select: str) -> Any:
    """DuckDB's own conversion, as in dagster-duckdb, except for types that it would round."""
    pandas = import_module("pandas")
    relation = connection.sql(select)
    rows = _with_durations(relation.to_arrow_table())
    rounded = (pa.types.is_decimal, pa.types.is_interval)
    exact = {field.name for field in rows.schema if _holds(field.type, *rounded)}
    casts = [
        f"{'NULL' if name in exact else identifier(name)}::{type_} AS {identifier(name)}"
        for name, type_ in zip(relation.columns, relation.types, strict=True)
    ]
    frame = connection.from_arrow(rows).project(", ".join(casts)).df()
    for name in exact:
        frame[name] = pandas.Series(rows[name].to_pylist(), dtype=object)
    return frame


def _holds(type_: pa.DataType, *kinds: Callable[[pa.DataType], bool]) -> bool:
    inner = (type_.field(i).type for i in range(type_.num_fields))
    return any(is_kind(type_) for is_kind in kinds) or any(_holds(each, *kinds) for each in inner)


def _with_durations(rows: pa.Table) -> pa.Table:
    """Intervals as durations, unless they count months, which have no one length."""
    for index, field in enumerate(rows.schema):
        if pa.types.is_interval(field.type):
            spans = rows[index].to_pylist()
            if not any(span and span.months for span in spans):
                micros = [s and s.days * 86_400_000_000 + s.nanoseconds // 1000 for s in spans]
                rows = rows.set_column(index, field.name, pa.array(micros, pa.duration("us")))
    return rows


def as_polars(rows: pa.Table, table: TableName) -> Any:
    rows = _with_durations(rows)
    for field in rows.schema:
        if _holds(field.type, pa.types.is_interval):
            raise InvalidData(
                f"Polars has no type for the intervals in column {field.name!r} of {table}. Load "
                "it as a pyarrow.Table, or leave it out with the input's `columns`."
            )
    return import_module("polars").from_arrow(rows)
