"""The trigger by which the catalog itself refuses a commit that has no stamp.

See docs/guides/seals.md.

DuckLake writes a commit's row of `ducklake_snapshot_changes` last, so the trigger sees all that
the commit has changed. It copies the guarded names from our stamps into a table of its own, so
they change in the very commit that changes a seal, a rule or a name.
"""

import subprocess
import sys

from dagster_lakechecks.catalog import attach
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.model.errors import ConfigError, LakeUnavailable
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.stamp import Guarded
from dagster_lakechecks.sql.quoting import literal

_COLUMNS = ("sealed_schema", "sealed_table", "guarded_schema", "guarded_name")
_TABLE = f"CREATE TABLE IF NOT EXISTS {{schema}}lakechecks_seals ({' TEXT, '.join(_COLUMNS)} TEXT)"
_NOW = "NEW.snapshot_id IN (begin_snapshot, end_snapshot)"
_HAS_STAMP = """coalesce(NEW.commit_extra_info, '') LIKE '%"lakechecks":{"format"%'"""
_HAS_GUARDS = f"""{_HAS_STAMP} AND NEW.commit_extra_info LIKE '%"guards":[%'"""
_MESSAGE = """
    'The table ' || sealed_schema || '.' || sealed_table || ' is sealed, so this commit, which '
    || 'changes ' || guarded_schema || '.' || guarded_name || ', was refused. Write through '
    || 'dagster-lakechecks, for example with gated_connection(), or run: lakechecks unseal '
    || sealed_schema || '.' || sealed_table"""
# A second copy of SQLite in this process would drop the locks of DuckDB's when it closed the file.
_RUN_IN_SQLITE = (
    "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=60).executescript(sys.stdin.read())"
)


def require_triggers(database: Database) -> None:
    if database.config.backend == "duckdb":
        raise ConfigError(
            "A catalog in a DuckDB file has no triggers, so its tables can't be sealed. Use a "
            "SQLite or a PostgreSQL catalog."
        )


def enforced(database: Database) -> set[Guarded] | None:
    """What the trigger guards now. None where there is no trigger at work."""
    if database.config.backend == "duckdb":
        return None
    found = "sqlite_master WHERE name IN ('lakechecks_seal', 'lakechecks_seals')"
    if database.config.backend == "postgres":
        schema = attach.metadata_schema(database.config)
        found = (
            "(SELECT relnamespace FROM pg_class WHERE relname = 'lakechecks_seals' UNION ALL "
            "SELECT relnamespace FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid WHERE "
            "tgname = 'lakechecks_seal' AND tgenabled IN ('O', 'A')) parts JOIN pg_namespace n ON "
            f"n.oid = relnamespace WHERE nspname = {literal(schema)}"
        )
    if int(database.metadata.read(f"SELECT count(*) AS n FROM {found}")[0][0]) < 2:
        return None
    rows = database.metadata.read(f"SELECT {', '.join(_COLUMNS)} FROM {{schema}}lakechecks_seals")
    return {Guarded(TableName(*row[:2]), TableName(*row[2:])) for row in rows}


def install(database: Database) -> None:
    """A trigger that guards nothing yet. On SQLite no transaction of ours may be open."""
    emptied = [_TABLE, "DELETE FROM {schema}lakechecks_seals"]
    if database.config.backend == "postgres":
        database.metadata.change([*emptied, *_for_postgres()])
        return
    script = "; ".join(["BEGIN IMMEDIATE", *emptied, *_for_sqlite(), "COMMIT"])
    done = subprocess.run(
        [sys.executable, "-I", "-c", _RUN_IN_SQLITE, str(database.config.file)],
        input=script.replace("{schema}", ""),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise LakeUnavailable(f"The seals' trigger could not be made in the catalog: {cause}")


def _for_sqlite() -> list[str]:
    cells = ", ".join(f"json_extract(value, '$[{place}]')" for place in range(len(_COLUMNS)))
    return [
        "DROP TRIGGER IF EXISTS lakechecks_seal",
        # RAISE takes only a constant before SQLite 3.47. The error of a bad path quotes the path.
        f"""CREATE TRIGGER lakechecks_seal AFTER INSERT ON ducklake_snapshot_changes BEGIN
            SELECT json_extract('0', {_MESSAGE}) {_broken("")};
            DELETE FROM lakechecks_seals WHERE {_HAS_GUARDS};
            INSERT INTO lakechecks_seals SELECT {cells} FROM json_each(
                CASE WHEN {_HAS_GUARDS} THEN NEW.commit_extra_info END, '$.lakechecks.guards');
        END""",
    ]


def _for_postgres() -> list[str]:
    cells = ", ".join(f"guard ->> {place}" for place in range(len(_COLUMNS)))
    in_ascii = ' COLLATE "C"'
    without_nul = r"replace(NEW.commit_extra_info, '\u0000', '\u0020')"  # its JSON refuses one
    return [
        f"""CREATE OR REPLACE FUNCTION {{schema}}lakechecks_seal() RETURNS trigger
        LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $lakechecks$
        DECLARE refusal text := (SELECT {_MESSAGE} {_broken(in_ascii)});
        BEGIN
            IF refusal IS NOT NULL THEN RAISE EXCEPTION '%', refusal; END IF;
            IF {_HAS_GUARDS} THEN
                DELETE FROM {{schema}}lakechecks_seals;
                INSERT INTO {{schema}}lakechecks_seals SELECT {cells} FROM json_array_elements(
                    {without_nul}::json -> 'lakechecks' -> 'guards') guard;
            END IF;
            RETURN NULL;
        END $lakechecks$""",
        "DROP TRIGGER IF EXISTS lakechecks_seal ON {schema}ducklake_snapshot_changes",
        "CREATE TRIGGER lakechecks_seal AFTER INSERT ON {schema}ducklake_snapshot_changes "
        "FOR EACH ROW EXECUTE FUNCTION {schema}lakechecks_seal()",
    ]


def _broken(collation: str) -> str:
    """From FROM on, a query of one guard that an unstamped commit breaks."""

    def lists(column: str, *kinds: str) -> str:
        listed = "',' || NEW.changes_made || ','"
        return " OR ".join(f"{listed} LIKE '%,{kind}:' || {column} || ',%'" for kind in kinds)

    of_rows = ("inserted_into_table", "deleted_from_table", "inlined_insert", "inlined_delete")
    return f"""
        FROM {{schema}}lakechecks_seals
        JOIN {{schema}}ducklake_schema s ON lower(s.schema_name{collation}) = guarded_schema
        JOIN (
            SELECT schema_id, table_name AS name FROM {{schema}}ducklake_table t
            WHERE {_NOW} OR end_snapshot IS NULL AND ({lists("table_id", *of_rows)}
                OR {lists("table_id", "altered_table")} AND EXISTS (SELECT 1
                    FROM {{schema}}ducklake_column c WHERE c.table_id = t.table_id AND {_NOW}))
            UNION ALL SELECT schema_id, view_name FROM {{schema}}ducklake_view
            WHERE {_NOW} OR end_snapshot IS NULL AND {lists("view_id", "altered_view")}
            UNION ALL SELECT schema_id, macro_name || '()' FROM {{schema}}ducklake_macro
            WHERE {_NOW}
        ) changed ON changed.schema_id = s.schema_id AND lower(name{collation}) = guarded_name
        WHERE NOT {_HAS_STAMP}
        ORDER BY sealed_table != guarded_name LIMIT 1"""
