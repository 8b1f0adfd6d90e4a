"""Where each check stands now, as far as the stamps tell. It counts no view."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import last_stamp, stamped_result
from dagster_lakechecks.checking.verdict import Terms, judge
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import CheckResult
from dagster_lakechecks.rulebook.book import Entry

State = Literal["failed", "errored", "warned", "unknown", "tolerated", "passed"]
Stamped = tuple[Snapshot, CheckResult]


@dataclass(frozen=True, eq=False)
class Standing:
    entry: Entry
    state: State
    """Of the whole table, under today's policy. With a `doubt` it is never a pass."""
    past: list[Stamped]
    """Its stamped results, oldest first. The state goes by the last."""
    doubt: str | None
    """Why the last result may not be true of the lake now."""

    @property
    def fails(self) -> bool:
        return self.state in ("failed", "errored", "warned")


def standings(scans: Scans, timeline: Timeline, entries: list[Entry]) -> list[Standing]:
    pasts: dict[str, list[Stamped]] = defaultdict(list)
    for commit in timeline.commits.values():
        for result in commit.stamp.report if commit.stamp else ():
            pasts[fold(result.name)].append((commit, result))
    recent, found = list(timeline.back_from(timeline.latest)), []
    for entry in entries:
        stamped = pasts[fold(entry.name)]
        past = [each for each in stamped if each[1].status != "skipped"]  # no load, so no verdict
        if entry.record.unsupported or entry.reading.missing:
            found.append(Standing(entry, "errored", past, scans.why_unrepeatable(entry)))
        elif not past:
            found.append(Standing(entry, "unknown", past, "no stamp has a result for it"))
        else:
            state = _state(scans, entry, past[-1][1])
            doubt = _doubt(scans, timeline, recent, entry, stamped)
            is_stale_pass = doubt and state in ("passed", "tolerated")
            found.append(Standing(entry, "unknown" if is_stale_pass else state, past, doubt))
    return found


def _doubt(
    scans: Scans, timeline: Timeline, recent: list[Snapshot], entry: Entry, past: list[Stamped]
) -> str | None:
    last = past[-1][1]
    inputs = {entry.view, *entry.reading.lookups, *filter(None, [entry.owner])}
    relevant = timeline.touching(inputs) | {commit.id for commit, _ in past}

    def touches(commit: Snapshot) -> bool:
        return commit.id in relevant

    if entry.sql is None or last.status == "errored":  # there is no count that could hold
        if isinstance(held := last_stamp(iter(recent), touches), str):
            return held
        if held[0].id != past[-1][0].id:
            return f"snapshot {held[0].id} did not evaluate it"
        return (
            f"snapshot {held[0].id} gave it no load to judge" if last.status == "skipped" else None
        )
    result = stamped_result(entry, iter(recent), touches, scans.session.database.engine)
    if isinstance(result, str):
        return result
    why = scans.why_unrepeatable(entry)
    return why and f"its result can change with no commit, as with the clock: {why}"


def _state(scans: Scans, entry: Entry, result: CheckResult) -> State:
    """A stamp's status is about one load, and the policy of its day. Its count is about all."""
    policy = entry.record.policy
    if result.status not in ("passed", "failed"):
        return "errored"
    if result.n_fail is not None:
        needs_size = result.n_fail and policy.has_tolerance and result.scope == "load"
        if needs_size and entry.owner and entry.owner in entry.reading.tables:
            n_rows = scans.session.value(f"SELECT count(*) FROM {scans.session.table(entry.owner)}")
            result = replace(result, n_checked=n_rows)
        result = replace(result, status="passed", scope="table", n_quarantined=0)
    if (result := judge(result, policy, Terms())).ok:
        return "tolerated" if result.n_fail else "passed"
    return "failed" if result.severity == "error" else "warned"
