import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import LakeResource, lake_table, rules
from dagster_lakechecks.checking.evaluation import Evaluator
from tests.orchestration.runs import values
from tests.support import latest_snapshot, outside, stamp, table

CHECKS = [
    rules.expression("cyl_known", "cyl IN (4, 6, 8)", label="cyl is 4, 6 or 8"),
    rules.unique("model", name="model_unique"),
    rules.accepted_range("hp", max=300, name="hp_modest", severity="warn"),
]
GOOD = table(model=["Saab", "Fiat"], cyl=[4, 6], hp=[87.0, 66.0])
BAD = table(model=["Saab", "Audi"], cyl=[4, 40], hp=[87.0, float("nan")])


def cars_asset(rows, checks=CHECKS, **options):
    @dg.asset(metadata=lake_table(checks=checks, **options), retry_policy=dg.RetryPolicy(2))
    def cars():
        return rows

    return cars


@dg.asset
def report(cars: pa.Table):
    return table(n=[len(cars)])


def test_a_passing_load_is_checked_once_and_its_results_link_to_it(project, monkeypatch):
    evaluated, result = [], Evaluator.result
    monkeypatch.setattr(
        Evaluator, "result", lambda *args: evaluated.append(args[1].name) or result(*args)
    )
    run = project.run(cars_asset(GOOD, author="Data Manager"), report)

    assert run.passed == {"cyl_known": True, "hp_modest": True, "model_unique": True}
    assert sorted(evaluated) == sorted(run.passed)
    (record,) = project.instance.fetch_materializations(dg.AssetKey("cars"), 5).records
    targets = {e.target_materialization_data.storage_id for e in run.evaluations}
    assert targets == {record.storage_id}
    cars = run.materialized["cars"]
    shown = values(cars)
    assert (shown["snapshot_id"], cars.tags["dagster/data_version"]) == (1, "1")
    assert (shown["outcome"], shown["dagster/row_count"]) == ("passed", 2)
    assert shown["dagster/table_name"] == "lake.main.cars"
    assert [c.type for c in shown["dagster/column_schema"].columns] == [
        "VARCHAR",
        "BIGINT",
        "DOUBLE",
    ]
    assert project.rows(shown["Query"]) == [("Saab", 4, 87.0), ("Fiat", 6, 66.0)]
    assert stamp(project.lake(), 1)["lakechecks"]["dagster"] == {
        "run_id": run.result.run_id,
        "assets": [{"key": ["cars"], "partitions": None}],
    }


def test_a_rejected_load_reports_every_check_and_nothing_follows(project, tmp_path):
    project.run(cars_asset(GOOD))
    project.options["keep_failures"] = tmp_path / "failures"
    run = project.run(cars_asset(BAD), report)

    assert (run.success, run.materialized, run.data("STEP_UP_FOR_RETRY")) == (False, {}, [])
    assert run.passed == {"cyl_known": False, "hp_modest": False, "model_unique": True}
    assert "cyl_known (cyl is 4, 6 or 8): 1 failing row, for example model='Audi'" in run.error
    assert all("rejected load" in e.description for e in run.evaluations)
    shown = values(run.checks["cyl_known"])
    assert (shown["n_fail"], shown["n_checked"]) == (1, 2)
    assert [r.data for r in shown["sample"].records] == [{"model": "Audi", "cyl": 40, "hp": "nan"}]
    assert "cyl NOT IN" in shown["sql"]
    assert [row[:2] for row in project.rows(shown["query"])] == [("Audi", 40)]
    assert project.rows(f"SELECT model FROM '{shown['failures_path']}'") == [("Audi",)]
    assert latest_snapshot(project.lake()) == 1


def test_with_no_samples_no_value_reaches_dagster(project):
    project.options["sample"] = 0
    runs = [project.run(cars_asset(BAD)), project.run(cars_asset(BAD, action="flag"))]
    assert [run.checks["cyl_known"].passed for run in runs] == [False, False]
    assert "Audi" not in "".join(dg.serialize_value(run.entries) for run in runs)


