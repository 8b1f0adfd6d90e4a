"""Writers that collide on keys and delete each other's parents, with upkeep in between.

Each reports what the gate told it. Played in the order of their snapshots, the accepted loads
must never break a rule and must give the lake's rows, and each rejection must have been right.
Some loads are scripts. The tables are sealed, and a plain client keeps trying to break them.
"""

import logging
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
import tenacity

from benchmarks.stress.workers import in_processes, require
from dagster_lakechecks import ChecksFailed, CommitConflict, Lake, rules
from tests.plain import plain_client

SHOPS = ("a", "b")
LOADS_BETWEEN_UPKEEPS = 100
SNAPSHOTS_READ_BACK = 40


@dataclass(frozen=True)
class Load:
    shop: str
    kind: str
    customer: int
    order: int
    by_sql: bool = False

    @property
    def sql(self):
        return {
            "order": f"INSERT INTO {self.shop}.orders VALUES ({self.order}, {self.customer})",
            "customer": f"INSERT INTO {self.shop}.customers VALUES ({self.customer})",
            "delete": f"DELETE FROM {self.shop}.customers WHERE id = {self.customer}",
        }[self.kind]

    # A script is not run again for us, and the plain client's attempt can get in its way.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(CommitConflict),
        stop=tenacity.stop_after_attempt(4),
        reraise=True,
    )
    def send(self, lake):
        if self.by_sql:
            with lake.gated_connection() as connection:
                connection.execute(self.sql)
            return connection.outcome
        if self.kind == "order":
            rows = pa.table({"id": [self.order], "customer": [self.customer]})
            return lake.write(f"{self.shop}.orders", rows, mode="append")
        rows, name = pa.table({"id": [self.customer]}), f"{self.shop}.customers"
        if self.kind == "customer":
            return lake.write(name, rows, mode="append")
        return lake.write(name, rows.slice(0, 0), partition={"id": self.customer}, scope="table")


@dataclass
class Shop:
    customers: set = field(default_factory=lambda: {-1})
    orders: dict = field(default_factory=lambda: {-1: -1})

    def allows(self, load):
        if load.kind == "order":
            return load.order not in self.orders and load.customer in self.customers
        if load.kind == "customer":
            return load.customer not in self.customers
        return load.customer not in self.orders.values()

    def apply(self, load):
        if load.kind == "order":
            self.orders[load.order] = load.customer
        elif load.kind == "customer":
            self.customers.add(load.customer)
        else:
            self.customers.remove(load.customer)


def run(options, *, size=2000, processes=8, seed=0):
    with Lake(**options) as lake:
        for shop in SHOPS:
            lake.write(f"{shop}.customers", pa.table({"id": [-1]}), checks=[rules.unique("id")])
            parent = rules.relationships("customer", to=f"{shop}.customers", field="id")
            orders = pa.table({"id": [-1], "customer": [-1]})
            lake.write(f"{shop}.orders", orders, checks=[rules.unique("id"), parent])
            first = lake.seal(f"{shop}.orders")  # which guards the customers too
        shares = [(options, range(n, size, processes), seed) for n in range(processes)]
        with ThreadPoolExecutor() as pool:
            intruder = pool.submit(_intrude, options, done := threading.Event(), seed)
            try:
                outcomes = [outcome for share in in_processes(_write, shares) for outcome in share]
            finally:
                done.set()
        accepted = _verify(lake, first.snapshot_id, outcomes, random.Random(seed))
    n_rejected = sum(verdict == "rejected" for _, verdict, _ in outcomes)
    n_deletes = sum(load.kind == "delete" for load in accepted.values())
    return (
        f"{len(outcomes):,} loads by {processes} processes: {len(accepted):,} committed "
        f"({n_deletes:,} of them deletes), {n_rejected:,} rejected, and the rest changed nothing; "
        f"the seals refused {intruder.result():,} commits of a plain client"
    )


def _intrude(options, done, seed):
    """Each statement breaks a rule. Gives the number that a seal has refused."""
    draw, n_refused = random.Random(seed), 0
    with plain_client(options, inlining=True) as client:
        while not done.wait(0.05):
            shop = draw.choice(SHOPS)
            sql = draw.choice(
                [
                    *(Load(shop, kind, -1, -1).sql for kind in ("order", "customer", "delete")),
                    f"INSERT INTO {shop}.orders SELECT -1, -2 FROM range(20)",
                    f"DROP VIEW checks.{shop}__orders__id__unique",
                ]
            )
            try:
                client.execute(sql)
            except duckdb.Error as error:  # it may also have lost a race
                n_refused += "is sealed" in str(error)
            else:
                require(False, f"A plain client has committed {sql}")
    require(n_refused, "No seal refused anything")
    return n_refused


def _write(options, numbers, seed):
    logging.getLogger("dagster_lakechecks.writing").setLevel(logging.ERROR)  # each delete warns
    outcomes = []
    # With more threads, a process that waits for PostgreSQL's lock may spin in DuckDB.
    with Lake(**options, settings={"threads": 1}) as lake:
        for number in numbers:
            # Loads that run at about the same time draw from the same few keys.
            draw, near = random.Random(f"{seed} {number}"), number // 12
            kind = draw.choice(["customer", "customer", "order", "order", "delete"])
            keys = near + draw.randrange(2), 2 * near + draw.randrange(3)
            load = Load(draw.choice(SHOPS), kind, *keys, by_sql=draw.random() < 0.3)
            try:
                commit = load.send(lake)
                verdict = "committed" if commit.changed else "unchanged"
                outcomes.append((commit.snapshot_id, verdict, load))
            except ChecksFailed as rejection:
                require(all(r.status != "errored" for r in rejection.report), str(rejection))
                outcomes.append((rejection.report.snapshot_id, "rejected", load))
            if number % LOADS_BETWEEN_UPKEEPS == 10:
                lake.upkeep()
    return outcomes


def _verify(lake, first, outcomes, draw):
    committed = [(id_, load) for id_, verdict, load in outcomes if verdict == "committed"]
    accepted = dict(committed)
    stamped = lake.sql(
        "SELECT snapshot_id FROM lake.snapshots() WHERE snapshot_id > ? "
        "AND json_array_length(commit_extra_info, '$.lakechecks.writes') > 0 ORDER BY 1",
        [first],
    ).fetchall()
    require(stamped == sorted((id_,) for id_, _ in committed), "Snapshots and loads don't match")

    shops = {shop: Shop() for shop in SHOPS}
    read_back = {
        max(accepted),
        *draw.sample(sorted(accepted), min(len(accepted), SNAPSHOTS_READ_BACK)),
    }
    for id_, verdict, load in sorted(outcomes, key=lambda o: (o[0], o[1] != "committed")):
        shop = shops[load.shop]
        require(shop.allows(load) == (verdict != "rejected"), f"{load} was {verdict} at {id_}")
        if verdict == "unchanged":
            require(
                load.kind == "delete" and load.customer not in shop.customers, f"{load} is lost"
            )
        elif verdict == "committed":
            shop.apply(load)
            if id_ in read_back:
                _compare(lake, load.shop, shop, f"AT (VERSION => {id_})")
    for name, shop in shops.items():
        _compare(lake, name, shop, "")
    return accepted


def _compare(lake, name, shop, at):
    customers = lake.sql(f"FROM {name}.customers {at} ORDER BY id").fetchall()
    orders = lake.sql(f"FROM {name}.orders {at} ORDER BY id").fetchall()
    expected = [(id_,) for id_ in sorted(shop.customers)], sorted(shop.orders.items())
    require((customers, orders) == expected, f"Shop {name} {at} is not what its loads wrote")
