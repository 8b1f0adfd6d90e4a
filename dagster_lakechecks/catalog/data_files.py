"""A table's data files, and the keys that were written into them, deleted or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from dagster_lakechecks.catalog import paths
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.metadata import alive
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.sql.quoting import literal

Fields = tuple[tuple[int, str], ...]
"""Some columns, each by the id that it has in every file, and its present type."""


@dataclass(frozen=True)
class DataFile:
    path: str
    n_rows: int
    is_plain: bool
    """DuckLake wrote it, so it never changes, has a name of its own, and has its columns' ids."""

    @property
    def name(self) -> str:
        return paths.name_of(self.path)


def of_table(database: Database, table_id: int, snapshot_id: int) -> list[DataFile]:
    parts = ", ".join(
        f"{row}.path AS {row}_path, CASE WHEN {row}.path_is_relative THEN 1 ELSE 0 END AS {row}_in"
        for row in "stf"
    )
    rows = database.metadata.read(
        "SELECT record_count, coalesce(CAST(mapping_id AS TEXT), encryption_key) AS added, "
        f"{parts} FROM {{schema}}ducklake_data_file f "
        f"LEFT JOIN {{schema}}ducklake_table t ON t.table_id = f.table_id "
        f"AND {alive('t', snapshot_id)} "
        f"LEFT JOIN {{schema}}ducklake_schema s ON s.schema_id = t.schema_id "
        f"AND {alive('s', snapshot_id)} "
        f"WHERE f.table_id = {table_id:d} AND {alive('f', snapshot_id)} ORDER BY data_file_id"
    )
    files = []
    for n_rows, added, *place in rows:
        steps = zip(place[::2], map(int, place[1::2]), strict=True)
        path = reduce(lambda at, step: paths.join(at, *step), steps, database.storage.data_path)
        is_plain = added is None and paths.name_of(path).startswith(paths.DUCKLAKE_PREFIX)
        files.append(DataFile(path, int(n_rows), is_plain))
    return files


def fields(
    database: Database, table_id: int, snapshot_id: int, columns: Sequence[Column]
) -> Fields | None:
    """The columns' ids and types. None if older files lack one, and so read its default."""
    rows = database.metadata.read(
        "SELECT column_name, column_id FROM {schema}ducklake_column c "
        f"WHERE table_id = {table_id:d} AND {alive('c', snapshot_id)} "
        "AND parent_column IS NULL AND initial_default IS NULL"
    )
    ids = {name: int(id_) for name, id_ in rows}
    if any(column.name not in ids for column in columns):
        return None
    return tuple((ids[column.name], column.type) for column in columns)


def scan(files: Sequence[DataFile], read: Fields) -> str:
    """For a FROM clause: these fields as `k0`, `k1`, …, with `file_index` and `file_row_number`."""
    schema = ", ".join(
        f"{id_:d}: {{name: 'k{i}', type: {literal(type_)}, default_value: NULL}}"
        for i, (id_, type_) in enumerate(read)
    )
    listed = ", ".join(literal(paths.as_pattern(file.path)) for file in files)
    return f"read_parquet([{listed}], schema = MAP {{{schema}}}, hive_partitioning = false)"
