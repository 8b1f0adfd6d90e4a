"""Whole gated writes against the plain SQL that does the same: `python -m benchmarks.writes`.

The two take turns, each on its own copy of one lake. docs/reference/performance.md has the figures.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks import events, lakes, tpch
from dagster_lakechecks import Lake, Query, Window, rules
from tests.plain import plain_client

FIRST_RELEASE = "bee3aac"
BATCH = 50_000
LARGE, SMALL = 20_000_000, 2_000_000


def seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def report(work: str, ours: float, theirs: float, most: float | None) -> None:
    verdict = f"at most {most:.3g}: {'met' if ours <= most * theirs else 'MISSED'}" if most else ""
    print(f"{work:<58}{ours:8.3f} s {theirs:8.3f} s {ours / theirs:6.2f}  {verdict}", flush=True)


def in_turns(template: Path, batches, gated, sql: str) -> tuple[float, float]:
    """The median seconds of `gated(lake, batch)`, and of `sql` in a plain client."""
    lake = Lake(path=lakes.copy_of(template, "gated"))
    client = plain_client({"path": lakes.copy_of(template, "plain")})
    ours, theirs = [], []
    for batch in batches:
        ours.append(seconds(gated, lake, batch))
        client.register("batch", batch)
        theirs.append(seconds(client.execute, sql))
    return statistics.median(ours), statistics.median(theirs)


def load(lake: Lake, batch: pa.Table, **options: object) -> None:
    results = lake.write("events", batch, checks=events.CHECKS, **options).report
    assert [(result.n_fail, result.method) for result in results] == [(0, "incremental")] * 12


def append(lake: Lake, batch: pa.Table) -> None:
    load(lake, batch, mode="append")


def appends() -> None:
    taken = {}
    for size in (SMALL, LARGE):
        batches = (events.rows(size + turn * BATCH, BATCH) for turn in range(15))
        taken[size] = in_turns(
            lakes.of_events(size), batches, append, "INSERT INTO events FROM batch"
        )
    report("50,000 events appended to 20M, against a plain insert", *taken[LARGE], 8)
    report("  against the same append to 2M", taken[LARGE][0], taken[SMALL][0], 2)


def merge() -> None:
    """Half of the rows are new. The others get a new amount."""

    def batch(turn: int, among: int) -> pa.Table:
        old = events.select(LARGE - among + turn, BATCH // 2, 2 * among // BATCH)
        changed = f"SELECT * REPLACE ((500 - amount)::DECIMAL(10, 2) AS amount) FROM ({old})"
        new = events.select(LARGE + turn * BATCH // 2, BATCH // 2)
        return duckdb.sql(f"{changed} UNION ALL {new}").to_arrow_table()

    sql = (
        "MERGE INTO events USING batch USING (event_id) "
        "WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
    )
    for among, where in {1_000_000: "into the last 1M", LARGE: "all over the table"}.items():
        taken = in_turns(
            lakes.of_events(LARGE),
            [batch(turn, among) for turn in range(5)],
            lambda lake, rows: load(lake, rows, mode="merge", key="event_id"),
            sql,
        )
        report(f"50,000 merged {where}, against a plain MERGE", *taken, 1.5)


def day() -> None:
    start = datetime(2025, 1, 1) + timedelta(100)
    window = Window(start, start + timedelta(1))
    same_day = f"happened >= '{window.start}' AND happened < '{window.end}'"
    taken = in_turns(
        lakes.of_events(LARGE),
        [events.rows(100 * 86_400, 86_400)] * 9,
        lambda lake, rows: load(lake, rows, partition={"happened": window}),
        f"BEGIN; DELETE FROM events WHERE {same_day}; INSERT INTO events FROM batch; COMMIT",
    )
    report("a day replaced, against a plain delete and insert", *taken, 8)


def groups(size: int = LARGE) -> None:
    """Each load touches each of the three kinds of event."""
    checks = [
        rules.row_count(min=1, by="kind"),
        rules.null_rate("referrer", max=0.05, by="kind"),
        rules.aggregate("amount", "mean", min=200, max=300, by="kind"),
        rules.freshness("happened", timedelta(days=36_500), by="kind"),
    ]
    template = lakes.copy_of(lakes.of_events(size), "grouped")
    with Lake(path=template) as lake:
        lake.write("by_kind", Query("FROM events"), checks=checks)
    short, full = (
        Lake(path=lakes.copy_of(template, name), force_full=name == "plain")
        for name in ("gated", "plain")
    )
    runs = []
    for turn in range(9):
        batch = events.rows(size + turn * BATCH, BATCH)
        reports = [lake.write("by_kind", batch, mode="append").report for lake in (short, full)]
        assert [(result.n_fail, result.method) for result in reports[0]] == [(0, "incremental")] * 4
        runs.append([each.seconds for each in reports])
    taken = map(statistics.median, zip(*runs, strict=True))
    report("the checks of four metrics by kind, against their views", *taken, None)


def partitions(size: int = LARGE) -> None:
    """The checks of a backfill of seven days, in a large table and in a small one."""
    checks = [
        rules.row_count(min=1, per="partition"),
        rules.null_rate("referrer", max=0.05, per="partition"),
        rules.aggregate("amount", "median", min=200, max=300, per="partition"),
        rules.volume_change(max_drop=0.5, max_spike=0.5),
    ]
    starts = [datetime(2025, 1, 1) + timedelta(n) for n in range(10, 17)]
    days = {"happened": [Window(start, start + timedelta(1)) for start in starts]}
    batch, taken = events.rows(10 * 86_400, 7 * 86_400), []
    for n_rows in (size, SMALL):
        with Lake(path=lakes.copy_of(lakes.of_events(n_rows), "gated")) as lake:
            lake.drop_checks([check.name for check in lake.list_checks()])
            loads = [lake.write("events", batch, partition=days, checks=checks) for _ in range(9)]
        assert [result.status for result in loads[-1].report] == ["passed"] * 4
        taken.append(statistics.median(load.report.seconds for load in loads))
    report("the checks of seven partitions in 20M, against those in 2M", *taken, 2)


def in_new_process(call: str, *, released: bool = False) -> float:
    """What a call in this module gives, with today's library or the first release's."""
    root = Path(__file__).parents[1]
    library = tpch.WORK / FIRST_RELEASE if released else root
    if not library.exists():
        command = ["git", "archive", FIRST_RELEASE, "dagster_lakechecks"]
        library.mkdir(parents=True)
        archive = subprocess.check_output(command, cwd=root)
        subprocess.run(["tar", "-x"], input=archive, cwd=library, check=True)
    code = f"from benchmarks import writes; print(writes.{call})"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (library, root)))}
    return float(subprocess.check_output([sys.executable, "-P", "-c", code], env=environment))


def against_release(work: str, function: str, released: str, most: float) -> None:
    runs = [(in_new_process(function), in_new_process(released, released=True)) for _ in range(3)]
    report(work, *map(statistics.median, zip(*runs, strict=True)), most)


def first_append(turn: int = 0) -> float:
    folder = lakes.copy_of(lakes.of_events(LARGE), "gated") if turn == 0 else tpch.WORK / "gated"
    lake, batch = Lake(path=folder), events.rows(LARGE + turn * BATCH, BATCH)
    return seconds(lambda: lake.write("events", batch, mode="append"))


def second_append() -> float:
    """The first release builds on no stamp but its own."""
    first_append()
    return first_append(1)


def cold() -> None:
    lakes.of_events(LARGE)
    work = "the first append of a process, against the first release's"
    against_release(work, "first_append()", "second_append()", 1 / 3)


def first_load() -> None:
    lakes.loaded(0).close()
    batch, runs = duckdb.sql(lakes.lineitem_sql(0)).to_arrow_table(), []
    for _ in range(5):
        runs.append(
            in_turns(
                tpch.WORK / "lineitem-0",
                [batch],
                lambda lake, rows: lake.write("lineitem", rows, checks=tpch.CHECKS),
                "CREATE TABLE other AS FROM batch",
            )
        )
    taken = map(statistics.median, zip(*runs, strict=True))
    report("6M TPC-H rows with 20 checks, against CREATE TABLE AS", *taken, 1.5)


def added_to_a_small_write() -> float:
    rows = duckdb.sql(f"{lakes.lineitem_sql(0)} WHERE l_batch = 1").to_arrow_table()
    ours, theirs = in_turns(
        tpch.WORK / "small",
        (rows.slice(start, 1000) for start in range(0, 31_000, 1000)),
        lambda lake, batch: lake.write("lineitem", batch, mode="append"),
        "INSERT INTO lineitem FROM batch",
    )
    return ours - theirs


def small() -> None:
    lakes.small("gated").close()
    work = "added to a write of 1,000 rows, against the first release"
    against_release(work, "added_to_a_small_write()", "added_to_a_small_write()", 0.5)


def with_values(n_values: int) -> float:
    lake = Lake(path=lakes.copy_of(None, "gated"))
    batch = pa.table({"code": [f"c{n}" for n in range(1000)]})
    lake.write("other", batch, checks=[rules.not_null("code")])

    def declare_and_append() -> None:
        rule = rules.accepted_values("code", [f"c{n}" for n in range(n_values)])
        for _ in range(2):
            lake.write("codes", batch, mode="append", checks=[rule])

    return seconds(declare_and_append)


def values() -> None:
    many, few = (
        statistics.median(in_new_process(f"with_values({n})") for _ in range(3))
        for n in (100_000, 10_000)
    )
    report("a rule of 100,000 values, against one of 10,000", many, few, 12)


def growth() -> None:
    """Appends of 1,000 rows to 2M, with no upkeep."""
    template = lakes.of_events(SMALL)
    lake = Lake(path=lakes.copy_of(template, "gated"))
    client = plain_client({"path": lakes.copy_of(template, "plain")})
    ours, theirs = [], []
    for turn in range(1, 1011):
        client.register("batch", batch := events.rows(SMALL + (turn - 1) * 1000, 1000))
        ours.append(seconds(append, lake, batch))
        theirs.append(seconds(client.execute, "INSERT INTO events FROM batch"))
        if turn in (20, 110, 1010):
            taken = (statistics.median(each[-20:]) for each in (ours, theirs))
            report(f"1,000 events after {turn - 10:,} such appends", *taken, None)


PARTS = {
    part.__name__: part
    for part in (appends, merge, day, groups, partitions, cold, first_load, small, values, growth)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    for name in parser.parse_args().only:
        PARTS[name]()
