"""A user's own SQL inside a gated transaction: what may run, and what it changed."""

from collections import Counter

import duckdb
import pyarrow as pa
from duckdb import StatementType

from dagster_lakechecks import writing
from dagster_lakechecks.catalog.database import Parameters, Session
from dagster_lakechecks.catalog.tables import describe, ensure_schema, list_tables
from dagster_lakechecks.checking.change import TableChange
from dagster_lakechecks.gate.effects import Effect, Gone, NewBook, Summary, Written
from dagster_lakechecks.model.errors import ConfigError, QueryFailed
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import TableWrite
from dagster_lakechecks.model.source import detached
from dagster_lakechecks.rulebook import shelf
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.records import RULES_TABLE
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
_NOTHING = pa.schema({"Success": pa.bool_()})
_Ran = tuple[pa.Table, list[Effect]]


class Statement:
    """A step that must show the same rows if it is run again."""

    def __init__(self, sql: str, parameters: Parameters) -> None:
        self._sql, self._type = sql, _require_one_statement(sql)
        self._outline = outline.outline(sql)
        self._parameters = detached(parameters)  # the caller may reuse its list or dict
        self.rows: pa.Table | None = None

    def __call__(self, session: Session, so_far: Summary) -> list[Effect]:
        rows, effects = self._run(session, so_far.book)
        if redefined := self._type in _ON_DEFINITIONS:  # a name may now mean something else
            _require_no_shadow(session)
        if redefined or any(isinstance(e, Written) and e.table == RULES_TABLE for e in effects):
            why = "a SQL statement may have changed any table" if redefined else None
            book = shelf.reread(session, so_far.base, so_far.book)
            effects.append(NewBook(book, why_everything=why))
        if self.rows is not None and not _same_rows(self.rows, rows):
            raise QueryFailed(
                "A check raised an error, so the transaction had to be written again, and one of "
                "its statements then gave other rows than it had shown. Nothing was written. "
                "Mend the check that raises, for example with TRY_CAST."
            )
        self.rows = rows
        return effects

    def _run(self, session: Session, book: Rulebook) -> _Ran:
        if {self._outline.verb, self._outline.kind} & _OUTSIDE_THE_LAKE:
            raise _not_the_lakes()
        allowed = [_ADDS_FILES] if self._type in _QUERIES else []
        if why := side_effects.why_writing(self._sql, book.namespace, allowed):
            raise ConfigError(f"tx.sql refuses this statement: it {why}")
        try:
            with session.users_names():
                if self._type in _QUERIES:
                    return self._query(session, book)
                # This changes nothing, but the transaction can then write no other database.
                ensure_schema(session, "main")
                change = self._change_rows if self._type in _ON_ROWS else self._change_definitions
                return change(session, book)
        except duckdb.TransactionException as error:
            if _SIGN_OF_OTHER_DATABASE not in str(error):
                raise
        raise _not_the_lakes()

    def _query(self, session: Session, book: Rulebook) -> _Ran:
        """The table that is given files can be any expression, so it is found by its new rows."""
        adds_files = side_effects.writers(self._sql, book.namespace)
        tables = sorted(book.namespace.tables, key=str) if adds_files else []

        def counts() -> list[int]:
            return [session.value(f"SELECT count(*) FROM {session.table(t)}") for t in tables]

        before, result, after = counts(), self._execute(session), counts()
        grown = zip(tables, before, after, strict=True)
        return result, [_written(table, now - then) for table, then, now in grown if now != then]

    def _change_rows(self, session: Session, book: Rulebook) -> _Ran:
        table = _resolve(session, book.namespace, self._outline.name)
        if table and self._outline.verb not in ("delete", "truncate"):
            alterations.require_writable(session, table)
        result = self._execute(session)  # DuckDB has the best words for a wrong name
        if table is None:
            raise _not_the_lakes()
        returns_rows = result.column_names != ["Count"]
        return result, [_written(table, len(result) if returns_rows else result[0][0].as_py())]

    def _change_definitions(self, session: Session, book: Rulebook) -> _Ran:
        alters = self._outline.verb in ("alter", "comment")
        # The values of a CREATE TABLE AS are rows. Its columns' names are looked at below.
        is_table = (self._outline.verb, self._outline.kind) == ("create", "table")
        query = outline.after(self._outline.rest, "as") if is_table else ()
        if self._outline.verb != "drop":
            for token in outline.tokenize(self._sql)[: -len(query) or None]:
                require_storable(token.value, "A name or a text in the statement")
        name = self._outline.name[:-1] if self._outline.kind == "column" else self._outline.name
        is_plain = alters and not self._parameters
        target = _resolve(session, book.namespace, name) if is_plain else None
        tables, views = list_tables(session), list_tables(session, "view")
        if target:
            alterations.alter(session, target, self._sql)
        result = _NOTHING.empty_table() if target else self._execute(session)
        tables_now, views_now = list_tables(session), list_tables(session, "view")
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
        written = [name for name in changed if name in tables_now]
        gone = [name for name in tables if name not in tables_now]
        return result, [
            *(Gone(name, next(iter(written), None)) for name in gone),
            *(_written(name, 0) for name in gone if name in book.table_ids),
            *(_written(name, n_rows) for name in written),
        ]

    def _execute(self, session: Session) -> pa.Table:
        return session.connection.execute(self._sql, self._parameters).to_arrow_table()


def settle_rows(session: Session, so_far: Summary) -> list[Effect]:
    """A last step, for the rows that no staged copy has been through."""
    by_sql = {write.table for write in so_far.writes if write.mode == "sql"}
    for table in by_sql & so_far.book.namespace.tables:
        writing.settle_pending_rows(session, table)
    return []


def _written(table: TableName, n_rows: int) -> Written:
    change = TableChange(why_full=f"a SQL statement changed {table}")
    return Written(table, change, TableWrite(table, "sql", n_rows))


def _require_one_statement(sql: str) -> StatementType:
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


def _resolve(session: Session, namespace: Namespace, name: tuple[str, ...]) -> TableName | None:
    """The lake's table or view that a name means."""
    if namespace.is_elsewhere(name):
        return None
    candidates = namespace.candidates(name, (session.database.config.schema, "main"))
    return next(filter(namespace.lookup, candidates), None)


def _same_rows(first: pa.Table, second: pa.Table) -> bool:
    if first.equals(second):
        return True
    return Counter(map(repr, first.to_pylist())) == Counter(map(repr, second.to_pylist()))


def _require_no_shadow(session: Session) -> None:
    for (name,) in session.execute(
        "SELECT table_name FROM duckdb_tables() WHERE temporary UNION ALL "
        "SELECT view_name FROM duckdb_views() WHERE database_name = 'temp' UNION ALL "
        "SELECT function_name FROM duckdb_functions() WHERE database_name = 'temp'"
    ):
        if not name.startswith("_lakechecks_"):
            raise ConfigError(
                f"The temporary {name!r} could stand in for a table of the lake inside a check. "
                "Use a CTE, or a table in the lake."
            )


def _not_the_lakes() -> ConfigError:
    return ConfigError(
        "tx.sql changes only the lake's own tables, views, macros and schemas, and this statement "
        "reaches something else. Use lake.connection() to go round the gate."
    )
