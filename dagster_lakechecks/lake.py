"""`Lake`: the gate and the checks, for scripts, notebooks and tests."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import MISSING, replace
from datetime import datetime, timedelta
from typing import Any, Concatenate, Literal, ParamSpec, Self, Unpack, get_type_hints

import duckdb

from dagster_lakechecks.audit import history, onset, rejections, results, rule_history, verification
from dagster_lakechecks.audit.findings import Verification
from dagster_lakechecks.audit.history import HistoryEntry
from dagster_lakechecks.audit.onset import Onset
from dagster_lakechecks.audit.past import RulesOf, carried_back
from dagster_lakechecks.audit.rule_history import RuleVersion
from dagster_lakechecks.audit.timeline import Progress, quietly
from dagster_lakechecks.catalog.database import Database, Parameters
from dagster_lakechecks.gate import relations
from dagster_lakechecks.gate.connection.face import GatedConnection, open_connection
from dagster_lakechecks.gate.gate import Gate, LakeOptions
from dagster_lakechecks.gate.selection import Selection, Slice
from dagster_lakechecks.gate.steps import renaming, rule_changes, sealing
from dagster_lakechecks.gate.steps.write import retry
from dagster_lakechecks.gate.transaction import Transaction, open_transaction
from dagster_lakechecks.maintenance import resending, restoring, upkeep
from dagster_lakechecks.maintenance.upkeep import UpkeepReport
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableLike
from dagster_lakechecks.model.options import CommitOptions, Override, WriteArguments, as_rules
from dagster_lakechecks.model.rejection import Rejection
from dagster_lakechecks.model.result import Commit, Report
from dagster_lakechecks.model.rule import Check, Rule
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import as_names, require_choice, require_count
from dagster_lakechecks.rulebook.book import Entry, Rulebook, with_severities
from dagster_lakechecks.rulebook.renaming import is_left_behind
from dagster_lakechecks.suggesting import proposing
from dagster_lakechecks.suggesting.proposing import Readers, Suggestion

P = ParamSpec("P")


def _taking(
    declared: Callable[P, LakeOptions],
) -> Callable[[Callable[[Any, LakeOptions], None]], Callable[Concatenate[Any, P], None]]:
    """Give a constructor the options' own signature, for `help()` and for type checkers."""
    parameters, hints = inspect.signature(declared).parameters, get_type_hints(declared)
    shown = [
        parameters[f.name].replace(
            annotation=hints[f.name], default=None if f.default is MISSING else f.default
        )
        for f in LakeOptions.for_users()
    ]
    signature = inspect.Signature([inspect.Parameter("self", shown[0].kind), *shown])

    def decorate(method: Callable[[Any, LakeOptions], None]) -> Callable[Concatenate[Any, P], None]:
        def __init__(self: Any, /, *path: P.args, **options: P.kwargs) -> None:
            try:
                signature.bind(self, *path, **options)
            except TypeError as error:
                raise TypeError(f"{method.__qualname__}() {error}") from None
            method(self, declared(*path, **options))

        __init__.__signature__, __init__.__qualname__ = signature, method.__qualname__  # type: ignore[attr-defined]
        return __init__

    return decorate


