"""dbt's transactions on one connection, each as a block of a gated connection."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import duckdb
from duckdb import StatementType

from dagster_lakechecks.catalog.attach import metadata_database
from dagster_lakechecks.dbt import runtime
from dagster_lakechecks.dbt.node import NodeCaller
from dagster_lakechecks.gate.connection.block import Block
from dagster_lakechecks.gate.connection.face import GatedConnection
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.sql.commands import Command

_ENDING_IN_COMMIT = ("table", "view", "incremental", "seed", "snapshot", "external")
_ONE_DATABASE = "One transaction can't write both the lake and another database."
_STAGED = "__dbt_tmp"


class Transactions:
    """Outside a transaction, each script that changes the lake is a gated commit of its own."""

    def __init__(
        self, gate: Gate, options: CommitOptions, node: NodeCaller, raw: duckdb.DuckDBPyConnection
    ) -> None:
        self._gate, self._node, self._raw = replace(gate, caller=node), node, raw
        self._options = options
        self._turn = ExitStack()
        self._is_begun = self._is_elsewhere = self._has_built = False
        self._why_over: str | None = None
        self.block = self._new_block()

    def run(self, script: str, parameters: Any) -> Any:
        """Gives what the last statement's rows can be fetched from."""
        result, commands = GatedConnection(self.block), list(Command.all_in(script))
        try:
            for command in commands:
                result = self._run(command, parameters if command is commands[-1] else None)
        except BaseException:
            if not self._is_begun:
                self.roll_back()
            raise
        if not (self._is_begun or self._node.is_compiling):
            self._commit()
        return result

    def roll_back(self) -> None:
        if self._node.is_compiling:
            return  # an error in a macro of another node
        if self._has_built:  # dbt goes on after some errors, and would report success
            self._why_over = "Its transaction was rolled back after an error."
        if self.block.holds_lock:
            self._node.rolled_back()
        if self._is_elsewhere:
            self._raw.rollback()
        self._end()

    def interrupt(self) -> None:
        self._why_over = "The run was cancelled."
        self._raw.interrupt()

    def close(self) -> None:
        self.block.close()
        self._turn.close()
        self._raw.close()

    def _run(self, command: Command, parameters: Any) -> Any:
        if command.type == StatementType.TRANSACTION:
            self._control(command.outline.verb)
        elif not self.block.changes_lake(command):
            if self._is_elsewhere and not command.is_query:
                return self._run_elsewhere(command, parameters)
            return GatedConnection(self.block).execute(command.sql, parameters)
        elif self._node.is_compiling:
            raise ConfigError("A macro can't write while the gate compiles a test.")
        elif self._is_staging(command):
            temporary = f"CREATE TEMP {command.sql[len(command.tokens[0].source) :]}"
            return GatedConnection(self.block).execute(temporary, parameters)
        elif self._goes_elsewhere(command):
            return self._run_elsewhere(command, parameters)
        else:
            self._before_write(command)
            return GatedConnection(self.block).execute(command.sql, parameters)
        return GatedConnection(self.block)

    def _control(self, verb: str) -> None:
        if self._node.is_compiling:
            return
        if verb in ("commit", "end"):
            self._require_not_over()
            self._commit()
        elif verb in ("rollback", "abort"):
            self.roll_back()
        elif not self._is_begun:
            self._is_begun = True
            if self._node.table and not self.block.holds_lock:  # what it reads must not go stale
                self._take_lock()

    def _before_write(self, command: Command) -> None:
        if self._is_elsewhere:
            raise ConfigError(_ONE_DATABASE)
        if not self._node.has_landed and self._is_of_node(command):
            if self._config["materialized"] in _ENDING_IN_COMMIT:
                self._is_begun = True
                runtime.expect_commit()
            self._has_built = True
        if not self.block.holds_lock:
            self._take_lock()
        self._require_not_over()

    def _take_lock(self) -> None:
        self._turn.close()  # a block lets go of the lock when its first statement fails
        self._turn.enter_context(self._node.build.turn())
        try:
            self._require_not_over()
            self.block.forget_reads()
            self.block.begin()
        except BaseException:
            self._end()
            raise

    def _commit(self) -> None:
        if self._is_elsewhere:
            self._raw.commit()
        if not self.block.holds_lock:
            self._is_begun = self._is_elsewhere = False
            self._turn.close()
            return
        with self._node.watching():
            try:
                commit = self.block.finish()
            except BaseException:
                self.roll_back()
                raise
        self._end()
        self._node.landed(commit)

    def _end(self) -> None:
        self.block.close()
        self._turn.close()
        self._is_begun = self._is_elsewhere = self._has_built = False
        self.block = self._new_block()

    def _new_block(self) -> Block:
        return Block(self._gate, self._node.commit_options(self._options), self._raw)

    def _require_not_over(self) -> None:
        if self._why_over:
            raise ConfigError(f"Nothing of {self._node.id or 'this'} was written. {self._why_over}")

    @property
    def _config(self) -> Mapping[str, Any]:
        config: Mapping[str, Any] = self._node.build.nodes[str(self._node.id)]["config"]
        return config

    def _is_of_node(self, command: Command) -> bool:
        if not ((table := self._node.table) and command.target):
            return False
        return fold(command.target[-1]) in (fold(table.name), fold(table.name) + _STAGED)

    def _is_staging(self, command: Command) -> bool:
        """The batch of an incremental model in Python, which dbt would keep in a plain table."""
        table, is_bare = self._node.table, len(command.target) == 1
        if not (table and is_bare and command.query_of_new_table):
            return False
        return fold(command.target[0]).startswith(fold(table.name) + _STAGED)

    def _goes_elsewhere(self, command: Command) -> bool:
        """In doubt a statement goes to the gate, which refuses what is not the lake's."""
        config = self._gate.database.config
        own = {fold(config.alias), fold(metadata_database(config))}
        ((attached, searched),) = self._raw.execute(
            "SELECT list(database_name), current_database() || current_setting('search_path') "
            "FROM duckdb_databases()"
        ).fetchall()
        if len(command.target) > 1 and (first := fold(command.target[0])) in map(fold, attached):
            return first not in own
        return bool(command.target) and not any(name in fold(searched) for name in own)

    def _run_elsewhere(self, command: Command, parameters: Any) -> Any:
        self.block.admit(command.sql)
        if self.block.holds_lock:
            raise ConfigError(_ONE_DATABASE)
        if self._node.id and not self._node.table:
            self._node.build.warn_once(f"{self._node.id} is not in the lake, so it is not gated.")
        if self._is_begun and not self._is_elsewhere:
            self._raw.begin()
            self._is_elsewhere = True
        return self._raw.execute(command.sql, parameters)
