"""The step that stores a file's rules. Unlike `add_checks`, it goes on past what does not fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.gate.effects import Effect, NewBook, Summary
from dagster_lakechecks.gate.steps import rule_changes
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook import editing
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.rules.formats.dbt.thresholds import WARNING
from dagster_lakechecks.rules.formats.imported import origin


@dataclass(frozen=True)
class RuleChange:
    name: str
    table: TableName | None
    change: Literal["add", "change", "keep", "drop"]
    label: str | None
    taken_from: str | None = None
    """The origin that held the name before, if it was another, or `the lake` if it had none."""
    was: str | None = None
    """What a changed rule said before."""


@dataclass(frozen=True)
class Unstored:
    """A rule of the file that was left out. A version that the lake has of it stays."""

    name: str
    table: TableName
    reason: str
    lacks_table: bool = False
    """It only waits for a table, its own or one that it reads."""


@dataclass
class Import:
    """A step. Its last run leaves `changes` and `unstored`."""

    tool: str
    tables: Mapping[TableName, Sequence[Rule]]
    unread: Collection[str] = ()
    """Clauses that gave no rule. dbt may have stored one of that name, from SQL the file lacks."""
    changes: list[RuleChange] = field(default_factory=list)
    unstored: dict[str, Unstored] = field(default_factory=dict)

    def __call__(self, session: Session, so_far: Summary) -> list[Effect]:
        self.unstored, book = {}, so_far.book
        declarations = self._declarable(book)
        entries = dict(editing.declare(book, declarations, editing.columns_in(session)).entries)
        unread = set(map(fold, self.unread))
        spared = {k for k in book.entries.keys() - entries if k.removesuffix(WARNING) in unread}
        entries |= {k: book.entries[k] for k in (*self.unstored, *spared) if k in book.entries}
        effects = rule_changes.store(session, so_far, replace(book, entries=entries))
        after = book
        for stored in (effect for effect in effects if isinstance(effect, NewBook)):
            after = stored.book
            for entry, why in stored.unbound:
                self._leave(entry.name, entry.kind.table, why, bool(entry.reading.missing))
        names = {fold(rule.name_on(each.table)) for each in declarations for rule in each.rules}
        asked = frozenset((names | spared) - self.unstored.keys())
        self.changes = [
            _change(book.entries.get(key), entries.get(key))
            for key in sorted(asked | (book.entries.keys() - entries.keys()))
        ]
        written = [effect for effect in effects if not isinstance(effect, NewBook)]
        return [*written, NewBook(after, asked, stored=bool(effects))]

    def _declarable(self, book: Rulebook) -> list[Declaration]:
        present = [table for table in self.tables if book.namespace.lookup(table)]
        # With all origins at hand, a name may move from one table of the file to another.
        empty = {table: Declaration(table, (), origin(self.tool, table)) for table in present}
        known = [*map(str, book.namespace.tables), *map(str, book.namespace.views)]
        declarations = dict(empty)
        for table, rules in self.tables.items():
            if table not in empty:
                why = f"The lake has no table {table}.{did_you_mean(str(table), known)}"
                for rule in rules:
                    self._leave(rule.name_on(table), table, why, lacks_table=True)
                continue
            fitting = []
            for rule in rules:
                try:
                    editing.declare(book, [*empty.values(), replace(empty[table], rules=(rule,))])
                    fitting.append(rule)
                except InvalidRule as error:
                    self._leave(rule.name_on(table), table, str(error))
            declarations[table] = replace(empty[table], rules=tuple(fitting))
        return list(declarations.values())

    def _leave(self, name: str, table: TableName, why: str, lacks_table: bool = False) -> None:
        self.unstored[fold(name)] = Unstored(name, table, why, lacks_table)


def _change(old: Entry | None, new: Entry | None) -> RuleChange:
    if not (old and new):
        (entry,) = filter(None, (old, new))
        return RuleChange(entry.name, entry.owner, "add" if new else "drop", entry.label)
    before, after = ((e.kind.name, e.kind.spec, e.label, e.record.policy) for e in (old, new))
    is_same = before == after and old.owner == new.owner
    held_by = (old.record.origin or "the lake") if old.record.origin != new.record.origin else None
    if is_same:
        return RuleChange(new.name, new.owner, "keep", new.label, held_by)
    return RuleChange(new.name, new.owner, "change", new.label, held_by, _in_contrast(old, new))


def _in_contrast(old: Entry, new: Entry) -> str:
    """Its label, and what else was different, since a label need not tell a weaker rule."""
    before, after = ({**e.kind.spec, **vars(e.record.policy)} for e in (old, new))
    differing = (f"{key}={value!r}" for key, value in before.items() if value != after.get(key))
    return ", ".join([old.label or old.sql or old.name, *differing])
