"""A stored rule stays the rule that was declared."""

import copy
import json
import pickle

import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, Lake, Query, Rule, rules
from tests.support import outside, stamp, table

ROWS = table(k=[1], w=[2], v=[-1])
RESPELLED = [
    "SELECT * EXCLUDE (k, w) FROM t",
    "SELECT * EXCLUDE (t.k, t.w) FROM t",
    "SELECT * REPLACE (k + 1 AS k, w + 1 AS w) FROM t",
    "SELECT * RENAME (k AS a, w AS b, v AS c) FROM t",
    "UNPIVOT t ON COLUMNS(* EXCLUDE (k, w))",
    "FROM t WHERE k IN (VALUES (1), (2))",
    "FROM t JOIN (VALUES (1), (2)) AS known(k) USING (k)",
    "WITH known(k) AS (VALUES (1)) FROM t JOIN known USING (k)",
    "SELECT k, w FROM t GROUP BY GROUPING SETS ((w), (k, w)) HAVING max(v) < 0.1e0",
    "FROM t WHERE lake.main.is_low(v)",
]


def test_a_rule_keeps_its_policy_however_duckdb_respells_its_sql(lake, lake_options):
    outside(lake, "CREATE MACRO is_low(x) AS x < 0")
    checks = [rules.query(f"q{n}", sql, severity="warn") for n, sql in enumerate(RESPELLED)]
    assert lake.write("t", ROWS, checks=checks).report.status == "warned"
    assert not lake.add_checks("t", checks).changed
    with Lake(**lake_options, alias="pond") as other:
        assert [check.rule for check in other.list_checks()] == checks
        assert other.write("t", ROWS, mode="append").report.status == "warned"
    outside(lake, "CREATE OR REPLACE VIEW checks.q0 AS SELECT * EXCLUDE (k, v) FROM t")
    assert lake.list_checks()[0].kind == "view"


def test_a_rule_that_changes_only_in_the_first_of_four_names_is_replaced(lake):
    lake.write("t", Query("SELECT {'x': {'y': {'z': 1}}} AS a, {'x': {'y': {'z': -1}}} AS b"))
    lake.add_checks("t", rules.expression("positive", "a.x.y.z > 0"))
    assert lake.add_checks("t", rules.expression("positive", "b.x.y.z > 0")).report.failures


def test_changing_a_rule_that_was_handed_in_or_out_changes_nothing(lake):
    small, known = rules.accepted_range("k", max=5), rules.accepted_values("w", [2])
    as_json = known.to_json()
    with lake.transaction() as tx:
        tx.write("t", ROWS, checks=[small, as_json])
        small.spec["max"] = 100
        as_json["spec"]["values"].append(9)
    first, second = (check.rule for check in lake.list_checks())
    first.spec["max"] = 100
    second.spec["values"].append(9)
    second.to_json()["spec"]["values"].append(9)
    assert [check.rule for check in lake.list_checks()] == [small, known]
    with pytest.raises(ChecksFailed) as caught:
        lake.write("t", table(k=[9], w=[9], v=[0]), checks=[first, second])
    assert len(caught.value.report.failures) == 2


def test_a_rule_is_a_plain_value():
    rule = rules.accepted_values("w", [2])
    rule.spec["values"].clear()
    assert json.loads(json.dumps(rule.spec)) == rule.spec == {"column": "w", "values": [2]}
    assert pickle.loads(pickle.dumps(rule)) == copy.deepcopy(rule) == rule
    assert Rule.from_json(rule.to_json()) == rule


def test_changing_options_that_were_handed_in_changes_nothing(lake_options):
    severities, metadata = {"low": "error"}, {"ticket": "1"}
    with Lake(**lake_options, severities=severities) as lake:
        with lake.transaction(metadata=metadata) as tx:
            tx.write("t", ROWS, checks=[rules.expression("low", "k < 5")])
            metadata["ticket"] = "2"
        assert stamp(lake)["lakechecks"]["metadata"] == {"ticket": "1"}
        severities["low"] = "warn"
        with pytest.raises(ChecksFailed):
            lake.write("t", table(k=[9], w=[9], v=[0]))


def test_text_that_its_column_cannot_read_is_refused_even_on_an_empty_table(lake):
    empty = Query("SELECT current_date AS day, 1 AS n, 1.25 AS price, '' AS s LIMIT 0")
    lake.write("t", empty)
    for rule in (
        rules.accepted_range("day", min="04.03.2024"),
        rules.accepted_range("n", min="1", max="1,5", severity="warn"),
        rules.accepted_values("day", ["2024-03-04", "2024-02-30"]),
        rules.accepted_values("n", ["1", "1.5"]),
        rules.accepted_range("price", max="9.999"),
        rules.unique("n", where="day BETWEEN '2024-01-01' AND 'soon'"),
        rules.expression("recent", "t.day > '04.03.2024'"),
        rules.query("old", "FROM t AS x WHERE x.day < '04.03.2024'"),
    ):
        with pytest.raises(InvalidRule, match="can't be read as"):
            lake.add_checks("t", rule)
    with pytest.raises(ChecksFailed, match=r"'04\.03\.2024' can't be read as DATE"):
        lake.write("u", empty, checks=[rules.accepted_range("day", min="04.03.2024")])
    assert lake.list_checks() == []
    fitting = [
        rules.accepted_range("day", min="2024-03-04", max="infinity"),
        rules.accepted_range("n", max=1e30),
        rules.accepted_values("n", ["1.0", "02"]),
        rules.accepted_values("price", ["0.1", "9.990"]),
        rules.accepted_values("s", ["04.03.2024"]),
        rules.expression("mixed", "n BETWEEN 0.5 AND '1.5'"),
        rules.expression("cast", "day::VARCHAR != 'soon'"),
    ]
    assert lake.add_checks("t", fitting).report.status == "passed"
