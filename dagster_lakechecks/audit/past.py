"""Reading the lake as of many snapshots, under the rules of then or of today."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import duckdb

from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog import attach, planner
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking.inspection import read_book
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_check
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier

RulesOf = Literal["then", "today"]


class Past:
    """A DuckDB instance of its own, with no file cached, that moves from snapshot to snapshot."""

    def __init__(self, database: Database, timeline: Timeline) -> None:
        self._present = database
        self._timeline = timeline
        self._database: Database | None = None
        self._at: int | None = None
        self._session: Session | None = None
        self._book: tuple[int, Rulebook] | None = None

    def at(self, snapshot_id: int) -> Database:
        """The lake as of a snapshot. It is good until the next call."""
        if self._at != snapshot_id:
            self.end_session()
        database, self._database = self._database, None
        if database is None or (self._at != snapshot_id and database.config.backend == "duckdb"):
            database = self._present.at(snapshot_id)
        elif self._at != snapshot_id:
            # A new instance takes some fifty times as long as a new attach.
            options = {**database.config.attach_options, "SNAPSHOT_VERSION": snapshot_id}
            with database.cursor() as cursor:
                cursor.execute(f"DETACH {identifier(database.alias)}")
                attach.attach_lake(cursor, replace(database.config, attach_options=options), False)
        self._database, self._at = database, snapshot_id
        return database

    def book(self, snapshot_id: int) -> Rulebook:
        era = self._timeline.era(snapshot_id)
        if self._book is None or self._book[0] != era:
            self._book = era, read_book(self.at(snapshot_id))
        return self._book[1]

    @contextmanager
    def session(self, snapshot_id: int) -> Iterator[Session]:
        """A session whose answers come from the data files. It lasts until `end_session`."""
        database = self.at(snapshot_id)
        if self._session is None:
            session = Session(database, database.cursor())
            planner.skip_no_file(session.connection)
            session.begin()
            self._session = session
        try:
            yield self._session
        except duckdb.Error as error:
            self.end_session()
            if isinstance(error, duckdb.FatalException | duckdb.InternalException):
                self._database = None  # a broken file can take the whole instance with it
            raise

    def end_session(self) -> None:
        """Left to the garbage collector, its transaction could outlive the catalog's server."""
        if self._session is not None:
            self._session.rollback()
            self._session.connection.close()
        self._session = None


def carried_back(entries: Iterable[Entry], then: Namespace) -> list[Entry]:
    """Today's checks, with the views that they name written out, to run on another day's tables."""
    return [_carried_back(entry, then) if entry.sql else entry for entry in entries]


def _carried_back(entry: Entry, then: Namespace) -> Entry:
    reading = entry.reading
    sql = reading.tree.get("sql") or syntax.render(reading.tree)
    carried = replace(entry, sql=sql, reading=read_check(sql, then), stored=False)
    if reading.opaque or carried.reading.macros != reading.macros:
        why = reading.opaque or "it calls a macro that has changed since"
        note = f"Today's rule can't be run on that snapshot, because {why}."
        return replace(carried, record=replace(entry.record, unsupported=note))
    return carried


def why_unrepeatable(session: Session, entry: Entry) -> str | None:
    """Why a check, run today on an old snapshot, need not give the count that it gave then."""
    reading = entry.reading
    if entry.record.unsupported:
        return "this release can't read the rule"
    if entry.sql is None:
        return "it judged the load, which can't be made again"
    if why := reading.irregular or reading.volatile:
        return why
    for name in sorted(reading.special_columns):
        columns = (describe(session, session.table(table)) for table in reading.tables)
        if not reading.tables or not all(name in (fold(c.name) for c in cs) for cs in columns):
            return f"{name} is not known to be a plain column"
    return None
