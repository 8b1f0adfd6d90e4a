"""A user's own SQL inside a gated transaction: running one statement, and what it changed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa

from dagster_lakechecks import writing
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe, ensure_schema, list_tables
from dagster_lakechecks.gate.effects import Effect, Gone, NewBook, Redefinition, Summary, Written
from dagster_lakechecks.gate.steps import tracking
from dagster_lakechecks.gate.steps.write import require_reading_slice
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.rulebook import shelf
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.commands import Command
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import literal, require_storable
from dagster_lakechecks.writing import alterations

_ADDS_FILES = "add_data_files"
_SIGN_OF_OTHER_DATABASE = "can only write to a single attached database"
_NOTHING = pa.schema({"Success": pa.bool_()})
Ran = tuple[pa.Table, list[Effect]]


@dataclass(frozen=True)
class Execution:
    """One run of a statement in an open transaction."""

    session: Session
    so_far: Summary
    command: Command
    execute: Callable[[], pa.Table]
    is_temporary: bool = False
    """What it changes is the connection's own, and not the lake's."""
    tolerating: Callable[[], AbstractContextManager[None]] = nullcontext
    """It may swallow an error. The statement then counts as one that may have run in part."""

    def run(self) -> Ran:
        session, book = self.session, self.so_far.book
        require_no_side_effect(self.command, book.namespace)
        try:
            with session.users_names():
                # This changes nothing, but the transaction can then write no other database.
                ensure_schema(session, "main")
                rows, effects = self._dispatch()
        except duckdb.TransactionException as error:
            if _SIGN_OF_OTHER_DATABASE not in str(error):
                raise
            raise not_the_lakes() from None
        if any(isinstance(e, Redefinition) or _is_of_rules(e) for e in effects):
            effects.append(NewBook(shelf.reread(session, self.so_far.base, book)))
        return rows, effects

    def _dispatch(self) -> Ran:
        if self.command.changes_definitions:
            return self._change_definitions()
        if self.command.changes_rows and not self.is_temporary:
            return self._change_rows()
        return self._query()

    def _attempt(self, action: Callable[[], pa.Table | None]) -> pa.Table:
        rows = None
        with self.tolerating():
            rows = action()
        return _NOTHING.empty_table() if rows is None else rows

    def _query(self) -> Ran:
        """`ducklake_add_data_files` names its table by any expression, so find it by its count."""
        session, namespace = self.session, self.so_far.book.namespace
        tables = sorted(namespace.tables, key=str) if adds_files(self.command, namespace) else []

        def counts() -> list[int]:
            return [session.value(f"SELECT count(*) FROM {session.table(t)}") for t in tables]

        before, result, after = counts(), self._attempt(self.execute), counts()
        return result, [
            self._written(table, now - then, f"files were added to {table}")
            for table, then, now in zip(tables, before, after, strict=True)
            if now != then
        ]

    def _change_rows(self) -> Ran:
        table = self._target()
        if table and self.command.outline.verb not in ("delete", "truncate"):
            alterations.require_writable(self.session, table)
        result = self._attempt(self.execute)  # DuckDB has the best words for a wrong name
        if table is None and len(result):
            raise not_the_lakes()
        return result, [self._written(table, _count(result))] if table else []

    def _change_definitions(self) -> Ran:
        session, command = self.session, self.command
        verb, query = command.outline.verb, command.query_of_new_table
        alters = verb in ("alter", "comment")
        if verb != "drop" and not self.is_temporary:
            # The values of a CREATE TABLE AS are rows. Its columns' names are looked at below.
            for token in command.tokens[: -len(query) or None]:
                require_storable(token.value, "A name or a text in the statement")
        target = self._target() if alters and not self.is_temporary else None
        tables, views = list_tables(session), list_tables(session, "view")
        result = self._attempt(
            partial(alterations.alter, session, target, command.sql) if target else self.execute
        )
        tables_now, views_now = list_tables(session), list_tables(session, "view")
        before, now = tables | views, tables_now | views_now
        changed = [name for name, version in now.items() if before.get(name) != version]
        if alters and changed and not target:
            raise not_the_lakes()
        if target and target in changed:
            alterations.note_altered(session, target)
        for made in () if alters else changed:
            alterations.note_created(session, made)
            for column in describe(session, session.table(made)) if query else ():
                require_storable(column.name, f"The column name {column.name!r} of {made}")
        written = [name for name in changed if name in tables_now]
        gone = [name for name in tables if name not in tables_now]
        redefined = {*gone, *(views.keys() - views_now.keys()), *(views_now.keys() & changed)}
        macros = frozenset(self._macros())
        effects: list[Effect] = [
            *(Gone(name, next(iter(written), None)) for name in gone),
            *(self._written(t, 0, f"{t} is gone") for t in gone if t in self.so_far.book.table_ids),
            *(self._written(t, _count(result), self._why_full(t, target)) for t in written),
        ]
        if changed or redefined or macros:
            effects.append(Redefinition(frozenset(() if verb == "comment" else redefined), macros))
        return result, effects

    def _why_full(self, table: TableName, altered: TableName | None) -> str | None:
        """Why earlier counts of the table no longer hold, or None if they do."""
        if table != altered:
            return f"{table} is new"
        is_reshaped = table in alterations.reshaped(self.session)
        return f"the schema of {table} has changed" if is_reshaped else None

    def _macros(self) -> Iterator[str]:
        """The names of the macros that it may have changed, which the catalog does not show yet."""
        outline = self.command.outline
        if outline.kind in ("macro", "function") and not self.command.says_temporary:
            yield fold(outline.name[-1])
        elif (outline.verb, outline.kind) == ("drop", "schema"):
            folded = (name.folded for name, _ in self.so_far.book.namespace.macros)
            yield from (name for schema, name in folded if schema == fold(outline.name[-1]))

    def _written(self, table: TableName, n_rows: int, why_full: str | None = None) -> Written:
        command, so_far = self.command, self.so_far
        may_remove = command.changes_rows and command.may_remove_rows
        change = tracking.unseen(self.session, so_far, table, why_full, may_remove)
        write = TableWrite(table, "sql", n_rows)
        options = so_far.sql_options(table)
        return Written(table, change, write, options, command.brings_rows, clears=command.clears)

    def _target(self) -> TableName | None:
        """The lake's table or view that the statement names."""
        namespace, name = self.so_far.book.namespace, self.command.target
        if namespace.is_elsewhere(name):
            return None
        searched = self.session.value(
            "SELECT list_filter(current_schemas(false), "
            f"lambda name: in_search_path({literal(self.session.alias)}, name))"
        )
        return next(filter(namespace.lookup, namespace.candidates(name, [*searched, "main"])), None)


