"""The commits of a lake or of one table, and what the gate said of each."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Any

from dagster_lakechecks.audit.archive import ARCHIVE_TABLE
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.model.stamp import Stamp, dumps
from dagster_lakechecks.rulebook.book import read_check
from dagster_lakechecks.rulebook.records import RULES_TABLE


@dataclass(frozen=True)
class HistoryEntry:
    """One commit, by any client. See `Lake.history`.

    Attributes:
        snapshot_id, time, author, message, metadata: As the commit recorded them.
        outcome: The `Report.status` in its stamp. Or else "ungated" if it has no stamp,
            "unreadable" if the stamp can't be read, or "upkeep" if no row, table or rule changed.
        tables: The tables that it changed.
        failed: The checks that did not pass, with their counts. An ungated commit's are its own
            claim.
        waived: The checks whose failure was waived, with the reasons.
        writes: What each write did to its table, as in `Commit.writes`.
        rows, rows_removed, rows_quarantined: Their totals; in a table's history, that table's
            alone. None where no stamp tells of a write.
        run_id: The Dagster run that made it.
        partitions: Dagster's partition keys, or else the business dates.
        changed_checks: It changed a check, its policy, or a view or macro that it reads. None if
            that is no longer known.
        changed_views: It changed a view or a macro that is not a check. None if no longer known.
        changed_rules: It did either of those.
        sealed, unsealed: The tables that it sealed and unsealed.
        extra_info: Its `commit_extra_info`, where that is not a stamp.
        expired: Its data is gone, and this entry is from upkeep's archive.
    """

    snapshot_id: int
    time: datetime
    author: str | None
    message: str | None
    outcome: str
    tables: tuple[TableName, ...] = ()
    changed_rules: bool = False
    failed: Mapping[str, int | None] = field(default_factory=dict)
    writes: tuple[TableWrite, ...] = ()
    run_id: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    extra_info: str | None = None
    expired: bool = False
    changed_checks: bool | None = False
    changed_views: bool | None = False
    rows: int | None = None
    rows_removed: int | None = None
    rows_quarantined: int | None = None
    partitions: tuple[str, ...] = ()
    sealed: tuple[TableName, ...] = ()
    unsealed: tuple[TableName, ...] = ()
    waived: Mapping[str, str] = field(default_factory=dict)


def history(gate: Gate, table: TableName | None, limit: int | None) -> list[HistoryEntry]:
    """Newest first."""
    timeline = Timeline(gate.database)
    entries: list[HistoryEntry] = []
    for commit in reversed(commits_of(gate, timeline, table)):
        if len(entries) == limit:
            break
        entries.append(describe_commit(timeline, commit, table))
    return entries


def commits_of(gate: Gate, timeline: Timeline, table: TableName | None) -> list[Snapshot]:
    """The commits that changed a table or its checks, or that checked it. Oldest first."""
    if table is None:
        return [commit for commit in timeline.commits.values() if commit.id]  # 0 is the empty lake
    timeline.require_table(table)
    ids = timeline.ids_ever(table)
    edits = set(_check_edits(gate, timeline, table))
    spellings = [dumps(name.name).lower() for name in timeline.earlier_names(table)]

    def concerns(commit: Snapshot) -> bool:
        tables = timeline.tables_changed(commit)
        if (
            commit.id in edits
            or table in tables
            or table in commit.changes.created
            or not ids.isdisjoint(commit.changes.table_ids)
            or any(timeline.id_at(name, commit.id) in ids for name in commit.changes.created)
            or any(table in reading.tables for reading in timeline.definitions.readers(commit))
        ):
            return True
        # Decoding is the costly part, so other tables' stamps are passed over by their text.
        text = (commit.extra_info or "").lower()
        if any(spelled in text for spelled in spellings) and (stamp := commit.stamp):
            names = timeline.names_of(table, commit, stamp)
            named = [part.table for part in (*stamp.writes, *stamp.report)]
            return any(t in names for t in (*named, *stamp.sealing.sealed, *stamp.sealing.unsealed))
        return RULES_TABLE in tables and commit.stamp is None

    return list(filter(concerns, timeline.commits.values()))


def describe_commit(
    timeline: Timeline, commit: Snapshot, table: TableName | None = None
) -> HistoryEntry:
    stamp, changed = _outline(commit), timeline.tables_changed(commit)
    changed |= {write.table for write in stamp.writes} if stamp else set()
    redefined = timeline.redefined(commit)
    entry = HistoryEntry(
        commit.id,
        commit.time,
        commit.author,
        commit.message,
        outcome_of(timeline, commit, stamp),
        tuple(sorted((table for table in changed if table.schema != INTERNAL_SCHEMA), key=str)),
        timeline.changes_rules(commit),
        expired=commit.id not in timeline.live,
        changed_checks=redefined.checks,
        changed_views=redefined.views,
    )
    if stamp is None:
        return replace(entry, failed=claimed_failures(commit), extra_info=commit.extra_info)
    names = changed if table is None else timeline.names_of(table, commit, stamp)
    writes = [write for write in stamp.writes if write.table in names]
    return replace(
        entry,
        rows=sum(write.rows for write in writes) if writes else None,
        rows_removed=sum(write.rows_removed for write in writes) if writes else None,
        rows_quarantined=sum(write.rows_quarantined for write in writes) if writes else None,
        failed={result.name: result.n_fail for result in stamp.report.failures},
        waived={result.name: result.waiver for result in stamp.report if result.waiver},
        writes=stamp.writes,
        run_id=run_of(stamp),
        metadata=stamp.metadata,
        partitions=partitions_of(stamp, writes or stamp.writes),
        sealed=stamp.sealing.sealed,
        unsealed=stamp.sealing.unsealed,
    )


def run_of(stamp: Stamp) -> str | None:
    run_id = (stamp.dagster or {}).get("run_id")
    return None if run_id is None else str(run_id)


def partitions_of(stamp: Stamp, writes: Iterable[TableWrite]) -> tuple[str, ...]:
    """Dagster's keys, or else these writes' business dates. A stamp's `dagster` can be anything."""
    keys = [
        key
        for asset in _items((stamp.dagster or {}).get("assets"))
        if isinstance(asset, dict)
        for key in _items(asset.get("partitions"))
    ]
    dates = (write.business_date for write in writes if write.business_date)
    return tuple(dict.fromkeys(map(str, keys or dates)))


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def outcome_of(timeline: Timeline, commit: Snapshot, stamp: Stamp | None) -> str:
    changes = commit.changes
    if stamp is None:
        if "lakechecks" in _document(commit):
            return "unreadable"
        changed = changes.table_ids or changes.created or timeline.changes_rules(commit)
        return "ungated" if changed else "upkeep"
    if stamp.writes or stamp.status != "unvalidated" or timeline.changes_rules(commit):
        return stamp.status
    return "upkeep" if timeline.tables_changed(commit) <= {ARCHIVE_TABLE} else stamp.status


