"""The lakes that the speed benchmark loads into. Each is built once, through the gate."""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks import events, tpch
from dagster_lakechecks import Lake, Query, rules

BATCH_KEYS = 60_000
"""This many order keys hold about as many rows of lineitem. `l_batch` numbers those ranges."""


def _key(column: str, copy: int, shuffled: bool) -> str:
    key = f"({column} + {copy * tpch.KEYS_PER_COPY})"
    # An odd factor permutes the numbers below a power of two, so no key repeats.
    return f"(({key} * 2654435761) % 4294967296)" if shuffled else key


def lineitem_sql(copy: int, shuffled: bool = False) -> str:
    return (
        f"SELECT * REPLACE ({_key('l_orderkey', copy, shuffled)} AS l_orderkey), "
        f"{_key('l_orderkey', copy, False)} // {BATCH_KEYS} AS l_batch "
        f"FROM read_parquet('{tpch.parquet('lineitem')}')"
    )


def orders_sql(copy: int, shuffled: bool = False) -> str:
    return (
        f"SELECT * REPLACE ({_key('o_orderkey', copy, shuffled)} AS o_orderkey) "
        f"FROM read_parquet('{tpch.parquet('orders')}')"
    )


def new_rows(copies: int, n_rows: int, shuffled: bool = False) -> pa.Table:
    """Rows whose orders are in a lake of `copies` copies, and whose keys are new to it."""
    return duckdb.sql(f"{lineitem_sql(copies, shuffled)} LIMIT {n_rows}").to_arrow_table()


@contextmanager
def _cached(name: str) -> Iterator[Lake | None]:
    """A lake to fill, or None if an earlier run has finished it."""
    done = tpch.WORK / f"{name}.done"
    if done.exists():
        yield None
        return
    print(f"Building the lake {name}", flush=True)
    shutil.rmtree(tpch.WORK / name, ignore_errors=True)
    with Lake(path=tpch.WORK / name) as lake:
        yield lake
    done.touch()


def loaded(copies: int, shuffled: bool = False) -> Lake:
    """`copies` times 6M rows of lineitem, with their orders and the twenty checks."""
    name = f"lineitem-{copies}{'-shuffled' if shuffled else ''}"
    with _cached(name) as lake:
        if lake:
            for copy in range(copies + 1):
                part = f" LIMIT {BATCH_KEYS}" if copy == copies else ""
                lake.write("orders", Query(orders_sql(copy, shuffled) + part), mode="append")
            for copy in range(copies):
                lake.write("lineitem", Query(lineitem_sql(copy, shuffled)), mode="append")
            if copies == 0:
                lake.write("orders", Query(orders_sql(0)))
                lake.write("lineitem", Query(f"{lineitem_sql(0)} LIMIT 0"))
            lake.add_checks("lineitem", tpch.CHECKS)
    return Lake(path=tpch.WORK / name)


def of_events(n_rows: int) -> Path:
    """The folder of the event table, after a first small append."""
    with _cached(name := f"events-{n_rows}") as lake:
        if lake:
            events.fill(lake, n_rows - 50_000)
            lake.write("events", events.rows(n_rows - 50_000, 50_000), mode="append")
    return tpch.WORK / name


def copy_of(template: Path | None, name: str) -> Path:
    """A lake's folder to write in. Data files never change, so they are only linked."""

    def copy(source: str, target: str) -> None:
        (os.link if source.endswith(".parquet") else shutil.copy)(source, target)

    shutil.rmtree(folder := tpch.WORK / name, ignore_errors=True)
    if template:
        shutil.copytree(template, folder, copy_function=copy)
        with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog, catalog:
            change = "UPDATE ducklake_metadata SET value = ? WHERE key = 'data_path'"
            catalog.execute(change, [f"{folder}/data/"])
    return folder


def small(name: str, crowded: bool = False) -> Lake:
    """A fresh copy of a lake with 60,000 rows. A crowded one has much else going on."""
    template = f"small{'-crowded' if crowded else ''}"
    with _cached(template) as lake:
        if lake:
            lake.write("orders", Query(f"{orders_sql(0)} LIMIT {BATCH_KEYS}"))
            first = Query(f"{lineitem_sql(0)} WHERE l_orderkey < {BATCH_KEYS}")
            lake.write("lineitem", first, checks=tpch.CHECKS)
            if crowded:
                _crowd(lake)
    return Lake(path=copy_of(tpch.WORK / template, name))


def _crowd(lake: Lake, tables: int = 50, checks: int = 20, snapshots: int = 5000) -> None:
    row = pa.table({f"c{i}": [1] for i in range(checks)})
    for number in range(tables):
        lake.write(f"other{number}", row, checks=[rules.not_null(c) for c in row.column_names])
    with lake.connection() as connection:
        connection.execute("CREATE TABLE ticks (n INTEGER)")
        for number in range(snapshots):
            connection.execute("INSERT INTO ticks VALUES (?)", [number])
