"""What a step of a transaction did, and the frozen sum of all its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.checking.change import Load, TableChange, batch_size
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration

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
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """By the name of a check, a SELECT of the rows that it has quarantined."""
    refusal: str | None = None
    """A reason to reject that is not the failure of a check."""
    seconds: float = 0.0
    """The time spent on the checks' behalf."""

    @staticmethod
    def aside(table: TableName) -> Written:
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
    why_everything: str | None = None
    """Set where any table may have changed in any way."""


@dataclass(frozen=True)
class Compacted:
    """A table has the same rows in other files."""

    table: TableName


Effect = Written | Gone | NewBook | Compacted


@dataclass(frozen=True)
class Summary:
    """An open transaction so far. It is all that a step or the decision knows of it."""

    options: CommitOptions
    base: int
    book: Rulebook
    present_ids: Mapping[TableName, int]
    """The book's `table_ids`, by the names that the tables have now."""
    seconds: float
    log: tuple[Written, ...] = ()
    current: tuple[Written, ...] = ()
    """The log under the tables' present names, without what was dropped with its table."""
    edited: frozenset[str] = frozenset()
    rules_changed: bool = False
    unbound: tuple[tuple[Entry, str], ...] = ()
    why_everything: str | None = None
    compacted: frozenset[TableName] = frozenset()

    def after(self, effect: Effect) -> Summary:
        match effect:
            case Written():
                return replace(
                    self,
                    book=self.book.with_table(effect.table) if effect.change else self.book,
                    seconds=self.seconds + effect.seconds,
                    log=(*self.log, effect),
                    current=(*self.current, effect),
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
                    why_everything=self.why_everything or effect.why_everything,
                )
            case Compacted(table):
                return replace(self, compacted=self.compacted | {table})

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
    def declarations(self) -> list[Declaration]:
        return [d for w in self.log if w.change for d in Declaration.of(w.table, w.options)]

    @property
    def refusals(self) -> list[str]:
        return [written.refusal for written in self.log if written.refusal]

    def rows_offered(self, table: TableName | None) -> int:
        return sum(w.rows + w.rows_quarantined for w in self.writes if w.table == table)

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
        return Load(self.base, self.changes, batches, self.why_everything, is_write=True)


Step = Callable[[Session, Summary], Iterable[Effect]]
"""It may be run again in a new transaction, and must then do the same."""
