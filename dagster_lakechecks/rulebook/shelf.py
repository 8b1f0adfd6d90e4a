"""Reading the rulebook from the lake, and knowing when the last one read still holds."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.metadata import Metadata
from dagster_lakechecks.catalog.tables import list_tables
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rulebook import schema
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.records import RULES_TABLE, read_records
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.namespace import Namespace, View
from dagster_lakechecks.sql.quoting import literal


@dataclass(frozen=True)
class _Known:
    book: Rulebook
    schema_version: int | None
    """It moves with every change to a table's definition, a view, a comment or a macro."""
    snapshot_id: int

    def holds_at(self, metadata: Metadata, snapshot_id: int) -> bool:
        records = [self.book.table_ids.get(RULES_TABLE, -1)]
        for id_, changes in metadata.changes_back_from(snapshot_id):
            if id_ <= self.snapshot_id or changes.views or changes.touches(records, ()):
                return id_ == self.snapshot_id
        return False


@dataclass
class Shelf:
    """A gate's caches: its last rulebook, and what it has worked out about SQL."""

    memo: Memo
    _last: _Known | None = None

    def book(self, session: Session, snapshot_id: int) -> Rulebook:
        """The book before a transaction has changed anything. Most commits leave it as it is."""
        metadata, known = session.database.metadata, self._last
        version = metadata.schema_version(snapshot_id)
        if known and known.schema_version == version and known.holds_at(metadata, snapshot_id):
            book = known.book
        else:
            ids = metadata.table_ids(snapshot_id)
            told = session.database.checks_schema
            book = replace(_read(session, snapshot_id, ids, self.memo, told), table_ids=ids)
        self._last = _Known(book, version, snapshot_id)
        return book

    def latest(self, session: Session) -> tuple[Rulebook, int]:
        """The book and its snapshot, read with no transaction open.

        Behind a pooler, writers that each held a connection and asked for a second could all wait
        for each other.
        """
        while True:
            trial, snapshot_id = replace(self), session.snapshot()
            book, now = trial.book(session, snapshot_id), session.snapshot()
            if now == snapshot_id or trial.book(session, now) is book:
                self._last = trial._last
                return book, now


def reread(session: Session, snapshot_id: int, book: Rulebook) -> Rulebook:
    """The book with a transaction's own changes. None of them can move the checks' schema."""
    memo, told = book.namespace.memo, book.namespace.checks_schema
    read = _read(session, snapshot_id, list_tables(session), memo, told)
    return replace(read, table_ids=book.table_ids)


def read_namespace(
    session: Session, snapshot_id: int, memo: Memo, tables: Iterable[TableName] | None = None
) -> Namespace:
    rows = session.execute(
        "SELECT schema_name, view_name, sql, comment FROM duckdb_views() "
        f"WHERE database_name = {literal(session.alias)}"
    )
    views = {view.name: view for view in (memo.of(View.of, *row) for row in rows)}
    macros = tuple(
        (name, sql if is_table else f"SELECT {sql}")
        for name, sql, is_table in session.database.metadata.macros(snapshot_id)
    )
    tables = list_tables(session) if tables is None else tables
    return Namespace(session.alias, frozenset(tables), views, macros, memo)


def _read(
    session: Session, snapshot_id: int, tables: Iterable[TableName], memo: Memo, told: str | None
) -> Rulebook:
    namespace = read_namespace(session, snapshot_id, memo, tables)
    syntax.parse_ahead(view.sql for view in namespace.views.values())
    records = read_records(session, memo) if RULES_TABLE in namespace.tables else {}
    return schema.settled(Rulebook(namespace, records=records), told, session.database.is_past)
