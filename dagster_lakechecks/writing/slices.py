"""A `Partition` as a predicate."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.float_files import past_statistics
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.source import Partition, Window
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.sql.quoting import identifier, literal, require_storable
from dagster_lakechecks.writing.conversion import changed, convert
from dagster_lakechecks.writing.messages import names
from dagster_lakechecks.writing.sqltypes import Type
from dagster_lakechecks.writing.windows import around, joined, window_predicate


@dataclass(frozen=True)
class _Subject:
    """A column or an expression by which rows are sliced."""

    sql: str
    type: Type
    description: str


def partition_predicate(
    session: Session, table: TableName, columns: Sequence[Column], partition: Partition
) -> str:
    """SQL over the table's bare columns that takes the slice. It is never NULL, on any session."""
    return predicates(session, table, columns, partition)(partition)


def predicates(
    session: Session, table: TableName, columns: Sequence[Column], whole: Partition
) -> Callable[[Partition], str]:
    """Gives the predicate of any part of a slice, with no further query."""
    known, listed = {}, listed_parts(table, whole)
    for key in partition_keys(table, whole):
        subject = _subject(session, table, columns, key)
        values = (v for part in listed for v in part.get(key, ()))
        known[key] = subject, _constants(session, subject, values)

    def predicate(partition: Partition) -> str:
        parts = listed_parts(table, partition)
        conditions: list[list[str]] = [[] for _ in parts]
        outer = []
        for key, (subject, constants) in known.items():
            wanted = {index: part[key] for index, part in enumerate(parts) if key in part}
            everything = [value for values in wanted.values() for value in values]
            for index, values in wanted.items():
                conditions[index].append(_matches(subject, values, constants))
            # DuckLake skips no files for an OR, so the same is said again, loosely, without one.
            if len(wanted) == len(parts) and len(everything) > 1:
                if all(isinstance(value, Window) for value in everything):
                    outer.append(_matches(subject, [around(everything)], constants))
                elif len(parts) > 1:
                    outer.append(_matches(subject, everything, constants))
        return f"({' AND '.join([*outer, _any(' AND '.join(part) for part in conditions)])})"

    return predicate


def listed_parts(table: TableName, partition: Partition) -> list[dict[str, list[Any]]]:
    return [{key: _listed(part[key]) for key in part} for part in _parts(table, partition)]


def partition_keys(table: TableName, partition: Partition) -> list[str]:
    return list(dict.fromkeys(key for part in _parts(table, partition) for key in part))


def subject_sql(session: Session, table: TableName, columns: Sequence[Column], key: str) -> str:
    return _subject(session, table, columns, key).sql


def _parts(table: TableName, partition: Partition) -> Sequence[Mapping[str, Any]]:
    parts = [partition] if isinstance(partition, Mapping) else partition
    if not isinstance(parts, list | tuple) or not all(
        isinstance(part, Mapping) and part and all(isinstance(key, str) for key in part)
        for part in parts
    ):
        raise ConfigError(
            f"partition={partition!r} is not valid for {table}. Give a mapping from a column to "
            "its value, such as {'region': 'eu'}, or a list of such mappings."
        )
    return parts


def _is_plain(value: object) -> bool:
    return value is not None and not isinstance(value, Window)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _subject(session: Session, table: TableName, columns: Sequence[Column], key: str) -> _Subject:
    description = f"{key!r} of {table}"
    for column in columns:
        if fold(column.name) == fold(key):
            sql = past_statistics(identifier(column.name), column.type)
            return _Subject(sql, Type.parse(session, column.type), description)
    row = ", ".join(f"CAST(NULL AS {c.type}) AS {identifier(c.name)}" for c in columns)
    try:
        sql = f"({duckdb.SQLExpression(key)})"
        # In WHERE, DuckDB refuses aggregates and window functions.
        (result,) = describe(session, f"(SELECT {sql} FROM (SELECT {row}) WHERE {sql} IS NULL)")
    except (duckdb.ProgrammingError, ValueError) as error:
        known = [column.name for column in columns]
        raise ConfigError(
            f"The partition key {key!r} is neither a column of {table} nor an expression over its "
            f"columns ({str(error).splitlines()[0]})."
            + (did_you_mean(key, known) or f" The columns are {names(known)}.")
        ) from None
    try:
        describe(session, f"(SELECT {sql})")
    except duckdb.BinderException:
        sql = past_statistics(sql, result.type)
        return _Subject(sql, Type.parse(session, result.type), description)
    raise ConfigError(
        f"The partition key {key!r} reads no column of {table}, so it would take every row or "
        "none. Name a column, with no single quotes around it."
    )


def _literal(subject: _Subject, value: object) -> str:
    if isinstance(value, str):
        require_storable(value, f"The partition value {value!r} for {subject.description}")
    try:
        return f"CAST('{value}' AS DOUBLE)" if isinstance(value, float) else literal(value)
    except TypeError:
        raise ConfigError(
            f"{value!r} is not a partition value for {subject.description}. Give text, a number, "
            "a date, a time, None, a Window, or a list of those."
        ) from None


def _constants(session: Session, subject: _Subject, values: Iterable[Any]) -> dict[str, str]:
    """From each value's literal to a constant of the subject's own type, by which files prune."""
    by_kind: dict[object, dict[str, None]] = defaultdict(dict)
    for value in values:
        if _is_plain(value):
            kind = type(value), getattr(value, "tzinfo", None) is None
            by_kind[kind][_literal(subject, value)] = None
    constants = {}
    for given in by_kind.values():
        rows = f"(SELECT unnest([{', '.join(given)}]) AS v)"
        source = Type.parse(session, describe(session, rows)[0].type)
        # Only one spelling of a value is taken, or the keys '1' and '01' would own the same rows.
        inexact = changed("v", source, subject.type, spelled=True) or "false"
        text = f"CAST({convert('v', source, subject.type)} AS VARCHAR)"
        answers = session.execute(f"SELECT {text}, {inexact} FROM {rows}")
        for original, (spelling, refused) in zip(given, answers, strict=True):
            if refused:
                hint = f" Did you mean {spelling!r}?" if spelling else ""
                raise ConfigError(
                    f"The partition value {original} is not exactly a value of "
                    f"{subject.description}, which is {subject.type.sql}.{hint}"
                )
            constants[original] = f"CAST({literal(spelling)} AS {subject.type.sql})"
    return constants


def _matches(subject: _Subject, values: Sequence[Any], constants: Mapping[str, str]) -> str:
    windows = joined([value for value in values if isinstance(value, Window)])
    ranges = [window_predicate(subject.sql, subject.type, w, subject.description) for w in windows]
    plain = [constants[_literal(subject, value)] for value in values if _is_plain(value)]
    if plain:
        ranges.append(f"{subject.sql} IN ({', '.join(dict.fromkeys(plain))})")
    if any(value is None for value in values):
        return _any([f"{subject.sql} IS NULL", *ranges])
    return f"{subject.sql} IS NOT NULL AND {_any(ranges)}"


def _any(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(f'({condition})' for condition in conditions) or 'false'})"
