"""What the checks cost, against one count(*) per view: `python -m benchmarks.speed`.

docs/reference/performance.md has the method and the figures. The first run builds about 6 GB of
lakes.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import duckdb
import pyarrow as pa

from benchmarks import lakes, rivals, tpch
from dagster_lakechecks import Lake

DEFINITIONS = """
import sys, time
import dagster as dg
from dagster_lakechecks import LakeResource, build_lake_checks
started = time.perf_counter()
lake = LakeResource(path=sys.argv[1])
assets = [dg.AssetSpec(t) for t in ["lineitem", "orders", *(f"other{i}" for i in range(50))]]
checks = build_lake_checks(lake, assets)
dg.Definitions(assets=assets, asset_checks=checks, resources={"lake": lake}).get_repository_def()
assert sum(len(list(c.check_specs)) for c in checks) == 1020
print(time.perf_counter() - started)
"""


def median(measure: Callable[[], float], runs: int) -> float:
    return statistics.median(measure() for _ in range(runs))


def baseline(lake: Lake, batch: pa.Table, replaces: str | None = None) -> float:
    """The seconds for one count(*) per view, after the same write in a plain transaction."""
    names = [check.name for check in lake.list_checks("lineitem")]
    with lake.connection() as connection:
        connection.register("batch", batch)
        connection.execute("BEGIN")
        if replaces:
            connection.execute(f"DELETE FROM lineitem WHERE {replaces}")
        connection.execute("INSERT INTO lineitem BY NAME FROM batch")
        started = time.perf_counter()
        counts = [connection.sql(f"SELECT count(*) FROM checks.{n}").fetchall() for n in names]
        seconds = time.perf_counter() - started
        connection.execute("ROLLBACK")
    assert counts == [[(0,)]] * 20
    return seconds


def gate(lake: Lake, batch: pa.Table, method: str, **options: object) -> float:
    """The seconds that the gate spends on planning and checking. A dry run keeps the lake as is."""
    report = lake.write("lineitem", batch, dry_run=True, **options).report
    assert [(result.n_fail, result.method) for result in report] == [(0, method)] * 20
    return report.seconds


def compare(work: str, ours: float, theirs: float, target: float | None) -> None:
    verdict = (
        f"target {target:g}: {'met' if theirs / ours >= target else 'MISSED'}" if target else ""
    )
    print(
        f"{work:<48}{ours:8.3f} s {theirs:8.3f} s {theirs / ours:7.1f} times  {verdict}", flush=True
    )


def at_most(work: str, figure: float, limit: float) -> None:
    verdict = "met" if figure <= limit else "MISSED"
    print(f"{work:<68}{figure:8.3f}        at most {limit:.3g}: {verdict}", flush=True)


def append(copies: int, shuffled: bool, target: float) -> float:
    lake, batch = lakes.loaded(copies, shuffled), lakes.new_rows(copies, 60_000, shuffled)
    ours = median(lambda: gate(lake, batch, "incremental", mode="append"), 9)
    work = f"60,000 rows appended to {6 * copies}M{', keys in random order' if shuffled else ''}"
    compare(work, ours, median(lambda: baseline(lake, batch), 3), target)
    return ours


def appends() -> None:
    small, large = append(1, False, 15), append(10, False, 100)
    at_most("the append at 60M against 6M, times", large / small, 1.5)


def shuffled() -> None:
    append(1, True, 5)
    append(10, True, 5)


def partition() -> None:
    lake = lakes.loaded(10)
    batch = lake.sql(
        "SELECT * REPLACE ('again' AS l_comment) FROM lineitem WHERE l_batch = 555"
    ).to_arrow_table()
    ours = median(lambda: gate(lake, batch, "incremental", partition={"l_batch": 555}), 9)
    theirs = median(lambda: baseline(lake, batch, "l_batch = 555"), 3)
    compare(f"a partition of {len(batch):,} rows replaced in 60M", ours, theirs, 50)


def script() -> None:
    """Whole writes that commit, taking turns on a copy of the lake."""
    lakes.loaded(1).close()
    lake, ours, theirs = Lake(path=lakes.copy_of(tpch.WORK / "lineitem-1", "gated")), [], []
    for number in range(10, 32):
        batch = lake.sql(f"FROM lineitem WHERE l_batch = {number}").to_arrow_table()
        started = time.perf_counter()
        if number % 2:
            report = lake.write("lineitem", batch, partition={"l_batch": number}).report
        else:
            with lake.gated_connection() as connection:
                connection.execute("DELETE FROM lineitem WHERE l_batch = ?", [number])
                connection.execute("INSERT INTO lineitem FROM batch")
            report = connection.outcome.report
        (theirs if number % 2 else ours).append(time.perf_counter() - started)
        assert [(result.n_fail, result.method) for result in report] == [(0, "incremental")] * 20
    by_sql, by_write = statistics.median(ours), statistics.median(theirs)
    print(f"  60,000 rows replaced in 6M: by SQL {by_sql:.3f} s, by write {by_write:.3f} s")
    at_most("that load by SQL against the same by write, times", by_sql / by_write, 2)


def first_load() -> None:
    lake, batch = lakes.loaded(0), duckdb.sql(lakes.lineitem_sql(0)).to_arrow_table()
    ours = median(lambda: gate(lake, batch, "full"), 5)
    compare("a first load of 6M rows", ours, median(lambda: baseline(lake, batch), 5), 2)
    lakes.loaded(1).close()
    for rival, seconds in rivals.measure().items():
        compare(f"  against {rival}", ours, seconds, 1 if "pandera" in rival else None)


def overhead(crowded: bool) -> float:
    """The seconds by which a whole gated write of 1,000 rows exceeds a plain insert."""
    rows = duckdb.sql(f"{lakes.lineitem_sql(0)} WHERE l_batch = 1").to_arrow_table()
    gated, plain = lakes.small("gated", crowded), lakes.small("plain", crowded).connection()
    ours, theirs = [], []
    for start in range(0, 15_000, 1000):
        batch = rows.slice(start, 1000)
        plain.register("batch", batch)
        started = time.perf_counter()
        report = gated.write("lineitem", batch, mode="append").report
        between = time.perf_counter()
        plain.execute("INSERT INTO lineitem BY NAME FROM batch")
        ours.append(between - started)
        theirs.append(time.perf_counter() - between)
        assert [result.method for result in report] == ["incremental"] * 20
    print(
        f"  a write of 1,000 rows: the first {ours[0]:.3f} s, then {statistics.median(ours):.3f} s"
    )
    return statistics.median(ours) - statistics.median(theirs)


def small_writes() -> None:
    quiet = overhead(crowded=False)
    at_most("a whole write of 1,000 rows less a plain insert, s", quiet, 0.15)
    at_most("the same with 5,000 snapshots and 1,000 other checks, s", overhead(True), 2 * quiet)
    command = [sys.executable, "-c", DEFINITIONS, str(tpch.WORK / "gated")]
    seconds = median(lambda: float(subprocess.check_output(command)), 3)
    at_most("definitions with 1,020 checks, in a new process, s", seconds, 2)


PARTS = {
    part.__name__: part for part in (appends, shuffled, partition, script, first_load, small_writes)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    chosen = parser.parse_args().only
    print(f"{'work':<48}{'the gate':>10} {'baseline':>10}")
    for name in chosen:
        PARTS[name]()
