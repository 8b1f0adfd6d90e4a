"""Reading the lake's tables so that no filter on a float skips a file. See docs/statistics.md."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, lru_cache

import duckdb

from dagster_lakechecks.catalog import float_files, planner
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.float_files import has_floats, past_statistics
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.reading import Reading
from dagster_lakechecks.sql.shapes import SOURCE, with_ctes

NOT_CARRIED_OVER = (
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ParserException,
    InvalidRule,
)
"""What a rewritten view raises where it leans on something that the rewriting does not keep."""


class Scans:
    """SELECTs over one transaction's tables, whose columns must not change any more."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.describe = cache(lambda relation: describe(session, relation))
        self._misleading = cache(lambda: float_files.misleading(session.database))

    def columns(self, table: TableName) -> tuple[Column, ...]:
        return self.describe(self.session.table(table))

    def rows(self, table: TableName, condition: str = "true") -> str:
        floats = [column for column in self.columns(table) if has_floats(column.type)]
        replaced = ", ".join(
            f"{past_statistics(name, column.type)} AS {name}"
            for column in floats
            for name in [identifier(column.name)]
        )
        star = f"* REPLACE ({replaced})" if replaced else "*"
        return f"SELECT {star} FROM {self.session.table(table)} WHERE {condition}"

    def view(self, entry: Entry, given: dict[TableName, str] | None = None) -> str:
        """All of a check's failing rows. `given` has SELECTs that stand in for tables."""
        itself = f"FROM {self.session.table(entry.view)}" if entry.stored else str(entry.sql)
        return self.query(entry.reading, itself, given)

    def query(
        self, reading: Reading, itself: str, given: dict[TableName, str] | None = None
    ) -> str:
        """The query as it is, unless a wrong statistic could reach it."""
        if given:
            return over(reading, self._at_risk(reading) | given)
        if not reading.opaque and not reading.missing:
            with suppress(*NOT_CARRIED_OVER):
                if at_risk := self._at_risk(reading):
                    self.describe(f"({(rewritten := over(reading, at_risk))})")
                    return rewritten
        return itself

    def guarding(self, entry: Entry) -> AbstractContextManager[None]:
        """For a view that `query` can't rewrite, no file is skipped while one could mislead."""
        reading, database = entry.reading, self.session.database
        is_exposed = reading.irregular or (self._at_risk(reading) and not self.query(reading, ""))
        if is_exposed and self._misleading():
            return planner.skipping_no_file(database.cursor())
        return nullcontext()

    def _at_risk(self, reading: Reading) -> dict[TableName, str]:
        named = _named_columns(reading)
        at_risk = {}
        for table in reading.tables:
            if reading.lookups.get(table) is not True:
                continue
            floats = {fold(c.name) for c in self.columns(table) if has_floats(c.type)}
            if floats and (named is None or floats & named):
                at_risk[table] = self.rows(table)
        return at_risk


def over(reading: Reading, selects: dict[TableName, str]) -> str:
    """A query, reading other rows in place of some of its tables."""
    ctes = {f"{SOURCE}_{i}": select for i, select in enumerate(selects.values())}
    return with_ctes(_over_numbered_ctes(reading, tuple(selects)), **ctes)


@lru_cache(maxsize=1024)
def _over_numbered_ctes(reading: Reading, tables: tuple[TableName, ...]) -> str:
    ctes = {table: f"{SOURCE}_{i}" for i, table in enumerate(tables)}
    return syntax.render(trees.with_tables_as(reading.tree, ctes))


@lru_cache(maxsize=1024)
def _named_columns(reading: Reading) -> set[str] | None:
    """None where the query can reach columns that it does not name."""
    nodes = list(syntax.walk(reading.tree))
    if any(
        node.get("columns")
        or node.get("rename_list")
        or node.get("column_name_alias")
        or node.get("ref_type") == "NATURAL"
        or node.get("type") in ("POSITIONAL_REFERENCE", "SET_OPERATION_NODE")
        or node.get("subquery_type") in ("ANY", "SCALAR")
        for node in nodes
    ):
        return None
    lists = (node.get(key, ()) for node in nodes for key in ("column_names", "using_columns"))
    return {fold(name) for names in lists for name in names}
