"""The writers' lock on a PostgreSQL catalog: advisory locks in a transaction of their own.

Behind a pooler each open transaction pins one of a few connections, and a holder needs more of
them as it works. So there, one writer holds the lock at a time, and only those with one of two
seats wait in the server's queue. The others poll for a seat, and pin nothing in between.
"""

import hashlib
import random
import re
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import duckdb

from dagster_lakechecks.catalog.locks import Claim, Lock
from dagster_lakechecks.catalog.postgres_settings import OVERRIDE_IN_TRANSACTION
from dagster_lakechecks.model.errors import LakeUnavailable
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import literal

_FIRST_TRY_SECONDS = 0.5
_MOST_SECONDS_BETWEEN_POLLS = 0.2
_CANCELLATIONS = 20
# Each connection of ours gives a name as it starts. A pooler gives its own, or sets ours later.
_NAME = "SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client'"
_SETTINGS = {
    "statement_timeout": 0,
    # A machine that vanishes closes no socket. These free its lock in a minute, not in hours.
    "tcp_keepalives_idle": 30,
    "tcp_keepalives_interval": 10,
    "tcp_keepalives_count": 3,
}


class PostgresLock(Lock):
    """A claim shares the lake's key, and takes one per table. Else the lake's is exclusive."""

    def __init__(
        self,
        cursor: duckdb.DuckDBPyConnection,
        database: str,
        server: str,
        schema: str,
        application_name: str,
        timeout: float,
    ) -> None:
        super().__init__(f"{server}/{fold(schema)}", timeout)
        self._cursor = cursor.cursor()
        self._aside = cursor
        """For questions while the other connection waits."""
        self._database = database
        self._schema = fold(schema)
        self._name = re.split("[^ -~]", application_name)[0][:63]
        """As much of it as the server leaves unchanged."""
        self._wanted: list[tuple[int, bool]] = []
        """Each key, and whether it may be shared."""
        self._queued: Future[None] | None = None
        self._server_pid = 0
        self._is_pooled = False

    def confirm(self) -> None:
        with suppress(duckdb.Error):
            self._execute("SELECT 1")
            return
        raise LakeUnavailable(
            "The connection that held the lake's lock was lost, so the load was rolled back and "
            "nothing was written. Run it again."
        )

    def _acquire(self, holder: str, claim: Claim | None, seconds: float) -> bool:
        until = time.monotonic() + seconds
        if not self._wanted and self._try_first(holder, claim, seconds):
            return True
        while self._queued is None:
            if time.monotonic() >= until:
                return False
            if self._is_pooled:  # before the first poll too, or a busy writer would win each seat
                time.sleep(random.uniform(0, _MOST_SECONDS_BETWEEN_POLLS))
            self._cursor.execute("BEGIN")
            query = f"SELECT pg_backend_pid(), {self._may_queue()} AS may_queue"
            ((self._server_pid, may_queue),) = self._ask(self._cursor, query)
            if may_queue:
                self._queued = self._queue(holder)
            else:
                self._roll_back()
        if not wait([self._queued], until - time.monotonic()).done:
            return False
        self._queued.result()
        return True

    def _try_first(self, holder: str, claim: Claim | None, seconds: float) -> bool:
        self._cursor.execute("BEGIN")
        names = self._ask(self._cursor, _NAME)
        self._is_pooled = not any(name.startswith(self._name) for (name,) in names)
        if self._is_pooled:
            claim, seconds = None, 0
        self._wanted = [(self._key(), claim is not None)]
        if claim is not None:
            # One order for all writers, so that they can't deadlock.
            self._wanted += sorted(
                (self._key(*table.folded), table not in claim.writes)
                for table in claim.writes | claim.reads
            )
        with suppress(duckdb.Error):  # any error but a timeout comes again in the queue
            self._request(holder, max(int(min(seconds, _FIRST_TRY_SECONDS) * 1000), 1))
            return True
        self._roll_back()
        return False

    def _may_queue(self) -> str:
        """SQL that takes a seat where one is needed. The holder keeps its own."""
        seats = (f"pg_try_advisory_xact_lock({self._key(f'seat {n}')})" for n in (1, 2))
        return " OR ".join(seats) if self._is_pooled else "true"

    def _queue(self, holder: str) -> Future[None]:
        """Wait in a thread, so that notices cost no place in the queue and signals get through."""
        queued: Future[None] = Future()

        def request() -> None:
            try:
                self._request(holder, milliseconds=0)
                queued.set_result(None)
            except Exception as error:
                queued.set_exception(error)

        threading.Thread(target=request, daemon=True).start()
        return queued

    def _request(self, holder: str, milliseconds: int) -> None:
        shown = holder.replace("\\", "/").replace("\0", "")
        settings = {**_SETTINGS, "application_name": shown, "lock_timeout": milliseconds}
        statements = [f"SET LOCAL {name} = {literal(value)}" for name, value in settings.items()]
        statements.append(OVERRIDE_IN_TRANSACTION)
        statements += [
            f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({key})"
            for key, shared in self._wanted
        ]
        if milliseconds and self._is_pooled:
            statements.append(f"SELECT {self._may_queue()}")
        self._execute("; ".join(statements))

    def _release(self) -> None:
        queued, self._queued, self._wanted = self._queued, None, []
        if queued is None:
            self._roll_back()
            return
        for _ in range(_CANCELLATIONS):  # one that arrives before the request is lost
            if queued.done():
                break
            with suppress(duckdb.Error):
                self._ask(self._aside, f"SELECT pg_cancel_backend({self._server_pid:d})")
            wait([queued], 0.1)
        queued.add_done_callback(lambda _: self._roll_back())

    def _roll_back(self) -> None:
        with suppress(duckdb.Error):
            self._cursor.execute("ROLLBACK")

    def _holder(self) -> str:
        wanted = ", ".join(f"({key}, {literal(shared)})" for key, shared in self._wanted)
        query = (
            "SELECT DISTINCT application_name FROM pg_locks JOIN pg_stat_activity USING (pid) "
            f"JOIN (VALUES {wanted}) wanted (key, shared) "
            "ON key = (classid::bigint << 32 | objid::bigint) "
            "WHERE locktype = 'advisory' AND granted AND datname = current_database() "
            "AND (mode = 'ExclusiveLock' OR NOT shared) ORDER BY 1"
        )
        return " and ".join(name for (name,) in self._ask(self._aside, query)) or "another writer"

    def _ask(self, cursor: duckdb.DuckDBPyConnection, query: str) -> list[tuple[Any, ...]]:
        return cursor.execute("FROM postgres_query(?, ?)", [self._database, query]).fetchall()

    def _execute(self, sql: str) -> None:
        self._cursor.execute("CALL postgres_execute(?, ?)", [self._database, sql])

    def _key(self, *table: str) -> int:
        digest = hashlib.sha256(repr(("lakechecks", self._schema, *table)).encode()).digest()
        return int.from_bytes(digest[:8]) >> 1
