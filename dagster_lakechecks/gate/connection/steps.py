"""A gated connection's statements as steps, which may have to run a second time."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog.database import Session, unique_name
from dagster_lakechecks.gate.effects import Effect, Summary
from dagster_lakechecks.gate.steps.statement import Execution
from dagster_lakechecks.gate.variables import call_among
from dagster_lakechecks.model.errors import QueryFailed
from dagster_lakechecks.sql import outline
from dagster_lakechecks.sql.commands import Command
from dagster_lakechecks.sql.quoting import identifier

NOT_REPEATED = (
    "A check raised an error, which ends DuckDB's transaction, and the block's statements did not "
    "write the same rows a second time. Fix the check that raises, for example with TRY_CAST."
)
_NOT_IN_PLAIN_VALUES = {"select", "from", "default", "returning", "on"}


@dataclass(frozen=True, eq=False)
class Arguments:
    """What Python gives a statement."""

    parameters: Any = None
    variables: Mapping[str, Any] | None = None
    many: bool = False

    @property
    def are_large(self) -> bool:
        return self.many or bool(self.variables)

    def run(
        self, connection: duckdb.DuckDBPyConnection, command: Command, is_temporary: bool
    ) -> pa.Table:
        variables = self.variables or {}
        if self.many and not is_temporary and (parts := _plain_insert(command)):
            return _insert_at_once(connection, command, *parts, self.parameters)
        method = connection.executemany if self.many else connection.execute
        return call_among(variables, method, command.sql, self.parameters).to_arrow_table()


class Repeatable:
    """It holds large arguments weakly, so that a loop over frames does not keep them all."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = weakref.ref(arguments)
        self._kept = None if arguments.are_large else arguments

    @property
    def arguments(self) -> Arguments:
        if (arguments := self._arguments()) is None:
            raise QueryFailed(f"{NOT_REPEATED} Nothing was written.")
        return arguments


class Registration(Repeatable):
    def __call__(self, session: Session, so_far: Summary) -> list[Effect]:
        for name, rows in (self.arguments.variables or {}).items():
            session.connection.register(name, rows)
        return []


class StatementStep(Repeatable):
    def __init__(self, command: Command, arguments: Arguments, is_temporary: bool) -> None:
        super().__init__(arguments)
        self._command, self._is_temporary = command, is_temporary
        self.rows: pa.Table | None = None
        self.error: duckdb.Error | None = None

    def __call__(self, session: Session, so_far: Summary) -> list[Effect]:
        command, arguments, is_first = self._command, self.arguments, self.rows is None
        had_failed, self.error = self.error is not None, None
        self.rows, effects = Execution(
            session,
            so_far,
            command,
            lambda: arguments.run(session.connection, command, self._is_temporary),
            self._is_temporary,
            lambda: self._tolerating(session),
        ).run()
        if not is_first and had_failed != (self.error is not None):
            raise QueryFailed(f"{NOT_REPEATED} Nothing was written.")
        return effects

    @contextmanager
    def _tolerating(self, session: Session) -> Iterator[None]:
        """DuckDB's transaction survives a wrong name, and scripts count on that."""
        try:
            yield
        except duckdb.Error as error:
            self.error = error
            with suppress(duckdb.Error):
                session.execute("SELECT 1")
                return
            raise


def _plain_insert(command: Command) -> tuple[str, str] | None:
    """The listed columns and the values of an INSERT whose rows don't depend on each other."""
    rest = command.outline.rest
    values = outline.after(rest, "values")
    listed = rest[: len(rest) - len(values) - 1]
    is_plain = (
        outline.starts(command.tokens, "insert into")
        and values
        and [token.word for token in listed if not token.depth] in ([], ["(", ")"])
        and _NOT_IN_PLAIN_VALUES.isdisjoint(token.word for token in rest)
    )
    return (outline.text(listed[1:-1]), outline.text(values)) if is_plain else None


def _insert_at_once(
    connection: duckdb.DuckDBPyConnection,
    command: Command,
    columns: str,
    values: str,
    rows: Sequence[Any],
) -> pa.Table:
    """DuckLake would write a file for each row."""
    table, gathered = ".".join(map(identifier, command.target)), unique_name("rows")
    connection.execute(
        f"CREATE TEMP TABLE {gathered} AS FROM {table} SELECT {columns or '*'} LIMIT 0"
    )
    connection.executemany(f"INSERT INTO {gathered} VALUES {values}", rows)
    listed = f"({columns})" if columns else ""
    count = connection.execute(f"INSERT INTO {table} {listed} FROM {gathered}").to_arrow_table()
    connection.execute(f"DROP TABLE {gathered}")
    return count
