"""The table `_lakechecks.loads`: the appends that have landed. Stamps expire, and this does not."""

from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.catalog.tables import ensure_schema
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.sql.quoting import require_storable
from dagster_lakechecks.writing import alterations

LOADS_TABLE = TableName(INTERNAL_SCHEMA, "loads")
_MOST_COMMITS_IN_BETWEEN = 100  # with locks per table, a commit need not follow its base


def has_landed(
    session: Session, base: int, book: Rulebook, table: TableName, load_id: str | None
) -> bool:
    """Loads into an earlier table of the same name, since dropped or renamed, don't count."""
    if load_id is None or LOADS_TABLE not in book.namespace.tables:
        return False
    is_same = table in book.namespace.tables and alterations.committed_as(session, table) == table
    table_id = book.table_ids.get(table) if is_same else None
    since = base if table_id is None else session.database.metadata.created_at(table_id) - 1
    return bool(
        session.execute(
            f"SELECT 1 FROM {session.table(LOADS_TABLE)} WHERE table_schema = ? "
            "AND table_name = ? AND load_id = ? COLLATE C AND base_snapshot >= ? LIMIT 1",
            [*table.folded, load_id, since],
        )
    )


def landing(database: Database, table: TableName, load_id: str) -> Snapshot | None:
    """The commit in which a load landed, unless that has expired."""
    with database.session() as session:
        base = session.value(
            f"SELECT max(base_snapshot) FROM {session.table(LOADS_TABLE)} WHERE table_schema = ? "
            "AND table_name = ? AND load_id = ? COLLATE C",
            [*table.folded, load_id],
        )
    names = database.metadata.names_ever(table)
    for commit in database.metadata.snapshots(base + 1, limit=_MOST_COMMITS_IN_BETWEEN):
        writes = commit.stamp.writes if commit.stamp else ()
        if any(write.table in names and write.load_id == load_id for write in writes):
            return commit
    return None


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


def forget(session: Session, table: TableName) -> int:
    """Gives the number of ids."""
    delete = f"DELETE FROM {session.table(LOADS_TABLE)} WHERE table_schema = ? AND table_name = ?"
    return int(session.value(delete, [*table.folded]))


def move(session: Session, table: TableName, to: TableName) -> int:
    """Give a table's ids to its new name. Gives their number."""
    update = (
        f"UPDATE {session.table(LOADS_TABLE)} SET table_schema = ?, table_name = ? "
        "WHERE table_schema = ? AND table_name = ?"
    )
    return int(session.value(update, [*to.folded, *table.folded]))
