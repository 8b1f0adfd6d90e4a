"""What a user holds: stand-ins for DuckDB's connection and relations, which can't be extended."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation, Expression

from dagster_lakechecks.catalog.database import unique_name
from dagster_lakechecks.gate.connection.block import Block
from dagster_lakechecks.gate.connection.steps import Arguments
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.relations import StandIn, for_duckdb, unwrapped
from dagster_lakechecks.gate.variables import callers_variables
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.source import detached
from dagster_lakechecks.sql.commands import Command
from dagster_lakechecks.sql.quoting import identifier

_FETCHING_A_PART = {"fetchone", "fetchmany", "fetch_df_chunk"}
_STREAMING = {
    *_FETCHING_A_PART,
    *("arrow", "to_arrow_reader", "fetch_arrow_reader", "fetch_record_batch", "__arrow_c_stream__"),
}
FETCHING = {
    *_STREAMING,
    *("fetchall", "fetchnumpy", "df", "fetchdf", "fetch_df", "pl", "tf", "torch"),
    *("to_arrow_table", "fetch_arrow_table"),
}
_SIGNS_OF_PYTHONS_ROWS = ("pandas_scan(", "arrow_scan", "ColumnDataCollection")


@contextmanager
def open_connection(gate: Gate, options: CommitOptions) -> Iterator[GatedConnection]:
    with gate.database.translating_errors("connect"):
        block = Block(gate, gate.caller.commit_options(options))
    with gate.caller.watching():
        try:
            yield GatedConnection(block)
            with block.turn:
                block.outcome = block.finish()
        finally:
            block.close()
    gate.caller.landed(block.outcome)


class GatedConnection:
    """A DuckDB connection whose `with` block is one gated load. See `Lake.gated_connection`.

    It has the methods of `duckdb.DuckDBPyConnection`, and `outcome`. The differences:

    - Only the end of the block commits; COMMIT does not. To abandon the block, raise an exception.
    - Cursors share the transaction, and results are read whole into memory.
    - Temporary tables and registered frames are dropped before the checks run.
    - Other attached databases are read-only. CHECKPOINT and DuckLake's maintenance are refused.

    Example:
        new = pa.table({"id": [3], "amount": [5]})
        with lake.gated_connection() as con:
            con.execute("INSERT INTO orders FROM new")
        assert con.outcome.writes[0].rows == 1
    """

    def __init__(self, block: Block) -> None:
        self._block = block
        self._result: DuckDBPyRelation | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return DuckDBPyConnection  # for isinstance

    @property
    def outcome(self) -> Commit:
        """The `Commit`, once the `with` block has ended."""
        if self._block.outcome is None:
            raise ConfigError("The connection has not committed. Read this after its block.")
        return self._block.outcome

    @property
    def description(self) -> Any:
        return None if self._result is None else self._result.description

    def execute(self, query: str | duckdb.Statement, parameters: Any = None) -> Self:
        self._result = None
        self._result = self._run(query, parameters)
        return self

    def executemany(self, query: str | duckdb.Statement, parameters: Any = None) -> Self:
        self._result = None
        if not (sets := list(parameters or ())):
            raise duckdb.InvalidInputException("executemany needs at least one set of parameters.")
        self._result = self._run(query, sets, many=True)
        return self

    def sql(self, query: str | duckdb.Statement, *, alias: str = "", params: Any = None) -> Any:
        if (rows := self._run(query, params, lazily=True)) is None:
            return None
        return _GatedRelation(rows.set_alias(alias) if alias else rows, self)

    query = from_query = sql

    def table(self, table_name: str) -> Any:
        self._block.admit(f"FROM {_quoted(table_name)}")
        return _GatedRelation(self._block.connection.table(table_name), self, _quoted(table_name))

    def view(self, view_name: str) -> Any:
        return self.sql(f"FROM {_quoted(view_name)}")

    def table_function(self, name: str, parameters: Any = None) -> Any:
        markers = ", ".join("?" * len(parameters or ()))
        return self.sql(f"FROM {identifier(name)}({markers})", params=parameters)

    def append(self, table_name: str, df: Any, *, by_name: bool = False) -> Self:
        return self._run_on(f"INSERT INTO {_quoted(table_name)}{' BY NAME' * by_name}", df)

    def register(self, view_name: str, python_object: Any) -> Self:
        self._block.register(view_name, unwrapped(python_object))
        return self

    def unregister(self, view_name: str) -> Self:
        self._block.unregister(view_name)
        return self

    def create_function(self, name: str, *arguments: Any, **named: Any) -> Self:
        self._block.create_function(name, *arguments, **named)
        return self

    def begin(self) -> Self:
        return self.execute("BEGIN")

    def commit(self) -> Self:
        """Nothing is committed before the block ends."""
        self._run("COMMIT")
        return self

    def rollback(self) -> Self:
        return self.execute("ROLLBACK")

    def checkpoint(self) -> Self:
        return self.execute("CHECKPOINT")

    def cursor(self) -> GatedConnection:
        """It shares the transaction and the temporary tables, and has its own result."""
        return GatedConnection(self._block)

    duplicate = cursor

    def close(self) -> None:
        self._result = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in FETCHING:
            return lambda *arguments, **named: self._fetch(name, *arguments, **named)
        found = getattr(self._block.connection, name)
        return self._forwarding(found) if callable(found) else found

    def _run_on(self, start: str, rows: Any) -> Self:
        """Run a statement that ends in a query of these rows."""
        name = unique_name("rows")
        self._run(f"{start} FROM {name}", variables={name: rows})
        return self

    def _run(
        self,
        query: str | duckdb.Statement,
        parameters: Any = None,
        variables: Mapping[str, Any] | None = None,
        *,
        many: bool = False,
        lazily: bool = False,
    ) -> Any:
        script = list(Command.all_in(query.query if isinstance(query, duckdb.Statement) else query))
        arguments = []
        for command in script:
            named = variables or callers_variables(token.value for token in command.tokens)
            is_last = command is script[-1]  # as in DuckDB, only that one takes parameters
            given = detached(parameters) if is_last else None
            arguments.append(Arguments(given, for_duckdb(named), many and is_last))
        return self._block.run(script, arguments, lazily)

    def _fetch(self, name: str, *arguments: Any, **named: Any) -> Any:
        if (result := self._result) is None:
            if name in ("fetchone", "fetchmany", "fetchall"):
                return None if name == "fetchone" else []
            raise duckdb.InvalidInputException("No open result set")
        with self._block.turn:
            if name not in _FETCHING_A_PART:  # else the relation would run its query again
                self._result = result.limit(0)
            return getattr(result, "df" if name == "fetch_df" else name)(*arguments, **named)

    def _forwarding(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            for value in (*arguments, *named.values()):
                for item in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(item, Expression):
                        self._block.admit(str(item))
            result = method(*arguments, **named)
            if isinstance(result, DuckDBPyRelation):
                return _GatedRelation(result, self)
            return self if isinstance(result, DuckDBPyConnection) else result

        return call


class _GatedRelation(StandIn):
    """Its methods that write become statements of the connection."""

    def __init__(
        self, relation: DuckDBPyRelation, connection: GatedConnection, table: str | None = None
    ) -> None:
        super().__init__(relation)
        self._connection, self._block, self._table = connection, connection._block, table
        self._is_being_read = False

    def insert_into(self, table_name: str) -> None:
        self._connection._run_on(f"INSERT INTO {_quoted(table_name)}", self)

    def create(self, table_name: str) -> None:
        self._connection._run_on(f"CREATE TABLE {_quoted(table_name)} AS", self)

    to_table = create

    def create_view(self, view_name: str, replace: bool = True) -> Self:
        sql = self._relation.sql_query()
        if any(sign in sql for sign in _SIGNS_OF_PYTHONS_ROWS):  # no lake can store that
            self._connection.register(view_name, self)
        else:
            verb = "CREATE OR REPLACE" if replace else "CREATE"
            self._connection.cursor().execute(f"{verb} VIEW {identifier(view_name)} AS {sql}")
        return self

    to_view = create_view

    def insert(self, values: Any) -> None:
        markers = ", ".join("?" * len(values))
        self._connection.cursor().execute(f"INSERT INTO {self._whole} VALUES ({markers})", values)

    def update(self, set: Mapping[str, Any], *, condition: Any = None) -> None:
        bound: list[Any] = []
        changes = ", ".join(f"{identifier(name)} = {_sql(v, bound)}" for name, v in set.items())
        where = "" if condition is None else f" WHERE {_sql(condition, bound)}"
        self._connection.cursor().execute(f"UPDATE {self._whole} SET {changes}{where}", bound)

    def query(self, virtual_table_name: str, sql_query: str) -> Any:
        return self._connection.register(virtual_table_name, self).sql(sql_query)

    @property
    def _whole(self) -> str:
        if self._table is None:
            raise duckdb.InvalidInputException("Only a relation from table() can be written to.")
        return self._table

    def _admit(self, sql: str) -> None:
        self._block.admit(sql)

    def _derived(self, relation: DuckDBPyRelation) -> StandIn:
        return _GatedRelation(relation, self._connection)

    def _call(self, name: str, call: Callable[[], Any]) -> Any:
        with self._block.turn:
            # Read whole, since a stream ends in silence when a cursor uses the connection.
            if name in _STREAMING and self._block.is_open and not self._is_being_read:
                self._relation.execute()
            if name in FETCHING or name == "execute":
                self._is_being_read = name in _FETCHING_A_PART or name == "execute"
            result = call()
            if name == "execute" or not isinstance(result, DuckDBPyRelation):
                self._block.note_read()
            return self if name == "execute" else result


def _quoted(name: str) -> str:
    """A dotted name, as the relation API takes it."""
    return ".".join(map(identifier, next(csv.reader([name], delimiter="."))))


def _sql(value: Any, bound: list[Any]) -> str:
    """As the relation API reads a value: text is a column's name. A constant joins `bound`."""
    if isinstance(value, Expression):
        return str(value)
    if isinstance(value, str):
        return str(duckdb.ColumnExpression(value))
    bound.append(value)
    return "?"
