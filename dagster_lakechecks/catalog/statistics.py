"""When DuckLake's statistics are checked and repaired. docs/reference/statistics.md says why."""

import logging
from collections.abc import Collection, Mapping, Sequence

import duckdb
import tenacity

from dagster_lakechecks.catalog import bounds, float_files
from dagster_lakechecks.catalog.bounds import Bounds, Key
from dagster_lakechecks.catalog.database import Database

log = logging.getLogger(__name__)


def repair_after_commit(
    database: Database,
    snapshot_id: int,
    before: Mapping[Key, Bounds],
    table_ids: Collection[int] | None,
) -> None:
    """Under the commit's lock. The commit has landed, so an error here is only logged.

    With no `table_ids`, the snapshot tells which tables it changed.
    """
    try:
        if table_ids is None:
            made = database.metadata.snapshots(snapshot_id, snapshot_id)
            table_ids = {id_ for snapshot in made for id_ in snapshot.changes.table_ids}
        spoiled = bounds.repaired_since(database, before, table_ids)
        files = float_files.misleading(database, table_ids)
        _change(database, bounds.storing(spoiled) + float_files.clearing(files))
    except duckdb.Error as error:
        log.warning(
            "The commit has landed, but its tables' statistics were not checked, and may hide "
            "rows from other clients until the next upkeep: %s",
            database.explain(error),
        )


def repair_for_sql(database: Database) -> None:
    """Before a user's SQL, whose filters on floats would trust other clients' statistics."""
    with database.translating_errors("repair the lake's statistics"):
        if files := float_files.misleading(database):
            with database.new_lock().hold("repair statistics"):
                _change(database, float_files.clearing(files))


def repair_all(database: Database) -> int:
    """Gives the number of columns that were repaired."""
    files = float_files.misleading(database)
    columns = bounds.read(database).values()
    wrong = [column for column in columns if column.was_retyped]
    wrong += bounds.repaired(database, [column for column in columns if not column.was_retyped])
    if files or wrong:
        statements = bounds.storing(wrong) + float_files.clearing(files)
        with database.new_lock().hold("repair statistics"):
            _change(database, statements + _outdating_caches(database))
    return len(files.keys() | {column.key for column in wrong})


def _outdating_caches(database: Database) -> list[str]:
    """An empty snapshot. Until the file id moves, a client writes back the bounds that it read."""
    now = "strftime('%Y-%m-%d %H:%M:%f+00')" if database.config.backend == "sqlite" else "now()"
    return [
        f"INSERT INTO {{schema}}ducklake_snapshot SELECT snapshot_id + 1, {now}, schema_version, "
        "next_catalog_id, next_file_id + 1 FROM {schema}ducklake_snapshot ORDER BY 1 DESC LIMIT 1",
        "INSERT INTO {schema}ducklake_snapshot_changes SELECT max(snapshot_id), '', NULL, "
        "'Upkeep: repair statistics', NULL FROM {schema}ducklake_snapshot",
    ]


@tenacity.retry(  # a client outside the gate may commit at the same moment
    retry=tenacity.retry_if_exception_type(duckdb.Error),
    stop=tenacity.stop_after_attempt(6),
    wait=tenacity.wait_random_exponential(multiplier=0.02),
    reraise=True,
)
def _change(database: Database, statements: Sequence[str]) -> None:
    if statements:
        database.metadata.change(statements)
