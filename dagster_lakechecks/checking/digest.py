"""A digest of a table's typed rows that ignores their order and counts repeats."""

import hashlib
import json

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifier

DIGEST_PREFIX = "v1:"


def table_digest(session: Session, table: TableName) -> str:
    """Each row's SHA-256 is cut into four 64-bit numbers, and those are summed over the rows.

    It finds accidents and crude edits. A sum of hashes is no signature.
    """
    columns = describe(session, session.table(table))
    cells = ", ".join(f"CAST({identifier(column.name)} AS VARCHAR)" for column in columns)
    lanes = ", ".join(
        f"sum(CAST('0x' || h[{i + 1}:{i + 16}] AS UBIGINT))" for i in range(0, 64, 16)
    )
    hashes = f"SELECT sha256(CAST(to_json([{cells}]) AS VARCHAR)) AS h FROM {session.table(table)}"
    (totals,) = session.execute(f"SELECT count(*), {lanes} FROM ({hashes})")
    summary = json.dumps([[[column.name, column.type] for column in columns], totals])
    return f"{DIGEST_PREFIX}{hashlib.sha256(summary.encode()).hexdigest()}"
