"""The tables, views and macros that a name in SQL can mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.syntax import Node


@dataclass(frozen=True)
class View:
    name: TableName
    sql: str
    """Its SELECT."""
    column_aliases: tuple[str, ...] = ()
    comment: str | None = None


@dataclass(frozen=True)
class Namespace:
    alias: str
    tables: frozenset[TableName] = frozenset()
    views: Mapping[TableName, View] = field(default_factory=dict)
    macros: tuple[tuple[TableName, str], ...] = ()
    """Each macro's name, and its body as a SELECT."""

    def lookup(self, name: TableName) -> View | bool:
        """The view of that name, or else whether there is such a table."""
        return self.views.get(name) or name in self.tables

    def candidates(self, reference: Node, schemas: Sequence[str]) -> list[TableName]:
        """What a table reference can mean in the lake, in the order in which DuckDB tries."""
        schema, name = reference["schema_name"], reference["table_name"]
        bare = [TableName(candidate, name) for candidate in schemas]
        if not schema:
            return bare
        if not reference["catalog_name"] and fold(schema) == fold(self.alias):
            return [TableName(schema, name), *bare]
        return [TableName(schema, name)]

    def is_elsewhere(self, reference: Node) -> bool:
        return fold(reference["catalog_name"]) not in ("", fold(self.alias))


@lru_cache(maxsize=8192)
def view_of(schema: str, name: str, create: str, comment: str | None) -> View:
    """Take `CREATE VIEW name (aliases) AS select;` apart."""
    parts = syntax.tokens(create)
    words = [part.strip() for part in parts]
    body = words.index("AS") + 1
    header = words[words.index("(") + 1 : body - 2 : 2] if "(" in words[:body] else []
    aliases = tuple(w[1:-1].replace('""', '"') if w.startswith('"') else w for w in header)
    select = "".join(parts[body:]).strip().removesuffix(";")
    return View(TableName(schema, name), select, aliases, comment)
