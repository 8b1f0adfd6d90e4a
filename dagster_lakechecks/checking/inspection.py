"""Running checks on the lake as it stands, outside any load."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.checking.change import Load, Rows, TableChange
from dagster_lakechecks.checking.evaluation import Aborted, Evaluator, Setbacks
from dagster_lakechecks.checking.verdict import Terms
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.result import Report
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook.book import Entry, Rulebook, with_severities
from dagster_lakechecks.rulebook.editing import Declaration, declare


@dataclass(frozen=True)
class Selection:
    """Which checks are meant: all, those that a table owns or that read it, or some by name."""

    table: TableName | None = None
    names: Sequence[str] | None = None
    declared: Sequence[Declaration] = ()

    def __call__(self, book: Rulebook) -> list[Entry]:
        book = declare(book, self.declared)
        if self.names is not None:
            return [book[name] for name in self.names]
        if self.table is None:
            return list(book)
        found = [e for e in book if self.table == e.owner or self.table in e.reading.tables]
        if not found and self.table not in book.namespace.tables and not self.declared:
            hint = did_you_mean(str(self.table), map(str, book.namespace.tables))
            raise ConfigError(f"The lake has no table {self.table}.{hint}")
        return found


@dataclass(frozen=True)
class Slice:
    """The rows of a table by which checks are judged, as if one load had brought them."""

    table: TableName
    predicate: Callable[[Session], str]


def read_book(database: Database) -> Rulebook:
    with database.session() as session:
        return Rulebook.committed(session, session.begin())


def run_checks(
    database: Database,
    options: GateOptions,
    select: Callable[[Rulebook], Iterable[Entry]],
    within: Slice | None = None,
) -> Report:
    """Evaluate checks in full, all at one snapshot."""
    setbacks, started = Setbacks(), time.perf_counter()
    terms = Terms("load" if within else "table")
    while True:
        with database.session() as session:
            snapshot = session.begin()
            book = Rulebook.committed(session, snapshot)
            load = Load(snapshot, _as_changes(session, book, within))
            why = "it was run outside a load"
            evaluator = Evaluator(session, book.namespace, load, options, setbacks, why)
            entries = with_severities(select(book), options.severities)
            try:
                results = tuple(evaluator.result(entry, terms) for entry in entries)
            except Aborted:
                continue
            return Report(results, snapshot, time.perf_counter() - started)


def _as_changes(
    session: Session, book: Rulebook, within: Slice | None
) -> dict[TableName, TableChange]:
    if within is None or within.table not in book.namespace.tables:
        return {}
    table = session.table(within.table)
    rows = f"(FROM {table} WHERE {within.predicate(session)})"
    added = Rows(rows, session.value(f"SELECT count(*) FROM {rows}"))
    nothing = Rows(f"(FROM {table} WHERE false)", 0)
    return {within.table: TableChange(added, nothing, is_pending=False)}
