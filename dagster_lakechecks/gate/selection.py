"""Which checks are run outside a load, and on which rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from dagster_lakechecks import writing
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.checking.change import Load, Rows, TableChange
from dagster_lakechecks.gate.steps.write import require_reading_slice
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, declare
from dagster_lakechecks.writing.partitions import PartitionList


@dataclass(frozen=True)
class Selection:
    """Which checks are meant: all, those that a table owns or that read it, or some by name."""

    table: TableName | None = None
    names: Sequence[str] | None = None
    declared: Sequence[Declaration] = ()

    def __call__(self, book: Rulebook) -> list[Entry]:
        book = declare(book, self.declared)
        if self.names is not None:
            return [book[name] for name in self.names]
        if self.table is None:
            return list(book)
        found = [e for e in book if self.table == e.owner or self.table in e.reading.tables]
        if not found and not self.declared:
            book.namespace.require_table(self.table)
        return found


@dataclass(frozen=True)
class Slice:
    """The rows of a table by which checks are judged, as if one load had brought them."""

    table: TableName
    partition: Partition

    def as_load(self, session: Session, book: Rulebook, snapshot: int) -> Load:
        if self.table not in book.namespace.tables:
            return Load(snapshot)
        require_reading_slice(self.table, self.partition, book.namespace)
        columns = describe(session, table := session.table(self.table))
        predicate = writing.partition_predicate(session, self.table, columns, self.partition)
        rows = f"(FROM {table} WHERE {predicate})"
        added = Rows(rows, session.value(f"SELECT count(*) FROM {rows}"))
        nothing = Rows(f"(FROM {table} WHERE false)", 0)
        changes = {self.table: TableChange(added, nothing, is_pending=False)}
        partitions = {self.table: PartitionList(self.table, [self.partition])}
        return Load(snapshot, changes, partitions=partitions)
