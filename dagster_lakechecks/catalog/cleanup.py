"""Calling DuckLake's maintenance. The callers choose the files and the snapshots."""

from collections.abc import Collection

from dagster_lakechecks.catalog.database import Row, Session

SIGN_OF_INLINED_ROWS = "Failed to read inlined-data aggregates"
"""In the error of a rewrite that a table's inlined rows have stopped."""
_NO_FILE_ID = 2**62


def call(session: Session, function: str, *arguments: object, **named: object) -> list[Row]:
    markers = ", ".join(["?", *("?" for _ in arguments), *(f'"{name}" => ?' for name in named)])
    values = [session.alias, *arguments, *named.values()]
    # Times come back as text, since DuckDB needs pytz to hand them to Python.
    return session.execute(
        f"SELECT COLUMNS(*)::VARCHAR FROM ducklake_{function}({markers})", values
    )


def delete_files(
    session: Session, paths: Collection[str], unschedule: Collection[int], are_relative: bool = True
) -> None:
    """DuckDB deletes an object only from DuckLake's schedule, so these go there, dated 1970."""
    if not (paths or unschedule):
        return
    schedule = session.database.metadata.table("ducklake_files_scheduled_for_deletion")
    session.execute("BEGIN")
    session.execute(
        f"DELETE FROM {schedule} WHERE data_file_id IN (SELECT unnest(?::BIGINT[]))",
        [sorted(unschedule)],
    )
    session.execute(
        f"INSERT INTO {schedule} SELECT ?, unnest(?::VARCHAR[]), ?, to_timestamp(0)",
        [_NO_FILE_ID, sorted(paths), are_relative],
    )
    session.execute("COMMIT")
    session.execute(
        "CALL ducklake_cleanup_old_files(?, older_than => TIMESTAMPTZ '1971-01-01')",
        [session.alias],
    )
