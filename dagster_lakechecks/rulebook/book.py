"""The checks in force: the views in the checks' schema, joined with their records."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import DEFAULT_CHECKS_SCHEMA, TableName, fold
from dagster_lakechecks.model.policy import Policy, Severity
from dagster_lakechecks.model.rule import Check
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook.records import Record
from dagster_lakechecks.rules.kinds._kind import Kind, ViewKind, kind_of
from dagster_lakechecks.sql.identity import is_as_stored
from dagster_lakechecks.sql.namespace import Namespace, View
from dagster_lakechecks.sql.quoting import qualified
from dagster_lakechecks.sql.reading import Reading, qualify, read


@dataclass(frozen=True)
class Entry:
    """One check, with all that is needed to evaluate it."""

    record: Record
    label: str | None
    sql: str | None
    reading: Reading
    stored: bool = True
    schema: str = DEFAULT_CHECKS_SCHEMA

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def view(self) -> TableName:
        return TableName(self.schema, self.name)

    @property
    def owner(self) -> TableName | None:
        return self.record.owner or next(iter(self.reading.tables), None)

    @cached_property
    def kind(self) -> Kind:
        if self.record.rule is None or self.owner is None:
            return Kind({}, self.view)
        return kind_of(self.record.rule, self.owner, self.record.paths)

    def concerns(self, tables: Collection[TableName]) -> bool:
        """Whether a write to these tables must evaluate it."""
        if self.reading.opaque or self.owner in tables:
            return True
        if self.record.unsupported and self.owner is None:
            return True
        if self.reading.strays and any(fold(t.name) in self.reading.strays for t in tables):
            return True
        return any(table in tables for table in self.reading.tables)

    def as_query(self, namespace: Namespace) -> Entry:
        """With the SQL of a rule that has some, though the lake holds no view of it."""
        if self.sql or not isinstance(kind := self.kind, ViewKind):
            return self
        sql, reading = read_own(kind.view(), kind.table, namespace)
        return replace(self, sql=sql, reading=reading, stored=False)

    def with_policy(self, policy: Policy) -> Entry:
        return replace(self, record=replace(self.record, policy=policy))

    def describe(self) -> Check:
        record = self.record
        return Check(
            name=self.name,
            label=self.label,
            kind=record.kind,
            owner=self.owner,
            reads=tuple(self.reading.tables),
            gates=record.gates,
            policy=record.policy,
            sql=self.sql,
            rule=record.rule,
            origin=record.origin,
            stored=self.stored,
        )


@dataclass(frozen=True)
class Rulebook:
    namespace: Namespace
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """By folded name."""
    records: Mapping[str, Record] = field(default_factory=dict)
    """Every stored record, also those whose view another client has changed or dropped."""
    table_ids: Mapping[TableName, int] = field(default_factory=dict)
    """Of the tables that are committed, by the names that they were committed with."""

    def with_table(self, table: TableName) -> Rulebook:
        if table in (namespace := self.namespace).tables:
            return self
        return self.in_namespace(replace(namespace, tables=namespace.tables | {table}))

    def in_namespace(self, namespace: Namespace) -> Rulebook:
        """The stored checks, given these views and tables."""
        records, entry = self.records, partial(Entry, schema=namespace.checks_schema)
        entries = {
            key: entry(record, record.rule.label if record.rule else None, None, Reading())
            for key, record in records.items()
            if record.unsupported or _needs_no_view(record)
        }
        for name, view in namespace.views.items():
            if namespace.is_among_checks(name):
                record = _record_of(view, records.get(key := fold(name.name)), namespace)
                entries[key] = entry(
                    record, view.comment, view.sql, read_check(view.sql, namespace)
                )
        return Rulebook(namespace, entries, records, self.table_ids)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._in_order)

    @cached_property
    def _in_order(self) -> list[Entry]:
        return [self.entries[key] for key in sorted(self.entries)]

    def __getitem__(self, name: str) -> Entry:
        if isinstance(name, str) and fold(name) in self.entries:
            return self.entries[fold(name)]
        hint = did_you_mean(str(name), (entry.name for entry in self))
        raise ConfigError(f"The lake has no check {name!r}.{hint or ' list_checks() names them.'}")

    def gated_by(self, entry: Entry) -> set[TableName] | None:
        """The tables whose loads a check can stop. None is every table that it reads."""
        if entry.record.gates is None:
            return None
        beneath = (
            read_check(f"FROM {qualified(self.namespace.alias, name)}", self.namespace)
            for name in entry.record.gates
        )
        return {table for reading in beneath for table in reading.tables}

    def concerning(self, tables: Collection[TableName]) -> list[Entry]:
        return [entry for entry in self if entry.concerns(tables)]


def with_severities(entries: Iterable[Entry], severities: Mapping[str, Severity]) -> list[Entry]:
    overrides = {fold(name): severity for name, severity in severities.items()}
    return [
        entry.with_policy(entry.record.policy.with_severity(severity))
        if (severity := overrides.get(fold(entry.name)))
        else entry
        for entry in entries
    ]


def read_check(sql: str, namespace: Namespace) -> Reading:
    return read(sql, namespace, (namespace.checks_schema, "main"))


def read_own(sql: str, table: TableName, namespace: Namespace) -> tuple[str, Reading]:
    """A kind's query for its table, in the form that would be stored, and what that reads."""
    stored = qualify(sql, namespace, (table.schema, "main"))
    return stored, read_check(stored, namespace)


def _needs_no_view(record: Record) -> bool:
    rule, owner = record.rule, record.owner
    return not record.view_sql and bool(rule and owner and not kind_of(rule, owner).has_view)


def _record_of(view: View, stored: Record | None, namespace: Namespace) -> Record:
    """The stored record, unless another client has changed the view since."""
    if stored and stored.unsupported:
        return stored
    if (
        stored
        and stored.view_sql
        and namespace.memo.of(is_as_stored, view.sql, stored.view_sql, stored.fingerprint)
    ):
        return stored
    return Record(view.name.name, Kind.name, Policy())
