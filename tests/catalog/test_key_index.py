"""The key index saves reading, and never decides a verdict."""

from datetime import timedelta

import duckdb
import pytest

from dagster_lakechecks import ChecksFailed, Lake, Query, rules
from dagster_lakechecks.catalog import key_segments, side_files
from dagster_lakechecks.checking.incremental.keys import _WIDEST_RANGE_FOR_EACH_KEY
from tests.plain import plain_client
from tests.support import indexing_everything, outside, rows, table

UNIQUE = rules.unique("k", name="once")


@pytest.fixture(autouse=True)
def narrowings(monkeypatch):
    return indexing_everything(monkeypatch)


def keys(first, end, v=0):
    return Query(f"SELECT md5(range::TEXT) AS k, range AS n, {v} AS v FROM range({first}, {end})")


def fill(lake, checks=(UNIQUE,)):
    for first in (0, 20, 40, 60):
        lake.write("t", keys(first, first + 20), mode="append", checks=checks)


def is_refused(lake, first):
    try:
        lake.write("t", keys(first, first + 2), mode="append", dry_run=True)
    except ChecksFailed as rejection:
        return rejection.report["once"].method == "incremental"
    return False


def cached(lake):
    return side_files.names(lake._gate.database)


@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres+s3"])
def test_new_keys_read_no_file_and_a_repeat_only_its_own(lake, lake_options, narrowings):
    fill(lake)
    with Lake(**lake_options) as other:
        narrowings.clear()
        assert not is_refused(other, 80)
        assert narrowings == {"no file": 1}
        assert is_refused(other, 25)
        assert narrowings["some files"] == 1
    assert cached(lake)
    lake.drop_checks("once")
    assert (lake.upkeep().cache_files_deleted > 0, cached(lake)) == (True, [])


def test_a_file_that_is_ruled_out_is_not_read(lake, tmp_path):
    fill(lake)
    assert not is_refused(lake, 80)
    for file in (tmp_path / "lake/data/main/t").iterdir():
        file.unlink()
    assert not is_refused(lake, 80)


@pytest.mark.parametrize(("parents", "is_asked"), [([79, 80, 81], False), ([1, 80, 81], True)])
def test_parents_that_lie_close_need_no_index(lake, monkeypatch, narrowings, parents, is_asked):
    monkeypatch.setattr(  # back to what is shipped
        "dagster_lakechecks.checking.incremental.keys._WIDEST_RANGE_FOR_EACH_KEY",
        _WIDEST_RANGE_FOR_EACH_KEY,
    )
    fill(lake, checks=())
    lake.write("child", table(n=[0]), checks=[rules.relationships("n", to="t", field="n")])
    narrowings.clear()
    with pytest.raises(ChecksFailed) as rejection:
        lake.write("child", table(n=parents), mode="append")
    (result,) = rejection.value.report
    assert (result.n_fail, result.method, bool(narrowings)) == (2, "incremental", is_asked)


@pytest.mark.e2e
@pytest.mark.parametrize("harm", ["deleted", "emptied", "cut", "zeroed", "swapped", "a folder"])
def test_a_damaged_index_costs_no_verdict(lake, lake_options, tmp_path, harm):
    fill(lake, [UNIQUE, rules.unique("n")])
    lake.write("t", keys(-9, -8), mode="append")
    lake.write("t", keys(-1, 0), mode="append")
    files = sorted((tmp_path / "lake/data" / side_files.FOLDER).glob("*/keys-*/*"))
    contents = [file.read_bytes() for file in files]
    for file, own, other in zip(files, contents, contents[::-1], strict=True):
        file.unlink()
        damaged = {"emptied": b"", "cut": own[8:], "zeroed": bytes(16) + own[16:], "swapped": other}
        if harm in damaged:
            file.write_bytes(damaged[harm])
        elif harm == "a folder":
            file.mkdir()
    with Lake(**lake_options) as cold:
        assert all(is_refused(each, first) for each in (cold, lake) for first in (0, 38, 78))
        assert not is_refused(cold, 80)


def test_an_index_that_cant_be_saved_costs_no_verdict(lake, tmp_path):
    lake.write("t", keys(0, 20), checks=[UNIQUE])
    (tmp_path / "lake/data" / side_files.FOLDER).write_text("in the way")
    assert (is_refused(lake, 5), is_refused(lake, 20)) == (True, False)


