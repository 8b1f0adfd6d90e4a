"""The commit sensor's job never starts on data that breaks a blocking rule."""

import json

import dagster as dg
import pytest

from dagster_lakechecks import lake_table, rules
from tests.orchestration.runs import values
from tests.orchestration.sensor.test_sensor import ORDERS, OTHER, fill, ids, outside
from tests.orchestration.ticks import Daemon
from tests.support import latest_snapshot, table

pytestmark = pytest.mark.e2e

CUSTOMERS = dg.AssetSpec("customers")
CHECKS, UNLOADED = "lake_commits_checks", "lake_commits_unloaded_checks"


@dg.asset(deps=["orders"])
def report() -> None: ...


def started(project, *assets, output=report):
    """A sensor that has dealt with all that is in the lake so far."""
    daemon = Daemon(project, *assets, output, job=dg.define_asset_job("publish", [output]))
    daemon.cursor = str(latest_snapshot(project.lake()))
    assert "publish" not in daemon.settle()
    return daemon


def test_a_change_to_a_parent_waits_for_the_check_of_its_child(project):
    fill(project)
    daemon = started(project, CUSTOMERS, ORDERS)
    outside(project, "DELETE FROM customers WHERE id = 1")
    assert daemon.settle() == [CHECKS]
    assert daemon.said == "publish waits for these checks to pass: known."
    outside(project, "INSERT INTO customers VALUES (1)")
    assert daemon.settle() == [CHECKS, "publish"]


@pytest.mark.filterwarnings("ignore:These checks read none")
def test_a_check_holds_the_job_whoever_owns_it(project):
    fill(project)
    outside(project, "CREATE VIEW recent AS FROM other", "INSERT INTO other VALUES (1)")
    reader = dg.asset(name="reader", deps=["recent"])(lambda: None)
    daemon = started(project, CUSTOMERS, output=reader)
    outside(project, "DELETE FROM customers WHERE id = 1")
    assert daemon.settle() == [CHECKS, UNLOADED]
    assert daemon.said == "publish waits for these checks to pass: distinct, known."


def test_a_flagged_row_in_an_input_holds_the_job_when_another_table_changes(project):
    fill(project)
    with project.lake() as lake:
        lake.write("orders", ids(-1), mode="append", action="flag")
    daemon = started(project, ORDERS, OTHER)
    outside(project, "INSERT INTO other VALUES (3)")
    assert daemon.settle() == [CHECKS]
    assert daemon.said == "publish waits for these checks to pass: known, positive."


def test_a_check_that_is_not_loaded_is_run_holds_the_job_and_shows_after_a_reload(project):
    fill(project)
    daemon = started(project, ORDERS)
    outside(
        project,
        "CREATE VIEW checks.once AS SELECT id FROM main.orders GROUP BY id HAVING count(*) > 1",
        "INSERT INTO orders VALUES (2)",
    )
    assert daemon.tick().jobs == [CHECKS, UNLOADED]
    loaded, unloaded = daemon.launch()
    assert (loaded.success, unloaded.success) == (True, False)
    assert "once: 1 failing row, for example id=2" in unloaded.error
    shown = values(unloaded.data("STEP_FAILURE")[0].user_failure_data)
    assert project.rows(shown["once: query"]) == [(2,)]
    assert daemon.tick().said.startswith("publish waits for these checks to pass: once.")

    daemon.reload()
    (run,) = daemon.tick().launch()
    assert run.passed["once"] is False
    assert daemon.tick().said == "publish waits for these checks to pass: once."
    outside(project, "DROP VIEW checks.once")
    assert daemon.settle()[-1] == "publish"


def test_a_pass_of_another_day_does_not_start_the_job_and_a_load_that_mends_does(project):
    @dg.asset(
        partitions_def=dg.StaticPartitionsDefinition(["a", "b"]),
        metadata=lake_table(partition_expr="day", checks=[rules.expression("positive", "id > 0")]),
    )
    def orders(context):
        return table(day=[context.partition_key], id=[1])

    assert project.run(orders, key="a").success
    daemon = started(project, orders)
    outside(project, "UPDATE orders SET id = -1")
    daemon.settle()
    assert project.run(orders, key="b").passed == {"positive": True}
    assert daemon.settle() == [CHECKS]
    assert project.run(orders, key="a").success
    assert daemon.settle() == ["publish"]


