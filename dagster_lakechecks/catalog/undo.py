"""Taking back a commit that landed in PostgreSQL but has lost its files.

When the answer to COMMIT does not arrive, DuckLake takes the commit for failed and deletes its
files, though the server may have committed. No DuckLake statement repairs such a table, so
this module writes to DuckLake's own tables, in one transaction while all commits wait:

- It deletes the rows that the commit began, with their parts, and clears `end_snapshot` where it
  ended one. A delete file that it replaced is put back, and taken off the deletion schedule.
- It puts back a table's statistics and bounds. If anyone else has changed them they stay, too wide
  as after a delete, and only an append is taken back. Stored options are left alone.
- It removes the stamp, and adds a snapshot that conflicts with any transaction that saw the commit.
  No id is used again.

A compaction keeps its files when its answer is lost, so it needs no undo.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dagster_lakechecks.catalog import attach, paths, snapshots
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.metadata import lake_option
from dagster_lakechecks.catalog.postgres_settings import OVERRIDE_IN_TRANSACTION
from dagster_lakechecks.catalog.snapshots import CHANGES_TABLE, Snapshot
from dagster_lakechecks.model.names import INTERNAL_SCHEMA
from dagster_lakechecks.sql.quoting import identifier, literal

_KNOWN_FORMAT = "1.0"

# DuckLake's tables, without their prefix, by what tells a commit's rows from the others.
_VERSIONED = (
    *("schema", "table", "view", "macro", "column", "tag", "column_tag"),
    *("partition_info", "sort_info", "data_file", "delete_file"),
)
_PARTS_OF_VERSIONED = {
    "partition_column": ("partition_info", "partition_id"),
    "sort_expression": ("sort_info", "sort_id"),
    "macro_impl": ("macro", "macro_id"),
    "macro_parameters": ("macro", "macro_id"),
}
_BY_FILE_ID = {
    "data_file": "data_file_id",
    "delete_file": "delete_file_id",  # one that replaces another takes over its begin_snapshot
    "file_column_stats": "data_file_id",
    "file_partition_value": "data_file_id",
    "file_variant_stats": "data_file_id",
    "column_mapping": "mapping_id",
    "name_mapping": "mapping_id",
}
_STATISTICS = ("table_stats", "table_column_stats")

_INSERTS = {"inserted_into_table", "inlined_insert"}
_REARRANGES = {"merge_adjacent", "rewrite_delete", "inline_flush"}
_ON_OTHER_OBJECTS = {
    "altered_view",
    "created_table",
    *(
        f"{verb}_{noun}"
        for verb in ("created", "dropped")
        for noun in ("schema", "view", "scalar_macro", "table_macro")
    ),
}


@dataclass(frozen=True)
class Before:
    """The rows of the catalog that a commit may overwrite or delete."""

    base: int
    table_ids: Collection[int] | None
    """The tables that it changes. None is any."""
    rows: Mapping[str, str]
    """As JSON, by the name of DuckLake's table."""
    next_snapshot: int | None
    """The first snapshot after `base`, if there is one yet."""


def remember(database: Database, base: int, table_ids: Collection[int] | None) -> Before:
    wanted = {**dict.fromkeys(_STATISTICS, "true"), "delete_file": "end_snapshot IS NULL"}
    parts = (
        f"(SELECT json_agg(t)::text FROM {{schema}}ducklake_{name} t "
        f"WHERE {_among(table_ids)} AND {condition}) AS {name}"
        for name, condition in wanted.items()
    )
    ((following, *rows),) = database.metadata.read(
        f"SELECT min(snapshot_id) AS following, {', '.join(parts)} "
        f"FROM {{schema}}ducklake_snapshot WHERE snapshot_id > {base:d}"
    )
    saved = {name: text or "[]" for name, text in zip(wanted, rows, strict=True)}
    return Before(base, table_ids, saved, following)


@contextmanager
def commits_paused(database: Database) -> Iterator[Callable[[str], object]]:
    """Wait for the commits in flight to end, and hold off new ones.

    Gives a function that runs SQL in the catalog, which is committed when the block ends.
    """
    with database.transaction() as cursor:

        def execute(sql: str) -> None:
            catalog = attach.metadata_database(database.config)
            cursor.execute("CALL postgres_execute(?, ?)", [catalog, sql])

        execute(
            f"SET LOCAL search_path = {identifier(attach.metadata_schema(database.config) or '')}; "
            "SET LOCAL lock_timeout = 5000; SET LOCAL statement_timeout = 0; "
            "LOCK TABLE ducklake_snapshot, ducklake_table_column_stats IN EXCLUSIVE MODE; "
            + OVERRIDE_IN_TRANSACTION  # last, since the first query fixes what it sees
        )
        yield execute
        cursor.execute("COMMIT")


def missing_files(database: Database, snapshot_id: int) -> list[str]:
    """The files that a commit added, and that can't be found."""
    added = _counted(database, "next_file_id", snapshot_id)
    with database.cursor() as cursor:
        files = database.paths(cursor).files(_within("id", added))
        return [path for path in files if not paths.exists(cursor, path)]


