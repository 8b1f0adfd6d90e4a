"""What a step of a transaction did, and the frozen sum of all its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import chain

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.checking.change import (
    Load,
    Measured,
    TableChange,
    batch_size,
    n_offered,
    partition_sizes,
)
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.model.stamp import Sealing
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, unstorable
from dagster_lakechecks.sql import purity, side_effects
from dagster_lakechecks.sql.commands import Clearing
from dagster_lakechecks.writing.partitions import PartitionList

NO_OPTIONS = WriteOptions()


@dataclass(frozen=True)
class Written:
    """A table's rows or definition changed, by a batch or by SQL."""

    table: TableName
    change: TableChange | None
    """Since the transaction began. None where a write was left out."""
    write: TableWrite | None = None
    """None for the library's own tables, which a check may read too."""
    options: WriteOptions = NO_OPTIONS
    brings_rows: bool = False
    """Whether a statement loaded rows, and did not just correct them."""
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """By the name of a check, a SELECT of the rows that it has quarantined."""
    refusal: str | None = None
    """A reason to reject that is not the failure of a check."""
    seconds: float = 0.0
    """The time spent on the checks' behalf."""
    sums_up: bool = False
    """It replaces all earlier writes of its table in the log."""
    measured: Measured = field(default_factory=dict)
    clears: Clearing | None = None
    """Set for a statement that deletes rows or recreates the table."""

    @staticmethod
    def aside(table: TableName) -> Written:
        """A change that is not a load, and whose rows are not tracked."""
        return Written(table, TableChange(why_full=f"{table} has changed"))

    def under(self, name: TableName) -> Written:
        return replace(self, table=name, write=self.write and replace(self.write, table=name))


@dataclass(frozen=True)
class Gone:
    """A table was dropped, or renamed."""

    table: TableName
    new_name: TableName | None


@dataclass(frozen=True)
class NewBook:
    """The rules changed, or what their names mean."""

    book: Rulebook
    edited: frozenset[str] = frozenset()
    """The folded names of the checks that were asked for, stored or changed."""
    stored: bool = False
    unbound: tuple[tuple[Entry, str], ...] = ()
    """Declared rules that could not be stored, and why."""


@dataclass(frozen=True)
class Redefinition:
    """SQL changed a definition."""

    names: frozenset[TableName]
    """The views that were made or replaced, and the tables and views that are gone."""
    macros: frozenset[str]


@dataclass(frozen=True)
class Compacted:
    """A table has the same rows in other files."""

    table: TableName


Effect = Written | Gone | NewBook | Redefinition | Compacted | Sealing | Declaration


