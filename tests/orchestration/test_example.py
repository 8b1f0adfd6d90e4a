import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from dagster_lakechecks import Lake
from tests.orchestration.runs import Run
from tests.support import rows


def rejected_load():
    from example_defs.definitions import defs

    return defs.resolve_job_def("rejected_load")


def flagged_load():
    from example_defs.definitions import defs

    return defs.resolve_job_def("flagged_load")


@pytest.mark.e2e
def test_the_example_runs_as_a_demo_and_under_the_multiprocess_executor(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKECHECKS_PATH", str(tmp_path))
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    root = Path(__file__).parents[2]
    monkeypatch.setenv("PYTHONPATH", str(root), prepend=os.pathsep)
    printed = subprocess.check_output([sys.executable, "-m", "example_defs.demo"], text=True)
    assert "committed cars as snapshot 1, now 32 rows; checks passed" in printed
    assert "The load of cars was rejected" in printed
    assert 'checks_failed: [{"check": "cyl_known", "n_fail": 1}]' in printed
    with dg.DagsterInstance.from_config(str(tmp_path / "home")) as shown:
        assert len(shown.get_runs()) == 7
        assert len(shown.get_materialized_partitions(dg.AssetKey(["shop", "orders"]))) == 2

    with dg.instance_for_test() as instance:
        runs = []
        for job in (rejected_load, flagged_load):
            with dg.execute_job(dg.reconstructable(job), instance) as result:
                runs.append(Run(result, instance.all_logs(result.run_id)))
    rejected, flagged = runs
    assert all("multiprocess executor" in run.log for run in runs)
    assert (rejected.success, rejected.materialized) == (False, {})
    assert rejected.passed == {"cyl_known": False, "hp_plausible": True, "model_unique": True}
    assert (flagged.success, flagged.passed["cyl_known"]) == (True, False)
    assert list(flagged.materialized) == ["cars", "cars_by_cylinders"]
    assert rows(Lake(path=tmp_path), "SELECT count(*) FROM cars") == [(34,)]
