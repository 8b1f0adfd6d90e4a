import json

import pytest

from dagster_lakechecks import Lake, rules
from tests.support import latest_snapshot, outside, stamp, table


@pytest.fixture
def lake(lake):
    lake.write("t", table(x=[1, -1]))
    outside(lake, "CREATE VIEW inner_view AS FROM t WHERE x <= 0")
    lake.add_checks("t", rules.query("positive", "FROM inner_view", severity="warn"))
    return lake


def append(lake, **more):
    return lake.write("t", table(x=[-2], **more), mode="append").report["positive"]


def rewrite_stamp(lake, **fields):
    edited = stamp(lake)
    edited["lakechecks"] |= fields
    lake.connection().execute(
        "UPDATE __ducklake_metadata_lake.ducklake_snapshot_changes SET commit_extra_info = ? "
        "WHERE snapshot_id = ?",
        [json.dumps(edited), latest_snapshot(lake)],
    )


def test_each_break_in_the_chain_gives_a_full_count_and_its_reason(lake):
    def expire():
        doomed = latest_snapshot(lake)
        outside(lake, "CREATE TABLE other (x INTEGER)")
        outside(lake, f"CALL ducklake_expire_snapshots('lake', versions => [{doomed}])")

    breaks = {
        "outside the gate": lambda: outside(lake, "UPDATE t SET x = -3 WHERE x = 1"),
        "changed what it reads": lambda: outside(
            lake, "CREATE OR REPLACE VIEW inner_view AS FROM t"
        ),
        "expired": expire,
        "missed an earlier commit": lambda: rewrite_stamp(lake, base_snapshot=0),
        "version or settings": lambda: rewrite_stamp(lake, engine="duckdb 0.1"),
        "snapshot": lambda: rewrite_stamp(lake, format=2),
    }
    for reason, disturb in breaks.items():
        assert append(lake).method == "incremental"
        disturb()
        result = append(lake)
        assert (result.method, reason in result.why_full) == ("full", True)
        assert result.n_fail == len(lake.failing_rows("positive"))
    assert "schema" in append(lake, y=[1]).why_full


def test_compaction_and_other_tables_leave_the_chain_whole(lake):
    append(lake)
    lake.write("t", table(x=[1]).slice(0, 0), partition={"x": 1})
    outside(lake, "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0.0)")
    outside(lake, "CALL ducklake_merge_adjacent_files('lake')")
    outside(lake, "CREATE TABLE other AS SELECT 1 AS x; CREATE VIEW checks.another AS FROM other")
    result = append(lake)
    assert (result.method, result.n_fail, result.n_new) == ("incremental", 3, 1)


def test_force_full(lake, lake_options):
    with Lake(**lake_options, force_full=True) as thorough:
        assert append(thorough).why_full == "force_full is set"


def test_a_view_over_a_file_or_the_clock_is_never_chained(lake, tmp_path):
    allowed = tmp_path / "allowed.csv"
    allowed.write_text("x\n1\n-1\n-2\n")
    checks = [
        rules.expression("listed", f"x IN (FROM read_csv('{allowed}'))", severity="warn"),
        rules.expression("young", "age(TIMESTAMP '2000-01-01') > to_days(x::INTEGER)"),
    ]
    lake.add_checks("t", checks)
    allowed.write_text("x\n-2\n")
    report = lake.write("t", table(x=[-2]), mode="append").report
    assert (report["listed"].n_fail, report["listed"].why_full) == (2, "it reads a file")
    assert "age()" in report["young"].why_full


def test_a_column_named_snapshot_id_hides_no_failure(lake):
    lake.write(
        "u", table(k=[1, 1], snapshot_id=[None, 5]), checks=[rules.unique("k")], action="flag"
    )
    batch = table(k=[1, 2, 2], snapshot_id=[5, 5, None])
    (result,) = lake.write("u", batch, mode="append", action="flag").report
    assert (result.n_fail, result.n_new, result.method) == (2, 2, "full")


def test_checks_run_in_utc_whatever_the_lakes_zone(lake_options):
    with Lake(**lake_options, settings={"TimeZone": "Asia/Tokyo"}) as lake:
        noon = lake.sql("SELECT TIMESTAMPTZ '2024-01-01 12:00:00+00' AS t")
        report = lake.write("u", noon, checks=[rules.expression("noon", "hour(t) = 12")]).report
        assert (report.status, len(lake.failing_rows("noon"))) == ("passed", 0)


def test_a_view_of_the_clock_alone_is_never_carried(lake):
    clock = rules.query("late", "SELECT 1 WHERE current_timestamp > TIMESTAMPTZ '2200-01-01'")
    lake.add_checks("t", clock)
    result = lake.write("t", table(x=[1]), mode="append").report["late"]
    assert (result.method, "current_timestamp" in result.why_full) == ("full", True)
