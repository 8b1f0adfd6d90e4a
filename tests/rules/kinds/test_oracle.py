"""Every built-in rule that has a view, against plain Python."""

import math
import random
import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import duckdb
import pyarrow as pa
import pytest

from dagster_lakechecks import Rule, rules
from dagster_lakechecks.catalog import extensions
from dagster_lakechecks.rules.kinds._kind import KINDS, constructors
from dagster_lakechecks.sql.quoting import identifier, literal
from tests.support import latest_snapshot, rows, table

NAN = math.nan
NOW = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
POOLS = {
    "n": (pa.int64(), [None, 1, 2, 3, 4, 7]),
    "x": (pa.float64(), [None, NAN, -1.5, 0.0, 0.5, 2.0, 9.25]),
    "s": (pa.string(), [None, "", "a", "ab", "it's", "äöü"]),
    "joined": (pa.string(), [None, "a-1", "ab-2", "-3", "a"]),
    "at": (pa.timestamp("us"), [None, *(NOW - timedelta(hours=h) for h in (1, 2, 3, 6, 30))]),
}
AWKWARD = ["by", "value", "Order Date", 'a"b', "größe"]
PARENTS = [(1, "a"), (2, "ab"), (3, None), (None, "a"), (4, "")]


@dataclass
class Expected:
    rule: Rule
    n_fail: int
    value: float | None = None
    ids: list[int] | None = None


def outside(value, low=-math.inf, high=math.inf, inclusive=True):
    return value is not None and not (low <= value <= high if inclusive else low < value < high)


def group_sizes(data, *roles):
    keys = (tuple(row[role] for role in roles) for row in data)
    return Counter(key for key in keys if None not in key).values()


def gaps(data, role, step, by=None):
    series = defaultdict(list)
    for row in data:
        if row[role] is not None:
            series[row.get(by)].append(row[role])
    return sum(b - a > step for times in series.values() for a, b in pairwise(sorted(times)))


def aggregate(function, values):
    if function == "distinct_count":
        return len(set(values))
    if any(map(math.isnan, values)):
        return NAN
    if len(values) < 2:
        return values[0] if values and function != "stddev" else None
    return {
        "mean": statistics.fmean,
        "sum": sum,
        "min": min,
        "max": max,
        "median": statistics.median,
        "quantile": lambda v: statistics.quantiles(v, n=4, method="inclusive")[2],
        "stddev": statistics.stdev,
    }[function](values)


def expectations(data, columns, **options):
    n, x, s, joined, at = (columns[role] for role in POOLS)

    def present(role):
        return [row[role] for row in data if row[role] is not None]

    def by_row(make, *arguments, breaks, **more):
        ids = sorted(row["id"] for row in data if breaks(**row))
        rule = make(*arguments, listing=["id", s], **more, **options)
        return Expected(rule, len(ids), ids=ids)

    def metric(rule, value, broken):
        return Expected(rule, int(broken), None if value != value else value)

    yield by_row(rules.not_null, x, s, breaks=lambda x, s, **_: x is None or s is None)
    yield by_row(
        rules.accepted_values,
        s,
        ["a", None, "it's"],
        breaks=lambda s, **_: s not in ("a", None, "it's"),
    )
    yield by_row(rules.accepted_values, x, [0, 0.5], breaks=lambda x, **_: x not in (None, 0, 0.5))
    yield by_row(rules.accepted_range, x, min=0, breaks=lambda x, **_: outside(x, 0))
    yield by_row(rules.accepted_range, x, max=99, breaks=lambda x, **_: outside(x, high=99))
    yield by_row(
        rules.accepted_range,
        n,
        1,
        4,
        inclusive=False,
        breaks=lambda n, **_: outside(n, 1, 4, False),
    )
    yield by_row(
        rules.matches,
        s,
        "a|ä.",
        breaks=lambda s, **_: s is not None and not re.fullmatch("a|ä.", s),
    )
    yield by_row(
        rules.length, s, 1, 3, breaks=lambda s, **_: s is not None and outside(len(s), 1, 3)
    )
    yield by_row(
        rules.expression,
        "any",
        f"{identifier(x)} < {identifier(n)} -- NaN is the greatest",
        breaks=lambda x, n, **_: None not in (x, n) and not x < n,
    )
    yield by_row(
        rules.query,
        "any",
        f"FROM t WHERE {identifier(n)} = 7;",
        breaks=lambda n, **_: n == 7,
    )
    yield by_row(
        rules.concatenation,
        joined,
        [s, n],
        "-",
        breaks=lambda joined, s, n, **_: None not in (joined, s, n) and joined != f"{s}-{n}",
    )
    yield by_row(rules.relationships, n, "parent", breaks=lambda n, **_: n == 7)
    yield by_row(
        rules.relationships,
        [n, s],
        "parent",
        breaks=lambda n, s, **_: None not in (n, s) and (n, s) not in PARENTS,
    )
    yield Expected(rules.unique(x, **options), sum(k > 1 for k in group_sizes(data, "x")))
    repeated = sum(k > 1 for k in group_sizes(data, "n", "s"))
    yield Expected(rules.unique(n, s, listing=[n, at], **options), repeated)
    yield metric(rules.not_unique(n, s, **options), repeated, repeated == 0)
    wrong_groups = sum(outside(k, 2, 3) for k in group_sizes(data, "s"))
    yield Expected(rules.group_row_count(s, 2, 3, listing=x, **options), wrong_groups)
    hour = timedelta(hours=1)
    yield Expected(rules.no_gaps(at, every=hour, **options), gaps(data, "at", hour))
    yield Expected(rules.no_gaps(n, every=1, by=s, **options), gaps(data, "n", 1, "s"))
    yield metric(rules.row_count(1, 12, **options), len(data), outside(len(data), 1, 12))
    more = len(data) - len(PARENTS)
    yield metric(rules.equal_row_count("parent", **options), more, more != 0)
    rate = (len(data) - len(present("x"))) / len(data) if data else None
    yield metric(rules.null_rate(x, min=0.1, max=0.2, **options), rate, outside(rate, 0.1, 0.2))
    stale = not any(NOW - time < 1.5 * hour for time in present("at"))
    yield Expected(rules.freshness(at, "90 minutes", **options), int(stale), value=...)
    for function in ("mean", "sum", "min", "max", "median", "quantile", "stddev", "distinct_count"):
        for role, high in (("x", None), ("n", 3.01)):
            value = aggregate(function, present(role))
            share = 0.75 if function == "quantile" else None
            rule = rules.aggregate(
                columns[role], function, min=0.26, max=high, quantile=share, **options
            )
            yield metric(rule, value, outside(value, 0.26, high or math.inf))


