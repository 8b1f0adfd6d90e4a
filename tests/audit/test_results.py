from datetime import date, timedelta

import pytest

from dagster_lakechecks import ConfigError, rules
from tests.support import outside, table


def test_results_hold_each_check_at_each_commit_through_a_rename_and_expiry(lake):
    empty = lake.results()
    checks = [rules.accepted_range("a", 0, name="r"), rules.row_count(min=1, name="n")]
    lake.write("t", table(a=[1, -1]), checks=checks, action="flag", author="me")
    lake.write("t", table(a=[2]), mode="append", scope="load", business_date=date(2026, 3, 1))
    lake.write("other", table(a=[1]), checks=[rules.not_null("a")])
    outside(lake, "ALTER TABLE t RENAME TO renamed")

    found = lake.results("RENAMED")
    assert (empty.fetchall(), empty.columns, empty.types) == ([], found.columns, found.types)
    columns = "snapshot_id, check_name, status, scope, n_fail, n_new, n_checked, value, partitions"
    expected = [
        (1, "n", "passed", "table", 0, 0, 2, 2.0, []),
        (1, "r", "failed", "table", 1, 1, 2, None, []),
        (2, "n", "passed", "table", 0, 0, 3, 3.0, ["2026-03-01"]),
        (2, "r", "passed", "load", 1, 0, 1, None, ["2026-03-01"]),
    ]
    assert found.select(columns).fetchall() == expected
    first = found.select("time, table_schema, table_name, author, expired").fetchone()
    assert first == (lake.history()[-1].time, "main", "t", "me", False)
    with pytest.raises(ConfigError, match="only reads"):
        found.create("copied")
    with pytest.raises(ConfigError, match=r"no table othr.*'other'"):
        lake.results("othr")

    lake.upkeep(keep=timedelta(0), grace=timedelta(0))
    assert lake.results("renamed").filter("expired").select(columns).fetchall() == expected
    assert len(lake.results()) == 5


@pytest.mark.e2e
def test_results_follow_the_table_and_not_a_name_that_it_gave_up(lake):
    lake.write("t", table(a=[1]))
    lake.add_checks("t", rules.not_null("a", name="first"))
    outside(lake, "ALTER TABLE t RENAME TO old")
    assert lake.results("old").select("check_name").fetchall() == [("first",)]

    lake.write("t", table(a=[1]))
    lake.write("old", table(a=[1, 2]), checks=[rules.unique("a", name="later")])
    assert ("later",) not in lake.results("t").select("check_name").fetchall()
    assert [lake.history(name)[0].rows for name in ("old", "t")] == [2, None]
