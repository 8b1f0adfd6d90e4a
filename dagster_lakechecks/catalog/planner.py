"""The parts of DuckDB's planner that are turned off, because they give wrong rows or crash."""

from __future__ import annotations

import duckdb

from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.quoting import literal

_UNSOUND_OPTIMIZERS = (
    # It trusts a table's overall bounds, which any client can spoil and which have no history.
    "statistics_propagation",
    # `row_number() … = 1` over an order that is NULL loses the row's other values.
    "top_n_window_elimination",
)


def make_sound(connection: duckdb.DuckDBPyConnection, config: LakeConfig) -> None:
    disable_optimizers(connection, *_UNSOUND_OPTIMIZERS)
    # Above this size a join on two inequalities is an IEJoin, whose outer form ends the process.
    if "merge_join_threshold" not in map(str.lower, config.settings):
        connection.execute(f"SET GLOBAL merge_join_threshold = {2**63 - 1}")


def disable_optimizers(connection: duckdb.DuckDBPyConnection, *names: str) -> None:
    """Add to those that are off. It holds for every connection of the instance."""
    listed = f"concat_ws(',', current_setting('disabled_optimizers'), {literal(','.join(names))})"
    connection.execute(f"SET GLOBAL disabled_optimizers = {listed}")
