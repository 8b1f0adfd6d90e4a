"""PostgreSQL as it is rented: with time limits, and behind PgBouncer in transaction mode."""

import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import dagster as dg
import duckdb
import pytest

from dagster_lakechecks import (
    ConfigError,
    Lake,
    LakeResource,
    LakeUnavailable,
    LockTimeout,
    Postgres,
    rules,
)
from dagster_lakechecks.catalog import undo
from dagster_lakechecks.orchestration.config import as_run_config, lake_options
from tests import servers
from tests.support import rows, table

FORMS = {
    "typed": lambda catalog: catalog,
    "keywords": lambda catalog: (
        "postgres:host={host} port={port} dbname={database} user={user} password={password}"
    ).format(**vars(catalog)),
    "url": lambda catalog: (
        "postgresql://{user}:{password}@{host}:{port}/{database}?sslmode=disable"
    ).format(**vars(catalog)),
}


@contextmanager
def running_pgbouncer(server, to_server="", **settings):
    hint = "Install PgBouncer: `sudo apt-get install pgbouncer`."
    program = servers._find("pgbouncer", ["/usr/sbin"], hint)
    account = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="lakechecks-pgbouncer-") as name:
        folder, pooler = Path(name), replace(server, port=servers.free_port())
        folder.chmod(0o755)
        settings = {
            "listen_addr": servers.HOST,
            "listen_port": pooler.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            "pool_mode": "transaction",
            "default_pool_size": 6,
            **settings,
        }
        route = f"* = host={servers.HOST} port={server.port} {to_server}"
        lines = ["[databases]", route, "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        (folder / "ini").write_text("\n".join(lines))
        (folder / "users").write_text(f'"{servers.USER}" "{servers.PASSWORD}"\n')
        with servers._serving([program, "ini"], folder, lambda: pooler.sql("SELECT 1"), **account):
            yield pooler


@pytest.fixture
def pooled(postgres_server, postgres):
    """Starts PgBouncer with some settings, and gives the catalog behind it."""
    with ExitStack() as stack:

        def start(**settings):
            try:
                pooler = stack.enter_context(running_pgbouncer(postgres_server, **settings))
            except servers.MissingServer as missing:
                pytest.skip(str(missing))
            return replace(postgres, port=pooler.port)

        yield start


@pytest.fixture
def limit(postgres_server, postgres):
    """Gives the database each of these time limits that the server knows."""

    def set_all(milliseconds, *names):
        for name in set(names) & set(postgres_server.sql("SELECT name FROM pg_settings")):
            postgres_server.sql(f"ALTER DATABASE {postgres.database} SET {name} = {milliseconds}")

    return set_all


def setting(lake, name):
    query = f"SELECT current_setting('{name}') AS value"
    return lake._database.metadata.read(query)[0][0]


@pytest.mark.parametrize("form", FORMS)
def test_transactions_outlast_the_servers_time_limits(postgres, limit, tmp_path, caplog, form):
    Lake(catalog=postgres, data_path=tmp_path).close()
    limit(
        1000, "idle_in_transaction_session_timeout", "transaction_timeout", "idle_session_timeout"
    )
    with Lake(catalog=FORMS[form](postgres)) as lake:
        with lake.transaction() as tx:
            tx.write("t", table(id=[1]), checks=[rules.unique("id")])
            with lake._database.at(0).session() as past:
                past.begin()
                time.sleep(1.3)
                assert past.execute("FROM lake.snapshots()")
        assert rows(lake, "FROM t") == [(1,)]
    assert not caplog.text


@pytest.mark.parametrize("settings", [{}, {"ignore_startup_parameters": "options"}])
def test_a_limit_that_a_pooler_keeps_is_named_and_spares_the_lock(
    postgres, pooled, limit, tmp_path, caplog, settings
):
    Lake(catalog=postgres, data_path=tmp_path).write("t", table(id=[1]))
    limit(1000, "idle_in_transaction_session_timeout", "transaction_timeout")
    with Lake(catalog=pooled(default_pool_size=1, **settings)) as lake:
        assert "ALTER ROLE … SET idle_in_transaction_session_timeout=0" in caplog.text
        with (lock := lake._database.new_lock()).hold("wait"):
            time.sleep(1.3)
            lock.confirm()
        assert setting(lake, "idle_in_transaction_session_timeout") == "1s"


@pytest.mark.parametrize(("locking", "form"), [("lake", "url"), ("table", "typed")])
def test_more_writers_than_the_pool_has_connections_all_land(pooled, tmp_path, locking, form):
    catalog, together = FORMS[form](pooled(query_wait_timeout=20)), threading.Barrier(8)

    def load(n):
        together.wait(120)
        with Lake(catalog=catalog, data_path=tmp_path, locking=locking) as lake:
            for id_ in (1, 2):  # the second takes only its table's lock
                together.wait(120)
                lake.write(f"t{n}", table(id=[id_]), mode="append", checks=[rules.unique("id")])
            return rows(lake, f"SELECT count(*) FROM t{n}")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(load, range(8))) == [[(2,)]] * 8


