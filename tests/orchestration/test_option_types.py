import math

import dagster as dg
import numpy as np
import pytest

import dagster_lakechecks as lc
from dagster_lakechecks.gate.gate import LakeOptions
from tests.support import latest_snapshot, table

RESOURCE = lc.LakeResource(path="unused")
GATE = [
    {"strict": "false"},
    {"digest": 0},
    {"sample": True},
    {"check_timeout": "5"},
    {"check_timeout": True},
    {"check_timeout": math.nan},
    {"keep_failures": True},
    {"severities": ["warn"]},
]
WRITE = [
    {"dry_run": "false"},
    {"dry_run": 0},
    {"contract": {"x": 1}},
    {"column_descriptions": {1: "x"}},
    {"max_quarantine": "5"},
    {"max_quarantine": True},
]


def refuses(call, wrong):
    for option in wrong:
        with pytest.raises(lc.ConfigError, match=next(iter(option))):
            call(**option)


def test_a_lake_and_its_writes_name_an_option_of_the_wrong_type(lake, tmp_path):
    refuses(lambda **option: lc.Lake(tmp_path / "new", **option), GATE)
    assert not (tmp_path / "new").exists()
    refuses(lambda **option: lake.write("t", table(x=[1]), **option), WRITE)
    refuses(lake.transaction, [{"dry_run": "false"}])
    refuses(lambda **option: lake.restore("t", 0, **option), [{"dry_run": "false"}])
    assert latest_snapshot(lake) == 0
    assert lake.write("t", table(x=[1]), dry_run=None, strict=None, metadata=None).changed
    lake.write("t", table(x=[2]), dry_run=np.True_)
    assert latest_snapshot(lake) == 1


def test_a_lake_refuses_wrong_values_that_are_empty_or_look_like_numbers(lake, tmp_path):
    wrong = [{"severities": []}, {"settings": ""}, {"lock_timeout": True}]
    refuses(lambda **option: lc.Lake(tmp_path / "new", **option), wrong)
    refuses(lake.transaction, [{"metadata": []}])
    refuses(lake.upkeep, [{"max_deleted": True}])
    refuses(lambda **option: lake.retry_quarantined("t", **option), [{"fix": []}, {"where": 0}])


@pytest.mark.usefixtures("stock_duckdb")
def test_a_lake_keeps_the_settings_that_it_was_opened_with(lake_options):
    settings = {"threads": 1}
    with lc.Lake(**lake_options, settings=settings) as lake:
        settings["threads"] = 2
        assert lake.sql("SELECT current_setting('threads')", snapshot=0).fetchall() == [(1,)]


def test_definitions_name_an_option_of_the_wrong_type():
    refuses(lambda **option: lc.LakeResource(path="unused", **option), [{"strict": "nope"}])
    refuses(lc.lake_table, [*WRITE, {"metadata": []}, {"partitioned_checks": "no"}])
    refuses(
        lambda **option: lc.LakeIOManager(**{"lake": RESOURCE, **option}),
        [{"pin_inputs": "nope"}, {"default_input": "panda"}, {"lake": "folder"}],
    )
    refuses(lambda **option: lc.build_lake_checks(RESOURCE, [], **option), [{"resource_key": 1}])
    refuses(
        lambda **option: lc.build_commit_sensor(RESOURCE, [], **option),
        [{"minimum_interval_seconds": "30"}, {"default_status": "RUNNING"}, {"job": "name"}],
    )
    refuses(lc.build_upkeep_job, [{"max_deleted": True}, {"name": None}, {"grace": 0}])
    refuses(lc.build_upkeep_schedule, [{"cron_schedule": 3}])


def test_a_resource_reads_text_as_dagsters_config_does():
    resource = lc.LakeResource(path="unused", strict="false", check_timeout="5")
    assert (resource.strict, resource.check_timeout) == (False, 5)


def test_the_error_shows_no_secret():
    with pytest.raises(lc.ConfigError, match="port") as caught:
        lc.LakeResource(postgres={"host": "h", "database": "d", "user": "u", "port": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_only_a_resource_takes_a_variable(tmp_path, monkeypatch):
    """It passes for text, and that text is the variable's name."""
    monkeypatch.chdir(tmp_path)
    name, server = dg.EnvVar("NAME"), {"host": "127.0.0.1", "database": "d", "user": "u"}
    for call, options in [
        (lc.Lake, {"path": name}),
        (lc.Lake, {"path": "lake", "keep_rejected": name}),
        (lc.Lake, {"path": "lake", "sample": dg.EnvVar.int("NAME")}),
        (lc.Lake, {"path": "lake", "s3": lc.S3(key_id="id", secret=name)}),
        (lc.Lake, {"path": "lake", "secrets": {"files": {"type": "s3", "scope": [name]}}}),
        (LakeOptions, {"catalog": lc.Postgres(**server, password=name)}),
        (lc.lake_table, {"author": name}),
        (lc.lake_table, {"metadata": {"team": name}}),
    ]:
        with pytest.raises(lc.ConfigError, match=rf"{[*options][-1]} .*os.environ\['NAME'\]"):
            call(**options)
    assert not list(tmp_path.iterdir())


def test_a_variable_that_is_not_a_number_is_named(monkeypatch):
    monkeypatch.setenv("SAMPLE", "hunter2")
    resource = lc.LakeResource(path="unused", sample=dg.EnvVar.int("SAMPLE"))
    with pytest.raises(lc.ConfigError, match="SAMPLE must be a whole number"):
        lc.build_lake_checks(resource, [])
