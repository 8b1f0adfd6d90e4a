"""Arrow's types that DuckDB would refuse or cut short, converted where nothing is lost."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
from pyarrow import compute

from dagster_lakechecks.writing.messages import Unfit

_KNOWN_EXTENSIONS = ("arrow.uuid", "arrow.json", "arrow.bool8", "geoarrow.wkb")
_MAX_DIGITS = 38
_GUESSED = {b"lakechecks": b"guessed"}


def guessed(name: str, type_: pa.DataType) -> pa.Field:
    """A column whose type is a reader's guess, if it turns out to hold no value."""
    return pa.field(name, type_, metadata=_GUESSED)


def untyped_columns(chunk: pa.Table) -> set[str]:
    return {
        field.name
        for field, column in zip(chunk.schema, chunk.columns, strict=True)
        if any(map(pa.types.is_null, _walk(field.type)))
        or (field.metadata == _GUESSED and 0 < column.null_count == len(column))
    }


def readable(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a type that DuckDB reads exactly."""
    if pa.types.is_run_end_encoded(column.type):
        column = compute.run_end_decode(column)
    for part in _walk(column.type):
        extension = getattr(part, "extension_name", None)
        if pa.types.is_union(part) or extension not in (None, *_KNOWN_EXTENSIONS):
            raise Unfit(
                f"has the column {name!r} of type {column.type}, which a lake has no type for",
                "Convert it to plain values first.",
            )
        if pa.types.is_interval(part):
            _refuse_nanoseconds(name, column)
    if any(map(_is_list_view, _walk(column.type))):
        column = pa.chunked_array(
            map(_without_list_views, column.chunks or [pa.nulls(0, column.type)])
        )
    column = _cast(name, column)
    if column.type.num_fields:
        # DuckDB reads the wrong rows of a struct that is a slice inside a list. A copy has none.
        return pa.chunked_array((pa.concat_arrays([part]) for part in column.chunks), column.type)
    return column


def _cast(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    target = _readable_type(column.type)
    if target == column.type:
        return column
    try:
        return column.cast(target)
    except pa.ArrowNotImplementedError:
        raise Unfit(
            f"has the column {name!r} of type {column.type}, which a lake has no type for",
            f"Convert it to {target} first.",
        ) from None
    except pa.ArrowInvalid:
        raise Unfit(
            f"has values of type {column.type} in column {name!r} that would change as {target}, "
            "the nearest type that a lake has",
            "Round them, or store the column as text or whole numbers.",
            _first_uncastable(column, target),
        ) from None


def _walk(type_: pa.DataType) -> Iterator[pa.DataType]:
    yield type_
    if pa.types.is_dictionary(type_):
        yield from _walk(type_.value_type)
    for index in range(type_.num_fields):
        yield from _walk(type_.field(index).type)


def _is_list_view(type_: pa.DataType) -> bool:
    return bool(pa.types.is_list_view(type_) or pa.types.is_large_list_view(type_))


def _without_list_views(array: pa.Array) -> pa.Array:
    """Built by hand, because Arrow's own cast of a list view gives wrong offsets."""
    type_ = array.type
    if not any(map(_is_list_view, _walk(type_))):
        return array
    if pa.types.is_struct(type_):
        fields = map(_without_list_views, array.flatten())
        return pa.StructArray.from_arrays(list(fields), type_.names, mask=array.is_null())
    is_map = pa.types.is_map(type_)
    if is_map:
        array = array.cast(pa.list_(type_.field(0)))
    lengths = compute.list_value_length(array).fill_null(0).cast(pa.int64())
    offsets = pa.concat_arrays([pa.array([0]), compute.cumulative_sum(lengths)])
    values = _without_list_views(array.flatten())
    if is_map:
        return pa.MapArray.from_arrays(offsets, *values.flatten(), mask=array.is_null())
    return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())


def _readable_type(type_: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_struct(type_):
        return pa.struct([_readable_field(field) for field in type_])
    if types.is_map(type_):
        key, item = _readable_field(type_.key_field), _readable_field(type_.item_field)
        return pa.map_(key, item, type_.keys_sorted)
    if types.is_list(type_) or types.is_fixed_size_list(type_):
        return pa.list_(_readable_field(type_.value_field))
    if types.is_large_list(type_):
        return pa.large_list(_readable_field(type_.value_field))
    if types.is_dictionary(type_):
        if types.is_string_view(type_.value_type):
            return type_  # Arrow can't decode it, and DuckDB can
        return _readable_type(type_.value_type)
    return _readable_leaf(type_)


def _readable_field(field: pa.Field) -> pa.Field:
    return field.with_type(_readable_type(field.type))


def _readable_leaf(type_: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_null(type_):
        return pa.string()
    if types.is_float16(type_):
        return pa.float32()
    if types.is_decimal(type_):
        scale = min(max(type_.scale, 0), _MAX_DIGITS)
        whole_digits = max(type_.precision - type_.scale, 0)
        if whole_digits + scale > _MAX_DIGITS:
            scale = min(scale, max(_MAX_DIGITS - whole_digits, _MAX_DIGITS // 2 - 1))
        return pa.decimal128(min(whole_digits + scale, _MAX_DIGITS), scale)
    if types.is_date64(type_):
        return pa.date32()
    if types.is_time64(type_):
        return pa.time64("us")
    if types.is_duration(type_):
        return pa.duration("us")
    if types.is_timestamp(type_) and type_.tz:
        return pa.timestamp("us", type_.tz)
    return type_


def _first_uncastable(column: pa.ChunkedArray, target: pa.DataType) -> str | None:
    while len(column) > 1:
        half = column[: len(column) // 2]
        try:
            half.cast(target)
        except pa.ArrowInvalid:
            column = half
        else:
            column = column[len(half) :]
    # Python's own times have no nanoseconds to show.
    with suppress(pa.ArrowException):
        return str(column.cast(pa.string())[0])
    with suppress(ValueError, OverflowError):
        return str(column[0])
    return None


def _refuse_nanoseconds(name: str, column: pa.ChunkedArray) -> None:
    """Arrow has no cast or function that looks into a month-day-nanosecond interval."""
    pending = column.to_pylist()
    while pending:
        value = pending.pop()
        if isinstance(value, pa.MonthDayNano):
            if value.nanoseconds % 1000:
                raise Unfit(
                    f"has intervals with nanoseconds in column {name!r}", "Round them.", value
                )
        elif isinstance(value, list | tuple | dict):
            pending.extend(value.values() if isinstance(value, dict) else value)
