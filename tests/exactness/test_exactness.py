"""Whatever happens to a lake, its stamps, our reads and a plain client's agree with a model.

`LAKECHECKS_EXAMPLES=50 LAKECHECKS_STEPS=25 LAKECHECKS_SEED=7` searches longer, and elsewhere.
"""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from dagster_lakechecks import Lake
from dagster_lakechecks.catalog import key_segments
from tests.exactness import views
from tests.exactness.values import KEYS, batches
from tests.exactness.world import World, built_in_rules
from tests.support import indexing_everything

VIEWS = views.IN_PARTS | views.IN_FULL
TABLES = st.sampled_from(["orders", "customers"])
OPTIONS = [
    *[("data_inlining_row_limit", 10), ("parquet_version", 2), ("parquet_compression", "zstd")],
    *[("per_thread_output", True), ("parquet_row_group_size", 2), ("write_deletion_vectors", True)],
]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.has_history = True

    def teardown(self):
        self.folder.cleanup()

    @initialize(data=st.data(), names=st.sets(st.sampled_from(sorted(VIEWS)), max_size=6))
    def open(self, data, names):
        options = {"path": Path(self.folder.name)}
        self.world = World(Lake(**options), options, {name: VIEWS[name] for name in sorted(names)})
        self.change_rules(data, 5)
        self.write(data, 2, "frame", "flag", None)

    def draw_write(self, data):
        table = data.draw(TABLES)
        columns = self.world.model.schemas[table]
        column = data.draw(st.sampled_from([name for name in columns if name in KEYS]))
        mode = data.draw(st.sampled_from(["append", "merge", "partition"] * 3 + ["replace"]))
        if mode == "merge":
            return table, data.draw(batches(columns, key=column)), {"mode": mode, "key": column}
        if mode == "partition":
            partition = {column: data.draw(KEYS[column])}
            return table, data.draw(batches(columns, fixed=partition)), {"partition": partition}
        return table, data.draw(batches(columns)), {"mode": mode}

    def draw_probe(self, data):
        table = data.draw(TABLES)
        column = data.draw(st.sampled_from(sorted(self.world.model.schemas[table].keys() & KEYS)))
        return table, column, data.draw(KEYS[column])

    def compare(self, data):
        self.world.compare_reads([self.draw_probe(data)])
        if self.has_history and self.world.past:
            snapshot = data.draw(st.sampled_from(sorted(self.world.past)))
            self.world.compare_reads([self.draw_probe(data)], snapshot)

    @rule(
        data=st.data(),
        n=st.sampled_from([1, 1, 3]),
        source=st.sampled_from(["frame", "query"]),
        action=st.sampled_from(["flag"] * 4 + ["reject"]),
        scope=st.sampled_from([None, "load", "table"]),
    )
    def write(self, data, n, source, action, scope):
        for _ in range(2):  # the second can build on the first one's stamp
            writes = [self.draw_write(data) for _ in range(n)]
            self.world.write(writes, source=source, action=action, scope=scope)
            self.compare(data)

    @rule(data=st.data(), n=st.integers(0, 3), n_deletes=st.integers(0, 2), update=st.booleans())
    def script(self, data, n, n_deletes, update):
        for _ in range(2):
            writes = [self.draw_write(data) for _ in range(n)]
            deletes = [self.draw_probe(data) for _ in range(n_deletes)]
            self.world.script(writes, deletes=deletes, update=update)
            self.compare(data)

    @rule(data=st.data(), table=TABLES, gated=st.booleans())
    def insert(self, data, table, gated):
        self.world.insert(table, data.draw(batches(self.world.model.schemas[table])), gated=gated)
        self.compare(data)

    @rule(data=st.data(), gated=st.booleans(), update=st.booleans())
    def delete_or_update(self, data, gated, update):
        if update:
            self.world.update(gated=True)
        else:
            self.world.delete(*self.draw_probe(data), gated=gated)
        self.compare(data)

    @rule(data=st.data(), table=TABLES, how=st.sampled_from(["widen", "outside", "add"]))
    def change_type(self, data, table, how):
        world, table = self.world, "orders" if how == "add" else table
        narrow = [name for name, type_ in world.model.schemas[table].items() if type_ == "int32"]
        if how == "add" or not narrow:
            world.add_column()
            table = "orders"
        elif how == "widen":
            world.widen(table, data.draw(st.sampled_from(narrow)))
        else:
            rows = data.draw(batches(world.model.schemas[table]))
            world.widen_outside(table, data.draw(st.sampled_from(narrow)), rows)
        world.write([(table, data.draw(batches(world.model.schemas[table])), {"mode": "append"})])
        self.compare(data)

    @rule(data=st.data(), limit=st.integers(3, 8))
    def change_rules(self, data, limit):
        checks = st.lists(st.sampled_from(built_in_rules(limit)), min_size=5, unique_by=repr)
        self.world.change_rules(data.draw(checks))
        self.world.define_outside(data.draw(st.sampled_from(["VIEW", "MACRO"])), limit)

    @rule(data=st.data(), delete=st.booleans())
    def harm_caches(self, data, delete):
        self.world.harm_caches(delete=delete)
        self.write(data, 1, "frame", "flag", None)

    @rule(option=st.sampled_from(OPTIONS), table=TABLES)
    def store_option(self, option, table):
        self.world.store_option(*option, table)
        self.has_history &= option[0] != "write_deletion_vectors"

    @rule(data=st.data(), how=st.sampled_from(["upkeep", "expire", "rewrite", "merge", "flush"]))
    def maintain(self, data, how):
        if how in ("upkeep", "expire"):
            self.world.upkeep(expire=how == "expire")
        else:
            calls = {
                "rewrite": "rewrite_data_files('lake', delete_threshold => 0.0)",
                "merge": "merge_adjacent_files('lake')",
                "flush": "flush_inlined_data('lake')",
            }
            self.world.compact_outside(calls[how])
        self.compare(data)


