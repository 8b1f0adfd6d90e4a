"""Metrics and volumes, judged for each partition of a load."""

from datetime import date, timedelta

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, Window, rules
from tests.audit.stories import set_extra_info
from tests.support import rows, stamp, table

MONDAY = date(2024, 1, 1)
SCHEMA = pa.schema({"day": pa.date32(), "region": pa.string(), "x": pa.int64()})


def day(n):
    return MONDAY + timedelta(n)


def load(lake, sizes, x=1, region="eu", **options):
    """`sizes` gives the rows of each day."""
    listed = [{"day": day(n), "region": region, "x": x} for n in sizes for _ in range(sizes[n])]
    partition = {"region": region, "day": [Window(day(n), day(n + 1)) for n in sizes]}
    return lake.write("t", pa.Table.from_pylist(listed, SCHEMA), partition=partition, **options)


def rejected(*arguments, **options):
    with pytest.raises(ChecksFailed) as rejection:
        load(*arguments, **options)
    (result,) = rejection.value.report.failures
    return result


def test_history_hides_neither_a_day_of_nulls_nor_an_empty_one(lake):
    nulls = rules.null_rate("x", max=0.05, per="partition")
    checks = [nulls, rules.row_count(min=5, per="partition"), rules.null_rate("x", max=0.05)]
    load(lake, dict.fromkeys(range(30), 10), checks=checks)

    result = rejected(lake, {30: 10}, x=None)
    assert (result.name, result.value) == ("t__x__null_rate__per_partition", 1)
    result = rejected(lake, {30: 10, 31: 0, 32: 4, 34: 10, 3: 5})
    assert result.sample == (
        {"partition": "region=eu, day=2024-02-01", "value": 0},
        {"partition": "region=eu, day=2024-02-02", "value": 4},
    )
    assert result.note == "Out of bounds: 2 of 5 partitions."
    assert lake.verify().status != "failed"


def test_an_append_is_judged_with_what_its_partition_holds(lake):
    load(lake, {0: 3, 1: 3}, checks=[rules.row_count(max=4, per="partition")])
    assert load(lake, {0: 1}, mode="append").report.results[0].value == 4
    assert rejected(lake, {1: 2}, mode="append").value == 5


def test_the_batch_is_judged_where_there_is_no_partition(lake):
    lake.write("t", table(x=[1] * 99), checks=[rules.null_rate("x", max=0.05, per="partition")])
    with pytest.raises(ChecksFailed, match=r"measured 0\.5"):
        lake.write("t", table(x=[1, None]), mode="append")
    with pytest.raises(ChecksFailed, match="measured 1"), lake.gated_connection() as con:
        con.execute("INSERT INTO t VALUES (NULL)")
    with lake.gated_connection() as con:
        con.execute("UPDATE t SET x = NULL WHERE rowid = 0")
    assert rows(lake, "SELECT count(*), count(x) FROM t") == [(99, 98)]
    assert lake.run_checks().results[0].status == "skipped"
    assert lake.run_checks("t", partition={"x": [1, None]}).results[0].n_fail == 1


def test_groups_within_partitions_and_a_partition_with_none(lake):
    rule = rules.row_count(min=2, by="x", per="partition", where="region = 'eu'")
    load(lake, {0: 2}, checks=[rule])
    assert [(r["x"], r["value"]) for r in rejected(lake, {1: 1, 2: 0, 3: 2}).sample] == [
        (1, 1),
        (None, 0),
    ]


def test_the_other_table_is_counted_in_the_same_partitions(lake):
    lake.write("source", table(day=[day(0), day(1), day(1)], region=["eu"] * 3))
    load(lake, {0: 1}, checks=[rules.equal_row_count("source", per="partition")])
    assert [row["value"] for row in rejected(lake, {0: 2, 1: 1, 2: 0}).sample] == [1, -1]


