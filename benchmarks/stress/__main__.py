"""Run writers against each other, or kill them, and verify the lake afterwards.

races: 8 processes send 2,000 loads with colliding keys and parent deletes, a third of them as SQL,
while a plain client tries to break the sealed tables. A model replays the snapshots.
kills: 200 writers are killed at random moments. Each load must be there whole, or absent.
backfill: 8 processes create a lake and load 120 partitions. All must land.
replaces: one partition is replaced 200 times, with upkeep in between. Counts must stay exact.
throughput: the time of 8 writers under each kind of lock, against none.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack

from benchmarks.stress import kills, partitions, races, throughput
from tests import servers

RUNS = {
    "races": races.run,
    "kills": kills.run,
    "backfill": partitions.backfill,
    "replaces": partitions.replaces,
    "throughput": throughput.run,
}
LAKES = ("sqlite", "postgres", "postgres-table")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("run", nargs="?", choices=RUNS, help="default: all of them")
    parser.add_argument("--lake", choices=LAKES, action="append", help="default: all of them")
    parser.add_argument("--size", type=int, help="how many loads or kills; default: full size")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    sizes = {} if given.size is None else {"size": given.size}
    servers.forget_ambient_credentials()
    for name in [given.run] if given.run else RUNS:
        for kind in ["postgres"] if name == "throughput" else given.lake or LAKES:
            with ExitStack() as stack:
                options, started = _new_lake(kind, stack), time.perf_counter()
                outcome = RUNS[name](options, seed=given.seed, **sizes)
                print(
                    f"{name} on {kind} ({time.perf_counter() - started:.0f} s): {outcome}",
                    flush=True,
                )


def _new_lake(kind, stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    if kind == "sqlite":
        return {"path": folder}
    server = stack.enter_context(servers.running_postgres(durable=True))
    locking = "table" if kind == "postgres-table" else "lake"
    return {
        "catalog": stack.enter_context(server.catalog()),
        "data_path": folder,
        "locking": locking,
    }


if __name__ == "__main__":
    main()