@pytest.mark.e2e
def test_stamps_and_reads_agree_with_a_model(monkeypatch):
    # Hypothesis also draws literals of our source, so a seed would mean what was last imported.
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    narrowings = indexing_everything(monkeypatch)
    monkeypatch.setattr(key_segments, "MOST_ROWS", 4)
    search = settings(
        max_examples=int(os.environ.get("LAKECHECKS_EXAMPLES", "3")),
        stateful_step_count=int(os.environ.get("LAKECHECKS_STEPS", "8")),
        deadline=None,
        database=None,
        phases=[Phase.generate],  # a step is too slow to shrink by
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    seeded = seed(int(os.environ.get("LAKECHECKS_SEED", "0")))(Machine)
    run_state_machine_as_test(seeded, settings=search)
    assert narrowings.total()


@pytest.mark.e2e
@pytest.mark.parametrize("way", ["write", "script"])
def test_each_shape_is_counted_in_parts_and_exactly(lake, lake_options, way, monkeypatch):
    def orders(*ids, day=1):
        return [{"id": n, "customer": n % 7, "amount": n % 10, "day": day} for n in ids]

    world, narrowings = World(lake, lake_options, VIEWS), indexing_everything(monkeypatch)
    world.change_rules(built_in_rules(5))
    customers = [{"id": n, "tier": n % 3} for n in (0, 1, 2, 2, 5)]
    first = [("orders", orders(1, 2, 9, 16, day=0), {}), ("customers", customers, {})]
    world.write(first)
    for writes in (
        [("orders", orders(1, 1, 8, 19, 41, 42), {"mode": "append"})],
        [("orders", orders(2, 8, 30, day=2), {"mode": "merge", "key": "id"})],
        [("customers", [{"id": 3, "tier": 2}], {"partition": {"tier": 2}})],
        [
            ("orders", orders(9, 9, 27), {"partition": {"day": 1}}),
            ("customers", [{"id": 2, "tier": 0}], {"mode": "append"}),
            ("orders", orders(27, 28), {"mode": "merge", "key": "id"}),
        ],
    ):
        getattr(world, way)(writes)
        if "partition" in writes[0][2]:
            world.harm_caches(delete=way == "write")

    incremental = {name for name, method in world.methods if method == "incremental"}
    built_in = {check.name for check in lake.list_checks() if check.kind != "view"}
    assert incremental == views.IN_PARTS.keys() | built_in
    assert narrowings["no file"] > 0 < narrowings["some files"]
