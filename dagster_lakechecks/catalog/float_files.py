"""Files' statistics of floats, by which DuckLake skips files that it must read.

Such statistics are cleared. Parquet's own, in each file, still spare a reader most of its rows.
"""

from collections import defaultdict
from collections.abc import Collection

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.sql.quoting import listed_ids

Misleading = dict[tuple[int, int], list[int]]
"""By the ids of a table and its column, the ids of files."""

_FAULTS = (
    # A filter's constant reaches the catalog as a DECIMAL, and a long one is rounded twice.
    "length(min_value) > safe_length OR length(max_value) > safe_length",
    # One with an exponent reaches it as a DOUBLE, which the nearest FLOAT does not equal.
    "has_float32 = 1 AND min_value || max_value LIKE '%e%'",
    # A FLOAT's bounds are rounded for a FLOAT, and are too narrow once it is widened.
    "has_float32 = 1 AND has_float64 = 1",
    # The bounds leave NaN out, and `x <> 1` looks at them alone.
    "contains_nan",
    # `contains_nan` is that of a file's last row group. None has under 61,440 rows by default.
    "value_count + null_count > CASE WHEN EXISTS (SELECT 1 FROM {schema}ducklake_metadata "
    "WHERE key LIKE 'parquet_row_group_size%') THEN 1 ELSE 61440 END",
)


def misleading(database: Database, table_ids: Collection[int] | None = None) -> Misleading:
    """The files with such statistics, in these tables or in all."""
    among = "" if table_ids is None else f" AND table_id IN ({listed_ids(table_ids)})"
    floats = (
        "SELECT table_id, column_id, "
        "max(CASE WHEN column_type = 'float32' THEN 1 ELSE 0 END) AS has_float32, "
        "max(CASE WHEN column_type = 'float64' THEN 1 ELSE 0 END) AS has_float64, "
        "min(CASE WHEN column_type = 'float32' THEN 8 ELSE 16 END) AS safe_length "
        f"FROM {{schema}}ducklake_column WHERE column_type IN ('float32', 'float64'){among} "
        "GROUP BY table_id, column_id"
    )
    found: Misleading = defaultdict(list)
    for table_id, column_id, file_id in database.metadata.read(
        f"WITH floats AS ({floats}) SELECT table_id, column_id, data_file_id "
        "FROM {schema}ducklake_file_column_stats JOIN floats USING (table_id, column_id) "
        "WHERE EXISTS (SELECT 1 FROM floats) AND min_value IS NOT NULL "
        f"AND ({' OR '.join(f'({fault})' for fault in _FAULTS)})"
    ):
        found[int(table_id), int(column_id)].append(int(file_id))
    return found


def clearing(files: Misleading) -> list[str]:
    """SQL that clears them. DuckDB uses no bounds of a table that may hold a NaN."""
    return [
        statement
        for (table_id, column_id), file_ids in files.items()
        for column in [f"table_id = {table_id:d} AND column_id = {column_id:d}"]
        for statement in (
            "UPDATE {schema}ducklake_file_column_stats SET min_value = NULL, max_value = NULL, "
            f"contains_nan = NULL WHERE {column} AND data_file_id IN ({listed_ids(file_ids)})",
            f"UPDATE {{schema}}ducklake_table_column_stats SET contains_nan = NULL WHERE {column}",
        )
    ]


def has_floats(type_: str) -> bool:
    """Whether a filter on a value of this SQL type can meet the statistics of a float."""
    if type_.startswith("STRUCT"):
        return "FLOAT" in type_ or "DOUBLE" in type_
    return type_ in ("FLOAT", "DOUBLE")


def past_statistics(value: str, type_: str) -> str:
    """The same value. If it has floats, through an expression that no filter is pushed past."""
    if not has_floats(type_):
        return value
    if type_.startswith("STRUCT"):
        return f"list_transform([{value}], lambda item: item)[1]"
    return f"({value} * CAST(1 AS FLOAT))"
