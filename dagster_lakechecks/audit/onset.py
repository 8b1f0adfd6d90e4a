"""Finding the commit since which a check has failed without a break.

A check can fail, pass and fail again, so bisection could land on the wrong one. The search walks
back instead, and stops only at commits that changed the check or something that it reads.
"""

from dataclasses import dataclass, replace
from functools import partial

from dagster_lakechecks.audit.history import HistoryEntry, describe_commit
from dagster_lakechecks.audit.past import Past, RulesOf, carried_back
from dagster_lakechecks.audit.rule_history import may_change
from dagster_lakechecks.audit.timeline import Progress, Timeline
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import stamped_result
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import CheckResult
from dagster_lakechecks.rulebook.book import Entry

_EXPIRED = "Earlier snapshots have expired"


@dataclass(frozen=True)
class Onset:
    """Where a check's present run of failures began. See `Lake.first_failure`.

    Attributes:
        result: The failure that was traced.
        commit: The commit at which it began, as an entry of `Lake.history`.
        exact: If false, `commit` is only the nearest that could be found.
        note: Why it is not exact.
    """

    result: CheckResult
    commit: HistoryEntry
    exact: bool = True
    note: str | None = None


class Search:
    def __init__(self, gate: Gate, name: str, rules: RulesOf) -> None:
        self._timeline, self._name = Timeline(gate.database), name
        self._past = Past(gate, self._timeline)
        self._today = self._past.book(self._timeline.latest)[name] if rules == "today" else None

    def back_from(self, snapshot_id: int | None, progress: Progress) -> Onset | None:
        start = at = self._timeline.latest if snapshot_id is None else snapshot_id
        entry = self._today or self._past.book(at)[self._name]
        if entry.sql is None:
            raise ConfigError(f"{entry.name} is a load rule. See the history for its failures.")
        result = self._run(entry, at)
        if result.ok:
            return None
        with self._past.at(at).database.session() as session:
            binds = result.status != "errored"  # else it fails the same way on any day
            unrepeatable = Scans(session).why_unrepeatable(entry) if binds else None

        def onset(commit: Snapshot, doubt: str | None = None) -> Onset:
            return Onset(result, describe_commit(self._timeline, commit), doubt is None, doubt)

        unknown = f"Only stamps can tell, since {unrepeatable}" if unrepeatable else _EXPIRED
        if unrepeatable and self._stamped(entry, at) != result.status:
            last = self._last_change(entry, at) or self._timeline.commits[at]
            return onset(last, f"{unknown}, and none records this failure.")
        while commit := self._last_change(entry, at):
            progress(start - commit.id, start)
            earlier = self._entry_before(commit, entry)
            if earlier is None:
                return replace(onset(commit), note="It has failed since it was added.")
            status = self._stamped(earlier, commit.id - 1)
            # A stamp is believed where it admits a failure. A pass is counted again if it can be.
            if (
                status != result.status
                and not unrepeatable
                and commit.id - 1 in self._timeline.live
            ):
                status = self._run(earlier, commit.id - 1).status
            if status is None and not self._made_table(commit, entry):
                return onset(commit, f"{unknown}, so it may have begun before this commit.")
            if status != result.status:
                return onset(commit)
            at, entry = commit.id - 1, earlier
        *_, oldest = self._timeline.back_from(at)
        return onset(oldest, f"{_EXPIRED}, so it began before this commit.")

    def _last_change(self, entry: Entry, at: int) -> Snapshot | None:
        return next((c for c in self._timeline.back_from(at) if self._touches(entry, c)), None)

    def _touches(self, entry: Entry, commit: Snapshot) -> bool:
        reading = entry.reading
        names = {*reading.tables} if self._today else {entry.view, *reading.lookups}
        if reading.opaque or self._timeline.touches(commit, names):
            return True
        return not self._today and may_change(self._timeline, commit, entry)

    def _entry_before(self, commit: Snapshot, entry: Entry) -> Entry | None:
        if self._today or commit.id - 1 not in self._timeline.live:
            return entry  # a stamp counts only if its fingerprint is this entry's
        return self._past.book(commit.id - 1).entries.get(fold(self._name))

    def _made_table(self, commit: Snapshot, entry: Entry) -> bool:
        """Whether one of the check's tables did not exist before this commit, by any name."""
        made = commit.changes.created.intersection(entry.reading.tables)
        earlier = list(self._timeline.back_from(commit.id - 1))
        complete = len(earlier) == commit.id
        return complete and any(all(t not in c.changes.created for c in earlier) for t in made)

    def _stamped(self, entry: Entry, at: int) -> str | None:
        """The check's status on the whole table at a snapshot, if a stamp still tells it."""
        commits, policy = self._timeline.back_from(at), entry.record.policy
        result = stamped_result(entry, commits, partial(self._touches, entry))
        if isinstance(result, str) or (policy.has_tolerance and result.scope != "table"):
            return None
        within = policy.level(result.n_fail or 0, result.n_checked or 0) == "within"
        return "passed" if within else "failed"

    def _run(self, entry: Entry, at: int) -> CheckResult:
        (result,) = self._past.at(at).run_checks(
            lambda book: carried_back([entry], book.namespace) if self._today else [entry]
        )
        return result
