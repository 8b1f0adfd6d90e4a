"""The table `_lakechecks.snapshots`: the commits that upkeep has expired, with their stamps."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import pyarrow as pa

from dagster_lakechecks.audit.definitions import Definitions, Redefined
from dagster_lakechecks.catalog.database import Database, Row, Session, unique_name
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.catalog.tables import ensure_schema, list_tables
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName
from dagster_lakechecks.model.stamp import dumps

ARCHIVE_TABLE = TableName(INTERNAL_SCHEMA, "snapshots")

_TEXTS = ("changes_made", "author", "message", "extra_info")


def archived_snapshots(database: Database) -> list[Snapshot]:
    """The expired snapshots that upkeep has kept, oldest first."""
    rows = _read(database, "SELECT snapshot_id, epoch_us(snapshot_time), record FROM {archive}")
    if not rows:
        return []
    # They are archived first and expired afterwards, so a crash leaves some in both places.
    live_ids = database.metadata.snapshot_ids()
    return [
        Snapshot(id_, datetime.fromtimestamp(time / 1e6, UTC), *map(json.loads(record).get, _TEXTS))
        for id_, time, record in sorted(rows)
        if id_ not in live_ids
    ]


def archived_table_ids(database: Database, table: TableName) -> set[int]:
    """The ids under which archived snapshots know a table. A dropped table's id expires with it."""
    rows = _read(database, "SELECT DISTINCT unnest(record->>'$.tables[*]') FROM {archive}")
    named = (json.loads(entry) for (entry,) in rows)
    return {entry["id"] for entry in named if TableName(*entry["table"]) == table}


def archived_redefinitions(database: Database) -> dict[int, Redefined]:
    """What the catalog told of each commit's views and macros, before they expired with it."""
    rows = _read(database, "SELECT snapshot_id, record->>'$.redefined' FROM {archive}")
    return {id_: Redefined(**json.loads(text)) for id_, text in rows if text}


def store(session: Session, snapshots: Sequence[Snapshot]) -> None:
    """Add the snapshots that are not there yet.

    Their text is anyone's, so it goes into JSON that DuckLake finds no placeholder in.
    """
    table, rows = session.table(ARCHIVE_TABLE), unique_name("expired")
    names: dict[int, dict[tuple[str, ...], None]] = defaultdict(dict)
    for naming in session.database.metadata.namings():
        names[naming.table_id][tuple(naming.name.to_json())] = None
    definitions = Definitions(session.database)
    records = [
        {
            **{name: getattr(snapshot, name) for name in _TEXTS},
            "tables": [
                {"id": id_, "table": name}
                for id_ in sorted(snapshot.changes.table_ids)
                for name in names[id_]
            ],
            "redefined": definitions.redefined(snapshot)._asdict(),
        }
        for snapshot in snapshots
    ]
    columns = {
        "snapshot_id": [snapshot.id for snapshot in snapshots],
        "snapshot_time": [snapshot.time for snapshot in snapshots],
        "record": list(map(dumps, records)),
    }
    ensure_schema(session, INTERNAL_SCHEMA)
    session.execute(
        f"CREATE TABLE IF NOT EXISTS {table} "
        "(snapshot_id BIGINT, snapshot_time TIMESTAMPTZ, record VARCHAR)"
    )
    session.connection.register(rows, pa.table(columns))
    session.execute(
        f"INSERT INTO {table} BY NAME FROM {rows} ANTI JOIN {table} USING (snapshot_id)"
    )


def _read(database: Database, query: str) -> list[Row]:
    with database.translating_errors("read the archived snapshots"), database.session() as session:
        if ARCHIVE_TABLE not in list_tables(session):
            return []
        return session.execute(query.format(archive=session.table(ARCHIVE_TABLE)))
