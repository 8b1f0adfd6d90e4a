"""The hooks that dbt-duckdb calls."""

import logging
import threading
from typing import Any

import duckdb
from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.adapters.events.logging import AdapterLogger

from dagster_lakechecks.dbt import runtime
from dagster_lakechecks.dbt.build import Build
from dagster_lakechecks.dbt.cursor import GatedCursor
from dagster_lakechecks.dbt.node import NodeCaller
from dagster_lakechecks.dbt.profile import MODULE, read_target
from dagster_lakechecks.dbt.transactions import Transactions
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.sql.quoting import identifier


class _ToDbt(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        AdapterLogger("Lakechecks").warning("{}", record.getMessage())


_HANDLER = _ToDbt(logging.WARNING)


class Plugin(BasePlugin):
    """Each model, seed and snapshot is checked before dbt's commit. In profiles.yml:

    plugins:
      - module: dagster_lakechecks.dbt
    """

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        assert self.creds
        self._target = read_target(self.creds)
        self._settings = list(self.creds.settings or ())
        self._build: Build | None = None
        self._starting = threading.Lock()
        logging.getLogger("dagster_lakechecks").addHandler(_HANDLER)

    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        """The gate attaches the lake with its own options, and dbt's attach then does nothing."""
        if self._target.is_path:
            conn.execute("ATTACH ':memory:' AS _lakechecks_start; USE _lakechecks_start")
            conn.execute(f"DETACH {identifier(self._target.lake.alias)}")
        self._gate = Gate.open(self._target.lake, host=conn)

    def modify_cursor(self, cursor: Any) -> GatedCursor:
        if type(cursor) is not duckdb.DuckDBPyConnection:
            raise ConfigError(f"List {MODULE} before other plugins that wrap dbt's cursor.")
        with self._starting:  # a process may run dbt more than once
            if self._build is None or self._build.id != runtime.invocation_id():
                self._build = Build(self._target.lake.alias)
        caller = NodeCaller(self._build, runtime.running_node())
        transactions = Transactions(self._gate, self._target.commit, caller, cursor)
        return GatedCursor(transactions, self._settings)