def test_a_row_that_a_run_flags_after_the_pass_holds_the_job(project):
    @dg.asset(metadata=lake_table(mode="append", action="flag"))
    def orders():
        return ids(-1)

    fill(project)
    daemon = started(project, orders)
    outside(project, "INSERT INTO orders VALUES (1)")
    assert daemon.tick().launch()[0].success
    assert project.run(orders).success
    assert daemon.settle() == [CHECKS]


def test_a_check_that_only_the_job_can_mend_does_not_hold_it(project):
    @dg.asset(deps=["orders"], metadata=lake_table(checks=[rules.equal_row_count("orders")]))
    def copy():
        return ids(*(id_ for (id_,) in project.rows("FROM orders")))

    fill(project)
    assert project.run(copy).success
    daemon = started(project, ORDERS, output=copy)
    outside(project, "INSERT INTO orders VALUES (1)")
    assert daemon.settle() == [CHECKS, "publish"]
    assert len(project.rows("FROM copy")) == 3


def test_a_run_that_died_is_no_pass_and_can_be_executed_again(project):
    fill(project)
    daemon = started(project, ORDERS)
    outside(project, "INSERT INTO orders VALUES (1)")
    (request,) = daemon.tick().requests
    job = daemon.definitions.resolve_job_def(CHECKS)
    project.instance.report_run_failed(project.instance.create_run_for_job(job, tags=request.tags))
    assert daemon.tick().said.endswith("Their run ended without a result for them. Re-execute it.")
    daemon.requests = [request]
    daemon.launch()
    assert daemon.tick().jobs == ["publish"]


def test_a_cursor_of_format_1_keeps_its_waiting_job(project):
    fill(project)
    daemon = started(project, ORDERS)
    snapshot = latest_snapshot(project.lake())
    daemon.cursor = json.dumps({"snapshot": snapshot, "time": None, "due": {"orders": snapshot}})
    assert daemon.settle() == [CHECKS, "publish"]


def test_an_asset_of_the_job_that_is_named_like_its_input_does_not_stand_for_it(project):
    fill(project)
    export = dg.asset(key=["exports", "orders"], deps=["orders"])(lambda: None)
    project.options["schema"] = "main"
    daemon = started(project, ORDERS, output=export)
    outside(project, "INSERT INTO orders VALUES (-1)")
    assert daemon.settle() == [CHECKS]
    outside(project, "DELETE FROM orders WHERE id < 0")
    assert daemon.settle() == [CHECKS, "publish"]


@pytest.mark.parametrize(("written", "changed"), [("customers", "orders"), ("orders", "customers")])
def test_a_check_that_the_jobs_own_load_would_pass_over_holds_it(project, written, changed):
    metadata = lake_table(mode="append", scope="load")
    load = dg.asset(name=written, metadata=metadata)(lambda: ids(2))
    fill(project)
    daemon = started(project, dg.AssetSpec(changed), output=load)
    outside(project, f"UPDATE {changed} SET id = 99 WHERE id = 1")
    assert daemon.settle() == [CHECKS]
    assert daemon.said == "publish waits for these checks to pass: known."


def test_a_guard_that_can_change_with_no_commit_is_run_again(project, tmp_path):
    (banned := tmp_path / "banned.csv").write_text("id\n1\n")
    fill(project)
    listed = f"FROM main.orders SEMI JOIN read_csv('{banned}') USING (id)"
    outside(project, f"CREATE VIEW checks.allowed AS {listed}")
    daemon = started(project, ORDERS, OTHER)
    outside(project, "INSERT INTO orders VALUES (2)")
    assert daemon.settle() == [CHECKS]
    banned.write_text("id\n7\n")
    assert project.execute_checks(ORDERS).success
    assert daemon.settle() == [CHECKS, "publish"]


def test_a_pass_by_the_clock_does_not_outlast_a_wait(project):
    @dg.asset
    def other():
        return ids(1)

    fill(project)
    outside(project, "CREATE VIEW checks.timely AS FROM main.orders WHERE id > year(now())")
    daemon = started(project, ORDERS, other)
    outside(project, "INSERT INTO other VALUES (1)")
    assert daemon.settle() == [CHECKS]
    assert project.run(other).success
    assert daemon.settle() == [CHECKS, "publish"]
