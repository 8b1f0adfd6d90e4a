"""The commands that bring in other tools' files, and write a contract."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dagster_lakechecks.cli import output
from dagster_lakechecks.cli.options import lake_command, signed
from dagster_lakechecks.cli.output import FAIL, PASS, say, say_json, say_table
from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.result import Commit, counted, to_json
from dagster_lakechecks.reporting.as_json import report_json
from dagster_lakechecks.reporting.saving import replacing
from dagster_lakechecks.reporting.text import printable, shortened

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate
    from dagster_lakechecks.gate.steps.importing import Import
    from dagster_lakechecks.lake import Lake
    from dagster_lakechecks.rules.formats.imported import Imported


@lake_command("import", writes=True)
@click.argument("file", metavar="PATH", type=click.Path(exists=True, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would change, and commit nothing.")
@signed
@click.pass_obj
def import_rules(gate: Gate, /, lake: Lake, as_json: bool, file: Path, **given: Any) -> int:
    """Store the rules of an ODCS contract, or of dbt's manifest.json, schema.yml or folder.

    They replace those that an earlier import gave the same tables. They are committed even where
    today's data fails them or some don't fit their table, and it then exits 1.
    """
    from dagster_lakechecks.gate.steps.importing import Import
    from dagster_lakechecks.model.options import CommitOptions
    from dagster_lakechecks.rules.formats import readers

    schema = gate.database.config.schema
    imported = readers.read(file, schema)
    unread = [each.clause for each in imported.unenforced]
    step = Import(imported.tool, imported.in_schema(schema), unread)
    with output.progress("Importing the rules"):
        commit = gate.run([step], "import the rules", CommitOptions(**given))
    if as_json:
        left = {"unstored": [*step.unstored.values()]}
        unenforced = {"unenforced": [each._asdict() for each in imported.unenforced]}
        report = {"report": report_json(commit.report), "changes": step.changes}
        say_json({**to_json(commit), **report, **left, **unenforced})
    else:
        _say_import(step, imported, commit)
    if not step.changes:
        raise ConfigError(f"{file} gave no rule that the lake could store.")
    is_unfit = any(not each.lacks_table for each in step.unstored.values())
    return FAIL if is_unfit or commit.report.status == "failed" else PASS


def _say_import(step: Import, imported: Imported, commit: Commit) -> None:
    rows = []
    for each in step.changes:
        result = commit.report.get(each.name)
        today = (result.status, result.severity, result.n_fail) if result else (None,) * 3
        rows.append((each.change, each.name, *today, each.taken_from, shortened(each.label)))
    if rows:
        header = ("change", "check", "status", "severity", "failing", "taken from", "label")
        say_table(header, rows, status=2)
    _say_list("Before, these rules were", [(c.was, c.name) for c in step.changes if c.was])
    errors = [(r.note, r.name) for r in commit.report if r.status == "errored"]
    _say_list("These checks raised an error", errors)
    _say_list("These rules are not stored", [(u.reason, u.name) for u in step.unstored.values()])
    _say_list("These clauses are not enforced", [(u.reason, u.clause) for u in imported.unenforced])
    tally = Counter(each.change for each in step.changes)
    made = f"{counted(tally['add'], 'rule')} added, {tally['change']:,} changed, "
    made += f"{tally['drop']:,} dropped"
    if commit.changed:
        say(f"\nCommitted as snapshot {commit.snapshot_id}: {made}.")
    else:
        would = f" Without --dry-run: {made}." if commit.dry_run else ""
        say(f"\nNothing was committed. The lake is still at snapshot {commit.snapshot_id}.{would}")


def _say_list(title: str, named: list[tuple[Any, str]]) -> None:
    """Each reason once, with all that it holds for."""
    by_reason: dict[str, list[str]] = {}
    for reason, name in named:
        by_reason.setdefault(" ".join(str(reason).split()), []).append(printable(name))
    if by_reason:
        lines = (f"\n- {'; '.join(names)}: {reason}" for reason, names in by_reason.items())
        say(f"\n{title}:{''.join(lines)}")


@lake_command("export")
@click.argument("table")
@click.option("--out", metavar="FILE", help="Write it to a .yaml, .yml or .json file.")
@click.pass_obj
def export(gate: Gate, /, lake: Lake, as_json: bool, table: str, out: str | None) -> int:
    """Print the columns and rules of TABLE as a contract in the Open Data Contract Standard."""
    from dagster_lakechecks.rules.formats.odcs import writing

    contract = _contract(gate, table)
    if out is not None:
        with replacing(out, (".yaml", ".yml", ".json")) as draft:
            spell = writing.as_json if out.lower().endswith(".json") else writing.as_yaml
            draft.write_text(spell(contract), encoding="utf-8")
        (say_json if as_json else say)({"out": out} if as_json else f"Wrote {out}.")
    elif as_json:
        say_json(contract)
    else:  # as bytes, since the terminal's encoding must not change a value; YAML escapes controls
        click.echo(writing.as_yaml(contract).encode(), nl=False)
    return PASS


def _contract(gate: Gate, table: str) -> dict[str, Any]:
    from dagster_lakechecks.catalog.tables import describe
    from dagster_lakechecks.rulebook.portable import portable
    from dagster_lakechecks.rules.formats.odcs.writing import contract_of

    name, rules = gate.name(table), []
    with gate.database.translating_errors(f"export {name}"), gate.database.session() as session:
        book = gate.shelf.book(session, session.begin())
        if name not in book.namespace.views:
            book.namespace.require_table(name)
        # As the lake spells it.
        name = next(
            each for each in (*book.namespace.tables, *book.namespace.views) if each == name
        )
        columns = describe(session, session.table(name))
    for entry in (entry for entry in book if entry.owner == name):
        try:
            rules.append(portable(entry, book.namespace, "{object}"))
        except InvalidRule as error:
            raise InvalidRule(f"The check {entry.name!r} can't be exported. {error}") from None
    return contract_of(name, columns, rules)
