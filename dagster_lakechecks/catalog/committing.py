"""Stamping a transaction, committing it, and finding out what became of it."""

import logging
import time
from collections.abc import Callable, Collection
from typing import TypeVar

import duckdb

from dagster_lakechecks.catalog import undo
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.locks import SECONDS_BETWEEN_NOTICES
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.model.errors import CommitConflict, CommitUnknown, LakeUnavailable
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.stamp import Stamp
from dagster_lakechecks.sql.quoting import identifier

log = logging.getLogger(__name__)

T = TypeVar("T")

_SIGNS_OF_CONFLICT = (
    "database is locked",
    "transaction conflict",
    "ducklake_snapshot_pkey",
    "duplicate key",
    "unique constraint",
    "conflict on",
    "could not serialize access",
    "deadlock detected",
)
_SIGNS_THAT_COMMIT_WAS_NOT_SENT = ("Failed to flush changes", 'query "ROLLBACK"')
_MAX_REBASES = 200
_REMEDY_FOR_LOST_FILES = (
    "Restore the files from a backup or the bucket's versions. Or, if the load only appended, run "
    "`CREATE OR REPLACE TABLE t AS FROM t AT (VERSION => <the snapshot before>)` for each table "
    "in lake.connection(), and repeat that load and all later ones."
)


def require_undisturbed(
    database: Database, base: int, tables: Collection[TableName] | None
) -> None:
    """Raise if a commit since `base` changed a view or one of these tables. None is any table."""
    since = database.metadata.snapshots(base + 1)
    ids = database.metadata.table_ids(base) if since else {}
    watched = ids.keys() if tables is None else tables
    watched_ids = {ids[table] for table in watched if table in ids}
    for expected, snapshot in enumerate(since, start=base + 1):
        changes = snapshot.changes
        if snapshot.id != expected or changes.views or changes.touches(watched_ids, watched):
            raise _conflict()


def commit(
    session: Session,
    stamp: Stamp,
    options: CommitOptions,
    before: undo.Before | None,
    rebase: bool,
) -> int | None:
    """The new snapshot, or None if the transaction changed nothing.

    Without `rebase`, any commit since the transaction's snapshot makes this one fail. `before` is
    given for a catalog on a server, whose answer can get lost.
    """
    database = session.database
    if before and before.next_snapshot not in (None, before.base + 1):
        raise _conflict()  # the next id was taken and has expired, so DuckLake would reuse it
    # The call also fails in an aborted transaction, whose COMMIT would report success.
    session.execute(
        f"SET SESSION ducklake_max_retry_count = {_MAX_REBASES if rebase else 0}; "
        "SET SESSION ducklake_retry_wait_ms = 5; SET SESSION ducklake_retry_backoff = 1; "
        f"CALL {identifier(session.alias)}.set_commit_message(?, ?, extra_info => ?)",
        [options.author, options.message, stamp.encode()],
    )
    try:
        session.execute("COMMIT")
    except duckdb.Error as error:
        cause = database.explain(error)
        unsent = any(sign in str(error) for sign in _SIGNS_THAT_COMMIT_WAS_NOT_SENT)
    else:
        event = "The commit succeeded, but its snapshot could not be read back"
        found = _retrying(database, stamp, lambda: _find(database, stamp), event)
        return found.id if found else None
    if any(sign in cause.lower() for sign in _SIGNS_OF_CONFLICT):
        raise _conflict()
    if before and not unsent:
        event = f"The answer to the commit was lost ({cause})"
        landed = _retrying(database, stamp, lambda: _settle(database, stamp, before), event)
        if landed is not None:
            return landed
    raise LakeUnavailable(f"The commit failed, and nothing was written: {cause}")


def _settle(database: Database, stamp: Stamp, before: undo.Before) -> int | None:
    """After a COMMIT that raised: its snapshot if it landed whole, or None if it did not land.

    One that landed and lost its files is undone.
    """
    with undo.commits_paused(database) as execute:
        if (found := _find(database, stamp)) is None:
            since = database.metadata.snapshots(before.base + 1)
            if since and since[-1].id != before.base + len(since):
                raise CommitUnknown(
                    "The answer to the commit was lost, and a snapshot that may have been its own "
                    f"has expired. Before you load again, look for {stamp.commit_id} in the "
                    "lake's history, and for the load's rows."
                )
            return None
        if not (missing := undo.missing_files(database, found.id)):
            return found.id
        if (statements := undo.statements(database, before, found)) is None:
            raise CommitUnknown(
                f"The commit landed as snapshot {found.id}, but its answer was lost, and DuckLake "
                f"then deleted its files, such as {missing[0]}. It can't be taken back safely, "
                f"so its tables can't be read. {_REMEDY_FOR_LOST_FILES}"
            )
        execute(statements)
    event = f"Snapshot {found.id} lost its files with its connection, and was taken back."
    log.warning("%s", event)
    raise CommitConflict(f"{event} Nothing was written. Run the transaction again.")


def _retrying(database: Database, stamp: Stamp, look_up: Callable[[], T], event: str) -> T:
    """Retry until `lock_timeout`. A load that gave up would be run again, and might land twice."""
    started = noticed = time.monotonic()
    while True:
        try:
            return look_up()
        except duckdb.Error as error:
            cause = database.explain(error)
        if time.monotonic() - started >= database.config.lock_timeout:
            raise CommitUnknown(
                f"{event}, and the catalog did not answer for {database.config.lock_timeout:g} s "
                f"({cause}). Before you load again, run `FROM {identifier(database.alias)}."
                f"snapshots() WHERE commit_extra_info LIKE '%{stamp.commit_id}%'`. If that finds "
                "nothing, load again. If it finds a snapshot, the load has landed, but its files "
                f"may have been deleted. If its tables can't be read: {_REMEDY_FOR_LOST_FILES}"
            )
        if time.monotonic() - noticed >= SECONDS_BETWEEN_NOTICES:
            noticed = time.monotonic()
            log.warning("%s. Waiting for the catalog, to look up %s", event, stamp.commit_id)
        time.sleep(0.25)


def _find(database: Database, stamp: Stamp) -> Snapshot | None:
    since = database.metadata.snapshots(stamp.base_snapshot + 1)
    return next((s for s in since if str(stamp.commit_id) in (s.extra_info or "")), None)


def _conflict() -> CommitConflict:
    return CommitConflict(
        "Another client committed while this transaction was being checked, so it was rolled "
        "back and nothing was written. Run it again."
    )
