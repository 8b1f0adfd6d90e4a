"""Clearing the key index and the saved totals of what is unused or out of date."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from dagster_lakechecks.catalog import cleanup, data_files, key_segments, side_files
from dagster_lakechecks.catalog.data_files import Fields
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.checking.incremental import totals
from dagster_lakechecks.checking.incremental.planning import CountPlan
from dagster_lakechecks.checking.scans import REWRITE_ERRORS, Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rulebook.book import Rulebook


def tidy(gate: Gate) -> int:
    """Gives the number of files deleted. Compacted files are indexed, so that no load has to."""
    database = gate.database
    if not (names := side_files.names(database)):
        return 0
    with database.session() as session:
        book = gate.shelf.book(session, base := session.begin())
        keys = dict(_keys_of_checks(Scans(session), book, base))
    chain, needed, tables = Chain(database, base, book.table_ids), set(), book.table_ids
    views = [e.reading.totalled for e in book if e.sql and not e.reading.irregular]
    for table in {t.side.table for view in views if view for t in view.totals}:
        if table in tables and totals.still_valid(database, chain, table, tables[table]):
            needed.add(totals.file_of(tables[table]))
    by_id = {str(id_): table for table, id_ in tables.items()}
    for folder, segments in groupby(names, lambda name: name.rpartition("/")[0] + "/"):
        owner = by_id.get(folder.partition("/")[0])
        if owner and key_segments.is_folder(folder) and (folder in keys or chain.was_merged(owner)):
            files = data_files.of_table(database, tables[owner], base)
            needed.update(_tidied(database, list(segments), files, folder, keys.get(folder)))
    unneeded = [side_files.FOLDER + name for name in names if name not in needed]
    with database.new_lock().hold("clear caches"), database.session() as session:
        cleanup.delete_files(session, unneeded, ())
    return len(unneeded)


def _tidied(
    database: Database,
    names: list[str],
    files: list[data_files.DataFile],
    folder: str,
    fields: Fields | None,
) -> Iterator[str]:
    """The segments that are whole, are of files in use, and repeat no other."""
    pieces = key_segments.pieces_of(files)
    for name in names:
        segment = key_segments.Segment.read(database, name)
        if segment and pieces.keys() >= set(segment.pieces):
            pieces = {piece: pieces[piece] for piece in pieces if piece not in segment.pieces}
            yield name
    for segment in key_segments.build(database, pieces, fields) if fields else ():
        segment.save(database, folder)


def _keys_of_checks(scans: Scans, book: Rulebook, base: int) -> Iterator[tuple[str, Fields]]:
    """Each by the folder of its index."""
    for entry in book:
        with suppress(*REWRITE_ERRORS):
            is_plain = entry.sql and not entry.reading.irregular
            shape = CountPlan(scans, entry, {}).shape if is_plain else None
            for side in shape.sides if shape else ():
                yield from _key(scans, side.table, book.table_ids, side.key_columns or [], base)


def _key(
    scans: Scans, table: TableName, ids: Mapping[TableName, int], key: list[str], base: int
) -> Iterator[tuple[str, Fields]]:
    own = {fold(column.name): column for column in scans.columns(table)}
    if key and own.keys() >= set(key):
        columns = [own[name] for name in key]
        if fields := data_files.fields(scans.session.database, ids[table], base, columns):
            yield key_segments.folder(ids[table], fields), fields
