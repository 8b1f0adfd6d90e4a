"""Reading the lake's tables so that no filter on a float skips a file.

See docs/reference/statistics.md.
"""

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache

import duckdb

from dagster_lakechecks.catalog import float_files, planner
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.float_files import has_floats, past_statistics
from dagster_lakechecks.catalog.key_index import KeyIndex
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.reading import Reading

REWRITE_ERRORS = (
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ParserException,
    InvalidRule,
)
"""What a rewritten view raises if it depends on something that the rewrite lost."""


class Scans:
    """SELECTs over one transaction's tables, whose columns must not change any more."""

    def __init__(self, session: Session, index: KeyIndex | None = None) -> None:
        self.session = session
        self.index = index or KeyIndex(session, 0, {})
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
            return reading.over(self._at_risk(reading) | given)
        if not reading.opaque and not reading.missing:
            with suppress(*REWRITE_ERRORS):
                if at_risk := self._at_risk(reading):
                    self.describe(f"({(rewritten := reading.over(at_risk))})")
                    return rewritten
        return itself

    def guarding(self, entry: Entry) -> AbstractContextManager[None]:
        """For a view that `query` can't rewrite, no file is skipped while one could mislead."""
        reading, database = entry.reading, self.session.database
        is_exposed = reading.irregular or (self._at_risk(reading) and not self.query(reading, ""))
        if is_exposed and self._misleading():
            return planner.skipping_no_file(database.cursor())
        return nullcontext()

    def why_unrepeatable(self, entry: Entry) -> str | None:
        """Why a check need not count the same rows alike on another day.

        Where the rows may come in another order, ask `Reading.order_hazards` too.
        """
        if entry.record.unsupported:
            return "this release can't read the rule"
        if entry.sql is None:
            judged = "the load" if entry.kind.is_about_loads else "by code"
            return f"it judged {judged}, which can't be made again"
        reading = entry.reading
        return (
            reading.irregular
            or reading.volatile
            or self.why_not_columns(reading.special_columns, entry)
        )

    def why_not_columns(self, names: set[str], entry: Entry) -> str | None:
        """Why one of these names may mean the clock, or a column of DuckLake's own."""
        for name in sorted(names):
            if not entry.reading.tables:
                return f"{name} is not known to be a plain column"
            for table in entry.reading.tables:
                if name not in (fold(column.name) for column in self.columns(table)):
                    return f"{name} is not a column of {table}"
        return None

    def _at_risk(self, reading: Reading) -> dict[TableName, str]:
        named = reading.named_columns
        at_risk = {}
        for table in reading.tables:
            if reading.lookups.get(table) is not True:
                continue
            floats = {fold(c.name) for c in self.columns(table) if has_floats(c.type)}
            if floats and (named is None or floats & named):
                at_risk[table] = self.rows(table)
        return at_risk
