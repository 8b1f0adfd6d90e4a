"""The transaction that a user's `with` block holds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Unpack

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog import statistics
from dagster_lakechecks.catalog.database import Parameters, Session
from dagster_lakechecks.catalog.tables import list_temporaries
from dagster_lakechecks.gate import relations
from dagster_lakechecks.gate.connection.conclusion import same_rows_or_none
from dagster_lakechecks.gate.effects import Effect, Summary
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.passage import Passage, open_passage
from dagster_lakechecks.gate.steps import rule_changes
from dagster_lakechecks.gate.steps.statement import Execution, not_the_lakes, require_as_declared
from dagster_lakechecks.gate.steps.write import staged
from dagster_lakechecks.model.errors import ConfigError, QueryFailed
from dagster_lakechecks.model.names import TableLike
from dagster_lakechecks.model.options import CommitOptions, WriteArguments
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.source import detached
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.commands import Command


class Transaction:
    """Writes that pass the gate together and make one snapshot. Get one from `Lake.transaction`.

    The checks run when the `with` block ends. An exception that leaves the block rolls back all
    of it.

    Example:
        with lake.transaction() as tx:
            tx.write("orders", pa.table({"id": [3], "amount": [-5]}), mode="append")
            tx.sql("UPDATE orders SET amount = abs(amount)")
        assert tx.commit.report.status == "passed"
    """

    def __init__(self, gate: Gate, passage: Passage, batches: ExitStack) -> None:
        self._gate, self._passage, self._batches = gate, passage, batches
        self._commit: Commit | None = None
        self._reads_files = False

    @property
    def commit(self) -> Commit:
        """The `Commit`, once the `with` block has ended."""
        if self._commit is None:
            raise ConfigError("The transaction has not committed. Read this after its block.")
        return self._commit

    def write(self, table: TableLike, source: object, **options: Unpack[WriteArguments]) -> None:
        """Write rows to a table, as part of the transaction.

        Args:
            table, source: As for `Lake.write`. A `Query` sees the transaction's earlier writes.
            **options: Those of `Lake.write`, except `fail_fast`.

        Example:
            with lake.transaction() as tx:
                tx.write("orders", pa.table({"id": [1], "amount": [25]}), mode="merge", key="id")
        """
        write = self._gate.write_step(table, source, options)
        if options.get("fail_fast"):
            raise ConfigError(
                "fail_fast is for Lake.write. In a transaction a later step may still fix the row."
            )
        if not write.is_query:
            write = replace(write, options=replace(write.options, fail_fast=False))
            write = self._batches.enter_context(staged(self._gate, write))
        self._passage.run(write, f"load {write.table}")

    def sql(self, sql: str, parameters: Parameters = None) -> duckdb.DuckDBPyRelation:
        """Run one statement in the transaction, and return its result.

        Args:
            sql: A query, or a change of rows or of a definition. Scripts, settings and temporary
                tables are refused; `Lake.gated_connection` is for those.
            parameters: A list for its `?` markers, or a mapping for its `$name` markers.

        Example:
            with lake.transaction() as tx:
                tx.sql("DELETE FROM orders WHERE id = ?", [2])
                assert tx.sql("SELECT count(*) FROM orders").fetchone() == (1,)
        """
        self._passage.run(statement := _Statement(sql, parameters), "run the statement")
        connection, namespace = self._gate.database.cursor(), self._passage.summary.book.namespace
        self._reads_files |= side_effects.may_read_outside(sql, namespace)
        return relations.for_reading(connection.from_arrow(statement.rows), namespace)

    def add_checks(self, table: TableLike, checks: Sequence[Rule] | Rule) -> None:
        """Store rules in the same commit. They gate this transaction's writes too.

        Args:
            table, checks: As for `Lake.add_checks`.

        Example:
            with lake.transaction() as tx:
                tx.sql("UPDATE orders SET amount = 0 WHERE amount IS NULL")
                tx.add_checks("orders", rules.not_null("amount"))
        """
        self._passage.run(rule_changes.add(self._gate.name(table), checks), "add the checks")

    def drop_checks(self, names: str | Sequence[str]) -> None:
        """Remove checks in the same commit.

        Args:
            names: A check's name, or a list of names.

        Example:
            with lake.transaction() as tx:
                tx.drop_checks("positive")
                tx.sql("INSERT INTO orders VALUES (3, -5)")
        """
        self._passage.run(rule_changes.drop(names), "drop the checks")


@contextmanager
def open_transaction(gate: Gate, options: CommitOptions) -> Iterator[Transaction]:
    statistics.repair_for_sql(gate.database)
    options = gate.caller.commit_options(options)
    with (
        gate.caller.watching(),
        ExitStack() as batches,
        open_passage(gate, options, "run a transaction") as passage,
    ):
        transaction = Transaction(gate, passage, batches)
        yield transaction
        last = same_rows_or_none() if transaction._reads_files else []
        transaction._commit = passage.finish(require_as_declared, *last)
    gate.caller.landed(transaction.commit)


class _Statement:
    """A step that must show the same rows if it is run again."""

    def __init__(self, sql: str, parameters: Parameters) -> None:
        self._command = _require_one_statement(sql)
        self._parameters = detached(parameters)  # the caller may reuse its list or dict
        self.rows: pa.Table | None = None

    def __call__(self, session: Session, so_far: Summary) -> list[Effect]:
        def execute() -> pa.Table:
            return session.connection.execute(self._command.sql, self._parameters).to_arrow_table()

        rows, effects = Execution(session, so_far, self._command, execute).run()
        if self._command.changes_definitions and (own := list_temporaries(session.connection)):
            raise ConfigError(
                f"The temporary {own[0].name!r} could stand in for a table of the lake inside a "
                "check. Use a CTE, a table in the lake, or lake.gated_connection()."
            )
        if self.rows is not None and not _same_rows(self.rows, rows):
            raise QueryFailed(
                "A check raised an error, so the transaction had to be written again, and one of "
                "its statements then gave other rows than it had shown. Nothing was written. "
                "Fix the check that raises, for example with TRY_CAST."
            )
        self.rows = rows
        return effects


def _require_one_statement(sql: str) -> Command:
    try:
        found = list(Command.all_in(sql))
    except (duckdb.Error, TypeError) as error:
        raise QueryFailed(f"DuckDB can't read the statement: {error}") from None
    if len(found) != 1:
        raise ConfigError(
            f"tx.sql takes one statement, and this is {len(found)}. Call it for each, or run the "
            "script through lake.gated_connection()."
        )
    (command,) = found
    if not (command.is_query or command.changes_rows or command.changes_definitions):
        if command.type in (duckdb.StatementType.CREATE, duckdb.StatementType.DROP):
            raise not_the_lakes()
        raise ConfigError(
            f"tx.sql refuses a {command.type.name} statement, which could bypass the gate. "
            "The `with` block begins and ends the transaction; settings go to Lake(settings=…)."
        )
    return command


def _same_rows(first: pa.Table, second: pa.Table) -> bool:
    if first.equals(second):
        return True
    return Counter(map(repr, first.to_pylist())) == Counter(map(repr, second.to_pylist()))
