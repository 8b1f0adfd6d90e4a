"""Rules about a metric of each group, from the last totals of the groups."""

import json
import math
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, Lake, Query, rules
from dagster_lakechecks.catalog import side_files
from dagster_lakechecks.checking.incremental import tallies
from tests.support import outside, rows, stamp, table

PAIRS = rules.row_count(min=2, by="g", name="pairs")


def counts(commit):
    return {r.name: (r.n_fail, r.n_new, r.method) for r in commit.report}


def test_a_load_reads_no_older_row_and_no_stamp_holds_a_key(lake, tmp_path):
    checks = [
        PAIRS,
        rules.null_rate("x", max=0.4, by="g", name="nulls"),
        rules.aggregate("x", "mean", max=5, by="g", name="mean"),
        rules.equal_row_count("other", by="g", name="equal"),
    ]
    lake.write("other", table(g=["north", "north", "east"]))
    first = table(g=["north", "south", "south", None], x=[1, 9, None, 9])
    lake.write("t", first, checks=checks, action="flag")
    for file in (tmp_path / "lake/data").rglob("*.parquet"):
        if file.parent.name in ("t", "other"):
            file.write_bytes(b"")

    commit = lake.write("t", table(g=["north", None], x=[2, 4]), mode="append", action="flag")
    assert counts(commit) == {
        "pairs": (0, 0, "incremental"),
        "nulls": (1, 0, "incremental"),
        "mean": (2, 1, "incremental"),
        "equal": (3, 1, "incremental"),
    }
    assert commit.report["mean"].sample == ({"g": None, "value": 6.5},)
    assert "north" not in str(stamp(lake))


@pytest.mark.parametrize("way", ["totals", pytest.param("force_full", marks=pytest.mark.e2e)])
def test_only_the_groups_that_a_load_touches_can_stop_it(lake_options, way):
    checks = [
        PAIRS,
        rules.not_unique("x", by="g", name="repeats"),
        rules.aggregate("x", "median", max=5, by="g", name="median"),
        rules.equal_row_count("other", by="g", name="equal"),
    ]
    with Lake(**lake_options, force_full=way == "force_full") as lake:
        lake.write("other", table(g=["a", "a", "b", "b"]))
        lake.write("t", table(g=["old"], x=[9]), checks=checks, action="flag")
        good = lake.write("t", table(g=["a", "a"], x=[1, 1]), mode="append", scope="load")
        assert {(r.status, r.n_new) for r in good.report} == {("passed", 0)}
        with pytest.raises(ChecksFailed) as rejection:
            lake.write("t", table(g=["b"], x=[7]), mode="append", scope="load")
    assert [[row["g"] for row in r.sample] for r in rejection.value.report.failures] == [["b"]] * 4


def test_a_group_that_goes_stale_stops_a_load_of_another(lake):
    now = datetime.now(UTC)
    checks = [rules.freshness("at", "1 day", by="g", name="fresh")]
    first = table(g=["a", "b"], at=[now, now - timedelta(2)])
    lake.write("t", first, checks=checks, action="flag")
    with pytest.raises(ChecksFailed) as rejection:
        lake.write("t", table(g=["a"], at=[now]), mode="append", scope="load")
    (result,) = rejection.value.report
    assert (result.method, [row["g"] for row in result.sample]) == ("incremental", ["b"])
    assert "scope='load'" not in str(rejection.value)
    mended = lake.write("t", table(g=["b"], at=[now]), mode="append")
    assert counts(mended) == {"fresh": (0, 0, "incremental")}


def test_an_extreme_is_read_again_only_if_its_group_keeps_other_values(lake):
    def replaced(day, g, x):
        batch = table(day=[day], g=[g], x=[x])
        (result,) = lake.write("t", batch, partition={"day": day}, action="flag").report
        return result.n_fail, result.why_full

    checks = [rules.aggregate("x", "max", max=5, by="g", name="max")]
    first = table(day=[1, 2, 3, 3, 4], g=["a", "b", "b", None, None], x=[9, 8, 1, 7, 7])
    lake.write("t", first, checks=checks, action="flag")
    assert replaced(1, "a", 2) == (2, None)
    assert replaced(4, "b", 2) == (2, None)
    assert replaced(2, "b", 3) == (1, "its maximum was removed")
    assert replaced(3, "a", 3) == (0, None)


