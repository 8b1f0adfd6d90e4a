"""Which of a table's files can't hold some keys, where their order lets DuckLake skip none.

The index only rules files out. All others are read as without it. See
docs/reference/performance.md.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dagster_lakechecks.catalog import data_files, key_segments, row_counts, side_files
from dagster_lakechecks.catalog.data_files import Fields
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.key_segments import Hashes
from dagster_lakechecks.catalog.tables import INTEGERS, PENDING, Column, describe
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql.quoting import literal

ANY_ROW = "true"
_MIN_ROWS_FOR_EACH_KEY = 4
_MOST_KEYS = 2_000_000
_HASHED_AS_COMPARED = ("VARCHAR", "UUID", "BLOB", "DATE", "TIMESTAMP", "DECIMAL", *INTEGERS)


class Sought(NamedTuple):
    """The keys to look for."""

    select: str
    types: Sequence[str]
    n_keys: int
    are_expected: bool = False
    """The table should have them, so a file is ruled out only if there are others."""


class KeyIndex:
    """For one transaction. `table_ids` has the tables whose columns it has left as they were."""

    def __init__(self, session: Session, base: int, table_ids: Mapping[TableName, int]) -> None:
        self._session, self._database = session, session.database
        self._base, self._table_ids = base, table_ids
        self._seconds = 0.0
        self._busy_since: float | None = None

    def seconds(self) -> float:
        """The time that it has taken so far. Another thread may ask."""
        since = self._busy_since
        return self._seconds + (time.monotonic() - since if since else 0)

    def narrowing(
        self, table: TableName, key: Sequence[str], sought: Sought, in_range: str
    ) -> str | None:
        """A condition that holds for each row of the table whose `key` is sought.

        It is `PENDING` if no committed row has one, and None where the index is of no use.
        `in_range` is a SELECT of the committed rows that the keys' range leaves to be read.
        """
        if table not in self._table_ids or (n_keys := sought.n_keys) > _MOST_KEYS:
            return None
        is_large = row_counts.committed(self._session, self._table_ids[table]) >= _worth(n_keys)
        if not (is_large and (columns := self._columns(table, key, sought.types))):
            return None
        table_id = self._table_ids[table]
        # Keys that ascend need no index, and so never get one.
        if (table_id, columns) not in self._database.key_segments:
            query = f"SELECT count(*) FROM (SELECT 1 FROM ({in_range}) LIMIT {_worth(n_keys) + 1})"
            if (n_in_range := self._session.value(query)) <= _worth(n_keys):
                return None if n_in_range else PENDING
        self._busy_since = time.monotonic()
        try:
            return self._ruling_out(table_id, columns, sought)
        finally:
            self._seconds, self._busy_since = self.seconds(), None

    def _columns(
        self, table: TableName, key: Sequence[str], types: Sequence[str]
    ) -> tuple[Column, ...]:
        """The key's columns, or none where two equal keys might have different hashes."""
        session = self._session
        own = {fold(column.name): column for column in describe(session, session.table(table))}
        if own.keys() & {"filename", "snapshot_id"} or not own.keys() >= set(map(fold, key)):
            return ()
        columns = tuple(own[fold(name)] for name in key)
        are_alike = all(
            (column.type == given or {column.type, given} <= INTEGERS)
            and column.type.startswith(_HASHED_AS_COMPARED)
            and not column.type.endswith("]")
            for column, given in zip(columns, types, strict=True)
        )
        collates = session.value("SELECT current_setting('default_collation')")
        is_usable = are_alike and not collates and side_files.are_allowed(self._database)
        return columns if is_usable else ()

    def _ruling_out(self, table_id: int, columns: tuple[Column, ...], sought: Sought) -> str:
        database = self._database
        if (fields := data_files.fields(database, table_id, self._base, columns)) is None:
            return ANY_ROW
        # In this order, since another client may move such rows into a file meanwhile.
        has_inlined = row_counts.count_inlined_rows(database, table_id, deleted_too=True)
        files = data_files.of_table(database, table_id, self._base)
        in_memory = database.key_segments.setdefault((table_id, columns), {})
        if sought.are_expected and len(files) == 1:
            return ANY_ROW
        hashes = self._hashes(sought.select, fields)
        suspects = key_segments.suspects(database, in_memory, table_id, fields, files, hashes)
        if not suspects and not has_inlined:
            return PENDING
        if not (cleared := [file.name for file in files if file.name not in suspects]):
            return ANY_ROW
        names = self._session.bind(f"[{', '.join(map(literal, cleared))}]")
        return f"(list_contains({names}, parse_filename(filename)) IS NOT TRUE)"

    def _hashes(self, keys: str, fields: Fields) -> Hashes:
        typed = (f"TRY_CAST(#{i + 1} AS {type_}) AS k{i}" for i, (_, type_) in enumerate(fields))
        hashes: Hashes = self._session.connection.execute(
            f"SELECT {key_segments.hash_of(len(fields))} AS h "
            f"FROM (SELECT {', '.join(typed)} FROM ({keys}))"
        ).fetchnumpy()["h"]
        hashes.sort()
        return hashes


def _worth(n_keys: int) -> int:
    """The number of rows from which the index is faster than a scan."""
    return max(key_segments.MIN_ROWS, _MIN_ROWS_FOR_EACH_KEY * n_keys)
