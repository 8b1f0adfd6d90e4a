import gc
import weakref

import pandas as pd
import pytest

from dagster_lakechecks import (
    ChecksFailed,
    ConfigError,
    Lake,
    LakeChecksError,
    LakeUnavailable,
    Query,
    rules,
)
from tests.support import latest_snapshot, outside, rows, stamp, table

pytestmark = pytest.mark.every_catalog

POSITIVE = rules.expression("positive", "x > 0", label="x is positive")


def rejected(lake, *arguments, **options):
    before = latest_snapshot(lake)
    with pytest.raises(ChecksFailed) as caught:
        lake.write(*arguments, **options)
    assert latest_snapshot(lake) == before
    return caught.value


def statuses(report):
    return {result.name: result.status for result in report}


def test_declared_rules_gate_the_first_load_and_all_are_reported(lake):
    checks = [POSITIVE, rules.not_null("x", name="present"), rules.unique("x", name="single")]
    error = rejected(lake, "t", table(x=[-1, 2, 2]), checks=checks)
    assert statuses(error.report) == {"positive": "failed", "present": "passed", "single": "failed"}
    assert "positive (x is positive): 1 failing row, for example x=-1" in str(error)
    assert lake.list_checks() == []


def test_the_stamp_says_what_was_written_and_checked(lake):
    assert lake.write("t", table(x=[1])).report.status == "unvalidated"
    lake.add_checks("t", rules.expression("positive", "x > 0", severity="warn"))
    commit = lake.write("t", table(x=[-7654321, 2]), mode="append", metadata={"why": "{DATA_PATH}"})
    stamped = stamp(lake, commit.snapshot_id)
    body = stamped["lakechecks"]
    assert stamped["checks_failed"] == [{"check": "positive", "n_fail": 1}]
    assert (body["format"], body["status"], body["base_snapshot"]) == (1, "warned", 2)
    assert body["writes"] == [{"table": ["main", "t"], "table_id": 1, "mode": "append", "rows": 2}]
    assert body["metadata"] == {"why": "{DATA_PATH}"}
    expected = {"check": "positive", "status": "failed", "severity": "warn", "action": "flag"}
    expected |= {"scope": "table", "n_fail": 1, "n_new": 1, "n_checked": 3}
    assert body["checks"][0].items() >= expected.items()
    assert "7654321" not in str(stamped)


def test_a_write_of_nothing_makes_no_snapshot(lake):
    first = lake.write("t", table(x=[1]), checks=[POSITIVE])
    again = lake.write("t", table(x=[1]).slice(0, 0), mode="append", checks=[POSITIVE])
    assert (again.changed, again.snapshot_id) == (False, first.snapshot_id)
    assert (again.report["positive"].status, again.report["positive"].method) == (
        "passed",
        "carried",
    )


def test_broken_views_error_and_the_others_are_still_reported(lake):
    lake.write("t", table(x=[1], gone=[1], code=["1"]), checks=[POSITIVE])
    outside(lake, "CREATE VIEW checks.a_cast AS FROM main.t WHERE code::INTEGER < 0")
    outside(lake, "CREATE VIEW checks.b_gone AS FROM main.t WHERE gone < 0")
    outside(lake, "ALTER TABLE t DROP COLUMN gone")
    report = rejected(lake, "t", table(x=[-1], code=["one"]), mode="append").report
    assert statuses(report) == {"a_cast": "errored", "b_gone": "errored", "positive": "failed"}
    assert "'one'" in report["a_cast"].note
    assert "gone" in report["b_gone"].note


def test_a_flagged_check_that_aborts_the_transaction_loses_no_row(lake):
    lake.write("t", table(code=["1"]))
    lake.add_checks("t", rules.expression("numeric", "code::INTEGER > 0", severity="warn"))
    with lake.transaction() as tx:
        tx.write("t", table(code=["one"]).to_reader(), mode="append")
        tx.sql("INSERT INTO t VALUES ('2')")
    assert statuses(tx.commit.report) == {"numeric": "errored"}
    assert rows(lake, "FROM t ORDER BY 1") == [("1",), ("2",), ("one",)]


def test_a_frame_or_temporary_table_of_the_same_name_is_not_what_is_checked(lake):
    lake.write("t", table(x=[1]))
    outside(lake, "CREATE SCHEMA checks; CREATE VIEW checks.positive AS FROM main.t WHERE x <= 0")
    t = pd.DataFrame({"x": [1]})
    connection = lake.connection()
    connection.register("t", t)
    assert (
        rejected(lake, "t", connection.sql("SELECT -x AS x FROM t")).report["positive"].n_fail == 1
    )
    with pytest.raises(ConfigError, match="temporary 't'"), lake.transaction() as tx:
        tx.sql("CREATE TEMP TABLE t AS SELECT 1 AS x")


def test_awkward_names_and_text_come_back_as_typed(lake):
    batch = table(**{"by": [1], "Order Date": ["it's"], 'a"b': [2], "größe": [3]})
    checks = [rules.not_null(name, label=f"'{name}' is there") for name in batch.column_names]
    checks.append(rules.accepted_values("Order Date", ["it's"]))
    commit = lake.write("select", batch, checks=checks, author="d'Arc", message="it's 100%")
    assert commit.report.status == "passed"
    assert lake.run_checks()['select__a"b__not_null'].label == "'a\"b' is there"
    assert lake.sql('FROM "select"').to_arrow_table() == batch
    logged = rows(lake, "SELECT author, commit_message FROM lake.snapshots() WHERE snapshot_id = 1")
    assert logged == [("d'Arc", "it's 100%")]
    with pytest.raises(LakeChecksError, match=r"{DATA_PATH}"):
        lake.write("select", batch, message="in {DATA_PATH}")
    with pytest.raises(LakeChecksError, match=r"{SNAPSHOT_ID}"):
        lake.add_checks("select", rules.accepted_values("Order Date", ["{SNAPSHOT_ID}"], label="x"))


