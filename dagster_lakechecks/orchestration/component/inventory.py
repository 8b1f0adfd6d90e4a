"""The tables and checks of a lake at one moment: what a `LakeComponent` pins."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.model.errors import ConfigError, LakeNotFound
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName, fold
from dagster_lakechecks.model.result import to_json
from dagster_lakechecks.model.rule import Check
from dagster_lakechecks.orchestration.checks.listing import check_from_json
from dagster_lakechecks.orchestration.resource import LakeResource, opened

_FORMAT = 1


@dataclass(frozen=True)
class Table:
    comment: str | None
    columns: Sequence[Sequence[str]]
    """The name, the type and the comment of each."""


@dataclass(frozen=True)
class Inventory:
    """It holds no row, and nothing of where the lake is or how it is opened."""

    tables: Mapping[TableName, Table] = field(default_factory=dict)
    checks: Sequence[Check] = ()

    @classmethod
    def read(cls, resource: LakeResource) -> Inventory:
        try:
            with opened(resource, only_to_read=True) as gate:
                database = gate.database
                with database.translating_errors("list the tables"), database.session() as session:
                    book = gate.book()
                    tables = _tables(session, book.namespace.checks_schema)
                    return cls(tables, [entry.describe() for entry in book])
        except LakeNotFound:
            return cls()

    def encode(self) -> str:
        tables = [[name.to_json(), t.comment, t.columns] for name, t in self.tables.items()]
        return json.dumps({"format": _FORMAT, "tables": tables, "checks": to_json(self.checks)})

    @classmethod
    def decode(cls, text: str) -> Inventory:
        try:
            state = json.loads(text)
            if state["format"] == _FORMAT:
                tables = {TableName.parse(name): Table(*rest) for name, *rest in state["tables"]}
                return cls(tables, list(map(check_from_json, state["checks"])))
        except (ValueError, KeyError, TypeError):
            pass
        raise ConfigError(
            "The pinned list of the lake's checks is damaged, or of another release. Run "
            "`dg utils refresh-defs-state`."
        )


def _tables(session: Session, checks_schema: str) -> dict[TableName, Table]:
    rows = session.execute(
        "SELECT schema_name, table_name, any_value(t.comment), "
        "list([column_name, data_type, c.comment] ORDER BY column_index) FROM duckdb_tables() t "
        "JOIN duckdb_columns() c USING (database_name, schema_name, table_name) "
        "WHERE database_name = ? GROUP BY ALL ORDER BY 1, 2",
        [session.alias],
    )
    return {
        TableName(schema, name): Table(*rest)
        for schema, name, *rest in rows
        if fold(schema) not in (fold(checks_schema), INTERNAL_SCHEMA)
    }
