"""A node of dbt as a caller of the gate: which tests judge it, and what it is told."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from dagster_lakechecks.dbt import forecast, runtime
from dagster_lakechecks.dbt.build import Build
from dagster_lakechecks.gate import decision
from dagster_lakechecks.gate.caller import Awaited, Caller
from dagster_lakechecks.gate.effects import Summary
from dagster_lakechecks.model.errors import ChecksFailed, InvalidRule, QueryFailed
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.rules.formats.dbt.manifest import DbtTest
from dagster_lakechecks.rules.formats.dbt.thresholds import WARNING
from dagster_lakechecks.rules.formats.imported import origin
from dagster_lakechecks.sql.namespace import Namespace

log = logging.getLogger(__name__)

_WRITTEN = ("model", "seed", "snapshot")
_ADVICE = (
    "Correct the data or the test. To let it through, give a dbt test `severity: warn`, and any "
    "other rule `severities` in the plugin's config. Models that change together must be built "
    "together, in one `dbt build`."
)
_LEFT_BEHIND = (
    "{0} is not in this project. If it was a model, drop {0} through dbt, and its tests go with it."
)


class NodeCaller(Caller):
    """A model, seed or snapshot. With no `id` it is a hook, a test, or dbt's own housekeeping."""

    def __init__(self, build: Build, id: str | None) -> None:
        self.build = build
        self.id = id if id and id.partition(".")[0] in _WRITTEN else None
        self.is_compiling = False
        self.has_landed = False
        self._is_judged = False
        self._compiled: dict[str, str] = {}

    @property
    def table(self) -> TableName | None:
        return self.build.tables.get(self.id) if self.id else None

    def commit_options(self, given: CommitOptions) -> CommitOptions:
        own = {"dbt_invocation_id": self.build.id, "dbt_node": runtime.running_node()}
        return replace(
            given,
            author=given.author or "dbt",
            message=given.message or f"dbt: {own['dbt_node'] or 'prepare the run'}",
            metadata={**{key: value for key, value in own.items() if value}, **given.metadata},
        )

    def declarations(self, so_far: Summary) -> Sequence[Declaration]:
        """The tests of this node as the project has them now. A dropped table's go with it."""
        book, views = so_far.book, so_far.redefined.names if so_far.redefined else ()
        changed = {*so_far.loaded, *views}
        owning = {
            entry.owner
            for entry in book
            if _is_dbt_test(entry)
            and (entry.concerns(so_far.loaded) or entry.name in so_far.redefined_checks)
        }
        rules: dict[TableName, Iterable[Rule]] = {
            table: () for table in changed & owning if not book.namespace.lookup(table)
        }
        self._is_judged = self.table in changed
        if self.id and self._is_judged:
            # Under the lock, or two nodes could each wait for the other.
            self.build.reached.add(self.id)
            due = self._due(self.id, book)
            owners = {self.id, *(test.owner for test in due)}
            owning |= {e.owner for test in due for e in _named_as(test, book) if _is_dbt_test(e)}
            for id, table in self.build.tables.items():
                if id in owners or table in owning:
                    rules[table] = self._rules(id, due, so_far)
        return [Declaration(t, tuple(each), origin("dbt", t)) for t, each in rules.items()]

    def awaited(self, entry: Entry, namespace: Namespace) -> Awaited:
        """The lake's own rules wait for nothing."""
        if not (self.id and _is_dbt_test(entry)):
            return {}
        return {
            self.build.tables[id]: partial(self._forecast, id, namespace)
            for id in self.build.awaited(namespace) - {self.id}
        }

    def landed(self, commit: Commit) -> None:
        self.has_landed |= self._is_judged
        for result in commit.report.failures:
            log.warning("Snapshot %s was committed with %s", commit.snapshot_id, result)
        if self.id and (commit.report or commit.writes):
            self.build.record(self.id, commit)

    def rejected(self, error: ChecksFailed) -> ChecksFailed:
        what = f"The build of {self.table}" if self.table else "The statement"
        lines = [*decision.causes(what, error.report, error.refusals), _ADVICE]
        if self.id:
            stopping = {result.table for result in error.report if result.rejects and result.table}
            strangers = stopping - {*self.build.manifest.tables.values()}
            lines += sorted(_LEFT_BEHIND.format(table) for table in strangers)
        if error.rejection_id:
            lines.append(f"It is kept as the rejection {error.rejection_id}, for the record.")
        told = ChecksFailed("\n".join(lines), error.report, error.refusals, error.tables)
        told.rejection_id = error.rejection_id
        if self.id:
            self.build.record(self.id, told)
        return told

    def rolled_back(self) -> None:
        if self.id:
            self.build.failed.add(self.id)

    def _due(self, id: str, book: Rulebook) -> list[DbtTest]:
        """The tests that read a node, also through views."""
        build, shown_in = self.build, self.build.below(id, only_views=True)
        tests = build.manifest.tests
        due = [test for test in tests if shown_in.intersection([test.owner, *test.reads])]
        for test in (*due, *(test for test in tests if not test.reads)):
            if test.owner not in build.tables:
                build.warn_once(f"The gate does not enforce {test.name}: No model owns it.")
        # Tests of one name are numbered, so a new one can take the name of another model's.
        for test in due:  # it grows
            for entry in filter(_is_dbt_test, _named_as(test, book)):
                if entry.owner != build.tables.get(str(test.owner)):
                    others = (t for t in tests if build.tables.get(str(t.owner)) == entry.owner)
                    due += [other for other in others if other not in due]
        return due

    def _rules(self, owner: str, due: Sequence[DbtTest], so_far: Summary) -> Iterator[Rule]:
        """Of an owner's other tests, those that are stored stay as they are."""
        build = self.build
        for test in (test for test in build.manifest.tests if test.owner == owner):
            own = (e for e in _named_as(test, so_far.book) if e.owner == build.tables[owner])
            kept = [entry.record.rule for entry in own if entry.record.rule]
            try:
                yield from build.manifest.rules(test, self._compile) if test in due else kept
            except InvalidRule as error:
                build.warn_once(f"The gate does not enforce {test.name}: {error}")
            except QueryFailed:  # its macros may ask about a table that is yet to come
                if build.awaited(so_far.book.namespace).isdisjoint([owner, *test.reads]):
                    raise
                yield from kept

    def _forecast(self, id: str, namespace: Namespace) -> str | None:
        exists = self.build.tables[id] in namespace.tables
        try:
            return forecast.rows_of(self.build.nodes[id], exists, partial(self._compile, id))
        except QueryFailed:
            return None

    def _compile(self, id: str) -> str:
        if id not in self._compiled:
            self.is_compiling = True
            try:
                self._compiled[id] = runtime.compiled(id)
            finally:
                self.is_compiling = False
        return self._compiled[id]


def _is_dbt_test(entry: Entry) -> bool:
    return entry.owner is not None and entry.record.origin == origin("dbt", entry.owner)


def _named_as(test: DbtTest, book: Rulebook) -> list[Entry]:
    keys = (fold(test.name), fold(test.name + WARNING))
    return [book.entries[key] for key in keys if key in book.entries]
