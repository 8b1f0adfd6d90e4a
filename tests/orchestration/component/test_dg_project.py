"""The component in a real project, through the `dg` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from dagster_lakechecks import Lake, rules

pytestmark = pytest.mark.e2e

FILES = {
    "pyproject.toml": (
        '[project]\nname = "shop"\nversion = "0"\n'
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "shop"\n'
    ),
    "src/shop/__init__.py": "",
    "src/shop/defs/__init__.py": "",
    "src/shop/definitions.py": (
        "from pathlib import Path\nimport dagster as dg\n"
        "defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)\n"
    ),
    "home/dagster.yaml": "telemetry: {enabled: false}\n",
    "home/dg.toml": "[cli.telemetry]\nenabled = false\n",
}
ASSET = """
import dagster as dg
import pyarrow as pa

@dg.asset(io_manager_key="lake_io_manager")
def orders():
    return pa.table({"amount": [-1]})
"""


@pytest.fixture
def run(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    environment = {
        **os.environ,
        "PYTHONPATH": str(tmp_path / "src"),
        "DAGSTER_HOME": str(tmp_path / "home"),
        "DG_CLI_CONFIG": str(tmp_path / "home/dg.toml"),
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0",
    }

    def run(command, fails=False):
        program, *arguments = command.split()
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout if "--json" in arguments else done.stdout + done.stderr

    run("dg scaffold defs dagster_lakechecks.LakeComponent lake")
    return run


def test_a_scaffold_lists_a_lake_and_runs_after_a_view_was_dropped(run, tmp_path):
    with Lake(tmp_path / "lake") as lake:
        declared = [rules.unique("id", name="kept"), rules.not_null("id", name="dropped")]
        lake.write("cars", pa.table({"id": [1]}), checks=declared)
        run("dg utils refresh-defs-state")
        lake.drop_checks("dropped")
    log = run("dagster job execute -m shop.definitions -j lake_commits_checks")
    assert "The lake no longer has the check dropped" in log
    listed = json.loads(run("dg list defs --json"))
    assert [check["key"] for check in listed["asset_checks"]] == ["cars:kept"]


def test_errors_point_at_the_line_and_a_rule_gates_a_python_asset(run, tmp_path):
    (tmp_path / "src/shop/defs/assets.py").write_text(ASSET)
    file = tmp_path / "src/shop/defs/lake/defs.yaml"
    head = f"{file.read_text()}  tables:\n    orders:\n      rules:\n"
    line = f"defs.yaml:{len(head.splitlines()) + 1} "

    file.write_text(head + "        - {rule: expression, name: positive, sqll: amount > 0}\n")
    assert line in run("dg check yaml", fails=True)
    file.write_text(head + "        - {rule: expression, name: positive, sql: amount >}\n")
    assert line in run("dg check defs", fails=True)
    file.write_text(head + "        - {rule: expression, name: positive, sql: amount > 0}\n")
    assert "amount=-1" in run("dg launch --assets orders", fails=True)
    with Lake(tmp_path / "lake") as lake:
        assert lake.sql("SHOW TABLES").fetchall() == []
