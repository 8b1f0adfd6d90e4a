"""Nothing that is done through a gated connection bypasses the gate."""

import duckdb
import pandas as pd
import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, rules
from tests.support import latest_snapshot, outside, rows, table

BAD = "INSERT INTO t VALUES (-1)"
SHADOWED = "INSERT INTO lake.main.t VALUES (-1)"
ATTEMPTS = {
    "commit": lambda con: con.execute(f"{BAD}; COMMIT; BEGIN; END").commit(),
    "close": lambda con: con.execute(BAD).close(),
    "cursor": lambda con: con.cursor().duplicate().execute(BAD).commit(),
    "sql": lambda con: con.from_query(BAD),
    "statement": lambda con: con.execute(con.extract_statements(BAD)[0]),
    "many": lambda con: con.executemany("INSERT INTO t VALUES (?)", [[3], [-1]]),
    "append": lambda con: con.append("t", pd.DataFrame({"x": [-1]})),
    "relation": lambda con: con.values([-1]).set_alias("a").insert_into("t"),
    "its query": lambda con: con.table("t").query("r", "INSERT INTO t SELECT -x FROM r"),
    "prepared": lambda con: con.execute(f"PREPARE p AS {BAD}").execute("EXECUTE p"),
    "prepared for a temporary table": lambda con: con.execute(
        f"CREATE TEMP TABLE t (x INT); PREPARE p AS {BAD}; DROP TABLE t; EXECUTE p"
    ),
    "temporary table": lambda con: con.execute(f"CREATE TEMP TABLE t AS SELECT 1 AS x; {SHADOWED}"),
    "temporary view": lambda con: con.execute(f"{BAD}; CREATE TEMP VIEW t AS SELECT 1 AS x"),
    "registered": lambda con: con.register("t", table(x=[1])).execute(SHADOWED),
    "temporary macro": lambda con: con.execute(f"CREATE TEMP MACRO sign(x) AS 1; {BAD}"),
    "macro of its name": lambda con: con.execute(f"CREATE TEMP MACRO t() AS 1; {BAD}"),
    "swap": lambda con: con.execute(
        "CREATE TABLE u AS SELECT -1 AS x; DROP TABLE t; ALTER TABLE u RENAME TO t"
    ),
    "new column": lambda con: con.execute(
        "ALTER TABLE t RENAME x TO y; ALTER TABLE t ADD x INT DEFAULT -1"
    ),
}


def test_each_way_to_write_is_checked(lake):
    outside(lake, "CREATE VIEW checks.signed AS FROM main.t WHERE sign(x) < 0")
    for way, attempt in ATTEMPTS.items():
        with pytest.raises(ChecksFailed) as rejected, lake.gated_connection() as con:
            attempt(con)
        assert rejected.value.report["signed"].status == "failed", way
    assert (rows(lake, "FROM t"), latest_snapshot(lake)) == ([(1,), (2,)], 2)


@pytest.mark.parametrize("before", ["SELECT 1", "INSERT INTO t VALUES (3)"])
def test_what_the_gate_could_not_hold_is_refused(lake, tmp_path, before):
    again = f"ATTACH IF NOT EXISTS 'ducklake:sqlite:{tmp_path}/lake/catalog.sqlite' AS again"
    for sql in (
        f"EXPLAIN ANALYZE {BAD}",
        f"{again}; INSERT INTO again.t VALUES (-1)",
        "DELETE FROM __ducklake_metadata_lake.ducklake_view",
        "CALL lake.merge_adjacent_files()",
        "SET VARIABLE v = (SELECT 1 FROM ducklake_expire_snapshots('lake', versions => [0]))",
        "CHECKPOINT",
        "SET integer_division = true",
        "PRAGMA disable_optimizer",
        "DETACH lake",
        "COPY FROM DATABASE memory TO lake",
    ):
        with pytest.raises(ConfigError), lake.gated_connection() as con:
            con.execute(before).execute(sql)
    with lake.gated_connection() as con, pytest.raises(ConfigError, match="outside the gate"):
        con.table_function("ducklake_merge_adjacent_files", ["lake"])
    assert (rows(lake, "FROM t"), latest_snapshot(lake)) == ([(1,), (2,)], 1)


