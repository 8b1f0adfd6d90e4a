"""Extensions come from their wheels, and else from a repository, which here is a folder."""

import tomllib

import duckdb
import pytest
from packaging.requirements import Requirement

from dagster_lakechecks import Lake, LakeUnavailable, Postgres
from dagster_lakechecks.catalog import attach, extensions, paths
from tests.support import ROOT, rows, table


@pytest.fixture
def offline(tmp_path):
    """Settings under which DuckDB has installed nothing, and its repository is empty."""
    names = ("custom_extension_repository", "autoinstall_extension_repository")
    repository = dict.fromkeys(names, str(tmp_path / "repository"))
    return {**repository, "extension_directory": str(tmp_path / "installed")}


def loaded(lake):
    query = "SELECT extension_name FROM duckdb_extensions() WHERE loaded"
    return {name for (name,) in rows(lake, query)} & {"httpfs", "aws", "azure"}


def without_wheels(monkeypatch, *names):
    find = extensions.find_spec
    missing = {f"duckdb_extension_{name}" for name in names}
    monkeypatch.setattr(extensions, "find_spec", lambda n: None if n in missing else find(n))


def test_an_encrypted_lake_loads_httpfs_whether_it_is_made_or_found(tmp_path, offline, monkeypatch):
    for options in ({"attach_options": {"encrypted": True}}, {}):
        with Lake(path=tmp_path / "lake", settings=offline, **options) as lake:
            lake.write("t", table(id=[1]), mode="append")
            assert loaded(lake) == {"httpfs"}
    without_wheels(monkeypatch, "httpfs")
    with Lake(path=tmp_path / "lake", settings=offline, read_only=True) as reader:
        assert rows(reader, "FROM t") == [(1,), (1,)]


def test_an_encrypted_catalog_loads_httpfs(tmp_path, offline):
    options = {"attach_options": {"META_ENCRYPTION_KEY": "hush"}, "settings": offline}
    for expected in ([(1,)], [(1,), (1,)]):
        with Lake(catalog=str(tmp_path / "c.ducklake"), **options) as lake:
            lake.write("t", table(id=[1]), mode="append")
            assert rows(lake, "FROM t") == expected


@pytest.mark.parametrize(
    "encryption",
    [
        {"ENCRYPTED": True},
        {"META_ENCRYPTION_KEY": "hush"},
        {"ENCRYPTED": True, "meta_encryption_key": "hush", "meta_encryption_cipher": "CTR"},
    ],
)
def test_the_past_of_an_encrypted_duckdb_lake_is_read_from_an_encrypted_copy(
    tmp_path, offline, monkeypatch, encryption
):
    def spying(config, host):
        copies[config.file] = config.file.read_bytes()
        return connect(config, host)

    options = {"catalog": f"{tmp_path}/c.db", "attach_options": encryption, "settings": offline}
    with Lake(**options) as lake:
        for id_ in (1, 2):
            lake.write("t", table(id=[id_]))
    copies, connect = {}, attach.connect
    with Lake(**options, read_only=True) as lake:
        monkeypatch.setattr(attach, "connect", spying)
        assert lake.sql("FROM t", snapshot=1).fetchall() == [(1,)]
    ((file, content),) = copies.items()
    assert (b"data_path" in content, file.exists()) == (False, False)


def test_a_file_url_needs_no_extension(tmp_path, offline):
    folder = f"file://{tmp_path}/data/"
    with Lake(catalog=f"sqlite:{tmp_path}/c.sqlite", data_path=folder, settings=offline) as lake:
        lake.write("t", table(id=[1]))
        assert loaded(lake) == set()


