"""A transaction's way through the gate: lock, steps, checks, and commit or rollback."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import duckdb

from dagster_lakechecks.catalog import bounds, committing, inlining, statistics, undo
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.locks import Claim, Lock
from dagster_lakechecks.catalog.metadata import StoredOption, lake_option
from dagster_lakechecks.checking.digest import table_digest
from dagster_lakechecks.checking.evaluation import Aborted, Evaluator, Setbacks
from dagster_lakechecks.checking.incremental.totals import Totals
from dagster_lakechecks.gate import decision, waivers
from dagster_lakechecks.gate.effects import Step, Summary
from dagster_lakechecks.gate.rejected import keeping
from dagster_lakechecks.gate.steps import rule_changes, sealing, statement, tracking
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.model.errors import (
    ChecksFailed,
    CommitConflict,
    ConfigError,
    InvalidData,
    QueryFailed,
)
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, GateOptions
from dagster_lakechecks.model.result import Commit, Report, TableWrite
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.sql.quoting import require_storable
from dagster_lakechecks.writing import alterations

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate


NewSession = Callable[[], AbstractContextManager[Session]]


class Passage:
    """It keeps its steps, because a check that raises an error makes all of them run again."""

    def __init__(
        self,
        gate: Gate,
        options: CommitOptions,
        lock: Lock,
        claim: Claim | None,
        stack: ExitStack,
        new_session: NewSession,
    ) -> None:
        self._new_session = new_session
        self._gate, self._database, self._options = gate, gate.database, options
        self._lock, self._claim, self._sessions = lock, claim, stack
        self._steps: list[Step] = []
        self._broken = False
        self.planned: Sequence[Step] | None = None
        """All of its steps, where they are known beforehand."""
        self._begin()

    def run(self, step: Step, doing: str) -> None:
        with self._unbroken(doing):
            try:
                self._apply(step)
            except InvalidData as error:
                if isinstance(step, Write):
                    self._keep(error, self.planned or [*self._steps, step], bool(self.planned))
                raise
            except duckdb.Error as error:
                if not self._database.works_around(error):
                    raise
                self._replay()
                self._apply(step)
        self._broken = False
        self._steps.append(step)

    def finish(self, *last: Step) -> Commit:
        setbacks = Setbacks()
        with self._unbroken("finish the transaction"):
            while True:
                self._apply(lambda _, so_far: self._gate.caller.declarations(so_far))
                for step in (statement.settle_rows, *last):
                    self._apply(step)
                started = time.perf_counter()
                self._apply(rule_changes.store_declared)
                self._apply(rule_changes.follow(self._gate.deployed))
                self._apply(rule_changes.remember_schema)
                self._apply(tracking.find_rows)
                self._apply(sealing.settle)
                self._require_claimed()
                session, summary, options = self._session, self.summary, self._gate.options
                if waive := self._options.waive:
                    declared = [*summary.declarations, *self._gate.deployed()]
                    waivers.require_known(waive, summary.book, declared)
                evaluator = Evaluator(session, summary.book, summary.load, options, setbacks)
                try:
                    report = decision.decide(session, summary, self._gate, evaluator, started)
                except ChecksFailed as error:
                    self._keep(error, self._steps, True)
                    raise
                except Aborted as abort:
                    try:
                        self._replay()
                    except QueryFailed as error:
                        raise QueryFailed(f"{error} The check is {abort}") from None
                else:
                    return self._commit(report, evaluator.totals)

    def _keep(
        self, error: ChecksFailed | InvalidData, steps: Sequence[Step], is_complete: bool
    ) -> None:
        options, book = self._gate.options, self._first_book
        keeping.keep(error, self._session, options, book, self.summary, steps, is_complete)

    def _begin(self) -> None:
        self._session = session = self._sessions.enter_context(self._new_session())
        self._sessions.callback(session.rollback)
        base, started = session.begin(), time.perf_counter()
        self._first_book = book = self._gate.shelf.book(session, base)
        seconds = time.perf_counter() - started
        self.summary = Summary(
            self._options, base, book, book.table_ids, seconds, self._gate.sql_options
        )

    def _apply(self, step: Step) -> None:
        self.summary = reduce(Summary.after, step(self._session, self.summary), self.summary)

    def _replay(self) -> None:
        base = self.summary.base
        self._sessions.close()
        self._begin()
        if self.summary.base != base and self._claim is None:
            committing.require_undisturbed(self._database, base, None)
        for step in self._steps:
            self._apply(step)

    def _commit(self, report: Report, totals: Totals) -> Commit:
        summary, options, database = self.summary, self._options, self._database
        writes, ids = self._described_writes(), summary.present_ids
        if options.dry_run:
            return Commit(summary.base, report, False, writes, dry_run=True)
        revealing = {entry.name for entry in summary.book if entry.kind.shows_value}
        results = (replace(r, value=None) if r.name in revealing else r for r in report)
        stamp = Stamp(
            base_snapshot=summary.base,
            report=replace(report, results=tuple(results)),
            status=report.status,
            writes=tuple(write for write in writes if not write.already_loaded),
            commit_id=uuid.uuid4().hex,
            engine=database.engine,
            metadata=options.metadata,
            required=decision.requirements(summary, self._gate.options),
            dagster=options.dagster,
            sealing=summary.sealing,
        )
        self._lock.confirm()
        changed = {*summary.changes, *summary.compacted}
        changed_ids = None if summary.redefined else {ids[t] for t in changed if t in ids}
        watched, before = self._watched(), None
        if database.config.backend == "postgres":
            before = undo.remember(database, summary.base, changed_ids)
        if watched is not None and before and before.next_snapshot is not None:
            committing.require_undisturbed(database, summary.base, watched)
        earlier_bounds = bounds.read(database, changed_ids)
        reshaped = [ids[table] for table in alterations.reshaped(self._session) if table in ids]
        with inlining.renewed(database, reshaped):
            made = committing.commit(self._session, stamp, options, before, watched is not None)
        if made is None:
            return Commit(summary.base, report, False, writes)
        known_ids = changed_ids if changed <= ids.keys() else None
        statistics.repair_after_commit(database, made, earlier_bounds, known_ids)
        with suppress(duckdb.Error):  # the commit has landed, and the next can do without them
            totals.save(made, str(stamp.commit_id))
        return Commit(made, report, True, writes)

    def _watched(self) -> set[TableName] | None:
        """The tables whose change would outdate the verdict. None where any commit must."""
        if self._database.config.locking == "lake" or self.summary.redefined:
            return None
        if (reads := self._read_by_checks()) is None:
            return None
        queried = self._claim.reads if self._claim else ()
        return {RULES_TABLE, *reads, *queried, *(write.table for write in self.summary.writes)}

    def _read_by_checks(self) -> frozenset[TableName] | None:
        readings = [entry.reading for entry in decision.checks_to_run(self.summary)]
        if any(reading.opaque for reading in readings):
            return None
        return frozenset(table for reading in readings for table in reading.tables)

    def _described_writes(self) -> tuple[TableWrite, ...]:
        writes, ids = self.summary.writes, self.summary.present_ids
        tables = {write.table for write in writes} & self.summary.book.namespace.tables
        digests = {t: table_digest(self._session, t) for t in tables if self._gate.options.digest}
        return tuple(
            replace(w, table_id=ids.get(w.table), digest=digests.get(w.table)) for w in writes
        )

    def _require_claimed(self) -> None:
        """The claim was planned before the lock was taken, and the rules may have changed since."""
        if self._claim is None:
            return
        reads = None if self.summary.rules_changed else self._read_by_checks()
        if reads is None or not self._claim.covers(Claim(frozenset(), reads)):
            raise CommitConflict("The lake's rules changed while the load waited. Run it again.")

    def _unbroken(self, doing: str) -> AbstractContextManager[None]:
        """The transaction counts as broken from here on, until a step succeeds."""
        if self._broken:
            raise ConfigError(
                "This transaction has ended, or one of its steps failed, and nothing more of it "
                "can be written. Start a new one."
            )
        self._broken = True
        return self._database.translating_errors(doing)


@contextmanager
def open_passage(
    gate: Gate,
    options: CommitOptions,
    purpose: str,
    claim: Claim | None = None,
    new_session: NewSession | None = None,
) -> Iterator[Passage]:
    """Whatever has not been committed by `finish` when the block ends is rolled back."""
    lock, options = gate.database.new_lock(), gate.with_standing_seals(options)
    purpose += f" in run {options.run_id[:8]}" if options.run_id else ""
    with ExitStack() as held, ExitStack() as sessions:
        with gate.database.translating_errors(purpose):
            require_complete(gate.options, options, stored := gate.database.metadata.options())
            held.enter_context(lock.hold(purpose, claim))
            inlining.stop(gate.database, stored)
            sealing.prepare(gate.database, options.seals, gate.book)
            passage = Passage(
                gate, options, lock, claim, sessions, new_session or gate.database.session
            )
        yield passage


def require_complete(
    gate: GateOptions, options: CommitOptions, stored: Sequence[StoredOption]
) -> None:
    require_storable(options.author, "The commit's author", ConfigError)
    require_storable(options.message, "The commit's message", ConfigError)
    if options.waive and not gate.allow_waivers:
        raise ConfigError(
            "This lake has allow_waivers=False, so the load with a waiver was not written."
        )
    given = {"author": options.author, "message": options.message, **options.metadata}
    required = () if options.is_housekeeping else gate.require_metadata
    if missing := [name for name in required if not (given.get(name) or "").strip()]:
        raise ConfigError(
            f"This lake requires {' and '.join(missing)} on every commit, so nothing was written. "
            f"Give metadata={{{missing[0]!r}: …}}."
        )
    if lake_option(stored, "require_commit_message") == "true" and not options.message:
        raise ConfigError(
            "This lake has require_commit_message set, so nothing was written. Give message=…."
        )
