"""Opening a DuckDB instance with a lake attached, creating the lake where that is wanted."""

import hashlib
import logging
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb

from dagster_lakechecks.catalog import (
    catalog_copy,
    data_path,
    extensions,
    other_lakes,
    paths,
    postgres_settings,
)
from dagster_lakechecks.catalog.config import LakeConfig, Setting
from dagster_lakechecks.catalog.locks import SECONDS_BETWEEN_NOTICES, FileLock, Lock
from dagster_lakechecks.catalog.postgres import Postgres, application_name, connection_string
from dagster_lakechecks.catalog.postgres_lock import PostgresLock
from dagster_lakechecks.catalog.secrets import POSTGRES_SECRET, create_secrets, redact
from dagster_lakechecks.model.errors import ConfigError, LakeNotFound, LakeUnavailable, LockTimeout
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import identifier, literal

log = logging.getLogger(__name__)

CATALOG_KEY = "META_ENCRYPTION_KEY"
"""The attach option that encrypts a catalog in a DuckDB file."""
_OPTIONS_THAT_MUST_MATCH = {
    "METADATA_SCHEMA": "main",
    **dict.fromkeys(("METADATA_CATALOG", "SNAPSHOT_VERSION", "SNAPSHOT_TIME", CATALOG_KEY), ""),
}
"""Among the lakes that share an attach. Each has its default."""

_opening: dict[str, threading.Lock] = {}


def metadata_database(config: LakeConfig) -> str:
    """The name under which DuckLake attaches the catalog's own database."""
    return str(given_options(config).get("METADATA_CATALOG", f"__ducklake_metadata_{config.alias}"))


def metadata_schema(config: LakeConfig) -> str | None:
    typed = config.catalog.schema if isinstance(config.catalog, Postgres) else None
    default = "public" if config.backend == "postgres" else None
    schema = given_options(config).get("METADATA_SCHEMA", typed or default)
    return None if schema is None else str(schema)


def own_tables(config: LakeConfig) -> str:
    """The quoted schema of DuckLake's own tables."""
    parts = (metadata_database(config), metadata_schema(config) or "main")
    return ".".join(map(identifier, parts))


def new_lock(root: duckdb.DuckDBPyConnection, config: LakeConfig, database: str = "") -> Lock:
    if config.file:
        return FileLock(config.file, config.lock_timeout)
    return PostgresLock(
        root.cursor(),
        database or metadata_database(config),
        hashlib.sha256(f"{config}{config.target}".encode()).hexdigest(),
        str(metadata_schema(config)),
        application_name(_for_libpq(config)),
        config.lock_timeout,
    )


