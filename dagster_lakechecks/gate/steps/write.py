"""The step that writes a batch, and its slow work, which is done before the lock is taken."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.catalog import committing
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.key_index import KeyIndex
from dagster_lakechecks.catalog.locks import Claim
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking import functions
from dagster_lakechecks.checking.change import Measured
from dagster_lakechecks.gate.effects import Step, Summary, Written
from dagster_lakechecks.gate.steps import load_ids, quarantine, superseding, tracking
from dagster_lakechecks.gate.steps.fail_fast import FailFast
from dagster_lakechecks.model.errors import CommitConflict, ConfigError, InvalidData
from dagster_lakechecks.model.names import (
    INTERNAL_SCHEMA,
    QUARANTINE_SCHEMA,
    TableName,
    fold,
    quarantine_of,
)
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.result import PartitionSize, TableWrite
from dagster_lakechecks.model.source import Partition, Query
from dagster_lakechecks.rulebook import deployed
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rulebook.editing import (
    Declaration,
    columns_in,
    declare,
    differs,
    unstorable,
)
from dagster_lakechecks.rulebook.renaming import TableDeclaration
from dagster_lakechecks.rulebook.schema import is_unrecorded
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.reading import Reading, read
from dagster_lakechecks.writing import feed
from dagster_lakechecks.writing.partitions import PartitionList
from dagster_lakechecks.writing.slices import partition_keys

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate

_WORTH_A_PRECHECK = 100_000


@dataclass(frozen=True)
class Write:
    """A source on its way to a table. As a step it can run again, and writes the same rows."""

    table: TableName
    source: object
    options: WriteOptions
    batch: writing.Batch | None = None
    staged_at: int = 0
    """For a Query, a snapshot no later than the one that `batch` was read from."""
    measured: Measured = field(default_factory=dict)

    @property
    def is_query(self) -> bool:
        return isinstance(self.source, Query)

    def query_reading(self, database: Database, namespace: Namespace) -> Reading | None:
        if not isinstance(self.source, Query):
            return None
        return read(self.source.sql, namespace, (database.config.schema, "main"))

    def require_reading(self, namespace: Namespace) -> None:
        if isinstance(self.source, Query):
            side_effects.require_reading(self.source.sql, namespace, f"The Query for {self.table}")
        if self.options.partition is not None:
            require_reading_slice(self.table, self.options.partition, namespace)
        if self.options.delete_when is not None:
            feed.require_condition(self.table, self.options.delete_when, namespace)

    def __call__(self, session: Session, so_far: Summary) -> Iterator[Written]:
        namespace = so_far.book.namespace
        if fold(self.table.schema) == INTERNAL_SCHEMA or namespace.is_among_checks(self.table):
            raise ConfigError(f"{self.table} can't be written: its schema is reserved for checks.")
        self.require_reading(namespace)
        batch = self.batch
        if isinstance(self.source, Query) and (batch is None or self._is_stale(session, so_far)):
            batch = writing.stage_query(session, self.source, self.table)
        assert batch is not None
        return _write(session, so_far, self.table, batch, self.options, self.measured)

    def _is_stale(self, session: Session, so_far: Summary) -> bool:
        """Rows read before another writer's commit would undo that commit."""
        database = session.database
        reading = self.query_reading(database, so_far.book.namespace)
        assert reading is not None
        tables = None if reading.opaque else reading.tables.keys()
        try:
            committing.require_undisturbed(database, self.staged_at, tables)
        except CommitConflict:
            return True
        return bool(so_far.changes if tables is None else so_far.changes.keys() & tables)