def expected_by_name(data, columns, filtered):
    options = {"action": "flag"}
    if filtered:
        data = [row for row in data if row["n"] not in (None, 2) or row["id"] % 5 == 0]
        options["where"] = f"{identifier(columns['n'])} != 2 OR id % 5 = 0 -- a comment"
    expected = {f"r{i}": each for i, each in enumerate(expectations(data, columns, **options))}
    for name, each in expected.items():
        each.rule = Rule.from_json({**each.rule.to_json(), "name": name})
    return expected


def assert_agrees(report, expected):
    assert len(report) == len(expected)
    for name, each in expected.items():
        result, status = report[name], "failed" if each.n_fail else "passed"
        assert (result.status, result.n_fail) == (status, each.n_fail), result
        assert each.value is ... or result.value == pytest.approx(each.value), result
        if each.ids is not None:
            assert all(len(row) == 2 and row["id"] in each.ids for row in result.sample), result


def test_the_oracle_knows_every_rule_that_has_a_view():
    kinds = {each.rule.kind for each in expectations([], dict(zip(POOLS, POOLS, strict=True)))}
    assert kinds == {name for name in constructors() if not KINDS[name].is_about_loads}


@pytest.mark.e2e
@pytest.mark.parametrize("seed", range(2))
def test_every_rule_counts_as_plain_python_does(lake, tmp_path, seed):
    generator, data = random.Random(seed), []
    columns = dict(zip(POOLS, generator.sample(AWKWARD, len(AWKWARD)), strict=True))
    schema = pa.schema({"id": pa.int64(), **{r: kind for r, (kind, _) in POOLS.items()}})
    keys, texts = zip(*PARENTS, strict=True)
    lake.write("parent", table(**{columns["n"]: keys, columns["s"]: texts}))

    for size in generator.sample([0, 5, 14], 3) if seed else [0, 5, 14]:
        batch = [
            {"id": len(data) + i, **{role: generator.choice(v) for role, (_, v) in POOLS.items()}}
            for i in range(size)
        ]
        data += batch
        expected = expected_by_name(data, columns, filtered=seed % 2)
        source = pa.Table.from_pylist(batch, schema).rename_columns(columns)
        checks = [each.rule for each in expected.values()]
        assert_agrees(lake.write("t", source, mode="append", checks=checks).report, expected)
    assert_agrees(lake.run_checks(), expected)

    snapshot = latest_snapshot(lake)
    assert not lake.add_checks("t", checks).changed
    assert latest_snapshot(lake) == snapshot
    assert rows(lake, "SELECT count(DISTINCT snapshot_id) FROM _lakechecks.rules") == [(1,)]

    with duckdb.connect() as client:
        for extension in ("ducklake", "sqlite_scanner"):
            extensions.load(client, extension)
        catalog = literal(f"ducklake:sqlite:{tmp_path}/lake/catalog.sqlite")
        client.execute(f"ATTACH {catalog} AS other (READ_ONLY)")
        for name, each in expected.items():
            found = client.execute(f"FROM other.checks.{name}").fetchall()
            assert len(found) == each.n_fail, each.rule
            assert each.ids is None or sorted(row[0] for row in found) == each.ids