def connect(
    config: LakeConfig, host: duckdb.DuckDBPyConnection | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection to an instance that has the lake attached: a new one, or that of `host`."""
    _require_usable_location(config)
    if host:
        return _open(_prepared(host, config), config)
    if config.backend != "duckdb":
        return _open(_prepared(duckdb.connect(":memory:"), config), config)
    # A process may open a DuckDB file only once, so its users share one named instance.
    name = hashlib.sha256(bytes(config.file or Path())).hexdigest()
    with _opening.setdefault(name, threading.Lock()):
        root = _prepared(duckdb.connect(f":memory:{name}"), config)
        return root if _is_attached(root, config) else _open(root, config)


def _open(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> duckdb.DuckDBPyConnection:
    if config.backend == "sqlite" and config.path is None:
        _refuse_other_database(root, config)  # the attach would change its journal mode
    if config.backend == "duckdb" and config.file and other_lakes.kind_of(config.file) == "sqlite":
        raise LakeUnavailable(
            f"{config.file} is a SQLite file. Give it as catalog='sqlite:{config.file}'."
        )
    if _attach_existing(root, config):
        return root
    if config.read_only:
        raise _not_found(config)
    if (obstacle := other_lakes.obstacle_to_creating(root, config)) is None:
        _create(root, config)
    elif not _attach_existing(root, config):  # another writer may just have created it
        raise LakeUnavailable(f"There is no lake at {config}, and none was made. {obstacle}")
    return root


def _prepared(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> duckdb.DuckDBPyConnection:
    root.execute("SET enable_progress_bar = false")  # a wait for the lock would draw one
    settings = dict(config.settings)
    if root.execute("SELECT current_setting('temp_directory')").fetchall() == [(".tmp",)]:
        # Processes that spill into the default folder overwrite each other's files.
        spill = Path(tempfile.gettempdir(), f"lakechecks-{uuid.uuid4().hex}")
        settings = {"temp_directory": str(spill), **settings}
    # Some settings say where extensions come from, and others exist only once they are loaded.
    early = {name: settings.pop(name) for name in list(settings) if "extension" in name.lower()}
    _apply(config, early, root.execute)
    extensions.load_for_options(root, config)
    _apply(config, settings, partial(extensions.execute, root))
    create_secrets(root, config)
    return root


def _apply(
    config: LakeConfig, settings: Mapping[str, Setting], execute: Callable[[str], object]
) -> None:
    for name, value in settings.items():
        try:
            execute(f"SET GLOBAL {identifier(name)} = {literal(value)}")
            continue
        except duckdb.Error as error:
            cause = redact(str(error), config).splitlines()[0]
        raise ConfigError(f"DuckDB refused the setting {name!r}: {cause}")


def _require_usable_location(config: LakeConfig) -> None:
    if config.file is None:
        return
    folder = config.file.parent
    if folder.exists() and not folder.is_dir():
        raise LakeUnavailable(
            f"{folder} is a file, and a lake at `path` is a folder. To open a catalog file, "
            "give it as `catalog`."
        )
    if config.path is not None and any((folder / "data").glob("*")) and not config.file.exists():
        raise LakeUnavailable(
            f"{folder} is not a lake: it has files in data/ but no catalog.sqlite. Restore the "
            "catalog, or choose another folder."
        )
    if config.read_only and not config.file.exists():
        raise _not_found(config)
    if not config.read_only and config.file.exists() and not catalog_copy.is_writable(config.file):
        raise LakeUnavailable(
            f"This user may not write to {config.file} or to its folder. To read the lake, open it "
            "with read_only=True."
        )


def _not_found(config: LakeConfig) -> LakeNotFound:
    return LakeNotFound(f"There is no lake at {config} yet. Check the location, or load a table.")


def _is_attached(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> bool:
    """Whether the shared instance has this very lake. One that must become writable is detached."""
    given = given_options(config)
    for alias, read_only, folder, options in root.execute(
        "SELECT database_name, readonly, tags['data_path'], options FROM duckdb_databases() "
        "WHERE type = 'ducklake'"
    ).fetchall():
        wanted_folder = str(given.get("DATA_PATH", config.data_location or folder))
        is_same = {
            "alias": fold(alias) == fold(config.alias),
            **{
                name: options.get(name.lower(), default) == str(given.get(name, default))
                for name, default in _OPTIONS_THAT_MUST_MATCH.items()
            },
            "data_path": paths.is_same_folder(folder, wanted_folder),
        }
        if different := [name for name, same in is_same.items() if not same]:
            raise ConfigError(
                f"This process has {config.file} open as {alias!r}, and a DuckDB file can be "
                f"attached only once. Use the same {different[0]}, or close the other Lake first."
            )
        if config.read_only or not read_only:
            return True
        root.execute(f"DETACH {identifier(alias)}")
    return False


def _attach_existing(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> bool:
    if config.file and not _has_content(config.file):
        return False
    try:
        attach_lake(root, config, create=False)
    except duckdb.Error as error:
        if "creating a new DuckLake is explicitly disabled" not in str(error):
            raise
        return False
    return True


def _create(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> None:
    """Two first attaches race, so the lake is created under the writers' lock."""
    if config.file:
        config.file.parent.mkdir(parents=True, exist_ok=True)
        while not _create_file(root, config) and not _attach_existing(root, config):
            pass
        return
    if config.data_location is None:
        raise LakeNotFound(
            f"There is no lake at {config} yet, in the schema {metadata_schema(config)}. Give "
            "data_path to create one, or name the schema that holds it."
        )
    # Before the lake exists, a lock in PostgreSQL needs an attach of its own.
    secret = f"SECRET {POSTGRES_SECRET}, " if isinstance(config.catalog, Postgres) else ""
    plain = "lakechecks_plain"
    root.execute(f"ATTACH {literal(_target(config))} AS {plain} ({secret}READ_WRITE)")
    with ExitStack() as stack:
        stack.callback(root.execute, f"DETACH {plain}")
        stack.enter_context(new_lock(root, config, plain).hold("create the lake"))
        if _attach_existing(root, config):
            return
        if schemas := other_lakes.schemas_using(root, plain, config.data_location):
            raise _in_other_schema(config, schemas[0])
        attach_lake(root, config, create=True)


def _create_file(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> bool:
    """False if another process has the file open. It may want the lock, so we don't wait here."""
    impatient = replace(config, lock_timeout=0)
    with new_lock(root, config).hold("create the lake"), suppress(LockTimeout):
        if not _attach_existing(root, impatient):
            schemas = _refuse_other_database(root, config)
            if schemas and config.data_location is None:
                raise _in_other_schema(config, schemas[0])
            attach_lake(root, impatient, create=True)
        return True
    return False


def _in_other_schema(config: LakeConfig, schema: str) -> LakeUnavailable:
    return LakeUnavailable(
        f"The lake at {config} is in the schema {schema!r}. Name that, in Postgres(schema=…) or "
        "the attach option METADATA_SCHEMA. A second lake needs a data_path of its own."
    )


def _refuse_other_database(root: duckdb.DuckDBPyConnection, config: LakeConfig) -> list[str]:
    """Raise if the file is some other database. Else give the schemas that hold a lake."""
    tables = other_lakes.tables_in(root, _target(config)) if _has_content(config.file) else []
    schemas = [schema for schema, name in tables if name == "ducklake_metadata"]
    if tables and not schemas:
        raise LakeUnavailable(
            f"{config.file} is a database, but it holds no DuckLake catalog. Check the location."
        )
    return schemas


def _has_content(file: Path | None) -> bool:
    return file is not None and file.exists() and file.stat().st_size > 0


def _for_libpq(config: LakeConfig) -> Postgres | str:
    if isinstance(config.catalog, Postgres):
        return config.catalog
    rest = config.target.partition(":")[2]
    return config.target if rest.startswith("//") else rest


def _target(config: LakeConfig, options: str = "") -> str:
    if config.file is None:
        return f"postgres:{connection_string(_for_libpq(config), options)}"
    file = catalog_copy.file_to_attach(config)
    return f"sqlite:{file}" if config.backend == "sqlite" else str(file)


def given_options(config: LakeConfig) -> dict[str, Setting]:
    """The user's attach options, by their names in capitals."""
    return {name.upper(): value for name, value in config.attach_options.items()}


def _attach_options(config: LakeConfig, create: bool, folder: str | None) -> Mapping[str, Setting]:
    given = given_options(config)
    options: dict[str, Setting] = {}
    if folder:
        options["DATA_PATH"] = folder
        # DuckLake compares paths as text, so `data_path.confirm` does it instead.
        options["OVERRIDE_DATA_PATH"] = config.path is not None or "DATA_PATH" not in given
    if config.read_only:
        options["READ_ONLY"] = True
    elif config.backend == "sqlite":
        options["META_JOURNAL_MODE"] = "WAL"  # else any open reader fails a commit
    if isinstance(config.catalog, Postgres):
        options["META_SECRET"] = POSTGRES_SECRET
    if schema := metadata_schema(config):
        options["METADATA_SCHEMA"] = schema
    # Inlined rows can change between the checks and the commit.
    return {
        **options,
        **given,
        "DATA_INLINING_ROW_LIMIT": 0,
        "CREATE_IF_NOT_EXISTS": create,
    }


def attach_lake(root: duckdb.DuckDBPyConnection, config: LakeConfig, create: bool) -> None:
    """Attach, and do so again if the catalog turns out to need other options."""
    detach = f"DETACH DATABASE IF EXISTS {identifier(config.alias)}"
    folder = None

    def attach_again(options: str = "") -> None:
        root.execute(detach)
        given = _attach_options(config, False, folder or config.data_location)
        _attach(root, config, _target(config, options), given)

    _attach(root, config, _target(config), _attach_options(config, create, config.data_location))
    try:
        extensions.load_for_lake(root, config, own_tables(config))
        asked = given_options(config)
        is_forced = asked.get("OVERRIDE_DATA_PATH") or "DATA_PATH" in asked
        if not is_forced and (folder := data_path.confirm(root, config, own_tables(config))):
            attach_again()
        if config.backend == "postgres":
            database = metadata_database(config)
            postgres_settings.override(root, database, attach_again, warn=not config.read_only)
    except BaseException:
        root.execute(detach)
        raise


def _attach(
    root: duckdb.DuckDBPyConnection, config: LakeConfig, catalog: str, given: Mapping[str, Setting]
) -> None:
    """Waits while another process has the catalog's file to itself."""
    options = ", ".join(f"{identifier(name)} {literal(value)}" for name, value in given.items())
    target = literal(f"ducklake:{catalog}")
    statement = f"ATTACH IF NOT EXISTS {target} AS {identifier(config.alias)} ({options})"
    started = noticed = time.monotonic()
    while True:
        try:
            extensions.execute(root, statement)  # only the catalog may know the data path
            return
        except duckdb.Error as error:
            if not any(sign in str(error) for sign in ("Could not set lock", "database is locked")):
                raise
            holder = str(error).partition("Conflicting lock is held in ")[2].partition(". See")[0]
        waiting = f"the catalog {config.file}, which {holder or 'another process'} has open"
        if time.monotonic() - started >= config.lock_timeout:
            raise LockTimeout(
                f"Gave up after {config.lock_timeout:g} s of waiting for {waiting}. Close it "
                "there, or raise lock_timeout."
            )
        if time.monotonic() - noticed >= SECONDS_BETWEEN_NOTICES:
            noticed = time.monotonic()
            log.warning("Waiting for %s", waiting)
        time.sleep(0.05)
