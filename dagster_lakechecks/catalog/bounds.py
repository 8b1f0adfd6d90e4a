"""A column's bounds over its whole table, which DuckLake can get wrong.

See docs/reference/statistics.md.

DuckDB folds filters and sorts on them, so wrong ones hide rows from every other client. They are
repaired by widening them, to the whole range of their type where the values are not known.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dagster_lakechecks.catalog import row_counts
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.quoting import identifier, listed_ids, literal, qualified

Key = tuple[int, int]
"""The ids of a table and of one of its columns, or of a field in one."""

_FLOATS = {"float32": "FLOAT", "float64": "DOUBLE"}
_TEXTS = ("varchar", "json")
_TIMES = ("date", "timestamp", *(f"timestamp_{unit}" for unit in ("s", "ms", "ns")), "timestamptz")
_WHOLE_RANGES = {
    **dict.fromkeys(_TEXTS, ("", chr(0x10FFFF) * 2)),
    "boolean": ("0", "1"),
    "uuid": ("00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    "time": ("00:00:00", "24:00:00"),
    **dict.fromkeys((*_FLOATS, *_TIMES), ("-infinity", "infinity")),
    **{f"int{n}": (str(-(2 ** (n - 1))), str(2 ** (n - 1) - 1)) for n in (8, 16, 32, 64)},
    **{f"uint{n}": ("0", str(2**n - 1)) for n in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Range:
    """The statistics of some values. The ends are text, and None where they are not known."""

    low: str | None
    high: str | None
    may_be_null: bool
    may_be_nan: bool = False
    has_values: bool = True


_ANYTHING = Range(None, None, may_be_null=True, may_be_nan=True)


@dataclass(frozen=True)
class Bounds:
    key: Key
    name: str
    type: str
    """As DuckLake spells it."""
    is_nested: bool
    was_retyped: bool
    """Old snapshots would read the bounds as the old type, and fail."""
    range: Range

    @property
    def is_blank(self) -> bool:
        """It misleads nobody yet, but the next insert takes it for "no rows so far"."""
        return not self.range.has_values

    def covering(self, others: Iterable[Range]) -> Bounds:
        """These bounds, widened if necessary to cover the other ranges."""
        own, whole = self.range, _whole_range(self.type)
        assert whole is not None
        if own.may_be_nan:
            return self  # DuckLake then uses none of it
        ranges = [own, *others]
        valued = [each for each in ranges if each.has_values]
        wider = Range(
            self._outermost("min", own.low, [each.low for each in valued], whole[0]),
            self._outermost("max", own.high, [each.high for each in valued], whole[1]),
            any(each.may_be_null for each in ranges),
            self.type in _FLOATS and any(each.may_be_nan for each in ranges),
            bool(valued),
        )
        return replace(self, range=wider)

    def _outermost(
        self, side: str, own: str | None, ends: list[str | None], limit: str
    ) -> str | None:
        """`own` comes first among the ends, so that it wins over another spelling of its value."""
        is_open = own == limit or (own is None and not self.is_blank)
        if is_open or not ends or (own is not None and set(ends) == {own}):
            return own
        known = [end for end in dict.fromkeys(ends) if end is not None]
        if None in ends:
            return limit
        if self.type in _TEXTS:
            # Text gets no bound that is a value, which a user may have deleted to erase it.
            return own if own == (min if side == "min" else max)(known) else limit
        # DuckDB reads DuckLake's other names of types, or takes them for a wider one.
        value = f"TRY_CAST(text AS {_FLOATS.get(self.type, self.type)})"
        listed = ", ".join(map(literal, known))
        query = f"SELECT arg_{side}(text, {value}) FROM unnest([{listed}]) AS ends(text)"
        return str(syntax.ask_duckdb(query)[0][0] or limit)


def read(database: Database, table_ids: Collection[int] | None = None) -> dict[Key, Bounds]:
    """The bounds that DuckDB uses, of these tables or of all."""
    among = "" if table_ids is None else f" AND table_id IN ({listed_ids(table_ids)})"
    rows = database.metadata.read(
        "SELECT table_id, column_id, column_name, column_type, parent_column, min_value, "
        f"max_value, {_may('contains_null')} AS has_null, {_may('contains_nan')} AS has_nan, "
        "n_types FROM {schema}ducklake_table_column_stats JOIN {schema}ducklake_column "
        "USING (table_id, column_id) JOIN (SELECT table_id, column_id, count(DISTINCT column_type) "
        f"AS n_types FROM {{schema}}ducklake_column WHERE true{among} GROUP BY 1, 2) AS types "
        f"USING (table_id, column_id) WHERE end_snapshot IS NULL{among}"
    )
    found = {}
    for table, column, name, type_, parent, low, high, null, nan, n_types in rows:
        if _whole_range(type_):
            key, may_be_nan = (int(table), int(column)), type_ in _FLOATS and bool(int(nan))
            range_ = Range(low, high, bool(int(null)), may_be_nan, (low, high) != (None, None))
            found[key] = Bounds(key, name, type_, parent is not None, int(n_types) > 1, range_)
    return found


def repaired_since(
    database: Database, before: Mapping[Key, Bounds], table_ids: Collection[int]
) -> list[Bounds]:
    """Repaired bounds for those that a commit has made wrong, or has left blank.

    Bounds that only grew are as right as they were, so most commits need no look at the files.
    """
    right, unknown = [], []
    for key, bounds in read(database, table_ids).items():
        if bounds.was_retyped:
            right.append(bounds)
        elif key not in before or before[key].is_blank or bounds.is_blank:
            unknown.append(bounds)
        elif (wider := bounds.covering([before[key].range])) != bounds:
            right.append(wider)
    return right + repaired(database, unknown)


def repaired(
    database: Database, columns: Collection[Bounds], rows: Literal["inlined", "all"] = "inlined"
) -> list[Bounds]:
    """Repaired bounds for those that don't cover the files of all snapshots, and these `rows`."""
    by_table = defaultdict(list)
    for bounds in columns:
        by_table[bounds.key[0]].append(bounds)
    right = []
    for table_id, own in by_table.items():
        ranges = _ranges_of_files(database, table_id, own)
        inlines = row_counts.count_inlined_rows(database, table_id, deleted_too=True) > 0
        plain = [bounds for bounds in own if not bounds.is_nested and not bounds.is_blank]
        if plain and (inlines or rows == "all"):
            for key, found in _ranges_of_rows(database, table_id, plain, rows).items():
                ranges[key].append(found)
        for bounds in own:
            if (wider := bounds.covering(ranges[bounds.key])) != bounds:
                # Inlined rows have no statistics, and those of old snapshots were not read.
                right.append(bounds.covering([_ANYTHING]) if inlines else wider)
    return right


