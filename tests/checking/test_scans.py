from dagster_lakechecks import rules
from tests.plain import ask
from tests.support import outside, rows, table


def test_a_nan_that_file_statistics_hide_is_counted(lake):
    values = "SELECT if(range = 0, 'nan', 1e0) AS x FROM range(300000)"
    outside(lake, f"CREATE TABLE t AS SELECT x, {{'f': x}} AS s FROM ({values})")
    assert rows(lake, "SELECT count(*) FROM t WHERE x > 10") == [(0,)]  # DuckLake's fault

    checks = [rules.expression("plain", "x <= 10"), rules.expression("field", "s.f <= 10")]
    checks.append(rules.query("by_pattern", "SELECT 1 FROM t WHERE COLUMNS('^x') > 10"))
    checks.append(
        rules.query("recursive", "WITH RECURSIVE r AS (FROM t WHERE x > 10 UNION FROM r) FROM r")
    )
    assert [result.n_fail for result in lake.add_checks("t", checks).report] == [1] * 4
    assert [result.n_fail for result in lake.run_checks()] == [1] * 4
    assert len(lake.failing_rows("plain")) == 1


def test_a_deleted_inlined_value_is_no_maximum(lake, lake_options):
    lake.write("t", table(x=[1]))
    outside(lake, "CALL lake.set_option('data_inlining_row_limit', 10)")
    outside(lake, "BEGIN; INSERT INTO t VALUES (2), (99); DELETE FROM t WHERE x = 99; COMMIT")
    assert ask(lake_options, "SELECT max(x) FROM t") == [(99,)]  # DuckLake's fault

    recent = rules.query("recent", "SELECT 1 FROM t HAVING max(x) < 50")
    assert lake.add_checks("t", recent).report["recent"].n_fail == 1
