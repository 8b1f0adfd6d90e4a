import signal
import time

import pytest

from dagster_lakechecks import ChecksFailed, Lake, LakeUnavailable
from tests.shared.processes import Script
from tests.support import latest_snapshot, outside, rows, table

ENDLESS = (
    "CREATE VIEW checks.endless AS SELECT id FROM main.logs, range(1000000000000) numbers (n) "
    "WHERE id = 2 AND hash(n + id) = 0"
)


def assert_unchanged_and_usable(shop):
    assert rows(shop, "FROM logs") == [(1,)]
    latest = latest_snapshot(shop)
    assert shop.write("customers", table(id=[3]), mode="append").snapshot_id == latest + 1


@pytest.mark.e2e
@pytest.mark.every_catalog
def test_a_killed_holder_frees_the_lock_and_leaves_nothing(shop, lake_options):
    code = """
        with Lake(**options).transaction() as tx:
            tx.write("logs", table(id=[2]), mode="append")
            wait()
    """
    with Script(code, lake_options) as script:
        script.reach_wait()
        script.kill()
    assert_unchanged_and_usable(shop)


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("sent", "raised"), [(signal.SIGINT, "KeyboardInterrupt"), (signal.SIGTERM, "SystemExit")]
)
def test_a_run_cancelled_in_a_check_rolls_back_and_lets_go(shop, lake_options, sent, raised):
    outside(shop, ENDLESS)
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            with Lake(**options).transaction() as tx:
                tx.write("logs", table(id=[2]), mode="append")
                wait()
        except BaseException as error:
            print(type(error).__name__, flush=True)
        wait()
    """
    with Script(code, lake_options) as script:
        script.reach_wait()
        script.go_on()
        time.sleep(1)
        script.process.send_signal(sent)
        assert script.said() == raised
        outside(shop, "DROP VIEW checks.endless")
        assert_unchanged_and_usable(shop)


@pytest.mark.every_catalog
def test_a_check_past_its_time_limit_rejects_the_load(shop, lake_options):
    outside(shop, ENDLESS)
    with (
        Lake(**lake_options, check_timeout=0.5) as hasty,
        pytest.raises(ChecksFailed, match=r"endless.*time limit of 0\.5 s"),
    ):
        hasty.write("logs", table(id=[2]), mode="append")
    outside(shop, "DROP VIEW checks.endless")
    assert_unchanged_and_usable(shop)


@pytest.mark.e2e
def test_a_full_disk_writes_nothing(shop, lake_options):
    # The first load's data file does not fit. The second's does, and its commit does not.
    code = """
        import resource
        lake = Lake(**options)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, resource.RLIM_INFINITY))
        for ids in (range(2, 100_000), [2]):
            try:
                lake.write("logs", table(id=ids), mode="append", message="long " * 20_000)
            except LakeUnavailable as error:
                print(error, flush=True)
    """
    with Script(code, lake_options) as script:
        assert "Could not load logs: IO Error: Could not write file" in script.said()
        assert "The commit failed, and nothing was written" in script.said()
    assert_unchanged_and_usable(shop)


@pytest.mark.parametrize("backend", ["postgres"])
def test_a_lost_lock_or_connection_writes_nothing(shop, postgres, postgres_server, after_checks):
    def disconnect(whom="true"):
        postgres_server.sql(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            f"WHERE datname = '{postgres.database}' AND {whom}"
        )

    def lose_the_connection(and_write_on):
        with shop.transaction() as tx:
            tx.write("logs", table(id=[2]), mode="append")
            tx.write("customers", table(id=[9]), mode="append")
            disconnect()
            if and_write_on:
                tx.sql("DELETE FROM orders")

    after_checks.append(lambda: disconnect("application_name LIKE 'pid %'"))
    with pytest.raises(LakeUnavailable, match="held the lake's lock was lost"):
        shop.write("logs", table(id=[2]), mode="append")
    for and_write_on in (True, False):
        with pytest.raises(LakeUnavailable, match="connection"):
            lose_the_connection(and_write_on)
    assert_unchanged_and_usable(shop)
