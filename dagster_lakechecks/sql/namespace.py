"""The tables, views and macros that a name in SQL can mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import DEFAULT_CHECKS_SCHEMA, TableName, fold
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.sql import outline


@dataclass(frozen=True)
class View:
    name: TableName
    sql: str
    """Its SELECT."""
    column_aliases: tuple[str, ...] = ()
    comment: str | None = None

    @staticmethod
    def of(schema: str, name: str, create: str, comment: str | None) -> View:
        """From a row of `duckdb_views()`."""
        aliases, select = outline.view_parts(create)
        return View(TableName(schema, name), select, aliases, comment)


@dataclass(frozen=True)
class Namespace:
    alias: str
    tables: frozenset[TableName] = frozenset()
    views: Mapping[TableName, View] = field(default_factory=dict)
    macros: tuple[tuple[TableName, str], ...] = ()
    """Each macro's name, and its body as a SELECT."""
    memo: Memo = field(default_factory=Memo, compare=False, repr=False)
    checks_schema: str = DEFAULT_CHECKS_SCHEMA
    """It is the lake's own in the namespace of a rulebook."""

    def is_among_checks(self, name: TableName) -> bool:
        return fold(name.schema) == fold(self.checks_schema)

    def lookup(self, name: TableName) -> View | bool:
        """The view of that name, or else whether there is such a table."""
        return self.views.get(name) or name in self.tables

    def candidates(self, parts: Sequence[str], schemas: Sequence[str]) -> list[TableName]:
        """What a name of up to three parts can mean in the lake, in the order that DuckDB tries."""
        catalog, schema, name = ("", "", "", *parts)[-3:]
        bare = [TableName(candidate, name) for candidate in schemas]
        if not schema:
            return bare
        if not catalog and fold(schema) == fold(self.alias):
            return [TableName(schema, name), *bare]
        return [TableName(schema, name)]

    def is_elsewhere(self, parts: Sequence[str]) -> bool:
        return len(parts) >= 3 and fold(parts[-3]) not in ("", fold(self.alias))

    def require_table(self, table: TableName) -> None:
        if table not in self.tables:
            hint = did_you_mean(str(table), map(str, self.tables))
            raise ConfigError(f"The lake has no table {table}.{hint}")
