"""A lake that another tool made is opened as it is, or refused. No second one is made."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from dagster_lakechecks import ConfigError, Lake, LakeUnavailable
from tests.plain import attached, other_tool
from tests.support import rows, table

LOAD = "CREATE TABLE t AS SELECT range AS id FROM range(99)"
NO_DOWNLOAD = {"autoinstall_known_extensions": False}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "rlake").mkdir()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)


def everything(folder):
    return {path for path in folder.rglob("*") if not path.name.endswith(("-wal", "-shm"))}


def test_a_relative_data_path_never_follows_the_working_directory(tmp_path, monkeypatch):
    other_tool("rlake/r.ducklake", LOAD, DATA_PATH="rlake/")
    catalog = str(tmp_path / "rlake" / "r.ducklake")

    with Lake(catalog=catalog) as lake:
        monkeypatch.chdir("elsewhere")
        lake.write("t", table(id=[99]), mode="append")
        assert lake.sql("SELECT sum(id) FROM t", snapshot=1).fetchall() == [(4851,)]
    for wrong in ({}, {"data_path": "."}):
        with pytest.raises(LakeUnavailable, match=r"relative data path 'rlake/'.*data_path"):
            Lake(catalog=catalog, **wrong)
    with Lake(catalog=catalog, data_path="../rlake") as lake:
        lake.write("t", table(id=[100]), mode="append")

    assert everything(tmp_path / "elsewhere") == set()
    monkeypatch.chdir(tmp_path)
    assert other_tool(catalog, "SELECT sum(id) FROM t") == [(5050,)]


def test_a_lake_with_no_file_yet_is_written_only_from_its_own_directory(tmp_path, monkeypatch):
    other_tool("rlake/r.ducklake", "CREATE TABLE t (id BIGINT)", DATA_PATH="rlake/")
    monkeypatch.chdir("rlake")
    with pytest.raises(LakeUnavailable, match="relative data path"):
        Lake(catalog="r.ducklake")
    monkeypatch.chdir(tmp_path)
    with Lake(catalog="rlake/r.ducklake") as lake:
        lake.write("t", table(id=[1]), mode="append")
    assert len(list(tmp_path.glob("rlake/main/t/*.parquet"))) == 1


def test_no_second_lake_is_made_beside_another_tools(tmp_path):
    for folder in ("lite", "ours"):
        (tmp_path / folder).mkdir()
    other_tool("rlake/r.ducklake", LOAD, DATA_PATH="rlake/", METADATA_SCHEMA="meta")
    other_tool("sqlite:lite/meta.db", LOAD, DATA_PATH=tmp_path / "files")
    other_tool("sqlite:ours/catalog.sqlite", LOAD, DATA_PATH=tmp_path / "disk" / "data")
    (tmp_path / "rlake" / "r.ducklake.lock").touch()
    before = everything(tmp_path)

    for options, advice in [
        ({"path": "rlake"}, "catalog='duckdb:.*r.ducklake'"),
        ({"path": "lite"}, "catalog='sqlite:.*meta.db'"),
        ({"path": "ours"}, "keeps its files in .*disk/data/"),
        ({"path": "files"}, "another lake's files"),
        ({"path": "ducklake:rlake/r.ducklake"}, "Give it as catalog"),
        ({"catalog": "ducklake:a_secret"}, "name of a secret"),
        ({"catalog": "ducklake:"}, "default secret"),
        ({"catalog": "lite/meta.db"}, "catalog='sqlite:"),
        ({"catalog": "rlake/r.ducklake"}, "in the schema 'meta'"),
        ({"catalog": "sqlite:lite/typo.db", "data_path": "files"}, "another lake's files"),
        ({"catalog": "sqlite:lite/meta.db", "data_path": "elsewhere"}, "keeps its files in"),
    ]:
        with pytest.raises((LakeUnavailable, ConfigError), match=advice):
            Lake(**options, settings=NO_DOWNLOAD)
    assert everything(tmp_path) == before


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("n_rows", [1, 99], ids=["inlined", "in a file"])
def test_a_data_folder_elsewhere_is_not_taken_for_one_that_moved(tmp_path, absolute, n_rows):
    sql = f"CREATE TABLE t AS FROM range({n_rows})"
    (tmp_path / "data").mkdir()
    data_path = tmp_path / "data" if absolute else "data/"
    other_tool("sqlite:rlake/catalog.sqlite", sql, DATA_PATH=data_path)
    with pytest.raises(LakeUnavailable, match="not in its data/ folder"):
        Lake(path="rlake")


def test_no_second_lake_is_made_beside_a_catalog_that_is_open(tmp_path):
    with attached("rlake/meta.duckdb") as client:
        client.execute(LOAD)
        with pytest.raises(LakeUnavailable, match="another lake's catalog"):
            Lake(path="rlake")


def test_a_lake_of_another_format_is_refused_and_not_migrated():
    other_tool("sqlite:c.sqlite", LOAD, DATA_PATH="rlake/")
    with closing(sqlite3.connect("c.sqlite", isolation_level=None)) as catalog:
        catalog.execute("UPDATE ducklake_metadata SET value = '0.3' WHERE key = 'version'")
        with pytest.raises(LakeUnavailable, match=r"version is 0\.3.*AUTOMATIC_MIGRATION"):
            Lake(catalog="sqlite:c.sqlite")
        assert ("0.3",) in catalog.execute("SELECT value FROM ducklake_metadata").fetchall()


def test_a_lake_in_another_schema_is_pointed_to(postgres, tmp_path):
    other_tool(postgres, "CREATE TABLE t (id BIGINT)", DATA_PATH="rlake/", METADATA_SCHEMA="theirs")
    with pytest.raises(LakeUnavailable, match="in the schema 'theirs'"):
        Lake(catalog=postgres, data_path=tmp_path / "rlake")
    with Lake(catalog=replace(postgres, schema="theirs"), data_path=tmp_path / "rlake") as lake:
        lake.write("t", table(id=[1]), mode="append")
        assert rows(lake, "FROM t") == [(1,)]