def test_a_data_path_that_only_the_catalog_knows_gets_its_extension(
    s3_server, tmp_path, offline, monkeypatch
):
    options = {"catalog": f"sqlite:{tmp_path}/c.sqlite", "settings": offline}
    Lake(**options, data_path=s3_server.new_data_path(), s3=s3_server.credentials).close()
    with Lake(**options) as lake:  # it has no file yet, so no store is asked
        assert loaded(lake) == {"httpfs"}
        assert rows(lake, "SELECT current_setting('autoload_known_extensions')") == [(True,)]
    without_wheels(monkeypatch, "httpfs")
    with pytest.raises(LakeUnavailable, match=r"dagster-lakechecks\[s3\]"):
        Lake(**options)


@pytest.mark.parametrize(
    ("name", "options", "package"),
    [
        ("ducklake", {}, "duckdb-extension-ducklake=="),
        ("httpfs", {"attach_options": {"ENCRYPTED": True}}, "'dagster-lakechecks[s3]'"),
        ("azure", {"keep_rejected": "az://kept/"}, "'dagster-lakechecks[azure]'"),
        (
            "aws",
            {"secrets": {"a": {"type": "s3", "provider": "credential_chain", "chain": "env"}}},
            "'dagster-lakechecks[s3]'",
        ),
        (
            "postgres_scanner",
            {"path": None, "catalog": Postgres(host="127.0.0.1", database="d", user="u")},
            "'dagster-lakechecks[postgres]'",
        ),
    ],
)
def test_a_missing_extension_names_what_to_install(
    tmp_path, offline, monkeypatch, name, options, package
):
    without_wheels(monkeypatch, name)
    with pytest.raises(LakeUnavailable, match=f"DuckDB's {name} extension") as missing:
        Lake(**{"path": tmp_path / "lake", **options}, settings=offline)
    assert f"pip install {package}" in str(missing.value)
    assert not (tmp_path / "lake").exists()


@pytest.mark.e2e
@pytest.mark.usefixtures("stock_duckdb")
def test_with_no_wheel_duckdb_installs_from_its_repository(tmp_path, offline, monkeypatch):
    (platform,) = duckdb.connect().execute("PRAGMA platform").fetchone()
    (folder := tmp_path / "repository" / f"v{duckdb.__version__}" / platform).mkdir(parents=True)
    for name in ("ducklake", "sqlite_scanner"):
        (folder / f"{name}.duckdb_extension").symlink_to(extensions._packaged_binary(name))
    without_wheels(monkeypatch, "ducklake", "sqlite_scanner")
    with Lake(path=tmp_path / "lake", settings=offline, extensions=["json", "sqlite"]) as lake:
        lake.write("t", table(id=[1]))
    folder.rename(tmp_path / "gone")
    assert rows(Lake(path=tmp_path / "lake", settings=offline), "FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("system", "with_wheels", "without"),
    [
        ("linux", ["x86_64", "aarch64"], ["ppc64le", "s390x", "arm", "armv7l", "i686", ""]),
        ("darwin", ["x86_64", "arm64"], []),
        ("win32", ["AMD64"], ["ARM64", "x86"]),
        ("freebsd14", [], ["amd64"]),
    ],
)
def test_a_wheel_is_required_only_where_there_is_one(system, with_wheels, without):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [texts for name, texts in project["optional-dependencies"].items() if name != "dev"]
    every = [Requirement(text) for texts in (project["dependencies"], *extras) for text in texts]
    wheels = [each for each in every if each.name.startswith("duckdb-extension-")]
    for machine in (*with_wheels, *without):
        place = {"sys_platform": system, "platform_machine": machine}
        assert {each.marker.evaluate(place) for each in wheels} == {machine in with_wheels}


def test_a_folder_that_duckdb_cannot_list_is_refused_with_another_spelling():
    for folder, pattern in (("abfss://c/lake/", "**/*"), ("abfss://c@a.invalid/kept/", "*/*")):
        with pytest.raises(duckdb.Error, match="in the form az://"):
            paths.find(None, folder, pattern)
    assert paths.is_same_folder("gs://bucket/lake", "gcs://bucket/lake/")
    assert not paths.is_same_folder("gs://bucket/lake/", "s3://bucket/lake/")
