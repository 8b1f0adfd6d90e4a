"""The component and `lakechecks import`, with a real manifest and dagster-dbt's assets."""

import json
import sys
from pathlib import Path

import pytest

from dagster_lakechecks.cli import main
from tests.dbt.projects import project, shop  # noqa: F401
from tests.orchestration.component.test_component import folder  # noqa: F401
from tests.rules.formats.odcs.contracts import write_contract

pytestmark = [pytest.mark.e2e, pytest.mark.filterwarnings("ignore:The lake's list of checks")]

ASSETS = """
import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets

from dagster_lakechecks import LakeResource


@dbt_assets(manifest="{project}/target/manifest.json")
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource, lake: LakeResource):
    yield from lake.stream_dbt(dbt.cli(["run"], context=context))


@dg.definitions
def resources():
    dbt = DbtCliResource("{project}", dbt_executable="{dbt}")
    return dg.Definitions(assets=[models], resources={{"dbt": dbt}})
"""


def test_a_models_contract_is_stored_and_its_tests_stay_dbts(shop, folder, lake_options, capsys):  # noqa: F811
    def origins():
        return {check.name.removeprefix("dev__"): check.origin for check in shop.lake.list_checks()}

    shop.target["schema"] = "dev"
    shop.built()
    of_dbt, manifest = origins(), shop.folder / "target/manifest.json"
    dbt = Path(sys.executable).with_name("dbt")
    (folder.defs / "assets.py").write_text(ASSETS.format(project=shop.folder, dbt=dbt))
    small = "{name: amount, logicalTypeOptions: {maximum: 100}}"
    write_contract(folder.root, f"schema: [{{name: dev.orders, properties: [{small}]}}]", "c.yaml")
    definitions = folder.load(f"""
        lake: {{path: {lake_options["path"]}}}
        all_tables: true
        rules_from: [c.yaml, {manifest}]
    """)
    graph = definitions.resolve_asset_graph()
    assert all(graph.get(key).is_materializable for key in graph.get_all_asset_keys())
    shown = sorted(key.name.removeprefix("dev__") for key in graph.asset_check_keys)
    assert shown == sorted([*of_dbt, "orders__amount__accepted_range"])

    assert folder.run_job(definitions, "lake_store_rules").success
    stored = origins()
    assert stored == {**of_dbt, "orders__amount__accepted_range": "component:lake"}

    # This manifest lacks the SQL of the singular and the custom test.
    shop.built("parse")
    capsys.readouterr()
    assert main(["import", str(manifest), "--path", str(lake_options["path"]), "--json"]) == 0
    imported = json.loads(capsys.readouterr().out)
    assert len(imported["unenforced"]) == 2
    assert {each["change"] for each in imported["changes"]} == {"keep"}
    assert origins() == stored