def statements(database: Database, before: Before, lost: Snapshot) -> str | None:
    """SQL that empties a snapshot, for `commits_paused`. None unless that is known to be safe."""
    since = database.metadata.snapshots(before.base)
    kinds = {kind for kind, _ in snapshots.listed_changes(lost.changes_made)}
    if (
        lake_option(database.metadata.options(), "version") != _KNOWN_FORMAT
        or not kinds <= CHANGES_TABLE | _ON_OTHER_OBJECTS
        # Expiry deletes the rows that the commit ended, and hides what other commits did.
        or since[-1].id != before.base + len(since) - 1
    ):
        return None
    made = _ids(database, f"table GROUP BY 1 HAVING min(begin_snapshot) = {lost.id:d}")
    changed = made | _tables(lost) | _ids(database, f"table WHERE end_snapshot = {lost.id:d}")
    appended = _only_inserted(lost) - made
    others = [other for other in since[1:] if other.id != lost.id]
    if any(_builds_on(database, other, lost, changed, appended) for other in others):
        return None
    # What was remembered of these is out of date. An append can be taken back without it.
    shared = _tables(*others) | _restated(database, before, lost.id)
    unseen = set() if before.table_ids is None else changed - made - set(before.table_ids)
    if not changed & (shared | unseen) <= appended:
        return None
    restored = changed - shared - unseen
    if (revival := _revive_delete_files(database, before, restored)) is None:
        return None
    sql = [*_announce(lost, changed, made), *_erase(database, lost.id, changed), *revival]
    for name in _STATISTICS:
        sql += [
            f"DELETE FROM ducklake_{name} WHERE {_among(restored)}",
            f"INSERT INTO ducklake_{name} {_remembered(before, name)} WHERE {_among(restored)}",
        ]
    return "; ".join(sql)


def _builds_on(
    database: Database, other: Snapshot, lost: Snapshot, changed: set[int], appended: set[int]
) -> bool:
    """Whether a commit may need the lost one. Loads only share the library's own tables."""
    if other.id < lost.id:
        return False
    ids = database.metadata.table_ids(lost.id)
    own = {id_ for table, id_ in ids.items() if table.schema == INTERNAL_SCHEMA}
    kinds = {kind for kind, _ in snapshots.listed_changes(other.changes_made)}
    checks = [{r.name for r in s.stamp.report} if s.stamp else set() for s in (other, lost)]
    return (
        not kinds <= CHANGES_TABLE | _REARRANGES
        or not _tables(other) & changed <= own & appended & _only_inserted(other)
        or bool(checks[0] & checks[1])
    )


def _tables(*commits: Snapshot, but: Collection[str] = ()) -> set[int]:
    return {
        int(subject)
        for commit in commits
        for kind, subject in snapshots.listed_changes(commit.changes_made)
        if kind in CHANGES_TABLE | _REARRANGES and kind not in but
    }


def _only_inserted(commit: Snapshot) -> set[int]:
    return _tables(commit) - _tables(commit, but=_INSERTS)


def _restated(database: Database, before: Before, lost: int) -> set[int]:
    """The tables whose bounds were changed by no commit, but by a repair of statistics."""
    rows = database.metadata.read(
        "SELECT to_json(t)::text FROM {schema}ducklake_table_column_stats t "
        f"WHERE {_among(before.table_ids)} AND NOT xmin = "
        f"(SELECT xmin FROM {{schema}}ducklake_snapshot WHERE snapshot_id = {lost:d})"
    )
    known = {tuple(row.items()) for row in json.loads(before.rows["table_column_stats"])}
    now = (json.loads(row) for (row,) in rows)
    return {row["table_id"] for row in now if tuple(row.items()) not in known}


def _revive_delete_files(database: Database, before: Before, tables: set[int]) -> list[str] | None:
    """A commit deletes the row of a delete file that it replaces. None if the file is gone too."""
    rows = json.loads(before.rows["delete_file"])
    had = {row["delete_file_id"] for row in rows if row["table_id"] in tables}
    replaced = had - _ids(database, f"delete_file WHERE {_among(tables)}", "delete_file_id")
    if not replaced <= _ids(database, "files_scheduled_for_deletion", "data_file_id"):
        return None
    return [
        f"INSERT INTO ducklake_delete_file {_remembered(before, 'delete_file')} "
        f"WHERE {_among(replaced, 'delete_file_id')}",
        "DELETE FROM ducklake_files_scheduled_for_deletion "
        f"WHERE {_among(replaced, 'data_file_id')}",
    ]


