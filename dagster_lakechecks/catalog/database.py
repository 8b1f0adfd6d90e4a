"""An attached lake, and the sessions that work on it."""

from __future__ import annotations

import copy
import os
import re
import tempfile
import uuid
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from dagster_lakechecks.catalog import attach, catalog_copy, extensions, planner
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.locks import Lock
from dagster_lakechecks.catalog.metadata import Metadata, lake_option
from dagster_lakechecks.catalog.paths import CatalogPaths
from dagster_lakechecks.catalog.secrets import Renewal, one_line, redact
from dagster_lakechecks.model.errors import (
    ConfigError,
    InvalidData,
    LakeChecksError,
    LakeUnavailable,
    QueryFailed,
)
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifier, literal, qualified

Parameters = Sequence[Any] | Mapping[str, Any] | None
Row = tuple[Any, ...]

OWN_SETTINGS = {"TimeZone": "UTC", "Calendar": "gregorian", "python_enable_replacements": False}
_ENVIRONMENT_ERRORS = (
    duckdb.IOException,
    duckdb.ConnectionException,
    duckdb.FatalException,
    duckdb.OutOfMemoryException,
)
_SIGNS_OF_CATALOG_QUERY = ("Failed to commit", "Failed to execute query", "Failed to prepare")
_SIGN_OF_LONG_FOLDER = re.compile(r'create directory "[^"]*=[^"]*": File name too long')
_ADVICE_ON_RETRIES = re.compile(r"Exceeded the maximum retry count.*?;\"\n", re.DOTALL)
# PgBouncer's own message does not get through DuckDB.
_SIGN_OF_FULL_POOL = "server closed the connection unexpectedly"
_ADVICE_ON_POOLS = (
    " (Behind PgBouncer, the pool may be too small. A lake's writers need 5 connections in all, "
    "and each reader one more.)"
)
SETTINGS_THAT_CHANGE_COUNTS = (
    "default_collation",
    "default_null_order",
    "default_order",
    "ieee_floating_point_ops",
    "integer_division",
    "old_implicit_casting",
)


class Storage(NamedTuple):
    data_path: str
    is_encrypted: bool


