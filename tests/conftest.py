import os
from contextlib import ExitStack

import pyarrow.csv
import pytest

from dagster_lakechecks import Lake
from tests import servers
from tests.support import MTCARS

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["DBT_SEND_ANONYMOUS_USAGE_STATS"] = os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
servers.forget_ambient_credentials()

pytest_plugins = ["tests.thrift"]


def pytest_configure(config):
    config.addinivalue_line("markers", "every_catalog: runs on SQLite and on PostgreSQL")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames and metafunc.definition.get_closest_marker(
        "every_catalog"
    ):
        metafunc.parametrize("backend", ["sqlite", "postgres"])


def pytest_itemcollected(item):
    """A test that needs a server is in the slow tier."""
    backend = item.callspec.params.get("backend", "") if hasattr(item, "callspec") else ""
    if "postgres" in backend or any(name.endswith("_server") for name in item.fixturenames):
        item.add_marker("e2e")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("LAKECHECKS_NO_SKIP") == "1":
        report.outcome = "failed"
        report.longrepr = f"LAKECHECKS_NO_SKIP=1 allows no skip. {report.longrepr[-1]}"
    return report


def _serve(server):
    with ExitStack() as stack:
        try:
            running = stack.enter_context(server)
        except servers.MissingServer as missing:
            pytest.skip(str(missing))
        yield running


@pytest.fixture(scope="session")
def postgres_server():
    yield from _serve(servers.running_postgres())


@pytest.fixture(scope="session")
def s3_server():
    yield from _serve(servers.running_s3())


@pytest.fixture(scope="session")
def azure_server():
    yield from _serve(servers.running_azure())


@pytest.fixture
def postgres(postgres_server):
    """An empty database, as a `Postgres` for `Lake(catalog=…)`."""
    with postgres_server.catalog() as catalog:
        yield catalog


@pytest.fixture
def backend():
    """Parametrise it to choose among "sqlite", "duckdb", "postgres" and "postgres+s3"."""
    return "sqlite"


@pytest.fixture
def lake_options(backend, tmp_path, request):
    """The arguments of `Lake` for a lake that does not exist yet."""
    folder = tmp_path / "lake"
    if backend == "sqlite":
        return {"path": folder}
    if backend == "duckdb":
        return {"catalog": str(folder / "catalog.ducklake"), "data_path": folder / "data"}
    options = {"catalog": request.getfixturevalue("postgres"), "data_path": folder / "data"}
    if backend == "postgres+s3":
        s3 = request.getfixturevalue("s3_server")
        options.update(data_path=s3.new_data_path(), s3=s3.credentials)
    return options


@pytest.fixture
def lake(lake_options):
    with Lake(**lake_options) as opened:
        yield opened


@pytest.fixture
def cars():
    return pyarrow.csv.read_csv(MTCARS)
