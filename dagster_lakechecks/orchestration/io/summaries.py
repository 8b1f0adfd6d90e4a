"""What became of a load, in a few plain lines. They hold no sample, so an alert can carry them."""

from collections.abc import Sequence
from dataclasses import replace

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps import load_ids
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import quarantine_of
from dagster_lakechecks.model.result import CheckResult, Commit, Report, TableWrite, counted
from dagster_lakechecks.orchestration.checks.sentences import partition_range
from dagster_lakechecks.orchestration.tables import Output

SUMMARY_KEY = "summary"
ALERT_KEY = "lakechecks/alert"
"""In an event of the step: the summary of a load that did not simply pass."""
_MOST_CHECKS = 10
_LONGEST_LINE = 400


def of_commit(gate: Gate, outputs: Sequence[Output], commit: Commit) -> str:
    report, writes = commit.report, [w for w in commit.writes if not w.already_loaded]
    repeated = [_repeat(gate, outputs, write) for write in commit.writes if write.already_loaded]
    if repeated and not writes:
        return "\n".join(repeated)
    how = "Landed"
    if any(write.rows_quarantined for write in writes):
        how = "Landed in part"
    elif report.failures:
        how = "Landed with warnings" if report.status == "warned" else "Landed, but flagged"
    headline = (
        f"{how}: {'; '.join(map(_written, writes)) or 'a new definition'}{_partitions(outputs)}."
    )
    return "\n".join([f"{headline} {_tally(report)}", *_failures(report), *repeated])


def of_rejection(outputs: Sequence[Output], rejection: ChecksFailed) -> str:
    report, refusals = rejection.report, rejection.refusals
    tables = ", ".join(rejection.tables) or "the lake"
    headline = f"Rejected: nothing landed in {tables}{_partitions(outputs)}. {_tally(report)}"
    return "\n".join([headline, *(f"- {refusal}" for refusal in refusals), *_failures(report)])


def _repeat(gate: Gate, outputs: Sequence[Output], write: TableWrite) -> str:
    """A load id may be a digest, so the two loads are named by their messages."""
    message = next((o.options.get("message") for o in outputs if o.table.name == write.table), None)
    with gate.database.translating_errors(f"find the earlier load of {write.table}"):
        first = load_ids.landing(gate.database, write.table, str(write.load_id))
    earlier = "in a commit that has since expired"
    if first:
        called = f" as {first.message!r}" if first.message else ""
        earlier = f"on {first.time:%Y-%m-%d at %H:%M} UTC{called}, in snapshot {first.id}"
    load = message or write.load_id
    return (
        f"The load {load!r} is in {write.table} already, so it was left out. It landed {earlier}."
    )


def _written(write: TableWrite) -> str:
    aside = f", and {write.rows_quarantined:,} in {quarantine_of(write.table)}"
    left_out = f", with {write.rows_left_out:,} more left out as deletes or as outdated"
    return (
        f"{counted(write.rows, 'row')} in {write.table}{aside if write.rows_quarantined else ''}"
        f"{left_out if write.rows_left_out else ''}"
    )


def _partitions(outputs: Sequence[Output]) -> str:
    keys = {str(key) for output in outputs for key in output.partition_keys or ()}
    return f", for {partition_range(list(keys))}" if keys else ""


def _tally(report: Report) -> str:
    if report.failures:
        return f"{len(report.failures):,} of {counted(len(report), 'check')} did not pass:"
    n_passed = sum(result.status == "passed" for result in report)
    return f"{counted(n_passed, 'check')} passed." if n_passed else "No check applied."


def _failures(report: Report) -> list[str]:
    failures = sorted(report.failures, key=lambda result: not result.rejects)
    lines = [f"- {_without_rows(r)}"[:_LONGEST_LINE] for r in failures[:_MOST_CHECKS]]
    return lines + [f"- and {len(failures) - _MOST_CHECKS:,} more"] * (len(failures) > _MOST_CHECKS)


def _without_rows(result: CheckResult) -> str:
    """The note of an error, or of fail_fast, can quote a row."""
    is_measured = result.n_fail is not None or result.value is not None
    return str(replace(result, sample=(), note=result.note if is_measured else None)).rstrip(": ")
