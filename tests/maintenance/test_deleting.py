"""Upkeep deletes a file only if the catalog does not know it, and only in the data path."""

import os
import time
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from dagster_lakechecks import Lake
from dagster_lakechecks.maintenance.deleting import delete_files
from tests.plain import other_tool
from tests.support import outside, rows, table

AT_ONCE = {"keep": timedelta(0), "grace": timedelta(0)}


def aged(folder):
    """The Parquet files and deletion vectors in a folder, made two days old."""
    found = {path for path in folder.rglob("*") if path.suffix in (".parquet", ".puffin")}
    for path in found:
        os.utime(path, (time.time() - 48 * 3600,) * 2)
    return found


def add_file(lake, name, path):
    outside(lake, f"CALL ducklake_add_data_files('lake', '{name}', '{path}')")


@pytest.mark.parametrize("spelling", ["file://{}/link", "{}//[d]*/../link"])
def test_no_spelling_of_the_data_path_costs_a_live_file(tmp_path, spelling):
    data, neighbour = tmp_path / "[d]*", tmp_path / "d" / "main" / "t" / "ducklake-other.parquet"
    data.mkdir()
    (tmp_path / "link").symlink_to(data)
    neighbour.parent.mkdir(parents=True)
    neighbour.touch()
    catalog = f"sqlite:{tmp_path}/c.sqlite"
    other_tool(catalog, "CREATE TABLE t (id BIGINT)", DATA_PATH=spelling.format(tmp_path))
    with Lake(catalog=catalog) as lake:
        lake.write("t", table(id=[0]))
        lake.write("t", table(id=range(20)))
        outside(lake, "CALL lake.set_option('write_deletion_vectors', true)")
        outside(lake, "DELETE FROM t WHERE id = 0")
        live = set(data.rglob("ducklake-*"))
        for name in ("ducklake-a.parquet", "ducklake-b-delete.puffin"):
            (data / "main" / "t" / name).touch()
        aged(tmp_path)

        assert lake.upkeep().orphan_files_deleted == 2
        assert aged(data) == live
        assert lake.upkeep(**AT_ONCE).old_files_deleted == 1
        assert (len(aged(data / "main")), neighbour.exists()) == (2, True)
        assert rows(lake, "SELECT sum(id) FROM t") == [(190,)]


@pytest.mark.every_catalog
def test_added_files_outlast_compaction_and_expiry_unless_they_are_the_lakes(lake, tmp_path):
    data, theirs = tmp_path / "lake" / "data", tmp_path / "theirs"
    lake.write("t", table(id=[1]))
    outside(lake, "CREATE TABLE u (id BIGINT); CREATE TABLE gone (id BIGINT)")
    theirs.mkdir()
    (data / "door").symlink_to(theirs)
    (data / "nested" / "main" / "t").mkdir(parents=True)
    kept = [
        theirs / "plain.parquet",
        data / ".." / ".." / "theirs" / "dots.parquet",
        data / "door" / "linked.parquet",
        data / "nested" / "main" / "t" / "ducklake-nested.parquet",
        data / "twice.parquet",
    ]
    for path in [*kept, data / "handed_over.parquet"]:
        pq.write_table(table(id=[1]), path)
        add_file(lake, "t", path)
    (theirs / "alias.parquet").symlink_to(data / "twice.parquet")
    add_file(lake, "u", theirs / "alias.parquet")
    pq.write_table(table(id=[1]), theirs / "dropped.parquet")
    add_file(lake, "gone", theirs / "dropped.parquet")
    outside(lake, "DROP TABLE gone")

    report = lake.upkeep(**AT_ONCE)
    outside(lake, "CALL ducklake_cleanup_old_files('lake', cleanup_all => true)")

    assert [path for path in [*kept, theirs / "dropped.parquet"] if not path.exists()] == []
    assert (report.old_files_deleted, (data / "handed_over.parquet").exists()) == (2, False)
    assert "(outside the data path): 4" in str(report)
    assert rows(lake, "SELECT sum(id), (FROM u) FROM t") == [(7, 1)]


@pytest.mark.parametrize("place", ["", "nested/"])
def test_the_files_of_a_lake_in_the_same_data_path_are_no_orphans(lake, tmp_path, place):
    lake.write("t", table(id=[1]))
    data = tmp_path / "lake" / "data"
    load = "CREATE TABLE t AS FROM range(99); CREATE TABLE u AS FROM t"
    other_tool(f"{tmp_path}/other.ducklake", load, DATA_PATH=f"{data}/{place}")
    before = aged(data)
    assert "may be shared" in str(lake.upkeep())
    assert (aged(data), len(before)) == (before, 3)


@pytest.mark.parametrize("backend", ["postgres"])
def test_a_lake_in_another_schema_with_the_same_data_path_keeps_its_files(
    lake, lake_options, tmp_path
):
    lake.write("t", table(id=[1]))
    data, load = lake_options["data_path"], "CREATE TABLE t AS FROM range(99)"
    other_tool(lake_options["catalog"], load, DATA_PATH=data, METADATA_SCHEMA="theirs")
    before = aged(data)
    assert "schema theirs" in str(lake.upkeep())
    assert (aged(data), len(before)) == (before, 2)


@pytest.mark.parametrize("backend", ["sqlite", "postgres+s3"])
def test_a_file_out_of_use_is_kept_for_the_whole_grace(lake):
    for id_ in (1, 2):
        lake.write("t", table(id=[id_]), mode="append")
    assert lake.upkeep(grace=timedelta(minutes=10)).old_files_deleted == 0
    assert lake.upkeep(grace=timedelta(0)).old_files_deleted == 2
    (folder,) = rows(lake, "SELECT data_path FROM lake.settings()")[0]
    assert len(rows(lake, f"FROM glob('{folder}**')")) == 1

    outside(lake, f"COPY t TO '{folder}main/t/ducklake-orphan.parquet'")
    soon = datetime.now(UTC) + timedelta(minutes=1)  # an object can't be made to look old
    assert delete_files(lake._database, soon, soon).orphans == {"main/t/ducklake-orphan.parquet"}
    assert len(rows(lake, f"FROM glob('{folder}**')")) == 1
