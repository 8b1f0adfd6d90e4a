"""The lake's log of commits, read from DuckLake's own tables."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.stamp import Stamp

_CHANGE = re.compile(r'(\w+):((?:"(?:[^"]|"")*"|[^,"])*)')
_NAME_PART = re.compile(r'"((?:[^"]|"")*)"')
_CHANGES_ROWS = {"inserted_into_table", "deleted_from_table", "inlined_insert", "inlined_delete"}
_CHANGES_TABLE = {*_CHANGES_ROWS, "altered_table", "dropped_table"}
_CHANGES_VIEW = {"created_view", "altered_view", "dropped_view"}
_CREATES = {"created_table", "created_view"}
_HARMLESS = {
    *("compacted_table", "merge_adjacent", "rewrite_delete", "flushed_inlined", "inline_flush"),
    *("created_schema", "dropped_schema", "altered_view", "dropped_view"),
}
# A plain cast follows PostgreSQL's DateStyle and DuckDB's Calendar. SQLite holds text.
_ISO_TIME = {
    "postgres": "to_json(snapshot_time) #>> '{}'",
    "duckdb": "make_timestamp(epoch_us(snapshot_time)) || 'Z'",
    "sqlite": "snapshot_time",
}


@dataclass(frozen=True)
class Changes:
    """What one commit did. Compaction moves rows without changing them, and counts as nothing."""

    table_ids: frozenset[int] = frozenset()
    """Tables whose rows or definition changed, or that were dropped."""
    created: frozenset[TableName] = frozenset()
    """Tables and views that were made, replaced or renamed, by their new names."""
    views: bool = False
    """Some view was made, altered or dropped."""
    unknown: bool = False
    """It changed a macro, or did something that this release does not know: any count may move."""

    def touches(self, table_ids: Iterable[int], names: Iterable[TableName]) -> bool:
        return (
            self.unknown
            or not self.table_ids.isdisjoint(table_ids)
            or (bool(self.created) and not self.created.isdisjoint(names))
        )


def listed_changes(changes_made: str | None) -> list[tuple[str, str]]:
    """Each change's kind, and the id or the quoted name of what it changed."""
    return _CHANGE.findall(changes_made or "")


@lru_cache(maxsize=4096)
def parse_changes(changes_made: str | None) -> Changes:
    table_ids, created = set(), set()
    views = unknown = False
    for kind, subject in listed_changes(changes_made):
        parts = [part.replace('""', '"') for part in _NAME_PART.findall(subject)]
        views |= kind in _CHANGES_VIEW
        if kind in _CHANGES_TABLE and subject.isdigit():
            table_ids.add(int(subject))
        elif kind in _CREATES and len(parts) == 2:
            created.add(TableName(*parts))
        elif kind not in _HARMLESS:
            unknown = True
    return Changes(frozenset(table_ids), frozenset(created), views, unknown)


@dataclass(frozen=True)
class Snapshot:
    """One commit, by any client."""

    id: int
    time: datetime
    changes_made: str | None
    author: str | None
    message: str | None
    extra_info: str | None

    @property
    def changes(self) -> Changes:
        return parse_changes(self.changes_made)

    @cached_property
    def stamp(self) -> Stamp | None:
        return Stamp.decode(self.extra_info)


def read_snapshots(
    database: Database, first: int = 0, last: int | None = None, limit: int | None = None
) -> list[Snapshot]:
    """The snapshots from `first` to `last` that have not expired, oldest first."""
    rows = database.native_metadata(
        f"SELECT snapshot_id, {_ISO_TIME[database.config.backend]} AS made_at, "
        "changes_made, author, "
        "commit_message, commit_extra_info FROM {schema}ducklake_snapshot "
        "JOIN {schema}ducklake_snapshot_changes USING (snapshot_id) "
        f"WHERE snapshot_id >= {first:d}{'' if last is None else f' AND snapshot_id <= {last:d}'} "
        f"ORDER BY snapshot_id{'' if limit is None else f' LIMIT {limit:d}'}"
    )
    return [
        Snapshot(int(id_), datetime.fromisoformat(time).astimezone(UTC), *rest)
        for id_, time, *rest in rows
    ]


