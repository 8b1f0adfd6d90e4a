"""Settings that make the tests cheaper. The lakes and the runs stay real."""

import gc
import os
import shutil
import tempfile

import duckdb
import pytest

MEMORY = "/dev/shm"
# Planning a query is mostly small allocations. pytest's workers start with this.
MALLOC = {"tcache_count": 4096, "top_pad": 2**24, "mmap_threshold": 2**25, "trim_threshold": 2**28}

_connect = duckdb.connect
# Checking signatures takes 0.6 s for each lake. On a few rows, more threads only add work.
_duckdb_config = {"allow_unsigned_extensions": True, "threads": 1}
_duckdb_config["autoinstall_known_extensions"] = False  # a test downloads nothing


def pytest_configure():
    tunables = ":".join(f"glibc.malloc.{name}={value}" for name, value in MALLOC.items())
    os.environ.setdefault("GLIBC_TUNABLES", tunables)
    if "TMPDIR" not in os.environ and _memory_can_hold_files():
        tempfile.tempdir = os.environ["TMPDIR"] = MEMORY


def _memory_can_hold_files():
    """A container's is often small, or runs no programs."""
    return (
        os.access(MEMORY, os.W_OK)
        and shutil.disk_usage(MEMORY).free > 2**32
        and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make is never garbage, so the collector need not go through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _cheap_duckdb():
    def connect(*arguments, config=None, **named):
        return _connect(*arguments, config={**_duckdb_config, **(config or {})}, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duckdb, "connect", connect)
        yield


@pytest.fixture(autouse=True)
def _all_threads_in_the_slow_tier(request, monkeypatch):
    if request.node.get_closest_marker("e2e"):
        monkeypatch.delitem(_duckdb_config, "threads")


@pytest.fixture
def stock_duckdb(monkeypatch):
    """DuckDB as users have it: it checks signatures, and has a thread for each core."""
    monkeypatch.setattr(duckdb, "connect", _connect)


@pytest.fixture(scope="session", autouse=True)
def _read_migrations_once():
    """Each new Dagster instance would import all of Dagster's migrations again."""
    from alembic.script import ScriptDirectory

    read, known = ScriptDirectory.from_config, {}

    def from_config(config):
        return known.setdefault(config.get_main_option("script_location"), read(config))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptDirectory, "from_config", from_config)
        yield
