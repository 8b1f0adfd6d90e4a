"""What a stamp can't truthfully say, whatever the data holds."""

from collections.abc import Iterator

from dagster_lakechecks.audit.history import claimed_failures
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName, fold
from dagster_lakechecks.model.result import CheckResult
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.schema import is_unrecorded


def faults_of_stamp(timeline: Timeline, commit: Snapshot, stamp: Stamp) -> Iterator[str]:
    """How a stamp contradicts itself, or the commit that bears it."""
    report = stamp.report
    if stamp.status != report.status:
        yield f"Its status is {stamp.status!r}, but its checks give {report.status!r}."
    if claimed_failures(commit) != {r.name: r.n_fail for r in report if r.n_fail}:
        yield "Its checks_failed does not list the counts of its checks."
    if len({fold(result.name) for result in report}) < len(report):
        yield "It lists a check twice."
    if rejecting := [result.name for result in report if result.rejects]:
        yield f"It says that {', '.join(rejecting)} rejected the load, yet the load was committed."
    if why := _why_misplaced(timeline, commit, stamp):
        yield f"It belongs to another commit: {why}."


def _why_misplaced(timeline: Timeline, commit: Snapshot, stamp: Stamp) -> str | None:
    base = stamp.base_snapshot
    if not 0 <= base < commit.id:
        return f"it was made on top of snapshot {base}"
    written = timeline.tables_changed(commit) | {write.table for write in stamp.writes}
    written = {table for table in written if table.schema != INTERNAL_SCHEMA}
    # With locks per table other commits can come in between, but none on the same tables.
    for between in timeline.back_from(commit.id - 1):
        if between.id <= base:
            break
        if stamp.commit_id and str(stamp.commit_id) in (between.extra_info or ""):
            return f"snapshot {between.id} has the same commit_id"
        if both := written & timeline.tables_changed(between):
            table = min(both, key=str)
            return f"it was made on top of snapshot {base}, and {between.id} changed {table} since"
    return None


def digests(stamp: Stamp) -> dict[TableName, str]:
    return {write.table: str(write.digest) for write in stamp.writes if write.digest is not None}


def checks_left_out(
    timeline: Timeline, commit: Snapshot, stamp: Stamp, book: Rulebook
) -> Iterator[Entry]:
    """The checks that the gate would have run for what the commit changed."""
    listed = {fold(result.name) for result in stamp.report}
    changed = {t for t in timeline.tables_changed(commit) if t.schema != INTERNAL_SCHEMA}
    for key, entry in book.entries.items():
        due = entry.view in commit.changes.created or (changed and entry.concerns(changed))
        # The gate did not run the views of a schema that had not been named yet.
        if due and key not in listed and not (entry.sql and is_unrecorded(book)):
            yield entry


def fault_of_result(result: CheckResult, entry: Entry | None) -> str | None:
    """How a stamped result contradicts its own counts, or the rule that was in force."""
    if result.status in ("errored", "unsupported"):
        return None
    if entry is None:
        return "The stamp lists it, but no such check was in force."
    if entry.sql is None or entry.record.unsupported:
        return None
    judged = result.n_new if result.scope == "load" else result.n_fail
    if result.n_fail is None or judged is None:
        return f"The stamp says {result.status!r}, and gives no count."
    if not 0 <= judged <= result.n_fail:
        return f"The stamp counts {judged:,} for the load, and {result.n_fail:,} in all."
    within = entry.record.policy.level(judged, result.n_checked or 0) == "within"
    status = "passed" if within and not result.n_quarantined else "failed"
    # The first release lost the tolerance of some rules, and so failed them at any count.
    if result.status != status and not (result.status == "failed" and judged):
        return f"The stamp says {result.status!r}, and its own count of {judged:,} is {status!r}."
    return None