@pytest.mark.e2e
def test_it_follows_compaction_other_clients_and_changes_of_columns(lake, lake_options, tmp_path):
    fill(lake)
    added = tmp_path / "ducklake-added.parquet"
    duckdb.sql(keys(200, 220).sql).write_parquet(str(added))
    client = plain_client(lake_options, inlining=True)
    for sql, held in (
        (f"INSERT INTO t {keys(100, 102).sql}", 100),  # inlined
        (f"CALL ducklake_add_data_files('lake', 't', '{added}')", 210),
        ("UPDATE t SET k = md5('300') WHERE n = 7", 300),
        ("CALL ducklake_flush_inlined_data('lake')", 100),
        ("CALL ducklake_merge_adjacent_files('lake')", 30),
        ("ALTER TABLE t RENAME k TO was; ALTER TABLE t ADD k TEXT DEFAULT 'x'", None),
        ("UPDATE t SET k = md5((n + 1000)::TEXT)", 1050),
    ):
        client.execute(sql)
        if held:
            with lake.transaction() as tx:  # the stamps hold again
                tx.sql("INSERT INTO t (k) VALUES (uuid())")
            assert (is_refused(lake, held), is_refused(lake, 500)) == (True, False), sql


def test_upkeep_leaves_no_trace_of_erased_keys_and_indexes_what_it_compacts(lake, monkeypatch):
    fill(lake)
    before = set(cached(lake))
    with lake.transaction() as tx:
        tx.sql("DELETE FROM t WHERE n % 20 = 0")
    lake.upkeep(keep=timedelta(0), grace=timedelta(0), max_deleted=0)
    assert before.isdisjoint(after := cached(lake))
    lake.upkeep()
    assert cached(lake) == after

    monkeypatch.setattr(key_segments, "_groups", lambda pieces: iter(()) if not pieces else 1 / 0)
    lake.write("t", keys(0, 1), mode="merge", key="k", dry_run=True)


def test_it_takes_under_ten_bytes_a_key(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(key_segments, "MOST_ROWS", 10_000)
    lake.write("t", keys(0, 30_000), checks=[UNIQUE])
    assert all(is_refused(lake, first) for first in (0, 9_999, 29_998))
    files = (tmp_path / "lake/data" / side_files.FOLDER).glob("*/keys-*/*")
    assert 8 * 30_000 < sum(file.stat().st_size for file in files) < 8.1 * 30_000


def test_a_merge_and_a_foreign_key_go_by_it(lake, narrowings):
    fill(lake, [])
    lake.write("child", keys(10, 15), checks=[rules.relationships("k", to="t", name="known")])
    narrowings.clear()
    (write,) = lake.write("t", keys(75, 85, v=1), mode="merge", key="k").writes
    assert (write.rows_removed, narrowings["some files"]) == (5, 1)
    assert rows(lake, "SELECT count(*), count(DISTINCT k), sum(v) FROM t") == [(85, 85, 10)]

    lake.write("child", keys(30, 35), mode="append")
    with pytest.raises(ChecksFailed, match="known"):
        lake.write("child", keys(84, 86), mode="append")
    lake.write("t", keys(0, 0), partition={"n": 50}, scope="table")
    with pytest.raises(ChecksFailed, match="known"):
        lake.write("t", keys(0, 0), partition={"n": 31}, scope="table")


def test_a_merge_keeps_a_row_whose_id_another_has_too(lake):
    fill(lake, [])
    for n in (100, 101):
        with lake.gated_connection() as con:
            con.execute(f"INSERT INTO t {keys(n, n + 1).sql}; UPDATE t SET v = 1 WHERE n = {n}")
    assert outside(lake, "SELECT count(DISTINCT rowid) FROM t WHERE n >= 100") == [(1,)]
    lake.write("t", keys(100, 101, v=2), mode="merge", key="k")
    lake.write("t", keys(0, 1, v=0), mode="merge", key="k")
    assert rows(lake, "SELECT n, v FROM t WHERE n >= 100 ORDER BY n") == [(100, 2), (101, 1)]


def test_keys_are_found_across_a_widened_type(lake):
    narrow = Query("SELECT (hash(range) % 1000)::INT - 500 AS k FROM range(9)")
    lake.write("t", narrow, checks=[UNIQUE])
    lake.write("t", table(k=[2**40]), mode="append", on_schema_change="follow")
    for (k,) in rows(lake, "FROM t"):
        with pytest.raises(ChecksFailed):
            lake.write("t", table(k=[k, -(2**41)]), mode="append")


def test_an_encrypted_lake_has_none(lake_options, tmp_path):
    settings = {"force_mbedtls_unsafe": "true"}
    with Lake(**lake_options, attach_options={"ENCRYPTED": True}, settings=settings) as lake:
        fill(lake, [UNIQUE, rules.aggregate("n", "max", max=999)])
        assert (is_refused(lake, 5), cached(lake)) == (True, [])
