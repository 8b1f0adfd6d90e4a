import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from dagster_lakechecks import ConfigError, Lake, LakeUnavailable, rules
from dagster_lakechecks.audit.archive import archived_snapshots, archived_table_ids
from dagster_lakechecks.maintenance.upkeep import UpkeepReport
from dagster_lakechecks.model.names import TableName
from tests.plain import plain_client
from tests.support import outside, rows, table

AT_ONCE = {"keep": timedelta(0), "grace": timedelta(0)}


def files(tmp_path, of="main"):
    return set((tmp_path / "lake" / "data" / of).rglob("*.parquet"))


def backdate(path, hours):
    then = time.time() - hours * 3600
    os.utime(path, (then, then))


@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres+s3"])
def test_upkeep_compacts_expires_and_keeps_every_stamp(lake):
    for day in range(3):
        lake.write(
            "t", table(id=[day * 2, day * 2 + 1]), mode="append", checks=[rules.unique("id")]
        )
    lake.write("t", table(id=[0]), mode="merge", key="id", author="Data Manager")

    assert lake.upkeep() == UpkeepReport(files_compacted=5)
    after = lake.write("t", table(id=[6]), mode="append")
    assert after.report["t__id__unique"].method == "incremental"
    assert lake.sql("SELECT count(*) FROM t", snapshot=2).fetchall() == [(4,)]

    before = lake._database.metadata.snapshots()
    assert all(snapshot.stamp for snapshot in before[1:])
    report = lake.upkeep(**AT_ONCE)
    assert report.snapshots_expired == len(before)
    (data_path,) = rows(lake, "SELECT data_path FROM lake.settings()")[0]
    assert len(rows(lake, f"FROM glob('{data_path}main/t/*')")) == 1
    assert archived_snapshots(lake._database) == before
    assert rows(lake, "SELECT list(id ORDER BY id) FROM t") == [(list(range(7)),)]

    lake.upkeep(**AT_ONCE)
    known = archived_snapshots(lake._database) + lake._database.metadata.snapshots()
    assert [snapshot.id for snapshot in known] == list(range(len(known)))


def test_the_archive_keeps_foreign_text_and_the_ids_of_dropped_tables(lake):
    text = '{DATA_PATH} {SNAPSHOT_ID} "it\'s" \\u007b'
    outside(lake, "CREATE TABLE gone (a INT); INSERT INTO gone VALUES (1); DROP TABLE gone")
    outside(lake, "CREATE TABLE t (a INT); INSERT INTO t VALUES (1)")
    with lake.connection() as connection:
        changes = lake._database.metadata.table("ducklake_snapshot_changes")
        connection.execute(f"UPDATE {changes} SET author = ?, commit_extra_info = ?", [text, text])

    lake.upkeep(**AT_ONCE)

    archived = archived_snapshots(lake._database)
    assert {(snapshot.author, snapshot.extra_info) for snapshot in archived} == {(text, text)}
    assert archived_table_ids(lake._database, TableName("main", "Gone")) == {1}
    assert rows(lake, "FROM t") == [(1,)]


@pytest.mark.every_catalog
def test_upkeep_with_no_grace_harms_no_load_in_flight(lake, lake_options, tmp_path):
    lake.write("t", table(id=[1]))
    written = threading.Event()

    def slow_load():
        with lake.transaction() as tx:
            tx.write("t", table(id=[2]), mode="append")
            for path in files(tmp_path):
                backdate(path, 48)
            written.set()
            time.sleep(0.5)

    with ThreadPoolExecutor() as pool, Lake(**lake_options) as other:
        load = pool.submit(slow_load)
        assert written.wait(60)
        other.upkeep(**AT_ONCE)
        load.result()
    assert rows(lake, "FROM t ORDER BY id") == [(1,), (2,)]


def test_only_old_orphans_that_ducklake_wrote_are_deleted(lake, tmp_path):
    lake.write("t", table(id=[1]))
    (kept,) = files(tmp_path)
    old, young, foreign = (kept.with_stem(n) for n in ("ducklake-old", "ducklake-young", "mine"))
    for path, hours in {kept: 2, old: 2, young: 0.5, foreign: 2}.items():
        path.touch()
        backdate(path, hours)

    assert "mine.parquet" in str(lake.upkeep(**AT_ONCE))
    assert files(tmp_path) == {kept, old, young, foreign}
    foreign.unlink()
    assert lake.upkeep().orphan_files_deleted == 0
    assert lake.upkeep(**AT_ONCE).orphan_files_deleted == 1
    assert files(tmp_path) == {kept, young}


