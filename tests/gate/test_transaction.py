import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, Query, QueryFailed, rules
from tests.support import latest_snapshot, outside, rows, table


@pytest.fixture
def lake(lake):
    lake.write("a", table(x=[1]), checks=[rules.expression("a_positive", "x > 0")])
    lake.write("b", table(x=[1]), checks=[rules.expression("b_positive", "x > 0")])
    return lake


def run(lake, *statements):
    with lake.transaction() as tx:
        for statement in statements:
            tx.sql(statement)
    return tx.commit


@pytest.mark.every_catalog
def test_several_tables_land_in_one_snapshot_or_not_at_all(lake):
    def load(x):
        with lake.transaction(author="Loader") as tx:
            tx.write("a", table(x=[2]), mode="append")
            tx.write("b", Query("SELECT x * ? AS x FROM a", [x]))
            assert tx.sql("SELECT count(*) FROM b").fetchall() == [(2,)]
        return tx.commit

    with pytest.raises(ChecksFailed, match="b_positive"):
        load(-1)
    assert (rows(lake, "FROM a"), latest_snapshot(lake)) == ([(1,)], 2)
    assert load(3).snapshot_id == 3
    assert rows(lake, "FROM b ORDER BY x") == [(3,), (6,)]


def test_a_statement_spares_the_checks_of_other_tables(lake):
    for statement, checked in {
        "UPDATE a SET x = 2": ["a_positive"],
        '/* b */ insert into lake . main."A"(x) select x from b': ["a_positive"],
        "MERGE INTO main.b USING a ON false WHEN NOT MATCHED THEN INSERT": ["b_positive"],
        "WITH a AS (SELECT 5 AS x) INSERT INTO b FROM a": ["b_positive"],
        "ALTER TABLE a ADD COLUMN y INTEGER": ["a_positive"],
        "FROM information_schema.columns, duckdb_views()": [],
    }.items():
        assert [result.name for result in run(lake, statement).report] == checked


def test_no_statement_gets_round_the_gate(lake):
    bad = "INSERT INTO a VALUES (-1)"
    for escape in (
        "COMMIT",
        "SELECT 1; COMMIT; BEGIN",
        "USE memory",
        "EXPLAIN ANALYZE DELETE FROM b",
    ):
        with pytest.raises(ConfigError, match=r"tx\.sql"):
            run(lake, bad, escape)
    with pytest.raises(ChecksFailed, match="a_positive"):
        run(lake, "DROP TABLE a")
    with pytest.raises(ConfigError, match="only reads"):
        lake.sql(bad)
    assert latest_snapshot(lake) == 2


def test_a_failed_step_that_is_caught_commits_nothing(lake):
    def carry_on():
        with lake.transaction() as tx:
            tx.write("a", table(x=[2]))
            with pytest.raises(QueryFailed, match="boom"):
                tx.sql("SELECT error('boom')")

    with pytest.raises(ConfigError, match="one of its steps failed"):
        carry_on()
    assert rows(lake, "FROM a") == [(1,)]


def test_writing_beside_ones_own_transaction_is_refused_rather_than_waited_for(lake):
    with lake.transaction(), pytest.raises(ConfigError, match="wait for itself"):
        lake.write("a", table(x=[2]))


def test_a_rule_added_in_a_transaction_gates_its_writes(lake):
    def load():
        with lake.transaction() as tx:
            tx.write("c", table(x=[1, 1]))
            tx.add_checks("c", rules.unique("x"))

    with pytest.raises(ChecksFailed, match="c__x__unique"):
        load()


def test_a_view_whose_inputs_cannot_be_told_runs_on_every_load(lake):
    outside(lake, "CREATE VIEW checks.hidden AS FROM query_table('b') WHERE x > 5")
    assert "query_table" in lake.write("a", table(x=[9])).report["hidden"].why_full
    with pytest.raises(ChecksFailed, match="hidden"):
        lake.write("b", table(x=[9]))


def test_writing_again_after_a_checks_error_commits_what_the_block_saw(lake):
    lake.add_checks("a", rules.expression("raises", "x < 5 OR error('big')", severity="warn"))
    row = {}
    with lake.transaction() as tx:
        for row["x"] in (7, 8):
            tx.sql("INSERT INTO a VALUES ($x)", row)
    assert rows(lake, "FROM a ORDER BY x") == [(1,), (7,), (8,)]
    with pytest.raises(QueryFailed, match="other rows than it had shown"):
        run(lake, "INSERT INTO a VALUES (random() * 1e15)", "FROM a")


@pytest.mark.parametrize(
    "sql", ["DROP TABLE t", "CREATE OR REPLACE TABLE t (x BIGINT)", "ALTER TABLE t RENAME TO u"]
)
def test_a_table_that_is_made_again_takes_its_old_load_ids_again(lake, sql):
    for x in (1, 2):
        lake.write("t", table(x=[x]), mode="append", load_id=str(x))
    with lake.transaction() as tx:
        tx.sql(sql)
        for x in (1, 2, 2):
            tx.write("t", table(x=[x]), mode="append", load_id=str(x))
    assert not lake.write("t", table(x=[1]), mode="append", load_id="1").changed
    assert rows(lake, "FROM t ORDER BY x") == [(1,), (2,)]
