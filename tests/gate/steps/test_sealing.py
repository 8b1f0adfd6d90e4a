"""A sealed table, against a plain client."""

import subprocess
import sys
from datetime import timedelta

import duckdb
import pytest

from dagster_lakechecks import ConfigError, rules
from tests.plain import plain_client
from tests.support import latest_snapshot, outside, rows, table

pytestmark = pytest.mark.every_catalog


@pytest.fixture
def client(lake, lake_options):
    """`orders` is sealed. It guards `buyers`, and only warns of `shops`."""
    for name in ("buyers", "shops", "other"):
        lake.write(name, table(id=[1, 2]))
    checks = [
        rules.relationships("id", to="buyers", name="known"),
        rules.relationships("id", to="shops", name="open", severity="warn"),
    ]
    lake.write("orders", table(id=[1, 2]), checks=checks)
    lake.seal("orders", author="Owner")
    with plain_client(lake_options, inlining=True) as client:
        yield client


def is_refused(client, sql, sealed="orders"):
    try:
        client.execute(sql)
    except duckdb.TransactionException as error:
        return f"The table main.{sealed} is sealed" in str(error) and "unseal" in str(error)
    return False


def test_the_catalog_refuses_what_changes_the_table_its_rules_or_what_they_guard(
    lake, client, tmp_path
):
    files, before = set(tmp_path.rglob("*.parquet")), latest_snapshot(lake)
    for sql in (
        "INSERT INTO orders VALUES (3)",
        "INSERT INTO ORDERS FROM range(100)",
        "DELETE FROM orders WHERE id = 1",
        "TRUNCATE orders",
        "UPDATE orders SET id = 3",
        "ALTER TABLE orders ADD x INT",
        "ALTER TABLE orders RENAME id TO x",
        "ALTER TABLE orders RENAME TO x",
        "CREATE OR REPLACE TABLE orders AS SELECT 3 AS id",
        "DROP TABLE orders",
        "BEGIN; INSERT INTO other VALUES (3); DELETE FROM buyers WHERE id = 1; COMMIT",
        "DROP VIEW checks.open",
        "CREATE OR REPLACE VIEW checks.known AS SELECT 1 WHERE false",
        "ALTER VIEW checks.known RENAME TO x",
        "DROP SCHEMA checks CASCADE",
        "UPDATE _lakechecks.rules SET severity = 'warn'",
        "DELETE FROM _lakechecks.seals",
    ):
        assert is_refused(client, sql), sql
    assert (latest_snapshot(lake), set(tmp_path.rglob("*.parquet"))) == (before, files)


def test_other_tables_reading_the_gate_and_maintenance_go_on(lake, client):
    lake.unseal("orders")
    client.execute("INSERT INTO orders VALUES (1), (2); DELETE FROM orders WHERE rowid IN (0, 2)")
    lake.seal("orders")
    client.execute(
        "INSERT INTO other VALUES (3); DELETE FROM shops WHERE id = 1;"
        "CREATE TABLE orders2 (x INT);"
        "COMMENT ON TABLE orders IS 'sealed'; CALL ducklake_flush_inlined_data('lake')"
    )
    lake.write("orders", table(id=[1]), mode="append")
    client.execute(
        "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0);"
        "CALL ducklake_merge_adjacent_files('lake');"
        "CALL ducklake_expire_snapshots('lake', older_than => now())"
    )
    lake.upkeep(keep=timedelta(0), grace=timedelta(0))
    assert client.execute("FROM orders ORDER BY 1").fetchall() == [(1,), (2,), (2,)]
    assert is_refused(client, "DELETE FROM orders")


def test_a_seal_follows_new_rules_renames_and_a_table_that_is_made_again(lake, client):
    def run(script):
        with lake.gated_connection(action="flag") as con:
            con.execute(script)

    run("CREATE VIEW known AS FROM other; CREATE MACRO same(a, b) AS a = b")
    client.execute(
        "CREATE VIEW checks.theirs AS FROM orders o ANTI JOIN main.known k ON same(o.id, k.id)"
    )
    lake.drop_checks(["known", "open"])
    client.execute("DELETE FROM buyers")
    for sql in (
        "DELETE FROM other",
        "DROP VIEW known",
        "DROP MACRO same",
        "DROP VIEW checks.theirs",
    ):
        assert is_refused(client, sql), sql

    run(
        "CREATE TABLE next AS FROM orders; ALTER TABLE orders RENAME TO old;"
        "ALTER TABLE next RENAME TO orders"
    )
    client.execute("DROP TABLE old")
    assert is_refused(client, "DELETE FROM orders")
    run("ALTER TABLE orders RENAME TO Sales")
    assert is_refused(client, "DELETE FROM sales", "sales")
    client.execute("CREATE TABLE orders (id INT)")
    run("DROP TABLE sales")
    assert is_refused(client, "CREATE TABLE sales (id INT)", "sales")
    lake.write("sales", table(id=[1]))
    assert is_refused(client, "DELETE FROM sales", "sales")


@pytest.mark.e2e
def test_seals_are_in_the_history_and_one_removed_by_hand_is_reported(lake, client, backend):
    def by_hand(sql):
        if backend == "postgres":
            outside(lake, f"CALL postgres_execute('__ducklake_metadata_lake', $${sql}$$)")
        else:
            script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
            subprocess.run(
                [sys.executable, "-c", script, lake._database.config.file, sql], check=True
            )

    assert not lake.seal("orders").changed
    on = " ON ducklake_snapshot_changes" if backend == "postgres" else ""
    for sql in (f"DROP TRIGGER lakechecks_seal{on}", "DELETE FROM lakechecks_seals"):
        assert lake.verify().problems == ()
        by_hand(sql)
        lake.write("orders", table(id=[1]))
        client.execute("DELETE FROM orders")
        assert [(f.about, f.subject) for f in lake.verify().problems] == [("seal", "orders")]
        lake.seal("orders")
        assert is_refused(client, "INSERT INTO orders VALUES (1)")
    lake.unseal("orders")
    client.execute("INSERT INTO orders VALUES (1)")
    told = [
        (len(e.sealed), len(e.unsealed)) for e in lake.history("orders") if e.sealed + e.unsealed
    ]
    assert (told, rows(lake, "FROM _lakechecks.seals")) == ([(0, 1), *[(1, 0)] * 3], [])
    with pytest.raises(ConfigError, match="Did you mean 'orders'"):
        lake.seal("order")


def test_no_new_macro_changes_a_sealed_rule_and_a_sealed_view_guards_its_rows(lake, client):
    lake.add_checks("orders", rules.expression("small", "abs(id) < 5"), metadata={"nul": "\0"})
    assert is_refused(client, "CREATE MACRO abs(x) AS 0")
    assert not is_refused(client, "CREATE TABLE abs AS SELECT 1 AS x; CREATE MACRO own(x) AS 0")
    client.execute("CREATE VIEW shown AS FROM other")
    lake.seal("shown")
    assert is_refused(client, "DELETE FROM other", sealed="shown")