def test_a_rule_that_does_not_fit_is_not_stored(lake):
    load(lake, {0: 1})
    for column in ("y", "filename"):
        with pytest.raises(InvalidRule, match=column):
            lake.add_checks("t", rules.null_rate(column, max=0, per="partition"))
    with pytest.raises(InvalidRule, match="'table', 'partition'"):
        rules.row_count(min=1, per="day")


def test_too_many_partitions_are_refused_only_by_a_rule_that_judges_each(lake):
    lake.write("t", table(x=[1]), partition={"x": range(10_001)})
    lake.add_checks("t", rules.row_count(max=5, per="partition"))
    with pytest.raises(ChecksFailed, match="more than 10,000 partitions"):
        lake.write("t", table(x=[1]), partition={"x": range(10_001)})


def test_a_backfill_is_no_spike_and_spoils_no_daily_load(lake):
    checks = [rules.volume_change(max_drop=0.5, max_spike=0.5)]
    for n in range(3):
        load(lake, {n: 10}, checks=checks)
    for start in (3, 10, 17):
        assert load(lake, dict.fromkeys(range(start, start + 7), 10)).report.status == "passed"
    assert load(lake, {24: 10}).report.status == "passed"
    result = rejected(lake, {25: 10, 26: 0, 27: 10})
    assert result.note == "The partition of 2024-01-27 has 0 rows, and the usual one 10."


def test_a_region_is_compared_with_itself(lake):
    load(lake, {0: 100, 1: 100, 2: 100}, checks=[rules.volume_change(max_drop=0.5)])
    assert load(lake, {0: 4, 1: 4, 2: 4}, region="nz").report.results[0].status == "skipped"
    assert load(lake, {3: 4}, region="nz").report.status == "passed"
    assert rejected(lake, {3: 4}).value == -0.96


def test_like_weekdays_are_compared(lake):
    load(lake, {n: 2 if n % 7 == 6 else 10 for n in range(27)})
    lake.add_checks("t", rules.volume_change(max_drop=0.5, max_spike=0.5, same_weekday=True))
    assert rejected(lake, {27: 10}).value == 4
    assert load(lake, {27: 2, 28: 10}).report.status == "passed"
    assert rejected(lake, {29: 2}).value == -0.8


def test_whole_loads_and_partitions_are_not_compared(lake):
    whole = table(day=[day(-1)] * 100, region=["eu"] * 100, x=[1] * 100)
    for _ in range(3):
        lake.write("t", whole, checks=[rules.volume_change(max_drop=0.5, max_spike=0.5)])
    assert load(lake, {0: 2, 1: 2, 2: 2, 3: 2}).report.results[0].status == "skipped"
    assert lake.write("t", whole).report.status == "passed"


@pytest.mark.e2e
def test_a_partition_does_not_dilute_a_batch_of_the_same_transaction(lake):
    checks = [rules.null_rate("n", max=0.1, per="partition"), rules.row_count(1, per="partition")]

    def load(batch):
        with lake.transaction() as tx:
            tx.write("t", table(p=[1] * 50, n=[1] * 50), partition={"p": 1}, checks=checks)
            tx.write("t", batch, mode="append")

    for batch in (table(p=[2], n=[None]), table(p=[2], n=[1])[:0]):
        with pytest.raises(ChecksFailed, match="partition='the batch'"):
            load(batch)
    load(table(p=[1], n=[1]))  # it is judged with its partition


def test_a_backfill_in_an_earlier_releases_stamp_is_shared_among_its_keys(lake, lake_options):
    for start in (0, 7, 14):
        days = range(start, start + 7)
        snapshot = load(lake, dict.fromkeys(days, 10)).snapshot_id
        older = stamp(lake, snapshot)
        del older["lakechecks"]["lists_partitions"], older["lakechecks"]["writes"][0]["partitions"]
        older["lakechecks"]["dagster"] = {"assets": [{"partitions": [str(day(n)) for n in days]}]}
        set_extra_info(lake_options["path"], snapshot, older)
    lake.add_checks("t", rules.volume_change(max_drop=0.5))
    assert rejected(lake, {21: 4}).value == -0.6
    assert load(lake, {21: 10}).report.status == "passed"