def storing(columns: Collection[Bounds]) -> list[str]:
    """The statements that store repaired bounds, for `Metadata.change`."""
    statements, held = [], "{schema}ducklake_table_column_stats"
    for bounds in columns:
        own, (table_id, column_id) = bounds.range, bounds.key
        where = f"WHERE table_id = {table_id:d} AND column_id = {column_id:d}"
        statements.append(
            f"DELETE FROM {held} {where}"  # no bounds suit both types, and no insert adds a row
            if bounds.was_retyped
            else f"UPDATE {held} SET min_value = {literal(own.low)}, "
            f"max_value = {literal(own.high)}, contains_null = {literal(own.may_be_null)}, "
            f"contains_nan = NULL {where}"
        )
    # While this estimate equals the number of rows, DuckDB takes `min` and `max` from the bounds.
    return statements + [
        "UPDATE {schema}ducklake_table_stats SET record_count = record_count + 1 "
        f"WHERE table_id = {table_id:d}"
        for table_id in sorted({bounds.key[0] for bounds in columns})
    ]


def _ranges_of_files(
    database: Database, table_id: int, columns: Sequence[Bounds]
) -> dict[Key, list[Range]]:
    """A file with no statistics of a column may hold anything in it."""
    rows = database.metadata.read(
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
        ranges[key].append(Range(low, high, null, nan and has_values, has_values))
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
    source = qualified(database.alias, table)
    # A column of the table's own hides DuckLake's `filename`.
    everything = rows == "all" or any(
        fold(name) == "filename" for name, *_ in database.ask(f"DESCRIBE {source}")
    )
    where = "" if everything else " WHERE starts_with(filename::VARCHAR, 'ducklake_inlined_data')"
    (found,) = database.ask(f"SELECT {facts} FROM {source}{where}")
    return {
        bounds.key: Range(low, high, null, bool(nan), has_values)
        for i, bounds in enumerate(columns)
        for low, high, null, nan, has_values in [found[5 * i : 5 * i + 5]]
    }


def _names(database: Database) -> dict[int, TableName]:
    ids = database.metadata.table_ids(database.metadata.latest())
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
