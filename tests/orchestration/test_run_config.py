"""Run config for the lake reaches the gate, or the run fails before any write."""

import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import (
    ConfigError,
    Lake,
    LakeIOManager,
    LakeResource,
    Postgres,
    build_commit_sensor,
    build_lake_checks,
    lake_table,
    rules,
)
from tests.support import rows, table


@dg.asset(metadata=lake_table(checks=[rules.expression("positive", "id > 0")]))
def numbers():
    return table(id=[1, 2])


@dg.asset
def counted(numbers: pa.Table):
    return table(n=[len(numbers)])


def run(lake, config, nested=None, checks=True, on_job=False, **more):
    assets, given = [numbers, counted], {"resources": {"lake": {"config": config}}}
    definitions = dg.Definitions(
        assets,
        asset_checks=build_lake_checks(lake, assets) if checks else [],
        jobs=[dg.define_asset_job("job", config=given if on_job else None)],
        resources={"lake": lake, "io_manager": LakeIOManager(lake=nested or lake), **more},
    )
    return definitions.resolve_job_def("job").execute_in_process(None if on_job else given)


@pytest.mark.parametrize(
    "way",
    [
        {},
        pytest.param({"checks": False}, marks=pytest.mark.e2e),
        pytest.param({"nested": "spelled otherwise"}, marks=pytest.mark.e2e),
        pytest.param({"on_job": True}, marks=pytest.mark.e2e),
    ],
    ids=str,
)
def test_a_path_in_run_config_is_where_the_rows_go_and_come_from(tmp_path, monkeypatch, way):
    monkeypatch.setenv("PRODUCTION", str(tmp_path / "production"))
    lake = LakeResource(path=dg.EnvVar("PRODUCTION"))
    if way.get("nested"):
        way = {"nested": LakeResource(path=f"{tmp_path}/production/")}
    run(lake, {"path": str(tmp_path / "dev")}, **way)
    assert rows(Lake(path=tmp_path / "dev"), "FROM counted") == [(2,)]
    assert not (tmp_path / "production").exists()


@pytest.mark.e2e
@pytest.mark.parametrize("has_default", [False, True])
def test_a_lake_that_is_configured_at_launch_has_its_checks(tmp_path, has_default):
    with Lake(path=tmp_path / "default") as default:
        default.write("numbers", table(id=[1]), checks=[rules.unique("id", name="stored")])
    given = {"path": tmp_path / "default"} if has_default else {}
    lake = LakeResource.configure_at_launch(**given)
    (checks,) = build_lake_checks(lake, [numbers])
    assert {key.name for key in checks.check_keys} == {"positive", *["stored"] * has_default}
    result = run(lake, {"path": str(tmp_path / "dev")})
    assert [(e.check_name, e.passed) for e in result.get_asset_check_evaluations()] == [
        ("positive", True)
    ]
    assert rows(Lake(path=tmp_path / "dev"), "FROM counted") == [(2,)]


def test_run_config_that_can_not_be_followed_fails_before_any_write(tmp_path):
    lake, dev = LakeResource(path=tmp_path / "lake"), {"path": str(tmp_path / "dev")}
    with pytest.raises(ConfigError, match="not clear that the IO manager should follow"):
        run(lake, dev, nested=LakeResource(path=tmp_path / "lake", sample=0))
    with pytest.raises(ConfigError, match="under one key"):
        run(lake, dev, twin=LakeResource(path=tmp_path / "lake"))
    with pytest.raises(ConfigError, match="changes the lake lake"):
        run(LakeResource.configure_at_launch(), dev, nested=lake)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ConfigError, match=r"in this run its table is dev\.numbers"):
        run(lake, {"path": lake.path, "schema": "dev"})
    assert Lake(path=tmp_path / "lake").history() == []
    with pytest.raises(ConfigError, match="sensor has no run config"):
        build_commit_sensor(LakeResource.configure_at_launch(), [numbers])


def test_a_lake_that_is_configured_at_launch_shows_no_credential():
    catalog = Postgres(host="127.0.0.1", database="lake", user="loader", password="hush-1")
    lake = LakeResource.configure_at_launch(catalog=catalog, s3={"key_id": "a", "secret": "hush-2"})
    defined = lake.get_resource_definition().config_schema.as_field().default_value_as_json_str
    assert ("loader" in defined, "hush" in defined) == (True, False)


@pytest.mark.e2e
def test_an_input_is_not_pinned_to_a_snapshot_of_another_lake(project, tmp_path):
    project.io_options["pin_inputs"] = True
    project.lake().write("numbers", table(id=[7]))
    project.lake().write("numbers", table(id=[7, 8, 9]))
    dev = {"resources": {"lake": {"config": {"path": str(tmp_path / "dev")}}}}
    assert project.run(numbers, config=dev).success
    assert "no snapshot of this lake" in project.run(numbers, counted, select=["counted"]).log
    assert project.rows("FROM counted") == [(3,)]
