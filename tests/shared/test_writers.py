import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from dagster_lakechecks import (
    ChecksFailed,
    CommitConflict,
    Lake,
    LockTimeout,
    Query,
    rules,
)
from dagster_lakechecks.catalog import committing, locks
from dagster_lakechecks.gate import gate
from tests.support import outside, rows, stamp, table

every_lock = pytest.mark.parametrize(
    ("backend", "locking"), [("sqlite", "lake"), ("postgres", "lake"), ("postgres", "table")]
)
table_locks = pytest.mark.parametrize(("backend", "locking"), [("postgres", "table")])


@pytest.fixture
def race(after_checks):
    """Start `second` when `first` has passed its checks, and give the outcome of `second`."""

    def run(first, second, patience=0.3):
        started = []

        def start_second():
            started.append(pool.submit(second))
            wait(started, patience)

        with ThreadPoolExecutor() as pool:
            after_checks.append(start_second)
            first()
            return started[0].exception() or started[0].result()

    return run


def order(shop, id_, customer):
    return lambda: shop.write("orders", table(id=[id_], customer=[customer]), mode="append")


def delete_customer(shop, id_):
    return lambda: shop.write("customers", table(id=[0])[:0], partition={"id": id_}, scope="table")


@every_lock
@pytest.mark.e2e
def test_gated_writers_see_each_others_keys_parents_and_rules(shop, race):
    def failures(outcome):
        assert isinstance(outcome, ChecksFailed)
        return [result.name for result in outcome.report.failures]

    assert failures(race(order(shop, 2, 1), order(shop, 2, 1))) == ["orders__id__unique"]

    def replace_slice():
        return shop.write("orders", table(id=[3], customer=[1]), partition={"id": 3})

    assert race(replace_slice, replace_slice).changed

    parent = ["orders__customer__relationships"]
    assert failures(race(delete_customer(shop, 2), order(shop, 4, 2))) == parent
    shop.write("customers", table(id=[3]), mode="append")
    assert failures(race(order(shop, 4, 3), delete_customer(shop, 3))) == parent

    def add_rule(name, limit):
        return lambda: shop.add_checks("orders", rules.expression(name, f"id < {limit}"))

    assert failures(race(add_rule("small", 10), order(shop, 10, 1))) == ["small"]
    assert race(order(shop, 9, 1), add_rule("smaller", 9)).report["smaller"].n_fail == 1
    assert rows(shop, "SELECT list(id ORDER BY id) FROM orders") == [([1, 2, 3, 4, 9],)]


@every_lock
def test_a_load_is_checked_again_after_an_ungated_commit(shop, after_checks, caplog):
    caplog.set_level(logging.DEBUG)
    stream = table(id=[987654, 987655], customer=[1, 1]).to_reader(1)
    after_checks.append(lambda: outside(shop, "INSERT INTO orders VALUES (2, 1)"))
    commit = shop.write("orders", stream, mode="append")
    assert stamp(shop)["lakechecks"]["base_snapshot"] == commit.snapshot_id - 1
    assert rows(shop, "SELECT list(id ORDER BY id) FROM orders") == [([1, 2, 987654, 987655],)]
    assert "again" in caplog.text
    assert "98765" not in caplog.text

    after_checks.append(lambda: outside(shop, "DELETE FROM customers WHERE id = 2"))
    with pytest.raises(ChecksFailed, match="relationships"):
        order(shop, 3, 2)()

    view = "CREATE VIEW checks.late AS FROM main.orders WHERE id = 3"
    after_checks.append(lambda: outside(shop, view))
    with pytest.raises(ChecksFailed, match="late"):
        order(shop, 3, 1)()

    after_checks.append(lambda: outside(shop, "INSERT INTO orders VALUES (5, 1)"))
    with pytest.raises(CommitConflict) as conflict, shop.transaction() as tx:
        tx.write("orders", table(id=[987656], customer=[1]), mode="append")
    assert "98765" not in f"{conflict.value} {conflict.value.__context__}"


