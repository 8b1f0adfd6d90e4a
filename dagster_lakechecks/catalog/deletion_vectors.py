"""Old snapshots that the stored option `write_deletion_vectors` has made unreliable.

A vector has no history. A second delete from a file replaces the first one's vector, and the rows
of the first then show again in the snapshots between the two.
"""

import logging

from dagster_lakechecks.catalog import snapshots
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.names import TableName

log = logging.getLogger(__name__)

WHY_UNRELIABLE = "with write_deletion_vectors, deleted rows can show again in old snapshots"


def unreliable_tables(database: Database, snapshot_id: int) -> set[TableName]:
    """Those with a file that has a later vector, and may have had one by this snapshot."""
    rows = database.metadata.read(
        "SELECT f.table_id, min(f.begin_snapshot) AS written FROM {schema}ducklake_delete_file d "
        "JOIN {schema}ducklake_data_file f USING (data_file_id) WHERE d.format = 'puffin' "
        f"AND f.begin_snapshot < {snapshot_id:d} AND d.begin_snapshot > {snapshot_id:d} "
        "GROUP BY f.table_id"
    )
    unreliable = set()
    for table_id, written in ((int(id_), int(at)) for id_, at in rows):
        since = database.metadata.snapshots(written + 1, snapshot_id)
        made = (each for commit in since for each in snapshots.listed_changes(commit.changes_made))
        if len(since) < snapshot_id - written or ("deleted_from_table", str(table_id)) in made:
            unreliable.add(table_id)
    ids = database.metadata.table_ids(snapshot_id) if unreliable else {}
    return {table for table, id_ in ids.items() if id_ in unreliable}


def warn_if_unreliable(
    database: Database, snapshot_id: int, table: TableName | None = None
) -> None:
    """Before a read of one table, or of any, at an old snapshot."""
    for name in unreliable_tables(database, snapshot_id):
        if table in (None, name):
            log.warning("%s may be wrong at snapshot %d: %s.", name, snapshot_id, WHY_UNRELIABLE)
