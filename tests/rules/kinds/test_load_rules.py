from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, rules
from tests.support import rows, stamp, table


def batch(n_rows):
    return table(n=pa.array(range(n_rows), pa.int64()))


def outcome(lake, source, **options):
    (result,) = lake.write("t", source, mode="append", action="flag", **options).report
    return result.status, result.value


def test_batch_size_judges_the_batch_and_not_the_table(lake):
    rule = rules.batch_size(1, 3)
    lake.write("t", batch(3), checks=rule)
    with pytest.raises(ChecksFailed, match="The batch has 0 rows"):
        lake.write("t", batch(0))
    assert [outcome(lake, batch(n)) for n in (1, 4)] == [("passed", 1), ("failed", 4)]
    assert [result.status for result in lake.run_checks()] == ["skipped"]
    assert rows(lake, "FROM duckdb_views() WHERE schema_name = 'checks'") == []
    assert not lake.add_checks("t", rule).changed


def test_volume_change_compares_with_the_median_of_the_last_loads(lake):
    rule = rules.volume_change(max_drop=0.29, max_spike=0.5, history=3, min_history=2)
    assert outcome(lake, batch(100), checks=rule) == ("skipped", None)
    lake.write("other", batch(1))
    assert outcome(lake, batch(100)) == ("skipped", None)
    assert [outcome(lake, batch(n), dry_run=True) for n in (70, 71, 150, 151)] == [
        ("failed", -0.3),
        ("passed", -0.29),
        ("passed", 0.5),
        ("failed", 0.51),
    ]
    assert [outcome(lake, batch(10))[0] for _ in range(3)] == ["failed", "failed", "passed"]
    assert not lake.add_checks("t", rule).changed


def test_a_deadline_warns_of_a_late_load_by_the_clock_of_its_zone(lake):
    rule = rules.deadline("06:00", timezone="America/New_York")
    commit = lake.write("t", batch(1), checks=rule, business_date="2024-03-09")
    due = datetime(2024, 3, 10, 10, tzinfo=UTC)  # summer time began that night
    late = (datetime.now(UTC) - due).total_seconds()
    assert commit.report.status == "warned"
    assert commit.report["t__deadline"].value == pytest.approx(late, abs=300)
    assert stamp(lake)["lakechecks"]["writes"][0]["business_date"] == "2024-03-09"

    assert outcome(lake, batch(1), business_date=date.today() + timedelta(days=2))[0] == "passed"
    assert outcome(lake, batch(1)) == ("skipped", None)
    assert not lake.add_checks("t", rule).changed
