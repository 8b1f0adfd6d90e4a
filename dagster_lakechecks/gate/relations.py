"""The relations that `Lake` gives out, which read and never write."""

from collections.abc import Callable
from typing import Any, cast

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation, Expression

from dagster_lakechecks.catalog.database import Parameters, Session, use_schema
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.namespace import Namespace

_WRITING = ("create", "create_view", "insert", "insert_into", "to_table", "to_view", "update")
_TO_FILES = ("to_csv", "to_parquet", "write_csv", "write_parquet")
"""Their arguments are no SQL."""
_REMEDY = (
    "Change the lake by lake.write, or by tx.sql inside `with lake.transaction() as tx`, or use "
    "lake.connection() to go round the gate."
)


def query(gate: Gate, sql: str, parameters: Parameters) -> DuckDBPyRelation:
    namespace = gate.namespace(tables=())  # only a view or a macro can hide a write
    require_query(sql, namespace, "Lake.sql")
    connection = gate.database.user_connection()
    return for_reading(connection, connection.sql(sql, params=parameters), namespace)


def failing_rows(gate: Gate, select: Callable[[Rulebook], list[Entry]]) -> DuckDBPyRelation:
    (entry,) = select(book := gate.book())
    if entry.record.unsupported and not entry.stored:
        raise ConfigError(f"{entry.name}: {entry.record.unsupported}")
    if entry.sql is None:
        why = "is about loads" if entry.kind.is_about_loads else "has no view"
        raise ConfigError(f"{entry.name} {why}, so it has no failing rows.")
    side_effects.require_reading(entry.sql, book.namespace, f"The check {entry.name}")
    session = Session(gate.database, connection := gate.database.cursor())
    use_schema(connection, session.alias, "main")
    return for_reading(connection, connection.sql(Scans(session).view(entry)), book.namespace)


def of_rows(gate: Gate, rows: pa.Table) -> DuckDBPyRelation:
    connection = gate.database.user_connection()
    return for_reading(connection, connection.from_arrow(rows), gate.namespace(tables=()))


def require_query(sql: str, namespace: Namespace, what: str) -> None:
    if not side_effects.only_selects(sql):
        raise ConfigError(f"{what} only reads. {_REMEDY}")
    side_effects.require_reading(sql, namespace, what)


def for_reading(
    connection: DuckDBPyConnection, relation: DuckDBPyRelation, namespace: Namespace
) -> DuckDBPyRelation:
    # The stand-in's methods come between DuckDB and the variables that the caller's SQL names.
    connection.execute("SET SESSION python_scan_all_frames = true")
    return cast("DuckDBPyRelation", _wrapped(relation, namespace))


def _wrapped(value: Any, namespace: Namespace) -> Any:
    return _Relation(value, namespace) if isinstance(value, DuckDBPyRelation) else value


class _Relation:
    """A stand-in, since DuckDB's class can't be extended.

    DuckDB has no read-only connection, and a READ ONLY transaction would hide later commits.
    """

    def __init__(self, relation: DuckDBPyRelation, namespace: Namespace) -> None:
        self._relation, self._namespace = relation, namespace

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return DuckDBPyRelation  # for isinstance

    def __getattr__(self, name: str) -> Any:
        if name in ("_relation", "_namespace"):  # a copy is made without __init__
            raise AttributeError(name)
        found = getattr(self._relation, name)
        return self._guarded(name, found) if callable(found) else _wrapped(found, self._namespace)

    def query(self, virtual_table_name: str, sql_query: str) -> Any:
        require_query(sql_query, self._namespace, "A relation of the lake")
        return self.__getattr__("query")(virtual_table_name, sql_query)

    def _guarded(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            if name in _WRITING:
                raise ConfigError(f"A relation of the lake only reads, so no {name}(). {_REMEDY}")
            if name in _TO_FILES:
                return method(*arguments, **named)
            result = method(
                *map(self._admitted, arguments), **{k: self._admitted(v) for k, v in named.items()}
            )
            return _wrapped(result, self._namespace)

        return call

    def _admitted(self, argument: Any) -> Any:
        if type(argument) is _Relation:
            return argument._relation
        if isinstance(argument, str | Expression):  # an expression can hold a subquery
            side_effects.require_reading(str(argument), self._namespace, "A relation of the lake")
        return argument


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **named: self.__getattr__(name)(*arguments, **named)


# Python looks for these on the class alone.
for _name in ("arrow_c_stream", "contains", "dir", "getitem", "len", "repr", "str"):
    setattr(_Relation, f"__{_name}__", _forwarded(f"__{_name}__"))
