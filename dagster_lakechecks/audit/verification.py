"""Going through the lake's commits, and verifying each stamp."""

from collections.abc import Iterator
from contextlib import suppress

import duckdb

from dagster_lakechecks.audit import claims
from dagster_lakechecks.audit.archive import ARCHIVE_TABLE
from dagster_lakechecks.audit.files import Files
from dagster_lakechecks.audit.findings import Finding, Verification
from dagster_lakechecks.audit.history import commits_of, outcome_of
from dagster_lakechecks.audit.past import Past
from dagster_lakechecks.audit.recount import Recount
from dagster_lakechecks.audit.timeline import Progress, Timeline
from dagster_lakechecks.catalog import bounds
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps import sealing
from dagster_lakechecks.model.errors import LakeChecksError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.stamp import Stamp


def verify(gate: Gate, table: TableName | None, since: int, progress: Progress) -> Verification:
    database, findings = gate.database, []
    try:
        timeline = Timeline(database)
    except LakeChecksError as error:
        timeline = Timeline(database, with_archive=False)
        note = str(error)
        findings.append(Finding(timeline.latest, "damaged", "files", str(ARCHIVE_TABLE), note))
    if since > timeline.latest:
        database.metadata.snapshot(since)  # raises, where an empty result would pass
    findings += _gaps(timeline, since)
    commits = [commit for commit in commits_of(gate, timeline, table) if commit.id >= since]
    past, files = Past(gate, timeline), Files(database)
    try:
        for done, commit in enumerate(commits):
            progress(done, len(commits))
            findings += _of_commit(timeline, past, files, commit)
        # Today's files may all have come from commits that are ungated or have expired.
        reported = {finding.subject for finding in findings if finding.about == "files"}
        today = database.metadata.table_ids(timeline.latest)
        unseen = {name for name in today if table in (None, name) and str(name) not in reported}
        findings += Recount(past, files, timeline.latest).of_files(unseen)
        # A file that is lost, or was swapped, has been reported, and no bounds would repair that.
        damaged = {
            finding.subject
            for finding in findings
            if finding.about in ("files", "digest") and finding.verdict in ("damaged", "differs")
        }
        for name, table_id in today.items():
            if table in (None, name) and str(name) not in damaged:
                findings += _of_bounds(database, timeline.latest, name, table_id)
        findings += _of_seals(gate, timeline.latest, table)
    finally:
        past.end_session()
    return Verification(tuple(sorted(findings, key=lambda finding: finding.snapshot_id)))


def _of_seals(gate: Gate, at: int, table: TableName | None) -> Iterator[Finding]:
    with gate.database.session() as session, suppress(duckdb.IOException):  # that is reported
        recorded = sealing.recorded(session, gate.namespace())
        for name in sorted(recorded - sealing.in_force(gate.database), key=str):
            if table in (None, name):
                note = "It was removed by hand, so any client can write. Seal or unseal the table."
                yield Finding(at, "differs", "seal", str(name), note)


def _of_bounds(database: Database, at: int, table: TableName, table_id: int) -> Iterator[Finding]:
    columns = [
        column for column in bounds.read(database, [table_id]).values() if not column.is_blank
    ]
    try:
        wrong = bounds.repaired(database, columns, rows="all")
    except duckdb.Error as error:
        note = f"The table can't be read: {database.explain(error)}"
    else:
        if not wrong:
            return
        note = (
            f"The catalog's bounds of {', '.join(repr(column.name) for column in wrong)} leave out "
            "values that it holds or held, so other clients can miss rows. Upkeep repairs them."
        )
    yield Finding(at, "damaged", "bounds", str(table), note)


def _of_commit(timeline: Timeline, past: Past, files: Files, commit: Snapshot) -> Iterator[Finding]:
    if (stamp := commit.stamp) is None:
        yield from _of_unstamped(timeline, commit)
        return
    for fault in claims.faults_of_stamp(timeline, commit, stamp):
        yield Finding(commit.id, "differs", "stamp", note=fault)
    if commit.id in timeline.live:
        yield from Recount(past, files, commit.id).of_stamp(timeline, commit, stamp)
    elif outcome_of(timeline, commit, stamp) != "upkeep":
        yield from _of_archived(timeline, past, files, commit, stamp)


def _gaps(timeline: Timeline, since: int) -> Iterator[Finding]:
    first = max(since, 1)  # snapshot 0 is the empty lake
    for id_ in timeline.commits:
        if id_ > first:
            span = f"s {first} to {id_ - 1} have" if id_ - 1 > first else f" {first} has"
            note = f"Snapshot{span} expired, and no stamp was archived."
            yield Finding(first, "unverifiable", "commit", note=note)
        first = max(first, id_ + 1)


def _of_unstamped(timeline: Timeline, commit: Snapshot) -> Iterator[Finding]:
    outcome = outcome_of(timeline, commit, None)
    if outcome == "unreadable":
        note = "It is malformed, or of a format newer than this release."
        yield Finding(commit.id, "unverifiable", "stamp", note=note)
    elif outcome == "ungated":
        changed = sorted(map(str, timeline.tables_changed(commit) | commit.changes.created))
        what = ", ".join(changed) or ("a view" if commit.changes.views else "the lake")
        note = f"{commit.author or 'An unnamed client'} changed {what} outside the gate."
        yield Finding(commit.id, "ungated", "commit", note=note)


def _of_archived(
    timeline: Timeline, past: Past, files: Files, commit: Snapshot, stamp: Stamp
) -> Iterator[Finding]:
    """It can't be verified. Yet a table that nobody has written since must still fit its digest."""
    note = f"The snapshot has expired. Its archived stamp says {stamp.status!r}."
    yield Finding(commit.id, "unverifiable", "stamp", note=note)
    for table, digest in claims.digests(stamp).items():
        id_, table_id = commit.id + 1, timeline.id_at(table, commit.id)
        while table_id is not None and (later := timeline.commits.get(id_)):
            if later.changes.touches([table_id], [table]):
                break
            if id_ in timeline.live:
                finding = Recount(past, files, id_).of_digest(table, digest)
                if finding.verdict != "verified":
                    yield finding
                break
            id_ += 1
