"""The parts of DuckDB's planner that are turned off, because they give wrong rows or crash."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.sql.quoting import literal

_UNSOUND_OPTIMIZERS = (
    # It trusts a table's overall bounds, which any client can spoil and which have no history.
    "statistics_propagation",
    # `row_number() … = 1` over an order that is NULL loses the row's other values.
    "top_n_window_elimination",
)
_FILE_SKIPPING = ("filter_pushdown", "join_filter_pushdown")
_SIGN_OF_WIDENED_KEY = "Can't convert TableFilterType (BLOOM_FILTER)"

# The setting belongs to the instance. Threads share that, and so do all Lakes of one DuckDB file.
_changing = threading.RLock()


def make_sound(connection: duckdb.DuckDBPyConnection, config: LakeConfig) -> None:
    _disable(connection, *_UNSOUND_OPTIMIZERS)
    # Above this size a join on two inequalities is an IEJoin, whose outer form ends the process.
    if "merge_join_threshold" not in map(str.lower, config.settings):
        connection.execute(f"SET GLOBAL merge_join_threshold = {2**63 - 1}")


def read_no_bounds(connection: duckdb.DuckDBPyConnection) -> None:
    """Ordering joins reads a column's bounds as its type, which fails once that is widened."""
    _disable(connection, "join_order")


def skip_no_file(connection: duckdb.DuckDBPyConnection) -> None:
    """From now on, no query of the instance is answered from the catalog's statistics."""
    _disable(connection, *_FILE_SKIPPING)


@contextmanager
def skipping_no_file(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """The same for a while. Other threads' queries are slower meanwhile, and no less right."""
    with _changing:
        before = _disable(connection, *_FILE_SKIPPING)
        try:
            yield
        finally:
            connection.execute(f"SET GLOBAL disabled_optimizers = {literal(','.join(before))}")


def works_around(connection: duckdb.DuckDBPyConnection, error: BaseException) -> bool:
    """Turn off the optimizer that caused the error. True if there was one, and it was on.

    A join's filter fails on a file that was written before its key's type was widened. That
    optimizer is too useful to turn off before it has failed.
    """
    cause = "join_filter_pushdown"
    return _SIGN_OF_WIDENED_KEY in str(error) and cause not in _disable(connection, cause)


def _disable(connection: duckdb.DuckDBPyConnection, *names: str) -> list[str]:
    """Gives those that were off before."""
    with _changing:
        ((listed,),) = connection.execute(
            "SELECT current_setting('disabled_optimizers')"
        ).fetchall()
        before = list(filter(None, listed.split(",")))
        connection.execute(
            f"SET GLOBAL disabled_optimizers = {literal(','.join([*before, *names]))}"
        )
    return before
