"""Which failures are a load's own."""

from datetime import date

import pytest

from dagster_lakechecks import ChecksFailed, rules
from tests.support import outside, table


def test_a_row_rule_that_reads_the_clock_still_judges_only_the_load(lake):
    checks = [rules.expression("past", "day <= current_date")]
    lake.write("t", table(p=[1], day=[date(2999, 1, 1)]), checks=checks, action="flag")
    (result,) = lake.write("t", table(p=[2], day=[date(2020, 1, 1)]), partition={"p": 2}).report
    assert (result.status, result.n_fail, result.n_new, result.method) == ("passed", 1, 0, "full")


def test_a_view_about_the_whole_table_does_not_pass_an_empty_load(lake):
    few = rules.query("few", "SELECT count(*) FROM t HAVING count(*) < 5")
    lake.write("t", table(p=[1]), checks=[few], action="flag")
    assert lake.run_checks("t", partition={"p": 9}).status == "failed"
    with pytest.raises(ChecksFailed, match="few"):
        lake.write("t", table(p=[9]).slice(0, 0), partition={"p": 9})


def test_a_key_that_moves_within_a_coarser_window_is_seen(lake):
    windows = "count(*) OVER (PARTITION BY day, id) AS n, count(*) OVER (PARTITION BY day) AS m"
    checks = [rules.query("fine", f"FROM (SELECT *, {windows} FROM t) WHERE n > 1")]
    lake.write("t", table(k=[1, 2], day=[1, 1], id=[1, 2]), checks=checks)
    with pytest.raises(ChecksFailed, match="2 failing rows"):
        lake.write("t", table(k=[2], day=[1], id=[1]), mode="merge", key="k")


def test_a_stored_rule_is_not_escaped_by_a_new_version_that_does_not_bind(lake):
    lake.write("t", table(x=[1]), checks=[rules.expression("good", "x > 0")])
    newer = rules.expression("good", "x IN (FROM allowed)", severity="warn")
    with pytest.raises(ChecksFailed, match="Load allowed first"):
        lake.write("t", table(x=[-1]), checks=[newer])


def test_a_long_chain_of_ctes_is_counted_and_concerns_only_its_table(lake):
    lake.write("t", table(x=[1]))
    steps = ", ".join(f"s{i + 1} AS (FROM s{i} WHERE x < 9)" for i in range(80))
    outside(
        lake, f"CREATE SCHEMA checks; CREATE VIEW checks.v AS WITH s0 AS (FROM t), {steps} FROM s80"
    )
    assert lake.write("t", table(x=[2]), mode="append", action="flag").report["v"].n_fail == 2
    assert lake.write("u", table(x=[2])).report.status == "unvalidated"