def test_past_the_most_groups_those_that_were_touched_are_read(lake, monkeypatch, tmp_path):
    monkeypatch.setattr(tallies, "MOST_GROUPS", 2)
    checks = [PAIRS, rules.freshness("at", "1 day", by="g", name="fresh")]
    for groups, found in (("ab", (2, 2, "full")), ("c", (3, 1, "incremental"))):
        batch = table(g=list(groups), at=[datetime.now(UTC)] * len(groups))
        commit = lake.write("t", batch, mode="append", checks=checks, action="flag")
        assert counts(commit)["pairs"] == found
    assert commit.report["fresh"].why_full == "it has too many groups to keep a metric for each"
    (file,) = (tmp_path / "lake/data" / side_files.FOLDER).glob("*/totals")
    assert [*json.loads(file.read_bytes()[:-4])[2].values()] == [None, None]


def test_totals_in_the_first_layout_are_ignored(lake):
    lake.write("t", table(x=[1]), checks=[rules.row_count(max=9, name="rows")])
    database, name = lake._gate.database, side_files.names(lake._gate.database)[0]
    as_of, _, kept = json.loads(bytes(side_files.read(database, name)))
    older = [as_of, database.engine, {key: ["", "0", 7, 0, 0.0, 0.0] for key in kept}]
    side_files.write(database, name, json.dumps(older).encode())
    (result,) = lake.write("t", table(x=[1]), mode="append").report
    assert (result.value, result.why_full) == (2, "no earlier metric holds")


KEYS = {
    "text": ["", "NULL", 'it\'s \\ "x"', "a\0b", "a\0c", "漢" * 300, "😀"],
    "float": [0.0, 0.1, 0.1 + 0.2, 0.3, math.nan, math.inf, 5e-324],
    "single": pa.array([0.1, 1e22, math.nan, 16777216], pa.float32()),
    "uuid": pa.array([uuid.UUID(int=n).bytes for n in (0, 2**127, 2**128 - 1)], pa.uuid()),
    "blob": [b"", b"\0", b"\\x00", b"\xff'"],
    "decimal": [Decimal("0.10"), Decimal("-12345678901234567890.12")],
    "date": [date.min, date.max],
    "nanoseconds": pa.array([1, 2, -1], pa.timestamp("ns")),
    "zoned": pa.array([1, 2], pa.timestamp("us", "Asia/Tokyo")),
    "flag": [True, False],
    "list": [[1], [], [None]],
}


@pytest.mark.e2e
@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_a_key_of_any_type_finds_its_group_again(lake, keys):
    keys = pa.array(keys)
    keys, n = pa.concat_arrays([keys, pa.nulls(1, keys.type)]), len(keys) + 1
    checks = [PAIRS, rules.aggregate("x", "min", min=1, by="g", name="least")]

    def load(day, x):
        batch = table(g=keys, day=[day] * n, x=[x] * n)
        return lake.write("t", batch, partition={"day": day}, checks=checks, action="flag")

    assert {r.n_fail for r in load(1, 0).report} == {n}
    assert counts(load(2, 0)) == {"pairs": (0, 0, "incremental"), "least": (n, n, "incremental")}
    assert load(2, 1).report["least"].n_fail == n
    assert load(1, 2).report["least"].n_fail == 0
    with lake.transaction(action="flag") as tx:
        tx.sql("DELETE FROM t WHERE day = 1 OR g IS NULL")
    assert counts(tx.commit)["pairs"] == (n - 1, n - 1, "incremental")


