"""A stamp names every table that its commit wrote."""

from collections import Counter

import pyarrow.parquet as pq
import pytest

from dagster_lakechecks import ChecksFailed, Lake, rules
from dagster_lakechecks.audit.timeline import Timeline
from tests.support import latest_snapshot, stamp, table


def run(lake, *statements):
    with lake.transaction() as tx:
        for statement in statements:
            tx.sql(*([statement] if isinstance(statement, str) else statement))
    return tx.commit


def test_a_stamp_names_the_tables_that_the_snapshot_says_changed(lake, tmp_path):
    pq.write_table(table(x=[7, 8]), file := tmp_path / "more.parquet")
    lake.write("t", table(x=[1]))
    for statements, expected in (
        (["CREATE SCHEMA s", "CREATE TABLE s.u AS FROM t", "CREATE VIEW v AS FROM t"], {"s.u": 1}),
        (
            ["-- t\nWITH update(x) AS (FROM t), b AS (FROM update) INSERT INTO s.u FROM b"],
            {"s.u": 1},
        ),
        (['/* delete */ TRUNCATE TABLE lake.s."U"'], {"s.u": 2}),
        (["MERGE INTO s.u USING t ON false WHEN NOT MATCHED THEN INSERT"], {"s.u": 1}),
        (["UPDATE ONLY t SET x = 5 WHERE x IN (FROM s.u)"], {"t": 1}),
        ([("CALL ducklake_add_data_files('lake', ?, ?)", ["t", str(file)])], {"t": 2}),
        (["ALTER TABLE t ADD y INT", "CREATE TABLE IF NOT EXISTS s.u (x INT)"], {"t": 0}),
        (["COMMENT ON COLUMN s.u.x IS 'x'"], {"s.u": 0}),
        (
            ["CREATE TABLE a AS FROM t", "CREATE OR REPLACE TABLE t AS FROM a", "DROP TABLE a"],
            {"t": 3},
        ),
        (["CREATE TABLE a AS FROM t", "ALTER TABLE a RENAME TO b"], {"b": 3}),
        (["DELETE FROM b WHERE x = 7", "ALTER TABLE b RENAME TO c"], {"b": 0, "c": 1}),
        (["DROP SCHEMA s CASCADE", "DROP TABLE c"], {"s.u": 0, "c": 0}),
    ):
        commit = run(lake, *statements)
        counts = Counter()
        for write in stamp(lake)["lakechecks"]["writes"]:
            counts[".".join(write["table"]).lower().removeprefix("main.")] += write["rows"]
        assert dict(counts) == expected
        timeline = Timeline(lake._database)
        changed = timeline.tables_changed(timeline.commits[commit.snapshot_id])
        assert {write.table for write in commit.writes} == changed
    assert not lake.verify(since=commit.snapshot_id - 3).problems
    assert [len(entry.tables) for entry in lake.history(limit=3)] == [2, 2, 1]


def test_require_checks_holds_for_each_table_that_a_statement_writes(lake_options):
    with Lake(**lake_options, require_checks=True) as lake:
        lake.write("t", table(x=[1]), checks=[rules.not_null("x")])
        with lake.connection() as connection:
            connection.execute("CREATE TABLE u (x INT)")
        for statement, name in (
            ("CREATE TABLE v AS FROM t", "v"),
            ("WITH a AS (FROM t) INSERT INTO u FROM a", "u"),
            ("ALTER TABLE u RENAME TO w", "w"),
        ):
            with pytest.raises(ChecksFailed, match=f"No check applied to {name},"):
                run(lake, statement)
        assert latest_snapshot(lake) == 2
        with lake.transaction() as tx:
            tx.write("next", table(x=[2]))
            tx.sql("DROP TABLE u")
            tx.sql("DROP TABLE t")
            tx.sql("ALTER TABLE next RENAME TO t")
        assert tx.commit.report.status == "passed"
        assert [(w.table.name, w.mode) for w in tx.commit.writes if w.rows] == [("t", "replace")]
        assert lake.verify(since=3).status == "verified"
