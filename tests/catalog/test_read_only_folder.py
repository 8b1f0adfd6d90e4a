"""A user who may only read an embedded lake's folder."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from dagster_lakechecks import Lake, LakeUnavailable, LockTimeout, rules
from dagster_lakechecks.catalog import catalog_copy
from tests.shared.processes import Script
from tests.support import rows, table

# `nobody` may not be let into Python's own folders, so all is done once before it takes over.
READER = """
import contextlib, io, logging, os, pwd
from dagster_lakechecks.cli import main

def read(path):
    with Lake(path=path, read_only=True) as lake:
        seen = [len(lake.history()), lake.run_checks()["once"].status, lake.verify().status]
        seen.append(lake.sql("SELECT count(*) FROM t", snapshot=1).fetchone()[0])
    commands = ["list", "run", "history", "verify", "suggest t", "export t", "rule-history once"]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        return seen, {main([*command.split(), "--path", str(path)]) for command in commands}

read(options["rehearsal"])
sys.path.insert(0, str(options["path"].parent))
if os.geteuid() == 0:
    os.setgroups([])
    os.setgid(pwd.getpwnam("nobody").pw_gid)
    os.setuid(pwd.getpwnam("nobody").pw_uid)
logging.basicConfig(stream=sys.stdout, force=True)
print(*read(options["path"]), flush=True)
lake = Lake(path=options["path"], read_only=True)
for _ in range(3):
    print(lake.sql("SELECT count(*) FROM t").fetchone()[0], len(lake.history()), flush=True)
    wait()
lake.connection()
"""


@contextmanager
def closed_to_writing(folder):
    """Root can write whatever the modes are."""
    modes = {path: path.stat().st_mode for path in (folder, *folder.rglob("*"))}
    for path in modes:
        path.chmod(0o555 if path.is_dir() else 0o444)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


@pytest.fixture
def public():
    """A folder with the extensions in it. pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        for wheel in ("duckdb_extension_ducklake", "duckdb_extension_sqlite_scanner"):
            shutil.copytree(Path(find_spec(wheel).origin).parent, Path(name, wheel))
        yield Path(name)


@pytest.mark.e2e
def test_a_reader_with_no_right_to_write_follows_a_writer(public, tmp_path):
    folder = public / "lake"
    with Lake(path=folder) as lake:
        lake.write("t", table(id=[1]), checks=[rules.unique("id", name="once")])
        shutil.copytree(folder, tmp_path / "rehearsal")
        with Script(READER, {"path": folder, "rehearsal": tmp_path / "rehearsal"}) as reader:
            with closed_to_writing(folder):
                assert not (folder / "catalog.sqlite-wal").exists()
                assert reader.said() == "[1, 'passed', 'verified', 1] {0}"
                assert reader.said() == "1 1"
            reader.reach_wait()

            def sees_one_more(id_):
                lake.write("t", table(id=[id_]), mode="append")
                with closed_to_writing(folder):
                    reader.go_on()
                    assert reader.said() == f"{id_} {id_}"
                reader.reach_wait()

            sees_one_more(2)
            with lake.connection() as other:  # while it is open, a commit stays in SQLite's log
                other.execute("BEGIN; FROM t").fetchall()
                sees_one_more(3)
                assert (folder / "catalog.sqlite-wal").stat().st_size
            reader.go_on()
            assert "may miss later commits" in reader.said()
            assert reader.finish() == 0


def test_a_copy_that_a_commit_came_between_is_never_used(lake, lake_options, monkeypatch):
    lake.write("t", table(id=[0]))
    ids, copy = [1], shutil.copyfileobj

    def overtaken(*arguments):
        copy(*arguments)
        if ids:
            lake.write("t", table(id=[ids.pop()]), mode="append")

    monkeypatch.setattr(catalog_copy, "is_writable", lambda file: False)
    monkeypatch.setattr(shutil, "copyfileobj", overtaken)
    with pytest.raises(LakeUnavailable, match="open it with read_only=True"):
        Lake(**lake_options)
    with pytest.raises(LockTimeout, match="changed too often"):
        Lake(**lake_options, read_only=True, lock_timeout=0)
    ids.append(2)
    with Lake(**lake_options, read_only=True) as reader:
        assert reader.connection().sql("SELECT sum(id) FROM t").fetchall() == [(3,)]


def test_a_copy_leaves_its_locks_to_a_writer_of_the_same_process(lake, lake_options, monkeypatch):
    """Without them, another client takes itself for the last, and deletes the writer's log."""
    lake.write("t", table(id=[0]))
    monkeypatch.setattr(catalog_copy, "is_writable", lambda file: False)
    visit = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA user_version')"
    file = lake_options["path"] / "catalog.sqlite"
    with lake.transaction() as tx, Lake(**lake_options, read_only=True) as reader:
        tx.write("t", table(id=[1]), mode="append")
        subprocess.run([sys.executable, "-c", visit, file], check=True)
        assert file.with_suffix(".sqlite-wal").exists()
        assert rows(reader, "FROM t") == [(0,)]
    assert rows(lake, "FROM t ORDER BY id") == [(0,), (1,)]


def test_a_copy_that_another_process_has_put_back_is_renewed(lake, lake_options, monkeypatch):
    """Forked processes share the file."""
    lake.write("t", table(id=[0]))
    monkeypatch.setattr(catalog_copy, "is_writable", lambda file: False)
    with Lake(**lake_options, read_only=True) as reader:
        file = catalog_copy.file_to_attach(reader._database.config)
        older = shutil.copy2(file, file.with_name("older"))
        lake.write("t", table(id=[1]))
        assert rows(reader, "FROM t") == [(1,)]
        older.replace(file)
        assert rows(reader, "FROM t") == [(1,)]
