"""Whether the views and macros that a commit changed were rules, or something else."""

import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.metadata import Definition
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import DEFAULT_CHECKS_SCHEMA, TableName, fold
from dagster_lakechecks.rulebook import schema
from dagster_lakechecks.rulebook.book import read_check
from dagster_lakechecks.sql.namespace import Namespace, View
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.reading import Reading


class Redefined(NamedTuple):
    """None where the catalog no longer tells."""

    checks: bool | None
    """A check, or a view or macro that one reads."""
    views: bool | None
    """Any view or macro that is not a check."""


class Definitions:
    """Each version of a view or macro that the catalog keeps. They expire with their snapshots."""

    def __init__(self, database: Database) -> None:
        self._alias, self._memo = database.alias, Memo()
        self.checks_schema = schema.of_today(database) or DEFAULT_CHECKS_SCHEMA
        self._schemas = {fold(self.checks_schema), DEFAULT_CHECKS_SCHEMA}
        """The default one may have held the checks of earlier days."""
        self._all = database.metadata.definitions()
        self._namings = database.metadata.namings()
        self.checks = [each for each in self._all if self._is_check(each)]
        self._known: dict[TableName | int, list[Definition]] = defaultdict(list)
        for each in self._all:
            self._known[each.id].append(each)
            self._known[each.name].append(each)

    def redefined(self, commit: Snapshot, *, expired: bool = False) -> Redefined:
        subjects = commit.changes.defined
        names = {each.name for each in self._changed_by(commit)}
        names |= {subject for subject in subjects if isinstance(subject, TableName)}
        forgotten = any(isinstance(id_, int) and not self._known[id_] for id_ in subjects)
        no = None if forgotten or (commit.changes.unknown and not subjects) else False
        others = {name for name in names if fold(name.schema) not in self._schemas}
        if names - others or self.readers(commit):
            return Redefined(True, bool(others) or no)
        return Redefined(None if others and expired else no, bool(others) or no)

    def readers(self, commit: Snapshot) -> list[Reading]:
        """The checks that read, before or after, a plain view or macro that the commit changed."""
        changed = [each for each in self._changed_by(commit) if not self._is_check(each)]
        found = []
        for at in (commit.id - 1, commit.id) if changed and self._may_read_others else ():
            namespace = self._namespace(at)
            for check in self._may_read_others:
                if check.holds_at(at):
                    reading = read_check(check.sql, namespace)
                    found += [reading] * any(_reads(reading, each) for each in changed)
        return found

    def _is_check(self, definition: Definition) -> bool:
        return not definition.is_macro and fold(definition.name.schema) in self._schemas

    def _changed_by(self, commit: Snapshot) -> set[Definition]:
        """By id too, since the log has only the new name of a view that was renamed."""
        named = (each for subject in commit.changes.defined for each in self._known[subject])
        return {
            each
            for id_ in {each.id for each in named}
            for each in self._known[id_]
            if each.holds_at(commit.id) or each.holds_at(commit.id - 1)
        }

    @cached_property
    def _may_read_others(self) -> list[Definition]:
        """Parsing is the costly part, so most checks are passed over by their text."""
        names = {identifier(e.name.folded[1])[1:-1] for e in self._all if not self._is_check(e)}
        mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")
        return [check for check in self.checks if mention.search(fold(check.sql))]

    def _namespace(self, at: int) -> Namespace:
        held = [each for each in self._all if each.holds_at(at)]
        return Namespace(
            self._alias,
            frozenset(naming.name for naming in self._namings if naming.holds_at(at)),
            {each.name: View(each.name, each.sql) for each in held if not each.is_macro},
            tuple((each.name, each.sql) for each in held if each.is_macro),
            self._memo,
            self.checks_schema,
        )


def _reads(reading: Reading, other: Definition) -> bool:
    named = other.sql in reading.macros if other.is_macro else other.name in reading.lookups
    return named or bool(reading.opaque)
