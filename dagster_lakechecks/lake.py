"""`Lake`: the gate and the checks, for scripts, notebooks and tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Literal, Self, Unpack

import duckdb

from dagster_lakechecks import writing
from dagster_lakechecks.audit import history, onset, rule_history, verification
from dagster_lakechecks.audit.findings import Verification
from dagster_lakechecks.audit.history import HistoryEntry
from dagster_lakechecks.audit.onset import Onset
from dagster_lakechecks.audit.past import RulesOf, carried_back
from dagster_lakechecks.audit.rule_history import RuleVersion
from dagster_lakechecks.audit.timeline import Progress, quietly
from dagster_lakechecks.catalog import deletion_vectors, snapshots
from dagster_lakechecks.catalog.config import S3, LakeConfig, Locking, Postgres, Setting
from dagster_lakechecks.catalog.database import Database, Parameters, Session, use_schema
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking import inspection
from dagster_lakechecks.checking.inspection import Selection, Slice
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.gate import loading, relations
from dagster_lakechecks.gate.steps import rule_changes
from dagster_lakechecks.gate.steps.write import Write, require_reading_slice
from dagster_lakechecks.gate.transaction import Transaction, open_transaction
from dagster_lakechecks.maintenance import restoring, upkeep
from dagster_lakechecks.maintenance.upkeep import UpkeepReport
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableLike, TableName
from dagster_lakechecks.model.options import (
    CommitOptions,
    GateOptions,
    Override,
    WriteArguments,
    WriteOptions,
)
from dagster_lakechecks.model.policy import Severity
from dagster_lakechecks.model.result import Commit, Report
from dagster_lakechecks.model.rule import Check, Rule
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import as_names, require_choice, require_count
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_namespace, with_severities
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.suggesting import proposing
from dagster_lakechecks.suggesting.proposing import Readers, Suggestion


@typed
class Lake:
    """A DuckLake whose writes pass through its checks. docs/configuration.md has the options.

    Give `path`, a folder for an embedded lake, or `catalog`, what follows `ducklake:` in an ATTACH.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        catalog: str | Postgres | None = None,
        data_path: str | os.PathLike[str] | None = None,
        s3: S3 | None = None,
        alias: str = "lake",
        schema: str = "main",
        read_only: bool = False,
        attach_options: Mapping[str, Setting] | None = None,
        settings: Mapping[str, Setting] | None = None,
        lock_timeout: float = 600.0,
        locking: Locking = "lake",
        severities: Mapping[str, Severity] | None = None,
        sample: int = 5,
        strict: bool = False,
        require_checks: bool = False,
        require_metadata: str | Sequence[str] = (),
        keep_failures: str | os.PathLike[str] | None = None,
        check_timeout: float | None = None,
        force_full: bool = False,
        digest: bool = False,
    ) -> None:
        self._gate = GateOptions(
            severities=severities or {},
            sample=sample,
            strict=strict,
            require_checks=require_checks,
            require_metadata=as_names("require_metadata", require_metadata),
            keep_failures=keep_failures,
            check_timeout=check_timeout,
            force_full=force_full,
            digest=digest,
        )
        config = LakeConfig(
            path=path,
            catalog=catalog,
            data_path=data_path,
            s3=s3,
            alias=alias,
            schema=schema,
            read_only=read_only,
            attach_options=attach_options or {},
            settings=settings or {},
            lock_timeout=lock_timeout,
            locking=locking,
        )
        self._database = Database(config, show_values=sample > 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Lake at {self._database.config}>"

    def close(self) -> None:
        """Let go of the lake. Relations and connections that it gave out stay usable."""
        self._database.close()

    def write(
        self,
        table: TableLike,
        source: object,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        dry_run: bool = False,
        **options: Unpack[WriteArguments],
    ) -> Commit:
        """Write rows through the gate, or raise `ChecksFailed` and leave the lake as it was.

        docs/writing.md and docs/gate.md describe the sources and the options.
        """
        name = self._name(table)
        write = Write(name, source, self._gate.for_write(name, options))
        commit = CommitOptions(author, message, metadata or {}, dry_run=dry_run)
        return loading.load(self._database, self._gate, commit, [write])

    def transaction(
        self,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        action: Override | None = None,
        dry_run: bool = False,
    ) -> AbstractContextManager[Transaction]:
        """Several writes, one gate and one snapshot. The block holds the lake's lock."""
        options = CommitOptions(author, message, metadata or {}, action, dry_run)
        return open_transaction(self._database, self._gate, options)

    def retry_quarantined(
        self,
        table: TableLike,
        *,
        fix: Mapping[str, str] | None = None,
        where: str | None = None,
        key: str | Sequence[str] = (),
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Send quarantined rows through the gate again. Those that still fail go back.

        `fix` gives a SQL expression for each column to correct, and `where` a SQL filter. The rows
        are appended, or merged if there is a `key`.
        """
        name = self._name(table)
        options = WriteOptions.parse(
            {
                "mode": "merge" if key else "append",
                "key": key,
                "max_quarantine": 1.0,
                "scope": "load",
            }
        )
        return self._run(
            lambda attempt: attempt.take_from_quarantine(name, fix or {}, where, options),
            f"retry the quarantined rows of {name}",
            CommitOptions(author, message, metadata or {}),
        )

    def add_checks(
        self,
        table: TableLike,
        checks: Sequence[Rule] | Rule,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Store rules, replacing those of the same names.

        It commits even where today's data fails them. The commit's report tells.
        """
        step = rule_changes.add(self._name(table), checks)
        return self._run(step, "add checks", CommitOptions(author, message, metadata or {}))

    def drop_checks(
        self,
        names: str | Sequence[str],
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        step = rule_changes.drop(names)
        return self._run(step, "drop checks", CommitOptions(author, message, metadata or {}))

    def set_policy(
        self,
        name: str,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        **policy: Any,
    ) -> Commit:
        """Store how any check, another client's too, is judged.

        It takes `severity`, `action`, `warn_above`, `error_above`, `reason`, `dimension`, `sample`.
        """
        step = rule_changes.set_policy(name, policy)
        return self._run(step, "set a policy", CommitOptions(author, message, metadata or {}))

    def list_checks(
        self, table: TableLike | None = None, *, snapshot: int | datetime | None = None
    ) -> list[Check]:
        """All checks, or those that a table owns or that read it."""
        with self._database.translating_errors("list the checks"):
            entries = self._selection(table)(inspection.read_book(self._at(snapshot)))
        return [entry.describe() for entry in with_severities(entries, self._gate.severities)]

    def run_checks(
        self,
        table: TableLike | None = None,
        *,
        names: str | Sequence[str] | None = None,
        snapshot: int | datetime | None = None,
        rules: RulesOf = "then",
        partition: Partition | None = None,
    ) -> Report:
        """Evaluate checks afresh and in full: all, those of a table, or some by name.

        With `snapshot`, an id or a time, the data is as of then, and so are the rules unless
        `rules="today"`. With `partition`, only the failures of that slice of `table` count.
        """
        selection = self._selection(table)
        if names is not None:
            selection = replace(selection, names=as_names("names", names))
        with self._database.translating_errors("run the checks"):
            within = None if partition is None else slice_of(selection.table, partition)
            select = self._under(rules, snapshot, selection)
            return inspection.run_checks(self._at(snapshot), self._gate, select, within)

    def failing_rows(
        self, name: str, *, snapshot: int | datetime | None = None, rules: RulesOf = "then"
    ) -> duckdb.DuckDBPyRelation:
        """The rows that a check's view returns."""
        with self._database.translating_errors(f"read the failing rows of {name}"):
            database = self._at(snapshot)
            select = self._under(rules, snapshot, Selection(names=[name]))
            book = inspection.read_book(database)
            (entry,) = select(book)
            if entry.record.unsupported and not entry.stored:
                raise ConfigError(f"{entry.name}: {entry.record.unsupported}")
            if entry.sql is None:
                raise ConfigError(f"{entry.name} is about loads, so it has no failing rows.")
            side_effects.require_reading(entry.sql, book.namespace, f"The check {entry.name}")
            session = Session(database, database.cursor())
            use_schema(session.connection, session.alias, "main")
            relation = session.connection.sql(Scans(session).view(entry))
            return relations.for_reading(session.connection, relation, book.namespace)

    def sql(
        self, query: str, parameters: Parameters = None, *, snapshot: int | datetime | None = None
    ) -> duckdb.DuckDBPyRelation:
        """A SELECT over the lake. To change rows with SQL, use `transaction`."""
        with self._database.translating_errors("run the query"):
            database = self._at(snapshot)
            with database.session() as session:
                namespace = read_namespace(session, session.begin(), ())
            relations.require_query(query, namespace, "Lake.sql")
            connection = database.user_connection()
            relation = connection.sql(query, params=parameters)
            return relations.for_reading(connection, relation, namespace)

    def connection(self) -> duckdb.DuckDBPyConnection:
        """A plain DuckDB connection with the lake current. Its writes are not gated."""
        with self._database.translating_errors("connect"):
            return self._database.user_connection()

    def history(
        self, table: TableLike | None = None, *, limit: int | None = None
    ) -> list[HistoryEntry]:
        """The commits of the lake, or those that concern a table, newest first."""
        if limit is not None:
            require_count("limit", limit)
        with self._database.translating_errors("read the history"):
            return history.history(self._database, self._selection(table).table, limit)

    def rule_history(self, name: str, *, progress: Progress = quietly) -> list[RuleVersion]:
        """Each version of a check, oldest first. It may have been dropped since."""
        with self._database.translating_errors(f"read the history of {name}"):
            return rule_history.rule_history(self._database, name, progress)

    def first_failure(
        self,
        name: str,
        *,
        snapshot: int | datetime | None = None,
        rules: RulesOf = "then",
        progress: Progress = quietly,
    ) -> Onset | None:
        """The commit since which a check has failed without a break, or None if it passes.

        With `snapshot` the search goes back from then.
        """
        require_choice("rules", rules, RulesOf)
        with self._database.translating_errors(f"trace the failure of {name}"):
            start = self._resolve(snapshot)
            return onset.first_failure(self._database, self._gate, name, start, rules, progress)

    def verify(
        self, table: TableLike | None = None, *, since: int = 0, progress: Progress = quietly
    ) -> Verification:
        """Hold each stamp, from the snapshot `since` on, against its snapshot's rules and data."""
        require_count("since", since)
        with self._database.translating_errors("verify the lake"):
            name = self._selection(table).table
            return verification.verify(self._database, name, since, progress)

    def restore(
        self,
        table: TableLike,
        snapshot: int | datetime | Literal["last_passed"],
        *,
        action: Override | None = None,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> Commit:
        """Give a table the rows and columns that it had, in a commit that today's rules judge."""
        options = CommitOptions(author, message, metadata or {}, action, dry_run)
        with self._database.translating_errors(f"restore {table}"):
            to = None if snapshot == "last_passed" else snapshots.resolve(self._database, snapshot)
            return restoring.restore(self._database, self._gate, options, self._name(table), to)

    def suggest(self, table: TableLike, used_by: Readers = ()) -> list[Suggestion]:
        """Propose rules from how the lake's views, and the queries `used_by`, read a table."""
        with self._database.translating_errors(f"suggest rules for {table}"):
            return proposing.suggest(self._database, self._gate, self._name(table), used_by)

    def upkeep(
        self,
        *,
        keep: timedelta | None = None,
        grace: timedelta | None = None,
        max_deleted: float | None = None,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> UpkeepReport:
        """Compact, expire snapshots older than `keep`, and delete files unused for `grace`.

        What is not given comes from the lake's stored options, and else is 30 days, 1 day and 0.2.
        Wrong statistics are mended, and the stamps of expired snapshots stay in the history.
        """
        return upkeep.upkeep(
            self._database,
            self._gate,
            keep=keep,
            grace=grace,
            max_deleted=max_deleted,
            author=author,
            message=message,
            metadata=metadata,
        )

    def _under(
        self, rules: RulesOf, snapshot: int | datetime | None, selection: Selection
    ) -> Callable[[Rulebook], list[Entry]]:
        """The checks to run, given the rulebook of that snapshot."""
        require_choice("rules", rules, RulesOf)
        if rules == "then" or snapshot is None:
            return selection
        today = selection(inspection.read_book(self._database))
        return lambda then: carried_back(today, then.namespace)

    def _resolve(self, snapshot: int | datetime | None) -> int | None:
        return None if snapshot is None else snapshots.resolve(self._database, snapshot)

    def _run(self, step: rule_changes.Step, purpose: str, options: CommitOptions) -> Commit:
        return loading.run(self._database, self._gate, options, [step], purpose)

    def _name(self, table: TableLike) -> TableName:
        return TableName.parse(table, self._database.config.schema)

    def _selection(self, table: TableLike | None) -> Selection:
        return Selection(None if table is None else self._name(table))

    def _at(self, snapshot: int | datetime | None) -> Database:
        if snapshot is None:
            return self._database
        snapshot_id = snapshots.resolve(self._database, snapshot)
        deletion_vectors.warn_if_unreliable(self._database, snapshot_id)
        return self._database.at(snapshot_id)


def slice_of(table: TableName | None, partition: Partition) -> Slice:
    if table is None:
        raise ConfigError("A partition is a slice of one table. Give `table` too.")

    def predicate(session: Session) -> str:
        require_reading_slice(table, partition, inspection.read_book(session.database).namespace)
        columns = describe(session, session.table(table))
        return writing.partition_predicate(session, table, columns, partition)

    return Slice(table, predicate)