def test_the_load_scope_judges_only_what_a_load_brings(lake):
    checks = [POSITIVE, rules.unique("id", name="single"), rules.row_count(max=5, name="small")]
    monday = table(day=[1, 1, 1], id=[1, 2, 2], x=[-1, 1, 1])
    lake.write("t", monday, partition={"day": 1}, checks=checks, action="flag")

    tuesday = lake.write("t", table(day=[2], id=[3], x=[1]), partition={"day": 2}).report
    assert tuesday.status == "passed"
    assert (tuesday["positive"].n_fail, tuesday["positive"].n_new) == (1, 0)
    assert (tuesday["small"].scope, "whole table" in tuesday["small"].note) == ("table", True)

    for repeated in (1, 2):
        report = rejected(
            lake, "t", table(day=[2], id=[repeated], x=[1]), partition={"day": 2}
        ).report
        assert (report["single"].n_fail, report["single"].n_new) == (3 - repeated, 1)
    assert (
        rejected(lake, "t", table(day=[3], id=[9], x=[1]), mode="append").report.status == "failed"
    )
    assert lake.run_checks("t", partition={"day": 2}).status == "passed"
    assert lake.run_checks("t", partition={"day": 1})["positive"].status == "failed"


def test_a_parents_delete_is_the_failure_of_its_load(lake):
    lake.write("customers", table(id=[1, 2], tier=[1, 2]))
    known = rules.relationships("customer", to="customers", field="id", name="known")
    lake.write("orders", table(customer=[1, 2, 9]), checks=[known], action="flag")
    result = rejected(lake, "customers", table(id=[3], tier=[2]), partition={"tier": 2}).report[
        "known"
    ]
    assert (result.n_fail, result.n_new, result.sample) == (2, 1, ({"customer": 2},))
    assert lake.write("customers", table(id=[2, 3], tier=[2, 2]), partition={"tier": 2}).changed
    assert lake.write("customers", table(id=[1, 2], tier=[1, 1]), scope="load").changed


def test_a_rule_over_a_table_that_is_not_there_says_what_to_load_first(lake):
    known = rules.relationships("customer", to="customers", field="id")
    assert "Load customers first" in str(
        rejected(lake, "orders", table(customer=[1]), checks=[known])
    )
    with lake.transaction() as tx:
        tx.write("orders", table(customer=[1]), checks=[known])
        tx.write("customers", table(id=[1]))
    assert (tx.commit.snapshot_id, tx.commit.report.status) == (1, "passed")


def test_an_append_with_a_load_id_lands_once(lake):
    for load_id in ("monday", "monday", "tuesday"):
        commit = lake.write("t", table(x=[1]), mode="append", load_id=load_id)
    again = lake.write("t", table(x=[1]), mode="append", load_id="monday")
    assert (again.changed, again.writes[0].already_loaded) == (False, True)
    assert (rows(lake, "SELECT count(*) FROM t"), latest_snapshot(lake)) == (
        [(2,)],
        commit.snapshot_id,
    )

    outside(lake, "DROP TABLE t")
    assert lake.write("t", table(x=[1]), mode="append", load_id="monday").changed


def test_a_query_is_read_again_if_its_table_changes_before_the_lock(
    lake, lake_options, monkeypatch
):
    from dagster_lakechecks import writing

    lake.write("t", table(x=[1]))
    stage = writing.stage

    def stage_and_be_overtaken(*arguments, **options):
        batch = stage(*arguments, **options)
        monkeypatch.undo()
        with Lake(**lake_options) as other:
            other.write("t", table(x=[2]), mode="append")
        return batch

    monkeypatch.setattr(writing, "stage", stage_and_be_overtaken)
    lake.write("t", Query("SELECT x * 10 AS x FROM t"))
    assert rows(lake, "FROM t ORDER BY x") == [(10,), (20,)]


def test_a_merge_leaves_the_old_row_of_a_quarantined_key_in_the_count(lake):
    checks = [rules.unique("email"), rules.expression("aged", "age > 0", action="quarantine")]
    lake.write("t", table(id=[1, 2], email=["a", "b"], age=[5, 5]), checks=checks)
    batch = table(id=[1, 3, 4], email=["z", "a", "c"], age=[-1, 5, 5])
    result = rejected(lake, "t", batch, mode="merge", key="id").report["t__email__unique"]
    assert (result.n_fail, result.n_checked, result.method) == (1, 4, "incremental")


def test_a_view_whose_bare_name_means_another_schema_is_not_passed_over(lake):
    lake.write("shop.t", table(x=[1]))
    outside(lake, "USE lake.shop; CREATE SCHEMA checks; CREATE VIEW checks.v AS FROM t WHERE x < 0")
    assert "name its schema" in str(rejected(lake, "shop.t", table(x=[-1])))


def test_a_file_that_cannot_be_read_is_an_outage_and_no_verdict(lake, tmp_path):
    lake.write("t", table(x=[1, 3]), checks=[rules.unique("x", severity="warn")])
    (file,) = tmp_path.rglob("t/*.parquet")
    file.unlink()
    with pytest.raises(LakeUnavailable, match=file.name):
        lake.write("t", table(x=[2]), mode="append")


def test_a_load_lets_go_of_its_source_without_the_garbage_collector(lake):
    source = table(x=[1])
    held = weakref.ref(source)
    gc.disable()
    try:
        lake.write("t", source)
        del source
        assert held() is None
    finally:
        gc.enable()
