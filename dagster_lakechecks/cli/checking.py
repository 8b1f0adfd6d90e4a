"""The commands that look at the checks and the data of one snapshot."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dagster_lakechecks.cli import output
from dagster_lakechecks.cli.options import at_snapshot, lake_command, under_rules
from dagster_lakechecks.cli.output import FAIL, PASS, say, say_json, say_table
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.files import read_text
from dagster_lakechecks.model.result import Report, counted, to_json
from dagster_lakechecks.reporting.as_json import report_json
from dagster_lakechecks.reporting.text import with_nulls

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from dagster_lakechecks.gate.gate import Gate
    from dagster_lakechecks.lake import Lake

_PLAIN_TYPES = ("int", "integer", "boolean", "double")
"""How the names end of the types that JSON can hold. DuckDB turns all others into text."""


@lake_command("list")
@click.argument("table", required=False)
@at_snapshot
@click.option("--left-behind", is_flag=True, help="Only those that read a table that is gone.")
def list_checks(lake: Lake, as_json: bool, **which: Any) -> int:
    """List the checks of the lake, or of TABLE."""
    checks = lake.list_checks(**which)
    if as_json:
        say_json([{**to_json(c), "severity": c.severity, "action": c.action} for c in checks])
    elif checks:
        say_table(
            ("check", "table", "kind", "severity", "action", "label"),
            ((c.name, c.owner, c.kind, c.severity, c.action, c.label) for c in checks),
        )
    else:
        say("There are no checks.")
    return PASS


@lake_command("run")
@click.argument("table", required=False)
@click.option("--check", "names", multiple=True, metavar="NAME", help="Only this one. Repeatable.")
@at_snapshot
@under_rules
@click.option("--strict", is_flag=True, help="Exit 1 for a warning too.")
def run(lake: Lake, as_json: bool, names: tuple[str, ...], strict: bool, **which: Any) -> int:
    """Run the checks of the lake, or of TABLE.

    If no check applies, it exits 1.
    """
    with output.progress("Running the checks"):
        report = lake.run_checks(names=names or None, **which)
    if as_json:
        say_json(report_json(report))
    else:
        output.say_report(report)
        say(f"\nSnapshot {report.snapshot_id}: {_tally(report)}.")
    return PASS if report.status == "passed" or (report.status == "warned" and not strict) else FAIL


def _tally(report: Report) -> str:
    if report.status == "unvalidated":
        return "no check applied"
    outcomes = Counter(
        "warned" if (result.status, result.severity) == ("failed", "warn") else result.status
        for result in report
    )
    passed = f"{counted(outcomes.pop('passed', 0), 'check')} passed"
    return ", ".join([passed, *(f"{n:,} {outcome}" for outcome, n in sorted(outcomes.items()))])


@lake_command("rows")
@click.argument("name", metavar="CHECK")
@at_snapshot
@under_rules
@click.option("--limit", type=click.IntRange(1), help="[default: 100, and all with --out]")
@click.option("--out", metavar="FILE", help="Write them to a .csv or .parquet file.")
@click.pass_obj
def rows(
    gate: Gate, /, lake: Lake, as_json: bool, limit: int | None, out: str | None, **which: Any
) -> int:
    """Show the rows that fail CHECK, or write them to a file."""
    if not gate.database.show_values:
        raise ConfigError(
            "--sample 0 keeps row values out of the output. Leave it out to see rows."
        )
    with gate.database.translating_errors(f"read the failing rows of {which['name']}"):
        failing = lake.failing_rows(**which)
        if out is not None:
            return _save(failing, out, limit, as_json)
        limit = limit or 100
        cells = (
            f"#{i}" if type_.id.endswith(_PLAIN_TYPES) else f"CAST(#{i} AS VARCHAR)"
            for i, type_ in enumerate(failing.types, start=1)
        )
        found = failing.limit(limit + 1).project(", ".join(cells)).fetchall()
    if as_json:
        say_json([dict(zip(failing.columns, row, strict=True)) for row in found[:limit]])
    elif found:
        say_table(failing.columns, map(with_nulls, found[:limit]))
    else:
        say("No row fails.")
    if len(found) > limit:
        click.echo(f"More than {counted(limit, 'row')} failed. Raise --limit.", err=True)
    return FAIL if found else PASS


def _save(failing: DuckDBPyRelation, out: str, limit: int | None, as_json: bool) -> int:
    from dagster_lakechecks.reporting.row_files import save_rows

    save_rows(failing if limit is None else failing.limit(limit), out)
    n_fail = len(failing)
    n_written = min(n_fail, limit or n_fail)
    if as_json:
        say_json({"out": out, "rows": n_written, "n_fail": n_fail})
    else:
        say(f"Wrote {n_written:,} of {counted(n_fail, 'failing row')} to {out}.")
    return FAIL if n_fail else PASS


@lake_command("suggest")
@click.argument("table")
@click.option(
    "--sql",
    "files",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A file with a SELECT that reads the table, or a folder of .sql files. Repeatable.",
)
@click.option("--yaml", "as_yaml", is_flag=True, help="Print YAML for `add`, in place of Python.")
def suggest(lake: Lake, as_json: bool, table: str, files: tuple[Path, ...], as_yaml: bool) -> int:
    """Propose rules for TABLE from how it is used. Applies nothing."""
    paths = [
        p for path in files for p in (sorted(path.rglob("*.sql")) if path.is_dir() else [path])
    ]
    with output.progress("Counting"):
        found = lake.suggest(table, {str(path): read_text(path) for path in paths})
    if as_json:
        say_json(found)
    elif not found:
        click.echo(
            "There is nothing new to suggest. --sql gives it more queries to read.", err=True
        )
    elif as_yaml:
        say("\n".join(f"# Failing today: {s.n_fail:,}\n{s.yaml}" for s in found))
    else:
        items = (f"    {s.python},  # failing today: {s.n_fail:,}" for s in found)
        say("\n".join(["from dagster_lakechecks import rules", "", "checks = [", *items, "]"]))
    return PASS
