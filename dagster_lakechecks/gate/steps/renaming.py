"""Renaming and dropping tables and columns, with all that the library keeps about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.gate.effects import (
    Effect,
    Gone,
    NewBook,
    Redefinition,
    Step,
    Summary,
    Written,
)
from dagster_lakechecks.gate.steps import load_ids, quarantine, rule_changes
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import (
    INTERNAL_SCHEMA,
    QUARANTINE_SCHEMA,
    TableLike,
    TableName,
    fold,
    quarantine_of,
)
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit, TableWrite
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook import renaming, shelf
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, columns_in
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier, require_storable
from dagster_lakechecks.sql.renaming import Rename, Rewriter
from dagster_lakechecks.writing import alterations

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate


def rename_table(gate: "Gate", table: TableName, to: TableLike, options: CommitOptions) -> Commit:
    rename = Rename(table, TableName.parse(to, table.schema))
    return run(gate, Renaming(rename, gate), f"rename {table}", options)


def rename_column(
    gate: "Gate", table: TableName, column: str, to: str, options: CommitOptions
) -> Commit:
    rename = Rename(table, table, {fold(column): to})
    return run(gate, Renaming(rename, gate), f"rename a column of {table}", options)


def drop_table(gate: "Gate", table: TableName, options: CommitOptions) -> Commit:
    def step(session: Session, so_far: Summary) -> Iterator[Effect]:
        book, aside = so_far.book, quarantine_of(table)
        _require_users_table(book.namespace, table, (INTERNAL_SCHEMA,))
        others = [each for each in renaming.dependents(book) if not each.is_owned_by(table)]
        named = [(each, t) for each in others for t in (table, aside) if each.reads(t)]
        _refuse(f"drop {table}", [f"{each} reads {name}" for each, name in named])
        session.execute(f"DROP TABLE {session.table(table)}")
        yield from (Gone(table, None), *_stamped(table, "dropped"))
        if aside in book.namespace.tables:
            if _is_shared(session, table):
                delete = f"DELETE FROM {session.table(aside)} WHERE {quarantine.TABLE} = ?"
                session.execute(delete, [quarantine.owner_text(table)])
            else:
                session.execute(f"DROP TABLE {session.table(aside)}")
            yield Written.aside(aside)
        yield from _move_load_ids(session, book, table, None)
        now = shelf.reread(session, so_far.base, book)
        names = {each.name for each in others}
        kept = {key: entry for key, entry in now.entries.items() if entry.view in names}
        yield from _store(session, so_far, now, replace(now, entries=kept), table, f"drop {table}")

    return run(gate, step, f"drop {table}", replace(options, seals={table: False}))


def run(gate: "Gate", step: Step, purpose: str, options: CommitOptions) -> Commit:
    """No row changes, so rows that fail a check already are recorded, and stop nothing."""
    return gate.run([step], purpose, replace(options, action="flag"))


@dataclass(frozen=True)
class Renaming:
    """The step. A table must get its name before its columns do: see `alterations`."""

    rename: Rename
    gate: "Gate"
    declared: Declaration | None = None

    def __call__(self, session: Session, so_far: Summary) -> Iterator[Effect]:
        rename, book = self.rename, so_far.book
        table, to, namespace = rename.table, rename.to, book.namespace

        @cache
        def columns_of(name: TableName) -> dict[str, str]:
            return {fold(c.name): c.name for c in describe(session, session.table(name))}

        _require_users_table(namespace, table, (INTERNAL_SCHEMA, QUARANTINE_SCHEMA))
        _require_free_names(namespace, rename, columns_of(table))
        if not rename.parts:
            return
        doing = f"rename {rename}"
        plan = renaming.plan(book, Rewriter(rename, namespace, columns_of), self.declared)
        aside = quarantine_of(table)
        readers = (each for each in renaming.dependents(book) if each.reads(aside))
        _refuse(doing, [*plan.obstacles, *(f"{each} reads {aside}" for each in readers)])
        names = {book.entries[key].name: record.name for key, record in plan.records.items()}
        self._require_severities(doing, names)

        _alter(session, rename)
        yield from [Gone(table, to)] if rename.moves else []
        yield from _stamped(to, *(f"renamed {change}" for change in rename.parts))
        is_back = rename.moves and _had_name_last(session, book.table_ids[table], to)
        stays = is_back and aside not in namespace.tables
        of_rows = replace(rename, table=to) if stays else rename
        yield from _move_quarantine(session, namespace, of_rows, names, doing)
        if rename.moves:
            yield from _move_load_ids(session, book, table, to, is_back)
        now = shelf.reread(session, so_far.base, book)
        yield from _store(session, so_far, now, plan.applied(now, columns_in(session)), to, doing)

    def _require_severities(self, doing: str, names: Mapping[str, str]) -> None:
        """They are the caller's configuration, which no commit can change."""
        given = set(map(fold, self.gate.options.severities))
        for old, new in names.items():
            if fold(old) in given and fold(new) not in given:
                raise ConfigError(
                    f"Can't {doing}: the lake's severities name the rule {old}, which would become "
                    f"{new} and so lose its severity. Give severities the new name first."
                )


