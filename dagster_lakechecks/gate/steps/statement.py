"""A user's own SQL inside a gated transaction: what may run, and what it changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
from duckdb import StatementType

from dagster_lakechecks.catalog.database import Parameters, Session
from dagster_lakechecks.catalog.tables import definitions, describe, ensure_schema
from dagster_lakechecks.model.errors import ConfigError, QueryFailed
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql import outline, side_effects, syntax
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import require_storable
from dagster_lakechecks.writing import alterations

_QUERIES = (StatementType.SELECT, StatementType.CALL)
_ON_ROWS = (
    *(StatementType.INSERT, StatementType.UPDATE),
    *(StatementType.DELETE, StatementType.MERGE_INTO),
)
_ON_DEFINITIONS = (StatementType.CREATE, StatementType.ALTER, StatementType.DROP)
_OUTSIDE_THE_LAKE = {"secret", "database", "checkpoint", "force"}
_ADDS_FILES = "add_data_files"
_SIGN_OF_OTHER_DATABASE = "can only write to a single attached database"
_NOTHING = pa.table({"Success": pa.array([], pa.bool_())})


@dataclass(frozen=True)
class Effect:
    """What one statement gave, and did."""

    result: pa.Table
    written: Mapping[TableName, int] = field(default_factory=dict)
    """The tables whose rows or definition it changed, each with its count of rows."""
    gone: Mapping[TableName, TableName | None] = field(default_factory=dict)
    """The tables that it dropped, and those that it renamed with their new names."""
    redefined: bool = False
    """A name may now mean something else."""


def require_one_statement(sql: str) -> StatementType:
    try:
        found = syntax.statements(sql)
    except (duckdb.Error, TypeError) as error:
        raise QueryFailed(f"DuckDB can't read the statement: {error}") from None
    if len(found) != 1:
        raise ConfigError(
            f"tx.sql takes one statement, and this is {len(found)}. Call it for each."
        )
    if found[0].type not in (*_QUERIES, *_ON_ROWS, *_ON_DEFINITIONS):
        raise ConfigError(
            f"tx.sql refuses a {found[0].type.name} statement, which could get round the gate. "
            "The `with` block begins and ends the transaction; settings go to Lake(settings=…)."
        )
    return found[0].type


def run(session: Session, namespace: Namespace, sql: str, parameters: Parameters) -> Effect:
    type_, statement = require_one_statement(sql), outline.outline(sql)
    if {statement.verb, statement.kind} & _OUTSIDE_THE_LAKE:
        raise _not_the_lakes()
    if why := side_effects.why_writing(sql, namespace, [_ADDS_FILES] if type_ in _QUERIES else []):
        raise ConfigError(f"tx.sql refuses this statement: it {why}")
    try:
        with session.users_names():
            if type_ in _QUERIES:
                return _query(session, namespace, sql, parameters)
            # This changes nothing, but DuckDB then lets the transaction write no other database.
            ensure_schema(session, "main")
            change = _change_rows if type_ in _ON_ROWS else _change_definitions
            return change(session, namespace, sql, parameters)
    except duckdb.TransactionException as error:
        if _SIGN_OF_OTHER_DATABASE not in str(error):
            raise
    raise _not_the_lakes()


def _query(session: Session, namespace: Namespace, sql: str, parameters: Parameters) -> Effect:
    """The table that is given files can be any expression, so it is found by its new rows."""
    tables = sorted(namespace.tables, key=str) if side_effects.writers(sql, namespace) else []

    def counts() -> list[int]:
        return [session.value(f"SELECT count(*) FROM {session.table(t)}") for t in tables]

    before, result, after = counts(), _execute(session, sql, parameters), counts()
    grown = zip(tables, before, after, strict=True)
    return Effect(result, {table: now - then for table, then, now in grown if now != then})


def _change_rows(
    session: Session, namespace: Namespace, sql: str, parameters: Parameters
) -> Effect:
    statement = outline.outline(sql)
    table = _resolve(session, namespace, statement.name)
    if table and statement.verb not in ("delete", "truncate"):
        alterations.require_writable(session, table)
    result = _execute(session, sql, parameters)  # DuckDB has the best words for a wrong name
    if table is None:
        raise _not_the_lakes()
    returns_rows = result.column_names != ["Count"]
    return Effect(result, {table: len(result) if returns_rows else result[0][0].as_py()})


def _change_definitions(
    session: Session, namespace: Namespace, sql: str, parameters: Parameters
) -> Effect:
    statement = outline.outline(sql)
    alters = statement.verb in ("alter", "comment")
    # The values of a CREATE TABLE AS are rows. Its columns' names are looked at below.
    is_table = (statement.verb, statement.kind) == ("create", "table")
    query = outline.after(statement.rest, "as") if is_table else ()
    if statement.verb != "drop":
        for token in outline.tokenize(sql)[: -len(query) or None]:
            require_storable(token.value, "A name or a text in the statement")
    name = statement.name[:-1] if statement.kind == "column" else statement.name
    target = _resolve(session, namespace, name) if alters and not parameters else None
    tables, views = definitions(session)
    if target:
        alterations.alter(session, target, sql)
    result = _NOTHING if target else _execute(session, sql, parameters)
    tables_now, views_now = definitions(session)
    before, now = tables | views, tables_now | views_now
    changed = [name for name, version in now.items() if before.get(name) != version]
    if alters and changed and not target:
        raise _not_the_lakes()
    if target and target in changed:
        alterations.note_altered(session, target)
    for made in () if alters else changed:
        alterations.note_created(session, made)
        for column in describe(session, session.table(made)) if query else ():
            require_storable(column.name, f"The column name {column.name!r} of {made}")
    n_rows = result[0][0].as_py() if len(result) else 0
    written = {name: n_rows for name in changed if name in tables_now}
    gone = {name: next(iter(written), None) for name in tables if name not in tables_now}
    return Effect(result, written, gone, redefined=True)


def _resolve(session: Session, namespace: Namespace, name: tuple[str, ...]) -> TableName | None:
    """The lake's table or view that a name means."""
    padded = ("", "", "", *name)[-3:]
    reference = dict(zip(("catalog_name", "schema_name", "table_name"), padded, strict=True))
    if namespace.is_elsewhere(reference):
        return None
    candidates = namespace.candidates(reference, (session.database.config.schema, "main"))
    return next(filter(namespace.lookup, candidates), None)


def _execute(session: Session, sql: str, parameters: Parameters) -> pa.Table:
    return session.connection.execute(sql, parameters).to_arrow_table()


def _not_the_lakes() -> ConfigError:
    return ConfigError(
        "tx.sql changes only the lake's own tables, views, macros and schemas, and this statement "
        "reaches something else. Use lake.connection() to go round the gate."
    )
