"""Frames of pandas and Polars as Arrow tables. Neither library is imported before a user has."""

import sys
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dagster_lakechecks.writing.arrow_types import guessed
from dagster_lakechecks.writing.messages import Unfit

_EXACT_OBJECTS = (str, bytes, bool, int, float, date, Decimal)
_PANDAS_BLANKS = ("float64", "Int64", "datetime64")
"""What pandas makes of a blank column: by default, with nullable types, and with parse_dates."""
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def from_pandas(frame: Any) -> pa.Table:
    """NaN becomes NULL, since pandas means "missing" by it."""
    if frame.columns.nlevels > 1:
        raise Unfit("has several levels of column names", "Flatten them to one name a column.")
    columns = [*_index_columns(frame), *frame.items()]
    return _table(
        (str(name), _from_series(str(name), values), str(values.dtype).startswith(_PANDAS_BLANKS))
        for name, values in columns
    )


def _table(columns: Iterable[tuple[str, Any, bool]]) -> pa.Table:
    """From each column's name, its values, and whether a blank column would have its type."""
    listed = list(columns)
    fields = [(guessed if guess else pa.field)(name, array.type) for name, array, guess in listed]
    return pa.table([array for _, array, _ in listed], schema=pa.schema(fields))


def _index_columns(frame: Any) -> Iterator[tuple[Any, Any]]:
    """A named index is data. Row numbers, which filtering leaves behind, are not."""
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None:
            if len(values) and values.dtype.kind not in "iu":
                raise Unfit(
                    f"has an index of {values.dtype} with no name, which would be lost",
                    "Keep it with rename_axis('name'), or drop it with reset_index(drop=True).",
                )
        elif name not in frame.columns or list(frame[name]) != list(values):
            yield name, values.to_series()


def _from_series(name: str, series: Any) -> pa.Array:
    if is_instance(series.dtype, "pandas", "SparseDtype"):
        series = series.sparse.to_dense()
    try:
        array = pa.array(series, from_pandas=True)
    except _CONVERSION_ERRORS:
        raise _no_one_type(name, series, _odd_one_out(series)) from None
    if series.dtype == object:
        present = series.dropna()
        kinds = set(map(type, present))
        if len(kinds) > 1 or not kinds.issubset(_EXACT_OBJECTS):
            # Arrow picks a type by the first values, and bends the others to it.
            for given, kept in zip(present, array.drop_null().to_pylist(), strict=False):
                if not _same(given, kept):
                    raise _no_one_type(name, series, given)
    return array


def _same(given: Any, kept: Any) -> bool:
    if isinstance(given, dict):
        return isinstance(kept, dict) and all(_same(v, kept.get(k)) for k, v in given.items())
    if isinstance(kept, list):
        return len(given) == len(kept) and all(map(_same, given, kept))
    if kept is None or kept != kept:
        return bool(sys.modules["pandas"].isna(given))
    return bool(given == kept)


def _odd_one_out(series: Any) -> object:
    present = series.dropna()
    first = next(iter(present), None)
    return next((value for value in present if type(value) is not type(first)), first)


def _no_one_type(name: str, series: Any, value: object) -> Unfit:
    kinds = ", ".join(sorted({type(value).__name__ for value in series.dropna()}))
    return Unfit(
        f"has values ({kinds}) in column {name!r} that no one column type holds unchanged",
        "Convert the column to one type, for example with astype.",
        repr(value),
    )


def from_polars(frame: Any) -> pa.Table:
    polars = sys.modules["polars"]
    columns = []
    for series in frame.iter_columns():
        try:
            if series.dtype == polars.Object:
                raise TypeError  # its Arrow form holds addresses in memory
            if str(series.dtype) in ("Int128", "UInt128"):
                series = series.cast(polars.Decimal(38, 0))
            values = series.to_frame().to_arrow().column(0)
            columns.append((series.name, values, series.dtype == polars.String))
        except (*_CONVERSION_ERRORS, polars.exceptions.PolarsError):
            raise Unfit(
                f"has values of type {series.dtype} in column {series.name!r} that a lake has no "
                "type for",
                "Cast the column, for example to text.",
            ) from None
    return _table(columns)


def from_lazy_polars(frame: Any) -> Iterator[pa.Table]:
    yield from_polars(sys.modules["polars"].DataFrame(schema=frame.collect_schema()))
    streams = hasattr(frame, "collect_batches")
    yield from map(from_polars, frame.collect_batches() if streams else [frame.collect()])


def n_rows(source: Any) -> int:
    """Of a source that is one frame in memory, and else -1."""
    kinds = (("pyarrow", "Table"), ("pandas", "DataFrame"), ("polars", "DataFrame"))
    return len(source) if any(is_instance(source, *kind) for kind in kinds) else -1