def _require_users_table(namespace: Namespace, table: TableName, reserved: Sequence[str]) -> None:
    if fold(table.schema) in reserved or namespace.is_among_checks(table):
        raise ConfigError(f"{table} can't be renamed or dropped: its schema is the library's own.")
    if table in namespace.views:
        raise ConfigError(f"{table} is a view. Change it with SQL, in lake.gated_connection().")
    namespace.require_table(table)


def _require_free_names(namespace: Namespace, rename: Rename, columns: Mapping[str, str]) -> None:
    table, to = rename.table, rename.to
    if fold(table.schema) != fold(to.schema):
        raise ConfigError(
            f"DuckLake can't move {table} to the schema {to.schema}. Load its rows into a new "
            "table there, with the same rules, and then call drop_table."
        )
    if rename.moves and namespace.lookup(to):
        raise ConfigError(f"Can't rename {table} to {to}: the lake already has {to}.")
    for old, new in rename.columns.items():
        if old not in columns:
            raise ConfigError(
                f"{table} has no column {old!r}.{did_you_mean(old, columns.values())}"
            )
        if fold(new).startswith(f"{INTERNAL_SCHEMA}_"):
            raise ConfigError(
                f"Names such as {new!r} are reserved for the columns of a quarantine."
            )
        if fold(new) != old and fold(new) in columns:
            raise ConfigError(f"Can't rename {columns[old]} to {new}: {table} already has {new}.")
    for name in (to.name, *rename.columns.values()):
        if not name:
            raise ConfigError("The new name is empty.")
        require_storable(name, f"The name {name!r}", ConfigError)


def _refuse(doing: str, obstacles: Sequence[str]) -> None:
    if obstacles:
        listed = "".join(f"\n- {obstacle}" for obstacle in obstacles)
        raise ConfigError(
            f"Can't {doing}, and the lake is unchanged:{listed}\n"
            "Change or drop each of these first. drop_checks drops a rule."
        )


def _alter(session: Session, rename: Rename) -> None:
    def alter(table: TableName, action: str) -> None:
        alterations.alter(session, table, f"ALTER TABLE {session.table(table)} RENAME {action}")

    if rename.respells:
        alter(rename.table, f"TO {identifier(rename.to.name)}")
    for old, new in rename.columns.items():
        alter(rename.to, f"COLUMN {identifier(old)} TO {identifier(new)}")
        alterations.note_altered(session, rename.to)


def _stamped(table: TableName, *changes: str) -> list[Effect]:
    """The stamp names the table, though this is not a load for rules to judge."""
    write = TableWrite(table, "sql", 0, schema_changes=changes)
    redefined = Redefinition(frozenset(), frozenset())
    return [Written(table, None, write), Written.aside(table), redefined]


