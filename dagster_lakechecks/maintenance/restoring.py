"""Bringing back a table's earlier rows, as a new load through the gate."""

from dataclasses import replace

from dagster_lakechecks.audit.history import commits_of
from dagster_lakechecks.audit.past import Past
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.deletion_vectors import WHY_UNRELIABLE, unreliable_tables
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.selection import Selection
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.sql.quoting import qualified

_PASSING = ("passed", "warned")


def restore(
    gate: Gate, options: CommitOptions, table: TableName, snapshot_id: int | None
) -> Commit:
    """With no snapshot, to the last that passed."""
    timeline = Timeline(database := gate.database)
    timeline.require_table(table)
    past = Past(gate, timeline)
    if snapshot_id is None:
        snapshot_id = _last_passed(gate, timeline, past, table)
    name = _name_at(timeline, table, snapshot_id)
    if name is None:
        raise ConfigError(f"There was no table {table} at snapshot {snapshot_id}. Choose another.")
    if name in unreliable_tables(database, snapshot_id):
        raise ConfigError(
            f"{table} can't be restored to snapshot {snapshot_id}: {WHY_UNRELIABLE}. To take its "
            "rows anyway, write a Query with AT (VERSION => …)."
        )
    not_null: tuple[str, ...] = ()
    if timeline.id_at(table, timeline.latest) is None:
        with past.at(snapshot_id).database.session() as session:
            not_null = tuple(
                c.name for c in describe(session, session.table(name)) if not c.nullable
            )
    write = Write(
        table,
        Query(f"FROM {qualified(database.alias, name)} AT (VERSION => {snapshot_id:d})"),
        # A restore that set some rows aside would not be one.
        WriteOptions(on_schema_change="follow", not_null=not_null, max_quarantine=0),
    )
    options = replace(
        options,
        message=options.message or f"Restore the table to snapshot {snapshot_id}",
        is_repeat=True,
        metadata={**options.metadata, "restored_from": str(snapshot_id)},
    )
    return gate.load([write], options)


def _name_at(timeline: Timeline, table: TableName, snapshot_id: int) -> TableName | None:
    """What today's table was called then, or else the name itself if another table had it."""
    table_id = timeline.id_at(table, timeline.latest)
    if table_id is not None and (name := timeline.name_at(table_id, snapshot_id)):
        return name
    return None if timeline.id_at(table, snapshot_id) is None else table


def _last_passed(gate: Gate, timeline: Timeline, past: Past, table: TableName) -> int:
    """A stamp may speak only of one load or one new rule, so the whole table is checked too."""
    for commit in reversed(commits_of(gate, timeline, table)):
        if commit.id not in timeline.live or not commit.stamp:
            continue
        name = _name_at(timeline, table, commit.id)
        if name is None or commit.stamp.status not in _PASSING:
            continue
        entries = Selection(name)(past.book(commit.id))
        with past.at(commit.id).database.session() as session:
            entries = [entry for entry in entries if not Scans(session).why_unrepeatable(entry)]
        if not entries and not any(result.table == name for result in commit.stamp.report):
            continue
        selection = Selection(names=[entry.name for entry in entries])
        if past.at(commit.id).run_checks(selection).status != "failed":
            return commit.id
    raise ConfigError(
        f"The lake keeps no gated commit at which {table} passed its checks. Give the snapshot "
        "to restore."
    )
