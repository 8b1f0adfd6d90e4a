"""The relations that `Lake` gives out, which read and never write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import pyarrow as pa
from duckdb import DuckDBPyRelation, Expression

from dagster_lakechecks.catalog.database import Parameters, Session, use_schema
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.variables import call_among, callers_variables
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.sql import side_effects
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.outline import tokenize

_WRITING = ("create", "create_view", "insert", "insert_into", "to_table", "to_view", "update")
_TO_FILES = ("to_csv", "to_parquet", "write_csv", "write_parquet")
"""Their arguments are not SQL."""
_REMEDY = (
    "Change the lake by lake.write or through lake.gated_connection(), or use "
    "lake.connection() to bypass the gate."
)


def query(gate: Gate, sql: str, parameters: Parameters) -> DuckDBPyRelation:
    namespace = gate.namespace(tables=())  # only a view or a macro can hide a write
    require_query(sql, namespace, "Lake.sql")
    connection = gate.database.user_connection()
    return for_reading(connection.sql(sql, params=parameters), namespace)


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
    return for_reading(connection.sql(Scans(session).view(entry)), book.namespace)


def of_rows(gate: Gate, rows: pa.Table) -> DuckDBPyRelation:
    connection = gate.database.user_connection()
    return for_reading(connection.from_arrow(rows), gate.namespace(tables=()))


def require_query(sql: str, namespace: Namespace, what: str) -> None:
    if not side_effects.only_selects(sql):
        raise ConfigError(f"{what} only reads. {_REMEDY}")
    side_effects.require_reading(sql, namespace, what)


def for_reading(relation: DuckDBPyRelation, namespace: Namespace) -> DuckDBPyRelation:
    return cast("DuckDBPyRelation", _ReadingRelation(relation, namespace))


def unwrapped(value: Any) -> Any:
    return value._relation if issubclass(type(value), StandIn) else value


def for_duckdb(variables: Mapping[str, Any]) -> dict[str, Any]:
    """With DuckDB's own relations, and the variables that those name."""
    stand_ins = (value for value in variables.values() if issubclass(type(value), StandIn))
    inner = {name: value for each in stand_ins for name, value in each._variables.items()}
    return inner | {name: unwrapped(value) for name, value in variables.items()}


class StandIn(ABC):
    """A wrapper of a relation, since DuckDB's class can't be extended."""

    def __init__(self, relation: DuckDBPyRelation) -> None:
        self._relation = relation
        self._variables: dict[str, Any] = {}
        """The Python variables that its SQL names. DuckDB looks them up again at each step."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return DuckDBPyRelation  # for isinstance

    def __getattr__(self, name: str) -> Any:
        if name in ("_relation", "_variables"):  # a copy is made without __init__
            raise AttributeError(name)
        found = getattr(self._relation, name)
        return (
            partial(self._guarded, name, found)
            if callable(found)
            else self._wrapped(found, self._variables)
        )

    @abstractmethod
    def _admit(self, sql: str) -> None: ...

    @abstractmethod
    def _derived(self, relation: DuckDBPyRelation) -> "StandIn": ...

    @abstractmethod
    def _call(self, name: str, call: Callable[[], Any]) -> Any: ...

    def _guarded(
        self, name: str, method: Callable[..., Any], /, *arguments: Any, **named: Any
    ) -> Any:
        given = () if name in _TO_FILES else (*arguments, *named.values())
        texts = [str(each) for each in given if isinstance(each, str | Expression)]
        for text in texts:  # an expression can hold a subquery
            self._admit(text)
        variables = self._variables | for_duckdb(
            callers_variables(token.value for text in texts for token in tokenize(text))
        )
        for other in (each for each in given if issubclass(type(each), StandIn)):
            variables |= other._variables
        named = {name: unwrapped(value) for name, value in named.items()}
        call = partial(call_among, variables, method, *map(unwrapped, arguments), **named)
        return self._wrapped(self._call(name, call), variables)

    def _wrapped(self, value: Any, variables: dict[str, Any]) -> Any:
        if type(value) is DuckDBPyRelation:
            value = self._derived(value)
            value._variables = variables
        return value


class _ReadingRelation(StandIn):
    """DuckDB has no read-only connection, and a READ ONLY transaction would hide later commits."""

    def __init__(self, relation: DuckDBPyRelation, namespace: Namespace) -> None:
        super().__init__(relation)
        self._namespace = namespace

    def query(self, virtual_table_name: str, sql_query: str) -> Any:
        require_query(sql_query, self._namespace, "A relation of the lake")
        return self.__getattr__("query")(virtual_table_name, sql_query)

    def _admit(self, sql: str) -> None:
        side_effects.require_reading(sql, self._namespace, "A relation of the lake")

    def _derived(self, relation: DuckDBPyRelation) -> StandIn:
        return _ReadingRelation(relation, self._namespace)

    def _call(self, name: str, call: Callable[[], Any]) -> Any:
        if name in _WRITING:
            raise ConfigError(
                f"A relation of the lake only reads, so it refuses {name}(). {_REMEDY}"
            )
        return call()


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **named: self.__getattr__(name)(*arguments, **named)


# Python looks for these on the class alone.
for _name in ("arrow_c_stream", "contains", "dir", "getitem", "len", "repr", "str"):
    setattr(StandIn, f"__{_name}__", _forwarded(f"__{_name}__"))