def _store(
    session: Session, so_far: Summary, now: Rulebook, wanted: Rulebook, table: TableName, doing: str
) -> Iterator[Effect]:
    """Store the rules, and refuse if a rule or a view that worked before is now broken."""
    effects = rule_changes.store(session, replace(so_far, book=now), wanted)
    stored = next((e for e in effects if isinstance(e, NewBook)), NewBook(now))
    _refuse(doing, [f"the rule {entry.name} would not fit: {why}" for entry, why in stored.unbound])
    broken = []
    for each in renaming.dependents(stored.book):
        is_near = each.reads(table) or each.reading.opaque or each.reading.missing
        if is_near and (why := _why_broken(session, stored.book, each.name)):
            with session.database.session() as committed:
                if not _why_broken(committed, so_far.book, each.name):
                    broken.append(f"{each} would break: {why}")
    _refuse(doing, broken)
    counted = frozenset(fold(entry.name) for entry in stored.book.concerning({table}))
    yield from (*effects, NewBook(stored.book, counted))


def _why_broken(session: Session, book: Rulebook, name: TableName) -> str | None:
    view = book.namespace.views.get(name)
    if view is None or side_effects.may_read_outside(view.sql, book.namespace):
        return None  # a file that is missing would abort the transaction
    try:
        with session.users_names():
            session.execute(f"DESCRIBE FROM {session.table(name)}")
    except (duckdb.BinderException, duckdb.CatalogException) as error:
        return session.database.explain(error)
    return None


def _had_name_last(session: Session, table_id: int, name: TableName) -> bool:
    """What ALTER TABLE has left behind under that name is then the table's own."""
    holders = [each for each in session.database.metadata.namings() if each.name == name]
    return bool(holders) and max(holders, key=lambda each: each.begin).table_id == table_id


def _move_load_ids(
    session: Session, book: Rulebook, table: TableName, to: TableName | None, is_back: bool = False
) -> Iterator[Effect]:
    if load_ids.LOADS_TABLE not in book.namespace.tables:
        return
    # Those of another table that had the new name would keep loads out that never landed here.
    n_forgotten = 0 if is_back else load_ids.forget(session, to or table)
    if n_forgotten + (load_ids.move(session, table, to) if to else 0):
        yield Written.aside(load_ids.LOADS_TABLE)


def _move_quarantine(
    session: Session, namespace: Namespace, rename: Rename, rules: Mapping[str, str], doing: str
) -> Iterator[Effect]:
    """`rules` has the new names of those that its rows may have broken."""
    source, target = map(quarantine_of, (rename.table, rename.to))
    name = session.table(target)
    if rename.moves and target in namespace.tables:
        if session.value(f"SELECT count(*) FROM {name}"):
            _refuse(doing, [f"{target} holds the quarantined rows of another table"])
        session.execute(f"DROP TABLE {name}")
        yield Written.aside(target)
    if source not in namespace.tables:
        return
    if _is_shared(session, rename.table):
        _refuse(doing, [f"{source} holds the quarantined rows of another table too"])
    held = {fold(column.name) for column in describe(session, session.table(source))}
    _alter(session, Rename(source, target))
    for old, new in rename.columns.items():
        if fold(new) != old and fold(new) in held:  # of a column that the table has lost since
            if session.value(f"SELECT count({identifier(new)}) FROM {name}"):
                _refuse(doing, [f"{source} has values in a column {new} already"])
            alterations.alter(session, target, f"ALTER TABLE {name} DROP COLUMN {identifier(new)}")
    _alter(session, Rename(target, target, {o: n for o, n in rename.columns.items() if o in held}))
    session.execute(  # no rule is named "", which gives an empty list its type
        f"UPDATE {name} SET {quarantine.TABLE} = $1, {quarantine.RULES} = list_transform("
        f"{quarantine.RULES}, lambda rule: coalesce($3[list_position($2, rule)], rule)) "
        f"WHERE {quarantine.TABLE} != $1 OR list_has_any({quarantine.RULES}, $2)",
        [quarantine.owner_text(rename.to), ["", *rules], ["", *rules.values()]],
    )
    yield from [Gone(source, target)] if rename.moves else []
    yield Written.aside(target)


def _is_shared(session: Session, table: TableName) -> bool:
    aside = session.table(quarantine_of(table))
    query = f"SELECT 1 FROM {aside} WHERE {quarantine.TABLE} != ? LIMIT 1"
    return bool(session.execute(query, [quarantine.owner_text(table)]))
