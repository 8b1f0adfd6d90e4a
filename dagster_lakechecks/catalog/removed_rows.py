"""The committed rows that an open transaction has deleted or updated, whatever SQL did it.

The transaction can't see them any more, even as of an old version. So a second session compares
its row ids with those that are left.
"""

from dagster_lakechecks.catalog.database import Session, scratch_database, unique_name
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql.quoting import literal

_BLOCK_BITS = 12


def copy_removed(session: Session, table: TableName, base: int, n_removed: int) -> str | None:
    """The name of a copy of them. None unless exactly as many are found as the table has lost."""
    now, ids = session.table(table), unique_name("kept")
    columns = {fold(column.name) for column in describe(session, now)}
    if "rowid" in columns:
        return None
    then, kept = f"{now} AT (VERSION => {base:d})", "snapshot_id IS NOT NULL"
    copy = session.scratch.enter_context(scratch_database(session.database, "removed"))
    with session.database.session() as aside:
        # Counting by file and then by block reads no column, and spares most of the table.
        where = "true"
        for part in ["filename"] * ("filename" not in columns) + [f"rowid >> {_BLOCK_BITS}"]:
            counts = f"SELECT {part}, count(*) FROM %s WHERE %s GROUP BY 1"
            before = aside.execute(counts % (then, where))
            after = session.execute(counts % (now, f"{kept} AND {where}"))
            if not (shrunk := sorted(key for key, _ in set(before) - set(after))):
                return None
            where += f" AND {part} IN ({', '.join(map(literal, shrunk))})"
        where += (
            f" AND rowid BETWEEN {shrunk[0] << _BLOCK_BITS} AND {shrunk[-1] + 1 << _BLOCK_BITS}"
        )
        left = session.connection.execute(f"SELECT rowid AS id FROM {now} WHERE {kept} AND {where}")
        aside.connection.register(ids, left.to_arrow_table())
        n_found = aside.value(
            f"CREATE TABLE {copy} AS SELECT * FROM {then} "
            f"WHERE {where} AND rowid NOT IN (SELECT id FROM {ids})"
        )
    return copy if n_found == n_removed else None