@dataclass(frozen=True)
class Summary:
    """An open transaction so far. It is all that a step or the decision knows of it."""

    options: CommitOptions
    base: int
    book: Rulebook
    present_ids: Mapping[TableName, int]
    """The book's `table_ids`, by the names that the tables have now."""
    seconds: float
    options_by_table: Mapping[TableName, WriteOptions]
    """What holds for SQL on a table or a view, since a statement has no options of its own."""
    log: tuple[Written, ...] = ()
    current: tuple[Written, ...] = ()
    """The log under the tables' present names, without what was dropped with its table."""
    edited: frozenset[str] = frozenset()
    rules_changed: bool = False
    unbound: tuple[tuple[Entry, str], ...] = ()
    redefined: Redefinition | None = None
    compacted: frozenset[TableName] = frozenset()
    sealing: Sealing = field(default_factory=Sealing)
    declared: tuple[Declaration, ...] = ()
    """The declarations that came with no write."""

    def after(self, effect: Effect) -> Summary:
        match effect:
            case Written(table):
                log, current = (
                    tuple(w for w in each if w.table != table or w.refusal)
                    if effect.sums_up
                    else each
                    for each in (self.log, self.current)
                )
                return replace(
                    self,
                    book=self.book.with_table(effect.table) if effect.change else self.book,
                    seconds=self.seconds + effect.seconds,
                    log=(*log, effect),
                    current=(*current, effect),
                )
            case Gone(old, new):
                ids = dict(self.present_ids)
                if new and old in ids:
                    ids[new] = ids.pop(old)
                moved = (w.under(new) if new and w.table == old else w for w in self.current)
                current = tuple(w for w in moved if w.table != old)
                return replace(self, present_ids=ids, current=current)
            case NewBook():
                return replace(
                    self,
                    book=effect.book,
                    edited=self.edited | effect.edited,
                    rules_changed=self.rules_changed or effect.stored,
                    unbound=self.unbound + effect.unbound,
                )
            case Redefinition(names, macros):
                if earlier := self.redefined:
                    effect = Redefinition(earlier.names | names, earlier.macros | macros)
                return replace(self, redefined=effect)
            case Compacted(table):
                return replace(self, compacted=self.compacted | {table})
            case Sealing():
                return replace(self, sealing=effect)
            case Declaration():
                return replace(self, declared=(*self.declared, effect))

    @cached_property
    def changes(self) -> dict[TableName, TableChange]:
        """Of every table that has changed, the library's own too. Some may be gone."""
        return {written.table: written.change for written in self.current if written.change}

    @property
    def writes(self) -> list[TableWrite]:
        return [written.write for written in self.current if written.write]

    @cached_property
    def loaded(self) -> dict[TableName, list[WriteOptions]]:
        """The tables that the user's writes and statements went to, with the options of each."""
        loaded: dict[TableName, list[WriteOptions]] = {}
        for written in self.current:
            if written.write and written.change:
                loaded.setdefault(written.table, []).append(written.options)
        return loaded

    @property
    def by_sql(self) -> list[TableName]:
        """The tables that statements wrote, and that are still there."""
        tables = dict.fromkeys(write.table for write in self.writes if write.mode == "sql")
        return [table for table in tables if table in self.book.namespace.tables]

    def sql_options(self, table: TableName | None) -> WriteOptions:
        return self.options_by_table.get(table, NO_OPTIONS) if table else NO_OPTIONS

    @property
    def declarations(self) -> list[Declaration]:
        """A view has no write of its own, so any SQL brings the rules that are declared for it."""
        declaring = [(written.table, written.options) for written in self.log if written.change]
        if self.redefined or self.by_sql:
            views = self.book.namespace.views
            declaring += [pair for pair in self.options_by_table.items() if pair[0] in views]
        once = {(table, id(options)): options for table, options in declaring}
        of_writes = (Declaration.of(table, options) for (table, _), options in once.items())
        return [*chain.from_iterable(of_writes), *self.declared]

    @cached_property
    def checks(self) -> list[Entry]:
        """All that are in force for this transaction: the stored ones, and those in Python."""
        return [*self.book, *unstorable(self.declarations, self.book.namespace)]

    @cached_property
    def redefined_checks(self) -> frozenset[str]:
        """The names of the checks whose count may have changed though their rows have not."""
        if self.redefined is None:
            return frozenset()
        names, macros = self.redefined.names, self.redefined.macros
        is_any = any(map(purity.is_built_in, macros))
        return frozenset(
            entry.name
            for entry in self.checks
            if is_any
            or entry.reading.opaque
            or not names.isdisjoint([entry.view, entry.owner, *entry.reading.lookups])
            or (macros and macros & side_effects.mentioned(entry.sql or "", self.book.namespace))
        )

    @property
    def refusals(self) -> list[str]:
        return [written.refusal for written in self.log if written.refusal]

    def rows_offered(self, table: TableName | None) -> int:
        return sum(n_offered(write) for write in self.writes if write.table == table)

    def set_aside(self, check: str) -> str | None:
        parts = (written.set_aside[check] for written in self.log if check in written.set_aside)
        return " UNION ALL BY NAME ".join(parts) or None

    @property
    def load(self) -> Load:
        batches: dict[TableName, tuple[int, date | None]] = {}
        for written in self.log:
            if written.change and written.write and (size := batch_size(written.write)) is not None:
                n_rows, day = batches.get(written.table, (0, None))
                batches[written.table] = n_rows + size, written.options.business_date or day
        measured = {key: found for w in self.log for key, found in w.measured.items()}
        writes = [w.write for w in self.log if w.change and w.write]
        slices: dict[TableName, list[Partition]] = {}
        whole = set()
        for written in (w for w in self.current if w.change and w.write):
            if written.options.partition is not None:
                slices.setdefault(written.table, []).append(written.options.partition)
            elif written.write and batch_size(written.write) is not None:
                whole.add(written.table)
        return Load(
            self.base,
            self.changes,
            batches,
            self.redefined_checks,
            measured,
            is_write=True,
            steady_ids=self.steady_ids,
            sizes={
                t: partition_sizes((w for w in writes if w.table == t), self.options.dagster)
                for t in batches
            },
            partitions={table: PartitionList(table, each) for table, each in slices.items()},
            unpartitioned=frozenset(whole),
        )

    @property
    def steady_ids(self) -> dict[TableName, int]:
        reshaped = {
            written.table for written in self.log if written.change and written.change.why_full
        }
        return {table: id_ for table, id_ in self.book.table_ids.items() if table not in reshaped}


Step = Callable[[Session, Summary], Iterable[Effect]]
"""It may be run again in a new transaction, and must then do the same."""
