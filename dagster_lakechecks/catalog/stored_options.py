"""The options that `set_option` has stored in the lake, for all of it, a schema or a table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dagster_lakechecks.catalog.database import Database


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
