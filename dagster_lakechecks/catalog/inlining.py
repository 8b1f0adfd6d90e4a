"""Keeping our rows out of the catalog, and leaving other clients a place there for theirs."""

import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import duckdb

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.metadata import StoredOption
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql.quoting import identifier, qualified

_LIMIT = "data_inlining_row_limit"
_RESERVED = (
    *("row_id", "begin_snapshot", "end_snapshot"),
    *("_ducklake_internal_snapshot_id", "_ducklake_internal_row_id"),
)

_Scope = tuple[str | None, int | None]

# The limits belong to the attach. Threads share that, and so do all Lakes of one DuckDB file.
_changing = threading.RLock()


def stop(database: Database, stored: Iterable[StoredOption] = ()) -> None:
    """Inlined rows can change between the checks and the commit, so this attach makes none.

    A stored limit wins over the attach's own.
    """
    scopes: set[_Scope] = {(o.scope, o.scope_id) for o in stored if o.name == _LIMIT}
    if scopes or database.inlining_tables:
        with _changing:
            scopes |= {(None, None), *(("table", id_) for id_ in database.inlining_tables)}
            _set_limit(database, scopes, 0)
            database.inlining_tables.clear()


@contextmanager
def renewed(database: Database, table_ids: Collection[int]) -> Iterator[None]:
    """For the COMMIT that changes these tables' columns, when its rows are in files already.

    Only with inlining on does DuckLake start a table for inlined rows with the new columns.
    Without one, other clients put their values into the old columns, by position.
    """
    query = "SELECT DISTINCT table_id FROM {schema}ducklake_inlined_data_tables"
    rows = database.metadata.read(query) if table_ids else []
    if not (outdated := {int(id_) for (id_,) in rows} & set(table_ids)):
        yield
        return
    with _changing:
        try:
            database.inlining_tables |= outdated
            _set_limit(database, {("table", id_) for id_ in outdated}, 1)
            yield
        finally:
            with suppress(duckdb.Error):  # then the next transaction does it first
                stop(database)


def _set_limit(database: Database, scopes: Collection[_Scope], limit: int) -> None:
    """DuckLake remembers a `set_option` that is rolled back, so no other client sees this one."""
    places = database.metadata.read(
        "SELECT 'schema' AS scope, schema_id, schema_name, NULL AS table_name "
        "FROM {schema}ducklake_schema WHERE end_snapshot IS NULL UNION ALL "
        "SELECT 'table', table_id, schema_name, table_name FROM {schema}ducklake_table t "
        "JOIN {schema}ducklake_schema s USING (schema_id) "
        "WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL"
    )
    named = [names for scope, id_, *names in places if (scope, int(id_)) in scopes]
    if (None, None) in scopes:
        named.append([None, None])
    with database.transaction() as cursor:
        for names in named:
            if limit:
                _hide_reserved_columns(cursor, qualified(database.alias, TableName(*names)))
            cursor.execute(
                "CALL ducklake_set_option(?, ?, ?, schema => ?, table_name => ?)",
                [database.alias, _LIMIT, limit, *names],
            )


def _hide_reserved_columns(cursor: duckdb.DuckDBPyConnection, table: str) -> None:
    """DuckLake refuses a limit on a table with such columns, though the COMMIT may drop them."""
    for name, *_ in cursor.execute(f"DESCRIBE {table}").fetchall():
        if fold(name) in _RESERVED:
            hidden = identifier(f"lakechecks {name}")
            cursor.execute(f"ALTER TABLE {table} RENAME {identifier(name)} TO {hidden}")
