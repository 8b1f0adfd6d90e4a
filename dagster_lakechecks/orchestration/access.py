"""What the Dagster side needs of a `Lake` beyond its public face."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.catalog import deletion_vectors, snapshots
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.tables import Column, describe, list_tables
from dagster_lakechecks.checking import inspection
from dagster_lakechecks.checking.chain import Chain
from dagster_lakechecks.gate import loading
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.lake import Lake, slice_of
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit, Report
from dagster_lakechecks.model.rule import Check
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, declare
from dagster_lakechecks.sql.quoting import qualified


def database(lake: Lake) -> Database:
    return lake._database


def borrow(lake: Lake) -> Lake:
    """The same open lake, in a form that can be closed without closing it for others."""
    borrowed = copy.copy(lake)
    borrowed._database = copy.copy(lake._database)
    return borrowed


def load(lake: Lake, options: CommitOptions, writes: Sequence[Write]) -> Commit:
    return loading.load(lake._database, lake._gate, options, writes)


def stored_checks(lake: Lake) -> list[Check]:
    """With the severities that the lake holds, not those of the resource."""
    with lake._database.translating_errors("list the checks"):
        return [entry.describe() for entry in inspection.read_book(lake._database)]


def run_checks(
    lake: Lake,
    names: Collection[str],
    declaration: Declaration,
    partition: Partition | None = None,
    *,
    unless_clean_at: int | None = None,
) -> Report:
    """Evaluate those of the named checks that are declared or stored.

    `unless_clean_at` leaves out the ones that the stamps show to have no failing row then.
    """
    wanted = set(map(fold, names))

    def select(book: Rulebook) -> list[Entry]:
        entries = [entry for entry in declare(book, [declaration]) if fold(entry.name) in wanted]
        if unless_clean_at is None:
            return entries
        chain = Chain(lake._database, unless_clean_at)
        return [e for e in entries if _is_unpredictable(e) or chain.earlier_count(e) != 0]

    with lake._database.translating_errors(f"run the checks of {declaration.table}"):
        within = None if partition is None else slice_of(declaration.table, partition)
        return inspection.run_checks(lake._database, lake._gate, select, within)


def stamped_report(lake: Lake, table: TableName, *, since: float) -> Report | None:
    """The verdict on the table's last commit, if that was gated and made after this time."""
    database = lake._database
    with database.translating_errors(f"read the history of {table}"):
        latest = snapshots.latest_snapshot_id(database)
        ids = [snapshots.table_ids(database, latest).get(table, -1)]
        for id_, changes in snapshots.changes_back_from(database, latest):
            if changes.touches(ids, [table]):
                last = snapshots.read_snapshot(database, id_)
                if last.stamp is None or last.time.timestamp() < since:
                    return None
                # Rows that came earlier, and perhaps round the gate, were not judged with a load.
                judged = all(r.scope == "table" or r.n_fail == r.n_new for r in last.stamp.report)
                return replace(last.stamp.report, snapshot_id=id_) if judged else None
    return None


def _is_unpredictable(entry: Entry) -> bool:
    reading = entry.reading
    return bool(reading.irregular or reading.volatile or reading.special_columns)


@dataclass(frozen=True)
class Rows:
    """A table at one snapshot, and the slice of it that is meant."""

    source: str
    """What follows FROM."""
    columns: tuple[Column, ...]
    predicate: str | None


def has_table(lake: Lake, table: TableName) -> bool:
    with lake._database.translating_errors(f"find {table}"), lake._database.session() as session:
        return table in list_tables(session)


def find_rows(
    lake: Lake, table: TableName, partition: Partition | None, snapshot: int | None = None
) -> Rows | None:
    """None where the lake has no such table or view. With no snapshot, it is the latest."""
    database = lake._database
    with database.translating_errors(f"read {table}"), database.session() as session:
        if snapshot is None:
            snapshot = snapshots.latest_snapshot_id(database)
        else:
            snapshots.read_snapshot(database, snapshot)  # it says so if that one has expired
            deletion_vectors.warn_if_unreliable(database, snapshot, table)
        source = f"{qualified(database.alias, table)} AT (VERSION => {snapshot:d})"
        try:
            columns = describe(session, f"(FROM {source})")
        except duckdb.CatalogException:
            return None
        if partition is None:
            return Rows(source, columns, None)
        return Rows(
            source, columns, writing.partition_predicate(session, table, columns, partition)
        )


def count(lake: Lake, rows: Rows, *, in_slice: bool) -> int:
    where = f" WHERE {rows.predicate}" if in_slice and rows.predicate else ""
    with lake._database.translating_errors("count the rows"), lake._database.session() as session:
        return int(session.value(f"SELECT count(*) FROM {rows.source}{where}"))
