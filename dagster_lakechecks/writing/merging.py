"""Merging by key: the table's rows with a key of the batch give way to the batch's."""

from collections.abc import Sequence
from typing import Literal

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.float_files import past_statistics
from dagster_lakechecks.catalog.key_index import KeyIndex, Sought
from dagster_lakechecks.catalog.tables import PENDING, Column
from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.sql.quoting import identifier, identifiers
from dagster_lakechecks.writing.conversion import unsigned_zeros
from dagster_lakechecks.writing.layout import find_column
from dagster_lakechecks.writing.messages import example, names
from dagster_lakechecks.writing.schema import Intake, SchemaPlan
from dagster_lakechecks.writing.sqltypes import FLOATS, Type


def named_by(
    option: Literal["key", "sequence_by"], load: Intake, plan: SchemaPlan
) -> tuple[Column, ...]:
    """The table's columns that an option names. The batch must have them."""
    listed = getattr(load.options, option)
    found = dict.fromkeys(find_column(load.table, plan.columns, name, option) for name in listed)
    for column in found:
        if fold(column.name) not in plan.transfers:
            raise InvalidData(
                f"The batch for {load.table} lacks its {option} {column.name!r}. Add it."
            )
    return tuple(found)


def require_sound_keys(load: Intake, key: Sequence[Column], rows: str) -> None:
    """With a repeated key one row would win by chance, and a NULL key matches nothing."""
    session, batch = load.session, load.batch
    listed = [column.name for column in key]
    quoted = list(map(identifier, listed))
    subject = f"The batch for {load.table} can't be merged by {names(listed)}"
    missing = " OR ".join(f"{name} IS NULL" for name in quoted)
    if n := batch.count(session, rows, [missing])[0]:
        shown = example(session, rows, missing, *quoted) if len(key) > 1 else ""
        raise InvalidData(
            f"{subject}: the key is NULL in {counted(n, 'row')}{shown}. Fill or drop them."
        )
    if load.options.sequence_by:
        return
    repeats = repeated(listed, rows)
    if n := batch.ask(session, f"SELECT count(*) FROM {repeats}")[0][0]:
        raise InvalidData(
            f"{subject}: it repeats {counted(n, 'key')}"
            f"{example(session, repeats, 'true', *quoted)}. Keep one row for each key, or give "
            "sequence_by."
        )


def key_predicate(session: Session, key: Sequence[Column], rows: str) -> str:
    """True for the table's rows whose key is in `rows`."""
    return f"({_in_range(session, key, rows)} AND {_among(key, rows)})"


def located(
    load: Intake, key: Sequence[Column], rows: str, index: KeyIndex
) -> tuple[str, str | None]:
    """`key_predicate` for the batch and, if the index can narrow them, a condition on files."""
    session, n_keys = load.session, load.batch.n_rows
    if not n_keys:
        return "false", None
    in_range, listed = _in_range(session, key, rows), [column.name for column in key]
    left = f"FROM {session.table(load.table)} WHERE {in_range} AND NOT {PENDING}"
    sought = Sought(f"SELECT {identifiers(listed)} FROM {rows}", [c.type for c in key], n_keys)
    files = index.narrowing(load.table, listed, sought, left)
    return f"({files or in_range} AND {_among(key, rows)})", files


def _in_range(session: Session, key: Sequence[Column], rows: str) -> str:
    """Constant bounds let DuckLake skip files."""
    conditions = []
    for column in key:
        name, type_ = identifier(column.name), Type.parse(session, column.type)
        conditions.append(f"{name} IS NOT NULL")
        if not type_.children and type_.kind not in FLOATS:  # statistics leave NaN out
            bounds = session.bind(f"(SELECT [min({name}), max({name})] FROM {rows})")
            conditions.append(f"{name} >= {bounds}[1] AND {name} <= {bounds}[2]")
    return " AND ".join(conditions)


def _among(key: Sequence[Column], rows: str) -> str:
    listed = ", ".join(past_statistics(identifier(column.name), column.type) for column in key)
    return f"({listed}) IN (SELECT {listed} FROM {rows})"


def completed(
    load: Intake,
    key: Sequence[Column],
    rows: str,
    n_given: int,
    held: str,
    columns: Sequence[Column],
    plan: SchemaPlan,
) -> str:
    """A copy of `rows` in which the columns that the batch lacks keep the table's values."""
    session, listed = load.session, [column.name for column in key]
    matched = f"(FROM {session.table(load.table)} WHERE {held})"
    values = ", ".join(
        f"given.{name}"
        if fold(column.name) in plan.transfers
        else f"CASE WHEN held.{identifier(listed[0])} IS NULL THEN given.{name} "
        f"ELSE {unsigned_zeros(f'held.{name}', load.type_of(column))} END AS {name}"
        for column in columns
        for name in [identifier(column.name)]
    )
    joined = f"{rows} AS given LEFT JOIN {matched} AS held ON {same_key(key)}"
    copy, n_rows = session.keep(f"SELECT {values} FROM {joined}", "merged")
    if n_rows != n_given:
        shown = example(session, repeated(listed, copy), "true", *map(identifier, listed))
        raise InvalidData(
            f"{load.table} holds a key of the batch more than once{shown}, so it is unclear which "
            "row's other columns to keep. Remove the repeats, or give every column."
        )
    return copy


def same_key(key: Sequence[Column]) -> str:
    """For a join of the batch's rows, as `given`, with the table's, as `held`."""
    return " AND ".join(
        f"given.{name} = {past_statistics(f'held.{name}', column.type)}"
        for column in key
        for name in [identifier(column.name)]
    )


def repeated(key: Sequence[str], rows: str) -> str:
    return f"(SELECT {identifiers(key)} FROM {rows} GROUP BY ALL HAVING count(*) > 1)"
