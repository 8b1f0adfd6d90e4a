"""No call that reads can write, and `tx.sql` acts on nothing but its own transaction."""

import duckdb
import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, InvalidRule, Query, rules
from dagster_lakechecks.sql import purity
from tests.support import outside, rows, table

MERGE = "ducklake_merge_adjacent_files('lake')"
CATALOG = "__ducklake_metadata_lake"


@pytest.fixture
def fixed(lake):
    """The lake, in which the test may change nothing."""
    for x in (1, 2):
        lake.write("t", table(x=[x]), mode="append", checks=[rules.accepted_range("x", min=1)])
    outside(lake, f"CREATE VIEW hidden AS FROM {MERGE}")
    outside(lake, "CREATE MACRO indirect() AS (SELECT count(*) FROM hidden)")
    state = "SELECT list(snapshot_id), (SELECT count(*) FROM lake.options()) FROM lake.snapshots()"
    before = outside(lake, state)
    yield
    assert outside(lake, state) == before


@pytest.mark.usefixtures("fixed")
def test_a_query_cannot_write(lake):
    for sql in (
        "EXPLAIN ANALYZE INSERT INTO t VALUES (-1)",
        "explain (format json, analyse) /* select */ WITH a AS (SELECT 1) DELETE FROM t",
        f"FROM\N{NO-BREAK SPACE}{MERGE}",
        "FROM lake.\"SET_OPTION\" /* ! */ ('parquet_compression', 'zstd')",
        "EXPLAIN ANALYZE FROM ducklake_expire_snapshots('lake', versions => [1])",
        f"FROM sqlite_query('{CATALOG}', 'DELETE FROM ducklake_snapshot RETURNING 1')",
        "FROM query('FROM hidden')",
        "FROM query('FROM hid' || 'den')",
        "FROM query_table('hid' || 'den')",
        "SELECT indirect()",
    ):
        with pytest.raises(ConfigError, match="only reads"):
            lake.sql(sql).fetchall()
    for sql in (
        "EXPLAIN INSERT INTO t VALUES (-1)",
        "EXPLAIN ANALYZE (FROM t)",
        "PRAGMA table_info('t')",
        "FROM query('FROM t')",
        f"FROM sqlite_query('{CATALOG}', 'SELECT 1')",
        "SELECT 'checkpoint()' FROM t AS commit(query) -- set_option()",
    ):
        assert rows(lake, sql)


@pytest.mark.usefixtures("fixed")
def test_a_relation_cannot_write(lake):
    with lake.transaction() as tx:
        of_a_statement = tx.sql("SELECT -1 AS x")
    for relation in (
        lake.sql("SELECT -1 AS x").limit(1).x,
        lake.failing_rows(lake.list_checks()[0].name),
        of_a_statement,
    ):
        for method, *arguments in (
            ("insert_into", "lake.main.t"),
            ("create", "lake.main.u"),
            ("create_view", "v"),
            ("query", "r", "DELETE FROM lake.main.t"),
            ("filter", f"EXISTS (FROM {MERGE})"),
        ):
            with pytest.raises(ConfigError, match="only reads"):
                getattr(relation, method)(*arguments)


@pytest.mark.usefixtures("fixed")
def test_a_source_a_partition_or_a_rule_cannot_write(lake):
    def in_a_transaction():
        with lake.transaction() as tx:
            tx.write("u", Query("PIVOT hidden ON table_name"))

    for call in (
        in_a_transaction,
        lambda: lake.write("u", Query(f"FROM {MERGE}"), dry_run=True),
        lambda: lake.write("t", table(x=[3]), partition={"x + indirect()": 3}),
        lambda: lake.run_checks("t", partition={"x + indirect()": 3}),
    ):
        with pytest.raises(ConfigError, match="only reads, and this SQL calls merge_adjacent"):
            call()
    with pytest.raises(InvalidRule, match="only reads"):
        lake.add_checks("t", rules.expression("r", f"EXISTS (FROM {MERGE})"))
    assert not lake.suggest("t", used_by=[f"FROM hidden, {MERGE}"])


