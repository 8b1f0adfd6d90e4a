"""The commands that look back over the lake's commits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from dagster_lakechecks.cli import output
from dagster_lakechecks.cli.options import at_snapshot, kept_in, lake_command, under_rules
from dagster_lakechecks.cli.output import FAIL, PASS, say, say_json, say_table
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.reporting.text import printable, shortened, what_changed

if TYPE_CHECKING:
    from dagster_lakechecks.audit.history import HistoryEntry
    from dagster_lakechecks.lake import Lake

_STANDING_OUT = ("ungated", "unreadable")


@lake_command("history")
@click.argument("table", required=False)
@click.option("-n", "--limit", type=click.IntRange(1), help="Only the latest commits.")
def history(lake: Lake, as_json: bool, **which: Any) -> int:
    """List the commits of the lake, or of TABLE, newest first."""
    entries = lake.history(**which)
    if as_json:
        say_json(entries)
        return PASS
    _say_commits(entries)
    if n_ungated := sum(entry.outcome == "ungated" for entry in entries):
        say(f"\n{n_ungated:,} of {counted(len(entries), 'commit')} bypassed the gate.")
    return PASS


def _say_commits(entries: list[HistoryEntry]) -> None:
    header = (
        *("snapshot", "time (UTC)", "outcome", "author", "changed"),
        *("rows", "removed", "quarantined", "partitions"),
        *("failed checks", "waived", "run", "message", "extra info"),
    )
    say_table(header, map(_row_of, entries), status=2)


def _row_of(entry: HistoryEntry) -> tuple[object, ...]:
    by_sql = any(write.mode == "sql" for write in entry.writes)  # which may have deleted them
    return (
        f"{entry.snapshot_id} (expired)" if entry.expired else entry.snapshot_id,
        entry.time,
        _loud(entry.outcome),
        entry.author,
        what_changed(entry),
        None if entry.rows is None else f"{entry.rows:,}{' (SQL)' * by_sql}",
        *(f"{n:,}" if n else None for n in (entry.rows_removed, entry.rows_quarantined)),
        shortened(", ".join(entry.partitions)),
        ", ".join(f"{name} ({n:,})" if n else name for name, n in entry.failed.items()),
        shortened("; ".join(f"{name}: {reason}" for name, reason in entry.waived.items())),
        entry.run_id,
        shortened(entry.message),
        shortened(entry.extra_info),
    )


def _loud(word: str) -> str:
    return word.upper() if word in _STANDING_OUT else word


@lake_command("rejections")
@click.argument("table", required=False)
@kept_in
def rejections(lake: Lake, as_json: bool, table: str | None) -> int:
    """List the kept rejections of the lake, or of TABLE, newest first."""
    found = lake.rejections(table)
    if as_json:
        say_json(found)
    elif not found:
        say("No rejection is kept.")
    else:
        header = ("id", "time (UTC)", "state", "tables", "rows", "stopped by", "author", "run")
        rows = (
            (
                *(r.id, r.time, r.state, ", ".join(map(str, r.tables)), f"{r.rows:,}"),
                *(shortened("; ".join(r.stopped_by)), r.author, r.run_id),
            )
            for r in found
        )
        say_table(header, rows)
    return PASS


@lake_command("report")
@kept_in
@click.option("--out", required=True, metavar="FILE", help="The .html file to write.")
def report(lake: Lake, as_json: bool, out: str) -> int:
    """Write one HTML page on the lake's checks, for a data owner."""
    with output.progress("Writing the report"):
        lake.report(out)
    if as_json:
        say_json({"out": out})
    else:
        say(f"Wrote {out}.")
    return PASS


@lake_command("rule-history")
@click.argument("name", metavar="CHECK")
def rule_history(lake: Lake, as_json: bool, name: str) -> int:
    """Show each version of CHECK, with who made it and why."""
    with output.progress("Reading the rules") as progress:
        versions = lake.rule_history(name, progress=progress)
    if as_json:
        say_json(versions)
        return PASS
    for version in versions:
        check = version.check
        lines = {
            "time": version.time and f"{version.time:%Y-%m-%d %H:%M:%S} UTC",
            "author": version.author,
            "message": version.message,
            "label": check and check.label,
            "severity": check and f"{check.severity}, {check.action}",
            "sql": check and check.sql,
        }
        change = "in force; its commit has expired" if version.change == "found" else version.change
        what = f" ({', '.join(version.differences)})" if version.differences else ""
        say(
            f"Snapshot {version.snapshot_id}: {change}{what}{' UNGATED' * (version.gated is False)}"
        )
        say("".join(f"  {key:<9}{printable(str(text))}\n" for key, text in lines.items() if text))
    return PASS


@lake_command("first-failure")
@click.argument("name", metavar="CHECK")
@at_snapshot
@under_rules
def first_failure(lake: Lake, as_json: bool, **which: Any) -> int:
    """Find the commit since which CHECK has failed."""
    with output.progress("Searching back") as progress:
        onset = lake.first_failure(progress=progress, **which)
    if as_json:
        say_json(onset)
    elif onset is None:
        say(f"{which['name']} does not fail.")
    else:
        say(printable(str(onset.result)))
        say(f"\n{'It began at this commit' if onset.exact else 'The nearest commit'}:")
        _say_commits([onset.commit])
        if onset.note:
            say(f"\n{printable(onset.note)}")
    return PASS if onset is None else FAIL


@lake_command("verify")
@click.argument("table", required=False)
@click.option(
    "--since", type=click.IntRange(0), default=0, metavar="ID", help="The first snapshot."
)
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice(["ungated", "unverifiable"]),
    help="Exit 1 for these findings too. Repeatable.",
)
def verify(lake: Lake, as_json: bool, fail_on: tuple[str, ...], **which: Any) -> int:
    """Check each stamp against its snapshot's rules and data."""
    with output.progress("Verifying") as progress:
        found = lake.verify(progress=progress, **which)
    if as_json:
        say_json({"status": found.status, "counts": found.counts, "findings": found.findings})
    else:
        if notable := [finding for finding in found if finding.verdict != "verified"]:
            say_table(
                ("snapshot", "verdict", "about", "name", "note"),
                ((f.snapshot_id, _loud(f.verdict), f.about, f.subject, f.note) for f in notable),
                status=1,
            )
            say()
        say(found.summary)
    return FAIL if found.problems or any(f.verdict in fail_on for f in found) else PASS
