"""The one place where text becomes SQL."""

import math
import re
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

from dagster_lakechecks.model.errors import InvalidData, LakeChecksError
from dagster_lakechecks.model.names import TableName, fold

PLACEHOLDERS = (
    "AUTHOR",
    "COMMIT_EXTRA_INFO",
    "COMMIT_MESSAGE",
    "DATA_PATH",
    "DUCKLAKE_CATALOG",
    "METADATA_CATALOG",
    "METADATA_CATALOG_NAME_IDENTIFIER",
    "METADATA_CATALOG_NAME_LITERAL",
    "METADATA_PATH",
    "METADATA_SCHEMA_ESCAPED",
    "METADATA_SCHEMA_NAME_LITERAL",
    "NEXT_CATALOG_ID",
    "NEXT_FILE_ID",
    "SCHEMA_VERSION",
    "SNAPSHOT_ID",
)
PLACEHOLDER_PATTERN = r"\{(?:" + "|".join(PLACEHOLDERS) + r")\}"
"""Text that DuckLake replaces wherever it stands in a commit. Python and DuckDB both read it."""

CLOCK_COLUMNS = frozenset(
    {"current_catalog", "current_date", "current_role", "current_schema", "current_time"}
    | {"current_timestamp", "current_user", "localtime", "localtimestamp", "session_user", "user"}
)
"""Bare names that parse as columns, and are functions where no column has the name."""


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def identifiers(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))


def listed_ids(ids: Iterable[int]) -> str:
    """For `IN (…)`, which takes no empty list."""
    return ", ".join(f"{id_:d}" for id_ in ids) or "NULL"


def qualified(alias: str, table: TableName) -> str:
    """The three-part name, which no temporary table or registered frame can shadow."""
    return ".".join(map(identifier, (alias, table.schema, table.name)))


def column_of(table: TableName, name: str) -> str:
    """With no such column, `user` would mean a function, and the table's name the whole row."""
    has_other_meaning = fold(name) in CLOCK_COLUMNS or fold(name) == fold(table.name)
    return f"{identifier(table.name)}.{identifier(name)}" if has_other_meaning else identifier(name)


def literal(value: object) -> str:
    """A constant, for the statements that take no parameters: views, comments and ATTACH."""
    match value:
        case None:
            return "NULL"
        case bool():
            return "true" if value else "false"
        case str():
            return "'" + value.replace("'", "''") + "'"
        case float() | Decimal() if not math.isfinite(value):
            return f"CAST('{float(value)}' AS DOUBLE)"
        case int() | float() | Decimal():
            return f"({value})" if str(value).startswith("-") else str(value)
        case datetime():
            return f"CAST('{value}' AS {'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'})"
        case date():
            return f"CAST('{value}' AS DATE)"
        case time():
            return f"CAST('{value}' AS {'TIMETZ' if value.tzinfo else 'TIME'})"
        case UUID():
            return f"CAST('{value}' AS UUID)"
    raise TypeError(f"{type(value).__name__} has no SQL literal")


def require_storable(
    text: str | None, what: str, error: type[LakeChecksError] = InvalidData
) -> None:
    """Refuse text that DuckLake would change on its way into the catalog."""
    if text and (found := re.search(PLACEHOLDER_PATTERN, text)):
        raise error(
            f"{what} holds {found[0]}, a placeholder that DuckLake would replace when it commits. "
            "Spell it another way."
        )
    if text and "\0" in text:
        raise error(f"{what} holds a NUL character, which the catalog can't store. Remove it.")
