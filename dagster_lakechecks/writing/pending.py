"""The uncommitted rows that a user's SQL has written. They never went through staging."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import PENDING, Column, describe
from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing import alterations
from dagster_lakechecks.writing.conversion import unsigned_zeros
from dagster_lakechecks.writing.messages import example
from dagster_lakechecks.writing.sqltypes import FLOATS, Type, any_leaf, any_of
from dagster_lakechecks.writing.values import PLACEHOLDERS

_FIRST_PENDING_ROW_ID = 10**18
MAY_SHARE_ITS_ID = f"rowid >= {_FIRST_PENDING_ROW_ID}"
"""A row that was inserted and updated in one commit keeps its pending id for good."""
NEGATIVE_ZEROS = dict.fromkeys(FLOATS, lambda value: f"{value} + 0 = 0 AND signbit({value})")


def are_identifiable(columns: Iterable[Column]) -> bool:
    """Whether `PENDING` finds them in such a table. A `snapshot_id` column hides DuckLake's own."""
    return all(fold(column.name) != "snapshot_id" for column in columns)


def settle_pending_rows(session: Session, table: TableName) -> None:
    """Refuse text that would spoil its file's statistics, and take the sign off each zero."""
    name = session.table(table)
    columns = describe(session, name)
    types = {column.name: Type.parse(session, column.type) for column in columns}
    pending = PENDING if are_identifiable(columns) else "true"
    spoiling, signed = (
        {
            column: condition
            for column, type_ in types.items()
            if (condition := any_leaf(identifier(column), type_, conditions))
        }
        for conditions in (PLACEHOLDERS.conditions, NEGATIVE_ZEROS)
    )
    if not spoiling and not signed:
        return
    has_sign = any_of(*signed.values()) or "false"
    counts = ", ".join(f"count_if({condition})" for condition in (has_sign, *spoiling.values()))
    ((n_signed, *n_spoiling),) = session.execute(f"SELECT {counts} FROM {name} WHERE {pending}")
    for (column, condition), n in zip(spoiling.items(), n_spoiling, strict=True):
        if n:
            shown = example(session, name, f"{pending} AND ({condition})", identifier(column))
            raise InvalidData(
                f"Column {column!r} of {table} would get {counted(n, 'value')} "
                f"{PLACEHOLDERS.problem}{shown}. {PLACEHOLDERS.advice}"
            )
    if n_signed:
        alterations.require_writable(session, table)
        assignments = ", ".join(
            f"{identifier(column)} = {unsigned_zeros(identifier(column), types[column])}"
            for column in signed
        )
        session.execute(f"UPDATE {name} SET {assignments} WHERE {pending} AND ({has_sign})")


def inserted(columns: Sequence[Column]) -> str | None:
    """True for the pending rows that were inserted, not updated. None if we can't tell."""
    is_known = are_identifiable(columns) and all(fold(column.name) != "rowid" for column in columns)
    return f"{PENDING} AND rowid >= {_FIRST_PENDING_ROW_ID}" if is_known else None


def is_not_an_update(session: Session, table: TableName, then: TableName, base: int) -> str:
    """True for a pending row whose id no committed row has lost."""
    ids = f"SELECT rowid FROM %s WHERE {MAY_SHARE_ITS_ID}"
    with session.database.session() as aside:  # this transaction no longer sees what it updated
        before = Counter(aside.execute(ids % f"{session.table(then)} AT (VERSION => {base:d})"))
    left = Counter(session.execute(f"{ids % session.table(table)} AND NOT {PENDING}"))
    gone = session.bind("?::BIGINT[]", [[id_ for (id_,) in before - left]])
    return f"rowid NOT IN (SELECT unnest({gone}))"


def new_rows(session: Session, table: TableName) -> str:
    """For a FROM clause: the pending rows."""
    return rows_where(session, table, PENDING)


def rows_where(session: Session, table: TableName, condition: str, ids_only: bool = False) -> str:
    """For a FROM clause: the rows that meet a condition on DuckLake's `snapshot_id` and `rowid`.

    The table's columns are renamed meanwhile, so that none of them can hide those two.
    """
    name = session.table(table)
    own = {f"c{i}": identifier(column.name) for i, column in enumerate(describe(session, name))}
    listed = "rowid" if ids_only else ", ".join(f"{alias} AS {own[alias]}" for alias in own)
    return f"(SELECT {listed} FROM {name} AS renamed({', '.join(own)}) WHERE {condition})"
