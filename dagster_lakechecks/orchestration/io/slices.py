"""A table as an input reads it, and as a materialization describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg
import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.catalog import deletion_vectors
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.orchestration.tables import AssetTable
from dagster_lakechecks.sql.quoting import identifier, qualified

TIME_KEY = "committed_at"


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


def time_of(database: Database, snapshot: int) -> dg.MetadataValue[float] | None:
    """A snapshot's time, which tells it from another lake's of that id. None if it is gone."""
    with database.translating_errors(f"read snapshot {snapshot}"):
        found = database.metadata.snapshots(snapshot, snapshot)
    return dg.MetadataValue.timestamp(found[0].time) if found else None


def table_metadata(
    database: Database, table: AssetTable, keys: Sequence[str] | None, snapshot: int | None
) -> dict[str, Any]:
    """Dagster's own entries for a materialization, from which it shows row count and columns."""
    name = table.name
    metadata: dict[str, Any] = {
        "dagster/table_name": f"{database.alias}.{name.schema}.{name.name}",
        "dagster/storage_kind": "ducklake",
    }
    keys = keys if table.partition_expr else None  # SQL needs none to write a partition
    if rows := table_at(database, name, table.slice(keys), snapshot):
        quoted = f"{identifier(name.schema)}.{identifier(name.name)}"
        metadata["Query"] = f"SELECT * FROM {quoted}{rows.where}"
        metadata["dagster/row_count"] = _count(database, rows.source)
        if len(keys or ()) == 1:
            metadata["dagster/partition_row_count"] = _count(database, rows.source + rows.where)
        described = table.options.get("column_descriptions", {})
        metadata["dagster/column_schema"] = dg.TableSchema(
            [dg.TableColumn(c.name, c.type, described.get(c.name)) for c in rows.columns]
        )
    return metadata


def _count(database: Database, source: str) -> int:
    with database.translating_errors("count the rows"), database.session() as session:
        return int(session.value(f"SELECT count(*) FROM {source}"))
