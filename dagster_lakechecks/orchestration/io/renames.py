"""The renames that an asset declares, and the rules that an asset has left behind."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import dagster as dg

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe, list_tables
from dagster_lakechecks.gate.effects import Effect, Summary
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps import renaming
from dagster_lakechecks.model.errors import ConfigError, LakeChecksError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.rulebook.renaming import TableDeclaration, asset_of
from dagster_lakechecks.sql.renaming import Rename

log = logging.getLogger(__name__)


def catch_up(gate: Gate, tables: Iterable[TableDeclaration], options: CommitOptions) -> None:
    """Give tables and their columns their declared names.

    Each table gets a commit of its own, which stays if the load that follows is rejected.
    """
    for declared in (declared for declared in tables if declared.old_names):
        purpose = f"give {declared.table} its declared names"
        with gate.database.translating_errors(purpose), gate.database.session() as session:
            session.begin()
            due = _due(session, declared)
        if due and due.moves:
            _require_given_up(gate, due)
        if due and options.dry_run:
            log.warning(
                "A dry run renames nothing, so it is judged as if %s had no old names. Its "
                "verdict may differ from that of a real run.",
                declared.table,
            )
        elif due:
            own = replace(options, message=f"Rename {due}", seals={}, waive={})
            if renaming.run(gate, partial(_step, gate, declared), purpose, own).changed:
                log.info("Renamed %s.", due)


def of_absent_assets(
    gate: Gate, step: dg.OpExecutionContext, stopping: Collection[str]
) -> Iterator[str]:
    """Advice on the rules that have rejected a load. Their assets may be in other definitions."""
    known = {spec.key.to_user_string() for spec in dagster_internals.deployed_specs(step)}
    # The rejection itself must still be reported.
    with suppress(LakeChecksError), gate.database.translating_errors("read the lake's rules"):
        for entry in (entry for entry in gate.book() if entry.name in stopping):
            if (asset := asset_of(entry.record.origin)) and asset not in known:
                yield (
                    f"\nThe asset {asset} declared {entry.name}, and is not in these definitions. "
                    f"If it is gone, drop the rule with drop_checks({entry.name!r})."
                )


def _require_given_up(gate: Gate, due: Rename) -> None:
    """In a new environment the old name may be another asset's table, and never have been ours."""
    for other in (each for each in gate.deployed() if each.origin and each.table == due.table):
        raise ConfigError(
            f"{due.to} is declared with renamed_from={str(due.table)!r}, which is still the table "
            f"of the asset {asset_of(other.origin)}, so nothing was written. Take renamed_from "
            "out. If that table is meant, call rename_table yourself."
        )


def _step(
    gate: Gate, declared: TableDeclaration, session: Session, so_far: Summary
) -> Iterator[Effect]:
    """Asks again under the lock, since another partition's run may have come first."""
    if due := _due(session, declared):
        yield from renaming.Renaming(due, gate, declared)(session, so_far)


def _due(session: Session, declared: TableDeclaration) -> Rename | None:
    wanted, tables = declared.rename, {table: table for table in list_tables(session)}
    if wanted.moves and wanted.table in tables and wanted.to in tables:
        raise ConfigError(
            f"{wanted.to} is declared with renamed_from={str(wanted.table)!r}, and the lake has "
            "both tables, so nothing was written. Drop the one that is not wanted, with "
            "drop_table, or take renamed_from out."
        )
    if (table := tables.get(wanted.table) or tables.get(wanted.to)) is None:
        return None
    held = {fold(column.name): column.name for column in describe(session, session.table(table))}
    columns = {old: new for old, new in wanted.columns.items() if held.get(old, new) != new}
    for old, new in columns.items():
        if rivals := [n for n in held if n != old and fold(wanted.column(n)) == fold(new)]:
            raise ConfigError(
                f"{wanted.to} is declared with renamed_columns for {new}, and has both "
                f"{held[old]} and {held[rivals[0]]}, so nothing was written. Drop the column that "
                "is not wanted, or take it out of renamed_columns."
            )
    due = Rename(table, wanted.to if declared.renamed_from else table, columns)
    return due if columns or due.respells else None