def adds_files(command: Command, namespace: Namespace) -> bool:
    return command.is_query and _ADDS_FILES in side_effects.writers(command.sql, namespace)


def require_no_side_effect(command: Command, namespace: Namespace) -> None:
    if command.outline.verb in ("checkpoint", "force"):
        raise not_the_lakes()
    if why := side_effects.why_writing(command.sql, namespace, [_ADDS_FILES] * command.is_query):
        raise ConfigError(f"The gate refuses this statement: it {why}")


def not_the_lakes() -> ConfigError:
    return ConfigError(
        "SQL in the gate changes only the lake's own tables, views, macros and schemas, and this "
        "statement reaches something else. Use lake.connection() to bypass the gate."
    )


def settle_rows(session: Session, so_far: Summary) -> list[Effect]:
    """A last step, for the rows that SQL wrote, since staging never saw them."""
    for table in so_far.by_sql:
        writing.settle_pending_rows(session, table)
    return []


def require_as_declared(session: Session, so_far: Summary) -> list[Effect]:
    """A last step: SQL must keep to the contract, `not_null` and partition of its table's asset."""
    for table in so_far.by_sql:
        if (options := so_far.sql_options(table)).partition is not None:
            require_reading_slice(table, options.partition, so_far.book.namespace)
        writing.require_as_declared(session, table, options)
    return []


def _count(result: pa.Table) -> int:
    return int(result[0][0].as_py()) if result.column_names == ["Count"] and len(result) else 0


def _is_of_rules(effect: Effect) -> bool:
    return isinstance(effect, Written) and effect.table == RULES_TABLE
