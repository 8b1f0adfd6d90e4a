"""The tests of dbt_utils and dbt_expectations. The counts are those that dbt reports."""

from datetime import UTC, datetime, timedelta

import duckdb
import pytest
import yaml

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rules.formats.dbt.counterparts import TRANSLATIONS
from dagster_lakechecks.rules.formats.dbt.reading import read
from dagster_lakechecks.rules.kinds._kind import kind_of
from tests.support import table

TWO_DAYS_AGO = datetime.now(UTC).replace(tzinfo=None) - timedelta(days=2)
ROWS = table(
    n=[1, 1, 2, 5, None, None],
    x=[-1.0, 0.0, 2.5, float("nan"), None, 1.0],
    s=["ab", "ab", "B", " ", None, None],
    g=[1, 1, 1, 2, 3, 3],
    ts=[TWO_DAYS_AGO] * 4 + [None] * 2,
)

# The test, its arguments, the kind of its rule, and the count.
UTILS = """
accepted_range | column_name: x, min_value: 0 | expression 1
accepted_range | column_name: x, min_value: 0, max_value: 2.5 | accepted_range 2
accepted_range | column_name: x, max_value: 2.5, inclusive: false | accepted_range 2
accepted_range | column_name: n, max_value: g | expression 2
expression_is_true | expression: n = g | expression 2
expression_is_true | column_name: x, expression: '> 0' | expression 2
not_empty_string | column_name: s | expression 1
not_empty_string | column_name: s, trim_whitespace: false | expression 0
not_accepted_values | column_name: s, values: [B] | expression 1
not_accepted_values | column_name: s, values: [ab, B], error_if: '> 1' | query 2
unique_combination_of_columns | combination_of_columns: [n, g] | query 2
at_least_one | column_name: n, group_by_columns: [g] | aggregate 1
at_least_one | column_name: n, where: 'false' | aggregate 1
not_constant | column_name: n, group_by_columns: [g] | query 1
not_null_proportion | column_name: n, at_least: 0.7 | null_rate 1
not_null_proportion | column_name: n, at_least: 0.6, at_most: 0.7 | null_rate 0
recency | field: ts, datepart: day, interval: 1 | freshness 1
recency | field: ts, datepart: month, interval: 1, group_by_columns: [g] | query 1
relationships_where | column_name: n, to: ref('t'), field: g, from_condition: g=1 | relationships 0
relationships_where | column_name: n, to: ref('t'), field: g, to_condition: g > 1 | query 3
equal_rowcount | compare_model: ref('t'), where: g > 1 or n = 1 | equal_row_count 1
"""
EXPECTATIONS = """
column_values_to_be_null | column_name: n, row_condition: g > 1 | expression 1
column_values_to_not_be_null | column_name: n | not_null 2
column_values_to_be_unique | column_name: n | unique 1
column_values_to_be_unique | column_name: n, row_condition: g = 3 or g = 1 | query 2
compound_columns_to_be_unique | column_list: [n, g] | query 2
compound_columns_to_be_unique | column_list: [n, g], ignore_row_if: any_value_is_missing | unique 1
column_values_to_be_between | column_name: x, min_value: 0, strictly: true | expression 2
column_values_to_be_between | column_name: sum(n), max_value: 8 | query 1
column_values_to_be_in_set | column_name: s, value_set: [ab, B] | expression 3
column_values_to_not_be_in_set | column_name: n, value_set: [1], quote_values: false | expression 2
column_values_to_match_regex | column_name: s, regex: b | expression 2
column_values_to_not_match_regex | column_name: s, regex: b, flags: i | expression 3
column_values_to_match_like_pattern | column_name: s, like_pattern: a% | expression 2
column_values_to_not_match_like_pattern | column_name: s, like_pattern: _ | expression 2
column_value_lengths_to_be_between | column_name: s, min_value: 2 | length 2
column_value_lengths_to_be_between | column_name: s, min_value: 2, strictly: true | expression 4
column_value_lengths_to_equal | column_name: s, value: 1 | length 2
column_pair_values_A_to_be_greater_than_B | column_A: n, column_B: g | expression 2
column_pair_values_to_be_equal | column_A: n, column_B: g, row_condition: g = 1 | expression 1
table_row_count_to_be_between | min_value: 2, group_by: [g] | row_count 1
table_row_count_to_equal | value: 6 | row_count 0
column_mean_to_be_between | column_name: x, max_value: 9 | aggregate 1
column_sum_to_be_between | column_name: x, min_value: 0 | query 0
column_min_to_be_between | column_name: x, max_value: 0 | query 0
column_max_to_be_between | column_name: n, max_value: 2, strictly: true, group_by: [g] | aggregate 2
"""
CASES = [
    (prefix + line).split(" | ")
    for prefix, lines in (("dbt_utils.", UTILS), ("dbt_expectations.expect_", EXPECTATIONS))
    for line in lines.strip().splitlines()
]


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as opened:
        opened.from_arrow(ROWS).create("t")
        yield opened


@pytest.mark.parametrize(("test", "arguments", "expected"), CASES)
def test_a_packages_test_finds_what_dbt_does(test, arguments, expected, connection, tmp_path):
    declared = {test: yaml.safe_load(f"{{{arguments}}}")}
    (path := tmp_path / "t.yml").write_text(
        yaml.dump({"models": [{"name": "t", "tests": [declared]}]})
    )
    (rule,) = read(path)["t"]
    found = connection.sql(kind_of(rule, TableName("main", "t")).view()).fetchall()
    assert f"{rule.kind} {len(found)}" == expected


def test_each_translation_has_a_case():
    assert {name for name in TRANSLATIONS if name.startswith("dbt_")} == {c[0] for c in CASES}
