from datetime import date

import pytest
import yaml

from dagster_lakechecks import InvalidRule, rules
from dagster_lakechecks.rules.formats.mappings import from_mapping


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (
            "{rule: unique, columns: [a, b], severity: warn}",
            rules.unique("a", "b", severity="warn"),
        ),
        ("{rule: not_null, columns: Order Date, label: null}", rules.not_null("Order Date")),
        ('{rule: expression, name: plus, sql: "a > 0"}', rules.expression("plus", "a > 0")),
        (
            "{rule: accepted_range, column: d, min: 2020-01-01, inclusive: no, error_above: 1%}",
            rules.accepted_range("d", date(2020, 1, 1), inclusive=False, error_above="1%"),
        ),
        ("{rule: relationships, column: a, to: [s, p]}", rules.relationships("a", to="s.p")),
        ("{rule: deadline, at: '18:30'}", rules.deadline("18:30")),
    ],
)
def test_a_mapping_gives_the_rule_that_python_would(text, rule):
    assert from_mapping(yaml.safe_load(text)) == rule


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("not_null", "with the key 'rule'"),
        ("{columns: a}", "with the key 'rule'"),
        ("{rule: notnull}", "Did you mean 'not_null'"),
        ("{rule: [a]}", "Use one of accepted_range, "),
        ("{rule: unique}", "missing. Give columns"),
        ("{rule: expression}", "Give name and sql"),
        ("{rule: unique, column: a}", "Did you mean 'columns'"),
        ("{rule: unique, columns: a, on: b}", "True is not one of its arguments"),
        ("{rule: unique, columns: {a: b}}", "a name or a list of names"),
        ("{rule: unique, columns: [id, no]}", "quote it in columns"),
        ("{rule: accepted_values, column: land, values: [SE, NO]}", "quote it in values"),
        ("{rule: accepted_range, column: a, min: no}", "quote it in min"),
        ("{rule: accepted_range, column: a, min: 0, inclusive: 'no'}", "Give True or False"),
        ("{rule: deadline, at: 18:30}", "quote it in at"),
        ("{rule: freshness, column: a, max_age: 1:30:00}", "quote it in max_age"),
        ("{rule: accepted_range, column: a, max: 1e6}", "YAML reads max: 1e6 as text"),
        ("{rule: row_count, min: '3'}", "In the row_count rule: min='3' is not valid"),
    ],
)
def test_a_wrong_mapping_is_refused_with_advice(text, message):
    with pytest.raises(InvalidRule, match=message):
        from_mapping(yaml.safe_load(text))


def test_a_metric_takes_by_and_per_and_no_other_rule_does():
    metric = {"rule": "null_rate", "column": "x", "max": 0.1, "by": "region", "per": "partition"}
    assert from_mapping(metric) == rules.null_rate("x", max=0.1, by="region", per="partition")
    weekly = from_mapping({"rule": "volume_change", "max_drop": 0.5, "same_weekday": True})
    assert weekly == rules.volume_change(max_drop=0.5, same_weekday=True)
    with pytest.raises(InvalidRule, match="'per' is not one of its arguments"):
        from_mapping({"rule": "unique", "columns": "x", "per": "partition"})
