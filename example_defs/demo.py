"""Run the loads of the cars and the shop, and print what became of each."""

import json
import os
import shutil
import textwrap
from functools import cache
from pathlib import Path

import dagster as dg

from example_defs import cars
from example_defs.definitions import defs, lake
from example_defs.project import DEMO
from example_defs.shop.assets import DATA, orders

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
OUTCOMES = {"passed": "checks passed", "warned": "with warnings", "failed": "flagged"}
# A job's page lists only the runs of its own code location.
IN_THE_UI = {".dagster/repository": "__repository__@example_defs.definitions"}
STAMPS = """
    SELECT snapshot_id, commit_message, commit_extra_info FROM lake.snapshots()
    WHERE list_contains(?, snapshot_id) ORDER BY snapshot_id
"""


@cache
def instance() -> dg.DagsterInstance:
    """The one that `make dev` opens, so that the UI shows these runs."""
    home = Path(os.environ.get("DAGSTER_HOME") or DEMO / "dagster")
    if not (home / "dagster.yaml").exists():
        home.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("dagster.yaml"), home)
    return dg.DagsterInstance.from_config(str(home))


def run(
    name: str, title: str = "", config: dict | None = None, day: str | None = None
) -> list[int]:
    """Run a job, print its outcome, and give the snapshots that it committed."""
    job = defs.resolve_job_def(name)
    print(f"\n{name}: {title or job.description}")
    run_config = {**(config or job.run_config or {}), **QUIET}
    result = job.execute_in_process(
        run_config, instance(), partition_key=day, raise_on_error=False, tags=IN_THE_UI
    )
    snapshots = []
    for event in result.get_asset_materialization_events():
        shown = {key: entry.value for key, entry in event.materialization.metadata.items()}
        table = ".".join(event.asset_key.path)
        if shown.get("already_loaded"):
            print(f"  left {table} as it is, since these rows have landed before")
            continue
        snapshots.append(shown["snapshot_id"])
        print(
            f"  committed {table} as snapshot {shown['snapshot_id']}, "
            f"now {shown['dagster/row_count']} rows; {OUTCOMES[shown['outcome']]}"
        )
    for check in result.get_asset_check_evaluations():
        if not check.passed:
            print(f"  {check.check_name}: {check.description.splitlines()[0]}")
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data is None:  # not a rejection, so a bug
            raise SystemExit(failure.error.to_string())
        print(textwrap.indent(failure.user_failure_data.description, "  "))
    return snapshots


def load_file(name: str, title: str) -> list[int]:
    config = {
        "ops": {"shop__payments": {"config": {"name": name}}},
        "resources": {"inbox": {"config": {"folder": str(DATA)}}},
    }
    return run("load_payments", title, config)


def print_stamps(snapshots: list[int]) -> None:
    print("\nThe stamps of these commits, as any DuckDB client reads them:")
    with lake.get_connection() as connection:
        for snapshot, message, text in connection.execute(STAMPS, [snapshots]).fetchall():
            stamp = json.loads(text)
            status, checks = stamp["lakechecks"]["status"], stamp["lakechecks"]["checks"]
            print(f"  {snapshot}: {message}; status: {status}, checks: {len(checks)}")
            if stamp["checks_failed"]:
                print(f"     checks_failed: {json.dumps(stamp['checks_failed'])}")


def main() -> None:
    snapshots = [snapshot for job in cars.JOBS for snapshot in run(job.name)]
    for day in orders.partitions_def.get_partition_keys()[-2:]:
        snapshots += run("daily_orders", f"The orders of {day}.", day=day)
    with lake.get_connection() as connection:
        connection.execute((DATA.parent / "checks.sql").read_text())
    print("  added the check ordered_as_customer by plain SQL")
    snapshots += load_file("payments_with_typos.csv", "A file with two mistyped customers.")
    snapshots += load_file("payments.csv", "Its corrected copy.")
    print_stamps(snapshots)
    print(f"\nThe lake is in {lake.path}. `make dev` opens it in the Dagster UI.")


if __name__ == "__main__":
    main()
