import inspect
import re
import subprocess
import sys
from dataclasses import replace
from enum import Enum

import dagster as dg
import duckdb
import pytest
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster_duckdb import DuckDBResource

from dagster_lakechecks import (
    S3,
    ConfigError,
    Lake,
    LakeIOManager,
    LakeResource,
    Postgres,
    Query,
    build_lake_checks,
    lake_table,
    rules,
)
from dagster_lakechecks.catalog import attach, catalog_copy
from dagster_lakechecks.orchestration import resource
from dagster_lakechecks.rulebook import shelf
from tests.orchestration.runs import Run
from tests.support import table


@dg.asset(metadata=lake_table(checks=[rules.unique("n", name="once")]))
def numbers(lake: LakeResource):
    with lake.get_connection() as connection:
        return connection.sql("SELECT unnest([1, 2]) AS n")


@dg.asset(deps=[numbers])
def doubled(lake: LakeResource):
    with lake.get_lake() as opened, opened:
        return opened.sql("SELECT 2 * n AS n FROM numbers")


@dg.asset
def tripled(numbers: duckdb.DuckDBPyRelation):
    return numbers.select("3 * n AS n")


def test_a_run_opens_the_lake_once_and_relations_outlive_their_blocks(project, monkeypatch):
    monkeypatch.setenv("LAKE_PATH", str(project.path))
    monkeypatch.setenv("LAKE_THREADS", "1")
    project.options = {
        "path": dg.EnvVar("LAKE_PATH"),
        "settings": {"threads": dg.EnvVar("LAKE_THREADS")},
    }
    opened, connect = [], attach.connect
    monkeypatch.setattr(attach, "connect", lambda c, host: opened.append(c) or connect(c, host))
    assert project.run(numbers, doubled, tripled).success
    assert [config.settings for config in opened if not config.read_only] == [{"threads": "1"}]
    assert project.rows("FROM doubled UNION ALL FROM tripled") == [(2,), (4,), (3,), (6,)]
    assert len(project.definitions([dg.AssetSpec("numbers")]).asset_checks) == 1

    monkeypatch.delenv("LAKE_PATH")
    with pytest.raises(ConfigError, match="LAKE_PATH"):
        project.definitions([numbers])


def test_relations_of_one_lake_can_be_joined_whatever_their_gates_options(lake, lake_options):
    @dg.asset
    def joined(a: duckdb.DuckDBPyRelation, b: duckdb.DuckDBPyRelation):
        return a.set_alias("a").join(b.set_alias("b"), "x").to_arrow_table()

    for name in "ab":
        lake.write(name, table(x=[1]))
    managers = {
        key: LakeIOManager(lake=LakeResource(**lake_options, sample=sample))
        for key, sample in {"io_manager": 1, "other": 2}.items()
    }
    inputs = [dg.AssetSpec("a"), dg.AssetSpec("b").with_io_manager_key("other")]
    assert dg.materialize([*inputs, joined], resources=managers).success
    assert lake.sql("FROM joined").fetchall() == [(1,)]


@pytest.mark.e2e
def test_the_steps_of_a_run_share_one_rulebook(project, monkeypatch):
    assert project.run(numbers, doubled, tripled).success
    read, read_namespace = [], shelf.read_namespace
    monkeypatch.setattr(shelf, "read_namespace", lambda *a: read.append(a) or read_namespace(*a))
    assert project.run(numbers, doubled, tripled).success
    assert len([a for a in read if not a[0].database.config.read_only]) == 1


