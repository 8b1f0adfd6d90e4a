"""Transactions whose steps are known beforehand, and so can be tried again after a conflict."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import tenacity

from dagster_lakechecks.catalog import statistics
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.locks import Claim
from dagster_lakechecks.catalog.stored_options import stored_options
from dagster_lakechecks.checking.inspection import read_book
from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.gate.passage import open_passage, require_complete
from dagster_lakechecks.gate.steps import quarantine
from dagster_lakechecks.gate.steps.load_ids import LOADS_TABLE
from dagster_lakechecks.gate.steps.write import Write, staged
from dagster_lakechecks.model.errors import CommitConflict, LakeUnavailable
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, QUARANTINE_SCHEMA, TableName, fold
from dagster_lakechecks.model.options import CommitOptions, GateOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.rulebook import editing

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 12


def load(
    database: Database, gate: GateOptions, options: CommitOptions, writes: Sequence[Write]
) -> Commit:
    """Stage the sources without the lock, and commit them together."""
    with database.translating_errors("read the lake's options"):
        require_complete(gate, options, stored_options(database))  # before a stream is used up
    if any(write.is_query for write in writes):
        statistics.mend_for_sql(database)
    with ExitStack() as batches:
        steps: list[Write] = []
        for write in writes:
            # A Query may read what an earlier write of the same commit brings.
            if steps and write.is_query:
                steps.append(write)
            else:
                steps.append(_staged(database, gate, write, batches))
        purpose = f"load {', '.join(str(write.table) for write in writes)}"
        return run(database, gate, options, steps, purpose, lambda: _claim(database, writes))


def _staged(database: Database, gate: GateOptions, write: Write, batches: ExitStack) -> Write:
    if write.is_query:
        # No lock is held yet, so an upkeep may delete files that are being read.
        with suppress(LakeUnavailable):
            return batches.enter_context(staged(database, gate, write))
    return batches.enter_context(staged(database, gate, write))


def run(
    database: Database,
    gate: GateOptions,
    options: CommitOptions,
    steps: Sequence[Callable[[Attempt], Any]],
    purpose: str,
    plan_claim: Callable[[], Claim | None] = lambda: None,
    compacts: TableName | None = None,
) -> Commit:
    def once() -> Commit:
        with open_passage(database, gate, options, purpose, plan_claim(), compacts) as passage:
            for step in steps:
                passage.run(step, purpose)
            return passage.finish()

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(CommitConflict),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=tenacity.wait_random_exponential(multiplier=0.02, max=2),
        before_sleep=lambda _: log.info(
            "Another client committed first; trying to %s again", purpose
        ),
    )
    try:
        return retrying(once)
    except tenacity.RetryError:
        raise CommitConflict(
            f"Could not {purpose}: {MAX_ATTEMPTS} times in a row, a client outside the gate "
            "committed first. Nothing was written. Pause that client, or on PostgreSQL use "
            "locking='table'."
        ) from None


def _claim(database: Database, writes: Sequence[Write]) -> Claim | None:
    """The tables to lock, or None where only the whole lake will do."""
    if database.config.locking == "lake":
        return None
    with database.translating_errors("read the lake's rules"):
        book = read_book(database)
    tables = frozenset(write.table for write in writes)
    declared = editing.declare(book, [d for write in writes for d in write.declarations])
    if editing.differs(book, declared) or not tables <= book.namespace.tables:
        return None
    # A load also writes the library's own tables, for which it takes no lock.
    aside = {LOADS_TABLE, *map(quarantine.table_for, tables)}
    readings = [entry.reading for entry in book.concerning(tables | aside)]
    readings += filter(None, (write.query_reading(database, book.namespace) for write in writes))
    reads: set[TableName] = {table for reading in readings for table in reading.tables}
    if any(reading.opaque for reading in readings) or any(map(_is_own_table, reads)):
        return None
    return Claim(tables, frozenset(reads))


def _is_own_table(table: TableName) -> bool:
    return fold(table.schema) in (INTERNAL_SCHEMA, QUARANTINE_SCHEMA)
