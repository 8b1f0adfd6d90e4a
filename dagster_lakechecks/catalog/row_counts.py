"""How many rows a table has at the latest snapshot, by the catalog alone.

DuckDB knows that too, but only through an optimizer that we turn off, and would open every file.
"""

import duckdb

from dagster_lakechecks.catalog import attach
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.sql.quoting import identifier, literal


def committed(session: Session, table_id: int) -> int:
    """Asked once for a session that holds the table's lock."""
    return session.memo.of(count_rows, session.database, table_id)


def count_rows(database: Database, table_id: int) -> int:
    files = "{schema}ducklake_data_file"
    live = f"f.table_id = {table_id:d} AND f.end_snapshot IS NULL"
    inlined_deletes = f"ducklake_inlined_delete_{table_id:d}"
    (counts,) = database.metadata.read(
        f"SELECT (SELECT coalesce(sum(record_count), 0) FROM {files} f WHERE {live}) AS written, "
        "(SELECT coalesce(sum(delete_count), 0) FROM {schema}ducklake_delete_file d "
        f"JOIN {files} f USING (data_file_id) WHERE {live} AND d.end_snapshot IS NULL) AS deleted, "
        f"(SELECT count(*) FROM {_table_named(database, inlined_deletes)}) AS inlines_deletes, "
        f"(SELECT count(*) FROM {_inlined_tables(table_id)}) AS inlines_rows"
    )
    written, deleted, inlines_deletes, inlines_rows = map(int, counts)
    if inlines_deletes:
        ((n_rows,),) = database.metadata.read(
            f"SELECT count(*) AS n FROM {{schema}}{inlined_deletes} d "
            f"JOIN {files} f ON f.data_file_id = d.file_id WHERE {live}"
        )
        deleted += int(n_rows)
    return written - deleted + (count_inlined_rows(database, table_id) if inlines_rows else 0)


def has_inlined_deletes(database: Database, table_id: int) -> bool:
    """Whether the catalog, and no file, says that some rows of the table's files are gone."""
    name = f"ducklake_inlined_delete_{table_id:d}"
    places = (_table_named(database, name), f"{{schema}}{name}")
    return all(database.metadata.read(f"SELECT 1 AS n FROM {place} LIMIT 1") for place in places)


def count_inlined_rows(database: Database, table_id: int, *, deleted_too: bool = False) -> int:
    """The rows that other clients keep in the catalog, and not in files."""
    where = "" if deleted_too else " WHERE end_snapshot IS NULL"
    counts = " UNION ALL ".join(
        f"SELECT count(*) AS n FROM {{schema}}{identifier(name)}{where}"
        for (name,) in database.metadata.read(
            f"SELECT DISTINCT table_name FROM {_inlined_tables(table_id)}"
        )
    )
    return sum(int(n) for (n,) in database.metadata.read(counts)) if counts else 0


def _inlined_tables(table_id: int) -> str:
    return f"{{schema}}ducklake_inlined_data_tables WHERE table_id = {table_id:d}"


def _table_named(database: Database, name: str) -> str:
    """For a FROM clause: one row if the catalog has this table, which is made on first need."""
    if database.config.backend == "sqlite":
        return f"sqlite_master WHERE name = {literal(name)}"
    if database.config.backend == "postgres":
        schema = attach.metadata_schema(database.config)
        return f"pg_tables WHERE schemaname = {literal(schema)} AND tablename = {literal(name)}"
    # DuckLake hides its own database from duckdb_tables(), so the table itself is tried.
    try:
        database.ask(f"FROM {database.metadata.table(name)} LIMIT 0")
    except duckdb.CatalogException:
        return "range(0)"
    return "range(1)"
