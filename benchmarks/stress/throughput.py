"""What locking costs writers whose tables have nothing to do with each other."""

import statistics
import time
from contextlib import ExitStack
from unittest import mock

import pyarrow as pa

from benchmarks.stress.workers import PROCESSES, in_processes, require
from dagster_lakechecks import Lake, rules

ROWS = 1000
ROUNDS = 3
CHECKS = [rules.unique("id"), rules.not_null("amount"), rules.accepted_range("amount", min=0)]

_LOCKING = {
    "dagster_lakechecks.catalog.postgres_lock.PostgresLock._acquire": True,
    "dagster_lakechecks.catalog.postgres_lock.PostgresLock._release": None,
    "dagster_lakechecks.catalog.postgres_lock.PostgresLock.confirm": None,
    "dagster_lakechecks.catalog.committing.require_undisturbed": None,
    "dagster_lakechecks.gate.gate.claim_for": None,
}
"""All that keeps writers apart, and what stands in for each part where there is no lock."""


def run(options, *, size=160, processes=8, seed=0):
    """The ways take turns, each on new tables. Gives the medians over the rounds."""
    seconds = {"none": [], "table": [], "lake": []}
    with Lake(**options) as lake, PROCESSES.Manager() as manager:
        for turn in range(ROUNDS):
            for way, times in seconds.items():
                tables = [f"{way}_{turn}_{n}" for n in range(processes)]
                for table in tables:
                    lake.write(table, _rows(0), checks=CHECKS)
                start, n_loads = manager.Barrier(processes), size // processes
                shares = [(options, way, table, n_loads, start) for table in tables]
                times.append(max(in_processes(_write, shares)))
                for table in tables:
                    (count,) = lake.sql(f"SELECT count(id) FROM {table}").fetchone()
                    require(count == ROWS * (n_loads + 2), f"{table} has {count} rows")
    none, table, whole = (statistics.median(times) for times in seconds.values())
    return (
        f"{size} loads by {processes} writers: no lock {none:.1f} s, "
        f"locking='table' {table:.1f} s ({table / none:.2f} times), "
        f"locking='lake' {whole:.1f} s ({whole / none:.2f} times)"
    )


def _write(options, way, table, n_loads, start):
    locking = "lake" if way == "lake" else "table"
    with Lake(**{**options, "locking": locking}) as lake, ExitStack() as patches:
        for name, result in _LOCKING.items() if way == "none" else ():
            patches.enter_context(mock.patch(name, return_value=result))
        lake.write(table, _rows(1), mode="append")
        start.wait(600)
        started = time.perf_counter()
        for number in range(n_loads):
            lake.write(table, _rows(number + 2), mode="append")
        return time.perf_counter() - started


def _rows(number):
    return pa.table({"id": range(number * ROWS, (number + 1) * ROWS), "amount": range(ROWS)})