def test_writers_exclude_each_other_through_a_pooler_and_past_it(postgres, pooled, tmp_path):
    lakes = [Lake(catalog=c, data_path=tmp_path, lock_timeout=0.3) for c in (postgres, pooled())]
    for holder, waiter in (lakes, reversed(lakes)):
        with ThreadPoolExecutor() as pool, holder._database.new_lock().hold("a long load"):
            for load in [pool.submit(waiter.write, "t", table(id=[1])) for _ in range(3)]:
                with pytest.raises(LockTimeout, match=r"held by pid .*: a long load"):
                    load.result()
    assert [lake.write("t", table(id=[1])).snapshot_id for lake in lakes] == [1, 2]


def test_a_pooler_that_gives_the_server_a_name_of_its_own_is_noticed(postgres, pooled, tmp_path):
    named = replace(postgres, parameters={"application_name": "Zoë's " + "load" * 20})
    cases = {pooled(to_server="application_name=pooler"): True, named: False}
    cases |= {form(postgres): False for form in FORMS.values()}
    cases[f"{FORMS['url'](postgres)}&application_name=a%20b"] = False
    for catalog, is_pooled in cases.items():
        lake = Lake(catalog=catalog, data_path=tmp_path)
        with lake, (lock := lake._database.new_lock()).hold("wait"):
            assert lock._is_pooled == is_pooled


def test_a_connection_that_is_lost_in_a_transaction_does_not_end_the_process(
    postgres, postgres_server, tmp_path
):
    ours = f"pg_stat_activity WHERE datname = '{postgres.database}'"
    end = f"SELECT pg_terminate_backend(pid, 9000) FROM {ours}"
    with Lake(catalog=postgres, data_path=tmp_path) as lake:
        lake.write("t", table(id=[1]), checks=[rules.unique("id")])
        with lake._database.session() as session:
            session.begin()
            assert "t" in postgres_server.sql(end)
        with pytest.raises(duckdb.Error), undo.commits_paused(lake._database) as execute:
            execute("SELECT pg_terminate_backend(pg_backend_pid())")
        assert lake.run_checks()["t__id__unique"].ok


def test_a_pool_that_is_too_small_gets_an_error_with_the_size(postgres, pooled, tmp_path):
    direct = Lake(catalog=postgres, data_path=tmp_path)
    lake = Lake(catalog=pooled(default_pool_size=1, query_wait_timeout=1))
    with pytest.raises(LakeUnavailable, match="writers need 5 connections"):
        lake.write("t", table(id=[1]))
    assert direct.write("t", table(id=[1])).snapshot_id == 1


def test_parameters_reach_the_server_beside_our_own(postgres, postgres_server, tmp_path):
    postgres_server.sql(f"ALTER DATABASE {postgres.database} SET standard_conforming_strings = off")
    name = r"o'clock \ host=x"
    given = {"application_name": name, "options": r"-c my.own=it's\ so", "connect_timeout": 5}
    with Lake(catalog=replace(postgres, parameters=given), data_path=tmp_path) as lake:
        names = ("application_name", "my.own", "standard_conforming_strings")
        assert [setting(lake, each) for each in names] == [name, "it's so", "on"]
    for wrong in ({"connect_timeout": "soon"}, {"no_such": 1}):
        with pytest.raises(LakeUnavailable, match=next(iter(wrong))) as error:
            Lake(catalog=replace(postgres, parameters={"sslpassword": "hush", **wrong}))
        assert "hush" not in str(error.value)
    for text in (
        FORMS["keywords"](postgres)
        + r" options = '-c my.own=it\'s\\ so' application_name=options=",
        FORMS["keywords"](postgres) + r" options=-c\ my.own=it's\\\ so application_name='options='",
        FORMS["url"](postgres) + "&options=-c%20my.own%3Dit's%5C%20so&application_name=options%3D",
    ):
        with Lake(catalog=text) as lake:
            assert [setting(lake, each) for each in names] == ["options=", "it's so", "on"]
    with pytest.raises(ConfigError, match="SET standard_conforming_strings=on"):
        Lake(catalog=f"{FORMS['keywords'](postgres)} options=-cstandard_conforming_strings=off")


def test_parameters_are_checked_and_their_secrets_hidden(monkeypatch):
    place = {"host": servers.HOST, "database": "lake", "user": "loader"}
    for wrong, cause in (("dbname", r"Postgres\(database=…\)"), ("a=hush b", "a libpq name")):
        with pytest.raises(ConfigError, match=cause):
            Postgres(**place, parameters={wrong: "x"})

    monkeypatch.setenv("ROOT_CERT", "ca.pem")
    given = {"sslpassword": "hush", "sslrootcert": dg.EnvVar("ROOT_CERT"), "keepalives": 0}
    catalog = Postgres(**place, parameters=given)
    resource = LakeResource(catalog=catalog)
    assert "hush" not in f"{catalog!r} {resource!r} {as_run_config(resource.postgres)}"
    assert {lake_options(resource)["catalog"]} == {
        replace(catalog, parameters={**given, "sslrootcert": "ca.pem"})
    }
