"""Bringing the lake's rules in line with what is declared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column, describe, ensure_schema
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_check
from dagster_lakechecks.rulebook.records import SCHEMA_ROW, Record, write_records
from dagster_lakechecks.rules.kinds._kind import ViewKind, kind_of
from dagster_lakechecks.rules.kinds._paths import Paths
from dagster_lakechecks.sql import comparisons, purity
from dagster_lakechecks.sql.identity import is_same, own_fingerprint
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import literal, require_storable
from dagster_lakechecks.sql.reading import Reading, qualify


@dataclass(frozen=True)
class Declaration:
    """The rules that someone wants on a table."""

    table: TableName
    rules: tuple[Rule, ...]
    origin: str | None = None
    """With an origin the list is complete, and that origin's other rules are dropped."""
    keeps_stored_policy: bool = True
    """A severity that was set in the lake outlives declarations whose policy has not changed."""
    sealed: bool = False

    @staticmethod
    def of(table: TableName, options: WriteOptions) -> list[Declaration]:
        """What a write declares, if it has a list of checks at all."""
        return (
            [] if options.checks is None else [Declaration(table, options.checks, options.origin)]
        )


ColumnsOf = Callable[[TableName], Sequence[Column]]


def columns_in(
    session: Session, coming: Mapping[TableName, Sequence[Column]] | None = None
) -> ColumnsOf:
    """Looks up a table's columns. `coming` has those that a write is about to give it."""

    def columns_of(table: TableName) -> Sequence[Column]:
        if coming and table in coming:
            return coming[table]
        with suppress(duckdb.BinderException, duckdb.CatalogException):
            return describe(session, session.table(table))
        return ()

    return columns_of


def declare(
    book: Rulebook, declarations: Sequence[Declaration], columns_of: ColumnsOf | None = None
) -> Rulebook:
    """The book as it will be. Entries that the catalog does not hold yet have `stored` false.

    Without `columns_of`, a dotted name means what it does in the stored rule, or else a column.
    """
    if not declarations:
        return book
    owners = {declaration.table for declaration in declarations}
    namespace = replace(book.namespace, tables=book.namespace.tables | owners)
    origins = {declaration.origin for declaration in declarations} - {None}
    entries = {key: e for key, e in book.entries.items() if e.record.origin not in origins}
    for key, declaration, rule in _named(declarations):
        current = book.entries.get(key)
        paths = current.record.paths if current else ()
        if columns_of:
            paths = kind_of(rule, declaration.table).find_paths(columns_of)
        entry = _entry(declaration, rule, namespace, book.namespace, paths)
        entries[key] = _reconcile(entry, current, declaration, origins) if current else entry
    return replace(book, entries=entries)


def with_paths(entry: Entry, namespace: Namespace, session: Session) -> Entry:
    """Resolve the dotted names of an unstored entry, declared before its columns were known."""
    rule, table = entry.record.rule, entry.record.owner
    if entry.stored or not (rule and table):
        return entry
    if (paths := entry.kind.find_paths(columns_in(session))) == entry.record.paths:
        return entry
    fitted = _entry(Declaration(table, (rule,)), rule, namespace, namespace, paths)
    return fitted.with_policy(entry.record.policy)


def unstorable(declarations: Sequence[Declaration], namespace: Namespace) -> list[Entry]:
    """The declared checks that hold only where they are declared."""
    return [
        _entry(declaration, rule, namespace, namespace)
        for _, declaration, rule in _named(declarations)
        if not kind_of(rule, declaration.table).is_storable
    ]


def storable(book: Rulebook) -> Rulebook:
    return replace(book, entries={k: e for k, e in book.entries.items() if e.kind.is_storable})


def with_stored_policy(entry: Entry, policy: Policy) -> Entry:
    """The entry to store so that any check, another client's too, has this policy."""
    if entry.record.unsupported:
        raise InvalidRule(f"The check {entry.name!r} can't be changed. {entry.record.unsupported}")
    entry.kind.require_fitting(policy)
    if policy == entry.record.policy:
        return entry
    fingerprint = own_fingerprint(entry.sql) if entry.sql else None
    record = replace(entry.record, policy=policy, fingerprint=fingerprint, view_sql=entry.sql)
    return replace(entry, record=record, stored=False)


