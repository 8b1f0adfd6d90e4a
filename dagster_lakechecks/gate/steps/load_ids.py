"""The table `_lakechecks.loads`: the appends that have landed. Stamps expire, and this does not."""

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import ensure_schema
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.sql.quoting import require_storable

LOADS_TABLE = TableName(INTERNAL_SCHEMA, "loads")


def has_landed(
    session: Session, base: int, book: Rulebook, table: TableName, load_id: str | None
) -> bool:
    """Loads into an earlier table of the same name, since dropped, don't count."""
    if load_id is None or LOADS_TABLE not in book.namespace.tables:
        return False
    table_id = book.table_ids.get(table)
    since = base if table_id is None else session.database.metadata.created_at(table_id) - 1
    return bool(
        session.execute(
            f"SELECT 1 FROM {session.table(LOADS_TABLE)} WHERE table_schema = ? "
            "AND table_name = ? AND load_id = ? COLLATE C AND base_snapshot >= ? LIMIT 1",
            [*table.folded, load_id, since],
        )
    )


def record(session: Session, base_snapshot: int, table: TableName, load_id: str) -> None:
    require_storable(load_id, "The load_id")
    ensure_schema(session, INTERNAL_SCHEMA)
    session.execute(
        f"CREATE TABLE IF NOT EXISTS {session.table(LOADS_TABLE)} (table_schema VARCHAR, "
        "table_name VARCHAR, load_id VARCHAR, base_snapshot BIGINT, loaded_at TIMESTAMPTZ)"
    )
    session.execute(
        f"INSERT INTO {session.table(LOADS_TABLE)} "
        "(table_schema, table_name, load_id, base_snapshot, loaded_at) VALUES (?, ?, ?, ?, now())",
        [*table.folded, load_id, base_snapshot],
    )