def test_upkeep_erases_quarantined_rows_from_every_file(lake, tmp_path):
    known = rules.expression("known", "name LIKE 'ok%'", action="quarantine")
    names = ["erase me", *(f"bad {n}" for n in range(9)), *(f"ok {n}" for n in range(20))]
    lake.write("t", table(name=names), checks=[known])
    with lake.transaction() as tx:
        tx.sql("DELETE FROM _quarantine.main__t WHERE name = 'erase me'")

    def copies():
        paths = list(map(str, files(tmp_path, "_quarantine")))
        query = "SELECT count(*) FROM read_parquet(?, union_by_name = true) WHERE name = 'erase me'"
        return lake.sql(query, [paths]).fetchone()[0]

    lake.upkeep(**AT_ONCE)
    assert copies() == 1
    lake.upkeep(**AT_ONCE, max_deleted=0)
    assert copies() == 0
    assert rows(lake, "SELECT count(*) FROM _quarantine.main__t") == [(9,)]


def test_a_lake_that_has_lost_a_file_keeps_its_past(lake, tmp_path):
    lake.write("t", table(id=[1]))
    (old,) = files(tmp_path)
    lake.write("t", table(id=[2]))
    (lost,) = files(tmp_path) - {old}
    lost.unlink()
    with pytest.raises(LakeUnavailable, match=lost.name):
        lake.upkeep(**AT_ONCE)
    assert rows(lake, "FROM t AT (VERSION => 1)") == [(1,)]


def test_the_lakes_own_retention_holds_unless_another_is_given(lake):
    for id_ in (1, 2):
        lake.write("t", table(id=[id_]), mode="append")
    lake.upkeep()

    def store(name, value, scope=""):
        outside(lake, f"CALL lake.set_option('{name}', '{value}'{scope})")

    def done(**given):
        long_ago = "(now() - INTERVAL 6 YEARS)::VARCHAR"
        for name, column in {
            "ducklake_snapshot": "snapshot_time",
            "ducklake_files_scheduled_for_deletion": "schedule_start",
        }.items():
            outside(lake, f"UPDATE {lake._database.metadata.table(name)} SET {column} = {long_ago}")
        report = lake.upkeep(**given)
        return report.snapshots_expired > 0, report.old_files_deleted

    store("expire_older_than", "7 years")
    store("delete_older_than", "73 months")
    assert done() == (False, 0)
    assert done(grace=timedelta(days=1)) == (False, 2)
    store("expire_older_than", "-1 day")
    with pytest.raises(ConfigError, match="expire_older_than"):
        done()
    store("expire_older_than", "1 day")
    store("expire_older_than", "7 years", ", table_name => 't'")
    assert done() == (False, 0)
    assert done(keep=timedelta(days=30)) == (True, 0)


def test_stored_options_on_compaction_are_honoured_or_named(lake):
    for name in ("t", "frozen.t"):
        lake.write(name, table(id=range(10)))
        outside(lake, f"DELETE FROM {name} WHERE id < 4")
    outside(lake, "CALL lake.set_option('rewrite_delete_threshold', 0.5, table_name => 't')")
    outside(lake, "CALL lake.set_option('auto_compact', false, schema => 'frozen')")

    report = lake.upkeep(max_deleted=None)
    assert (report.files_compacted, len(report.notes)) == (0, 1)
    assert "frozen.t was not compacted, because its auto_compact" in str(report)
    report = lake.upkeep(max_deleted=0.3)
    assert (report.files_compacted, "rewrite_delete_threshold" in str(report)) == (1, True)


@pytest.mark.parametrize("wrong", [{"keep": 30}, {"grace": timedelta(-1)}, {"max_deleted": 2}])
def test_wrong_arguments_are_refused_by_name(lake, wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        lake.upkeep(**wrong)


def test_inlined_floats_that_stop_a_rewrite_stop_no_other_upkeep(lake, lake_options):
    lake.write("t", table(id=range(50), f=[1.5] * 50))
    with plain_client(lake_options, inlining=True) as client:
        client.execute("INSERT INTO t VALUES (99, 2.5); DELETE FROM t WHERE id < 30")
        report = lake.upkeep(keep=timedelta(0))
        assert report.snapshots_expired
        assert "ducklake_flush_inlined_data" in report.notes[0]
        client.execute("CALL ducklake_flush_inlined_data('lake')")
    report = lake.upkeep()
    assert (report.files_compacted > 0, report.notes) == (True, ())
    assert rows(lake, "SELECT count(*), sum(f) FROM t") == [(21, 32.5)]