def retry(
    table: TableName,
    fix: Mapping[str, str],
    where: str | None,
    key: object,
    sequence_by: object = (),
) -> Step:
    """Take rows out of quarantine, and write them."""
    if sequence_by and not key:
        raise ConfigError("sequence_by orders the rows of a key. Give key=[…] too.")
    given = {"mode": "merge" if key else "append", "key": key, "sequence_by": sequence_by}
    options = WriteOptions.parse({**given, "max_quarantine": 1.0, "scope": "load"})

    def step(session: Session, so_far: Summary) -> Iterator[Written]:
        query = quarantine.take_back(session, so_far.book.namespace, table, fix, where)
        yield Written.aside(quarantine_of(table))
        batch = writing.stage_query(session, query, table)
        for done in _write(session, so_far, table, batch, options, {}, is_retry=True):
            yield replace(done, write=done.write and replace(done.write, mode="retry"))

    return step


def _write(
    session: Session,
    so_far: Summary,
    table: TableName,
    batch: writing.Batch,
    options: WriteOptions,
    measured: Measured,
    is_retry: bool = False,
) -> Iterator[Written]:
    write = TableWrite(table, options.mode, 0, load_id=options.load_id)
    if table in so_far.book.namespace.views:
        raise ConfigError(f"{table} is a view. Write to a table, or drop the view first.")
    if load_ids.has_landed(session, so_far.base, so_far.book, table, options.load_id):
        yield Written(table, None, replace(write, already_loaded=True))
        return
    exists = table in so_far.book.namespace.tables
    existing = describe(session, session.table(table)) if exists else None
    index = KeyIndex(session, so_far.base, so_far.steady_ids)
    prepared = writing.prepare(session, table, existing, batch, options, index)
    n_left_out = batch.n_rows - prepared.n_rows
    if not is_retry:
        yield from superseding.by_write(session, so_far, prepared)
    elif prepared.outdated:
        quarantine.keep_on_record(session, so_far, table, prepared.outdated)
    started = time.perf_counter()
    book = so_far.book.with_table(table)
    declarations = so_far.declarations + Declaration.of(table, options)
    declared = declare(book, declarations, columns_in(session, {table: prepared.columns}))
    write = replace(write, partitions=_sizes(session, prepared, batch, options))
    entries, seconds = declared.concerning({table}), time.perf_counter() - started
    quarantining = quarantine.rules_for(so_far, table, options, entries)
    if split := quarantine.set_aside(session, so_far, prepared, quarantining, measured):
        yield Written.aside(quarantine_of(table))
        if prepared.sequence and not is_retry and superseding.may_have_rows(so_far, table):
            yield from superseding.by_waiting_rows(session, prepared)
        prepared = writing.narrow(session, prepared, split.good.relation, split.good.count)
    started, by_load = time.perf_counter(), options.effective_scope == "load"
    if entries and table not in so_far.changes:
        prepared = writing.with_replaced_rows(session, prepared)
    change = tracking.change_with(session, so_far, prepared, bool(entries), by_load)
    seconds += time.perf_counter() - started
    write = replace(
        write,
        rows=prepared.n_rows,
        rows_removed=writing.apply(session, prepared),
        rows_quarantined=split.bad.count if split else 0,
        rows_left_out=n_left_out,
        schema_changes=prepared.schema_changes,
        business_date=str(options.business_date) if options.business_date else None,
    )
    if options.load_id is not None:
        load_ids.record(session, so_far.base, table, options.load_id)
        yield Written.aside(load_ids.LOADS_TABLE)
    refusal = split.refusal(table, options.max_quarantine, n_left_out) if split else None
    aside = split.by_check if split else {}
    yield Written(
        table,
        change,
        write,
        options,
        set_aside=aside,
        refusal=refusal,
        seconds=seconds,
        measured=measured,
    )


def _sizes(
    session: Session, prepared: writing.Prepared, batch: writing.Batch, options: WriteOptions
) -> tuple[PartitionSize, ...]:
    if options.partition is None:
        return ()
    partitions = PartitionList(prepared.table, [options.partition])
    if prepared.n_rows < batch.n_rows:  # a feed's deletes and outdated rows were offered too
        return partitions.sizes(session, batch.columns, batch.relation, batch.n_rows)
    return partitions.sizes(session, prepared.columns, prepared.rows, batch.n_rows)


