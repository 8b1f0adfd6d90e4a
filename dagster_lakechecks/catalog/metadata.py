"""DuckLake's own tables, as they are committed now. No other folder knows their names.

A module here with one job on them, such as repairing statistics or undoing a commit, keeps the
SQL of that job.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from dagster_lakechecks.catalog import attach
from dagster_lakechecks.catalog.snapshots import Changes, Snapshot, parse_changes
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifier, literal

if TYPE_CHECKING:
    from dagster_lakechecks.catalog.database import Database, Row

# A plain cast follows PostgreSQL's DateStyle and DuckDB's Calendar. SQLite holds text.
_ISO_TIME = {
    "postgres": "to_json(snapshot_time) #>> '{}'",
    "duckdb": "make_timestamp(epoch_us(snapshot_time)) || 'Z'",
    "sqlite": "snapshot_time",
}
# Asked of the catalog's own tables: duckdb_columns() would bind every view of the lake.
_LAYOUT = """
SELECT schema_name, table_name, about, column_name, said FROM (
    SELECT object_id AS table_id, 'table' AS about, NULL AS column_name, value AS said, 0 AS place
    FROM {schema}ducklake_tag WHERE key = 'comment' AND end_snapshot IS NULL
    UNION ALL
    SELECT c.table_id, 'column', column_name, value, 0
    FROM {schema}ducklake_column_tag g JOIN {schema}ducklake_column c USING (table_id, column_id)
    WHERE key = 'comment' AND g.end_snapshot IS NULL AND c.end_snapshot IS NULL
    UNION ALL
    SELECT c.table_id, 'partition', column_name, transform, partition_key_index
    FROM {schema}ducklake_partition_info i
    JOIN {schema}ducklake_partition_column p USING (partition_id, table_id)
    JOIN {schema}ducklake_column c USING (table_id, column_id)
    WHERE i.end_snapshot IS NULL AND c.end_snapshot IS NULL
    UNION ALL
    SELECT table_id, 'filled', column_name, initial_default, 0
    FROM {schema}ducklake_column WHERE initial_default IS NOT NULL AND end_snapshot IS NULL
) facts
JOIN {schema}ducklake_table t USING (table_id) JOIN {schema}ducklake_schema s USING (schema_id)
WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL AND length(table_name) = %d
ORDER BY place
"""


@dataclass(frozen=True)
class _Span:
    begin: int
    end: int | None

    def holds_at(self, snapshot_id: int) -> bool:
        return self.begin <= snapshot_id and (self.end is None or snapshot_id < self.end)


@dataclass(frozen=True)
class Naming(_Span):
    """The snapshots during which a table had one name. A table keeps its id when it is renamed."""

    table_id: int
    name: TableName


@dataclass(frozen=True)
class Definition(_Span):
    """The snapshots during which a view or a macro had one name and one body."""

    id: int
    name: TableName
    sql: str
    """As a SELECT."""
    is_macro: bool


@dataclass(frozen=True)
class StoredOption:
    name: str
    value: str
    scope: str | None
    """`schema`, `table`, or None for the whole lake."""
    scope_id: int | None


def lake_option(stored: Iterable[StoredOption], name: str) -> str | None:
    """The value that is stored for the whole lake."""
    held = (o.value for o in stored if o.name == name and o.scope is None)
    return next(held, None)


class Metadata:
    def __init__(self, database: Database) -> None:
        self._database, self._config = database, database.config

    def table(self, name: str) -> str:
        """The quoted name of one of them, for SQL that DuckDB runs."""
        return f"{attach.own_tables(self._config)}.{identifier(name)}"

    def read(self, sql: str) -> list[Row]:
        """Have the catalog's database run a query, so that it can use its indexes.

        `{schema}` stands before each table's name. SQLite gives every value as text.
        """
        return self._database.ask(self._native(sql, "postgres_query"))

    def change(self, statements: Sequence[str]) -> None:
        """Run statements that are written as for `read`, all of them or none."""
        # DuckDB has no function that only executes in SQLite, and a query must give a column.
        ending = " RETURNING 1" if self._config.backend == "sqlite" else ""
        with self._database.transaction() as cursor:
            for statement in statements:
                cursor.execute(self._native(statement + ending, "postgres_execute")).fetchall()
            cursor.execute("COMMIT")

    def snapshots(
        self, first: int = 0, last: int | None = None, limit: int | None = None
    ) -> list[Snapshot]:
        """The snapshots from `first` to `last` that have not expired, oldest first."""
        until = "" if last is None else f" AND snapshot_id <= {last:d}"
        rows = self.read(
            f"SELECT snapshot_id, {_ISO_TIME[self._config.backend]} AS made_at, changes_made, "
            "author, commit_message, commit_extra_info FROM {schema}ducklake_snapshot "
            "JOIN {schema}ducklake_snapshot_changes USING (snapshot_id) "
            f"WHERE snapshot_id >= {first:d}{until} "
            f"ORDER BY snapshot_id{'' if limit is None else f' LIMIT {limit:d}'}"
        )
        return [
            Snapshot(int(id_), datetime.fromisoformat(time).astimezone(UTC), *rest)
            for id_, time, *rest in rows
        ]

    def snapshot(self, snapshot_id: int) -> Snapshot:
        if type(snapshot_id) is int and (found := self.snapshots(snapshot_id, snapshot_id)):
            return found[0]
        raise ConfigError(
            f"The lake has no snapshot {snapshot_id!r}: it has expired, or never existed. "
            f"The latest is {self.latest()}."
        )

    def resolve(self, snapshot: int | datetime) -> int:
        """The id of a snapshot that exists, by its id or a time. A time with no zone is UTC."""
        if not isinstance(snapshot, datetime):
            return self.snapshot(snapshot).id
        moment = snapshot if snapshot.tzinfo else snapshot.replace(tzinfo=UTC)
        kept = self.snapshots()
        earlier = [found.id for found in kept if found.time <= moment]
        # After a gap, the snapshot that was current at that time may be one that has expired.
        if not earlier or (earlier[-1] != kept[-1].id and earlier[-1] + 1 != kept[len(earlier)].id):
            raise ConfigError(
                f"The lake has no snapshot for {moment}: it has expired, or never existed."
            )
        return earlier[-1]

    def latest(self) -> int:
        query = "SELECT max(snapshot_id) AS latest FROM {schema}ducklake_snapshot"
        return int(self.read(query)[0][0])

    def changes_back_from(self, snapshot_id: int) -> Iterator[tuple[int, Changes]]:
        """Each snapshot's changes, newest first, until one has expired. Read in growing pages."""
        page = 64
        while snapshot_id >= 0:
            rows = self.read(
                "SELECT snapshot_id, changes_made FROM {schema}ducklake_snapshot_changes WHERE "
                f"snapshot_id > {snapshot_id - page:d} AND snapshot_id <= {snapshot_id:d} "
                "ORDER BY 1 DESC"
            )
            for id_, changes_made in rows:
                if int(id_) != snapshot_id:
                    return
                yield snapshot_id, parse_changes(changes_made)
                snapshot_id -= 1
            if len(rows) < page:
                return
            page *= 16

    def schema_version(self, snapshot_id: int) -> int | None:
        query = "SELECT schema_version FROM {schema}ducklake_snapshot WHERE snapshot_id = "
        rows = self.read(f"{query}{snapshot_id:d}")
        return int(rows[0][0]) if rows else None

    def table_ids(self, snapshot_id: int) -> dict[TableName, int]:
        """The id of each table as of a snapshot. A table keeps its id when it is renamed."""
        rows = self.read(
            "SELECT schema_name, table_name, table_id FROM {schema}ducklake_table t "
            "JOIN {schema}ducklake_schema s USING (schema_id) "
            f"WHERE {alive('t', snapshot_id)} AND {alive('s', snapshot_id)}"
        )
        return {TableName(schema, name): int(id_) for schema, name, id_ in rows}

    def identity(self) -> str | None:
        """What tells this lake from another: the UUID of the schema that it began with."""
        rows = self.read("SELECT schema_uuid FROM {schema}ducklake_schema WHERE schema_id = 0")
        return str(rows[0][0]) if rows else None

    def created_at(self, table_id: int) -> int:
        """The snapshot that made a table."""
        query = "SELECT min(begin_snapshot) AS made FROM {schema}ducklake_table WHERE table_id = "
        return int(self.read(f"{query}{table_id:d}")[0][0])

    def macros(self, snapshot_id: int) -> list[tuple[TableName, str, bool]]:
        """Each macro's name, its body, and whether it gives a table, as of a snapshot."""
        rows = self.read(
            "SELECT schema_name, macro_name, i.sql, i.type FROM {schema}ducklake_macro m "
            "JOIN {schema}ducklake_macro_impl i USING (macro_id) "
            "JOIN {schema}ducklake_schema s USING (schema_id) "
            f"WHERE {alive('m', snapshot_id)} AND {alive('s', snapshot_id)}"
        )
        return [(TableName(schema, name), sql, kind == "table") for schema, name, sql, kind in rows]

    def snapshot_ids(self) -> set[int]:
        return {
            int(id_) for (id_,) in self.read("SELECT snapshot_id FROM {schema}ducklake_snapshot")
        }

    def namings(self) -> list[Naming]:
        rows = self.read(
            "SELECT table_id, schema_name, table_name, t.begin_snapshot, t.end_snapshot "
            "FROM {schema}ducklake_table t JOIN {schema}ducklake_schema s USING (schema_id)"
        )
        return [
            Naming(int(begin), _id(end), int(id_), TableName(schema, name))
            for id_, schema, name, begin, end in rows
        ]

    def names_ever(self, table: TableName) -> set[TableName]:
        """A table's name, and those that it had before."""
        namings = self.namings()
        ids = {each.table_id for each in namings if each.name == table and each.end is None}
        return {table, *(each.name for each in namings if each.table_id in ids)}

    def definitions(self) -> list[Definition]:
        """Each version of a view or a macro that some snapshot still has."""
        rows = self.read(
            "SELECT d.*, schema_name FROM (SELECT view_id AS id, view_name AS name, sql, "
            "'view' AS kind, begin_snapshot, end_snapshot, schema_id FROM {schema}ducklake_view "
            "UNION ALL SELECT macro_id, macro_name, i.sql, i.type, begin_snapshot, end_snapshot, "
            "schema_id FROM {schema}ducklake_macro JOIN {schema}ducklake_macro_impl i "
            "USING (macro_id)) d JOIN {schema}ducklake_schema USING (schema_id)"
        )
        lake = identifier(self._config.alias)
        return [
            Definition(int(a), _id(b), int(id_), TableName(schema, name), select, kind != "view")
            for id_, name, sql, kind, a, b, _, schema in rows
            for select in ["SELECT " * (kind == "scalar") + sql.replace("{DUCKLAKE_CATALOG}", lake)]
        ]

    def layout(self, table: TableName) -> list[Row]:
        """Its comments, partitioning and defaults: what each is about, its column, and its text."""
        rows = self.read(_LAYOUT % len(table.name))
        return [row[2:] for row in rows if TableName(*row[:2]) == table]

    def options(self) -> list[StoredOption]:
        """What `set_option` has stored. DuckLake itself reads that only when it attaches."""
        rows = self.read("SELECT key, value, scope, scope_id FROM {schema}ducklake_metadata")
        return [StoredOption(name, value, scope, _id(id_)) for name, value, scope, id_ in rows]

    def tables_with(self, n_files: int, kind: str) -> Iterator[tuple[TableName, dict[str, str]]]:
        """Tables with at least `n_files` `data` or `delete` files, each with its options."""
        stored = self.options()
        for schema_id, table_id, *name in self.read(
            "SELECT schema_id, table_id, schema_name, table_name FROM {schema}ducklake_table t "
            "JOIN {schema}ducklake_schema USING (schema_id) WHERE t.end_snapshot IS NULL "
            f"AND table_id IN (SELECT table_id FROM {{schema}}ducklake_{kind}_file WHERE "
            f"end_snapshot IS NULL GROUP BY 1 HAVING count(*) >= {n_files:d}) ORDER BY table_id"
        ):
            scopes = [(None, None), ("schema", int(schema_id)), ("table", int(table_id))]
            held = (o for scope in scopes for o in stored if (o.scope, o.scope_id) == scope)
            yield TableName(*name), {option.name: option.value for option in held}

    def has_retyped_bounds(self) -> bool:
        return bool(
            self.read(
                "SELECT table_id FROM {schema}ducklake_table_column_stats "
                "JOIN {schema}ducklake_column USING (table_id, column_id) "
                "GROUP BY table_id, column_id HAVING count(DISTINCT column_type) > 1 LIMIT 1"
            )
        )

    def _native(self, sql: str, postgres_function: str) -> str:
        config = self._config
        if config.backend == "duckdb":
            return sql.replace("{schema}", f"{attach.own_tables(config)}.")
        schema = attach.metadata_schema(config)
        sql = sql.replace("{schema}", f"{identifier(schema)}." if schema else "")
        function = postgres_function if config.backend == "postgres" else "sqlite_query"
        return f"FROM {function}({literal(attach.metadata_database(config))}, {literal(sql)})"


def _id(value: int | str | None) -> int | None:
    return None if value is None else int(value)


def alive(row: str, snapshot_id: int) -> str:
    return (
        f"{row}.begin_snapshot <= {snapshot_id:d} "
        f"AND ({row}.end_snapshot IS NULL OR {row}.end_snapshot > {snapshot_id:d})"
    )