def test_it_is_a_duckdb_resource_with_every_option_of_lake():
    lake = LakeResource(path="lake")
    assert isinstance(lake, DuckDBResource)
    defaults = {n: p.default for n, p in inspect.signature(Lake).parameters.items()}
    given = resource.lake_options(lake)
    assert given.keys() == defaults.keys()
    assert {n for n in given if (given[n] or None) != (defaults[n] or None)} == {"path"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "a", "severity": {}}, "Did you mean 'severities'"),
        ({"path": "a", "severities": {"x": "low"}}, "'error', 'warn'"),
        ({"path": "a", "sample": "many"}, "sample"),
        ({"path": "a", "s3": {"secert": "x"}}, "Did you mean 'secret'"),
        ({"path": "a", "secrets": {"env": {"type": "s3"}}}, "Name it otherwise"),
        ({"path": "a", "catalog": "b"}, "exactly one"),
        ({"database": "old.duckdb"}, "Give path"),
    ],
)
def test_a_bad_option_is_refused_when_it_is_declared(options, message):
    with pytest.raises(ConfigError, match=message):
        LakeResource(**options)


def test_no_credential_reaches_what_dagster_stores_and_shows(monkeypatch):
    monkeypatch.setenv("LAKE_SECRET", "hush-3")
    monkeypatch.setenv("LAKE_PORT", "5433")
    monkeypatch.setenv("LAKE_SSL", "allow")
    monkeypatch.setenv("LAKE_STYLE", "path")
    typed = LakeResource(
        catalog=Postgres(
            host="db",
            database="d",
            user="u",
            password=Enum("Vault", {"POSTGRES": "hush-1"}, type=str).POSTGRES,
            port=dg.EnvVar.int("LAKE_PORT"),
            sslmode=dg.EnvVar("LAKE_SSL"),
            schema="s",
        ),
        s3=S3(key_id="hush-2", secret=dg.EnvVar("LAKE_SECRET"), url_style=dg.EnvVar("LAKE_STYLE")),
    )
    text = LakeResource(
        catalog="postgres:password=hush-4", settings={"http_proxy_password": "hush-5"}
    )
    seen = []

    @dg.asset
    def look(typed: LakeResource, text: LakeResource) -> None:
        seen.extend([typed, text])

    resources = {"typed": typed, "text": text, "io_manager": LakeIOManager(lake=typed)}
    definitions = dg.Definitions([look], resources=resources)
    instance = dg.DagsterInstance.ephemeral()
    job = definitions.resolve_implicit_global_asset_job_def()
    run_id = job.execute_in_process(instance=instance).run_id
    stored = [
        RepositorySnap.from_def(definitions.get_repository_def()),
        instance.get_run_by_id(run_id),
        instance.all_logs(run_id),
    ]
    assert "hush" not in dg.serialize_value(stored) + repr([resources, seen])
    for typed_, text_ in ([typed, text], seen):
        options = resource.lake_options(typed_)
        assert options["catalog"] == Postgres(
            host="db",
            database="d",
            user="u",
            password="hush-1",
            port=5433,
            schema="s",
            sslmode="allow",
        )
        assert options["s3"] == S3(key_id="hush-2", secret="hush-3", url_style="path")
        assert resource.lake_options(text_)["catalog"] == "postgres:password=hush-4"


@pytest.mark.parametrize("at_launch", [False, True])
def test_no_secret_of_a_store_shows_in_a_run_that_uses_it(tmp_path, monkeypatch, at_launch):
    for name, value in {"TOKEN": "hush-1", "SITE": "http://a", "PORT": "1"}.items():
        monkeypatch.setenv(name, value)
    headers = {"X-One": dg.EnvVar("TOKEN"), "X-Two": "hush-2", "X-Three": "hush-3"}
    web = {"type": "http", "scope": [dg.EnvVar("SITE")], "extra_http_headers": headers}
    unused = {"type": "postgres", "port": dg.EnvVar.int("PORT"), "password": 47114711}
    options = {
        "path": str(tmp_path),
        "secrets": {"env": web, "unused": unused},
        "extensions": ("json",),
        "settings": {
            "azure_storage_connection_string": "BlobEndpoint=http://a;SharedAccessSignature=hush-4",
            "azure_endpoint": "http://a/?sv=1&sig=hush-5",
        },
    }
    lake = (LakeResource.configure_at_launch if at_launch else LakeResource)(**options)
    seen = []

    @dg.asset
    def look(context, lake: LakeResource) -> None:
        context.log.info(f"{lake!r} {context.run.run_config}")
        seen.append(resource.lake_options(lake))
        with lake.get_lake() as opened:
            opened.write("t", Query("SELECT error('hush-' || (range + 2)) FROM range(1)"))

    definitions = dg.Definitions([look], resources={"lake": lake})
    instance = dg.DagsterInstance.ephemeral()
    job = definitions.resolve_implicit_global_asset_job_def()
    run_id = job.execute_in_process(instance=instance, raise_on_error=False).run_id
    snapshot = RepositorySnap.from_def(definitions.get_repository_def())
    stored = [snapshot, instance.get_run_by_id(run_id), instance.all_logs(run_id)]
    shown = dg.serialize_value(stored)
    assert "Invalid Input Error: ***" in shown
    assert re.findall(r"hush-\d|47114711", shown) == []
    (given,) = seen
    assert given["secrets"]["env"] == web | {
        "scope": ["http://a"],
        "extra_http_headers": headers | {"X-One": "hush-1"},
    }
    assert str(given["secrets"]["unused"]["port"]) == "1"
    assert (given["settings"], given["extensions"]) == (options["settings"], ["json"])


