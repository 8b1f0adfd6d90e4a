"""What tables and columns a session sees, its own uncommitted changes included."""

from dataclasses import dataclass
from typing import NamedTuple

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifier, literal

INTEGERS = frozenset(
    f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
)
PENDING = "(snapshot_id IS NULL)"
"""True for the rows that the open transaction has inserted or updated."""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    nullable: bool = True
    default: str | None = None
    """The default as SQL."""


def list_tables(session: Session, kind: str = "table") -> dict[TableName, int]:
    """The lake's tables or views, each with a number that changes when its definition does."""
    rows = session.execute(
        f"SELECT schema_name, {kind}_name, {kind}_oid FROM duckdb_{kind}s() "
        f"WHERE database_name = {literal(session.alias)}"
    )
    return {TableName(schema, name): version for schema, name, version in rows}


class Temporary(NamedTuple):
    kind: str
    """As DROP spells it."""
    name: str


def list_temporaries(connection: duckdb.DuckDBPyConnection, macros: bool = True) -> list[Temporary]:
    """What a user has made on a connection. Each hides whatever else has its name."""
    parts = [
        "'TABLE', table_name, table_oid FROM system.main.duckdb_tables()",
        "'VIEW', view_name, 0 FROM system.main.duckdb_views()",
        "'TYPE', type_name, -1 FROM (FROM system.main.duckdb_types() WHERE NOT internal)",
    ]
    if macros:  # listing them takes ten times as long as the rest
        kind = "CASE function_type WHEN 'macro' THEN 'MACRO' ELSE 'MACRO TABLE' END"
        parts.append(f"{kind}, function_name, 0 FROM system.main.duckdb_functions()")
    query = " UNION ".join(f"SELECT {part} WHERE database_name = 'temp'" for part in parts)
    # The newest table first, since its foreign key may hold an older one.
    found = (
        Temporary(*row[:2]) for row in connection.execute(f"{query} ORDER BY 3 DESC").fetchall()
    )
    return [each for each in found if not each.name.startswith("_lakechecks_")]


def describe(session: Session, relation: str) -> tuple[Column, ...]:
    """The columns of a quoted table name, or of a query in parentheses."""
    return tuple(
        Column(name, type_, null == "YES", None if default in (None, "NULL") else default)
        for name, type_, null, _, default, _ in session.execute(f"DESCRIBE {relation}")
    )


def ensure_schema(session: Session, schema: str) -> None:
    session.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(session.alias)}.{identifier(schema)}")
