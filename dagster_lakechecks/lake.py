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
from dagster_lakechecks.catalog import catalog_copy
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
    """A DuckLake whose writes pass through its checks.

    Give exactly one of `path` and `catalog`. A lake that does not exist is created. Use it in a
    `with` block, or call `close`.

    The methods take a table as "orders", "shop.orders", or ("shop", "orders") if a name holds a
    dot. They take a snapshot as its id or as a `datetime`, which is in UTC if it has no zone.

    Args:
        path: A local folder, which holds a SQLite catalog and the data files.
        catalog: A `Postgres`, or what follows `ducklake:` in an ATTACH, such as "sqlite:file".
        data_path: With `catalog`, a folder or URL for the data files. By default it is the one
            stored in the catalog. A new PostgreSQL lake needs it.
        s3: An `S3`, with the credentials for an `s3://` data path.
        secrets: Credentials for any store, as the parameters of DuckDB's CREATE SECRET by a name
            of your choice: `{"files": {"type": "gcs", "key_id": …, "secret": …}}`.
        extensions: More of DuckDB's extensions to load, such as `["spatial"]`. Those that the
            paths and secrets need are loaded without it.
        alias: The name under which the lake is attached, as in `lake.main.orders`.
        schema: The schema of tables that name none.
        read_only: Refuse every write. A missing lake then raises `LakeNotFound`.
        attach_options: Options of DuckLake's ATTACH, such as `{"ENCRYPTED": True}`.
        settings: DuckDB's settings, such as `{"memory_limit": "2GB"}`.
        lock_timeout: Seconds to wait for another writer, before raising `LockTimeout`.
        locking: "lake" admits one load at a time. "table" lets unrelated loads run side by side,
            and needs PostgreSQL.
        severities: "error" or "warn" by a check's name, in place of its stored severity.
        sample: How many failing rows a result shows. 0 also keeps values out of all messages.
        strict: Warnings reject too, in every load.
        require_checks: Reject every load of a table to which no check applies.
        require_metadata: What each commit must give: "author", "message", or keys of `metadata`.
        keep_failures: A folder or URL for the failing rows of rejected loads.
        keep_rejected: A folder or URL for whole rejected batches, which `resend` can load later.
        allow_waivers: Whether a load may `waive` a check.
        check_timeout: Seconds for each check. After that it is `errored`, and so may reject.
        force_full: Evaluate each check on the whole table, and trust no earlier stamp.
        digest: Stamp a digest of each written table, for `verify`. Each load then reads it whole.
        checks_schema: The schema of the checks' views, if it is not `checks`. The lake remembers
            it from the first commit on, so other clients need not be told.

    Example:
        lake = Lake("lake", keep_rejected="rejected")
        orders = pa.table({"id": [1, 2], "amount": [20, 35]})
        checks = [rules.unique("id"), rules.accepted_range("amount", min=0, name="positive")]
        lake.write("orders", orders, checks=checks)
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
        """Release the lake. Relations and connections that it returned stay usable.

        Example:
            lake.close()
        """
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
        """Write rows to a table, and commit them if they pass the gate.

        The table is created if it is missing. Every check that reads it runs before the commit.

        Args:
            table: The table.
            source: The rows: a pyarrow, pandas or Polars frame, an Arrow stream, an iterable of
                those, a DuckDB relation, or a `Query`. Columns are matched by name.
            author, message: Who commits, and why. They are recorded on the commit.
            metadata: More to record on it, as a mapping from text to text.
            dry_run: Run the whole gate, and then roll back.
            waive: Checks that may fail in this load, as a mapping from name to reason. Their
                failures become warnings, and the stamp keeps the reasons.
            **options: Those of the next two lists.

        What is written:
            mode: "replace" (the default), "append" or "merge".
            key: For a merge, the column or columns by which rows are matched.
            sequence_by: For a merge, the column or columns that order a key's rows. The latest row
                wins, and none overwrites a newer stored row.
            delete_when: For a merge, a SQL condition. A row that meets it deletes its key.
            partition: The slice that the batch belongs to, as a mapping from a column or a SQL
                expression to a value, a list of values or a `Window`; or a list of such mappings.
                Rows outside it are refused, and a replace clears only this slice.
            load_id: For an append. If this id has been loaded into the table, nothing is written.
            on_schema_change: "add" (the default) adds new columns. "refuse" allows no change.
                "follow" also drops columns and changes their types.
            contract: The table's exact columns, as a mapping from name to SQL type.
            not_null: Columns to make NOT NULL.
            partition_by: How DuckLake divides the files: columns, or such as "month(day)".
            description, column_descriptions: Comments on the table, and on its columns by name.

        How it is judged:
            checks: Rules to store with this load. They gate it, and later loads too.
            origin: A name for whoever declares `checks`. Its stored rules that `checks` no longer
                lists are dropped. With no origin, no rule is dropped.
            action: In place of each rule's own: "flag" commits whatever fails, and "reject" rejects
                on any failure.
            scope: "table" counts all failing rows, and "load" only this load's. The default is
                "load" with a `partition`, and else "table".
            strict: Warnings reject.
            require_checks: Reject the load if no check applies to the table.
            fail_fast: Stop reading the source at the first row that is sure to reject the load.
            max_quarantine: Reject the load if more than this is quarantined: a count of rows, or a
                share of the batch. The default is 0.5.
            business_date: The day that the load is for, which `rules.deadline` reads.

        Raises:
            ChecksFailed: The gate rejected the load. The lake is unchanged.
            InvalidData: The batch does not fit the table. The lake is unchanged.

        Example:
            changes = pa.table({"id": [2, 3], "amount": [40, 15]})
            commit = lake.write("orders", changes, mode="merge", key="id", author="Ann")
            assert commit.report.status == "passed"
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
        """Open a `with` block whose writes are committed together, or not at all.

        The checks run once, when the block ends, and may raise `ChecksFailed`. The block holds the
        lake's lock, so keep slow work outside it. See `Transaction` for its methods.

        Args:
            author, message, metadata, action, dry_run, waive: As for `write`.

        Example:
            with lake.transaction(message="Add an order, and total again") as tx:
                tx.write("orders", pa.table({"id": [3], "amount": [5]}), mode="append")
                tx.write("revenue", Query("SELECT sum(amount) AS total FROM orders"))
            assert tx.commit.report.status == "passed"
        """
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
        """Open a DuckDB connection whose `with` block is one gated transaction.

        When the block ends, the checks run on what its SQL changed. It then commits, or raises
        `ChecksFailed`. The lake's lock is held from the first write on. Afterwards the connection's
        `outcome` is the `Commit`.

        Args:
            author, message, metadata, action, dry_run, waive: As for `write`.

        Example:
            with lake.gated_connection(author="Ann") as con:
                con.execute("DELETE FROM orders WHERE id = 2; INSERT INTO orders VALUES (2, 40)")
            assert con.outcome.report.status == "passed"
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

        Rows that a later load has superseded are not retried.

        Args:
            table: The table that the rows were meant for.
            fix: A SQL expression for each column to correct.
            where: A SQL condition that picks the rows. By default all are retried.
            key, sequence_by: Merge the rows, as `write` does. With no key they are appended.
            author, message, metadata: As for `write`.

        Example:
            lake.set_policy("positive", action="quarantine")
            lake.write("orders", pa.table({"id": [3, 4], "amount": [9, -5]}), mode="append")
            lake.retry_quarantined("orders", fix={"amount": "abs(amount)"})
            assert lake.sql("FROM orders WHERE id = 4").fetchall() == [(4, 5)]
        """
        step = retry(name := self._gate.name(table), fix or {}, where, key, sequence_by)
        purpose = f"retry the quarantined rows of {name}"
        options = CommitOptions(author, message, metadata or {}, is_repeat=True)
        return self._gate.run([step], purpose, options)

    def rejections(self, table: TableLike | None = None) -> list[Rejection]:
        """List the rejected loads that the lake's `keep_rejected` holds, newest first.

        Args:
            table: Only the loads of this table.

        Example:
            with contextlib.suppress(ChecksFailed):
                lake.write("orders", pa.table({"id": [3], "amount": [-5]}), mode="append")
            assert lake.rejections("orders")[0].stopped_by == ["positive"]
        """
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
        """Send a kept rejection through the gate again, with the options that it had.

        It can be committed only once, and is refused where it would undo a newer load.

        Args:
            id: The `id` of one of `rejections()`, or an error's `rejection_id`.
            fix: A SQL expression for each column to correct. Where several tables of the load have
                the column, name it as "orders.amount".
            checks: The load's rules from `rules.python`, whose code was not kept.
            waive, author, message, metadata, dry_run: As for `write`.

        Example:
            try:
                lake.write("orders", pa.table({"id": [3], "amount": [-5]}), mode="append")
            except ChecksFailed as error:
                lake.resend(error.rejection_id, fix={"amount": "abs(amount)"})
            assert lake.sql("FROM orders WHERE id = 3").fetchall() == [(3, 5)]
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
        """Store rules on a table or a view, replacing the checks of the same names.

        It commits even if the present rows fail them, so look at the commit's report.

        Args:
            table: The table or view, which must exist.
            checks: A rule, or a list of rules.
            author, message, metadata: As for `write`.

        Example:
            commit = lake.add_checks("orders", rules.accepted_range("amount", max=30, name="small"))
            assert commit.report["small"].n_fail == 1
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
        """Remove checks from the lake.

        Args:
            names: A check's name, or a list of names.
            author, message, metadata: As for `write`.

        Example:
            lake.drop_checks("positive", message="Refunds are negative")
        """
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
        """Store how a check is judged. It works for another client's view too.

        The change outlasts loads that declare the rule, until the declared policy itself changes or
        `add_checks` stores the rule again.

        Args:
            name: The check's name.
            author, message, metadata: As for `write`.
            **policy: Any of `severity`, `action`, `warn_above`, `error_above`, `reason`,
                `dimension` and `sample`; see `help(rules)`. A new severity brings its default
                action, unless the rule quarantines.

        Example:
            lake.set_policy("positive", severity="warn")
            refund = pa.table({"id": [3], "amount": [-5]})
            assert lake.write("orders", refund, mode="append").report.status == "warned"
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
        """Rename a table, with its rules, quarantine, load ids and seal.

        Args:
            table: The table.
            to: Its new name, in the same schema.
            author, message, metadata: As for `write`.

        Raises:
            ConfigError: The name is taken, or a view or a rule that reads the table can't follow.

        Example:
            lake.rename_table("orders", "sales")
            assert "sales__id__unique" in lake.run_checks("sales")
        """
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
        """Rename a column in its table, in the rules that name it, and in the quarantine.

        Args:
            table: The table.
            column: The column's present name.
            to: Its new name.
            author, message, metadata: As for `write`.

        Raises:
            ConfigError: The name is taken, or a view or a rule that reads the column can't follow.

        Example:
            lake.rename_column("orders", "amount", "net")
            assert lake.run_checks()["positive"].label == "net is at least 0"
        """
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
        """Drop a table, with its rules, quarantine, load ids and seal. Its history stays.

        Args:
            table: The table.
            author, message, metadata: As for `write`.

        Raises:
            ConfigError: A view, or another table's rule, reads it.

        Example:
            lake.drop_table("orders")
            assert lake.list_checks() == []
        """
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
        """Make the catalog refuse any client's change to a table that has not passed the gate.

        The seal also covers the table's checks, and other tables whose loads they can reject. It
        needs a SQLite or a PostgreSQL catalog.

        Args:
            table: The table.
            author, message, metadata: As for `write`.

        Example:
            lake.seal("orders")
            try:
                lake.connection().execute("DELETE FROM orders")
            except duckdb.TransactionException as error:
                assert "The table main.orders is sealed" in str(error)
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
        """Let any client write a sealed table again.

        Args:
            table: The table.
            author, message, metadata: As for `write`.

        Example:
            lake.seal("orders")
            lake.unseal("orders", message="For a repair by hand")
        """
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
        """List the stored checks, without running them.

        Args:
            table: Only the checks that this table owns, or that read it.
            snapshot: List those that were in force then.
            left_behind: Only those whose table is gone, or that read one that is.

        Example:
            names = {check.name for check in lake.list_checks("orders")}
            assert names == {"orders__id__unique", "positive"}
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
        """Evaluate checks afresh and in full. It writes nothing, and a failure raises no error.

        Args:
            table: Only the checks that this table owns, or that read it.
            names: Only the checks of these names, whatever their table.
            snapshot: Check the data as it was then.
            rules: With `snapshot`, whether to use the rules of "then" or of "today".
            partition: Count only the failures in this slice of `table`. It is given as for `write`.

        Example:
            report = lake.run_checks("orders")
            assert (report.status, report["positive"].n_fail) == ("passed", 0)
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
        """Return all the rows that fail a check, as a DuckDB relation.

        Args:
            name: The check's name.
            snapshot, rules: As for `run_checks`.

        Example:
            lake.write("orders", pa.table({"id": [3], "amount": [-5]}), action="flag")
            assert lake.failing_rows("positive").fetchall() == [(3, -5)]
        """
        with self._database.translating_errors(f"read the failing rows of {name}"):
            select = self._under(rules, snapshot, Selection(names=[name]))
            return relations.failing_rows(self._gate.at(snapshot), select)

    def sql(
        self, query: str, parameters: Parameters = None, *, snapshot: int | datetime | None = None
    ) -> duckdb.DuckDBPyRelation:
        """Read the lake with SQL. To change rows with SQL, use `gated_connection`.

        Args:
            query: One SELECT.
            parameters: A list for its `?` markers, or a mapping for its `$name` markers.
            snapshot: Read the lake as it was then.

        Example:
            assert lake.sql("SELECT id FROM orders WHERE amount > ?", [30]).fetchall() == [(2,)]
        """
        with self._database.translating_errors("run the query"):
            return relations.query(self._gate.at(snapshot), query, parameters)

    def connection(self) -> duckdb.DuckDBPyConnection:
        """Open a plain DuckDB connection to the lake. Its writes are not checked.

        Example:
            with lake.connection() as con:
                con.execute("UPDATE orders SET amount = -1")
            assert lake.history()[0].outcome == "ungated"
        """
        with self._database.translating_errors("connect"):
            catalog_copy.warn_of_kept_connection(self._database.config)
            return self._database.user_connection()

    def history(
        self, table: TableLike | None = None, *, limit: int | None = None
    ) -> list[HistoryEntry]:
        """List the commits of every client, newest first. A rejected load makes no commit.

        Args:
            table: Only those that wrote this table, checked it, or changed its checks.
            limit: The most entries to return.

        Example:
            (last,) = lake.history("orders", limit=1)
            assert (last.outcome, last.rows) == ("passed", 2)
        """
        if limit is not None:
            require_count("limit", limit)
        with self._database.translating_errors("read the history"):
            return history.history(self._gate, self._selection(table).table, limit)

    def results(self, table: TableLike | None = None) -> duckdb.DuckDBPyRelation:
        """Return each check's result at each gated commit, oldest first, expired commits too.

        Args:
            table: Only the checks that this table owns.

        Returns:
            A DuckDB relation with the columns `snapshot_id`, `time`, `table_schema`, `table_name`,
            `check_name`, `status`, `severity`, `action`, `scope`, `n_fail`, `n_new`, `n_checked`,
            `n_quarantined`, `value`, `author`, `run_id`, `partitions`, `expired` and `waiver`. They
            mean what they do in a `CheckResult`, or in an entry of `history`.

        Example:
            trend = lake.results("orders").filter("check_name = 'positive'")
            assert trend.select("status, n_fail").fetchall() == [("passed", 0)]
        """
        with self._database.translating_errors("read the results"):
            rows = results.results(self._gate, self._selection(table).table)
            return relations.of_rows(self._gate, rows)

    def report(self, out: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page about the lake's checks, for a data owner.

        It shows what fails, each rule with its trend, quarantined rows and ungated commits. It goes
        by the stamps and says where they are stale. Rows appear only as far as `sample` allows.

        Args:
            out: The file to write, which ends in `.html`.

        Example:
            lake.report("checks.html")
        """
        from dagster_lakechecks.reporting.page import save_report  # no load pays for Jinja

        with self._database.translating_errors("write the report"):
            save_report(self._gate, out)

    def rule_history(self, name: str, *, progress: Progress = quietly) -> list[RuleVersion]:
        """List each version of a check, oldest first.

        Args:
            name: The check's name. It may have been dropped since.
            progress: Called with the number of steps done, and the most that there can be.

        Example:
            lake.set_policy("positive", severity="warn", author="Ann")
            versions = [(each.change, each.author) for each in lake.rule_history("positive")]
            assert versions == [("added", None), ("changed", "Ann")]
        """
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
        """Find the commit since which a check has failed without a break. None if it passes.

        Args:
            name: The check's name.
            snapshot: Search back from then, not from now.
            rules: Judge each snapshot by the rule of "then", or by that of "today".
            progress: As for `rule_history`.

        Example:
            lake.write("orders", pa.table({"id": [3], "amount": [-5]}), action="flag", author="Ann")
            assert lake.first_failure("positive").commit.author == "Ann"
        """
        require_choice("rules", rules, RulesOf)
        with self._database.translating_errors(f"trace the failure of {name}"):
            start = None if snapshot is None else self._database.metadata.resolve(snapshot)
            return onset.Search(self._gate, name, rules).back_from(start, progress)

    def verify(
        self, table: TableLike | None = None, *, since: int = 0, progress: Progress = quietly
    ) -> Verification:
        """Confirm each commit's stamp, by running its checks again on that snapshot's files.

        That is one full scan for each check and commit, so narrow it on a large lake.

        Args:
            table: Only the commits and checks that concern this table.
            since: The id of the first snapshot to verify.
            progress: As for `rule_history`.

        Example:
            assert lake.verify("orders").status == "verified"
        """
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
        """Put back the rows and columns that a table had at a snapshot.

        It is a new load that replaces the table, so the history stays and today's rules judge it.

        Args:
            table: The table. One that was dropped is created again.
            snapshot: An id, a time, or "last_passed": the latest gated commit at which the whole
                table had no failure worse than a warning.
            action, author, message, metadata, dry_run: As for `write`.

        Example:
            lake.connection().execute("UPDATE orders SET amount = -1")
            assert lake.restore("orders", "last_passed").report.status == "passed"
        """
        options = CommitOptions(author, message, metadata or {}, action, dry_run)
        with self._database.translating_errors(f"restore {table}"):
            to = None if snapshot == "last_passed" else self._database.metadata.resolve(snapshot)
            return restoring.restore(self._gate, options, self._gate.name(table), to)

    def suggest(self, table: TableLike, used_by: Readers = ()) -> list[Suggestion]:
        """Propose rules from how the lake's views, and your queries, read a table. None is stored.

        Args:
            table: The table.
            used_by: More queries that read it, each as SQL or a `Query`: a list, or a mapping by
                name. In a mapping, a reader may also be a list of the columns that it uses.

        Example:
            suggestions = lake.suggest("orders", {"shares": "SELECT 100 / amount FROM orders"})
            lake.add_checks("orders", [each.rule for each in suggestions if each.n_fail == 0])
        """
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
        """Compact files, expire old snapshots and rejections, and delete unused files.

        It also repairs wrong statistics. The stamps of expired snapshots stay in the history. Each
        limit that is not given is taken from the lake's stored DuckLake options, if it has one.

        Args:
            keep: How long snapshots and kept rejections stay. By default 30 days.
            grace: How long a file must be unused before it is deleted. By default 1 day. Keep it
                longer than your longest query.
            max_deleted: The share of deleted rows at which a file is rewritten. By default 0.2.
            author, message, metadata: As for `write`.

        Example:
            assert lake.upkeep(keep=timedelta(days=90)).snapshots_expired == 0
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
    """A `Lake` for a gate that is open already. Closing either closes both."""
    lake = Lake.__new__(Lake)
    lake._gate = gate
    return lake