@pytest.mark.parametrize(
    ("policy", "options", "severity", "outcome", "landed"),
    [
        ({"severity": "warn"}, {}, "WARN", "warned", 2),
        ({}, {"action": "flag"}, "ERROR", "failed", 2),
        ({"action": "quarantine"}, {}, "ERROR", "failed", 1),
        ({"warn_above": 0, "error_above": 5}, {}, "WARN", "warned", 2),
    ],
)
@pytest.mark.e2e
def test_a_failure_committed_on_purpose_stops_nothing(
    project, policy, options, severity, outcome, landed
):
    rule = rules.accepted_values("cyl", [4, 6, 8], name="known", **policy)
    run = project.run(cars_asset(BAD, [rule], **options), report)

    assert run.success
    assert (run.passed, run.checks["known"].severity.value) == ({"known": False}, severity)
    assert values(run.checks["known"])["sample"].records[0].data["cyl"] == 40
    assert values(run.materialized["cars"])["outcome"] == outcome
    assert project.rows("FROM report") == [(landed,)]


def test_a_rejected_load_does_not_turn_green_what_fails_in_the_lake(project):
    project.run(cars_asset(BAD, action="flag"))
    run = project.run(cars_asset(table(model=["A", "A"], cyl=[4, 4], hp=[1.0, 2.0])))
    assert run.passed == {"cyl_known": False, "hp_modest": False, "model_unique": False}
    assert "about the table" in run.checks["cyl_known"].description


def test_execute_evaluates_afresh_and_leaves_load_rules_as_they_were(project):
    checks = [
        CHECKS[0],
        rules.batch_size(min=3, name="enough", severity="warn"),
        rules.aggregate("hp", "max", max=300, name="strongest"),
    ]
    cars = cars_asset(GOOD, checks)
    before = project.execute_checks(cars)
    assert not project.path.exists()
    assert "Load cars first" in before.checks["cyl_known"].description

    assert project.run(cars).passed == {"cyl_known": True, "enough": False, "strongest": True}
    outside(project.lake(), "UPDATE cars SET cyl = 5")
    run = project.execute_checks(cars)
    assert run.passed == {"cyl_known": False, "enough": False, "strongest": True}
    assert values(run.checks["cyl_known"])["n_fail"] == 2
    assert run.checks["strongest"].metadata["value"] == dg.MetadataValue.float(87.0)
    assert "cars: cyl_known\n" in run.error


def test_a_dry_run_reports_and_materializes_nothing(project):
    run = project.run(cars_asset(GOOD, dry_run=True), report)
    assert run.materialized == {}
    assert run.passed == {"cyl_known": True, "hp_modest": True, "model_unique": True}
    assert "would have been committed" in run.error
    assert latest_snapshot(project.lake()) == 0


def test_a_rejection_by_another_assets_check_names_it_and_leaves_its_colour(project):
    ids = [1, 2]

    @dg.asset(metadata=lake_table(checks=[rules.unique("id")]))
    def customers():
        return table(id=ids)

    known = rules.relationships("customer", to="customers", field="id", name="known")

    @dg.asset(metadata=lake_table(checks=[known]), deps=[customers])
    def orders():
        return table(customer=[2])

    assert project.run(customers, orders).success
    ids.pop()
    run = project.run(customers, orders)
    assert run.passed == {"customers__id__unique": True}
    assert "would have broken known of orders" in run.evaluations[0].description
    shown = values(run.data("STEP_FAILURE")[0].user_failure_data)
    assert shown["known: sample"].records[0].data == {"customer": 2}


def test_an_asset_that_writes_for_itself_is_checked_afterwards(project):
    @dg.asset(metadata=lake_table(checks=CHECKS[:1]), required_resource_keys={"lake"})
    def cars(context) -> None:
        with context.resources.lake.get_connection() as connection:
            connection.execute("CREATE TABLE cars AS SELECT 40 AS cyl")

    run = project.run(cars, dg.asset(name="after", deps=[cars])(lambda: GOOD))
    assert (run.passed, list(run.materialized)) == ({"cyl_known": False}, ["cars"])


def test_the_stamp_of_an_assets_own_transaction_is_its_verdict(project):
    @dg.asset(metadata=lake_table(checks=CHECKS[:1]))
    def cars(lake: LakeResource) -> None:
        with lake.get_lake() as opened, opened.transaction(action="flag") as tx:
            tx.write("cars", BAD, checks=CHECKS[:1])

    run = project.run(cars)
    assert (run.success, run.passed) == (True, {"cyl_known": False})
    assert values(run.checks["cyl_known"])["action"] == "flag"
