"""Under dagster-dbt, which runs dbt in a process of its own."""

import sys
from pathlib import Path

import dagster as dg
import pytest

from dagster_lakechecks import Lake, LakeResource, build_lake_checks, rules

pytestmark = pytest.mark.e2e

OF_ORDERS = ["known_person", "not_null_orders_id", "positive_orders_amount", "unique_orders_id"]
MORE = {
    "models/blank.sql": "select null::int as id",
    "models/alike.sql": "select 1 as id",
    "models/yearly.sql": """
        {{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day',
                  begin='2023-01-01', batch_size='year') }}
        from (values (1, date '2023-06-01'), (null, '2024-06-01'), (null, '2025-06-01')) v(id, day)
    """,
    "models/more.yml": """
        models:
          - {name: yearly, columns: [{name: id, data_tests: [not_null]}]}
          - {name: alike, data_tests: [not_null: {name: valid, arguments: {column_name: id}}]}
          - name: blank
            columns:
              - name: id
                data_tests:
                  - not_null: {name: valid, config: {severity: warn}}
                  - not_null: {name: few_blanks, config: {error_if: between 5 and 9}}
    """,
}


def materialize(shop, lake_options, *command):
    from dagster_dbt import DbtCliResource, dbt_assets

    @dbt_assets(manifest=shop.folder / "target/manifest.json")
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource, lake: LakeResource):
        yield from lake.stream_dbt(dbt.cli(list(command), context=context))

    lake = LakeResource(path=str(lake_options["path"]))
    dbt = DbtCliResource(shop.folder, dbt_executable=str(Path(sys.executable).with_name("dbt")))
    instance = dg.DagsterInstance.ephemeral()
    run = dg.materialize(
        [models, *build_lake_checks(lake, [models])],
        resources={"lake": lake, "dbt": dbt},
        instance=instance,
        raise_on_error=False,
    )
    logged = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    shown = [entry.dagster_event.event_specific_data for entry in logged]
    results = {(each.asset_key.path[-1], each.check_name): each for each in shown}
    assert len(results) == len(shown)
    return run, results


def test_the_gates_results_show_once_on_each_models_asset(shop, lake_options, tmp_path):
    shop.target["schema"] = "dev"
    shop.config["keep_rejected"] = str(tmp_path / "kept")
    shop.built()
    lake = shop.lake
    lake.add_checks("dev.orders", rules.accepted_range("amount", max=100, name="small"))
    lake.add_checks("dev.raw_sales", rules.not_null("id", name="has_id"))
    every = {
        *(("orders", name) for name in [*OF_ORDERS, "small"]),
        *[("people", "no_big_spender"), ("stg_sales", "known_status"), ("raw_sales", "has_id")],
    }
    # `run` leaves the seeds alone, and runs none of dbt's own tests.
    for command, due in (("build", every), ("run", every - {("raw_sales", "has_id")})):
        run, results = materialize(shop, lake_options, command)
        assert run.success
        assert results.keys() == due
        assert all(result.passed for result in results.values())
        made = {m.asset_key.path[-1]: m for m in run.asset_materializations_for_node("models")}
        assert made["orders"].metadata["outcome"].value == "passed"

    shop.add_row("raw_sales", "2,1,paid,500")
    run, results = materialize(shop, lake_options, "build")
    failed = {key for key, result in results.items() if not result.passed}
    assert failed == {("orders", "small"), ("orders", "unique_orders_id")}
    assert results["orders", "small"].metadata["sample"].value.records[0].data["amount"] == 500
    assert results["orders", "not_null_orders_id"].passed
    assert results["raw_sales", "has_id"].passed
    built = {made.asset_key.path[-1] for made in run.asset_materializations_for_node("models")}
    assert built == {"raw_people", "raw_sales", "stg_sales"}
    failure = run.failure_data_for_node("models").user_failure_data
    assert "The build of dev.orders was rejected" in failure.description
    with Lake(**lake_options, **shop.config) as keeping:
        (kept,) = keeping.rejections()
    assert failure.metadata["rejection_id"].value == kept.id
    assert kept.id in failure.description
    assert kept.id in results["orders", "small"].description
    assert "lakechecks/waive" not in failure.description
    assert len(shop.rows("FROM dev.orders")) == 2


def test_a_check_shows_its_own_worst_result_once(project, lake_options):
    project.write(MORE)
    project.built("parse")
    years = ("--event-time-start", "2023-01-01", "--event-time-end", "2026-01-01")
    run, results = materialize(project, lake_options, "run", *years)
    assert not run.success
    passed = {key: result.passed for key, result in results.items()}
    assert passed == {
        ("alike", "valid"): True,
        ("blank", "few_blanks"): False,
        ("yearly", "not_null_yearly_id"): False,
    }
