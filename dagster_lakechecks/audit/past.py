"""Reading the lake as of many snapshots, under each one's rules or today's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import duckdb

from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog import planner
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_check
from dagster_lakechecks.sql.namespace import Namespace

RulesOf = Literal["then", "today"]


class Past:
    """A DuckDB instance of its own, with no file cached, that moves from snapshot to snapshot."""

    def __init__(self, gate: Gate, timeline: Timeline) -> None:
        self._present, self._timeline = gate, timeline
        self._gate: Gate | None = None
        self._at: int | None = None
        self._session: Session | None = None
        self._book: tuple[int, Rulebook] | None = None

    def at(self, snapshot_id: int) -> Gate:
        """The lake as of a snapshot. It is good until the next call."""
        if moves := self._at != snapshot_id:
            self.end_session()
        gate, self._gate = self._gate, None
        if gate is None or (moves and gate.database.config.backend == "duckdb"):
            gate = self._present.at(snapshot_id, warn=False)
        elif moves:
            gate.database.move_to(snapshot_id)
        self._gate, self._at = gate, snapshot_id
        return gate

    def book(self, snapshot_id: int) -> Rulebook:
        era = self._timeline.era(snapshot_id)
        if self._book is None or self._book[0] != era:
            self._book = era, self.at(snapshot_id).book()
        return self._book[1]

    @contextmanager
    def session(self, snapshot_id: int) -> Iterator[Session]:
        """A session whose answers come from the data files. It lasts until `end_session`."""
        database = self.at(snapshot_id).database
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
                self._gate = None  # a broken file can take the whole instance with it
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
    carried = replace(entry, sql=(sql := reading.sql), reading=read_check(sql, then), stored=False)
    if reading.opaque or carried.reading.macros != reading.macros:
        why = reading.opaque or "it calls a macro that has changed since"
        note = f"Today's rule can't be run on that snapshot, because {why}."
        return replace(carried, record=replace(entry.record, unsupported=note))
    return carried
