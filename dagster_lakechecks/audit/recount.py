"""Reading a snapshot's files and counting its checks again, with no short cut."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from typing import TypeVar

import duckdb

from dagster_lakechecks.audit import claims
from dagster_lakechecks.audit.files import Files
from dagster_lakechecks.audit.findings import Finding, Verdict
from dagster_lakechecks.audit.past import Past
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.deletion_vectors import WHY_UNRELIABLE, unreliable_tables
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.checking.digest import DIGEST_PREFIX, table_digest
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import IN_PYTHON, CheckResult, counted
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.rulebook.book import Entry

T = TypeVar("T")

_FILES_NAMED = 3


class _Unreadable(Exception):
    """A query on an old snapshot failed. The text is safe to show."""


class Recount:
    """The findings at one snapshot that has not expired."""

    def __init__(self, past: Past, files: Files, snapshot_id: int) -> None:
        self._past, self._files, self._id = past, files, snapshot_id
        # Attaching here makes a catalog that can't be reached an error, and no finding.
        database = past.at(snapshot_id).database
        self._explain, self._engine = database.explain, database.engine
        self._damaged: set[TableName] = set()
        self._count = cache(self._count_rows)
        self._unreliable = cache(lambda: unreliable_tables(database, snapshot_id))

    def of_stamp(self, timeline: Timeline, commit: Snapshot, stamp: Stamp) -> Iterator[Finding]:
        try:
            book = self._ask(lambda _: self._past.book(self._id))
        except _Unreadable as error:
            note = f"That snapshot's rules can't be read: {error}"
            yield Finding(self._id, "damaged", "files", note=note)
            return
        entries = [book.entries.get(fold(result.name)) for result in stamp.report]
        read = {table for entry in entries if entry for table in entry.reading.tables}
        yield from self.of_files((read | timeline.tables_changed(commit)) & book.namespace.tables)
        for result, entry in zip(stamp.report, entries, strict=True):
            yield self._of_check(result, entry, stamp.engine)
        for entry in claims.checks_left_out(timeline, commit, stamp, book):
            note = "It was in force, and the stamp leaves it out."
            yield Finding(self._id, "differs", "check", entry.name, note)
        for table, digest in claims.digests(stamp).items():
            yield self.of_digest(table, digest)

    def of_files(self, tables: Collection[TableName]) -> Iterator[Finding]:
        for table in sorted(tables, key=str):
            with self._past.session(self._id) as session:
                faults = self._files.faults(session, table)
            if faults:
                self._damaged.add(table)
                more = [f"and {n:,} more"] if (n := len(faults) - _FILES_NAMED) > 0 else []
                note = "; ".join([*faults[:_FILES_NAMED], *more])
                yield Finding(self._id, "damaged", "files", str(table), f"{note}.")

    def of_digest(self, table: TableName, stamped: str) -> Finding:
        finding = Finding(self._id, "verified", "digest", str(table))
        if not stamped.startswith(DIGEST_PREFIX):
            note = "It is of a kind that this release can't compute."
            return replace(finding, verdict="unverifiable", note=note)
        try:
            if self._ask(lambda session: table_digest(session, table)) == stamped:
                return finding
        except _Unreadable as error:
            return replace(finding, verdict="damaged", note=f"The table can't be read: {error}")
        return self._differs(finding, [table], "Its rows are not those that were stamped.")

    def _of_check(self, result: CheckResult, entry: Entry | None, engine: str | None) -> Finding:
        finding = Finding(self._id, "verified", "check", result.name, stamped=result.n_fail)

        def said(verdict: Verdict, note: str) -> Finding:
            return replace(finding, verdict=verdict, note=note)

        if entry is None and result.fingerprint == IN_PYTHON:
            return said("unverifiable", "A function judged the load, and the lake holds no code.")
        if fault := claims.fault_of_result(result, entry):
            return said("differs", fault)
        if entry is None or result.status in ("errored", "unsupported"):
            return said("unverifiable", f"The stamp says {result.status!r}, and has no count.")
        # Another release of DuckDB may parse the same view into another tree.
        other_rule = entry.sql is not None and result.fingerprint != entry.reading.fingerprint
        other_engine = "" if engine == self._engine else f" It was made with {engine}."
        if other_rule and not other_engine:
            return said("differs", "The stamp is of another rule than the one that was in force.")
        try:
            if why := self._ask(lambda session: Scans(session).why_unrepeatable(entry)):
                return said("unverifiable", f"It can't be counted as it was then: {why}.")
            finding = replace(finding, counted=(found := self._count(entry.view)))
            whole = result.scope == "table" and result.n_checked is not None
            n_rows = self._count(entry.owner) if whole and entry.owner else result.n_checked
        except _Unreadable as error:
            return said("damaged", f"It can't be counted again: {error}")
        if found != result.n_fail:
            counts = f"{counted(result.n_fail or 0, 'failing row')}, and the view returns {found:,}"
            if entry.reading.order_hazards.changes_count:
                return said("unverifiable", f"The stamp says {counts}, but row order can do that.")
            note = f"The stamp says {counts}.{other_engine}"
            return self._differs(finding, entry.reading.tables, note)
        if n_rows != result.n_checked:
            rows = f"{counted(result.n_checked or 0, 'row')}, and {entry.owner} has {n_rows:,}"
            return self._differs(finding, entry.reading.tables, f"The stamp's check saw {rows}.")
        if other_rule:
            return said("unverifiable", f"Its count holds, but not its fingerprint.{other_engine}")
        if not self._damaged.isdisjoint(entry.reading.tables):
            return said("unverifiable", "Its count holds, but on files that have changed.")
        return finding

    def _differs(self, finding: Finding, tables: Collection[TableName], note: str) -> Finding:
        if self._unreliable().isdisjoint(tables):
            return replace(finding, verdict="differs", note=note)
        return replace(finding, verdict="unverifiable", note=f"{note} But {WHY_UNRELIABLE}.")

    def _count_rows(self, relation: TableName) -> int:
        return int(self._ask(lambda s: s.value(f"SELECT count(*) FROM {s.table(relation)}")))

    def _ask(self, question: Callable[[Session], T]) -> T:
        try:
            with self._past.session(self._id) as session:
                return question(session)
        except (duckdb.InterruptException, duckdb.OutOfMemoryException):
            raise
        except duckdb.Error as error:
            raise _Unreadable(self._explain(error)) from None