def differs(old: Rulebook, new: Rulebook) -> bool:
    new = storable(new)
    return old.entries.keys() != new.entries.keys() or not all(entry.stored for entry in new)


def store(session: Session, old: Rulebook, new: Rulebook) -> dict[str, str]:
    """Write the difference between two books. Gives, by folded name, why a view did not bind."""
    new = storable(new)
    dropped = [entry for key, entry in old.entries.items() if key not in new.entries]
    viewless = (entry for entry in new if not entry.stored and entry.sql is None)
    unfit = {fold(e.name): why for e in viewless if (why := why_unfit(session, e, old.namespace))}
    changed = [entry for entry in new if not entry.stored and fold(entry.name) not in unfit]
    if any(entry.sql for entry in changed):
        ensure_schema(session, old.namespace.checks_schema)
    for entry in [*dropped, *(entry for entry in changed if entry.sql is None)]:
        session.execute(f"DROP VIEW IF EXISTS {session.table(entry.view)}")
    unbound = unfit | _store_views(session, old, [entry for entry in changed if entry.sql])
    records = [entry.record for entry in changed if fold(entry.name) not in unbound]
    keys = [fold(record.name) for record in [entry.record for entry in dropped] + records]
    stale = [old.records[key].name for key in keys if key in old.records]
    if stale or records:
        write_records(session, stale, records)
    return unbound


def require_real_columns(session: Session, entry: Entry) -> None:
    """A rule on a missing column named `filename` would bind to DuckLake's own, and pass."""
    names = entry.reading.special_columns & purity.VIRTUAL_COLUMNS
    if names and entry.kind.names_real_columns:
        tables = map(session.table, entry.reading.tables)
        real = {fold(column.name) for table in tables for column in describe(session, table)}
        if missing := names - real:
            raise duckdb.BinderException(f"{entry.owner} has no column {min(missing)!r}.")


def why_unbound(session: Session, entry: Entry, error: duckdb.Error) -> str:
    if missing := ", ".join(map(str, entry.reading.missing)):
        if entry.stored and entry.owner in entry.reading.missing and not entry.reading.strays:
            return (
                f"Its table {entry.owner} is gone. Drop the rule with "
                f"drop_checks({entry.name!r}), or load {entry.owner} again."
            )
        hint = ", or name its schema in the view" if entry.reading.strays else ""
        hint += f", or drop the rule with drop_checks({entry.name!r})" if entry.stored else ""
        return f"It reads {missing}, which the lake does not hold. Load {missing} first{hint}."
    return session.database.explain(error, show_values=entry.record.policy.sample != 0)


def why_unfit(session: Session, entry: Entry, namespace: Namespace) -> str | None:
    """Why a rule's query does not bind to the tables as they are."""
    try:
        if (entry := entry.as_query(namespace)).sql:
            session.execute(f"DESCRIBE {entry.sql}")
            require_real_columns(session, entry)
            _require_readable_constants(session, entry)
    except (duckdb.BinderException, duckdb.CatalogException) as error:
        return why_unbound(session, entry, error)
    except InvalidRule as error:
        return str(error)
    except duckdb.ConversionException as error:
        cause = why_unbound(session, entry, error)
        raise InvalidRule(f"The rule {entry.name!r} does not fit its table: {cause}") from None
    return None


def _store_views(session: Session, old: Rulebook, pending: list[Entry]) -> dict[str, str]:
    unbound = {}
    for entry in pending:
        current, view = old.entries.get(fold(entry.name)), session.table(entry.view)
        same_sql = current is not None and is_same(current.sql or "", str(entry.sql))
        # Binding first keeps the old view in place if the new one is wrong.
        if not same_sql and (why := why_unfit(session, entry, old.namespace)):
            unbound[fold(entry.name)] = why
            continue
        if not same_sql:
            session.execute(f"CREATE OR REPLACE VIEW {view} AS {entry.sql}")
        if not (same_sql and current and current.label == entry.label):
            session.execute(f"COMMENT ON VIEW {view} IS {literal(entry.label)}")
    if unbound and len(unbound) < len(pending):  # one view may name another that came later
        return _store_views(session, old, [e for e in pending if fold(e.name) in unbound])
    return unbound


