"""Changes of definition that DuckLake accepts, and then gets wrong."""

import pyarrow as pa
import pytest

from dagster_lakechecks import (
    ChecksFailed,
    ConfigError,
    InvalidData,
    Lake,
    LakeChecksError,
    Query,
    rules,
)
from tests.support import latest_snapshot, outside, rows, table


def run(lake, *steps):
    """Each step is a statement, or a function of the transaction."""
    with lake.transaction() as tx:
        for step in steps:
            tx.sql(step) if isinstance(step, str) else step(tx)
    return tx.commit


def write(name, source, **options):
    return lambda tx: tx.write(name, source, **options)


def refuses(lake, match, *steps, error=LakeChecksError):
    before = latest_snapshot(lake)
    with pytest.raises(error, match=match):
        run(lake, *steps)
    assert latest_snapshot(lake) == before


@pytest.mark.every_catalog
def test_what_was_altered_is_not_renamed_in_the_same_commit(lake, lake_options):
    lake.write("t", table(a=[1], b=[2]))
    outside(lake, "CREATE VIEW v AS SELECT 1 AS k")
    rename = "ALTER TABLE t RENAME TO u"
    for steps in (
        ["ALTER TABLE t ADD COLUMN c INT", rename],
        ['alter /* it */ table if exists lake.main."T" rename a to c', rename],
        ["COMMENT ON COLUMN t.a IS 'x'", rename],
        [write("t", table(a=[1], b=[2]), description="x"), rename],
        [rename, "ALTER TABLE u DROP b", "ALTER TABLE u RENAME TO w"],
        [rename, "ALTER TABLE u RENAME TO U"],
        ["COMMENT ON VIEW v IS 'x'", "ALTER VIEW v RENAME TO w"],
    ):
        refuses(lake, "Rename it first", *steps, error=ConfigError)

    run(lake, "ALTER TABLE t ADD IF NOT EXISTS a INT", rename, "ALTER TABLE u RENAME TO t")
    run(lake, rename, "ALTER TABLE u ADD c INT", "UPDATE u SET c = 3", "COMMENT ON TABLE u IS 'x'")
    run(
        lake,
        write("next", Query("SELECT a + 1 AS a FROM u"), description="Made here"),
        "ALTER TABLE next ADD z INT DEFAULT 5",
        "ALTER TABLE u RENAME TO old",
        "ALTER TABLE next RENAME TO u",
    )
    with Lake(**lake_options) as fresh:
        assert rows(fresh, "FROM old, u") == [(1, 2, 3, 2, 5)]


def test_a_nested_column_is_not_altered_in_the_commit_that_adds_it(lake):
    lake.write("t", table(a=[1]))
    add = "ALTER TABLE t ADD COLUMN s STRUCT(p INT, q INT)"
    for change in ("RENAME s TO r", "ALTER s SET DEFAULT NULL", "DROP s.q", "RENAME s.p TO r"):
        refuses(lake, "Commit between", add, f"ALTER TABLE t {change}")
    by_load = write("t", table(a=[1], s=[[1]]), on_schema_change="follow")
    refuses(lake, "Commit between", by_load, "ALTER TABLE t ALTER s TYPE DOUBLE[]")
    run(lake, add, "ALTER TABLE t ADD s.r INT", "UPDATE t SET s = {p: 1, q: 2, r: 3}")
    run(lake, "ALTER TABLE t RENAME s TO n", "ALTER TABLE t DROP n.q")
    assert rows(lake, "SELECT n FROM t") == [({"p": 1, "r": 3},)]


