import json
import subprocess
import sys

import pytest

from tests.support import ROOT

SCRIPT = """
import sys
from pathlib import Path

import pyarrow as pa
from dagster.components.testing import create_defs_folder_sandbox

from dagster_lakechecks import Lake, rules
from dagster_lakechecks.cli import main

lake, manifest = sys.argv[1:]
with Lake(lake) as opened:
    opened.write("orders", pa.table({"id": [1]}), checks=rules.from_dbt(manifest)["orders"])
    assert len(opened.list_checks()) == 1
assert main(["import", manifest, "--path", lake]) == main(["export", "orders", "--path", lake]) == 0
with create_defs_folder_sandbox() as sandbox:
    (folder := sandbox.defs_folder_path / "lake").mkdir()
    attributes = {"lake": {"path": lake}, "rules_from": [manifest]}
    text = f"type: dagster_lakechecks.LakeComponent\\nattributes: {attributes}"
    (folder / "defs.yaml").write_text(text)
    with sandbox.build_component_tree() as tree:
        # For the whole tree Dagster itself imports each plugin that is installed, dagster-dbt too.
        assert tree.build_defs("lake").resolve_asset_graph().asset_check_keys

tops = {name.partition(".")[0] for name in sys.modules}
assert not [top for top in tops if top.startswith(("dbt", "dagster_dbt", "open_data_contract"))]
"""
MANIFEST = {
    "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json"},
    "macros": {},
    "nodes": {
        "model.shop.orders": {
            "unique_id": "model.shop.orders",
            "resource_type": "model",
            **{"name": "orders", "alias": "orders", "schema": "main", "database": "lake"},
            "config": {"materialized": "table", "contract": {"enforced": True}},
            "contract": {"enforced": True},
            "columns": {"id": {"name": "id", "constraints": [{"type": "not_null"}]}},
        }
    },
}


@pytest.mark.e2e
def test_nothing_of_dbt_or_odcs_is_imported_until_it_is_needed(tmp_path):
    (manifest := tmp_path / "manifest.json").write_text(json.dumps(MANIFEST))
    command = [sys.executable, "-c", SCRIPT, tmp_path / "lake", manifest]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