@pytest.mark.e2e
def test_keys_that_are_equal_with_other_texts_stay_one_group(lake_options):
    checks = [PAIRS, rules.row_count(min=2, by="span", name="spans")]
    with Lake(**lake_options, settings={"default_collation": "nocase"}) as lake:
        for g, span, n_fail in (("a", "1 month", 1), ("A", "30 days", 0)):
            batch = Query("SELECT ? AS g, ?::INTERVAL AS span", [g, span])
            report = lake.write("t", batch, mode="append", checks=checks, action="flag").report
            in_views = [rows(lake, f"SELECT count(*) FROM checks.{r.name}")[0][0] for r in report]
            assert [r.n_fail for r in report] == in_views == [n_fail] * 2


@pytest.mark.e2e
def test_a_change_outside_the_gate_or_of_a_key_has_the_groups_counted_again(lake):
    def append(*g):
        commit = lake.write(
            "t", table(g=g), mode="append", on_schema_change="follow", action="flag"
        )
        return counts(commit)["pairs"]

    lake.write("t", table(g=pa.array([1, 2], pa.int32())), checks=[PAIRS], action="flag")
    assert append(2**40) == (3, 1, "full")
    assert append(2**40, 2**41) == (3, 1, "incremental")
    outside(lake, "UPDATE t SET g = 1 WHERE g = 2")
    assert append(5) == (2, 1, "full")


@pytest.mark.e2e
def test_a_metric_that_depends_on_other_rows_is_judged_on_the_whole_table(lake):
    where = "x >= (SELECT max(x) FROM t)"
    checks = [rules.row_count(min=2, by="g", where=where, name="pairs")]
    lake.write("t", table(g=["a", "a", "b"], x=[2, 2, 1]), checks=checks)
    with pytest.raises(ChecksFailed) as rejection:
        lake.write("t", table(g=["a"], x=[2]).slice(0, 0), partition={"x": 2}, scope="load")
    assert [(r.n_fail, r.n_new, r.scope) for r in rejection.value.report] == [(1, None, "table")]


def test_a_field_of_a_struct_is_a_key_like_any_other(lake):
    def places(*cities):
        return table(place=[{"city": city} for city in cities])

    checks = [
        rules.row_count(min=2, by="place.city", name="pairs"),
        rules.equal_row_count("other", by="place.city", name="equal"),
    ]
    lake.write("other", places("a", "a"))
    lake.write("t", places("a", "b"), checks=checks, action="flag")
    commit = lake.write("t", places("a", "c"), mode="append", action="flag")
    assert set(counts(commit).values()) == {(2, 1, "incremental")}
    assert [r.sample for r in commit.report] == [({"place.city": "c", "value": 1},)] * 2


@pytest.mark.e2e
def test_a_bound_on_a_metric_of_rounded_metrics_is_not_taken_for_theirs(lake):
    lake.write("a", table(g=[1], x=[0.1]))
    lake.write("b", table(g=[1], x=[0.2]))
    sums = " UNION ALL ".join(f"SELECT g, sum(x) AS x FROM {t} GROUP BY g" for t in "ab")
    with lake.gated_connection() as con:
        con.execute(f"CREATE VIEW sums AS {sums}")
    lake.add_checks("sums", rules.aggregate("x", "sum", max=9, by="g"))
    (result,) = lake.write("a", table(g=[1], x=[0.3]), mode="append").report
    assert (result.n_fail, result.method) == (0, "full")


def test_a_full_count_lays_a_group_that_only_lost_rows_to_the_load(lake_options):
    checks = [rules.aggregate("x", "median", max=0, by="g", severity="warn")]
    with Lake(**lake_options, force_full=True) as lake:
        lake.write("t", table(k=[1, 2, 3], g=["a", "a", "b"], x=[1, 2, 3]), checks=checks)
        gone = table(k=[2], g=["a"], x=[2])
        (result,) = lake.write("t", gone, mode="merge", key="k", delete_when="true").report
    assert (result.n_fail, result.n_new) == (2, 1)