class Database:
    """A DuckDB instance with one lake attached. Threads may share it."""

    def __init__(
        self,
        config: LakeConfig,
        *,
        show_values: bool = True,
        host: duckdb.DuckDBPyConnection | None = None,
    ) -> None:
        self.config = config
        self.alias = config.alias
        self.show_values = show_values
        """False where no message may quote a row's values."""
        self.checks_schema: str | None = None
        """The option as it was given. The rulebook has the schema that is in force."""
        self.inlining_tables: set[int] = set()
        """The ids of the tables for which `inlining.renewed` has yet to turn inlining off again."""
        self.key_segments: dict[Hashable, dict[str, Any]] = {}
        """The parts of the key index that have been read, by key and by name."""
        self._renewal = Renewal(config)
        try:
            self._root: duckdb.DuckDBPyConnection | None = attach.connect(config, host)
            planner.make_sound(self._root, config)
        except (duckdb.Error, OSError) as error:
            cause = one_line(redact(str(error), config))
        else:
            return
        raise LakeUnavailable(f"The lake at {config} can't be opened: {cause}")

    def close(self) -> None:
        """Let go of the instance. It ends once no relation or connection of a user needs it."""
        self._root = None

    def shared(self) -> Database:
        """Another handle on the same instance. Closing the one leaves the other open."""
        return copy.copy(self)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A bare new connection to the instance."""
        if self._root is None:
            raise ConfigError("This Lake is closed. Open a new one.")
        self.renew()
        return self._root.cursor()

    def renew(self) -> None:
        """Refresh the private copy of a read-only catalog, and credentials that expire."""
        catalog_copy.renew(self.config)
        if self._root is not None:
            self._renewal.run_if_due(self._root)

    def user_connection(self) -> duckdb.DuckDBPyConnection:
        """A connection for a user's own SQL, with the lake and its default schema current."""
        connection = self.cursor()
        use_schema(connection, self.alias, self.config.schema)
        return connection

    @contextmanager
    def session(self) -> Iterator[Session]:
        with self.cursor() as connection:
            try:
                yield Session(self, connection)
            finally:
                # Left to `close`, a rollback that fails ends the process.
                _roll_back(connection)

    @contextmanager
    def transaction(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection after BEGIN. What the block does not commit is rolled back."""
        with self.session() as session:
            yield session.connection.execute("BEGIN")

    def new_lock(self) -> Lock:
        if self.config.read_only:
            raise ConfigError(f"The lake at {self.config} was opened with read_only=True.")
        return attach.new_lock(self.cursor(), self.config)

    def at(self, snapshot: int) -> Database:
        """The lake's tables, views and comments as of a snapshot that exists, read-only."""
        past = self._open_past(self._config_at(snapshot))
        if self.metadata.has_retyped_bounds():
            planner.read_no_bounds(past.cursor())
        return past

    @property
    def is_past(self) -> bool:
        return "SNAPSHOT_VERSION" in self.config.attach_options

    def move_to(self, snapshot: int) -> None:
        """For a lake that `at` gave. A new instance takes fifty times as long as a new attach."""
        with self.cursor() as cursor:
            cursor.execute(f"DETACH {identifier(self.alias)}")
            attach.attach_lake(cursor, self._config_at(snapshot), create=False)

    def _config_at(self, snapshot: int) -> LakeConfig:
        options = {**self.config.attach_options, "SNAPSHOT_VERSION": snapshot}
        return replace(self.config, read_only=True, attach_options=options)

    def _open_past(self, config: LakeConfig) -> Database:
        if config.backend != "duckdb":
            return Database(config, show_values=self.show_values)
        # A process can't attach a DuckDB file twice, so the past is read from a copy.
        options = attach.given_options(config)
        options.pop("META_ENCRYPTION_CIPHER", None)
        key = None
        if attach.CATALOG_KEY in options or self.storage.is_encrypted:
            # Only this process knows it, so a copy that a crash leaves behind reveals nothing.
            key = options[attach.CATALOG_KEY] = os.urandom(32).hex()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = str(Path(folder, "past.ducklake"))
            self._copy_catalog(file, key)
            config = replace(config, catalog=file, attach_options=options)
            return Database(config, show_values=self.show_values)

    def _copy_catalog(self, file: str, key: str | None) -> None:
        name, source = unique_name("past"), identifier(attach.metadata_database(self.config))
        encryption = f" (ENCRYPTION_KEY {literal(key)})" if key else ""
        with self.translating_errors("copy the catalog"), self.cursor() as cursor:
            extensions.execute(cursor, f"ATTACH {literal(file)} AS {name}{encryption}")
            try:
                cursor.execute(f"COPY FROM DATABASE {source} TO {name}")
            finally:
                cursor.execute(f"DETACH {name}")

    @property
    def metadata(self) -> Metadata:
        return Metadata(self)

    def ask(self, sql: str, parameters: Parameters = None) -> list[Row]:
        """Run a query outside any transaction."""
        with self.cursor() as cursor:
            return cursor.execute(sql, parameters).fetchall()

    def paths(self, connection: duckdb.DuckDBPyConnection) -> CatalogPaths:
        """Where the lake's files lie, as this connection sees the catalog."""
        return CatalogPaths(connection, attach.own_tables(self.config), self.storage.data_path)

    @cached_property
    def storage(self) -> Storage:
        ((folder,),) = self.ask(f"SELECT data_path FROM ducklake_settings({literal(self.alias)})")
        return Storage(folder, lake_option(self.metadata.options(), "encrypted") == "true")

    @cached_property
    def engine(self) -> str:
        """What besides the data and the rule decides a count."""
        given = {name.lower(): value for name, value in self.config.settings.items()}
        settings = [f"{n}={given[n]}" for n in SETTINGS_THAT_CHANGE_COUNTS if n in given]
        # No load may build on a count that was stamped while a table's bounds were trusted.
        return " ".join([f"duckdb {duckdb.__version__}", "bounds=ignored", *settings])

    def explain(self, error: BaseException, *, show_values: bool = True) -> str:
        """DuckDB's message with no secret, no SQL of a commit, and row values only if allowed."""
        text = redact(str(error), self.config)
        if _is_from_catalog(error):
            return _without_statements(text) + _ADVICE_ON_POOLS * (_SIGN_OF_FULL_POOL in text)
        harmless = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)
        if not (show_values and self.show_values) and not isinstance(
            error, (*harmless, *_ENVIRONMENT_ERRORS)
        ):
            return f"{type(error).__name__} (its text is withheld, because sample=0)"
        return one_line(text)[:1000]

    def works_around(self, error: BaseException) -> bool:
        """Work around the error, if possible. True if a new transaction can now succeed."""
        return self._root is not None and planner.works_around(self.cursor(), error)

    @contextmanager
    def translating_errors(self, doing: str) -> Iterator[None]:
        """Turn DuckDB's errors into ours, without chaining text that may hold secrets or values."""
        try:
            yield
        except duckdb.Error as error:
            kind: type[LakeChecksError] = QueryFailed
            message = f"Could not {doing}: {self.explain(error)}"
            if _SIGN_OF_LONG_FOLDER.search(str(error)):
                kind = InvalidData
                message = (
                    f"Could not {doing}: a value is too long for the name of a partition's folder."
                )
            elif is_outage(error) or self.works_around(error):
                kind = LakeUnavailable
            # Python keeps it as the context of ours, where error trackers would find it.
            error.args, error.__cause__, error.__context__ = (message,), None, None
            raise kind(message) from None
        except RuntimeError as error:
            # DuckDB wraps what a signal handler raises, which is how a run is cancelled.
            if str(error) == "Query interrupted" and error.__cause__:
                raise error.__cause__ from None
            raise


def is_outage(error: BaseException) -> bool:
    """Whether the catalog, the storage or the machine failed, and not the statement."""
    return (
        isinstance(error, _ENVIRONMENT_ERRORS)
        or type(error) is duckdb.Error
        or _is_from_catalog(error)
    )


