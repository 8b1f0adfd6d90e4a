"""Every rule about a metric with `by`, against plain Python, through loads of each mode."""

import math
import random
from collections import Counter, defaultdict
from datetime import timedelta

import pyarrow as pa
import pytest

from dagster_lakechecks import rules
from dagster_lakechecks.checking.incremental import tallies
from dagster_lakechecks.rules.kinds._kind import KINDS, MetricKind, constructors
from dagster_lakechecks.sql.quoting import identifier
from tests.rules.kinds.test_oracle import NOW, POOLS, aggregate, group_sizes, outside
from tests.support import rows

FUNCTIONS = ("mean", "sum", "min", "max", "median", "quantile", "stddev", "distinct_count")
COLUMNS = {"value": POOLS["s"], 'a"b': (pa.float64(), [None, math.nan, 0.1])}
COLUMNS |= {role: POOLS[role] for role in ("n", "x", "at")}
SCHEMA = pa.schema({"id": pa.int64(), "day": pa.int64()} | {c: t for c, (t, _) in COLUMNS.items()})


def metrics(**options):
    """Each rule, and whether a group breaks it, given its rows and its size in the other table."""

    def present(group, column):
        return [row[column] for row in group if row[column] is not None]

    def of_aggregate(column, function):
        share = 0.75 if function == "quantile" else None
        rule = rules.aggregate(column, function, min=0.26, max=3.01, quantile=share, **options)
        return rule, lambda g, _: outside(aggregate(function, present(g, column)), 0.26, 3.01)

    yield rules.row_count(2, 3, **options), lambda g, _: outside(len(g), 2, 3)
    yield rules.null_rate("x", max=0.2, **options), lambda g, _: len(present(g, "x")) < 0.8 * len(g)
    yield rules.not_unique("n", **options), lambda g, _: max(group_sizes(g, "n"), default=0) < 2
    yield rules.equal_row_count("other", **options), lambda g, n_other: len(g) != n_other
    yield (
        rules.freshness("at", "90 minutes", **options),
        lambda g, _: all(NOW - at > timedelta(hours=1) for at in present(g, "at")),
    )
    yield from (of_aggregate(column, function) for column in "nx" for function in FUNCTIONS)


def test_the_oracle_knows_every_rule_about_a_metric():
    about_a_metric = {name for name in constructors() if issubclass(KINDS[name], MetricKind)}
    assert {rule.kind for rule, _ in metrics(by="value")} == about_a_metric


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("by", "where", "most_groups"),
    [(["value"], None, 99), (['a"b', "value"], "id % 4 != 0", 99), (['a"b'], None, 2)],
)
def test_the_failing_groups_are_those_of_plain_python(lake, monkeypatch, by, where, most_groups):
    monkeypatch.setattr(tallies, "MOST_GROUPS", most_groups)
    draw, held = random.Random(most_groups + len(by)), []

    def drawn(ids, day):
        cells = ({c: draw.choice(pool) for c, (_, pool) in COLUMNS.items()} for _ in ids)
        return [{"id": id_, "day": day, **row} for id_, row in zip(ids, cells, strict=True)]

    def key(cells):
        return tuple(map(repr, cells))

    def grouped(some):
        groups = defaultdict(list)
        for row in some:
            if not where or row["id"] % 4:
                groups[key(row[column] for column in by)].append(row)
        return groups

    other = drawn(range(8), 0)
    lake.write("other", pa.Table.from_pylist(other, SCHEMA))
    sizes = Counter(key(row[column] for column in by) for row in other)
    checks, tests = zip(*metrics(by=by, where=where, action="flag"), strict=True)
    for batch, options, goes in (
        (drawn(range(12), 0), {"mode": "append"}, lambda row: False),
        (drawn(range(12, 17), 1), {"mode": "append"}, lambda row: False),
        (drawn(range(9, 14), 2), {"mode": "merge", "key": "id"}, lambda row: 9 <= row["id"] < 14),
        (drawn(range(20, 22), 0), {"partition": {"day": 0}}, lambda row: row["day"] == 0),
        ([], {"partition": {"day": 2}}, lambda row: row["day"] == 2),
    ):
        touched, is_first = grouped([*batch, *filter(goes, held)]), not held
        held = [row for row in held if not goes(row)] + batch
        source, groups = pa.Table.from_pylist(batch, SCHEMA), grouped(held)
        report = lake.write("t", source, checks=checks, **options).report
        for rule, breaks in zip(checks, tests, strict=True):
            keys = {*groups, *(sizes if rule.kind == "equal_row_count" else ())}
            failing = {k for k in keys if breaks(groups.get(k, []), sizes[k])}
            n_new = len(failing if is_first else failing & touched.keys())
            if rule.kind == "freshness" and failing and not is_first:
                n_new = None
            result = report[f"t__{rule.stem}"]
            assert (result.n_fail, result.n_new) == (len(failing), n_new), result
            in_view = rows(lake, f"FROM checks.{identifier(result.name)}")
            assert {key(row[:-1]) for row in in_view} == failing, result
