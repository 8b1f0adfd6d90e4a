"""What the processes of a run do, under the multiprocess executor."""

import os
from collections import Counter
from pathlib import Path

import dagster as dg
import pytest

from dagster_lakechecks import LakeIOManager, LakeResource, build_lake_checks, lake_table, rules
from dagster_lakechecks.catalog import attach
from tests.support import ROOT, outside, table


def job_that_notes_each_opening():
    connect = getattr(attach.connect, "unnoted", attach.connect)

    def noted(config, host):
        with Path(os.environ["NOTES"]).open("a") as notes:
            print(os.getpid(), file=notes)
        return connect(config, host)

    if os.getpid() != int(os.environ["PARENT"]):
        attach.connect, noted.unnoted = noted, connect

    @dg.asset(metadata=lake_table(checks=[rules.unique("x")]))
    def first():
        return table(x=[1])

    @dg.asset
    def second(first):
        return first

    lake = LakeResource(path=os.environ["LAKE"])
    return dg.Definitions(
        [first, second],
        asset_checks=build_lake_checks(lake, [first, second]),
        jobs=[dg.define_asset_job("job")],
        resources={"lake": lake, "io_manager": LakeIOManager(lake=lake)},
    ).resolve_job_def("job")


@pytest.mark.e2e
def test_a_step_opens_the_lake_once_and_a_step_of_checks_not_at_all(project, tmp_path, monkeypatch):
    project.lake().write("second", table(x=[1]))
    outside(project.lake(), "CREATE SCHEMA checks; CREATE VIEW checks.v AS FROM second WHERE x < 0")
    for name, value in {
        "LAKE": project.path,
        "NOTES": tmp_path / "n",
        "PARENT": os.getpid(),
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    job = dg.reconstructable(job_that_notes_each_opening)
    with dg.instance_for_test() as instance, dg.execute_job(job, instance) as result:
        passed = {each.check_name: each.passed for each in result.get_asset_check_evaluations()}
    assert passed == {"first__x__unique": True, "v": True}
    assert list(Counter((tmp_path / "n").read_text().split()).values()) == [1, 1]