def _is_from_catalog(error: BaseException) -> bool:
    kinds = (duckdb.Error, duckdb.TransactionException, duckdb.IOException)
    return type(error) in kinds and any(sign in str(error) for sign in _SIGNS_OF_CATALOG_QUERY)


def _without_statements(text: str) -> str:
    """The cause of a failed catalog query. Its SQL holds file statistics, which are row values."""
    head, _, rest = _ADVICE_ON_RETRIES.sub("", text, count=1).partition('"')
    _, found, cause = rest.rpartition('": ')
    if found:
        head = f"{head.strip()}: {cause.strip().partition(chr(10))[0] or 'the connection was lost'}"
    return " ".join(head.split())[:1000]


@contextmanager
def _stopped_on_error(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """After a signal DuckDB's threads go on with the query, and the next statement would wait."""
    try:
        yield
    except BaseException:
        connection.interrupt()
        raise


def _roll_back(connection: duckdb.DuckDBPyConnection) -> None:
    with suppress(duckdb.Error):  # there may be no transaction, or no server
        connection.interrupt()  # see _stopped_on_error
        connection.execute("ROLLBACK")


def unique_name(purpose: str) -> str:
    """A name for scratch work that can't shadow a table of the lake, and needs no quoting."""
    return f"_lakechecks_{purpose}_{uuid.uuid4().hex[:16]}"


@contextmanager
def scratch_database(database: Database, purpose: str) -> Iterator[str]:
    """A name for a table in memory, which every session can read and no rollback removes."""
    name = unique_name(purpose)
    with database.cursor() as keeper:
        keeper.execute(f"ATTACH ':memory:' AS {name}")
        try:
            yield f"{name}.main.{name}"
        finally:
            with suppress(duckdb.Error):
                keeper.execute(f"DETACH {name}")


def use_schema(connection: duckdb.DuckDBPyConnection, alias: str, schema: str) -> None:
    """Make bare names mean `schema`, and then `main`."""
    path = [f"{identifier(alias)}.{identifier(name)}" for name in dict.fromkeys([schema, "main"])]
    try:
        connection.execute(f"SET search_path = {literal(','.join(path))}")
    except duckdb.CatalogException:  # no load has made the schema yet
        connection.execute(f"SET search_path = {literal(path[-1])}")


class Session:
    """A connection of the library's own, in UTC, that no user's frame or temporary table reaches.

    Its temporary tables and variables end with it.
    """

    def __init__(self, database: Database, connection: duckdb.DuckDBPyConnection) -> None:
        self.database = database
        self.connection = connection
        self.alias = database.alias
        self.scratch = ExitStack()
        """For what must last until `rollback`, which ends each passage, committed or not."""
        self.memo = Memo()
        self._set_up()

    def _set_up(self) -> None:
        self.use_own_settings()

    def use_own_settings(self) -> None:
        settings = (f"SET SESSION {name} = {literal(v)}" for name, v in OWN_SETTINGS.items())
        self.connection.execute("; ".join(settings))

    def begin(self) -> int:
        """Start a transaction with the lake current, and give the snapshot that it sees."""
        self.database.renew()  # the wait for the lock may have been long
        self.connection.execute("BEGIN")
        use_schema(self.connection, self.alias, "main")
        return self.snapshot()

    def snapshot(self) -> int:
        return int(self.value(f"FROM {identifier(self.alias)}.current_snapshot()"))

    def rollback(self) -> None:
        _roll_back(self.connection)
        self.scratch.close()

    @contextmanager
    def users_names(self) -> Iterator[None]:
        """Let bare names mean the lake's default schema, for SQL that a user wrote."""
        use_schema(self.connection, self.alias, self.database.config.schema)
        try:
            with _stopped_on_error(self.connection):
                yield
        finally:
            with suppress(duckdb.Error):  # the statement may have aborted the transaction
                use_schema(self.connection, self.alias, "main")

    def execute(self, sql: str, parameters: Parameters = None) -> list[Row]:
        with _stopped_on_error(self.connection):
            return self.connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, parameters: Parameters = None) -> Any:
        return self.execute(sql, parameters)[0][0]

    def table(self, table: TableName) -> str:
        return qualified(self.alias, table)

    def keep(self, select: str, purpose: str, parameters: Parameters = None) -> tuple[str, int]:
        """Copy a query's rows to a temporary table. Gives its name and its row count."""
        name = f"temp.main.{unique_name(purpose)}"
        return name, self.value(f"CREATE TEMP TABLE {name} AS {select}", parameters)

    def bind(self, expression: str, parameters: Parameters = None) -> str:
        """Evaluate an expression now, and give SQL for its value that DuckDB folds to a constant.

        `bind("?", [value])` puts a user's value into SQL that is composed further.
        """
        name = unique_name("value")
        self.connection.execute(f"SET VARIABLE {name} = {expression}", parameters)
        return f"getvariable('{name}')"
