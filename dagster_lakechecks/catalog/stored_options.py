"""The options that `set_option` has stored in the lake, for all of it, a schema or a table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dagster_lakechecks.catalog.database import Database

_INLINING = "data_inlining_row_limit"


@dataclass(frozen=True)
class StoredOption:
    name: str
    value: str
    scope: str | None
    """`schema`, `table`, or None for the whole lake."""
    scope_id: int | None


def stored_options(database: Database) -> list[StoredOption]:
    """As the catalog holds them now. DuckLake itself reads them only when it attaches."""
    rows = database.native_metadata(
        "SELECT key, value, scope, scope_id FROM {schema}ducklake_metadata"
    )
    return [
        StoredOption(name, value, scope, None if id_ is None else int(id_))
        for name, value, scope, id_ in rows
    ]


def lake_option(stored: Iterable[StoredOption], name: str) -> str | None:
    """The value that is stored for the whole lake."""
    held = (o.value for o in stored if o.name == name and o.scope is None)
    return next(held, None)


def stop_inlining(database: Database, stored: Iterable[StoredOption]) -> None:
    """Keep this attach from inlining rows, which can change between the checks and the commit.

    A stored limit wins over the attach's own. But DuckLake remembers a `set_option` that is rolled
    back, so the stored one stays as it is for every other client.
    """
    limits = {(o.scope, o.scope_id) for o in stored if o.name == _INLINING}
    if not limits:
        return
    places = database.native_metadata(
        "SELECT 'schema' AS scope, schema_id, schema_name, NULL AS table_name "
        "FROM {schema}ducklake_schema WHERE end_snapshot IS NULL UNION ALL "
        "SELECT 'table', table_id, schema_name, table_name FROM {schema}ducklake_table t "
        "JOIN {schema}ducklake_schema s USING (schema_id) "
        "WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL"
    )
    named = [names for scope, id_, *names in places if (scope, int(id_)) in limits]
    with database.cursor() as cursor:
        cursor.execute("BEGIN")
        for names in [[None, None], *named]:
            cursor.execute(
                "CALL ducklake_set_option(?, ?, 0, schema => ?, table_name => ?)",
                [database.alias, _INLINING, *names],
            )
        cursor.execute("ROLLBACK")
