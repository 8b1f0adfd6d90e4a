"""Making or altering a table as planned. Nothing is issued where nothing differs."""

from collections.abc import Sequence
from dataclasses import replace

import duckdb

from dagster_lakechecks.catalog.database import unique_name
from dagster_lakechecks.catalog.tables import Column, describe, ensure_schema
from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import identifier, require_storable
from dagster_lakechecks.writing import alterations
from dagster_lakechecks.writing.conversion import convert, widens
from dagster_lakechecks.writing.layout import (
    Layout,
    concerns_layout,
    find_column,
    layout_changes,
    wanted_layout,
)
from dagster_lakechecks.writing.messages import log
from dagster_lakechecks.writing.schema import UNTYPED_COMMENT, Intake, SchemaPlan


def required_columns(load: Intake, plan: SchemaPlan) -> list[str]:
    """The columns that take no NULL, by the table's constraints or by the load's `not_null`."""
    asked = [find_column(load.table, plan.columns, n, "not_null") for n in load.options.not_null]
    return [column.name for column in plan.columns if not column.nullable or column in asked]


def create_table(load: Intake, plan: SchemaPlan) -> tuple[Column, ...]:
    session, table = load.session, load.table
    for name in (table.schema, table.name):
        require_storable(name, f"The name of the table {table}")
    required = required_columns(load, plan)
    columns = tuple(replace(c, nullable=c.name not in required) for c in plan.columns)
    layout = _mark_untyped(load, wanted_layout(table, columns, Layout(), load.options), columns)
    definitions = ", ".join(
        f"{identifier(c.name)} {c.type}{'' if c.nullable else ' NOT NULL'}" for c in columns
    )
    ensure_schema(session, table.schema)
    session.execute(f"CREATE TABLE {session.table(table)} ({definitions})")
    alterations.note_created(session, table)
    _change_layout(load, Layout(), layout, keeps_rows=False)
    return columns


def alter_table(load: Intake, plan: SchemaPlan) -> tuple[Column, ...]:
    session, table = load.session, load.table
    required = required_columns(load, plan)
    newly_required = [c for c in plan.columns if c.nullable and c.name in required]
    for column in newly_required:
        _refuse_older_nulls(load, plan, column)
    # DuckLake takes a new NOT NULL only on a table that this transaction has not changed yet.
    constrained = [_set_not_null(load, plan, column) for column in newly_required]
    if plan.changes or concerns_layout(load.options):
        current = alterations.current_layout(session, table)
        wanted = wanted_layout(table, plan.columns, _surviving(current, plan), load.options)
        rearranges = plan.retyped or wanted.partitioning != current.partitioning
        keeps_rows = not rearranges or load.any_staying("true")
        rebuilt = _to_rebuild(load, plan)
        current = _change_columns(load, plan, rebuilt, current)
        new = (*plan.added, *(column for _, column in plan.retyped))
        _change_layout(load, current, _mark_untyped(load, wanted, new), keeps_rows)
        # Last, since the new partitioning decides whether a column may be widened.
        for old, wider in plan.retyped:
            if (old, wider) not in rebuilt:
                _alter(load, f"ALTER {identifier(old.name)} TYPE {wider.type}", keeps_rows)
    alterations.require_writable(session, table)
    changed = plan.changes or any(constrained)
    return describe(session, session.table(table)) if changed else plan.columns


def _mark_untyped(load: Intake, layout: Layout, new: Sequence[Column]) -> Layout:
    untyped = set() if load.options.contract else set(map(fold, load.batch.untyped))
    marks = {fold(column.name): UNTYPED_COMMENT for column in new if fold(column.name) in untyped}
    described = {name: text for name, text in layout.column_comments.items() if text}
    return replace(layout, column_comments={**layout.column_comments, **marks, **described})


def _surviving(layout: Layout, plan: SchemaPlan) -> Layout:
    """The layout with nothing about dropped columns, and no marks on those that got a type."""
    dropped = {fold(column.name) for column in plan.dropped}
    retyped = {fold(column.name) for column, _ in plan.retyped}
    comments = {
        name: None if name in retyped and text == UNTYPED_COMMENT else text
        for name, text in layout.column_comments.items()
        if name not in dropped
    }
    keys = tuple(key for key in layout.partitioning if key.column not in dropped)
    return Layout(layout.comment, comments, keys)


def _change_layout(load: Intake, current: Layout, wanted: Layout, keeps_rows: bool) -> None:
    for sql in layout_changes(load.session.table(load.table), current, wanted):
        _run(load, sql, keeps_rows)


