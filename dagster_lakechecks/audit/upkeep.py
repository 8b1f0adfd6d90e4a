"""Compaction, expiry and the removal of unused files, safely beside running loads.

Each step takes the lake's lock, under which alone a gated load has uncommitted files, and lets
go of it again, so that loads wait for one step and not for the whole upkeep.
"""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import PurePath

from dagster_lakechecks.audit import archive
from dagster_lakechecks.catalog import snapshots
from dagster_lakechecks.catalog.database import Database, Row, Session
from dagster_lakechecks.catalog.locks import Claim
from dagster_lakechecks.gate import loading
from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.model.errors import ConfigError, LakeUnavailable
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, GateOptions

YOUNGEST_ORPHAN = timedelta(hours=1)
"""A client outside the gate takes no lock, and its uncommitted files look like orphans."""

_Commit = Callable[[str, Callable[[Attempt], object], TableName | None], None]


@dataclass(frozen=True)
class UpkeepReport:
    """What an upkeep did."""

    files_compacted: int = 0
    """Data files that were merged, or rewritten without their deleted rows."""
    snapshots_expired: int = 0
    old_files_deleted: int = 0
    orphan_files_deleted: int = 0
    notes: tuple[str, ...] = ()
    """What was left undone, and why."""

    def __str__(self) -> str:
        summary = (
            f"Files compacted: {self.files_compacted:,}. "
            f"Snapshots expired: {self.snapshots_expired:,}. "
            f"Files deleted: {self.old_files_deleted:,} old, {self.orphan_files_deleted:,} orphan."
        )
        return "\n".join([summary, *self.notes])


def upkeep(
    database: Database,
    gate: GateOptions,
    *,
    keep: timedelta | None = None,
    grace: timedelta | None = None,
    max_deleted: float = 0.2,
    author: str | None = None,
    message: str | None = None,
    metadata: Mapping[str, str] | None = None,
) -> UpkeepReport:
    """Compact, expire snapshots older than `keep`, and delete files unused for `grace`.

    A file is rewritten once `max_deleted` is the share of its rows that have been deleted.
    """
    keep = timedelta(days=30) if keep is None else keep
    grace = timedelta(days=1) if grace is None else grace
    require_valid(keep, grace, max_deleted)
    gate = replace(gate, require_metadata=())  # it is demanded of loads, and this is none

    def commit(purpose: str, step: Callable[[Attempt], object], table: TableName | None) -> None:
        options = CommitOptions(author, message or f"Upkeep: {purpose}", metadata or {})
        alone = database.config.locking == "table"
        claim = Claim(frozenset([table]), frozenset()) if table and alone else None
        loading.run(database, gate, options, [step], purpose, lambda: claim, compacts=table)

    with database.translating_errors("do the upkeep"):
        _require_no_file_lost(database)
        n_compacted = _compact(database, commit, max_deleted)
        n_expired = _expire(database, commit, _ago(keep))
        with _locked(database, "delete old files") as session:
            n_old = len(_call(session, "cleanup_old_files", older_than=_ago(grace)))
        n_orphans, notes = _delete_orphans(database, _ago(max(grace, YOUNGEST_ORPHAN)))
    return UpkeepReport(n_compacted, n_expired, n_old, n_orphans, notes)


def require_valid(keep: object, grace: object, max_deleted: object) -> None:
    for name, age in {"keep": keep, "grace": grace}.items():
        if age is not None and (not isinstance(age, timedelta) or age < timedelta(0)):
            raise ConfigError(f"{name}={age!r} is not valid. Give a timedelta of 0 or more.")
    if not isinstance(max_deleted, int | float) or not 0 <= max_deleted <= 1:
        raise ConfigError(f"max_deleted={max_deleted!r} is not valid. Give a share from 0 to 1.")


def _ago(age: timedelta) -> datetime:
    now = datetime.now(UTC)
    return now - min(age, now - datetime.fromtimestamp(0, UTC))


