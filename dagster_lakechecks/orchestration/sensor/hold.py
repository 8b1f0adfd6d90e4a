"""Holding the downstream job back until the checks that guard it have passed.

Only the sensor's own runs and the lake's stamps count. A check's latest result in Dagster may be
about one load, one partition or another lake.
"""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import dagster as dg

from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.sentences import some
from dagster_lakechecks.orchestration.sensor import unloaded
from dagster_lakechecks.orchestration.sensor.cursor import Cursor
from dagster_lakechecks.orchestration.sensor.news import read_news
from dagster_lakechecks.orchestration.sensor.watch import Checks
from dagster_lakechecks.orchestration.tables import AssetTable
from dagster_lakechecks.rulebook.book import Entry, read_check
from dagster_lakechecks.sql.quoting import qualified

ROUND_TAG = "lakechecks/round"
_MOST_COMMITS = 1000


class Round(NamedTuple):
    """One request for all the guards."""

    snapshot: int
    guards: str
    """A digest of the guards as they were. Other rules need another round."""
    tag: str


@dataclass(frozen=True)
class Hold:
    checks: Checks
    job: str
    instance: dg.DagsterInstance

    @cached_property
    def outputs(self) -> dict[TableName, AssetTable]:
        """The tables that the job writes. An asset that is not a table may have an input's name."""
        specs = dagster_internals.assets_of_job(self.checks.repository, self.job)
        watched = self.checks.watch.keys
        return {
            table.name: table
            for table in map(self._table, specs)
            if watched.get(table.name, table.key) == table.key
            and table.name not in self._named_inputs
        }

    def guards(self, cursor: Cursor) -> dict[str, Entry]:
        """The blocking checks that read a changed table or an input of the job, by folded name."""
        due = [t for t, key in self.checks.watch.keys.items() if key.to_user_string() in cursor.due]
        tables = {*due, *map(TableName.parse, cursor.changed), *self._inputs}
        return {
            name: entry
            for name, entry in self.checks.all.items()
            if (entry.record.policy.effective_action == "reject" or entry.record.unsupported)
            and not entry.kind.is_about_loads
            and (entry.concerns(tables) or not tables.isdisjoint(entry.reading.lookups))
            and not self.is_left_to_the_job(entry)
        }

    def new_round(self, cursor: Cursor) -> Round:
        guards = self._digest(cursor)
        tag = _digest([self.checks.watch.name, cursor.snapshot, cursor.time, guards, cursor.round])
        return Round(cursor.snapshot, guards, tag)

    def reason_to_wait(self, cursor: Cursor) -> str | None:
        """Empty if the job may start, and None if the guards must run again first."""
        if not (guards := self.guards(cursor)):
            return ""
        last = Round(*cursor.round) if cursor.round else None
        if last is None or last.guards != self._digest(cursor):
            return None
        touched = self._touched(guards, last.snapshot)
        if not self._stamped_clean(guards[name] for name in touched):
            return None
        tagged = dg.RunsFilter(tags={ROUND_TAG: last.tag})
        runs = [record.dagster_run for record in self.instance.get_run_records(tagged)][::-1]
        passed = self._verdicts(runs, guards) | dict.fromkeys(touched, True)
        if not (waiting := [name for name in guards if not passed.get(name)]):
            # Time has passed since the round, so a pass that depends on the clock may be stale.
            return None if touched and any(map(_may_move, guards.values())) else ""
        has_ended = bool(runs) and all(run.is_finished for run in runs)
        if has_ended and self._passed_since(waiting):
            return None
        reason = f"{self.job} waits for these checks to pass: "
        reason += f"{some(guards[name].name for name in waiting)}."
        if has_ended and passed.keys().isdisjoint(waiting):
            reason += " Their run ended without a result for them. Re-execute it."
        return reason

    def is_left_to_the_job(self, entry: Entry) -> bool:
        """A check of a table that the job writes may pass only after it.

        It stops the job's own run instead, unless that load ignores older rows or only flags.
        """
        table = self.outputs.get(entry.owner) if entry.owner else None
        options = table.options if table else {}
        return bool(table) and options.get("scope") != "load" and options.get("action") != "flag"

    @cached_property
    def _named_inputs(self) -> set[TableName]:
        specs = dagster_internals.inputs_of_job(self.checks.repository, self.job)
        return {self._table(spec).name for spec in specs}

    @cached_property
    def _inputs(self) -> set[TableName]:
        """With the tables beneath an input that is a view."""
        named, namespace = self._named_inputs, self.checks.stored.namespace
        views = (f"FROM {qualified(namespace.alias, t)}" for t in named & namespace.views.keys())
        return named.union(*(read_check(sql, namespace).tables for sql in views))

    def _table(self, spec: dg.AssetSpec) -> AssetTable:
        watch = self.checks.watch
        watched = (table for table in watch.tables.values() if table.key == spec.key)
        return next(watched, None) or AssetTable.of_spec(spec, watch.default_schema)

    def _digest(self, cursor: Cursor) -> str:
        return _digest(
            (name, entry.reading.fingerprint, entry.record.policy, name in self.checks.loaded)
            for name, entry in self.guards(cursor).items()
        )

    def _touched(self, guards: dict[str, Entry], since: int) -> list[str]:
        """The guards that any commit since may have changed, also a commit of a Dagster run."""
        checks = self.checks
        news = read_news(
            checks.gate.database, since + 1, _MOST_COMMITS, checks.names_read, lambda _: ()
        )
        if news is None:
            return []
        may_be_more = news.last.id - since >= _MOST_COMMITS
        return [name for name, entry in guards.items() if may_be_more or news.concerns(entry)]

    def _stamped_clean(self, entries: Iterable[Entry]) -> bool:
        database = self.checks.gate.database
        chain = Chain.at(database, database.metadata.latest())
        return all(not _may_move(entry) and chain.earlier_count(entry) == 0 for entry in entries)

    def _passed_since(self, waiting: Iterable[str]) -> bool:
        """A later pass, as by "Execute", proves nothing, but is a reason to look again."""
        keys = [self.checks.loaded[name] for name in waiting if name in self.checks.loaded]
        latest = dagster_internals.current_evaluations(self.instance, keys)
        return any(evaluation.passed for evaluation in latest.values())

    def _verdicts(self, runs: Iterable[dg.DagsterRun], guards: Collection[str]) -> dict[str, bool]:
        """A run that was executed again comes later, and so has the last word."""
        loaded = self.checks.loaded
        passed: dict[str, bool] = {}
        names = {key: name for name, key in loaded.items()}
        for run in runs:
            if run.job_name == self.checks.watch.unloaded_job:
                passed |= unloaded.verdicts(self.instance, run, set(guards) - loaded.keys())
                continue
            for found in dagster_internals.evaluations_of_run(self.instance, run.run_id):
                if name := names.get(dg.AssetCheckKey(found.asset_key, found.check_name)):
                    passed[name] = found.passed or found.severity == dg.AssetCheckSeverity.WARN
        return passed


def _may_move(entry: Entry) -> bool:
    """Whether its count can change with no commit to the tables that it is known to read."""
    reading = entry.reading
    return bool(reading.irregular or reading.volatile or reading.special_columns or reading.missing)


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]
