"""The commands that commit to the lake. None of them creates one."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dagster_lakechecks.cli import options, output
from dagster_lakechecks.cli.options import lake_command, signed
from dagster_lakechecks.cli.output import FAIL, PASS, say, say_json
from dagster_lakechecks.model.errors import ChecksFailed, InvalidRule
from dagster_lakechecks.model.files import read_text
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Commit, counted, to_json
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.reporting.as_json import report_json

if TYPE_CHECKING:
    from dagster_lakechecks.lake import Lake


@lake_command("add", writes=True)
@click.argument("table")
@click.argument(
    "file",
    required=False,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@click.option(
    "--rule",
    "inline",
    multiple=True,
    metavar="YAML",
    help="One rule, such as '{rule: unique, columns: id}'. Repeatable.",
)
@signed
def add(
    lake: Lake, as_json: bool, table: str, file: Path | None, inline: tuple[str, ...], **commit: Any
) -> int:
    """Add or change rules on TABLE, from a YAML FILE or from --rule.

    They are committed even where today's data fails them, and it then exits 1.
    """
    from dagster_lakechecks.rules.formats.yaml_rules import read_rules

    sources = [("--rule", text) for text in inline]
    sources += [(str(file), read_text(file))] if file else []
    if not sources:
        raise click.UsageError("Give a YAML FILE of rules, - for standard input, or --rule.")
    placed = [pair for source, text in sources for pair in read_rules(text, source)]
    try:
        with output.progress("Adding the checks"):
            added = lake.add_checks(table, [rule for _, rule in placed], **commit)
    except InvalidRule as error:
        raise InvalidRule(_with_places(str(error), table, placed)) from None
    return _say_commit(added, as_json)


def _with_places(message: str, table: str, placed: list[tuple[str, Rule]]) -> str:
    """The error lists the rules that don't fit by name. This adds the line of each."""
    owner = TableName.parse(table, click.get_current_context().params["schema"])
    for place, rule in placed:
        name = rule.name_on(owner)
        message = message.replace(f"\n- {name}: ", f"\n- {name} ({place}): ")
    return message


@lake_command("seal", writes=True)
@click.argument("table")
@signed
def seal(lake: Lake, as_json: bool, **given: Any) -> int:
    """Make the catalog refuse every commit to TABLE that has not passed the gate."""
    return _say_commit(lake.seal(**given), as_json)


@lake_command("unseal", writes=True)
@click.argument("table")
@signed
def unseal(lake: Lake, as_json: bool, **given: Any) -> int:
    """Let any client write TABLE again."""
    return _say_commit(lake.unseal(**given), as_json)


@lake_command("drop", writes=True)
@click.argument("names", nargs=-1, required=True, metavar="CHECK...")
@signed
def drop(lake: Lake, as_json: bool, **given: Any) -> int:
    """Drop checks. Their history stays."""
    return _say_commit(lake.drop_checks(**given), as_json)


@lake_command("restore", writes=True)
@click.argument("table")
@click.option("--snapshot", type=options.snapshot, metavar="ID|TIME", help="To this snapshot.")
@click.option("--last-passed", is_flag=True, help="Or to the last at which the table passed.")
@click.option("--flag", "action", flag_value="flag", help="Commit even if today's rules fail.")
@click.option("--dry-run", is_flag=True, help="Run the checks, and commit nothing.")
@click.option("--digest", is_flag=True, help="Put the table's digest in the stamp.")
@signed
def restore(
    lake: Lake, as_json: bool, snapshot: int | datetime | None, last_passed: bool, **given: Any
) -> int:
    """Give TABLE its earlier rows, in a new gated commit."""
    if last_passed == (snapshot is not None):
        raise click.UsageError("Give one of --snapshot and --last-passed.")
    given["action"] = given["action"] or None
    try:
        with output.progress("Restoring"):
            commit = lake.restore(snapshot="last_passed" if snapshot is None else snapshot, **given)
    except ChecksFailed as rejection:
        return _say_rejection(rejection, as_json, "restore", "--flag would commit it.")
    return _say_commit(commit, as_json)


@lake_command("resend", writes=True)
@click.argument("id")
@options.kept_in
@options.fixes_and_waivers
@click.option("--dry-run", is_flag=True, help="Run the checks, and commit nothing.")
@signed
def resend(lake: Lake, as_json: bool, **given: Any) -> int:
    """Send the kept rejection ID through the gate again."""
    try:
        with output.progress("Resending"):
            commit = lake.resend(**given)
    except ChecksFailed as rejection:
        return _say_rejection(rejection, as_json, "load", "It is still kept.")
    return _say_commit(commit, as_json, "{rows} landed in {table}.")


@lake_command("upkeep", writes=True)
@click.option(
    "--keep",
    type=options.duration,
    help="Expire older snapshots.  [default: the lake's expire_older_than, else 30d]",
)
@click.option(
    "--grace",
    type=options.duration,
    help="Delete files unused for so long.  [default: the lake's delete_older_than, else 1d]",
)
@options.kept_in
@signed
def upkeep(lake: Lake, as_json: bool, **given: Any) -> int:
    """Compact files, expire old snapshots and rejections, and delete unused files."""
    with output.progress("Doing the upkeep"):
        report = lake.upkeep(**given)
    (say_json if as_json else say)(report)
    return PASS


def _say_rejection(rejection: ChecksFailed, as_json: bool, what: str, advice: str) -> int:
    if as_json:
        report = report_json(rejection.report)
        say_json({"changed": False, "rejected": str(rejection), "report": report})
    else:
        output.say_report(rejection.report)
        causes = "".join(f"{refusal}\n" for refusal in rejection.refusals)
        say(f"\n{causes}The {what} was rejected, and the lake is unchanged. {advice}")
    return FAIL


def _say_commit(commit: Commit, as_json: bool, of_write: str = "{table} has {rows}.") -> int:
    if as_json:
        say_json({**to_json(commit), "report": report_json(commit.report)})
    else:
        output.say_report(commit.report)
        made = "Committed as" if commit.changed else "Nothing was committed. The lake is still at"
        writes = commit.writes if commit.changed else ()
        rows = (of_write.format(table=w.table, rows=counted(w.rows, "row")) for w in writes)
        say(
            "\n" * bool(commit.report) + " ".join([f"{made} snapshot {commit.snapshot_id}.", *rows])
        )
    return FAIL if commit.report.status == "failed" else PASS
