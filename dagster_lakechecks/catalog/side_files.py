"""What we keep beside a lake's data only to save time. Any of it may be lost or damaged.

A file ends in a checksum of its name and content, and one that fails it counts as absent.
"""

import logging
import re
import zlib
from contextlib import suppress

import duckdb

from dagster_lakechecks.catalog import paths
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.sql.quoting import literal

log = logging.getLogger(__name__)

FOLDER = "_lakechecks_cache/"
"""In the data path. It has a folder for each table, by its id."""
_OWN_NAME = re.compile(r"\d+/(totals|keys-[0-9a-f]{16}/[0-9a-f]{32})")
_CHECKSUM_BYTES = 4


def are_allowed(database: Database) -> bool:
    """They hold traces of values, which an encrypted lake must not leave in the clear."""
    return not database.storage.is_encrypted


def names(database: Database, folder: str = "") -> list[str]:
    with suppress(duckdb.Error, OSError), database.cursor() as cursor:
        found = sorted(
            folder + name for name in paths.find(cursor, _path(database, folder), "**/*")
        )
        return list(filter(_OWN_NAME.fullmatch, found))  # a schema could have the folder's name
    return []


def read(database: Database, name: str) -> memoryview | None:
    path, whole = _path(database, name), memoryview(b"")
    with suppress(duckdb.Error, OSError, IndexError):
        if on_disk := paths.local(path):
            whole = memoryview(on_disk.read_bytes())
        else:
            query = f"SELECT content FROM read_blob({literal(paths.as_pattern(path))})"
            whole = memoryview(database.ask(query)[0][0])
    content = whole[:-_CHECKSUM_BYTES]
    return content if whole[-_CHECKSUM_BYTES:] == _checksum(name, content) else None


def write(database: Database, name: str, content: bytes) -> None:
    if database.config.read_only:
        return
    path, whole = _path(database, name), content + _checksum(name, content)
    try:
        if on_disk := paths.local(path):
            on_disk.parent.mkdir(parents=True, exist_ok=True)
            on_disk.write_bytes(whole)
        else:
            database.ask(f"COPY (SELECT ?::BLOB) TO {literal(path)} (FORMAT blob)", [whole])
    except (duckdb.Error, OSError) as error:
        log.warning("%s was not saved, so loads will be slower: %s", path, database.explain(error))


def _path(database: Database, name: str) -> str:
    return database.storage.data_path + FOLDER + name


def _checksum(name: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)
