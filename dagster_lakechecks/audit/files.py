"""Comparing a table's files with what the catalog says of them."""

import duckdb

from dagster_lakechecks.catalog import paths
from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.model.names import TableName


class Files:
    """Looks at each file once, however many snapshots hold it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._faults: dict[str, str | None] = {}

    def faults(self, session: Session, table: TableName) -> list[str]:
        """The table's data and delete files, in this session, that are lost or of another size."""
        rows = session.execute(
            "SELECT data_file, data_file_size_bytes, delete_file, delete_file_size_bytes "
            "FROM ducklake_list_files(?, ?, schema => ?)",
            [session.alias, table.name, table.schema],
        )
        sizes = {path: size for row in rows for path, size in (row[:2], row[2:]) if path}
        for path in sizes.keys() - self._faults.keys():
            self._faults[path] = self._fault(path, sizes[path])
        return [fault for path in sizes if (fault := self._faults[path])]

    def _fault(self, path: str, expected: int) -> str | None:
        try:
            size = paths.size(self._database.cursor(), path)
        except (OSError, duckdb.Error) as error:
            return f"{path} can't be read ({self._database.explain(error)})"
        if size is None:
            return f"{path} is lost"
        return None if size == expected else f"{path} has {size:,} bytes, and had {expected:,}"