@pytest.mark.usefixtures("fixed")
def test_a_statement_reaches_nothing_outside_its_transaction(lake):
    for sql in (
        "CALL lake.set_option('parquet_compression', 'zstd')",
        "CALL ducklake_expire_snapshots('lake', versions => [1])",
        "INSERT INTO t SELECT indirect()",
        f"CREATE MACRO m() AS TABLE FROM {MERGE}",
        "FORCE CHECKPOINT",
        f"DELETE FROM {CATALOG}.ducklake_snapshot WHERE snapshot_id = 1",
        f"DROP TABLE {CATALOG}.ducklake_tag",
        "CREATE TABLE memory.main.u (x INT)",
        "CREATE SECRET s (TYPE http)",
        "ALTER DATABASE lake SET ALIAS TO pond",
    ):
        with pytest.raises(ConfigError, match=r"tx\.sql|the gate"), lake.transaction() as tx:
            tx.sql(sql)


def test_a_relation_is_still_a_relation_and_sees_later_commits(lake):
    lake.write("t", table(x=[1]))
    relation = lake.sql("FROM t")
    assert isinstance(relation, duckdb.DuckDBPyRelation)
    assert (len(relation), "x" in relation, relation.columns) == (1, True, ["x"])
    lake.write("t", relation.union(relation["x"]).project("x + 1 AS x"), mode="append")
    assert relation.query("r", "SELECT sum(x) FROM r").fetchall() == [(5,)]
    assert pa.table(relation.order("x")).to_pydict() == {"x": [1, 2, 2]}


def test_a_fix_or_a_filter_of_quarantined_rows_cannot_write(lake):
    rule = rules.accepted_range("x", min=1, action="quarantine")
    lake.write("t", table(x=[1, 2, -1]), checks=[rule])
    writing = "(SELECT count(*) FROM lake.set_option('parquet_compression', 'zstd'))"
    for options in ({"fix": {"x": writing}}, {"where": f"x < {writing}"}):
        with pytest.raises(ConfigError, match="only reads"):
            lake.retry_quarantined("t", **options)


@pytest.mark.every_catalog
def test_every_table_function_of_the_extensions_is_known_to_read_or_to_write(lake):
    readers = """
        current_snapshot last_committed_snapshot list_files options scan settings snapshots
        table_changes table_deletions table_info table_insertions
        postgres_configure_pool postgres_scan postgres_scan_pushdown sqlite_scan
    """
    functions = rows(
        lake,
        "SELECT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%' "
        "AND split_part(function_name, '_', 1) IN ('ducklake', 'postgres', 'sqlite')",
    )
    names = {name.removeprefix("ducklake_") for (name,) in functions}
    assert names - purity.WRITERS - purity.RUNNERS_OF_TEXT <= set(readers.split())


def test_a_check_that_would_write_is_an_error_and_is_not_run(lake):
    lake.write("t", table(x=[1]), checks=[rules.not_null("x")])
    outside(lake, "CREATE VIEW w AS FROM lake.set_option('parquet_compression', 'zstd')")
    outside(lake, "CREATE VIEW checks.sly AS FROM main.t, main.w")
    aside = rules.expression("aside", "NOT EXISTS (FROM w)", action="quarantine")
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", table(x=[2]), checks=[aside])
    for result in (rejected.value.report["aside"], lake.run_checks()["sly"]):
        assert (result.status, "calls set_option()" in result.note) == ("errored", True)
    with pytest.raises(ConfigError, match="only reads"):
        lake.failing_rows("sly")
    assert not rows(lake, "FROM lake.options() WHERE option_name = 'parquet_compression'")


def test_a_relation_still_reads_the_callers_frames(lake):
    wanted = table(n=[2])
    found = lake.sql("FROM range(3) t(n)").query("t", "FROM t JOIN wanted USING (n)")
    assert found.fetchall() == [(wanted["n"][0].as_py(),)]


def test_names_that_only_look_like_writing_functions_are_not_refused(lake, tmp_path):
    assert rows(lake, "WITH a AS (SELECT 1), query(x) AS (FROM a) FROM query") == [(1,)]
    assert rows(lake, "FROM (VALUES (1)) checkpoint(x)") == [(1,)]
    lake.sql("SELECT 1 AS n").to_csv(str(tmp_path / "query (1).csv"))
    assert (tmp_path / "query (1).csv").read_text() == "n\n1\n"
    with lake.transaction() as tx:
        tx.sql("CREATE TABLE t (n INTEGER)")
        tx.sql("INSERT INTO t SELECT 7 AS returning UNION ALL SELECT 8")
        tx.sql("ALTER TABLE t ALTER n TYPE BIGINT -- widen")
    assert [write.rows for write in tx.commit.writes] == [0, 2, 0]
