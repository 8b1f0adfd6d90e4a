"""dbt projects in a temporary folder, on a real lake, run by the real dbt."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from dagster_lakechecks import Lake, Postgres

SHOP = Path(__file__).with_name("shop")


@dataclass
class Run:
    success: bool
    status: dict
    message: dict
    error: str


@dataclass
class Project:
    folder: Path
    lake: Lake
    attach: dict
    target: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)

    def write(self, files):
        for name, text in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write({name: text.replace(old, new)})

    def add_row(self, seed, row):
        with (self.folder / f"seeds/{seed}.csv").open("a") as file:
            file.write(f"{row}\n")

    def save_profile(self):
        target = {
            "type": "duckdb",
            "database": "lake",
            "attach": [self.attach],
            "plugins": [{"module": "dagster_lakechecks.dbt", "config": self.config}],
            **self.target,
        }
        profile = {"shop": {"target": "dev", "outputs": {"dev": target}}}
        self.write({"profiles.yml": yaml.safe_dump(profile)})

    def dbt(self, *arguments):
        from dbt.adapters.duckdb.connections import DuckDBConnectionManager
        from dbt.cli.main import dbtRunner

        self.save_profile()
        places = ["--project-dir", str(self.folder), "--profiles-dir", str(self.folder)]
        try:
            done = dbtRunner().invoke([*arguments, *places, "--no-use-colors"])
        finally:
            DuckDBConnectionManager.close_all_connections()
        results = [r for r in getattr(done.result, "results", ()) if hasattr(r, "node")]
        return Run(
            done.success,
            {r.node.name: str(r.status) for r in results},
            {r.node.name: r.message for r in results},
            str(done.exception or ""),
        )

    def built(self, *arguments):
        run = self.dbt(*(arguments or ["build"]))
        assert run.success, (run.error, run.message)
        return run

    def rows(self, query):
        return sorted(self.lake.sql(query).fetchall())


def attachment(options):
    catalog = options.get("catalog")
    if isinstance(catalog, Postgres):
        names = {"host": "host", "port": "port", "dbname": "database", "user": "user"}
        given = {key: getattr(catalog, name) for key, name in names.items()}
        given |= {"password": catalog.password} if catalog.password else {}
        catalog = "postgres:" + " ".join(f"{key}={value}" for key, value in given.items())
    folder = options.get("path")
    return {
        "path": f"ducklake:{catalog or f'sqlite:{folder}/catalog.sqlite'}",
        "alias": "lake",
        "options": {"data_path": str(options.get("data_path") or folder / "data")},
    }


@pytest.fixture
def project(tmp_path, lake, lake_options):
    """With no model yet."""
    (folder := tmp_path / "project").mkdir()
    shutil.copy(SHOP / "dbt_project.yml", folder)
    return Project(folder, lake, attachment(lake_options))


@pytest.fixture
def shop(project):
    """`orders` must find its people in `people`, which is built from `orders`."""
    shutil.copytree(SHOP, project.folder, dirs_exist_ok=True)
    return project
