"""The transaction that a user's `with` block holds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Unpack

import duckdb

from dagster_lakechecks.catalog import statistics
from dagster_lakechecks.catalog.database import Parameters
from dagster_lakechecks.gate import relations
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.passage import Passage, open_passage
from dagster_lakechecks.gate.steps import rule_changes
from dagster_lakechecks.gate.steps.statement import Statement
from dagster_lakechecks.gate.steps.write import staged
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableLike
from dagster_lakechecks.model.options import CommitOptions, WriteArguments
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.rule import Rule


class Transaction:
    """Writes that pass one gate and make one snapshot. Get one from `Lake.transaction`."""

    def __init__(self, gate: Gate, passage: Passage, batches: ExitStack) -> None:
        self._gate, self._passage, self._batches = gate, passage, batches
        self._commit: Commit | None = None

    @property
    def commit(self) -> Commit:
        """The outcome, once the `with` block has ended."""
        if self._commit is None:
            raise ConfigError("The transaction has not committed. Read this after its block.")
        return self._commit

    def write(self, table: TableLike, source: object, **options: Unpack[WriteArguments]) -> None:
        """Like `Lake.write`. A `Query` sees the transaction's earlier writes."""
        write = self._gate.write_step(table, source, options)
        if write.options.fail_fast:
            raise ConfigError(
                "fail_fast is for Lake.write. In a transaction a later step may still mend the row."
            )
        if not write.is_query:
            write = self._batches.enter_context(staged(self._gate, write))
        self._passage.run(write, f"load {write.table}")

    def sql(self, sql: str, parameters: Parameters = None) -> duckdb.DuckDBPyRelation:
        """Run one statement, and give its result.

        After a statement that changes a definition, every check in the lake runs.
        """
        self._passage.run(statement := Statement(sql, parameters), "run the statement")
        connection, namespace = self._gate.database.cursor(), self._passage.summary.book.namespace
        return relations.for_reading(connection, connection.from_arrow(statement.rows), namespace)

    def add_checks(self, table: TableLike, checks: Sequence[Rule] | Rule) -> None:
        """Add or change rules. They gate this transaction's writes too."""
        self._passage.run(rule_changes.add(self._gate.name(table), checks), "add the checks")

    def drop_checks(self, names: str | Sequence[str]) -> None:
        self._passage.run(rule_changes.drop(names), "drop the checks")


@contextmanager
def open_transaction(gate: Gate, options: CommitOptions) -> Iterator[Transaction]:
    statistics.mend_for_sql(gate.database)
    with ExitStack() as batches, open_passage(gate, options, "run a transaction") as passage:
        transaction = Transaction(gate, passage, batches)
        yield transaction
        transaction._commit = passage.finish()
