"""A write's slow work, done before the lock is taken."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.catalog import committing, snapshots
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking.inspection import read_book
from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.gate.steps.fail_fast import FailFast
from dagster_lakechecks.model.errors import CommitConflict, ConfigError
from dagster_lakechecks.model.names import CHECKS_SCHEMA, INTERNAL_SCHEMA, TableName, fold
from dagster_lakechecks.model.options import GateOptions, WriteOptions
from dagster_lakechecks.model.source import Partition, Query
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.reading import Reading, read
from dagster_lakechecks.writing.slices import partition_keys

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

    def __post_init__(self) -> None:
        if fold(self.table.schema) in (CHECKS_SCHEMA, INTERNAL_SCHEMA):
            raise ConfigError(f"{self.table} can't be written: its schema is reserved for checks.")

    @property
    def is_query(self) -> bool:
        return isinstance(self.source, Query)

    @property
    def declarations(self) -> list[Declaration]:
        checks = self.options.checks
        return [] if checks is None else [Declaration(self.table, checks, self.options.origin)]

    def query_reading(self, database: Database, namespace: Namespace) -> Reading | None:
        if not isinstance(self.source, Query):
            return None
        return read(self.source.sql, namespace, (database.config.schema, "main"))

    def require_reading(self, namespace: Namespace) -> None:
        if isinstance(self.source, Query):
            side_effects.require_reading(self.source.sql, namespace, f"The Query for {self.table}")
        if self.options.partition is not None:
            require_reading_slice(self.table, self.options.partition, namespace)

    def __call__(self, attempt: Attempt) -> None:
        self.require_reading(attempt.book.namespace)
        batch = self.batch
        if isinstance(self.source, Query) and (batch is None or self._is_stale(attempt)):
            batch = writing.stage_query(attempt.session, self.source, self.table)
        assert batch is not None
        attempt.write(self.table, batch, self.options)

    def _is_stale(self, attempt: Attempt) -> bool:
        """Rows read before another writer's commit would undo that commit."""
        database = attempt.session.database
        reading = self.query_reading(database, attempt.book.namespace)
        assert reading is not None
        tables = None if reading.opaque else reading.tables.keys()
        try:
            committing.require_undisturbed(database, self.staged_at, tables)
        except CommitConflict:
            return True
        return bool(attempt.written if tables is None else attempt.written & tables)


@contextmanager
def staged(database: Database, gate: GateOptions, write: Write) -> Iterator[Write]:
    """The write with a replayable copy of its source."""
    table = write.table
    with database.translating_errors(f"read the rows for {table}"):
        at = snapshots.latest_snapshot_id(database) if write.is_query else 0
        if write.is_query:
            write.require_reading(read_book(database).namespace)
        guard = None
        if write.options.fail_fast:
            guard = FailFast(database, gate, table, write.options, write.declarations)
        try:
            batch = writing.stage(database, write.source, table, guard=guard)
        except duckdb.Error as error:
            if guard:
                guard.raise_if_it_stopped(error)
            raise
    with batch:
        if batch.n_rows >= _WORTH_A_PRECHECK:
            with database.translating_errors(f"compare the rows with {table}"):
                _precheck(database, write, batch)
        yield replace(write, batch=batch, staged_at=at)


def require_reading_slice(table: TableName, partition: Partition, namespace: Namespace) -> None:
    """A partition's keys may be expressions."""
    for key in partition_keys(table, partition):
        side_effects.require_reading(key, namespace, f"The partition of {table}")


def _precheck(database: Database, write: Write, batch: writing.Batch) -> None:
    if write.options.partition is not None:
        write.require_reading(read_book(database).namespace)
    with database.session() as session:
        existing = None
        with suppress(duckdb.CatalogException):
            existing = describe(session, session.table(write.table))
        writing.precheck(session, write.table, existing, batch, write.options)
