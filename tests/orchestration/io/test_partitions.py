import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest

from dagster_lakechecks import lake_table, rules
from tests.orchestration.runs import values
from tests.support import latest_snapshot, stamp, table

DAYS = dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-01-08")
MONDAY, TUESDAY, WEDNESDAY = "2024-01-01", "2024-01-02", "2024-01-03"
CHECKS = [rules.unique("id", name="once"), rules.expression("positive", "id > 0")]


def day(key, *ids, **more):
    days = pa.array([date.fromisoformat(key)] * len(ids), pa.date32())
    return table(day=days, id=pa.array(ids, pa.int64()), **more)


def orders_asset(rows, partitions=DAYS, partition_expr="day", **options):
    @dg.asset(
        partitions_def=partitions,
        metadata=lake_table(partition_expr=partition_expr, checks=CHECKS, **options),
    )
    def orders():
        return rows

    return orders


@pytest.mark.e2e
def test_a_load_replaces_its_own_day_whole_or_not_at_all(project):
    def ids():
        return [id_ for (id_,) in project.rows("SELECT id FROM orders ORDER BY id")]

    project.run(orders_asset(day(MONDAY, 1, 2)), key=MONDAY)
    run = project.run(orders_asset(day(TUESDAY, 3, note=["new"])), key=TUESDAY)
    shown = values(run.materialized["orders"])
    assert (shown["dagster/row_count"], shown["dagster/partition_row_count"]) == (3, 1)
    assert "note" in shown["schema_changes"]
    assert project.rows("SELECT note FROM orders ORDER BY id") == [(None,), (None,), ("new",)]
    assert stamp(project.lake())["lakechecks"]["writes"][0]["business_date"] == TUESDAY

    def breaking():
        yield day(MONDAY, 7)
        raise OSError("the source went away")

    assert "went away" in project.run(orders_asset(dg.Output(breaking())), key=MONDAY).error
    stray = project.run(orders_asset(day(WEDNESDAY, 8, 9, note=["a", "b"])), key=MONDAY)
    assert "2 " in stray.error
    assert WEDNESDAY in stray.error
    assert ids() == [1, 2, 3]

    emptied = project.run(orders_asset(pd.DataFrame()), key=MONDAY)
    assert (emptied.passed, ids()) == ({"once": True, "positive": True}, [3])
    warnings = [entry.user_message for entry in emptied.entries if entry.level == 30]
    assert len(warnings) == 1
    assert "orders" in warnings[0]


@pytest.mark.parametrize(
    ("expression", "message"), [(None, "no partition_expr"), ("dya", "Did you mean 'day'")]
)
def test_a_missing_or_mistyped_partition_expr_writes_nothing(project, expression, message):
    run = project.run(orders_asset(day(MONDAY, 1), partition_expr=expression), key=MONDAY)
    assert message in run.error
    assert latest_snapshot(project.lake()) == 0


@pytest.mark.filterwarnings("ignore::dagster.PreviewWarning")
@pytest.mark.e2e
def test_each_day_is_judged_by_its_own_rows_and_has_its_own_results(project):
    def load(rows, **options):
        return orders_asset(rows, partitioned_checks=True, **options)

    def outcomes(run, name):
        return {e.partition: e.passed for e in run.evaluations if e.check_name == name}

    monday = project.run(load(day(MONDAY, -1, 1), action="flag"), key=MONDAY)
    assert outcomes(monday, "positive") == {MONDAY: False}
    repeated = project.run(load(day(TUESDAY, 1)), key=TUESDAY)
    assert (repeated.success, outcomes(repeated, "once")) == (False, {TUESDAY: False})
    both = pa.concat_tables([day(TUESDAY, 2), day(WEDNESDAY, 3)])
    clean = project.run(load(both), keys=(TUESDAY, WEDNESDAY))
    assert (clean.success, outcomes(clean, "positive")) == (True, {TUESDAY: True, WEDNESDAY: True})
    assert latest_snapshot(project.lake()) == 2

    afresh = project.execute_checks(load(None), keys=(MONDAY, TUESDAY))
    assert outcomes(afresh, "positive") == {MONDAY: False, TUESDAY: True}
    assert project.execute_checks(orders_asset(None)).passed == {"once": True, "positive": False}


def test_a_days_result_is_current_on_an_instance_that_keeps_a_log_for_each_run(project, tmp_path):
    overrides = {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides) as project.instance:
        both = pa.concat_tables([day(MONDAY, 1), day(TUESDAY, 2)])
        project.run(orders := orders_asset(both, partitioned_checks=True), keys=(MONDAY, TUESDAY))
        key = dg.AssetCheckKey(orders.key, "positive")
        storage = project.instance.event_log_storage
        state = storage.get_asset_check_state([(key, orders.partitions_def)])[key]
    assert {s.name: days.size for s, days in state.subsets.items() if days.size} == {"SUCCEEDED": 2}


