"""Where a lake's files lie, however the catalog spells their paths."""

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

from dagster_lakechecks.catalog.storage import store_of

DUCKLAKE_PREFIX = "ducklake-"
"""How the name of every file that DuckLake writes begins. A UUID follows."""

_FILE_SCHEME = re.compile(r"^file:(//(localhost)?)?(?=/)")
_DATA_LAKE_SCHEME = re.compile("abfss?://([^/]*)")


def local(path: str) -> Path | None:
    """The path on this machine, or None for one in object storage."""
    path = _FILE_SCHEME.sub("", path)
    return None if "://" in path else Path(path).expanduser()


def real_folder(folder: str) -> str:
    """One spelling for each folder, with a closing slash. In an object's key every slash counts."""
    if on_disk := local(folder):
        folder = Path(os.path.realpath(on_disk)).as_posix()
    return folder.removesuffix("/") + "/"


def is_same_folder(one: str, other: str) -> bool:
    """A store may have several schemes, such as gs:// and gcs://."""
    places = {(store_of(each), real_folder(each).split("://", 1)[-1]) for each in (one, other)}
    return len(places) == 1


def name_of(path: str) -> str:
    return path.replace(os.sep, "/").rpartition("/")[2]


def as_pattern(path: str) -> str:
    """For DuckDB's readers, which take `*` and `[` in a path for wildcards."""
    return glob.escape(path)


def size(connection: duckdb.DuckDBPyConnection, path: str) -> int | None:
    """None where there is no such file."""
    if on_disk := local(path):
        return on_disk.stat().st_size if on_disk.exists() else None
    found = connection.execute("SELECT size FROM read_blob(?)", [as_pattern(path)]).fetchall()
    return int(found[0][0]) if found else None


def exists(connection: duckdb.DuckDBPyConnection, path: str) -> bool:
    with suppress(duckdb.IOException):
        return size(connection, path) is not None
    return False


def find(connection: duckdb.DuckDBPyConnection, folder: str, pattern: str) -> dict[str, float]:
    """The files that match, by their paths within the folder, and when each was last written."""
    folder = real_folder(folder)
    if on_disk := local(folder):
        # DuckDB would open each file, and closing a catalog drops this process's locks on it.
        found = {}
        for file in on_disk.glob(pattern):
            with suppress(FileNotFoundError):  # a load that rolls back deletes its files
                if file.is_file():
                    found[file.relative_to(on_disk).as_posix()] = file.stat().st_mtime
        return found
    # There DuckDB refuses `**/`, and answers for container@account in another spelling.
    if (data_lake := _DATA_LAKE_SCHEME.match(folder)) and ("**" in pattern or "@" in data_lake[1]):
        raise duckdb.NotImplementedException(
            f"DuckDB can't list the files in {folder}. Name that folder in the form "
            "az://account.blob.core.windows.net/container/folder/."
        )
    rows = connection.execute(
        # Azure shows a file as empty until all of it is written.
        "SELECT filename, epoch(last_modified) FROM read_blob(?) WHERE size > 0",
        [as_pattern(folder) + pattern],
    ).fetchall()
    return {path[len(folder) :]: written for path, written in rows if path.startswith(folder)}


@dataclass(frozen=True)
class CatalogPaths:
    """Reads the paths that a catalog holds, and joins them as DuckLake does."""

    connection: duckdb.DuckDBPyConnection
    schema: str
    """The quoted schema of DuckLake's own tables."""
    data_path: str

    def table_folders(self) -> dict[int, str]:
        rows = self.connection.execute(
            "SELECT table_id, s.path, s.path_is_relative, t.path, t.path_is_relative "
            f"FROM {self.schema}.ducklake_table t "
            f"LEFT JOIN {self.schema}.ducklake_schema s USING (schema_id)"
        ).fetchall()
        return {row[0]: join(join(self.data_path, *row[1:3]), *row[3:]) for row in rows}

    def files(self, where: str = "true") -> list[str]:
        """Data and delete files. `where` can read `id` and `end_snapshot`, and end in a LIMIT."""
        both = " UNION ALL ".join(
            f"SELECT {kind}_file_id AS id, end_snapshot, table_id, path, path_is_relative "
            f"FROM {self.schema}.ducklake_{kind}_file"
            for kind in ("data", "delete")
        )
        rows = self.connection.execute(
            f"SELECT table_id, path, path_is_relative FROM ({both}) WHERE {where}"
        ).fetchall()
        folders = self.table_folders()
        return [join(folders.get(id_, self.data_path), *path) for id_, *path in rows]

    def scheduled(self) -> list[tuple[int, str, float]]:
        """The id and the path of each file that is scheduled for deletion, and since when."""
        rows = self.connection.execute(
            "SELECT data_file_id, path, path_is_relative, epoch(schedule_start::TIMESTAMPTZ) "
            f"FROM {self.schema}.ducklake_files_scheduled_for_deletion"
        ).fetchall()
        return [(id_, join(self.data_path, *path), since) for id_, *path, since in rows]


def join(folder: str, path: str | None, is_relative: int | None) -> str:
    return path if path and not is_relative else folder + (path or "")
