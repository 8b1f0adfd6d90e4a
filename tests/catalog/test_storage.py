"""Object stores, on MinIO and Azurite. Every secret that is used names a server on loopback."""

import json
import logging
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from dagster_lakechecks import ChecksFailed, Lake, LakeUnavailable, Query, rules
from dagster_lakechecks.catalog import cleanup, secrets, side_files
from dagster_lakechecks.cli import main
from dagster_lakechecks.maintenance.deleting import delete_files
from tests import servers
from tests.support import everything_said, indexing_everything, outside, rows, stamp, table

pytestmark = pytest.mark.e2e

AT_ONCE = {"keep": timedelta(0), "grace": timedelta(0)}


@pytest.fixture
def store(request, tmp_path):
    """The options of a lake whose files go to the scheme that is the parameter."""
    kind = {"gs": "gcs", "az": "azure"}.get(request.param, request.param)
    server = request.getfixturevalue("azure_server" if kind == "azure" else "s3_server")
    return {
        "catalog": f"sqlite:{tmp_path}/catalog.sqlite",
        "secrets": {"the store": server.secret(kind)},
        **{
            name: server.new_data_path(request.param)
            for name in ("data_path", "keep_rejected", "keep_failures")
        },
    }


def listed(lake, folder):
    return {path for (path,) in rows(lake, f"FROM glob('{folder}**')")}


@pytest.mark.parametrize("store", ["s3", "gs", "r2", "az"], indirect=True)
def test_all_that_touches_files_works(store, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "dagster_lakechecks")
    narrowed = indexing_everything(monkeypatch)
    with Lake(**store) as lake:
        for first in (0, 20):
            query = f"SELECT md5(range::TEXT) AS k, 'a b/ü%' AS p FROM range({first}, {first + 20})"
            options = {"checks": [rules.unique("k")], "partition_by": ["p"]}
            lake.write("t", Query(query), mode="append", **options)
        with pytest.raises(ChecksFailed) as rejected:
            lake.write("t", Query("SELECT md5('1') AS k, 'b' AS p"), mode="append")
        assert narrowed["some files"]
        names = side_files.names(lake._database)
        assert names
        assert all(side_files.read(lake._database, name) for name in names)

        (result,) = rejected.value.report
        assert rows(lake, f"SELECT count(*) > 0 FROM '{result.failures_path}'") == [(True,)]
        (kept,) = lake.rejections()
        lake.resend(kept.id, fix={"k": "'new'"})
        lake.report(tmp_path / "report.html")
        assert lake.verify().status == "verified"

        done = lake.upkeep(**AT_ONCE)
        assert (done.old_files_deleted, done.rejections_expired, done.notes) == (2, 1, ())
        assert listed(lake, store["keep_rejected"]) == set()
        in_use = rows(lake, "SELECT data_file FROM ducklake_list_files('lake', 't')")
        assert listed(lake, f"{store['data_path']}main/") == {path for (path,) in in_use}
        assert rows(lake, "SELECT count(DISTINCT k) FROM t") == [(41,)]
        assert "hush" not in repr([caplog.text, stamp(lake), lake, kept])
    assert "hush" not in (tmp_path / "report.html").read_text()
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []

    with pytest.raises(LakeUnavailable, match="another lake's files"):
        Lake(**store | {"catalog": f"sqlite:{tmp_path}/second.sqlite"})


@pytest.fixture
def far_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-13")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("far_east")
@pytest.mark.parametrize("store", ["gs", "az"], indirect=True)
def test_upkeep_spares_a_young_orphan_and_stops_at_a_lost_file(store):
    folder, now = store["data_path"], datetime.now(UTC)
    with Lake(**store) as lake:
        lake.write("t", table(id=[1]))
        (live,) = listed(lake, folder)
        outside(lake, f"COPY t TO '{folder}main/t/ducklake-orphan.parquet'")
        for minutes, n_orphans in ((-5, 0), (5, 1)):
            limit = now + timedelta(minutes=minutes)
            assert len(delete_files(lake._database, limit, limit).orphans) == n_orphans
        assert listed(lake, folder) == {live}

        with lake._database.session() as session:
            cleanup.delete_files(session, [live], (), are_relative=False)
        with pytest.raises(LakeUnavailable, match="1 of the lake's files are missing"):
            lake.upkeep()
        assert [each.verdict for each in lake.verify().problems] == ["damaged"]


@pytest.mark.parametrize(
    ("store", "spelling"),
    [
        ("s3", "s3a://{}a%2Fb c[1]//"),
        ("gs", "gcs://{}a%20b"),
        ("az", f"azure://{servers.ACCOUNT}.blob.localhost/{{}}a%20b//"),
    ],
    indirect=["store"],
)
def test_a_data_path_may_be_spelled_in_any_way(store, spelling, tmp_path):
    folder = spelling.format(store["data_path"].partition("://")[2])
    store["data_path"], later = folder, datetime.now(UTC) + timedelta(minutes=5)
    Lake(**store).write("t", table(p=["%41+?#*"]), partition_by=["p"])
    with Lake(**store) as lake:
        outside(lake, f"COPY t TO '{folder.rstrip('/')}/main/t/ducklake-orphan.parquet'")
        for orphans in ({"main/t/ducklake-orphan.parquet"}, set()):
            assert delete_files(lake._database, later, later).orphans == orphans
        assert rows(lake, "FROM t") == [("%41+?#*",)]
    with pytest.raises(LakeUnavailable, match="another lake's files"):
        Lake(**store | {"catalog": f"sqlite:{tmp_path}/second.sqlite"})


@pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
def test_a_folder_for_rejections_may_end_in_several_slashes(store):
    doubled = {name: f"{store[name]}/" for name in ("keep_rejected", "keep_failures")}
    with Lake(**store | doubled) as lake, pytest.raises(ChecksFailed) as rejected:
        lake.write("t", table(id=[1, 1]), checks=[rules.unique("id")])
    assert rejected.value.report["t__id__unique"].failures_path
    for options in (store, store | doubled):
        assert [each.id for each in Lake(**options).rejections()] == [rejected.value.rejection_id]


@pytest.mark.parametrize("store", ["az"], indirect=True)
def test_a_record_that_azure_has_only_begun_is_not_listed(store, azure_server):
    folder = store["keep_rejected"].removeprefix("az://")
    assert azure_server.put(f"{folder}20260101T000000000000Z-abcd/rejection.json")
    with Lake(**store) as lake:
        assert lake.rejections() == []


@pytest.mark.parametrize("store", ["gs", "az"], indirect=True)
def test_a_wrong_key_is_an_outage_that_shows_no_secret(store):
    Lake(**store).write("t", table(id=[1]))
    text = json.dumps(store["secrets"]).replace(servers.SECRET, "wrong-hush")
    wrong = json.loads(text.replace(servers.ACCOUNT_KEY, "hush" * 3))
    with Lake(**store | {"secrets": wrong}) as lake:
        for attempt in (lambda: lake.write("t", table(id=[2]), mode="append"), lake.upkeep):
            with pytest.raises(LakeUnavailable, match=r"403|Authorization") as refused:
                attempt()
            assert "hush" not in everything_said(refused.value)


@pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
def test_the_command_takes_secrets_and_finds_the_store_in_the_catalog(store, monkeypatch, capsys):
    Lake(**store).write("t", table(id=[1]), checks=[rules.unique("id")])
    monkeypatch.setenv("LAKECHECKS_SECRETS", json.dumps(store["secrets"]))
    monkeypatch.setenv("LAKECHECKS_EXTENSIONS", "json,tpch")
    assert main(["verify", "--catalog", store["catalog"]]) == 0
    monkeypatch.setenv("LAKECHECKS_SECRETS", "{hush")
    assert main(["verify", "--catalog", store["catalog"]]) == 2
    said = "".join(capsys.readouterr())
    assert ("is not JSON" in said, "hush" in said) == (True, False)


def test_azure_takes_its_connection_string_as_a_setting_too(azure_server, tmp_path):
    text = azure_server.secret()["connection_string"]
    options = {"settings": {"azure_storage_connection_string": text}}
    options["catalog"] = f"sqlite:{tmp_path}/catalog.sqlite"
    Lake(**options, data_path=azure_server.new_data_path()).write("t", table(id=[1]))
    assert rows(Lake(**options), "FROM t") == [(1,)]


@pytest.fixture
def on_minio(s3_server, tmp_path):
    def lake(**finding):
        s3 = replace(s3_server.credentials, key_id=None, secret=None, **finding)
        return Lake(catalog=f"sqlite:{tmp_path}/catalog.sqlite", data_path=folder, s3=s3)

    folder = s3_server.new_data_path()
    return lake


def test_the_chain_finds_keys_in_the_environment(on_minio, monkeypatch):
    with pytest.raises(LakeUnavailable, match="Credential Chain: 'env;config'"):
        on_minio(chain="env;config")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET)
    for chain in ("env;config", "default"):
        with on_minio(chain=chain) as lake:
            lake.write("t", table(id=[1]), mode="append")
    assert rows(on_minio(chain="env"), "FROM t") == [(1,), (1,)]


@pytest.mark.parametrize("renewed", ["after a refusal", "between transactions"])
def test_a_profile_is_read_again(on_minio, tmp_path, monkeypatch, renewed):
    def issue(secret):
        keys = f"aws_access_key_id = {servers.KEY_ID}\naws_secret_access_key = {secret}\n"
        (tmp_path / "credentials").write_text(f"[loader]\n{keys}")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    issue("expired-hush")
    with on_minio(profile="loader") as lake:
        if renewed == "after a refusal":
            with lake.transaction() as tx:
                issue(servers.SECRET)
                tx.write("t", table(id=[1]))
        else:
            outside(lake, "SET GLOBAL httpfs_enable_credential_refresh = false")
            issue(servers.SECRET)
            with pytest.raises(LakeUnavailable, match="403"):
                lake.write("t", table(id=[1]))
            monkeypatch.setattr(secrets, "_SECONDS_BETWEEN_RENEWALS", 0)
            lake.write("t", table(id=[1]))
        assert rows(lake, "FROM t") == [(1,)]
