"""The checks in force: the views in `checks`, joined with their records."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

from dagster_lakechecks.catalog import snapshots
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.tables import list_tables
from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.names import CHECKS_SCHEMA, TableName, fold
from dagster_lakechecks.model.policy import Policy, Severity
from dagster_lakechecks.model.rule import FOREIGN_KIND, LOAD_KINDS, Check
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook.records import RULES_TABLE, Record, read_records
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.namespace import Namespace, View, view_of
from dagster_lakechecks.sql.quoting import literal
from dagster_lakechecks.sql.reading import Reading, fingerprint, read
from dagster_lakechecks.sql.syntax import Node


@dataclass(frozen=True)
class Entry:
    """One check, with all that is needed to evaluate it."""

    record: Record
    label: str | None
    sql: str | None
    reading: Reading
    stored: bool = True

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def view(self) -> TableName:
        return TableName(CHECKS_SCHEMA, self.name)

    @property
    def owner(self) -> TableName | None:
        return self.record.owner or next(iter(self.reading.tables), None)

    def concerns(self, tables: Collection[TableName]) -> bool:
        """Whether a write to these tables must evaluate it."""
        if self.reading.opaque or self.owner in tables:
            return True
        if self.record.unsupported and self.owner is None:
            return True
        if self.reading.strays and any(fold(t.name) in self.reading.strays for t in tables):
            return True
        return any(table in tables for table in self.reading.tables)

    def gates(self, tables: Collection[TableName]) -> bool:
        return self.record.gates is None or any(table in tables for table in self.record.gates)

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

    @classmethod
    def committed(cls, session: Session, snapshot_id: int) -> Rulebook:
        """The book before a transaction has changed anything. Most commits leave it as it is."""
        database = session.database
        version = snapshots.schema_version(database, snapshot_id)
        known = _last_read.get(database)
        if (
            known is None
            or known.schema_version != version
            or not known.holds_at(database, snapshot_id)
        ):
            ids = snapshots.table_ids(database, snapshot_id)
            known = _Known(
                cls._read(session, snapshot_id, ids), version, snapshot_id, ids.get(RULES_TABLE)
            )
        _last_read[database] = replace(known, snapshot_id=snapshot_id)
        return known.book

    @classmethod
    def read(cls, session: Session, snapshot_id: int) -> Rulebook:
        """The book as a transaction sees it, with its own changes."""
        return cls._read(session, snapshot_id, list_tables(session))

    @classmethod
    def _read(cls, session: Session, snapshot_id: int, tables: Iterable[TableName]) -> Rulebook:
        namespace = read_namespace(session, snapshot_id, tables)
        syntax.parse_ahead(view.sql for view in namespace.views.values())
        records = read_records(session) if RULES_TABLE in namespace.tables else {}
        return cls(namespace, records=records).in_namespace(namespace)

    def in_namespace(self, namespace: Namespace) -> Rulebook:
        """The stored checks, given these views and tables."""
        records = self.records
        entries = {
            key: Entry(record, record.rule.label if record.rule else None, None, Reading())
            for key, record in records.items()
            if record.kind in LOAD_KINDS or record.unsupported
        }
        for name, view in namespace.views.items():
            schema, key = name.folded
            if schema == CHECKS_SCHEMA:
                reading = read_check(view.sql, namespace)
                entries[key] = Entry(
                    _record_of(view, records.get(key)), view.comment, view.sql, reading
                )
        return Rulebook(namespace, entries, records)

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

    def concerning(self, tables: Collection[TableName]) -> list[Entry]:
        return [entry for entry in self if entry.concerns(tables)]


@dataclass(frozen=True)
class _Known:
    book: Rulebook
    schema_version: int | None
    """It moves with every change to a table's definition, a view, a comment or a macro."""
    snapshot_id: int
    records_table_id: int | None

    def holds_at(self, database: Database, snapshot_id: int) -> bool:
        records = [] if self.records_table_id is None else [self.records_table_id]
        for id_, changes in snapshots.changes_back_from(database, snapshot_id):
            if id_ <= self.snapshot_id or changes.views or changes.touches(records, ()):
                return id_ == self.snapshot_id
        return False


_last_read: WeakKeyDictionary[Database, _Known] = WeakKeyDictionary()


def read_namespace(session: Session, snapshot_id: int, tables: Iterable[TableName]) -> Namespace:
    rows = session.execute(
        "SELECT schema_name, view_name, sql, comment FROM duckdb_views() "
        f"WHERE database_name = {literal(session.alias)}"
    )
    views = (view_of(*row) for row in rows)
    macros = snapshots.macros(session.database, snapshot_id)
    return Namespace(
        session.alias,
        frozenset(tables),
        {view.name: view for view in views},
        tuple((name, sql if is_table else f"SELECT {sql}") for name, sql, is_table in macros),
    )


def with_severities(entries: Iterable[Entry], severities: Mapping[str, Severity]) -> list[Entry]:
    overrides = {fold(name): severity for name, severity in severities.items()}
    return [
        entry.with_policy(entry.record.policy.with_severity(severity))
        if (severity := overrides.get(fold(entry.name)))
        else entry
        for entry in entries
    ]


def read_check(sql: str, namespace: Namespace) -> Reading:
    return read(sql, namespace, (CHECKS_SCHEMA, "main"))


@lru_cache(maxsize=8192)
def own_fingerprint(sql: str) -> str:
    """Of a view's own SQL, without the views that it names, and under any alias of the lake."""

    def in_any_database(node: Node) -> Node | None:
        if "function_name" in node and node["catalog"]:
            return dict(syntax.rewrite({**node, "catalog": ""}, in_any_database))
        return None

    return fingerprint(syntax.rewrite(own_tree(sql), in_any_database))


@lru_cache(maxsize=8192)
def own_tree(sql: str) -> Node | str:
    """It is the same for SQL as it was declared, and as DuckLake gives it back."""
    try:
        tree: Node = syntax.canonical(syntax.parse(sql))
    except InvalidRule:
        return sql
    return tree


def _record_of(view: View, stored: Record | None) -> Record:
    """The stored record, unless another client has changed the view since."""
    if stored and (stored.unsupported or _still_describes(stored, view)):
        return stored
    return Record(view.name.name, FOREIGN_KIND, _DEFAULT_POLICY)


def _still_describes(record: Record, view: View) -> bool:
    if record.view_sql is None:
        return False
    return record.view_sql == view.sql or own_fingerprint(view.sql) in (
        record.fingerprint,
        own_fingerprint(record.view_sql),
    )


_DEFAULT_POLICY = Policy()
