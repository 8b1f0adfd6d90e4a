"""The settings of a PostgreSQL server that would break a load, and how they are overridden.

DuckLake opens a connection of its own for each transaction, and `postgres_execute` in that same
transaction runs on another. So they can be overridden there only by options at connecting, which a
pooler refuses or drops.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

import duckdb

from dagster_lakechecks.model.errors import ConfigError

log = logging.getLogger(__name__)

_BACKSLASHES = "standard_conforming_strings"
_NEEDED = {
    _BACKSLASHES: "on",
    "idle_in_transaction_session_timeout": "0",
    "transaction_timeout": "0",  # since version 17
}
_ROWS = ", ".join(f"('{name}', '{value}')" for name, value in _NEEDED.items())
_UNFIT = f"FROM (VALUES {_ROWS}) needed (name, value) WHERE current_setting(name, true) != value"

OVERRIDE_IN_TRANSACTION = f"SELECT set_config(name, value, true) {_UNFIT}"
"""For a transaction of our own. It also stops a timer that is running."""


def override(
    root: duckdb.DuckDBPyConnection,
    database: str,
    attach_with: Callable[[str], None],
    *,
    warn: bool,
) -> None:
    """Attach again with libpq's `options`, if the server that `database` is on needs any."""

    def find_unfit() -> dict[str, str]:
        query = f"SELECT name, current_setting(name, true) AS setting {_UNFIT}"
        return dict(root.execute("FROM postgres_query(?, ?)", [database, query]).fetchall())

    if not (unfit := find_unfit()):
        return
    left = None
    with suppress(duckdb.Error):
        attach_with(" ".join(f"-c{name}={_NEEDED[name]}" for name in unfit))
        left = find_unfit()
    if left is None:  # a pooler has refused the options
        attach_with("")
        left = unfit
    if _BACKSLASHES in left:
        raise ConfigError(
            f"The server has {_BACKSLASHES} off, which changes text that DuckLake stores. "
            f"{_remedy(_BACKSLASHES)}"
        )
    for name in left if warn else ():
        log.warning(
            "A load that outlasts the server's %s of %s will fail. %s",
            *(name, left[name], _remedy(name)),
        )


def _remedy(name: str) -> str:
    return (
        "A pooler keeps it from being overridden, or the connection's own options set it. Run "
        f"`ALTER ROLE … SET {name}={_NEEDED[name]}` for the lake's user, or change those options."
    )
