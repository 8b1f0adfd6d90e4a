"""How long the report of a crowded lake takes: python -m benchmarks.report

One commit makes the tables and checks. Each table is then replaced by the same rows, round after
round. The first and the last round go through the gate. The log rows of those between are copies of
the first's, with their own ids, and the last round proves that the gate writes just such stamps.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from benchmarks.history import measure
from dagster_lakechecks import Lake, rules

TARGET_SECONDS = 10
TABLES, ROUNDS = 100, 50
LOG = "SELECT * FROM ducklake_snapshot_changes WHERE snapshot_id > ? ORDER BY snapshot_id"
CHECKS = [
    *(rules.not_null(f"c{i}", action="flag", reason="A report needs it.") for i in range(7)),
    rules.accepted_range("id", 0, action="quarantine"),
    rules.null_rate("c0", max=0.5),
    rules.row_count(min=1),
]


def batch(n_failing: int, first_id: int = 0) -> pa.Table:
    columns = {f"c{i}": [None if i < n_failing else 0, *range(999)] for i in range(7)}
    return pa.table({"id": range(first_id, first_id + 1000), **columns})


def build(folder: Path, n_failing: int) -> None:
    def load(tables: range, first_id: int = 0) -> None:
        with Lake(path=folder) as lake:
            for number in tables:
                lake.write(f"t{number}", batch(n_failing, first_id))

    def unplaced(row: tuple) -> tuple:
        stamp = json.loads(row[-1])
        stamp["lakechecks"].update(base_snapshot=None, commit_id=None)
        return (*row[1:-1], stamp)

    with Lake(path=folder) as lake, lake.transaction() as tx:
        for number in range(TABLES):
            tx.write(f"t{number}", batch(n_failing), checks=CHECKS)
    load(range(TABLES))
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog, catalog:
        first = catalog.execute(LOG, [1]).fetchall()
        last = "SELECT * FROM ducklake_snapshot WHERE snapshot_id = ?"
        _, *snapshot = catalog.execute(last, [TABLES + 1]).fetchone()
        for id_, row in enumerate(first * (ROUNDS - 2), start=TABLES + 2):
            *changes, stamp = unplaced(row)
            stamp["lakechecks"].update(base_snapshot=id_ - 1, commit_id=uuid.uuid4().hex)
            text = json.dumps(stamp, separators=(",", ":"))
            catalog.execute("INSERT INTO ducklake_snapshot VALUES (?,?,?,?,?)", [id_, *snapshot])
            catalog.execute(
                "INSERT INTO ducklake_snapshot_changes VALUES (?,?,?,?,?)", [id_, *changes, text]
            )
        now = datetime.now(UTC)  # a round a day, so that the plots have all their points
        catalog.executemany(
            "UPDATE ducklake_snapshot SET snapshot_time = ? WHERE snapshot_id = ?",
            [(str(now - timedelta((id_ - n) / TABLES)), n) for n in range(id_ + 1)],
        )
    load(range(90))
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog:
        assert list(map(unplaced, catalog.execute(LOG, [id_]))) == list(map(unplaced, first[:90]))
    load(range(90, TABLES), first_id=-3)  # these ten get rows in quarantine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failing", type=int, default=1, help="checks of each table, 0 to 7")
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "lake"), Path(folder, "report.html")
        build(path, given.failing)
        line = [sys.executable, "-m", "dagster_lakechecks.cli", "report", "--path", path]
        with Lake(path=path, read_only=True) as lake:
            assert (len(lake.list_checks()), len(lake.history())) == (1000, TABLES * ROUNDS + 1)
            works = {
                "Lake.results()": lambda: lake.results().to_arrow_table(),
                "Lake.report(out)": lambda: lake.report(out),
                "lakechecks report": lambda: subprocess.run(
                    [*line, "--out", out], check=True, stdout=subprocess.DEVNULL
                ),
            }
            times = {name: measure(work, given.repeats) for name, work in works.items()}
        page = out.read_text("utf-8")
    print(f"100 tables, 1,000 checks, 5,000 commits; the report's target is {TARGET_SECONDS} s")
    for name, (elapsed, cpu) in times.items():
        print(f"{name:<20}{elapsed:6.2f} s{cpu:6.2f} s of CPU")
    print(
        f"The page has {len(page) / 1e6:.1f} MB. {TABLES * given.failing} checks fail, and "
        f"{page.count('to keep the report quick')} samples were left out for time."
    )


if __name__ == "__main__":
    main()
