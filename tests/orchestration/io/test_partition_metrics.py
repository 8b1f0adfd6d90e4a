from datetime import date

import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import LakeResource, lake_table, rules
from tests.support import table

DAYS = dg.DailyPartitionsDefinition("2024-01-01")
SCHEMA = pa.schema({"day": pa.date32(), "trip": pa.struct({"delay": pa.int64()})})
IN_ONE_RUN = {"partitions_def": DAYS, "backfill_policy": dg.BackfillPolicy.single_run()}


def flights(*checks, empty=(), delay=1, **options):
    @dg.asset(**IN_ONE_RUN, metadata=lake_table(partition_expr="day", checks=checks, **options))
    def flights(context):
        days = [date.fromisoformat(key) for key in context.partition_keys if key not in empty]
        return pa.Table.from_pylist(
            [{"day": d, "trip": {"delay": delay}} for d in days] * 4, SCHEMA
        )

    return flights


@pytest.mark.e2e
def test_each_day_of_a_backfill_is_judged(project):
    checks = [
        rules.row_count(min=4, per="partition", name="enough"),
        rules.null_rate("trip.delay", max=0.2, per="partition", name="known"),
        rules.null_rate("trip.delay", max=0.2, by="day", name="known_by_day"),
        rules.volume_change(max_drop=0.5, max_spike=0.5, name="usual"),
    ]
    first = project.run(flights(*checks), keys=("2024-01-01", "2024-01-03"))
    assert "measure the whole table" not in first.log
    assert project.run(flights(*checks), keys=("2024-01-04", "2024-01-10")).checks["usual"].passed

    run = project.run(flights(*checks, empty=["2024-01-12"]), keys=("2024-01-11", "2024-01-13"))
    assert run.passed == {"enough": False, "known": True, "known_by_day": True, "usual": False}
    assert "day=2024-01-12" in run.checks["enough"].description

    run = project.run(flights(*checks, delay=None), key="2024-01-11")
    assert run.passed == {"enough": True, "known": False, "known_by_day": False, "usual": True}


def test_a_metric_that_does_not_say_which_it_means_is_warned_of(project):
    checks = rules.row_count(min=1, name="unsaid"), rules.row_count(min=1, per="table", name="said")
    assert (
        "hide a bad partition: unsaid. Give" in project.run(flights(*checks), key="2024-01-01").log
    )


def test_a_partitioned_check_can_be_executed_alone_before_it_is_stored(project):
    project.run(flights(delay=None), key="2024-01-01")
    checks = [rules.null_rate("trip.delay", max=0, per="partition"), rules.not_null("trip.delay")]
    run = project.execute_checks(flights(*checks, partitioned_checks=True), keys=["2024-01-01"] * 2)
    assert [e.metadata["status"].value for e in run.evaluations] == ["failed", "failed"]


def test_sql_that_brings_no_row_for_its_day_is_rejected(project):
    checks = [rules.row_count(min=1, per="partition")]

    @dg.asset(**IN_ONE_RUN, metadata=lake_table(partition_expr="day", checks=checks))
    def copied(context, lake: LakeResource) -> None:
        with lake.gated_connection() as con:
            con.execute("INSERT INTO copied FROM source WHERE day = ?", [context.partition_key])

    with project.lake() as lake:
        lake.write("source", table(day=[date(2024, 1, 1)]))
        lake.write("copied", table(day=[date(2023, 1, 1)]))
    assert project.run(copied, key="2024-01-01").success
    assert "measured 0" in project.run(copied, key="2024-01-02").error


@pytest.mark.e2e
def test_a_sunday_is_compared_with_sundays(project):
    weekly = rules.volume_change(max_drop=0.5, max_spike=0.5, same_weekday=True, name="usual")
    sundays = [f"2024-01-{n:02}" for n in (7, 14, 21, 28)]
    assert project.run(flights(weekly, empty=sundays), keys=("2024-01-01", "2024-01-27")).success
    assert project.run(flights(weekly), key=sundays[-1]).passed == {"usual": False}
    assert project.run(flights(weekly, empty=sundays), key=sundays[-1]).passed == {"usual": True}
