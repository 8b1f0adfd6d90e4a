"""`Gate`: one open lake. `Lake`, Dagster and the command all load and check through it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import Field, dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Self

import tenacity
from duckdb import DuckDBPyConnection

from dagster_lakechecks.catalog import deletion_vectors, extensions, statistics
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.credentials import refuse_variables
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.locks import Claim
from dagster_lakechecks.catalog.storage import require_plain_url
from dagster_lakechecks.catalog.tables import list_tables
from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.evaluation import Aborted, Evaluator, Setbacks
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.checking.verdict import Terms
from dagster_lakechecks.gate import waivers
from dagster_lakechecks.gate.caller import Caller
from dagster_lakechecks.gate.effects import Step
from dagster_lakechecks.gate.passage import open_passage, require_complete
from dagster_lakechecks.gate.selection import Slice
from dagster_lakechecks.gate.steps import sealing
from dagster_lakechecks.gate.steps.write import Write, claim_for, declared_by, staged
from dagster_lakechecks.model.errors import CommitConflict, ConfigError, LakeUnavailable
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import TableLike, TableName, fold
from dagster_lakechecks.model.options import CommitOptions, GateOptions, WriteOptions
from dagster_lakechecks.model.result import Commit, Report
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.rulebook import schema
from dagster_lakechecks.rulebook.book import Entry, Rulebook, with_severities
from dagster_lakechecks.rulebook.editing import Declaration, with_paths
from dagster_lakechecks.rulebook.shelf import Shelf, read_namespace
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import require_storable

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 12


@typed
@dataclass(frozen=True)
class LakeOptions(GateOptions, LakeConfig):
    """Every option of a lake. `Lake`, the resource and the component take theirs from here."""

    def __post_init__(self) -> None:
        refuse_variables(self)
        GateOptions.__post_init__(self)
        LakeConfig.__post_init__(self)
        require_storable(self.checks_schema, "checks_schema", ConfigError)
        for name in ("schema", "alias"):
            if fold(getattr(self, name)) == fold(self.checks_schema or ""):
                raise ConfigError(f"{name} and checks_schema must differ. Checks need their own.")
        for name in ("data_path", "keep_failures", "keep_rejected"):
            require_plain_url(name, getattr(self, name))

    @classmethod
    def for_users(cls) -> list[Field[Any]]:
        return [option for option in fields(cls) if option.name != "folder"]


@dataclass(frozen=True, eq=False)
class Gate:
    """Threads may share it."""

    options: GateOptions
    database: Database
    shelf: Shelf = field(default_factory=lambda: Shelf(Memo()))
    standing: Mapping[TableName, Declaration] = field(default_factory=dict)
    """Rules that every write of a table declares. The YAML component and assets have them."""
    caller: Caller = field(default_factory=Caller)
    deployed: Callable[[], Sequence[Declaration]] = tuple
    """What all assets of the running definitions declare, whether or not they are in this run."""

    @classmethod
    def open(
        cls,
        options: LakeOptions,
        standing: Iterable[Declaration] = (),
        host: DuckDBPyConnection | None = None,
    ) -> Gate:
        """With a `host`, the lake is attached to that connection's instance."""
        config = LakeConfig(**{f.name: getattr(options, f.name) for f in fields(LakeConfig)})
        for_kept = extensions.for_paths(options.keep_failures, options.keep_rejected)
        config = replace(config, extensions=(*config.extensions, *for_kept))
        database = Database(config, show_values=options.sample > 0, host=host)
        database.checks_schema = options.checks_schema
        return cls(options, database, standing={each.table: each for each in standing})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def shared(self) -> Gate:
        """The same lake and caches, in a form that can be closed without closing it for others."""
        return replace(self, database=self.database.shared())

    def at(self, snapshot: int | datetime | None, warn: bool = True) -> Gate:
        """The lake as it was, to read. None is now."""
        if snapshot is None:
            return self
        snapshot_id = self.database.metadata.resolve(snapshot)
        if warn:
            deletion_vectors.warn_if_unreliable(self.database, snapshot_id)
        past = self.database.at(snapshot_id)
        past.checks_schema = schema.of_today(self.database)
        return replace(self, database=past, shelf=Shelf(self.shelf.memo))

    def name(self, table: TableLike) -> TableName:
        return TableName.parse(table, self.database.config.schema)

    def book(self) -> Rulebook:
        with self.database.session() as session:
            return self.shelf.latest(session)[0]

    def namespace(self, tables: Iterable[TableName] | None = None) -> Namespace:
        """What names mean now, of all tables unless given. Unlike the book, it reads no file."""
        with self.database.session() as session:
            return read_namespace(session, session.snapshot(), self.shelf.memo, tables)

    def has_table(self, table: TableName) -> bool:
        with self.database.translating_errors(f"find {table}"), self.database.session() as session:
            return table in list_tables(session)

    def run_checks(
        self,
        select: Callable[[Rulebook], Iterable[Entry]],
        within: Slice | None = None,
        unless_clean_at: int | None = None,
    ) -> Report:
        """Evaluate checks in full, all at one snapshot.

        `unless_clean_at` leaves out those that the stamps show to have had no failing row then.
        """
        setbacks, started = Setbacks(), time.perf_counter()
        terms, why = Terms("load" if within else "table"), "it was run outside a load"
        while True:
            with self.database.session() as session, suppress(Aborted):
                book = self.shelf.book(session, snapshot := session.begin())
                load = within.as_load(session, book, snapshot) if within else Load(snapshot)
                evaluator = Evaluator(session, book, load, self.options, setbacks, why)
                fitted = [with_paths(entry, book.namespace, session) for entry in select(book)]
                entries = with_severities(fitted, self.options.severities)
                if unless_clean_at is not None:
                    count = Chain.at(self.database, unless_clean_at).earlier_count
                    may_move = Scans(session).why_unrepeatable
                    entries = [entry for entry in entries if count(entry) != 0 or may_move(entry)]
                results = tuple(evaluator.result(entry, terms) for entry in entries)
                return Report(results, snapshot, time.perf_counter() - started)

    def write_step(self, table: TableLike, source: object, given: Mapping[str, Any]) -> Write:
        return Write(name := self.name(table), source, self._write_options(name, given))

    @cached_property
    def sql_options(self) -> dict[TableName, WriteOptions]:
        return {table: self._write_options(table, None) for table in self.standing}

    def _write_options(self, table: TableName, given: Mapping[str, Any] | None) -> WriteOptions:
        options = WriteOptions.parse(self.caller.write_options(table, given))
        if table not in self.standing:
            return options
        origin = self.standing[table].origin if options.checks is None else options.origin
        return replace(options, checks=self.rules(table, options.checks or ()), origin=origin)

    def rules(self, table: TableName, own: Sequence[Rule]) -> tuple[Rule, ...]:
        """A table's standing rules, and then a write's own."""
        standing = self.standing[table].rules if table in self.standing else ()
        return (*standing, *(rule for rule in own if rule not in standing))

    def with_standing_seals(self, options: CommitOptions) -> CommitOptions:
        standing = {table: True for table, declared in self.standing.items() if declared.sealed}
        return replace(options, seals={**standing, **options.seals}) if standing else options

    def load(self, writes: Sequence[Write], options: CommitOptions) -> Commit:
        """Stage the sources without the lock, and commit them together."""
        with self.database.translating_errors("read the lake's options"):  # before a stream is used
            require_complete(self.options, options, self.database.metadata.options())
            seals = sealing.is_due(self.database, self.with_standing_seals(options).seals)
            if options.waive:
                declared = [*declared_by(writes), *self.deployed()]
                waivers.require_known(options.waive, self.book(), declared)
        if options.waive or self.options.keep_rejected is not None:  # the whole batch is needed
            writes = [replace(w, options=replace(w.options, fail_fast=False)) for w in writes]
        if any(write.is_query for write in writes):
            statistics.repair_for_sql(self.database)
        with ExitStack() as batches:
            steps: list[Write] = []
            for write in writes:
                # A Query may read what an earlier write of the same commit brings.
                steps.append(write if steps and write.is_query else self._staged(write, batches))
            purpose = f"load {', '.join(str(write.table) for write in writes)}"
            return self.run(
                steps, purpose, options, lambda: None if seals else claim_for(self, writes)
            )

    def run(
        self,
        steps: Sequence[Step],
        purpose: str,
        options: CommitOptions,
        plan_claim: Callable[[], Claim | None] = lambda: None,
    ) -> Commit:
        """Commit steps that are known beforehand, and so can be tried again after a conflict."""
        retrying = tenacity.Retrying(  # as a decorator it would keep the sources in a cycle
            retry=tenacity.retry_if_exception_type(CommitConflict),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            wait=tenacity.wait_random_exponential(multiplier=0.02, max=2),
            before_sleep=lambda _: log.info(
                "Another client committed first; trying to %s again", purpose
            ),
        )

        def commit() -> Commit:
            with open_passage(self, options, purpose, plan_claim()) as passage:
                passage.planned = steps
                for step in steps:
                    passage.run(step, purpose)
                return passage.finish()

        try:
            return retrying(commit)
        except tenacity.RetryError:
            raise CommitConflict(
                f"Could not {purpose}: {MAX_ATTEMPTS} times in a row, a client outside the gate "
                "committed first. Nothing was written. Pause that client, or on PostgreSQL use "
                "locking='table'."
            ) from None

    def _staged(self, write: Write, batches: ExitStack) -> Write:
        if write.is_query:
            # No lock is held yet, so an upkeep may delete files that are being read.
            with suppress(LakeUnavailable):
                return batches.enter_context(staged(self, write))
        return batches.enter_context(staged(self, write, is_still=True))
