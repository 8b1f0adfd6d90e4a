"""Where a compaction could change a count: it gives all zeros of a page the sign of the first."""

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.sql import trees
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing.pending import NEGATIVE_ZEROS
from dagster_lakechecks.writing.sqltypes import Type, any_leaf, any_of


def sign_matters(session: Session, book: Rulebook, table: TableName) -> bool:
    """Whether the table holds a -0.0, which only another client stores, and a check can tell."""
    if not any(map(_may_see_the_sign, book.concerning({table}))):
        return False
    name = session.table(table)
    is_signed = any_of(
        *(
            any_leaf(identifier(column.name), Type.parse(session, column.type), NEGATIVE_ZEROS)
            for column in describe(session, name)
        )
    )
    return bool(is_signed and session.execute(f"SELECT 1 FROM {name} WHERE {is_signed} LIMIT 1"))


def _may_see_the_sign(entry: Entry) -> bool:
    reading = entry.reading
    if not entry.kind.has_users_sql:
        return False
    return bool(reading.irregular or reading.volatile) or trees.may_see_a_zeros_sign(reading.tree)
