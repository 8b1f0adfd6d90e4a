"""The commits of a lake or of one table, and what the gate said of each."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Any

from dagster_lakechecks.audit.archive import ARCHIVE_TABLE, archived_table_ids
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.names import CHECKS_SCHEMA, INTERNAL_SCHEMA, TableName
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.model.stamp import Stamp, dumps
from dagster_lakechecks.rulebook.book import read_check
from dagster_lakechecks.rulebook.records import RULES_TABLE


@dataclass(frozen=True)
class HistoryEntry:
    """One commit, by any client."""

    snapshot_id: int
    time: datetime
    author: str | None
    message: str | None
    outcome: str
    """The stamp's status; or `ungated`, `unreadable` (a stamp, but not one that this release can
    read) or `upkeep` (no row, table or rule changed)."""
    tables: tuple[TableName, ...] = ()
    """The tables that it changed."""
    changed_rules: bool = False
    """It changed a view, a macro or a stored policy."""
    failed: Mapping[str, int | None] = field(default_factory=dict)
    """The checks that did not pass, with their counts. An ungated commit's are its own claim."""
    writes: tuple[TableWrite, ...] = ()
    run_id: str | None = None
    """The Dagster run that made it."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    extra_info: str | None = None
    """Its `commit_extra_info`, where that is no stamp of ours."""
    expired: bool = False
    """Its data is gone, and this entry is from upkeep's archive."""


def history(gate: Gate, table: TableName | None, limit: int | None) -> list[HistoryEntry]:
    """Newest first."""
    timeline = Timeline(gate.database)
    entries: list[HistoryEntry] = []
    for commit in reversed(commits_of(gate, timeline, table)):
        if len(entries) == limit:
            break
        entries.append(describe_commit(timeline, commit))
    return entries


def commits_of(gate: Gate, timeline: Timeline, table: TableName | None) -> list[Snapshot]:
    """The commits that changed a table or its checks, or that checked it. Oldest first."""
    if table is None:
        return [commit for commit in timeline.commits.values() if commit.id]  # 0 is the empty lake
    timeline.require_table(table)
    ids = timeline.ids_of([table])
    if len(timeline.commits) > len(timeline.live):
        ids |= archived_table_ids(gate.database, table)
    edits = set(_check_edits(gate, timeline, table))
    spelled = dumps(table.name).lower()

    def concerns(commit: Snapshot) -> bool:
        tables = timeline.tables_changed(commit)
        if (
            commit.id in edits
            or table in tables
            or table in commit.changes.created
            or not ids.isdisjoint(commit.changes.table_ids)
            or any(timeline.id_at(name, commit.id) in ids for name in commit.changes.created)
        ):
            return True
        # Decoding is the costly part, so other tables' stamps are passed over by their text.
        if spelled in (commit.extra_info or "").lower() and (stamp := commit.stamp):
            return any(part.table == table for part in (*stamp.writes, *stamp.report))
        return RULES_TABLE in tables and commit.stamp is None

    return list(filter(concerns, timeline.commits.values()))


def describe_commit(timeline: Timeline, commit: Snapshot) -> HistoryEntry:
    stamp, changed = _outline(commit), timeline.tables_changed(commit)
    changed |= {write.table for write in stamp.writes} if stamp else set()
    entry = HistoryEntry(
        commit.id,
        commit.time,
        commit.author,
        commit.message,
        outcome_of(timeline, commit, stamp),
        tuple(sorted((table for table in changed if table.schema != INTERNAL_SCHEMA), key=str)),
        timeline.changes_rules(commit),
        expired=commit.id not in timeline.live,
    )
    if stamp is None:
        return replace(entry, failed=claimed_failures(commit), extra_info=commit.extra_info)
    run_id = (stamp.dagster or {}).get("run_id")
    return replace(
        entry,
        failed={result.name: result.n_fail for result in stamp.report.failures},
        writes=stamp.writes,
        run_id=None if run_id is None else str(run_id),
        metadata=stamp.metadata,
    )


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
    namespace = cache(gate.namespace)
    for sql, begin, end in gate.database.metadata.view_versions(CHECKS_SCHEMA):
        made = timeline.commits.get(begin)
        ids = ([made.id] if made and not made.stamp else []) + ([] if end is None else [end])
        if ids and table in read_check(sql, namespace()).tables:
            yield from ids