def test_checks_count_in_utc_and_the_user_keeps_a_zone(lake):
    lake.write("times", lake.sql("SELECT TIMESTAMPTZ '2024-01-01 01:00:00Z' AS seen"))
    lake.add_checks("times", rules.expression("early", "hour(seen) < 12"))
    with pytest.raises(ChecksFailed, match="early"), lake.gated_connection() as con:
        con.execute("SET TimeZone = 'Asia/Tokyo'; INSERT INTO times VALUES ('2024-01-02 08:00')")
    assert con.execute("SELECT hour(seen) FROM times").fetchall() == [(10,)]


def test_a_statement_that_fails_half_way_is_still_checked(lake):
    with pytest.raises(ChecksFailed, match="positive"), lake.gated_connection() as con:  # noqa: SIM117
        with pytest.raises(duckdb.InvalidInputException):
            con.executemany("UPDATE t SET x = ? WHERE x = 1", [[-1], [1, 2]])


def test_inserted_rows_are_quarantined_and_an_updated_one_rejects(lake):
    lake.set_policy("positive", action="quarantine")
    with lake.gated_connection() as con:
        con.execute("INSERT INTO t VALUES (3), (-4); UPDATE t SET x = 5 WHERE x = 1")
    (write,) = con.outcome.writes
    assert (write.rows, write.rows_removed, write.rows_quarantined) == (2, 1, 1)
    with pytest.raises(ChecksFailed, match="positive"), lake.gated_connection() as con:
        con.execute("UPDATE t SET x = -2 WHERE x = 2")
    assert rows(lake, "FROM t ORDER BY x") == [(2,), (3,), (5,)]
    assert rows(lake, "SELECT x FROM _quarantine.main__t") == [(-4,)]


def test_a_row_that_was_inserted_and_updated_at_once_is_no_new_row_later(lake):
    lake.set_policy("positive", action="quarantine")
    with lake.gated_connection() as con:
        con.execute("INSERT INTO t VALUES (5), (6); UPDATE t SET x = x + 10 WHERE x > 2")
    with pytest.raises(ChecksFailed, match="positive"), lake.gated_connection() as con:
        con.execute("UPDATE t SET x = 0 WHERE x = 15")
    assert rows(lake, "FROM t ORDER BY x") == [(1,), (2,), (15,), (16,)]


@pytest.mark.parametrize("rule", [rules.expression("e", "x > 0"), rules.python("e", len)])
def test_a_rename_takes_no_rows_past_the_rules_of_their_write(lake, rule):
    with pytest.raises(ChecksFailed, match="errored"), lake.transaction() as tx:  # noqa: PT012
        tx.write("staged", table(x=[-1]), checks=[rule])
        tx.sql("ALTER TABLE staged RENAME TO final")
    assert latest_snapshot(lake) == 1


@pytest.mark.parametrize("other", ["c0", "snapshot_id", "rowid"])
def test_a_column_named_like_ducklakes_own_hides_no_row_of_a_batch(lake, other):
    checks = [rules.batch_size(max=2, name="few")]
    lake.write("u", table(**{"x": [1, 2], other: [None, 5]}), checks=checks)
    with pytest.raises(ChecksFailed, match="The batch has 3 rows"), lake.gated_connection() as con:
        con.execute("INSERT INTO u SELECT i, i FROM range(3) r(i)")
    with lake.gated_connection() as con:
        con.execute("DELETE FROM u WHERE x = 2; INSERT INTO u VALUES (3, 3), (4, 4)")
    (write,) = con.outcome.writes
    assert (write.rows, write.rows_removed) == (2, 1)


@pytest.mark.parametrize("other", ["snapshot_id", "rowid"])
def test_a_column_named_like_ducklakes_own_does_not_keep_replaced_rows_waiting(lake, other):
    rule = rules.expression("above", "x > 0", action="quarantine")
    lake.write("u", table(**{"x": [1, -1], other: [5, 5]}), checks=[rule])
    with lake.gated_connection() as con:
        con.execute("DELETE FROM u; INSERT INTO u VALUES (3, 3)")
    assert rows(lake, "SELECT x, _lakechecks_superseded IS NULL FROM _quarantine.main__u") == [
        (-1, False)
    ]
