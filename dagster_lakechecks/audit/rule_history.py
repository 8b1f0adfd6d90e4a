"""The versions of one check."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dagster_lakechecks.audit.past import Past
from dagster_lakechecks.audit.timeline import Progress, Timeline
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.rule import Check
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook.book import Entry


@dataclass(frozen=True)
class RuleVersion:
    """A check as one commit left it. See `Lake.rule_history`.

    Attributes:
        snapshot_id, time, author, message: The commit.
        change: "added", "changed" or "dropped"; or "found" if it was so by this snapshot, and the
            commit that made it so has expired.
        check: The `Check`. None once it is dropped.
        differences: What differs from the version before: "sql", "nested view", "label", …
        gated: False for a change that another client made outside the gate.
    """

    snapshot_id: int
    change: Literal["added", "changed", "dropped", "found"]
    check: Check | None
    differences: tuple[str, ...] = ()
    time: datetime | None = None
    author: str | None = None
    message: str | None = None
    gated: bool | None = None


def rule_history(gate: Gate, name: str, progress: Progress) -> list[RuleVersion]:
    """Oldest first."""
    timeline = Timeline(gate.database)
    past = Past(gate, timeline)
    moments = [
        id_
        for id_, commit in timeline.commits.items()
        if id_ in timeline.live
        and (timeline.changes_rules(commit) or (id_ and id_ - 1 not in timeline.live))
    ]
    versions, names, previous = [], set[str](), None
    for done, id_ in enumerate(moments):
        progress(done, len(moments))
        book = past.book(id_)
        names |= {entry.name for entry in book}
        entry = book.entries.get(fold(name))
        differences = _differences(previous, entry) if previous and entry else ()
        if differences or (entry is None) != (previous is None):
            versions.append(_version(timeline, id_, previous, entry, differences))
        previous = entry
    if not versions:
        hint = did_you_mean(name, names)
        raise ConfigError(f"The lake has no check {name!r} at any snapshot that it keeps.{hint}")
    return versions


def may_change(timeline: Timeline, commit: Snapshot, entry: Entry) -> bool:
    """Whether a commit may have added or changed a check. A gated one evaluates what it edits."""
    return timeline.changes_rules(commit) and (
        not commit.stamp or entry.name in commit.stamp.report
    )


def _differences(old: Entry, new: Entry) -> tuple[str, ...]:
    before, after = _aspects(old), _aspects(new)
    found = [aspect for aspect in before if before[aspect] != after[aspect]]
    if old.reading.fingerprint != new.reading.fingerprint and "sql" not in found:
        found.append("nested view")
    return tuple(found)


def _aspects(entry: Entry) -> dict[str, object]:
    record, policy = entry.record, entry.record.policy
    return {
        "sql": entry.sql,
        "parameters": (record.kind, record.rule.spec) if record.rule and not entry.sql else None,
        "label": entry.label,
        **vars(policy),
        "action": policy.effective_action,
        "gates": record.gates,
    }


def _version(
    timeline: Timeline, id_: int, old: Entry | None, new: Entry | None, differences: tuple[str, ...]
) -> RuleVersion:
    check = new.describe() if new else None
    commit = _maker(timeline, id_, new)
    if commit is None:
        return RuleVersion(id_, "found", check, differences)
    return RuleVersion(
        commit.id,
        "dropped" if new is None else "changed" if old else "added",
        check,
        differences,
        commit.time,
        commit.author,
        commit.message,
        gated=commit.stamp is not None,
    )


def _maker(timeline: Timeline, id_: int, entry: Entry | None) -> Snapshot | None:
    """The commit that made what is first seen at `id_`, if only one can have."""
    if id_ - 1 in timeline.live:
        return timeline.commits[id_]
    suspects = []
    for commit in timeline.back_from(id_):
        if may_change(timeline, commit, entry) if entry else timeline.changes_rules(commit):
            suspects.append(commit)
        if commit.id == 0 or commit.id - 1 in timeline.live:
            return suspects[0] if len(suspects) == 1 else None
    return None
