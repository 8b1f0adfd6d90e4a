from datetime import UTC, datetime, timedelta

import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import (
    ConfigError,
    Lake,
    LakeResource,
    build_checks_job,
    build_checks_schedule,
    build_lake_checks,
    build_upkeep_job,
    build_upkeep_schedule,
    lake_table,
    rules,
)
from tests.orchestration.runs import values
from tests.orchestration.ticks import execute


def test_a_scheduled_run_finds_a_table_that_went_stale_and_writes_nothing(project):
    declared = [rules.freshness("at", max_age=timedelta(hours=1), name="fresh"), rules.unique("at")]

    @dg.asset(metadata=lake_table(checks=declared))
    def events():
        return pa.table({"at": [datetime.now(UTC)]})

    assert project.run(events).success
    with project.lake() as lake:
        lake.connection().execute('UPDATE events SET "at" = "at" - INTERVAL 2 HOURS')
    checks = build_lake_checks(LakeResource(**project.options), [events])
    schedule = build_checks_schedule(checks, "0 * * * *", kinds="freshness")
    jobs = [
        build_checks_job(checks, name="every"),
        build_checks_job(checks, name="named", names="Events__at__unique"),
    ]
    definitions = project.definitions([events], schedules=[schedule], jobs=jobs)
    runs = {
        name: execute(definitions, project.instance, dg.RunRequest(job_name=name))
        for name in (schedule.job.name, "every", "named")
    }
    assert {name: run.passed for name, run in runs.items()} == {
        "lake_checks": {"fresh": False},
        "every": {"fresh": False, "events__at__unique": True},
        "named": {"events__at__unique": True},
    }
    assert not any(run.materialized for run in runs.values())


def test_the_upkeep_job_compacts_and_expires_and_reports_it(project):
    with project.lake() as lake:
        for number in range(3):
            lake.write("t", pa.table({"id": [number]}), mode="append")
    schedule = build_upkeep_schedule("0 3 * * *", keep=timedelta(0))
    definitions = project.definitions([], schedules=[schedule])
    run = execute(definitions, project.instance, dg.RunRequest(job_name="lake_upkeep"))
    (output,) = run.data("STEP_OUTPUT")
    assert values(output)["files_compacted"] == 3
    assert values(output)["snapshots_expired"] >= 3
    assert project.rows("SELECT count(*) FROM t") == [(3,)]


def test_the_upkeep_job_leaves_the_retention_to_the_lake_unless_it_is_given(project, monkeypatch):
    asked, upkeep = [], Lake.upkeep

    def noting(lake, **options):
        asked.append((options["keep"], options["grace"]))
        return upkeep(lake, **options)

    monkeypatch.setattr(Lake, "upkeep", noting)
    resources = {"lake": LakeResource(**project.options)}
    for config in ({}, {"keep_days": 7}):
        run_config = {"ops": {"lake_upkeep_step": {"config": config}}}
        build_upkeep_job().execute_in_process(run_config, resources=resources)
    assert asked == [(None, None), (timedelta(days=7), None)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: build_checks_job([], kinds="freshnes"), "Did you mean 'freshness'"),
        (lambda: build_checks_job([dg.AssetSpec("t")]), "that build_lake_checks returns"),
        (lambda: build_upkeep_job(keep=30), "Give a timedelta"),
    ],
)
def test_bad_options_are_refused_when_the_job_is_built(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