def read_snapshot(database: Database, snapshot_id: int) -> Snapshot:
    if type(snapshot_id) is int and (found := read_snapshots(database, snapshot_id, snapshot_id)):
        return found[0]
    raise ConfigError(
        f"The lake has no snapshot {snapshot_id!r}: it has expired, or never was. The latest is "
        f"{latest_snapshot_id(database)}."
    )


def resolve(database: Database, snapshot: int | datetime) -> int:
    """The id of a snapshot that exists, given as an id or a time. A time with no zone is UTC."""
    if not isinstance(snapshot, datetime):
        return read_snapshot(database, snapshot).id
    moment = snapshot if snapshot.tzinfo else snapshot.replace(tzinfo=UTC)
    kept = read_snapshots(database)
    earlier = [found.id for found in kept if found.time <= moment]
    # After a gap, the snapshot that was current at that time may be one that has expired.
    if not earlier or (earlier[-1] != kept[-1].id and earlier[-1] + 1 != kept[len(earlier)].id):
        raise ConfigError(f"The lake has no snapshot for {moment}: it has expired, or never was.")
    return earlier[-1]


def latest_snapshot_id(database: Database) -> int:
    query = "SELECT max(snapshot_id) AS latest FROM {schema}ducklake_snapshot"
    return int(database.native_metadata(query)[0][0])


def changes_back_from(database: Database, snapshot_id: int) -> Iterator[tuple[int, Changes]]:
    """Each snapshot's changes, newest first, until one has expired. Read in growing pages."""
    page = 64
    while snapshot_id >= 0:
        rows = database.native_metadata(
            "SELECT snapshot_id, changes_made FROM {schema}ducklake_snapshot_changes WHERE "
            f"snapshot_id BETWEEN {snapshot_id - page + 1:d} AND {snapshot_id:d} ORDER BY 1 DESC"
        )
        for id_, changes_made in rows:
            if int(id_) != snapshot_id:
                return
            yield snapshot_id, parse_changes(changes_made)
            snapshot_id -= 1
        if len(rows) < page:
            return
        page *= 16


def schema_version(database: Database, snapshot_id: int) -> int | None:
    query = "SELECT schema_version FROM {schema}ducklake_snapshot WHERE snapshot_id = "
    rows = database.native_metadata(f"{query}{snapshot_id:d}")
    return int(rows[0][0]) if rows else None


def table_ids(database: Database, snapshot_id: int) -> dict[TableName, int]:
    """The id of each table as of a snapshot. A table keeps its id when it is renamed."""
    rows = database.native_metadata(
        "SELECT schema_name, table_name, table_id FROM {schema}ducklake_table t "
        "JOIN {schema}ducklake_schema s USING (schema_id) "
        f"WHERE {_alive('t', snapshot_id)} AND {_alive('s', snapshot_id)}"
    )
    return {TableName(schema, name): int(id_) for schema, name, id_ in rows}


def created_at(database: Database, table_id: int) -> int:
    """The snapshot that made a table."""
    query = "SELECT min(begin_snapshot) AS made FROM {schema}ducklake_table WHERE table_id = "
    return int(database.native_metadata(f"{query}{table_id:d}")[0][0])


def macros(database: Database, snapshot_id: int) -> list[tuple[TableName, str, bool]]:
    """Each macro's name, its body, and whether it gives a table, as of a snapshot."""
    rows = database.native_metadata(
        "SELECT schema_name, macro_name, i.sql, i.type FROM {schema}ducklake_macro m "
        "JOIN {schema}ducklake_macro_impl i USING (macro_id) "
        "JOIN {schema}ducklake_schema s USING (schema_id) "
        f"WHERE {_alive('m', snapshot_id)} AND {_alive('s', snapshot_id)}"
    )
    return [(TableName(schema, name), sql, kind == "table") for schema, name, sql, kind in rows]


def _alive(row: str, snapshot_id: int) -> str:
    return (
        f"{row}.begin_snapshot <= {snapshot_id:d} "
        f"AND ({row}.end_snapshot IS NULL OR {row}.end_snapshot > {snapshot_id:d})"
    )
