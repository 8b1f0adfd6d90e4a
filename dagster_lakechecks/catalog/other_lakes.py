"""Signs of another lake, beside which no new one may be made and no orphan deleted."""

from contextlib import suppress
from pathlib import Path

import duckdb

from dagster_lakechecks.catalog import paths
from dagster_lakechecks.catalog.config import Backend, LakeConfig
from dagster_lakechecks.sql.quoting import identifier, literal

_TABLE_FILES = (f"*/*/{paths.DUCKLAKE_PREFIX}*", f"*/*/*=*/**/{paths.DUCKLAKE_PREFIX}*")


def obstacle_to_creating(connection: duckdb.DuckDBPyConnection, config: LakeConfig) -> str | None:
    """Why the options seem to mean a lake that is there already, and what to give instead."""
    if config.backend == "duckdb" and config.target.replace("_", "a").isalnum():
        return (
            f"DuckLake takes {config.target!r} for the name of a secret, and those are not "
            f"supported. Give the catalog that it names, or 'duckdb:{config.target}' for a file."
        )
    folders = [config.data_location or (f"{config.file}.files" if config.file else None)]
    if config.path is not None and config.file:
        folders.append(str(config.file.parent))
        for file in sorted(config.file.parent.glob("*")):
            if not file.name.startswith(config.file.name) and _is_catalog(connection, file):
                catalog = f"{kind_of(file)}:{file}"
                return f"It holds another lake's catalog. Open that with catalog={catalog!r}."
    for folder in filter(None, folders):
        with suppress(duckdb.IOException):  # a writer need not be allowed to list a bucket
            if found := [f for each in _TABLE_FILES for f in paths.find(connection, folder, each)]:
                return (
                    f"{folder} holds another lake's files, such as {found[0]}. Give that lake's "
                    "catalog, or choose an empty folder."
                )
    return None


def kind_of(file: Path) -> Backend | None:
    """Which database wrote the file, by its first bytes."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                head = opened.read(16)
            if head == b"SQLite format 3\0":
                return "sqlite"
            if head[8:12] == b"DUCK":
                return "duckdb"
    return None


def schemas_using(connection: duckdb.DuckDBPyConnection, database: str, folder: str) -> list[str]:
    """The schemas of an attached PostgreSQL database whose lakes may have this data path."""

    def ask(query: str) -> list[str]:
        rows = connection.execute("FROM postgres_query(?, ?)", [database, query]).fetchall()
        return [value for (value,) in rows]

    def is_same(stored: str) -> bool:
        on_disk = paths.local(stored)
        if on_disk and not on_disk.is_absolute():
            return Path(folder).parts[-len(on_disk.parts) :] == on_disk.parts
        return paths.is_same_folder(stored, folder)

    readable = ask(
        "SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
        "WHERE relname = 'ducklake_metadata' AND has_schema_privilege(n.oid, 'USAGE') "
        "AND has_table_privilege(c.oid, 'SELECT') ORDER BY 1"
    )
    query = "SELECT value FROM {}.ducklake_metadata WHERE key = 'data_path'"
    return [name for name in readable if any(map(is_same, ask(query.format(identifier(name)))))]


def tables_in(connection: duckdb.DuckDBPyConnection, target: str) -> list[tuple[str, str]]:
    """The schema and the name of each table in a database file."""
    connection.execute(f"ATTACH {literal(target)} AS lakechecks_other (READ_ONLY)")
    try:
        query = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = ?"
        return connection.execute(query, ["lakechecks_other"]).fetchall()
    finally:
        connection.execute("DETACH lakechecks_other")


def _is_catalog(connection: duckdb.DuckDBPyConnection, file: Path) -> bool:
    try:
        tables = tables_in(connection, str(file)) if kind_of(file) else []
    except duckdb.Error:  # another process has it open
        return file.suffix == ".ducklake" or Path(f"{file}.files").is_dir()
    return any(name == "ducklake_metadata" for _, name in tables)
