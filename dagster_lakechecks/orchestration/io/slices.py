"""A table as an input reads it, and as a materialization describes it."""

from dataclasses import dataclass

import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.catalog import deletion_vectors
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.sql.quoting import qualified


@dataclass(frozen=True)
class TableAt:
    """A table at one snapshot, and the slice of it that is meant."""

    source: str
    """What follows FROM."""
    columns: tuple[Column, ...]
    where: str


def table_at(
    database: Database, table: TableName, partition: Partition | None, snapshot: int | None
) -> TableAt | None:
    """None where the lake has no such table or view. With no snapshot, it is the latest."""
    with database.translating_errors(f"read {table}"), database.session() as session:
        if snapshot is None:
            snapshot = database.metadata.latest()
        else:
            database.metadata.snapshot(snapshot)  # it says so if that one has expired
            deletion_vectors.warn_if_unreliable(database, snapshot, table)
        source = f"{qualified(database.alias, table)} AT (VERSION => {snapshot:d})"
        try:
            columns = describe(session, f"(FROM {source})")
        except duckdb.CatalogException:
            return None
        if partition is None:
            return TableAt(source, columns, "")
        predicate = writing.partition_predicate(session, table, columns, partition)
        return TableAt(source, columns, f" WHERE {predicate}")


def count(database: Database, source: str) -> int:
    with database.translating_errors("count the rows"), database.session() as session:
        return int(session.value(f"SELECT count(*) FROM {source}"))