def _require_no_file_lost(database: Database) -> None:
    """Old snapshots and old files may be all that is left of a lost file's rows."""

    def in_use() -> set[str]:
        rows = database.native_metadata(
            "SELECT f.path FROM (SELECT table_id, path, path_is_relative, end_snapshot FROM "
            "{schema}ducklake_data_file UNION ALL SELECT table_id, path, path_is_relative, "
            "end_snapshot FROM {schema}ducklake_delete_file) f "
            "JOIN {schema}ducklake_table t USING (table_id) "
            "JOIN {schema}ducklake_schema s USING (schema_id) "
            "WHERE f.end_snapshot IS NULL AND t.end_snapshot IS NULL "
            "AND f.path_is_relative AND t.path_is_relative AND s.path_is_relative"
        )
        return {PurePath(path).name for (path,) in rows}

    expected = in_use()
    ((folder,),) = database.metadata("SELECT data_path FROM ducklake_settings(?)", [database.alias])
    listed = database.metadata("FROM glob(?)", [f"{glob.escape(folder)}**"]) if expected else []
    lost = expected - {PurePath(path).name for (path,) in listed}
    if lost and (lost := lost & in_use()):  # another upkeep may have replaced them meanwhile
        raise LakeUnavailable(
            f"No upkeep was done, because {len(lost):,} of the lake's files are missing from "
            f"{folder}, such as {min(lost)}. Restore them, or replace their tables, first."
        )


def _compact(database: Database, commit: _Commit, max_deleted: float) -> int:
    def run(function: str, table: TableName, **options: object) -> int:
        done: list[Row] = []

        def step(attempt: Attempt) -> None:
            if table in attempt.book.namespace.tables:  # it may have been dropped meanwhile
                named = {"schema": table.schema, **options}
                done[:] = _call(attempt.session, function, table.name, **named)

        commit("compact files", step, table)
        return sum(int(n_files) for _, _, n_files, _ in done)

    n_rewritten = sum(
        run("rewrite_data_files", table, delete_threshold=max_deleted)
        for table in _tables_with(database, 1, "ducklake_delete_file")
    )
    return n_rewritten + sum(
        run("merge_adjacent_files", table)
        for table in _tables_with(database, 2, "ducklake_data_file")
    )


def _tables_with(database: Database, n_files: int, kind: str) -> list[TableName]:
    rows = database.native_metadata(
        f"SELECT table_id FROM {{schema}}{kind} WHERE end_snapshot IS NULL "
        f"GROUP BY table_id HAVING count(*) >= {n_files:d}"
    )
    wanted = {int(id_) for (id_,) in rows}
    ids = snapshots.table_ids(database, snapshots.latest_snapshot_id(database))
    return [table for table, id_ in ids.items() if id_ in wanted]


def _expire(database: Database, commit: _Commit, before: datetime) -> int:
    # Only from the old end, since a gap breaks the chain of stamps and writers' clocks may differ.
    old = list(takewhile(lambda s: s.time < before, snapshots.read_snapshots(database)[:-1]))
    if not old:
        return 0
    commit("archive snapshots", lambda attempt: archive.store(attempt.session, old), None)
    with _locked(database, "expire snapshots") as session:
        versions = [snapshot.id for snapshot in old]
        return len(_call(session, "expire_snapshots", versions=versions))


def _delete_orphans(database: Database, before: datetime) -> tuple[int, tuple[str, ...]]:
    with database.session() as session:
        found = _call(session, "delete_orphaned_files", older_than=before, dry_run=True)
    # DuckLake takes any Parquet file under the data path for its own.
    if foreign := [path for (path,) in found if not PurePath(path).name.startswith("ducklake-")]:
        note = (
            f"No orphan file was deleted, because {foreign[0]} would have gone too, and DuckLake "
            "did not write it. Move such files out of the data path."
        )
        return 0, (note,)
    if not found:
        return 0, ()
    with _locked(database, "delete orphan files") as session:
        return len(_call(session, "delete_orphaned_files", older_than=before)), ()


@contextmanager
def _locked(database: Database, purpose: str) -> Iterator[Session]:
    with database.new_lock().hold(purpose), database.session() as session:
        yield session


def _call(session: Session, function: str, *arguments: object, **named: object) -> list[Row]:
    markers = ", ".join(["?", *("?" for _ in arguments), *(f'"{name}" => ?' for name in named)])
    values = [session.alias, *arguments, *named.values()]
    # Times come back as text, since DuckDB needs pytz to hand them to Python.
    return session.execute(
        f"SELECT COLUMNS(*)::VARCHAR FROM ducklake_{function}({markers})", values
    )
