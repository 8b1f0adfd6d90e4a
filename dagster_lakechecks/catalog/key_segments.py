"""The files of the key index: sorted hashes, each with the number of the piece that it came from.

A data file never changes, so a segment can't become wrong. It can only cease to be needed.
"""

from __future__ import annotations

import hashlib
import json
import logging
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import duckdb
import numpy as np
from numpy.typing import NDArray

from dagster_lakechecks.catalog import data_files, side_files
from dagster_lakechecks.catalog.data_files import DataFile, Fields
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.names import fold

log = logging.getLogger(__name__)

Hashes = NDArray[np.uint64]
Piece = tuple[str, int]
"""A data file's name, and the first of up to `MOST_ROWS` of its rows."""

MOST_ROWS = 2_000_000
"""The most rows in a segment. This bounds the memory that it takes to build or to read one."""
MIN_ROWS = 100_000
"""Fewer rows than this are read as fast as their index."""
_MOST_FILES_LEFT_UNSAVED = 32
_MOST_BYTES_IN_MEMORY = 256 * 2**20
_PIECE_BITS = 10
_ENTRY = np.dtype("<u8")


def folder(table_id: int, fields: Fields) -> str:
    """A hash depends on the type, and may change with DuckDB's version."""
    digest = hashlib.sha256(json.dumps([1, duckdb.__version__, fields]).encode()).hexdigest()
    return f"{table_id:d}/keys-{digest[:16]}/"


def is_folder(name: str) -> bool:
    return "/keys-" in name


def pieces_of(files: Iterable[DataFile]) -> dict[Piece, DataFile]:
    plain = (file for file in files if file.is_plain)
    return {(f.name, start): f for f in plain for start in range(0, f.n_rows, MOST_ROWS)}


def hash_of(n_columns: int) -> str:
    """SQL for the hash of `k0`, `k1`, …, with room for a piece's number."""
    return f"(hash({', '.join(f'k{i}' for i in range(n_columns))}) >> {_PIECE_BITS})"


@dataclass(frozen=True)
class Segment:
    pieces: tuple[Piece, ...]
    entries: Hashes
    n_rows: int = 0
    """The rows that were read to build it."""

    @classmethod
    def read(cls, database: Database, name: str) -> Segment | None:
        if (content := side_files.read(database, name)) is None:
            return None
        end = len(content) - 4 - int.from_bytes(content[-4:])
        pieces = tuple((file, start) for file, start in json.loads(bytes(content[end:-4])))
        return cls(pieces, np.frombuffer(content[:end], _ENTRY))

    def save(self, database: Database, folder: str) -> str | None:
        """Gives its name, or None for a small one: those are rebuilt, to leave fewer files."""
        if self.n_rows < MIN_ROWS and len(self.pieces) <= _MOST_FILES_LEFT_UNSAVED:
            return None
        name, listed = folder + uuid.uuid4().hex, json.dumps(self.pieces).encode()
        entries = self.entries.astype(_ENTRY, copy=False).tobytes()
        side_files.write(database, name, entries + listed + len(listed).to_bytes(4))
        return name

    def holding(self, hashes: Hashes) -> set[Piece]:
        """The pieces that have one of these hashes, which are sorted."""
        shift, found = np.uint64(_PIECE_BITS), set()
        at = np.searchsorted(self.entries, hashes << shift)
        while len(at):  # one hash has an entry for each piece that holds it
            entries = self.entries.take(at, mode="clip")
            is_hit = (at < len(self.entries)) & (entries >> shift == hashes)
            found.update(np.unique(entries[is_hit] - (hashes[is_hit] << shift)).tolist())
            at, hashes = at[is_hit] + 1, hashes[is_hit]
        return {self.pieces[number] for number in found}


def suspects(
    database: Database,
    in_memory: dict[str, Segment],
    table_id: int,
    fields: Fields,
    files: Sequence[DataFile],
    hashes: Hashes,
) -> set[str]:
    """The names of the files that have one of the hashes, or of which nothing is known."""
    place, unknown = folder(table_id, fields), pieces_of(files)

    def segments() -> Iterator[tuple[str | None, Segment | None]]:
        names = side_files.names(database, place)
        for gone in in_memory.keys() - names:
            in_memory.pop(gone, None)
        for name in names:
            yield name, in_memory.get(name) or Segment.read(database, name)
        for segment in build(database, dict(unknown), fields):
            yield segment.save(database, place), segment

    found = {file.name for file in files if not file.is_plain}
    for name, segment in segments():
        if segment and (needed := unknown.keys() & segment.pieces):
            found.update(file for file, _ in segment.holding(hashes) & needed)
            for piece in needed:
                del unknown[piece]
            if name and name not in in_memory and _has_room(database, segment):
                in_memory[name] = segment
    return found | {file for file, _ in unknown}


def build(
    database: Database, pieces: Mapping[Piece, DataFile], fields: Fields
) -> Iterator[Segment]:
    for group in _groups(pieces):
        scans, first = [], 0
        for start, alike in groupby(group, lambda piece: piece[1]):
            files = [pieces[piece] for piece in alike]
            scans.append(
                f"SELECT {hash_of(len(fields))} * {1 << _PIECE_BITS} + file_index + {first} AS e "
                f"FROM {data_files.scan(files, fields)} "
                f"WHERE file_row_number >= {start} AND file_row_number < {start + MOST_ROWS}"
            )
            first += len(files)
        try:
            with database.cursor() as cursor:
                entries = np.sort(cursor.execute(" UNION ALL ".join(scans)).fetchnumpy()["e"])
        except duckdb.Error as error:
            log.warning("Some files were left out of the key index: %s", database.explain(error))
            continue
        if len(entries) == sum(_size(piece, pieces[piece]) for piece in group):
            is_first = np.concatenate([[True], entries[1:] != entries[:-1]])
            yield Segment(tuple(group), entries[is_first], len(entries))


def _groups(pieces: Mapping[Piece, DataFile]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    n_rows = 0
    for piece, file in pieces.items():
        if n_rows + _size(piece, file) > MOST_ROWS or len(group) == 1 << _PIECE_BITS:
            yield group
            group, n_rows = [], 0
        group.append(piece)
        n_rows += _size(piece, file)
    if group:
        yield group


def _size(piece: Piece, file: DataFile) -> int:
    return min(file.n_rows - piece[1], MOST_ROWS)


def _has_room(database: Database, new: Segment) -> bool:
    """Under a `memory_limit` none is kept, since DuckDB can't count it."""
    if {"memory_limit", "max_memory"} & set(map(fold, database.config.settings)):
        return False
    held = [each for key in list(database.key_segments.values()) for each in list(key.values())]
    return sum(each.entries.nbytes for each in (*held, new)) <= _MOST_BYTES_IN_MEMORY
