"""Compaction, expiry and the removal of unused files, safely beside running loads.

A gated load has uncommitted files only while it holds the lake's lock, so each step takes that
lock. It then releases it, so that loads wait for one step and not for the whole upkeep.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from dagster_lakechecks.audit import archive
from dagster_lakechecks.catalog import cleanup, statistics
from dagster_lakechecks.catalog.database import Database, Row, Session
from dagster_lakechecks.catalog.locks import Claim
from dagster_lakechecks.catalog.metadata import StoredOption
from dagster_lakechecks.gate.effects import Compacted, Effect, Step, Summary
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.rejected.folder import Folder
from dagster_lakechecks.maintenance import caches, deleting, zeros
from dagster_lakechecks.model.errors import ConfigError, LakeUnavailable
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions

YOUNGEST_ORPHAN = timedelta(hours=1)
"""A client outside the gate takes no lock, and its uncommitted files look like orphans."""

_DEFAULT_AGES = {"expire_older_than": timedelta(days=30), "delete_older_than": timedelta(days=1)}
_DEFAULT_MAX_DELETED = 0.2

_Commit = Callable[[str, Step, TableName | None], None]


@dataclass(frozen=True)
class UpkeepReport:
    """What `Lake.upkeep` did.

    Attributes:
        files_compacted: Data files that were merged, or rewritten without their deleted rows.
        snapshots_expired, rejections_expired: Those that were older than `keep`.
        old_files_deleted: Files that no snapshot used any more.
        orphan_files_deleted: Files in the tables' folders that the catalog did not know.
        cache_files_deleted: Parts of the key index, and saved totals, that no load needs any more.
        columns_repaired: Columns whose statistics were repaired, as they could have hidden rows.
        notes: What was left undone, and why.
    """

    files_compacted: int = 0
    snapshots_expired: int = 0
    old_files_deleted: int = 0
    orphan_files_deleted: int = 0
    notes: tuple[str, ...] = ()
    columns_repaired: int = 0
    cache_files_deleted: int = 0
    rejections_expired: int = 0

    def __str__(self) -> str:
        summary = (
            f"Files compacted: {self.files_compacted:,}. "
            f"Snapshots expired: {self.snapshots_expired:,}. "
            f"Files deleted: {self.old_files_deleted:,} old, {self.orphan_files_deleted:,} orphan."
        )
        if self.columns_repaired:
            summary += f" Columns with repaired statistics: {self.columns_repaired:,}."
        if self.cache_files_deleted:
            summary += f" Cache files deleted: {self.cache_files_deleted:,}."
        if self.rejections_expired:
            summary += f" Rejections expired: {self.rejections_expired:,}."
        return "\n".join([summary, *self.notes])


def upkeep(
    gate: Gate,
    options: CommitOptions,
    keep: timedelta | None,
    grace: timedelta | None,
    max_deleted: float | None,
) -> UpkeepReport:
    """A file is rewritten once `max_deleted` is the share of its rows that have been deleted."""
    require_valid(keep, grace, max_deleted)
    database = gate.database

    def commit(purpose: str, step: Step, table: TableName | None) -> None:
        message = options.message or f"Upkeep: {purpose}"
        alone = database.config.locking == "table"
        claim = Claim(frozenset([table]), frozenset()) if table and alone else None
        gate.run([step], purpose, replace(options, message=message), lambda: claim)

    with database.translating_errors("do the upkeep"):
        stored = database.metadata.options()
        keep = _stored_age(database, stored, "expire_older_than") if keep is None else keep
        grace = _stored_age(database, stored, "delete_older_than") if grace is None else grace
        deleting.require_no_file_lost(database)
        n_repaired = statistics.repair_all(database)
        n_compacted, notes = _compact(database, commit, max_deleted)
        n_expired = _expire(database, commit, _ago(keep))
        gone = deleting.delete_files(database, _ago(grace), _ago(max(grace, YOUNGEST_ORPHAN)))
        n_cleared = caches.tidy(gate)
        n_rejections = _expire_rejections(gate, _ago(keep))
    n_deleted, notes = (len(gone.old), len(gone.orphans)), [*notes, *gone.notes]
    return UpkeepReport(
        n_compacted, n_expired, *n_deleted, tuple(notes), n_repaired, n_cleared, n_rejections
    )


def require_valid(keep: object, grace: object, max_deleted: object) -> None:
    for name, age in {"keep": keep, "grace": grace}.items():
        if age is not None and (not isinstance(age, timedelta) or age < timedelta(0)):
            raise ConfigError(f"{name}={age!r} is not valid. Give a timedelta of 0 or more.")
    if not isinstance(max_deleted, int | float | None) or not 0 <= (max_deleted or 0) <= 1:
        raise ConfigError(f"max_deleted={max_deleted!r} is not valid. Give a share from 0 to 1.")


def _ago(age: timedelta) -> datetime:
    now = datetime.now(UTC)
    return now - min(age, now - datetime.fromtimestamp(0, UTC))


def _stored_age(database: Database, stored: Sequence[StoredOption], name: str) -> timedelta:
    """Snapshots belong to the whole lake, so a table's or schema's option can only lengthen it."""
    held = [option for option in stored if option.name == name and option.value]
    ages = [] if any(option.scope is None for option in held) else [_DEFAULT_AGES[name]]
    for option in held:
        with database.session() as session:  # months and years differ in length
            seconds = session.value(
                "SELECT if(age IS NULL, -1, epoch(now()) - epoch(now() - least(age, "
                "INTERVAL 1000 YEARS))) FROM (SELECT TRY_CAST(? AS INTERVAL) AS age)",
                [option.value],
            )
        if seconds < 0:
            raise ConfigError(
                f"The lake's stored option {name} is {option.value!r}. Set it to an interval of "
                "0 or more, such as '7 days'."
            )
        ages.append(timedelta(seconds=seconds))
    return max(ages)


def _compact(
    database: Database, commit: _Commit, max_deleted: float | None
) -> tuple[int, list[str]]:
    notes: dict[str, None] = {}

    def allowed(n_files: int, kind: str) -> Iterator[tuple[TableName, Mapping[str, str]]]:
        for table, options in database.metadata.tables_with(n_files, kind):
            if options.get("auto_compact", "true") == "true":
                yield table, options
            else:
                notes[f"{table} was not compacted, because its auto_compact is off."] = None

    def threshold(table: TableName, options: Mapping[str, str]) -> float:
        own = options.get("rewrite_delete_threshold")
        if max_deleted is None:
            return float(own or _DEFAULT_MAX_DELETED)
        if own and float(own) != max_deleted:
            notes[f"max_deleted overrode the rewrite_delete_threshold of {table}."] = None
        return max_deleted

    def run(function: str, table: TableName, **options: object) -> int:
        done: list[Row] = []

        def step(session: Session, so_far: Summary) -> Iterator[Effect]:
            if table not in so_far.book.namespace.tables:
                return  # it was dropped meanwhile
            if zeros.sign_matters(session, so_far.book, table):
                notes[
                    f"{table} was not compacted, because its zeros could turn into the -0.0 that "
                    "it holds, and a check can tell the two apart. Update those values to 0."
                ] = None
            else:
                named = {"schema": table.schema, **options}
                done[:] = cleanup.call(session, function, table.name, **named)
                yield Compacted(table)

        try:
            commit("compact files", step, table)
        except LakeUnavailable as error:
            if cleanup.SIGN_OF_INLINED_ROWS not in str(error):
                raise
            notes[
                f"The files of {table} keep their deleted rows, because DuckLake can't rewrite "
                "them beside its inlined rows. Call ducklake_flush_inlined_data first."
            ] = None
            return 0
        return sum(int(n_files) for _, _, n_files, _ in done)

    n_rewritten = sum(
        run("rewrite_data_files", table, delete_threshold=threshold(table, options))
        for table, options in allowed(1, "delete")
    )
    n_merged = sum(run("merge_adjacent_files", table) for table, _ in allowed(2, "data"))
    return n_rewritten + n_merged, list(notes)


def _expire_rejections(gate: Gate, before: datetime) -> int:
    if gate.options.keep_rejected is None:
        return 0
    # A rejection is kept under the lock, and has no record until it is whole.
    with gate.database.new_lock().hold("expire rejections"), gate.database.session() as session:
        return Folder(session, gate.options.keep_rejected).expire(before)


def _expire(database: Database, commit: _Commit, before: datetime) -> int:
    # Only from the old end, since a gap breaks the chain of stamps and writers' clocks may differ.
    old = list(takewhile(lambda s: s.time < before, database.metadata.snapshots()[:-1]))
    if not old:
        return 0

    def step(session: Session, _: Summary) -> list[Effect]:
        archive.store(session, old)
        return []  # no load, and no check is run for it

    commit("archive snapshots", step, None)
    with database.new_lock().hold("expire snapshots"), database.session() as session:
        versions = [snapshot.id for snapshot in old]
        return len(cleanup.call(session, "expire_snapshots", versions=versions))
