"""SQL that converts a value to another type, and SQL that finds the values it would change."""

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing.sqltypes import (
    FLOATS,
    NAIVE_TIMES,
    SIGNED,
    UNSIGNED,
    ZONED_TIME,
    Type,
    any_element,
    any_of,
    element_name,
    entries,
    field,
    map_leaves,
)

_TEXT = {"varchar", "json", "enum"}
_NUMBERS = {*SIGNED, *UNSIGNED, *FLOATS, "decimal", "bignum", "boolean"}
_FAMILIES = (_NUMBERS, {*_TEXT, "uuid"}, set(NAIVE_TIMES), {"time", "time_ns"})
_OFTEN_GIVEN_AS_TEXT = {*NAIVE_TIMES, ZONED_TIME, "time"}

HOURS_THAT_PARQUET_HOLDS = 2**32 // 3_600_000
"""Parquet keeps an interval's time of day as 32 bits of milliseconds."""


def convert(value: str, source: Type, target: Type) -> str:
    """The value as `target`. It never fails, and is right only where `changed` is not true."""
    if source == target and all(part.kind != "interval" for part in target.walk()):
        return value
    if source.kind == target.kind == "struct":
        fields = {fold(name): (field(value, name), type_) for name, type_ in source.children}
        packed = ", ".join(
            f"{identifier(name)} := "
            + (convert(*fields[fold(name)], type_) if fold(name) in fields else _null(type_))
            for name, type_ in target.children
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({packed}) END"
    if source.kind == target.kind and source.children:
        (elements, old), (_, new) = entries(value, source), entries(value, target)
        name = element_name(elements)
        converted = f"list_transform({elements}, lambda {name}: {convert(name, old, new)})"
        return converted if source.kind == "list" else f"map_from_entries({converted})"
    if source.kind == target.kind == "interval":
        days = f"hour({value}) // 24"
        return (
            f"CASE WHEN hour({value}) >= {HOURS_THAT_PARQUET_HOLDS} "
            f"THEN {value} - to_hours({days} * 24) + to_days(CAST({days} AS INTEGER)) "
            f"ELSE {value} END"
        )
    return _cast(value, source, target) if _related(source, target, True) else _null(target)


def unsigned_zeros(value: str, type_: Type) -> str:
    """-0.0 as 0.0. Parquet's writer gives all the zeros of a page the sign of the first."""
    return map_leaves(value, type_, dict.fromkeys(FLOATS, lambda number: f"({number} + 0)"))


def without_collations(value: str, type_: Type) -> str:
    """A lake's column has none, and DuckDB keeps one through any cast."""
    return map_leaves(value, type_, {"varchar": lambda text: f"decode(encode({text}))"})


def changed(value: str, source: Type, target: Type, *, spelled: bool = False) -> str | None:
    """SQL that is true where `convert` would not keep a value. None if it keeps them all.

    With `spelled`, a plain value and its usual spelling as text count as the same.
    """
    if source == target or widens(source, target):
        return None
    if source.kind == target.kind == "struct":
        fields = {fold(name): type_ for name, type_ in target.children}
        return any_of(
            *(
                changed(field(value, name), type_, fields[fold(name)], spelled=spelled)
                if fold(name) in fields
                else f"{field(value, name)} IS NOT NULL"
                for name, type_ in source.children
            )
        )
    if source.kind == target.kind and source.children:
        (elements, old), (_, new) = entries(value, source), entries(value, target)
        return any_element(elements, lambda name: changed(name, old, new, spelled=spelled))
    if not _related(source, target, spelled):
        return f"{value} IS NOT NULL"
    back = _cast(_cast(value, source, target), target, source)
    if source.kind in _TEXT and target.kind in _OFTEN_GIVEN_AS_TEXT:
        return _misspelled_time(value, back, target)
    return f"{back} IS DISTINCT FROM {value}"


def widens(source: Type, target: Type) -> bool:
    """Whether DuckLake can alter a column so, with no rewrite and no loss.

    It offers FLOAT to DOUBLE too, but keeps the rounded statistics, and filters then miss rows.
    """
    return any(
        source.kind in ladder and target.kind in ladder[ladder.index(source.kind) + 1 :]
        for ladder in (SIGNED[:-1], UNSIGNED[:-1])
    )


def _related(source: Type, target: Type, spelled: bool) -> bool:
    """A round trip proves nothing between other types: a zoned time survives one as naive."""
    kinds = {source.kind, target.kind}
    if source.children or target.children:
        return False
    return (
        any(kinds <= family for family in _FAMILIES)
        or (source.kind in _TEXT and target.kind in _OFTEN_GIVEN_AS_TEXT)
        or (spelled and "varchar" in kinds and "blob" not in kinds)
    )


def _cast(value: str, source: Type, target: Type) -> str:
    kinds = {source.kind, target.kind}
    # Directly, 19.99 becomes 19.989999999999997952 in a wide decimal, and JSON loses its quotes.
    if ("decimal" in kinds and not kinds.isdisjoint(FLOATS)) or kinds & {"json", "enum", "bignum"}:
        value = f"CAST({value} AS VARCHAR)"
    elif kinds <= set(NAIVE_TIMES) and "timestamp" not in kinds:
        value = f"TRY(CAST({value} AS TIMESTAMP))"  # DuckDB lacks some of the direct casts
    if target.kind in NAIVE_TIMES:
        return f"TRY(CAST({value} AS {target.sql}))"  # TRY_CAST still raises on an overflow
    return f"TRY_CAST({value} AS {target.sql})"


def _misspelled_time(value: str, usual: str, target: Type) -> str:
    """ISO 8601 has several spellings of one time. All that drop nothing are taken."""
    text = f"CAST({value} AS VARCHAR)"
    if target.kind == ZONED_TIME:
        iso = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6}0*)?(Z|[+-]\d\d(:?\d\d)?)"
        same = f"regexp_full_match({text}, '{iso}') AND {usual} IS NOT NULL"
    else:
        trimmed = rf"regexp_replace(replace({text}, 'T', ' '), '(\.\d*[1-9])0+$|\.0+$', '\1')"
        same = f"CAST({usual} AS VARCHAR) IN ({trimmed}, {text} || ' 00:00:00')"
    return f"{value} IS NOT NULL AND ({same}) IS NOT TRUE"


def _null(type_: Type) -> str:
    return f"CAST(NULL AS {type_.sql})"