def claimed_failures(commit: Snapshot) -> dict[str, int | None]:
    """`checks_failed`, which the R package writes too. Anything malformed is left out."""
    listed = _document(commit).get("checks_failed")
    return {
        item["check"]: item["n_fail"] if type(item.get("n_fail")) is int else None
        for item in (listed if isinstance(listed, list) else [listed])
        if isinstance(item, dict) and isinstance(item.get("check"), str)
    }


def _outline(commit: Snapshot) -> Stamp | None:
    """The stamp without the checks that passed, whose decoding is most of a long history's time."""
    try:
        body = _document(commit)["lakechecks"]
        notable = [check for check in body["checks"] if check["status"] != "passed"]
    except (KeyError, TypeError):
        return None
    return Stamp.decode(json.dumps({"lakechecks": {**body, "checks": notable}}))


def _document(commit: Snapshot) -> Mapping[str, Any]:
    try:
        document = json.loads(commit.extra_info or "")
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _check_edits(gate: Gate, timeline: Timeline, table: TableName) -> Iterator[int]:
    """The commits that made or dropped a check over the table, and whose stamps don't say so."""
    definitions = timeline.definitions
    namespace = cache(lambda: replace(gate.namespace(), checks_schema=definitions.checks_schema))
    for check in definitions.checks:
        made, end = timeline.commits.get(check.begin), check.end
        ids = ([made.id] if made and not made.stamp else []) + ([] if end is None else [end])
        if ids and table in read_check(check.sql, namespace()).tables:
            yield from ids