def _require_readable_constants(session: Session, entry: Entry) -> None:
    def types_of(table: TableName) -> dict[str, str]:
        return {column.name: column.type for column in describe(session, session.table(table))}

    if why := comparisons.why_unreadable(entry.reading.tree, types_of):
        raise InvalidRule(why)


def _named(declarations: Iterable[Declaration]) -> Iterator[tuple[str, Declaration, Rule]]:
    seen: dict[str, tuple[TableName, Rule]] = {}
    for declaration in declarations:
        for rule in declaration.rules:
            if fold(name := rule.name_on(declaration.table)) == SCHEMA_ROW.name:
                raise InvalidRule(f"The name {name!r} is reserved. Give the rule another name=.")
            table, other = seen.setdefault(fold(name), (declaration.table, rule))
            if (table, other) != (declaration.table, rule):
                raise InvalidRule(
                    f"Two rules would take the name {name!r}: {other.label!r} on {table}, and "
                    f"{rule.label!r} on {declaration.table}. Give one of them another name=."
                )
            yield fold(name), declaration, rule


def _entry(
    declaration: Declaration, rule: Rule, future: Namespace, present: Namespace, paths: Paths = ()
) -> Entry:
    table = declaration.table
    name = rule.name_on(table)
    kind = kind_of(rule, table, paths)
    if table in present.views and (kind.is_about_loads or rule.policy.action == "quarantine"):
        raise InvalidRule(
            f"The rule {name!r} is about a load's own rows, and {table} is a view, which has no "
            "loads. Declare it on a table beneath the view."
        )
    record = Record(
        name, rule.kind, rule.policy, rule, table, origin=declaration.origin, paths=paths
    )
    entry = Entry(record, rule.label, None, Reading(), stored=False, schema=present.checks_schema)
    if not (isinstance(kind, ViewKind) and kind.has_view):
        return entry
    try:
        sql = qualify(kind.view(), future, (table.schema, "main"))
    except InvalidRule as error:
        raise InvalidRule(f"The rule {name!r} can't be stored. {error}") from None
    require_storable(f"{name} {rule.label} {sql}", f"The rule {name!r}", InvalidRule)
    fingerprint = future.memo.of(own_fingerprint, sql)
    record = replace(record, gates=kind.gates, fingerprint=fingerprint, view_sql=sql)
    return replace(entry, record=record, sql=sql, reading=read_check(sql, present))


def _reconcile(
    entry: Entry, current: Entry, declaration: Declaration, origins: set[str | None]
) -> Entry:
    new, old = entry.record, current.record
    if old.unsupported:
        return current
    # Another client's view has no declared owner, so any table that it reads may take it over.
    owners = [current.owner] if old.rule else list(current.reading.tables)
    is_others = not entry.kind.is_storable or (owners and declaration.table not in owners)
    if is_others and old.origin not in origins:
        raise InvalidRule(
            f"The name {entry.name!r} is taken by {current.label or 'a check'!r} on "
            f"{current.owner}, so {entry.label!r} on {declaration.table} can't have it. Give "
            "the rule another name=, or drop the other check."
        )
    if declaration.keeps_stored_policy and old.rule and old.rule.policy == new.policy:
        new = replace(new, policy=old.policy)
    unchanged = (
        is_same(current.sql or "", entry.sql or "")
        and current.label == entry.label
        and (old.rule, old.owner, old.policy) == (new.rule, new.owner, new.policy)
        and old.paths == new.paths
        and new.origin in (old.origin, None)
    )
    return current if unchanged else replace(entry, record=new)