def _erase(database: Database, lost: int, tables: set[int]) -> Iterator[str]:
    """Delete the rows that the commit added, and reopen those that it ended."""
    began = f"begin_snapshot = {lost:d}"
    for name, (whole, key) in _PARTS_OF_VERSIONED.items():
        wholes = f"SELECT {key} FROM ducklake_{whole} WHERE {began}"
        yield f"DELETE FROM ducklake_{name} WHERE {key} IN ({wholes})"
    file_ids = _counted(database, "next_file_id", lost)
    for name, key in _BY_FILE_ID.items():
        yield f"DELETE FROM ducklake_{name} WHERE {_within(key, file_ids)}"
    yield f"DELETE FROM ducklake_schema_versions WHERE {began}"
    inlined = database.metadata.read(
        "SELECT table_name, schema_version FROM {schema}ducklake_inlined_data_tables "
        f"WHERE {_among(tables)}"
    )
    for name in (*(f"ducklake_{name}" for name in _VERSIONED), *(name for name, _ in inlined)):
        yield f"DELETE FROM {identifier(name)} WHERE {began}"
        yield f"UPDATE {identifier(name)} SET end_snapshot = NULL WHERE end_snapshot = {lost:d}"
    versions = _counted(database, "schema_version + 1", lost)
    for name in (name for name, version in inlined if version in versions):
        yield f"DELETE FROM ducklake_inlined_data_tables WHERE table_name = {literal(name)}"
        yield f"DROP TABLE {identifier(name)}"
    query = "SELECT tablename::text FROM pg_tables WHERE schemaname = "
    present = database.metadata.read(query + literal(attach.metadata_schema(database.config)))
    for name in (f"ducklake_inlined_delete_{id_:d}" for id_ in sorted(tables)):
        if (name,) in present:
            yield f"DELETE FROM {name} WHERE {began}"


def _announce(lost: Snapshot, changed: set[int], made: set[int]) -> list[str]:
    """One more snapshot outdates all caches, and conflicts with whoever saw the lost one.

    DuckLake finds conflicts by the listed changes alone, so they say what the undo does.
    """
    changes = [f"dropped_table:{id_}" for id_ in sorted(made)] + [
        f"{kind}:{id_}"
        for id_ in sorted(changed - made)
        for kind in ("deleted_from_table", "altered_table")
    ]

    def quoted(name: str) -> str:
        return f"""'"' || replace({name}, '"', '""') || '"'"""

    ended = f"o.end_snapshot = {lost.id:d}"
    more = [
        f"SELECT 'created_schema:' || {quoted('schema_name')} FROM ducklake_schema o WHERE {ended}",
        *(
            f"SELECT 'dropped_{kind}:' || {kind}_id FROM ducklake_{kind} "
            f"GROUP BY {kind}_id HAVING min(begin_snapshot) = {lost.id:d}"
            for kind in ("schema", "view")
        ),
        *(
            f"SELECT 'created_{kind}:' || {quoted('schema_name')} || '.' || "
            f"{quoted(f'{kind}_name')} FROM ducklake_{kind} o "
            f"JOIN ducklake_schema USING (schema_id) WHERE {ended}"
            for kind in ("table", "view")
        ),
    ]
    listed = " UNION ".join([f"SELECT unnest({_array(map(literal, changes), 'text')})", *more])
    note = literal(f"Snapshot {lost.id:d} lost its files with its connection, and was taken back")
    return [
        f"UPDATE ducklake_snapshot_changes SET commit_message = {note}, commit_extra_info = NULL "
        f"WHERE snapshot_id = {lost.id:d}",
        "INSERT INTO ducklake_snapshot SELECT snapshot_id + 1, clock_timestamp(), schema_version "
        "+ 1, next_catalog_id, next_file_id + 1 FROM ducklake_snapshot ORDER BY 1 DESC LIMIT 1",
        "INSERT INTO ducklake_snapshot_changes SELECT (SELECT max(snapshot_id) FROM "
        f"ducklake_snapshot), string_agg(change, ','), {literal(lost.author)}, {note}, NULL "
        f"FROM ({listed}) listed (change)",
    ]


def _remembered(before: Before, name: str) -> str:
    rows = literal(before.rows[name])
    return f"SELECT * FROM json_populate_recordset(NULL::ducklake_{name}, {rows})"


def _ids(database: Database, source: str, key: str = "table_id") -> set[int]:
    rows = database.metadata.read(f"SELECT {key} FROM {{schema}}ducklake_{source}")
    return {id_ for (id_,) in rows}


def _counted(database: Database, counter: str, snapshot_id: int) -> range:
    """The numbers that a commit took from a counter, with those of expired commits before it."""
    rows = database.metadata.read(
        f"SELECT {counter} AS counter FROM {{schema}}ducklake_snapshot "
        f"WHERE snapshot_id <= {snapshot_id:d} ORDER BY snapshot_id DESC LIMIT 2"
    )
    return range(rows[1][0] if len(rows) > 1 else 0, rows[0][0])


def _within(key: str, ids: range) -> str:
    return f"{key} >= {ids.start:d} AND {key} < {ids.stop:d}"


def _among(ids: Collection[int] | None, key: str = "table_id") -> str:
    return "true" if ids is None else f"{key} = ANY({_array(map(str, sorted(ids)), 'bigint')})"


def _array(items: Iterable[str], type_: str) -> str:
    return f"ARRAY[{', '.join(items)}]::{type_}[]"
