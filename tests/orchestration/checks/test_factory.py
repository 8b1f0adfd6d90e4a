import json
from pathlib import Path

import dagster as dg
import pytest

from dagster_lakechecks import (
    ConfigError,
    InvalidRule,
    LakeResource,
    LakeUnavailable,
    build_lake_checks,
    lake_table,
    rules,
)
from dagster_lakechecks.model.result import to_json
from dagster_lakechecks.orchestration.checks import listing
from dagster_lakechecks.orchestration.checks.factory import build_from_stored
from tests.orchestration.runs import Run
from tests.support import latest_snapshot, outside, table


def specs_of(definitions):
    return {spec.name: spec for checks in definitions for spec in checks.check_specs}


def asset(name, *checks, **options):
    return dg.asset(name=name, metadata=lake_table(checks=checks), **options)(lambda: table(id=[1]))


def add_views(project, **views):
    made = [f'CREATE VIEW checks."{name}" AS {sql}' for name, sql in views.items()]
    tables = [f"CREATE TABLE IF NOT EXISTS {name} AS SELECT 1::BIGINT AS id" for name in "abc"]
    outside(project.lake(), ";".join(["CREATE SCHEMA IF NOT EXISTS checks", *tables, *made]))


def test_with_no_lake_yet_the_declared_rules_are_given_and_nothing_is_created(project):
    checks = [
        rules.unique("id", label="id is unique"),
        rules.not_null("id", name="lowered"),
        rules.not_null("id", name="flagged", action="flag"),
        rules.not_null("id", name="set_aside", action="quarantine"),
    ]
    lake = LakeResource(path=project.path, severities={"LOWERED": "warn"})
    specs = specs_of(build_lake_checks(lake, [asset("a", *checks, key_prefix="shop")]))
    assert [name for name, spec in specs.items() if spec.blocking] == ["shop__a__id__unique"]
    assert (len(specs), specs["shop__a__id__unique"].description) == (4, "id is unique")
    assert not project.path.exists()


def test_a_lake_that_cannot_be_read_is_an_error(project):
    project.path.mkdir()
    (project.path / "catalog.sqlite").write_text("no database")
    with pytest.raises(LakeUnavailable, match="can't be opened"):
        project.definitions([asset("a")])


def test_names_that_would_collide_are_refused(project):
    with pytest.raises(InvalidRule, match=r"'same'.* on a, .* on b"):
        project.definitions([asset(name, rules.unique("id", name="same")) for name in "ab"])
    project.options["schema"] = "one"
    with pytest.raises(ConfigError, match="x/a and y/a"):
        project.definitions([asset("a", key_prefix=prefix) for prefix in "xy"])


def test_each_view_has_one_home_and_its_own_name(project):
    add_views(
        project,
        **dict.fromkeys(["a-b", "a_b", "a.b", "größe"], "FROM main.a WHERE id < 0"),
        stray="FROM main.c ANTI JOIN main.a USING (id)",
        homeless="FROM main.c WHERE id < 0",
    )
    project.lake().set_policy("a_b", severity="warn")
    before = latest_snapshot(project.lake())
    with pytest.warns(UserWarning, match=r"homeless \(on c\)") as warned:
        run = project.execute_checks(dg.AssetSpec("a"))
    (place,) = (Path(w.filename) for w in warned if "homeless" in str(w.message))
    assert place.name == "runs.py"  # the caller's line, and none of the library's
    assert list(run.passed.values()) == [True] * 5
    assert {"a_b", "gr__e", "stray"} < run.passed.keys()
    assert run.checks["a_b"].severity.value == "WARN"
    assert latest_snapshot(project.lake()) == before


@pytest.mark.parametrize(
    ("parents", "waits"),
    [
        ({"b": ["a"]}, {"ab": [], "ba": ["a"]}),
        ({}, {"ab": ["b"], "ba": []}),
        ({"b": ["unlisted"]}, {"ab": [], "ba": ["a"]}),
    ],
)
@pytest.mark.e2e
def test_views_that_join_two_tables_make_no_cycle(project, parents, waits):
    add_views(
        project,
        ab="FROM main.a ANTI JOIN main.b USING (id)",
        ba="FROM main.b ANTI JOIN a USING (id)",
    )
    assets = [asset(name, deps=parents.get(name)) for name in "ab"]
    definitions = dg.Definitions.merge(
        project.definitions(assets), dg.Definitions(assets=[asset("unlisted", deps=["a"])])
    )
    specs = specs_of(definitions.asset_checks)
    assert {name: spec.asset_key.path for name, spec in specs.items()} == {"ab": ["a"], "ba": ["b"]}
    assert {n: [d.asset_key.path[0] for d in s.additional_deps] for n, s in specs.items()} == waits
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process().success


def test_a_pinned_list_survives_json_and_a_dropped_view(project):
    add_views(project, dropped="FROM main.a WHERE id < 0")
    related = rules.relationships("id", to="b", field="id", name="kept", error_above="1%")
    project.lake().add_checks("a", [related])
    lake = LakeResource(path=project.path)
    stored = listing.read_stored_checks(lake)
    pinned = list(map(listing.check_from_json, json.loads(json.dumps(to_json(stored)))))
    assert pinned == stored

    outside(project.lake(), "DROP VIEW checks.dropped")
    assets = [dg.AssetSpec("a"), dg.asset(name="after", deps=["a"])(lambda: 1)]
    checks = build_from_stored(lake, assets, pinned, resource_key="warehouse")
    definitions = dg.Definitions(
        assets, asset_checks=checks, resources={"warehouse": lake, "io_manager": dg.mem_io_manager}
    )
    job = definitions.resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(instance=project.instance)
    run = Run(result, project.instance.all_logs(result.run_id))
    assert (run.passed, list(run.materialized)) == ({"kept": True}, ["after"])
    assert "no longer has the check dropped" in run.log


def test_a_table_whose_name_dagster_cannot_spell_takes_another_key(project):
    project.lake().write("größe 1", table(id=[1, 1]))
    checks = [rules.unique("id", name="once")]
    with pytest.raises(ConfigError, match="table='größe 1'"):
        project.definitions([dg.AssetSpec("größe 1", metadata=lake_table(checks=checks))])
    with pytest.raises(ConfigError, match="table='config'"):
        project.definitions([dg.AssetSpec("config", metadata=lake_table(checks=checks))])
    size = dg.AssetSpec("size", metadata=lake_table(table="größe 1", checks=checks))
    assert project.execute_checks(size).passed == {"once": False}


def test_stored_rules_keep_their_name_and_a_severity_set_in_the_lake(project):
    once = rules.unique("id", name="once")
    project.run(asset("a", once))
    project.lake().set_policy("once", severity="warn")
    assert not specs_of(project.definitions([asset("a", once)]).asset_checks)["once"].blocking
    with pytest.raises(InvalidRule, match="'once' is taken"):
        project.definitions([asset("a", once), asset("b", once)])
    moved = specs_of(project.definitions([asset("a"), asset("b", once)]).asset_checks)
    assert moved["once"].asset_key.path == ["b"]
