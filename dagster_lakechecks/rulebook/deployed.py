"""Rules that a deploy has changed, on tables that have not been loaded since."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import (
    Declaration,
    columns_in,
    declare,
    storable,
    why_unfit,
)
from dagster_lakechecks.rules.kinds._kind import KINDS


def followed(
    book: Rulebook,
    deployed: Sequence[Declaration],
    written: Collection[TableName],
    declared: Sequence[Declaration],
    session: Session | None = None,
) -> Rulebook:
    """The book with the deployed changes that concern a load, except on `declared` tables.

    A table's changes come together or not at all: a new rule that does not fit until its own
    table is loaded may be the successor of one that is dropped.
    """
    for declaration in _changed(book, deployed, {each.table for each in declared}):
        try:
            wanted = storable(
                declare(book, [declaration], columns_in(session) if session else None)
            ).entries
        except InvalidRule:  # its own load will say so
            continue
        versions = {
            key: (book.entries.get(key), wanted.get(key)) for key in {*book.entries, *wanted}
        }
        due = {
            key: new
            for key, (old, new) in versions.items()
            if old is not new and any(each and each.concerns(written) for each in (old, new))
        }
        stored = filter(None, due.values())
        if not (session and any(why_unfit(session, each, book.namespace) for each in stored)):
            entries = {key: entry for key, entry in {**book.entries, **due}.items() if entry}
            book = replace(book, entries=entries)
    return book


def _changed(
    book: Rulebook, deployed: Sequence[Declaration], left_out: Collection[TableName]
) -> Iterator[Declaration]:
    """Compiling rules is slow, so they are compared as they were declared."""
    stored: dict[str | None, list[Entry]] = {}
    for entry in book:
        stored.setdefault(entry.record.origin, []).append(entry)
    deployed = [declaration for declaration in deployed if declaration.origin]
    n_named = Counter(declaration.table for declaration in deployed)
    for declaration in deployed:
        table, own = declaration.table, stored.get(declaration.origin, [])
        # The definitions may hold several lakes, each with a table of this name.
        is_ours = own or n_named[table] == 1
        if table in left_out or not is_ours or not book.namespace.lookup(table):
            continue
        rules = {fold(r.name_on(table)): r for r in declaration.rules if KINDS[r.kind].is_storable}
        if rules != {fold(entry.name): entry.record.rule for entry in own}:
            yield declaration
