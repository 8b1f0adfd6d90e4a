import dagster as dg
import pytest

from dagster_lakechecks import ChecksFailed, LakeIOManager, LakeResource, lake_table, rules
from dagster_lakechecks.orchestration.component.declaring import resource_class
from dagster_lakechecks.orchestration.tables import AssetTable
from tests.orchestration.runs import QUIET
from tests.support import table

KEY = rules.relationships("customer", "customers", "id", name="known")
UNGUARDED = rules.relationships("customer", "customers", "id", name="known", guard_parent=False)


def deployed(ids, *checks):
    @dg.asset
    def customers():
        return table(id=ids)

    @dg.asset(deps=[customers], metadata=lake_table(checks=checks) if checks else None)
    def orders():
        return table(customer=ids)

    return customers, orders


@pytest.mark.parametrize("checks", [[UNGUARDED], []], ids=["unguarded", "deleted"])
@pytest.mark.e2e
def test_a_deploy_frees_a_parent_that_loses_a_key_with_its_child(project, checks):
    assert project.run(*deployed([1, 2], KEY)).success
    error = project.run(*deployed([1], KEY)).error
    for way_out in ("guard_parent=False", "write_assets", "drop_checks('known')", "/waive=known"):
        assert way_out in error

    run = project.run(*deployed([1], *checks))

    assert run.success
    assert project.rows("FROM customers UNION ALL FROM orders") == [(1,), (1,)]
    assert ("drops the rule known of orders" in run.log) == (not checks)


def test_a_new_rule_guards_the_parent_before_the_child_is_loaded(project):
    assert project.run(*deployed([1, 2])).success
    assert "known" in project.run(*deployed([1], KEY)).error
    assert project.rows("SELECT count(*) FROM customers") == [(2,)]


def test_a_rule_stays_until_its_successor_fits(project):
    assert project.run(*deployed([1, 2], KEY)).success
    later = rules.relationships("new_column", "customers", "id")
    assert "known" in project.run(*deployed([1], later)).error


def test_definitions_that_only_look_at_the_child_drop_nothing(project):
    assert project.run(*deployed([1, 2], KEY)).success
    assert "known" in project.run(deployed([1])[0], dg.AssetSpec("orders")).error


@pytest.mark.e2e
def test_a_run_of_the_parent_alone_knows_the_whole_repository(project):
    assert project.run(*deployed([1, 2], KEY)).success
    job = project.definitions(deployed([1], UNGUARDED)).resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[dg.AssetKey("customers")]).success


def loads(name, ids, lakes, *checks, tags=None, **metadata):
    """Whether one of two assets lands, each of which has a resource of its own."""

    @dg.asset(io_manager_key="parents")
    def customers():
        return table(id=ids)

    @dg.asset(io_manager_key="children", metadata=lake_table(checks=checks) | metadata)
    def orders():
        return table(customer=ids)

    parents, children = (lake and LakeIOManager(lake=lake) for lake in lakes)
    resources = {"parents": parents, "children": children or dg.mem_io_manager}
    job = dg.Definitions([customers, orders], resources=resources)
    return (
        job.resolve_implicit_global_asset_job_def()
        .execute_in_process(
            {"loggers": QUIET}, raise_on_error=False, asset_selection=[dg.AssetKey(name)], tags=tags
        )
        .success
    )


@pytest.mark.e2e
def test_an_asset_that_is_no_table_stops_no_load(project):
    assert loads("customers", [1], [LakeResource(path=project.path), None], schema={"a": "int"})


@pytest.mark.e2e
@pytest.mark.parametrize("other", ["elsewhere", dg.EnvVar("LAKECHECKS_UNSET")], ids=["path", "env"])
def test_the_rules_of_another_lakes_asset_are_only_known_by_name(project, other):
    with project.lake() as lake:
        lake.write("orders", table(customer=[9]))
    lakes = [LakeResource(path=project.path), LakeResource(path=other)]
    tags = {"lakechecks/waive": "known", "lakechecks/reason": "for the other lake"}
    assert loads("customers", [1], lakes, KEY, tags=tags)
    with project.lake() as lake:
        assert lake.list_checks() == []


@pytest.mark.e2e
def test_a_resource_drops_no_rule_that_stands_in_another(project):
    spec = dg.AssetSpec("orders", metadata=lake_table(checks=[KEY]))
    of_yaml = resource_class([AssetTable.of_spec(spec, None).declaration])
    lakes = [LakeResource(path=project.path), of_yaml(path=project.path)]
    assert loads("customers", [1, 2], lakes)
    assert loads("orders", [1, 2], lakes)
    assert not loads("customers", [1], lakes)


@pytest.mark.e2e
def test_a_deploy_reaches_an_asset_whose_resource_has_another_schema(project):
    lakes = [LakeResource(path=project.path, schema=schema) for schema in ("raw", "mart")]
    key = rules.relationships("customer", "raw.customers", "id")
    assert loads("customers", [1, 2], lakes, key)
    assert loads("orders", [1, 2], lakes, key)
    assert not loads("customers", [1], lakes, key)
    assert loads("customers", [1], lakes)


def test_a_script_is_told_the_ways_out_and_of_each_rule_that_it_drops(lake, caplog):
    lake.write("customers", table(id=[1, 2]))
    lake.write("orders", table(customer=[1, 2]), checks=[KEY], origin="job")
    with pytest.raises(ChecksFailed, match=r"a rule of orders.*guard_parent=False"):
        lake.write("customers", table(id=[1]))

    lake.add_checks("orders", UNGUARDED)
    assert lake.write("customers", table(id=[1])).report["known"].action == "flag"

    lake.write("a", table(x=[1]), checks=[rules.unique("x")], origin="script")
    lake.write("b", table(x=[1]), checks=[], origin="script")
    assert "drops the rule a__x__unique of a, since its origin 'script'" in caplog.text
