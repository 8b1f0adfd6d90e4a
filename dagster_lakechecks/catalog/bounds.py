"""A column's bounds over its whole table, which DuckLake can get wrong. See docs/statistics.md.

DuckDB folds filters and sorts on them, so wrong ones hide rows from every other client. They are
mended by opening them to the whole range of their type, which no later insert can spoil.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dagster_lakechecks.catalog import row_counts, snapshots, syntax
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.quoting import identifier, listed_ids, literal, qualified
from dagster_lakechecks.model.names import TableName

Key = tuple[int, int]
"""The ids of a table and of one of its columns, or of a field in one."""

_FLOATS = {"float32": "FLOAT", "float64": "DOUBLE"}
_TIMES = ("date", "timestamp", *(f"timestamp_{unit}" for unit in ("s", "ms", "ns")), "timestamptz")
_WHOLE_RANGES = {
    "varchar": ("", chr(0x10FFFF) * 2),
    "boolean": ("0", "1"),
    "uuid": ("00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    "time": ("00:00:00", "24:00:00"),
    **dict.fromkeys((*_FLOATS, *_TIMES), ("-infinity", "infinity")),
    **{f"int{n}": (str(-(2 ** (n - 1))), str(2 ** (n - 1) - 1)) for n in (8, 16, 32, 64)},
    **{f"uint{n}": ("0", str(2**n - 1)) for n in (8, 16, 32, 64)},
}
_WHOLE_RANGES["json"] = _WHOLE_RANGES["varchar"]


@dataclass(frozen=True)
class Range:
    """What is said of some values. The ends are text, and None where they are not known."""

    low: str | None
    high: str | None
    may_be_null: bool
    may_be_nan: bool = False
    has_values: bool = True


@dataclass(frozen=True)
class Bounds:
    key: Key
    name: str
    type: str
    """As DuckLake spells it."""
    is_nested: bool
    range: Range

    @property
    def is_blank(self) -> bool:
        """It misleads nobody yet, but the next insert takes it for "no rows so far"."""
        return self.range.low is None and self.range.high is None

    def covers(self, others: Iterable[Range]) -> bool:
        own, others = self.range, list(others)
        if self.type in _FLOATS and own.may_be_nan:
            return True  # DuckLake then uses none of it
        if any(o.may_be_null > own.may_be_null or o.may_be_nan > own.may_be_nan for o in others):
            return False
        if (own.low, own.high) == _whole_range(self.type):
            return True
        valued = [other for other in others if other.has_values]
        if self.is_blank:
            return not valued
        return self._reaches(own.low, "<=", {other.low for other in valued}) and self._reaches(
            own.high, ">=", {other.high for other in valued}
        )

    def _reaches(self, end: str | None, beyond: str, ends: set[str | None]) -> bool:
        if end is None or ends <= {end}:
            return True
        # DuckDB reads DuckLake's other names of types, or takes them for a wider one.
        type_ = "VARCHAR" if self.type == "json" else _FLOATS.get(self.type, self.type)
        own, listed = f"TRY_CAST({literal(end)} AS {type_})", ", ".join(map(_as_text, ends))
        reached = f"({own} {beyond} TRY_CAST(other AS {type_})) IS TRUE"
        query = f"SELECT bool_and({reached}) FROM unnest([{listed}]) AS ends(other)"
        return bool(syntax.ask_duckdb(query)[0][0])


def read(database: Database, table_ids: Collection[int] | None = None) -> dict[Key, Bounds]:
    """The bounds that DuckDB uses, of these tables or of all."""
    among = "" if table_ids is None else f" AND table_id IN ({listed_ids(table_ids)})"
    rows = database.native_metadata(
        "SELECT table_id, column_id, column_name, column_type, parent_column, min_value, "
        f"max_value, {_may('contains_null')} AS has_null, {_may('contains_nan')} AS has_nan "
        "FROM {schema}ducklake_table_column_stats JOIN {schema}ducklake_column "
        f"USING (table_id, column_id) WHERE end_snapshot IS NULL{among}"
    )
    found = (
        Bounds(
            (int(table), int(column)),
            name,
            type_,
            parent is not None,
            Range(
                low, high, bool(int(null)), type_ in _FLOATS and bool(int(nan)), bool(low or high)
            ),
        )
        for table, column, name, type_, parent, low, high, null, nan in rows
        if _whole_range(type_)
    )
    return {bounds.key: bounds for bounds in found}


def spoiled_since(
    database: Database, before: Mapping[Key, Bounds], table_ids: Collection[int] | None
) -> list[Bounds]:
    """Those that a commit has made wrong, or left for the next insert to spoil.

    Bounds that only grew are as right as they were, so most commits need no look at the files.
    """
    spoiled, suspects = [], []
    for key, bounds in read(database, table_ids).items():
        if key in before and not bounds.covers([before[key].range]):
            spoiled.append(bounds)
        elif key not in before or before[key].is_blank:
            suspects.append(bounds)
    return spoiled + contradicted(database, suspects)


def contradicted(
    database: Database, columns: Collection[Bounds], rows: Literal["inlined", "all"] = "inlined"
) -> list[Bounds]:
    """Those that don't cover their table's files, of old snapshots too, and these of its rows."""
    by_table = defaultdict(list)
    for bounds in columns:
        by_table[bounds.key[0]].append(bounds)
    wrong = []
    for table_id, own in by_table.items():
        ranges = _ranges_of_files(database, table_id, own)
        plain = [bounds for bounds in own if not bounds.is_nested and not bounds.is_blank]
        if plain and (rows == "all" or row_counts.count_inlined_rows(database, table_id)):
            for key, found in _ranges_of_rows(database, table_id, plain, rows).items():
                ranges[key].append(found)
        wrong += [bounds for bounds in own if not bounds.covers(ranges[bounds.key])]
    return wrong


def opening(columns: Iterable[Bounds]) -> list[str]:
    """The statements that mend these bounds."""
    statements, table_ids = [], set()
    for bounds in columns:
        (table_id, column_id), ends = bounds.key, _whole_range(bounds.type)
        assert ends is not None
        table_ids.add(table_id)
        statements.append(
            "UPDATE {schema}ducklake_table_column_stats SET contains_null = true, "
            f"min_value = {literal(ends[0])}, max_value = {literal(ends[1])}, "
            f"contains_nan = NULL WHERE table_id = {table_id:d} AND column_id = {column_id:d}"
        )
    # While this estimate equals the number of rows, DuckDB takes `min` and `max` from the bounds.
    return statements + [
        "UPDATE {schema}ducklake_table_stats "
        f"SET record_count = record_count + 1 WHERE table_id = {table_id:d}"
        for table_id in sorted(table_ids)
    ]


def _ranges_of_files(
    database: Database, table_id: int, columns: Sequence[Bounds]
) -> dict[Key, list[Range]]:
    """A file with no statistics of a column may hold anything in it."""
    floats = {bounds.key for bounds in columns if bounds.type in _FLOATS}
    rows = database.native_metadata(
        "SELECT DISTINCT c.column_id, s.min_value, s.max_value, "
        f"{_may('null_count > 0')} AS has_null, {_may('s.contains_nan')} AS has_nan, "
        f"{_may('value_count > 0')} AS has_values "
        "FROM {schema}ducklake_data_file f "
        "JOIN {schema}ducklake_table_column_stats c ON c.table_id = f.table_id "
        "LEFT JOIN {schema}ducklake_file_column_stats s "
        "ON s.data_file_id = f.data_file_id AND s.column_id = c.column_id "
        f"WHERE f.table_id = {table_id:d} AND f.record_count > 0 "
        f"AND c.column_id IN ({listed_ids(bounds.key[1] for bounds in columns)})"
    )
    ranges = defaultdict(list)
    for column_id, low, high, *flags in rows:
        key, (null, nan, has_values) = (table_id, int(column_id)), (bool(int(f)) for f in flags)
        ranges[key].append(Range(low, high, null, nan and has_values and key in floats, has_values))
    return ranges


def _ranges_of_rows(
    database: Database, table_id: int, columns: Sequence[Bounds], rows: str
) -> dict[Key, Range]:
    table = _names(database).get(table_id)
    if table is None:
        return {}
    facts = ", ".join(
        f"min({c})::VARCHAR, max({c})::VARCHAR, count({c}) < count(*), "
        f"{f'count_if(isnan({c})) > 0' if bounds.type in _FLOATS else 'false'}, count({c}) > 0"
        for bounds in columns
        for c in [identifier(bounds.name)]
    )
    # A column of the table's own hides DuckLake's `filename`.
    everything = rows == "all" or "filename" in (bounds.name.lower() for bounds in columns)
    where = "" if everything else " WHERE starts_with(filename::VARCHAR, 'ducklake_inlined_data')"
    (found,) = database.metadata(f"SELECT {facts} FROM {qualified(database.alias, table)}{where}")
    return {
        bounds.key: Range(low, high, null, bool(nan), has_values)
        for i, bounds in enumerate(columns)
        for low, high, null, nan, has_values in [found[5 * i : 5 * i + 5]]
    }


def _names(database: Database) -> dict[int, TableName]:
    ids = snapshots.table_ids(database, snapshots.latest_snapshot_id(database))
    return {id_: table for table, id_ in ids.items()}


def _whole_range(type_: str) -> tuple[str, str] | None:
    """None for a type whose bounds DuckDB does not use."""
    if decimal := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", type_):
        width, scale = int(decimal[1]), int(decimal[2])
        most = f"{'9' * (width - scale) or '0'}.{'9' * scale}".rstrip(".")
        return f"-{most}", most
    return _WHOLE_RANGES.get(type_)


def _may(condition: str) -> str:
    """1 unless the condition is known to be false. Every catalog's database reads it alike."""
    return f"CASE WHEN NOT ({condition}) THEN 0 ELSE 1 END"


def _as_text(end: str | None) -> str:
    return f"CAST({literal(end)} AS VARCHAR)".replace("\0", "' || chr(0) || '")