def _refuse_older_nulls(load: Intake, plan: SchemaPlan, column: Column) -> None:
    if load.any_staying("true" if column in plan.added else f"{identifier(column.name)} IS NULL"):
        raise InvalidData(
            f"Column {column.name!r} of {load.table} can't be made NOT NULL, because older rows "
            "have no value in it. Fill them first, or leave it out of not_null."
        )


def _set_not_null(load: Intake, plan: SchemaPlan, column: Column) -> bool:
    """DuckLake judges by statistics that it never resets, so it may refuse a clean column."""
    if column not in plan.added and all(column != new for _, new in plan.retyped):
        try:
            _alter(load, f"ALTER {identifier(column.name)} SET NOT NULL")
        except duckdb.CatalogException:
            pass
        else:
            return True
    log.warning(
        "DuckLake can't mark column %r of %s NOT NULL, because it is new or has a new type. "
        "This load is still checked for NULLs in it.",
        column.name,
        load.table,
    )
    return False


def _change_columns(
    load: Intake, plan: SchemaPlan, rebuilt: Sequence[tuple[Column, Column]], layout: Layout
) -> Layout:
    """Add, drop and rebuild. Gives what is left of the layout."""
    going = {fold(column.name) for column in (*plan.dropped, *(old for old, _ in rebuilt))}
    spent = _rebuild(load, rebuilt)
    for column in plan.added:
        _alter(load, f"ADD COLUMN {identifier(column.name)} {column.type}")
    # Only now: no row may be written between this and the new partitioning.
    if any(key.column in going for key in layout.partitioning):
        _alter(load, "RESET PARTITIONED BY")
        layout = replace(layout, partitioning=())
    for name in (*spent, *(column.name for column in plan.dropped)):
        _alter(load, f"DROP COLUMN {identifier(name)}")
    comments = {name: text for name, text in layout.column_comments.items() if name not in going}
    return replace(layout, column_comments=comments)


def _to_rebuild(load: Intake, plan: SchemaPlan) -> list[tuple[Column, Column]]:
    """The columns that DuckLake can't alter, so that a new one must take the place of each.

    A new column comes last. To keep the order, those behind it are recreated too, unless that
    would cost one its NOT NULL.
    """
    needed = [(a, b) for a, b in plan.retyped if not widens(load.type_of(a), load.type_of(b))]
    for old, new in needed:
        if not old.nullable and fold(old.name) not in map(fold, load.options.not_null):
            raise InvalidData(
                f"Column {old.name!r} of {load.table} can't go from {old.type} to {new.type}: "
                "DuckLake would lose its NOT NULL. Name it in not_null, so that loads are checked "
                "for NULLs, or cast the batch."
            )
    if not needed:
        return []
    staying = [column for column in load.existing or () if column not in plan.dropped]
    pairs = list(zip(staying, plan.columns, strict=False))
    tail = pairs[pairs.index(needed[0]) :]
    return tail if all(pair in needed or pair[0].nullable for pair in tail) else needed


def _rebuild(load: Intake, pairs: Sequence[tuple[Column, Column]]) -> list[str]:
    """Put a new column in the place of each old one. Gives the names that the old ones now have.

    A nested column can't be renamed in the transaction that added it, so the old one moves aside.
    """
    session = load.session
    aside = {unique_name("column"): pair for pair in pairs}
    for name, (old, new) in aside.items():
        column = identifier(old.name)
        _alter(load, f"RENAME {column} TO {name}")
        _alter(load, f"ADD COLUMN {column} {new.type}")
        if old.default is not None and not load.type_of(new).children:
            fits = session.value(f"SELECT TRY_CAST({old.default} AS {new.type}) IS NOT NULL")
            if fits:
                _alter(load, f"ALTER {column} SET DEFAULT {old.default}")
    if aside and load.staying != "false":
        assignments = ", ".join(
            f"{identifier(old.name)} = {convert(name, load.type_of(old), load.type_of(new))}"
            for name, (old, new) in aside.items()
        )
        alterations.require_writable(session, load.table)
        session.execute(f"UPDATE {session.table(load.table)} SET {assignments}")
    return list(aside)


def _alter(load: Intake, change: str, keeps_rows: bool = True) -> None:
    sql = f"ALTER TABLE {load.session.table(load.table)} {change}"
    _run(load, sql, keeps_rows)


def _run(load: Intake, sql: str, keeps_rows: bool) -> None:
    alterations.alter(load.session, load.table, sql, keeps_rows)
    alterations.note_altered(load.session, load.table)
