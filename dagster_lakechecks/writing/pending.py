"""The rows that a user's SQL has written, which no staged copy has been through."""

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing import alterations
from dagster_lakechecks.writing.conversion import unsigned_zeros
from dagster_lakechecks.writing.messages import count_of, example
from dagster_lakechecks.writing.sqltypes import FLOATS, Type, any_leaf, any_of
from dagster_lakechecks.writing.values import PLACEHOLDERS

NEGATIVE_ZEROS = dict.fromkeys(FLOATS, lambda value: f"{value} + 0 = 0 AND signbit({value})")


def settle_pending_rows(session: Session, table: TableName) -> None:
    """Refuse text that would spoil its file's statistics, and take the sign off each zero."""
    name = session.table(table)
    types = {c.name: Type.parse(session, c.type) for c in describe(session, name)}
    pending = "true" if "snapshot_id" in map(fold, types) else "snapshot_id IS NULL"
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
                f"Column {column!r} of {table} would get {count_of(n, 'value')} "
                f"{PLACEHOLDERS.problem}{shown}. {PLACEHOLDERS.advice}"
            )
    if n_signed:
        alterations.require_writable(session, table)
        assignments = ", ".join(
            f"{identifier(column)} = {unsigned_zeros(identifier(column), types[column])}"
            for column in signed
        )
        session.execute(f"UPDATE {name} SET {assignments} WHERE {pending} AND ({has_sign})")
