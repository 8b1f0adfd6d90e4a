"""A transaction's way through the gate: lock, steps, checks, and commit or rollback."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import duckdb

from dagster_lakechecks.catalog import bounds, committing, inlining, statistics, undo
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.locks import Claim, Lock
from dagster_lakechecks.catalog.stored_options import StoredOption, lake_option, stored_options
from dagster_lakechecks.checking.digest import table_digest
from dagster_lakechecks.checking.evaluation import Aborted, Setbacks, reveals_values
from dagster_lakechecks.gate import decision
from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.model.errors import CommitConflict, ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, GateOptions
from dagster_lakechecks.model.result import Commit, Report, TableWrite
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.sql.quoting import require_storable
from dagster_lakechecks.writing import alterations

T = TypeVar("T")


class Passage:
    """It keeps its steps, because a check that raises an error makes all of them run again."""

    def __init__(
        self,
        database: Database,
        gate: GateOptions,
        options: CommitOptions,
        lock: Lock,
        claim: Claim | None,
        sessions: ExitStack,
        compacts: TableName | None,
    ) -> None:
        self._database, self._gate, self._options = database, gate, options
        self._lock, self._claim, self._sessions = lock, claim, sessions
        self._compacts = compacts
        self._steps: list[Callable[[Attempt], Any]] = []
        self._broken = False
        self._attempt = self._begin()

    def run(self, step: Callable[[Attempt], T], doing: str) -> T:
        self._require_unbroken()
        self._broken = True
        with self._database.translating_errors(doing):
            try:
                result = step(self._attempt)
            except duckdb.Error as error:
                if not self._database.works_round(error):
                    raise
                self._replay()
                result = step(self._attempt)
        self._broken = False
        self._steps.append(step)
        return result

    def finish(self) -> Commit:
        self._require_unbroken()
        self._broken, setbacks = True, Setbacks()
        with self._database.translating_errors("finish the transaction"):
            while True:
                load = self._attempt.finish()
                self._require_claimed()
                try:
                    return self._commit(decision.decide(self._attempt, load, self._gate, setbacks))
                except Aborted:
                    self._replay()

    def _begin(self) -> Attempt:
        session = self._sessions.enter_context(self._database.session())
        self._sessions.callback(session.rollback)
        return Attempt(session, self._options)

    def _replay(self) -> None:
        base = self._attempt.base
        self._sessions.close()
        self._attempt = self._begin()
        if self._attempt.base != base and self._claim is None:
            committing.require_undisturbed(self._database, base, None)
        for step in self._steps:
            step(self._attempt)

    def _commit(self, report: Report) -> Commit:
        attempt, options = self._attempt, self._options
        writes = self._described_writes()
        if options.dry_run:
            return Commit(attempt.base, report, False, writes, dry_run=True)
        stamp = Stamp(
            base_snapshot=attempt.base,
            report=self._without_row_values(report),
            status=report.status,
            writes=tuple(write for write in writes if not write.already_loaded),
            commit_id=uuid.uuid4().hex,
            engine=self._database.engine,
            metadata=options.metadata,
            required=decision.requirements(attempt, self._gate),
            dagster=options.dagster,
        )
        self._lock.confirm()
        changed_ids, watched, before = self._changed_ids(), self._watched(), None
        if self._database.config.backend == "postgres":
            before = undo.remember(self._database, attempt.base, changed_ids)
        if watched is not None and before and before.next_snapshot is not None:
            committing.require_undisturbed(self._database, attempt.base, watched)
        rebase = watched is not None
        earlier_bounds = bounds.read(self._database, changed_ids)
        reshaped = attempt.table_ids.keys() & alterations.reshaped(attempt.session)
        with inlining.renewed(self._database, [attempt.table_ids[table] for table in reshaped]):
            snapshot_id = committing.commit(attempt.session, stamp, options, before, rebase)
        if snapshot_id is None:
            return Commit(attempt.base, report, False, writes)
        is_complete = changed_ids is not None and attempt.written <= attempt.table_ids.keys()
        statistics.mend_after_commit(
            self._database, snapshot_id, earlier_bounds, changed_ids if is_complete else None
        )
        return Commit(snapshot_id, report, True, writes)

    def _changed_ids(self) -> set[int] | None:
        """Of the tables that were there before. None for any table."""
        attempt, ids = self._attempt, self._attempt.table_ids
        tables = {self._compacts} if self._compacts else attempt.written
        return None if attempt.why_everything else {ids[t] for t in tables if t in ids}

    def _watched(self) -> set[TableName] | None:
        """The tables whose change would outdate the verdict. None where any commit must."""
        if self._database.config.locking == "lake" or self._attempt.why_everything:
            return None
        if (reads := self._read_by_checks()) is None:
            return None
        queried = self._claim.reads if self._claim else ()
        return {RULES_TABLE, *reads, *queried, *(write.table for write in self._attempt.writes)}

    def _read_by_checks(self) -> frozenset[TableName] | None:
        readings = [entry.reading for entry in decision.checks_to_run(self._attempt)]
        if any(reading.opaque for reading in readings):
            return None
        return frozenset(table for reading in readings for table in reading.tables)

    def _described_writes(self) -> tuple[TableWrite, ...]:
        attempt, ids = self._attempt, self._attempt.table_ids
        tables = {write.table for write in attempt.writes} & attempt.book.namespace.tables
        digests = {t: table_digest(attempt.session, t) for t in tables if self._gate.digest}
        return tuple(
            replace(write, table_id=ids.get(write.table), digest=digests.get(write.table))
            for write in attempt.writes
        )

    def _without_row_values(self, report: Report) -> Report:
        book = self._attempt.book
        revealing = {e.name for e in book if e.record.rule and reveals_values(e.record.rule)}
        results = (replace(r, value=None) if r.name in revealing else r for r in report)
        return replace(report, results=tuple(results))

    def _require_claimed(self) -> None:
        """The claim was planned before the lock was taken, and the rules may have changed since."""
        if self._claim is None:
            return
        reads = self._read_by_checks()
        if (
            self._attempt.rules_changed
            or reads is None
            or not self._claim.covers(Claim(frozenset(), reads))
        ):
            raise CommitConflict("The lake's rules changed while the load waited. Run it again.")

    def _require_unbroken(self) -> None:
        if self._broken:
            raise ConfigError(
                "This transaction has ended, or one of its steps failed, and nothing more of it "
                "can be written. Start a new one."
            )


@contextmanager
def open_passage(
    database: Database,
    gate: GateOptions,
    options: CommitOptions,
    purpose: str,
    claim: Claim | None = None,
    compacts: TableName | None = None,
) -> Iterator[Passage]:
    """Whatever has not been committed by `finish` when the block ends is rolled back.

    `compacts` names a table whose files the steps rearrange.
    """
    lock = database.new_lock()
    if run_id := (options.dagster or {}).get("run_id"):
        purpose += f" in run {run_id[:8]}"
    with ExitStack() as held, ExitStack() as sessions:
        with database.translating_errors(purpose):
            stored = stored_options(database)
            require_complete(gate, options, stored)
            held.enter_context(lock.hold(purpose, claim))
            inlining.stop(database, stored)
            passage = Passage(database, gate, options, lock, claim, sessions, compacts)
        yield passage


def require_complete(
    gate: GateOptions, options: CommitOptions, stored: Sequence[StoredOption]
) -> None:
    require_storable(options.author, "The commit's author", ConfigError)
    require_storable(options.message, "The commit's message", ConfigError)
    given = {"author": options.author, "message": options.message, **options.metadata}
    if missing := [name for name in gate.require_metadata if not (given.get(name) or "").strip()]:
        raise ConfigError(
            f"This lake requires {' and '.join(missing)} on every commit, so nothing was written. "
            f"Give metadata={{{missing[0]!r}: …}}."
        )
    if lake_option(stored, "require_commit_message") == "true" and not options.message:
        raise ConfigError(
            "This lake has require_commit_message set, so nothing was written. Give message=…."
        )
