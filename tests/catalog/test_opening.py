import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from dagster_lakechecks import (
    S3,
    ConfigError,
    Lake,
    LakeNotFound,
    LakeResource,
    LakeUnavailable,
    LockTimeout,
    Postgres,
    Query,
    QueryFailed,
)
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.secrets import redact
from dagster_lakechecks.gate.gate import LakeOptions
from tests.shared.processes import Script
from tests.support import everything_said, rows, stamp, table


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "exactly one"),
        ({"path": ""}, "empty"),
        ({"path": "s3://bucket/lake"}, "local folder"),
        ({"path": "lake", "locking": "table"}, "needs a PostgreSQL"),
        ({"path": "lake", "lock_timeout": "soon"}, "lock_timeout"),
        ({"path": "lake", "s3": {"secret": "hush"}}, "s3 must be of type S3"),
        ({"path": "lake", "secrets": {"a": "hush"}}, "must be of type Mapping"),
        ({"path": "lake", "secrets": {"a": {"key_id": "hush"}}}, "needs a type"),
        ({"path": "lake", "secrets": {"a": {"type": "s3", "secret 'hush'": ""}}}, "invalid name"),
        ({"path": "lake", "secrets": {"a": {"type": "s3"}, "A": {"type": "r2"}}}, "only in case"),
        ({"path": "lake", "secrets": {"lakechecks_catalog": {"type": "s3"}}}, "another name"),
        ({"path": "lake", "extensions": "azure"}, "Give a list"),
        ({"path": "lake", "extensions": ["../hush"]}, "no paths"),
        ({"path": "lake", "keep_rejected": "az://c/kept?sv=1&sig=hush"}, "holds a credential"),
        ({"catalog": "sqlite:c", "data_path": "s3:///"}, "names no bucket"),
        ({"catalog": "mysql:password=hush"}, "no lock"),
        ({"catalog": "dbname=lake password=hush"}, "Put 'postgres:' before it"),
        ({"catalog": "postgresql+psycopg://me:hush@db/lake"}, "not PostgreSQL's"),
    ],
)
def test_wrong_options_are_refused_without_showing_a_secret(options, advice):
    with pytest.raises(ConfigError, match=advice) as refused:
        LakeOptions(**options)
    assert "hush" not in everything_said(refused.value)


def test_typed_options_check_themselves_and_hide_their_secrets():
    postgres = Postgres(host="db", database="lake", user="me", password="hush")
    s3 = S3(key_id="hush", secret="hush", session_token="hush")
    config = LakeConfig(catalog=postgres, s3=s3, settings={"http_proxy_password": "hush"})
    assert "hush" not in f"{config} {config!r} {postgres} {s3}"
    with pytest.raises(ConfigError, match="port must be of type int"):
        replace(postgres, port="5432")
    with pytest.raises(ConfigError, match="sslmode"):
        replace(postgres, sslmode="require host=elsewhere")
    with pytest.raises(ConfigError, match="together"):
        S3(key_id="hush")
    with pytest.raises(ConfigError, match="either keys"):
        replace(s3, chain="env")


@pytest.mark.parametrize("name", ["sslpassword", "oauth_client_secret", "scram_client_key"])
@pytest.mark.parametrize(
    "form",
    [
        "postgres:dbname=a {}=hush",
        "postgres:{} = 'a hush' dbname=a",
        r"postgres:{}=a\ hush",
        "postgresql:///a?{}=hush",
    ],
)
def test_each_secret_of_a_connection_string_is_hidden(form, name):
    catalog = form.format(name)
    assert "hush" not in repr(LakeResource(catalog=catalog))
    said = redact(f"Failed: {catalog.partition(':')[2]}", LakeConfig(catalog="postgres:dbname=b"))
    assert ("hush" in said, name in said) == (False, True)


def test_secrets_reach_duckdb_as_given_and_no_message(tmp_path):
    headers = {"X-Pass": "it's hush"}
    web = {"TYPE": "http", "scope": ["http://a", "http://b"], "extra_http_headers": headers}
    settings = {"azure_storage_connection_string": "AccountName=a;AccountKey=hush-1"}
    with Lake(path=tmp_path, secrets={'the "web"': web}, settings=settings) as lake:
        ((name, scope, text),) = rows(
            lake, "SELECT name, scope, secret_string FROM duckdb_secrets()"
        )
        assert (name, scope, "X-Pass=" in text) == ('the "web"', web["scope"], True)
        with pytest.raises(QueryFailed, match=r"\*\*\*, \*\*\*, f\?sv=1&sig=\*\*\*&a") as failed:
            lake.write("t", Query("SELECT error(?)", ["it's hush, hush-1, f?sv=1&sig=hush-2&a"]))
    assert "hush" not in everything_said(failed.value)
    with pytest.raises(LakeUnavailable, match=r"secret 'a'.*Unknown parameter 'tokn'") as refused:
        Lake(path=tmp_path, secrets={"a": {"type": "http", "tokn": "hush"}})
    assert "hush" not in everything_said(refused.value)