@pytest.mark.parametrize("backend", ["postgres"])
def test_a_commit_that_was_expired_meanwhile_still_conflicts(shop, after_checks):
    def commit_twice_and_expire():
        outside(shop, "DELETE FROM customers WHERE id = 2; INSERT INTO logs VALUES (2)")
        outside(shop, "SELECT snapshot_id FROM ducklake_expire_snapshots('lake', versions => [2])")

    after_checks.append(commit_twice_and_expire)
    with pytest.raises(ChecksFailed, match="relationships"):
        order(shop, 2, 2)()


def test_conflicts_are_retried_a_bounded_number_of_times(shop, after_checks, monkeypatch):
    monkeypatch.setattr(gate, "MAX_ATTEMPTS", 2)
    after_checks += [lambda: outside(shop, "INSERT INTO logs VALUES (2)")] * 3
    with pytest.raises(CommitConflict, match="2 times in a row"):
        order(shop, 2, 1)()
    assert (len(after_checks), rows(shop, "SELECT count(*) FROM orders")) == (1, [(1,)])


@table_locks
def test_table_locks_let_unrelated_loads_and_ungated_writers_pass(shop, race, after_checks):
    log = race(order(shop, 2, 1), lambda: shop.write("logs", table(id=[2]), mode="append"), 60)
    assert log.snapshot_id == 2

    for write in (order(shop, 3, 1), lambda: shop.write("new", Query("FROM orders"))):
        after_checks[:] = [lambda: outside(shop, "INSERT INTO logs VALUES (3)")] * 2
        assert write().snapshot_id == stamp(shop)["lakechecks"]["base_snapshot"] + 2
        assert len(after_checks) == 1


@table_locks
def test_a_stamp_is_not_trusted_if_an_ungated_commit_slips_in_at_last(shop, monkeypatch):
    commit = committing.commit

    def slip_in(*arguments):
        outside(shop, "INSERT INTO orders VALUES (2, 1)")
        return commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(committing, "commit", slip_in)
        order(shop, 2, 1)()
    with pytest.raises(ChecksFailed) as rejected:
        order(shop, 3, 1)()
    result = rejected.value.report["orders__id__unique"]
    assert (result.n_fail, result.method) == (1, "full")


@every_lock
@pytest.mark.e2e
def test_a_wait_is_bounded_and_logged_and_names_the_holder(
    shop, lake_options, locking, race, caplog, monkeypatch
):
    monkeypatch.setattr(locks, "SECONDS_BETWEEN_NOTICES", 0.05)
    with Lake(**lake_options, locking=locking, lock_timeout=1) as impatient:
        refusal = race(order(shop, 2, 1), order(impatient, 3, 1), patience=60)
    assert isinstance(refusal, LockTimeout)
    for text in (str(refusal), caplog.text):
        assert f"held by pid {os.getpid()} on " in text
        assert ": load orders" in text

    assert order(shop, 3, 1)().changed  # the writer that gave up holds nothing


@table_locks
def test_a_writer_keeps_its_place_in_the_queue(shop, postgres, postgres_server, monkeypatch):
    monkeypatch.setattr(locks, "SECONDS_BETWEEN_NOTICES", 0.02)
    served = []

    def hold(name, claim):
        with shop._database.new_lock().hold(name, claim):
            served.append(name)

    def wait_until_queued(count):
        query = (
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = "
            f"'{postgres.database}' AND query LIKE '%lock_timeout = 0%'"
        )
        deadline = time.monotonic() + 60
        while postgres_server.sql(query) != [str(count)]:
            assert time.monotonic() < deadline

    shared = locks.Claim(frozenset(), frozenset())
    with ThreadPoolExecutor() as pool, shop._database.new_lock().hold("a long load", shared):
        pool.submit(hold, "the whole lake", None)
        wait_until_queued(1)
        pool.submit(hold, "a later load", shared)
        wait_until_queued(2)
        time.sleep(0.2)
        assert served == []
    assert served == ["the whole lake", "a later load"]


def test_a_query_whose_files_upkeep_deleted_is_read_again(shop, monkeypatch):
    stage, failed = gate.staged, threading.Event()

    def lose_a_file_once(opened, write, **_):
        if not failed.is_set():
            failed.set()
            write = gate.Write(write.table, Query("FROM 'deleted.parquet'"), write.options)
        return stage(opened, write)

    monkeypatch.setattr(gate, "staged", lose_a_file_once)
    shop.write("copy", Query("FROM orders"))
    assert rows(shop, "FROM copy") == [(1, 1)]