@pytest.mark.parametrize("start", ["2024-03-10T05:00Z", "2024-11-03T04:00Z"])
@pytest.mark.e2e
def test_each_row_is_in_one_hour_when_the_clocks_change(project, start):
    project.options["settings"] = {"TimeZone": "Asia/Tokyo"}
    first = datetime.fromisoformat(start)
    hours = dg.HourlyPartitionsDefinition(f"{start[:10]}-00:00", timezone="America/New_York")
    keys = hours.get_partition_keys(first + timedelta(hours=4))
    seen = []

    @dg.asset(partitions_def=hours, metadata=lake_table(partition_expr="at"))
    def readings(context):
        begin = context.partition_time_window.start.astimezone(UTC)
        return table(at=[begin, begin + timedelta(minutes=59)])

    @dg.asset(partitions_def=hours)
    def counted(readings: pa.Table) -> None:
        seen.extend(readings["at"].cast(pa.timestamp("us", "UTC")).to_pylist())

    assert all(project.run(readings, counted, key=key).success for key in keys[:3])
    assert seen == [first + timedelta(hours=h, minutes=m) for h in range(3) for m in (0, 59)]
    assert project.rows("SELECT count(*) FROM readings") == [(6,)]


@pytest.mark.e2e
def test_multi_partitions_with_dynamic_keys_take_exactly_their_rows(project):
    shops = ["it's", "b"]
    project.instance.add_dynamic_partitions("shops", shops)
    grid = dg.MultiPartitionsDefinition(
        {"day": DAYS, "shop": dg.DynamicPartitionsDefinition(name="shops")}
    )
    expression, seen = {"day": "day", "shop": "shop"}, []
    for id_, (key, shop) in enumerate([(MONDAY, "it's"), (MONDAY, "b"), (TUESDAY, "b")], start=1):
        orders = orders_asset(day(key, id_, shop=[shop]), grid, expression)
        assert project.run(orders, key=dg.MultiPartitionKey({"day": key, "shop": shop})).success

    @dg.asset(partitions_def=DAYS)
    def daily(orders: pa.Table) -> None:
        seen.extend(sorted(orders["id"].to_pylist()))

    assert project.run(orders, daily, select=["daily"], key=MONDAY).success
    assert seen == [1, 2]

    # A range that holds no keys is not the whole table.
    project.run(
        orders_asset(pa.table({}), grid, expression), keys=(f"{MONDAY}|b", f"{MONDAY}|it's")
    )
    assert project.rows("SELECT id FROM orders ORDER BY id") == [(1,), (2,), (3,)]


def test_an_asset_can_read_its_own_previous_day(project):
    yesterday = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)

    @dg.asset(
        partitions_def=DAYS,
        metadata=lake_table(partition_expr="day"),
        ins={"running": dg.AssetIn(partition_mapping=yesterday)},
    )
    def running(context, running: pd.DataFrame):
        return day(context.partition_key, 1 if running.empty else 2 * int(running.id.sum()))

    assert all(project.run(running, key=key).success for key in (MONDAY, TUESDAY, WEDNESDAY))
    assert project.rows("SELECT id FROM running ORDER BY day") == [(1,), (2,), (4,)]


BACKFILL = """
import sys
import dagster as dg
import pyarrow as pa
from dagster_lakechecks import LakeIOManager, LakeResource, lake_table, rules

@dg.asset(
    partitions_def=dg.StaticPartitionsDefinition([str(n) for n in range(120)]),
    metadata=lake_table(partition_expr="n", checks=[rules.unique("n")]),
)
def numbers(context):
    return pa.table({"n": [int(context.partition_key)]})

resources = {"io_manager": LakeIOManager(lake=LakeResource(path=sys.argv[1]))}
for n in range(int(sys.argv[2]), 120, 8):
    dg.materialize([numbers], partition_key=str(n), resources=resources)
"""


@pytest.mark.e2e
def test_a_backfill_of_120_partitions_8_at_a_time_lands_whole(project):
    commands = ([sys.executable, "-c", BACKFILL, project.path, str(n)] for n in range(8))
    workers = [subprocess.Popen(command) for command in commands]
    assert [worker.wait() for worker in workers] == [0] * 8
    assert project.rows("FROM numbers ORDER BY n") == [(n,) for n in range(120)]