def test_a_short_value_of_a_secret_leaves_other_words_whole(tmp_path):
    secret = {"type": "postgres", "connect_timeout": 1, "password": "pw"}
    with (
        Lake(path=tmp_path, secrets={"a": secret}) as lake,
        pytest.raises(QueryFailed, match=r"row 1012 went upward, \*\*\*"),
    ):
        lake.write("t", Query("SELECT error('row 1012 went upward, pw')"))


@pytest.mark.parametrize(
    "form",
    [
        "typed",
        "postgres:host={host} port={port} user={user} password='hush \\' hush'",
        "postgres:host={host} port={port} user={user} password=hush hush",
        "postgresql://{user}:hush%20hush@{host}:{port}/{database}",
        "postgresql://{user}:hush%hush@{host}:{port}/{database}",
    ],
)
def test_a_refused_password_is_in_no_error(postgres, tmp_path, form):
    typed = replace(postgres, password="hush ' \\ hush")
    with pytest.raises(LakeUnavailable, match=r"authentication failed|malformed") as refused:
        Lake(
            catalog=typed if form == "typed" else form.format(**vars(postgres)), data_path=tmp_path
        )
    assert "hush" not in everything_said(refused.value)


@pytest.mark.parametrize("backend", ["postgres+s3"])
def test_no_secret_reaches_a_log_an_error_or_the_catalog(lake, lake_options, caplog):
    caplog.set_level(logging.DEBUG)
    lake.write("t", table(id=[1]))
    wrong = replace(lake_options["s3"], secret="wrong-hush")
    with (
        Lake(**{**lake_options, "s3": wrong}) as denied,
        pytest.raises(LakeUnavailable, match="403") as refused,
    ):
        denied.write("t", table(id=[2]), mode="append")

    stored = rows(lake, f"FROM {lake._database.metadata.table('ducklake_metadata')}")
    said = [caplog.text, everything_said(refused.value), lake, stamp(lake), stored]
    assert "hush" not in repr(said)
    assert rows(lake, "FROM t") == [(1,)]


def test_one_database_holds_many_lakes_in_schemas_that_are_made_on_demand(postgres, tmp_path):
    url = "postgresql://{user}:{password}@{host}:{port}/{database}".format(**vars(postgres))
    # PostgreSQL looks in a schema named for the user before it looks in public.
    own = replace(postgres, schema=postgres.user)
    with pytest.raises(LakeNotFound, match="no lake"):
        Lake(catalog=own, read_only=True)
    with pytest.raises(LakeNotFound, match="Give data_path"):
        Lake(catalog=own)

    first = Lake(catalog=own, data_path=tmp_path / "a")
    second = Lake(catalog=url, data_path=tmp_path / "b", lock_timeout=1)
    third = Lake(catalog=replace(postgres, schema="Our Lake"), data_path=tmp_path / "c")
    with first.transaction() as tx:
        tx.write("t", table(id=[1]))
        assert second.write("t", table(id=[2])).snapshot_id == 1
        assert third.write("t", table(id=[3])).snapshot_id == 1
    assert [rows(lake, "FROM t") for lake in (first, second, third)] == [[(1,)], [(2,)], [(3,)]]
    assert rows(Lake(catalog=postgres), "FROM t") == [(2,)]


def test_what_is_no_lake_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, though long enough for one " * 9)
    (tmp_path / "orphaned" / "data" / "main").mkdir(parents=True)
    with closing(sqlite3.connect(tmp_path / "app.sqlite")) as other:
        other.execute("CREATE TABLE users (name)")
    before = (tmp_path / "app.sqlite").read_bytes()

    for options, cause in [
        ({"path": tmp_path / "notes.txt"}, "is a file"),
        ({"path": tmp_path / "orphaned"}, "no catalog.sqlite"),
        ({"path": tmp_path / "typo", "read_only": True}, "no lake at"),
        ({"catalog": f"sqlite:{tmp_path}/notes.txt"}, "not a database"),
        ({"catalog": f"sqlite:{tmp_path}/app.sqlite"}, "no DuckLake catalog"),
    ]:
        with pytest.raises(LakeUnavailable, match=cause):
            Lake(**options)
    assert not (tmp_path / "typo").exists()
    assert (tmp_path / "app.sqlite").read_bytes() == before