def test_no_partitioning_hides_rows_or_ends_the_process(lake):
    lake.write("t", table(id=pa.array(range(8), pa.int32())))
    bucket = "ALTER TABLE t SET PARTITIONED BY (BUCKET(4, id))"
    refuses(lake, "filters would miss them", bucket)
    run(lake, "TRUNCATE t", bucket, "INSERT INTO t FROM range(8)")
    run(lake, bucket, "ALTER TABLE t RENAME id TO n", "ALTER TABLE t RENAME n TO id", bucket)
    refuses(lake, "filters would miss them", "ALTER TABLE t ALTER id TYPE BIGINT")
    reset, append = "ALTER TABLE t RESET PARTITIONED BY", write("t", table(id=[8]), mode="append")
    for step in ("INSERT INTO t VALUES (8)", "UPDATE t SET id = 1", append):
        refuses(lake, "RESET PARTITIONED BY on its own", reset, step)
    renamed = ("ALTER TABLE t RENAME TO u", "ALTER TABLE u RESET PARTITIONED BY")
    refuses(lake, "on its own", *renamed, "INSERT INTO u VALUES (8)")
    assert [rows(lake, f"FROM t WHERE id = {n}") for n in range(8)] == [[(n,)] for n in range(8)]

    wider = {"mode": "append", "on_schema_change": "follow", "partition_by": "id"}
    lake.write("t", table(id=[2**40]), **wider)
    run(lake, reset, "DELETE FROM t WHERE id < 7")
    run(lake, reset, append)
    assert sorted(rows(lake, "FROM t")) == [(7,), (8,), (2**40,)]


def test_no_change_of_type_makes_filters_miss_rows(lake):
    run(
        lake,
        "CREATE TABLE t AS SELECT 0.1::FLOAT AS f, {x: [f]} AS s, NULL::FLOAT AS unused, "
        "9007199254740993 AS big, 3 AS small, TIMESTAMP '2024-01-01' AS naive",
    )
    for change in (
        "f TYPE DOUBLE",
        "COLUMN s SET DATA TYPE STRUCT(X DOUBLE[]);",
        "big TYPE DOUBLE",
        "naive TYPE TIMESTAMPTZ",
    ):
        refuses(lake, "Add a column of the new", f"ALTER TABLE t ALTER {change}", error=InvalidData)
    run(lake, "ALTER TABLE t ALTER unused TYPE DOUBLE", "ALTER TABLE t ALTER small TYPE DOUBLE")
    assert rows(lake, "SELECT typeof(unused), typeof(small) FROM t") == [("DOUBLE", "DOUBLE")]


def test_checks_see_the_default_of_a_retyped_column_as_readers_do(lake):
    lake.write("t", table(a=[1]))
    run(lake, "ALTER TABLE t ADD n INT DEFAULT 7")
    widen = "ALTER TABLE t ALTER n TYPE BIGINT"
    small = rules.accepted_range("n", max=5)
    refuses(lake, "t__n", widen, lambda tx: tx.add_checks("t", small), error=ChecksFailed)
    run(lake, widen, "ALTER TABLE t RENAME n TO m", "UPDATE t SET a = 2")
    run(lake, "INSERT INTO t (a) VALUES (3)")
    assert rows(lake, "FROM t ORDER BY a") == [(2, 7), (3, 7)]


def test_a_definition_holds_no_placeholder(lake):
    lake.write("t", table(a=[1]))
    for sql in (
        'CREATE TABLE "a{SNAPSHOT_ID}" (x INT)',
        "CREATE TABLE u AS SELECT '{DATA_PATH}'",
        'CREATE SCHEMA "{AUTHOR}"',
        "CREATE VIEW v AS SELECT '{SNAPSHOT'\n'_ID}' AS x",
        "CREATE MACRO m() AS $${DATA_PATH}$$",
        "COMMENT ON COLUMN t.a IS 'it''s {DATA_PATH}'",
        "ALTER TABLE t ADD b VARCHAR DEFAULT '{SNAPSHOT_ID}'",
    ):
        refuses(lake, "a placeholder that DuckLake would replace", sql)
    assert run(lake, "CREATE VIEW v /* {DATA_PATH} */ AS SELECT '{x}', X'41'").changed
