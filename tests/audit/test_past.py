"""Today's rules on earlier data, and the commit at which a check began to fail."""

from datetime import UTC, datetime

import pytest

from dagster_lakechecks import ConfigError, rules
from tests.audit.stories import expire, set_extra_info
from tests.support import latest_snapshot, outside, stamp, table


def append(lake, *values):
    return lake.write("t", table(a=values), mode="append", action="flag").snapshot_id


def began(lake, name, **options):
    onset = lake.first_failure(name, **options)
    return onset.commit.snapshot_id, onset.exact


def test_todays_rules_run_on_that_days_data_with_todays_nested_views(lake):
    lake.write("t", table(a=[1, 20, 30]))
    outside(lake, "CREATE VIEW big AS FROM t WHERE a > 100; CREATE MACRO top() AS 100")
    then = lake.add_checks("t", rules.query("none_big", "FROM big")).snapshot_id
    moment = datetime.now(UTC)
    lake.write("t", table(a=[1], b=[1]))
    lake.write("u", table(a=[1]))
    outside(lake, "CREATE OR REPLACE VIEW big AS FROM t WHERE a > 10")
    outside(lake, "CREATE OR REPLACE MACRO top() AS 10")
    later = [rules.not_null("b", name="b"), rules.relationships("a", "u", name="u")]
    lake.add_checks("t", [*later, rules.expression("macro", "a < lake.main.top()")])

    assert {r.name: r.n_fail for r in lake.run_checks(snapshot=moment)} == {"none_big": 0}
    report = lake.run_checks(snapshot=moment, rules="today")
    assert (report.snapshot_id, report["none_big"].n_fail) == (then, 2)
    assert [report[n].status for n in ("b", "u", "macro")] == ["errored", "errored", "unsupported"]
    assert lake.failing_rows("none_big", snapshot=then, rules="today").fetchall() == [(20,), (30,)]
    with pytest.raises(ConfigError, match="macro that has changed"):
        lake.failing_rows("macro", snapshot=then, rules="today")
    with pytest.raises(ConfigError, match="rules='now'"):
        lake.run_checks(snapshot=then, rules="now")


def test_the_onset_is_that_of_the_present_run_of_failures(lake, lake_options):
    lake.write("t", table(a=[1]), checks=[rules.expression("positive", "a > 0")])
    first = append(lake, -1)
    outside(lake, "DELETE FROM t WHERE a < 0")
    append(lake, 2)
    outside(lake, "INSERT INTO t VALUES (-2)")
    ungated = latest_snapshot(lake)
    lake.write("other", table(a=[1]))
    hidden = append(lake, -3)
    append(lake, 4)
    forged = stamp(lake, hidden)
    forged["lakechecks"]["checks"][0].update(n_fail=0, status="passed")
    set_extra_info(lake_options["path"], hidden, forged)

    onset = lake.first_failure("positive")
    assert (onset.commit.snapshot_id, onset.commit.outcome) == (ungated, "ungated")
    assert (onset.result.n_fail, onset.exact) == (2, True)
    assert began(lake, "positive", snapshot=first) == (first, True)

    expire(lake, ungated)
    assert began(lake, "positive") == (ungated + 1, False)


@pytest.mark.e2e
def test_a_failure_can_begin_with_a_rule_a_parent_or_a_dropped_column(lake):
    created = lake.write("t", table(a=[1, 50], b=[1, 1])).snapshot_id
    lake.write("parent", table(a=[1, 50, 500]))
    checks = [rules.expression("small", "a < 1000"), rules.relationships("a", "parent", name="fk")]
    lake.add_checks("t", [*checks, rules.not_null("b", name="b", severity="warn")])
    large = append(lake, 500)
    narrowed = lake.add_checks("t", rules.expression("small", "a < 100")).snapshot_id
    added = lake.add_checks("t", rules.expression("tiny", "a < 10")).snapshot_id
    outside(lake, "DELETE FROM parent WHERE a = 1")
    orphaned = latest_snapshot(lake)
    outside(lake, "ALTER TABLE t DROP COLUMN b")
    broken = latest_snapshot(lake)
    append(lake, 50)

    assert began(lake, "small") == (narrowed, True)
    assert began(lake, "small", rules="today") == (large, True)
    assert began(lake, "tiny") == (added, True)
    assert began(lake, "tiny", rules="today") == (created, True)
    assert began(lake, "fk") == (orphaned, True)
    assert began(lake, "b") == (broken, True)


def test_a_failure_that_no_commit_brought_is_not_laid_to_one(lake, tmp_path):
    banned = tmp_path / "banned.csv"
    banned.write_text("a\n2\n")
    rule = rules.query("allowed", f"FROM t SEMI JOIN read_csv('{banned}') USING (a)")
    lake.write("t", table(a=[1]), checks=[rule])
    banned.write_text("a\n1\n2\n")

    onset = lake.first_failure("allowed")
    assert not onset.exact
    assert "it reads a file" in onset.note