@pytest.mark.usefixtures("stock_duckdb")
def test_a_load_passes_with_the_signatures_of_the_extensions_checked(lake):
    assert rows(lake, "SELECT current_setting('allow_unsigned_extensions')") == [(False,)]
    loaded = rows(lake, "SELECT extension_name FROM duckdb_extensions() WHERE loaded")
    assert {("ducklake",), ("sqlite_scanner",)} <= set(loaded)
    lake.write("t", table(id=[1]))
    assert rows(lake, "FROM t") == [(1,)]


@pytest.mark.usefixtures("stock_duckdb")
def test_settings_and_attach_options_pass_through(tmp_path):
    with Lake(path=tmp_path, settings={"threads": 1}, attach_options={"ENCRYPTED": False}) as lake:
        assert rows(lake, "SELECT current_setting('threads')") == [(1,)]
    with pytest.raises(ConfigError, match="'thread_count'"):
        Lake(path=tmp_path, settings={"thread_count": 1})
    with pytest.raises(LakeUnavailable, match=r"(?i)no_such"):
        Lake(path=tmp_path, attach_options={"NO_SUCH": 1})


def test_a_change_of_directory_moves_neither_the_lake_nor_its_lock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Lake(path="lake") as lake:
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        lake.write("t", table(id=[1]))
        assert lake.sql("FROM t", snapshot=1).fetchall() == [(1,)]
    assert not any((tmp_path / "elsewhere").iterdir())


@pytest.mark.e2e
@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres"])
def test_processes_that_race_to_create_a_lake_all_load(lake_options):
    code = "wait(); Lake(**options).write('t', table(id=[1]), mode='append')"
    with Script.together(3, code, lake_options) as scripts:
        assert [script.finish() for script in scripts] == [0, 0, 0]
    with Lake(**lake_options) as lake:
        assert rows(lake, "SELECT count(*) FROM t") == [(3,)]


@pytest.mark.parametrize("backend", ["duckdb"])
def test_the_lakes_of_one_process_share_a_duckdb_file(lake_options):
    def load(number):
        with Lake(**lake_options) as lake:
            lake.write("t", table(id=[number]), mode="append")

    with ThreadPoolExecutor() as pool:
        list(pool.map(load, range(4)))
    with Lake(**lake_options, read_only=True) as reader:
        load(4)
        assert rows(reader, "SELECT count(*) FROM t") == [(5,)]
        with pytest.raises(ConfigError, match="same alias"):
            Lake(**lake_options, alias="other")


def test_a_shared_duckdb_file_never_stands_in_for_another_lake(tmp_path):
    def lake(schema, folder, **options):
        options["metadata_schema"] = schema
        return Lake(catalog=f"{tmp_path}/c.db", data_path=tmp_path / folder, attach_options=options)

    for name in "ab":
        with lake(name, name) as each:
            each.write("t", table(id=[name]))
    with lake("a", "a"), lake("a", "a") as same:
        with pytest.raises(ConfigError, match="same METADATA_SCHEMA"):
            lake("b", "b")
        with pytest.raises(ConfigError, match="same data_path"):
            lake("a", "b")
        with pytest.raises(ConfigError, match="same SNAPSHOT_VERSION"):
            lake("a", "a", snapshot_version=0)
        assert rows(same, "FROM t") == [("a",)]
    assert rows(lake("b", "b"), "FROM t") == [("b",)]


@pytest.mark.e2e
@pytest.mark.parametrize("backend", ["duckdb"])
def test_a_duckdb_file_is_waited_for_and_free_once_closed(lake_options):
    code = """
        lake = Lake(**options)
        lake.write("t", table(id=[1]), checks=[rules.unique("id")])
        try:
            lake.write("t", table(id=[1]), mode="append")
        except ChecksFailed:
            wait()
        lake.close()
        wait()
    """
    with Script(code, lake_options) as script:
        script.reach_wait()
        with pytest.raises(LockTimeout, match=f"PID {script.pid}"):
            Lake(**lake_options, lock_timeout=0.1)
        script.go_on()
        with Lake(**lake_options, lock_timeout=20) as lake:
            assert rows(lake, "FROM t") == [(1,)]