def file_catalog_job():
    lake = LakeResource(catalog=dg.EnvVar("LAKE_CATALOG"), lock_timeout=120)
    assets = [numbers, doubled, tripled]
    return dg.Definitions(
        assets,
        asset_checks=build_lake_checks(lake, assets),
        resources={"lake": lake, "io_manager": LakeIOManager(lake=lake)},
        jobs=[dg.define_asset_job("job")],
    ).resolve_job_def("job")


@pytest.mark.e2e
def test_steps_in_several_processes_take_turns_with_a_duckdb_file(tmp_path, monkeypatch):
    catalog = str(tmp_path / "lake.ducklake")
    monkeypatch.setenv("LAKE_CATALOG", catalog)
    job = dg.reconstructable(file_catalog_job)
    with dg.instance_for_test() as instance, dg.execute_job(job, instance) as result:
        run = Run(result, instance.all_logs(result.run_id))
    assert (run.success, run.passed) == (True, {"once": True})
    assert run.materialized.keys() == {"numbers", "doubled", "tripled"}

    file_catalog_job()  # building definitions lets go of the file
    opening = f"from dagster_lakechecks import Lake; Lake(catalog={catalog!r}, lock_timeout=0)"
    subprocess.run([sys.executable, "-c", opening], check=True)


@pytest.mark.parametrize("backend", ["postgres+s3"])
def test_a_run_on_postgres_and_s3_takes_its_secrets_from_the_environment(
    project, lake_options, monkeypatch
):
    postgres, s3 = lake_options["catalog"], lake_options["s3"]
    monkeypatch.setenv("LAKE_PASSWORD", postgres.password)
    monkeypatch.setenv("LAKE_SECRET", s3.secret)
    project.options = {
        **lake_options,
        "catalog": replace(postgres, password=dg.EnvVar("LAKE_PASSWORD")),
        "s3": replace(s3, secret=dg.EnvVar("LAKE_SECRET")),
    }
    run = project.run(numbers, tripled)
    assert (run.success, run.passed) == (True, {"once": True})
    assert Lake(**lake_options).sql("FROM tripled").fetchall() == [(3,), (6,)]
    logged = dg.serialize_value(run.entries)
    assert not [text for text in (postgres.password, s3.key_id, s3.secret) if text in logged]


def test_an_input_from_a_read_only_folder_brings_no_warning(project, monkeypatch):
    """It is read at one snapshot, so it has no later commit to miss."""
    with project.lake() as lake:
        lake.write("orders", table(id=[1]))
    monkeypatch.setattr(catalog_copy, "is_writable", lambda file: False)
    project.options["read_only"] = True
    orders = dg.AssetSpec("orders").with_io_manager_key("io_manager")

    @dg.asset(ins={"orders": dg.AssetIn()})
    def reader(orders) -> None:
        assert orders.to_pylist() == [{"id": 1}]

    run = project.run(orders, reader)
    assert run.success
    assert "may miss later commits" not in run.log