@typed
class Lake:
    """A DuckLake whose writes pass through its checks. docs/configuration.md has the options.

    Give `path`, a folder for an embedded lake, or `catalog`, what follows `ducklake:` in an ATTACH.
    """

    @_taking(LakeOptions)
    def __init__(self, options: LakeOptions) -> None:
        self._gate = Gate.open(options)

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
        waive: Mapping[str, str] | None = None,
        **options: Unpack[WriteArguments],
    ) -> Commit:
        """Write rows through the gate, or raise `ChecksFailed` and leave the lake as it was.

        docs/writing.md and docs/gate.md describe the sources and the options.
        """
        gate = self._gate
        given = CommitOptions(author, message, metadata or {}, dry_run=dry_run, waive=waive or {})
        with gate.caller.watching():
            write = gate.write_step(table, source, options)
            commit = gate.load([write], gate.caller.commit_options(given))
        gate.caller.landed(commit)
        return commit

    def transaction(
        self,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        action: Override | None = None,
        dry_run: bool = False,
        waive: Mapping[str, str] | None = None,
    ) -> AbstractContextManager[Transaction]:
        """Several writes, one gate and one snapshot. The block holds the lake's lock."""
        options = CommitOptions(author, message, metadata or {}, action, dry_run, waive=waive or {})
        return open_transaction(self._gate, options)

    def gated_connection(
        self,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        action: Override | None = None,
        dry_run: bool = False,
        waive: Mapping[str, str] | None = None,
    ) -> AbstractContextManager[GatedConnection]:
        """A DuckDB connection whose block is one gated transaction. See docs/sql.md.

        The checks run when the block ends, which commits or raises `ChecksFailed`. The lake's lock
        is held from the first write on.
        """
        options = CommitOptions(author, message, metadata or {}, action, dry_run, waive=waive or {})
        return open_connection(self._gate, options)

    def retry_quarantined(
        self,
        table: TableLike,
        *,
        fix: Mapping[str, str] | None = None,
        where: str | None = None,
        key: str | Sequence[str] = (),
        sequence_by: str | Sequence[str] = (),
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Send quarantined rows through the gate again. Those that still fail go back.

        `fix` gives a SQL expression for each column to correct, and `where` a SQL filter. The rows
        are appended, or merged if there is a `key`; with `sequence_by`, none overwrites a newer
        row. Those that a later load has superseded are not retried.
        """
        step = retry(name := self._gate.name(table), fix or {}, where, key, sequence_by)
        purpose = f"retry the quarantined rows of {name}"
        options = CommitOptions(author, message, metadata or {}, is_repeat=True)
        return self._gate.run([step], purpose, options)

    def rejections(self, table: TableLike | None = None) -> list[Rejection]:
        """The rejected loads that `keep_rejected` holds, all or a table's, newest first."""
        with self._database.translating_errors("list the rejections"):
            return rejections.rejections(self._gate, self._selection(table).table)

    def resend(
        self,
        id: str,
        *,
        fix: Mapping[str, str] | None = None,
        waive: Mapping[str, str] | None = None,
        checks: Sequence[Rule] | Rule = (),
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> Commit:
        """Send a kept rejection through the gate again. It can land only once.

        `fix` gives a SQL expression for each column to correct, and `checks` the load's rules in
        Python, whose code is not kept. See docs/rejected.md.
        """
        gate = self._gate
        given = CommitOptions(author, message, metadata or {}, dry_run=dry_run, waive=waive or {})
        with gate.caller.watching(), self._database.translating_errors(f"resend {id}"):
            options = gate.caller.commit_options(given)
            commit = resending.resend(gate, id, fix or {}, as_rules(checks), options)
        gate.caller.landed(commit)
        return commit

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
        step = rule_changes.add(self._gate.name(table), checks)
        return self._gate.run([step], "add checks", CommitOptions(author, message, metadata or {}))

    def drop_checks(
        self,
        names: str | Sequence[str],
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        step = rule_changes.drop(names)
        return self._gate.run([step], "drop checks", CommitOptions(author, message, metadata or {}))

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
        options = CommitOptions(author, message, metadata or {})
        return self._gate.run([step], "set a policy", options)

    def rename_table(
        self,
        table: TableLike,
        to: TableLike,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Rename a table, with its rules, quarantine, load ids and seal. See docs/renaming.md."""
        options = CommitOptions(author, message, metadata or {})
        return renaming.rename_table(self._gate, self._gate.name(table), to, options)

    def rename_column(
        self,
        table: TableLike,
        column: str,
        to: str,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Rename a column in a table, in the rules that name it, and in its quarantine."""
        options = CommitOptions(author, message, metadata or {})
        return renaming.rename_column(self._gate, self._gate.name(table), column, to, options)

    def drop_table(
        self,
        table: TableLike,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Drop a table, with its rules, quarantine, load ids and seal."""
        options = CommitOptions(author, message, metadata or {})
        return renaming.drop_table(self._gate, self._gate.name(table), options)

    def seal(
        self,
        table: TableLike,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Make the catalog refuse every commit to a table that has not passed the gate.

        That holds for its rules too, and for the tables whose changes they guard. It needs a
        SQLite or a PostgreSQL catalog. See docs/seals.md.
        """
        name = self._gate.name(table)
        options = CommitOptions(author, message, metadata or {}, seals={name: True})
        return self._gate.run([sealing.require_known(name)], f"seal {name}", options)

    def unseal(
        self,
        table: TableLike,
        *,
        author: str | None = None,
        message: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Commit:
        """Let any client write a sealed table again."""
        name = self._gate.name(table)
        options = CommitOptions(author, message, metadata or {}, seals={name: False})
        return self._gate.run([sealing.require_known(name)], f"unseal {name}", options)

    def list_checks(
        self,
        table: TableLike | None = None,
        *,
        snapshot: int | datetime | None = None,
        left_behind: bool = False,
    ) -> list[Check]:
        """All checks, or those that a table owns or that read it.

        With `left_behind`, only those whose table is gone, or that read one that is.
        """
        with self._database.translating_errors("list the checks"):
            entries = self._selection(table)(book := self._gate.at(snapshot).book())
        entries = [entry for entry in entries if not left_behind or is_left_behind(book, entry)]
        return [e.describe() for e in with_severities(entries, self._gate.options.severities)]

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
        within = None
        if partition is not None:
            if selection.table is None:
                raise ConfigError("A partition is a slice of one table. Give `table` too.")
            within = Slice(selection.table, partition)
        with self._database.translating_errors("run the checks"):
            select = self._under(rules, snapshot, selection)
            return self._gate.at(snapshot).run_checks(select, within)

    def failing_rows(
        self, name: str, *, snapshot: int | datetime | None = None, rules: RulesOf = "then"
    ) -> duckdb.DuckDBPyRelation:
        """The rows that a check's view returns."""
        with self._database.translating_errors(f"read the failing rows of {name}"):
            select = self._under(rules, snapshot, Selection(names=[name]))
            return relations.failing_rows(self._gate.at(snapshot), select)

    def sql(
        self, query: str, parameters: Parameters = None, *, snapshot: int | datetime | None = None
    ) -> duckdb.DuckDBPyRelation:
        """A SELECT over the lake. To change rows with SQL, use `gated_connection`."""
        with self._database.translating_errors("run the query"):
            return relations.query(self._gate.at(snapshot), query, parameters)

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
            return history.history(self._gate, self._selection(table).table, limit)

    def results(self, table: TableLike | None = None) -> duckdb.DuckDBPyRelation:
        """One row for each check and gated commit, oldest first, archived commits too.

        With `table`, only the checks that it owns. The columns are `snapshot_id`, `time`,
        `table_schema`, `table_name`, `check_name`, `status`, `severity`, `action`, `scope`,
        `n_fail`, `n_new`, `n_checked`, `n_quarantined`, `value`, `author`, `run_id`, `partitions`,
        `expired` and `waiver`.
        """
        with self._database.translating_errors("read the results"):
            rows = results.results(self._gate, self._selection(table).table)
            return relations.of_rows(self._gate, rows)

    def report(self, out: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page for a data owner to `out`, a `.html` file.

        It shows what fails, each rule with its trend, quarantined rows and ungated commits. It goes
        by the stamps and says where they are stale. Rows appear only as far as `sample` allows.
        """
        from dagster_lakechecks.reporting.page import save_report  # no load pays for Jinja

        with self._database.translating_errors("write the report"):
            save_report(self._gate, out)

    def rule_history(self, name: str, *, progress: Progress = quietly) -> list[RuleVersion]:
        """Each version of a check, oldest first. It may have been dropped since."""
        with self._database.translating_errors(f"read the history of {name}"):
            return rule_history.rule_history(self._gate, name, progress)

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
            start = None if snapshot is None else self._database.metadata.resolve(snapshot)
            return onset.Search(self._gate, name, rules).back_from(start, progress)

    def verify(
        self, table: TableLike | None = None, *, since: int = 0, progress: Progress = quietly
    ) -> Verification:
        """Hold each stamp, from the snapshot `since` on, against its snapshot's rules and data."""
        require_count("since", since)
        with self._database.translating_errors("verify the lake"):
            name = self._selection(table).table
            return verification.verify(self._gate, name, since, progress)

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
            to = None if snapshot == "last_passed" else self._database.metadata.resolve(snapshot)
            return restoring.restore(self._gate, options, self._gate.name(table), to)

    def suggest(self, table: TableLike, used_by: Readers = ()) -> list[Suggestion]:
        """Propose rules from how the lake's views, and the queries `used_by`, read a table."""
        with self._database.translating_errors(f"suggest rules for {table}"):
            return proposing.suggest(self._gate, self._gate.name(table), used_by)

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
        """Compact, expire snapshots and rejections older than `keep`, and delete unused files.

        A file goes once it has been unused for `grace`. What is not given comes from the lake's
        stored options, and else is 30 days, 1 day and 0.2. Wrong statistics are mended, and the
        stamps of expired snapshots stay in the history.
        """
        options = CommitOptions(author, message, metadata or {}, is_housekeeping=True)
        return upkeep.upkeep(self._gate, options, keep, grace, max_deleted)

    @property
    def _database(self) -> Database:
        return self._gate.database

    def _under(
        self, rules: RulesOf, snapshot: int | datetime | None, selection: Selection
    ) -> Callable[[Rulebook], list[Entry]]:
        """The checks to run, given the rulebook of that snapshot."""
        require_choice("rules", rules, RulesOf)
        if rules == "then" or snapshot is None:
            return selection
        today = selection(self._gate.book())
        return lambda then: carried_back(today, then.namespace)

    def _selection(self, table: TableLike | None) -> Selection:
        return Selection(None if table is None else self._gate.name(table))


def lake_over(gate: Gate) -> Lake:
    """For the ways in that open a gate themselves. Closing the one closes the other."""
    lake = Lake.__new__(Lake)
    lake._gate = gate
    return lake