def declared_by(writes: Sequence[Write]) -> list[Declaration]:
    return [each for write in writes for each in Declaration.of(write.table, write.options)]


def claim_for(gate: Gate, writes: Sequence[Write]) -> Claim | None:
    """The tables to lock, or None where only the whole lake will do."""
    if gate.database.config.locking == "lake":
        return None
    with gate.database.translating_errors("read the lake's rules"):
        book = gate.book()
    tables = frozenset(write.table for write in writes)
    declared = declared_by(writes)
    wanted = deployed.followed(declare(book, declared), gate.deployed(), tables, declared)
    if differs(book, wanted) or is_unrecorded(book) or not tables <= book.namespace.tables:
        return None
    # A load also writes the library's own tables, for which it takes no lock.
    aside = {load_ids.LOADS_TABLE, *map(quarantine_of, tables)}
    readings = [entry.reading for entry in book.concerning(tables | aside)]
    readings += filter(None, (w.query_reading(gate.database, book.namespace) for w in writes))
    reads = frozenset(table for reading in readings for table in reading.tables)
    reads_own = any(fold(table.schema) in (INTERNAL_SCHEMA, QUARANTINE_SCHEMA) for table in reads)
    return None if reads_own or any(r.opaque for r in readings) else Claim(tables, reads)


@contextmanager
def staged(gate: Gate, write: Write, *, is_still: bool = False) -> Iterator[Write]:
    """The write with a replayable copy of its source."""
    table, database = write.table, gate.database
    with database.translating_errors(f"read the rows for {table}"):
        at = database.metadata.latest() if write.is_query else 0
        if write.is_query or write.options.delete_when is not None:
            write.require_reading(gate.book().namespace)
        guard = FailFast(gate, table, write.options) if write.options.fail_fast else None
        try:
            batch = writing.stage(database, write.source, table, guard=guard, is_still=is_still)
        except duckdb.Error as error:
            if guard:
                guard.raise_if_it_stopped(error)
            raise
    with batch:
        _require_new_names(gate, write, batch)
        in_python = unstorable(Declaration.of(table, write.options), Namespace(database.alias))
        if batch.n_rows >= _WORTH_A_PRECHECK or in_python:
            # The write finds the same under the lock, where a rejected batch is kept.
            later = () if gate.options.keep_rejected is None else (InvalidData,)
            with suppress(*later), database.translating_errors(f"compare the rows with {table}"):
                _precheck(gate, write, batch, in_python)
        yield replace(write, batch=batch, staged_at=at)


def _require_new_names(gate: Gate, write: Write, batch: writing.Batch) -> None:
    """A column that is declared as renamed would be added again, and its successor left NULL."""
    table, origin = write.table, write.options.origin
    own = [each for each in gate.deployed() if each.origin == origin] if origin else []
    for declared in (gate.standing.get(table), *own):
        if not (isinstance(declared, TableDeclaration) and declared.table == table):
            continue
        rename = declared.rename
        for old in (column.name for column in batch.columns):
            if fold(new := rename.column(old)) != fold(old):
                raise InvalidData(
                    f"The batch for {table} has the column {old!r}, which renamed_columns declares "
                    f"to be {new!r} now, so nothing was written. Return it as {new!r}. If it is a "
                    "new column, take it out of renamed_columns."
                )


def require_reading_slice(table: TableName, partition: Partition, namespace: Namespace) -> None:
    """A partition's keys may be expressions."""
    for key in partition_keys(table, partition):
        side_effects.require_reading(key, namespace, f"The partition of {table}")


def _precheck(gate: Gate, write: Write, batch: writing.Batch, in_python: list[Entry]) -> None:
    if write.options.partition is not None:
        write.require_reading(gate.book().namespace)
    with gate.database.session() as session:
        existing = None
        with suppress(duckdb.CatalogException):
            existing = describe(session, session.table(write.table))
        if rows := writing.precheck(session, write.table, existing, batch, write.options):
            for entry in in_python:
                functions.measure(session, entry, rows, write.measured)
