"""Metrics from the last totals, and gaps from the neighbours of what changed."""

import random
from datetime import date, datetime, timedelta
from itertools import pairwise

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, Lake, rules
from dagster_lakechecks.catalog import side_files
from tests.support import outside, stamp, table

METRICS = [
    rules.row_count(min=1, name="rows"),
    rules.null_rate("x", max=0.9, name="nulls"),
    *(rules.aggregate("x", f, max=10**6, name=f) for f in ("sum", "mean", "min", "max", "median")),
]


def found(commit):
    return {r.name: (r.value, r.method) for r in commit.report}


@pytest.mark.parametrize("backend", ["sqlite", "postgres+s3"])
def test_metrics_come_from_the_last_totals_and_no_stamp_holds_a_value(lake, lake_options):
    lake.write("t", table(day=[1, 1, 2], x=[70_001, None, 5]), checks=METRICS)
    with Lake(**lake_options) as other:
        assert found(other.write("t", table(day=[2, 2], x=[3, 1]), partition={"day": 2})) == {
            "rows": (4, "incremental"),
            "nulls": (0.25, "incremental"),
            "sum": (70_005, "incremental"),
            "mean": (23_335, "incremental"),
            "min": (1, "incremental"),
            "max": (70_001, "incremental"),
            "median": (3, "full"),
        }
    assert not any(text in str(stamp(lake)) for text in ("70001", "70005", "23335"))

    result = lake.write("t", table(day=[1], x=[2]), partition={"day": 1}).report["max"]
    assert (result.value, result.why_full) == (3, "its maximum was removed")


def test_totals_that_are_stale_or_damaged_are_worked_out_again(lake, tmp_path):
    def append():
        return found(lake.write("t", table(x=[1]), mode="append"))["sum"]

    lake.write("t", table(x=[1]), checks=METRICS)
    (file,) = (tmp_path / "lake/data" / side_files.FOLDER).glob("*/totals")
    first = file.read_bytes()
    assert append() == (2, "incremental")
    file.write_bytes(first)
    assert append() == (3, "full")
    file.write_bytes(file.read_bytes().replace(b'"3"', b'"9"'))
    assert append() == (4, "full")
    outside(lake, "INSERT INTO t VALUES (10)")
    assert append() == (15, "full")
    with pytest.raises(ChecksFailed):
        lake.write("t", table(x=[10**7]), mode="append")
    assert (lake.upkeep().cache_files_deleted, append()) == (0, (16, "incremental"))
    outside(lake, "DELETE FROM t WHERE x = 10")
    assert (lake.upkeep().cache_files_deleted, file.exists()) == (1, False)


def test_a_rounded_metric_near_its_bound_is_read_from_the_view(lake):
    def append(*x):
        result = lake.write("t", table(x=x), mode="append", action="flag").report["sum"]
        assert [(result.n_fail,)] == outside(lake, "SELECT count(*) FROM checks.sum")
        return result.method

    lake.write("t", table(x=[0.1]), checks=[rules.aggregate("x", "sum", max=0.6, name="sum")])
    assert [append(0.2), append(0.3), append(0.1)] == ["incremental", "full", "incremental"]
    assert [append(1e18, -1e18), append(float("nan"))] == ["full", "full"]


def test_freshness_and_equal_counts_read_no_table(lake):
    now = datetime.now()
    lake.write("other", table(x=[1, 2]))
    checks = [rules.freshness("at", "2 days", name="fresh"), rules.equal_row_count("other")]
    lake.write("t", table(at=[now - timedelta(days=9)]), checks=checks, action="flag")
    report = lake.write("t", table(at=[now]), mode="append").report
    assert [(r.status, r.method) for r in report] == [("passed", "incremental")] * 2
    (result,) = lake.write("other", table(x=[3]), mode="append").report
    assert (result.value, result.method, result.sample) == (-1, "incremental", ({"value": -1},))


STEPS = {
    "numbers": (3, lambda n: n - 20, 3),
    "days": ("2 days", lambda n: date(1969, 12, 20) + timedelta(n), 2),
    "times": ("1 hour", lambda n: datetime(1969, 12, 31, 20) + timedelta(minutes=10 * n), 6),
}


@pytest.mark.e2e
@pytest.mark.parametrize(("every", "spelled", "step"), STEPS.values(), ids=STEPS)
def test_gaps_are_counted_from_the_neighbours_as_plain_python_counts(lake, every, spelled, step):
    draw, held = random.Random(step), {}

    def gaps(points):
        return sum(b - a > step for a, b in pairwise(sorted(points)))

    checks = [
        rules.no_gaps("v", every=every, name="all"),
        rules.no_gaps("v", every=every, by="s", where="part <> 3", name="each"),
    ]
    schema = pa.schema({"part": pa.int64(), "s": pa.string(), "v": pa.scalar(spelled(0)).type})
    for turn in range(10):
        part, start = draw.randrange(4), draw.randrange(50)
        held[part] = [
            (draw.choice(["a", "b", None]), start + draw.randrange(15))
            for _ in range(draw.choice([0, 1, 4, 9]) if turn else 3)
        ]
        batch = [{"part": part, "s": s, "v": spelled(n)} for s, n in held[part]]
        batch = pa.Table.from_pylist([*batch, {"part": part}], schema)
        report = lake.write(
            "t", batch, partition={"part": part}, checks=checks, action="flag"
        ).report
        counted = [point for part in held if part != 3 for point in held[part]]
        assert {r.name: (r.n_fail, r.method == "incremental") for r in report} == {
            "all": (gaps(n for points in held.values() for _, n in points), turn > 0),
            "each": (
                sum(gaps(n for s, n in counted if s == x) for x in ("a", "b", None)),
                turn > 0,
            ),
        }


def test_an_outlier_that_is_corrected_leaves_no_rounding_behind(lake):
    checks = [rules.aggregate("x", "sum", max=1e30, name="sum")]
    lake.write("t", table(id=[1, 2], x=[10.5, 20.25]), checks=checks)
    lake.write("t", table(id=[3, 4, 5], x=[1e18, 40.0, 1e20]), mode="append")
    merged = lake.write("t", table(id=[3, 5], x=[1.0, 1.0]), mode="merge", key="id")
    assert found(merged) == {"sum": (72.75, "full")}
    assert found(lake.write("t", table(x=[1.0]), mode="append")) == {"sum": (73.75, "incremental")}


def test_upkeep_spares_a_schema_with_the_name_of_the_cache(lake):
    lake.write(name := "_lakechecks_cache.t", table(x=[1]), checks=METRICS)
    assert (lake.upkeep().cache_files_deleted, outside(lake, f"FROM {name}")) == (0, [(1,)])
