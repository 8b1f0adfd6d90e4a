import json
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pytest

from dagster_lakechecks import InvalidRule, Rule, rules
from dagster_lakechecks.model.names import TableName


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: rules.not_null(), "one or more columns"),
        (lambda: rules.not_null(["a", "b"]), "a name or a list"),
        (lambda: rules.unique("a", "A"), "each once"),
        (lambda: rules.unique("a", severty="warn"), "Did you mean 'severity'"),
        (lambda: rules.unique("a", severity="fatal"), "'error', 'warn'"),
        (lambda: rules.unique("a", action="quarantine"), "can't point at rows"),
        (lambda: rules.unique("a", name=" "), "not empty"),
        (lambda: rules.unique("a", sample=-1), "whole number"),
        (lambda: rules.unique("a", dimension="size"), "'completeness'"),
        (lambda: rules.unique("a", reason="{DATA_PATH}"), "placeholder"),
        (lambda: rules.unique("a", where="a > 0) OR (true"), "can't read"),
        (lambda: rules.unique("a", error_above=1.5), "tolerance"),
        (lambda: rules.unique("a", error_above=True), "tolerance"),
        (lambda: rules.unique("a", error_above="10"), "tolerance"),
        (lambda: rules.unique("a", warn_above=math.nan), "tolerance"),
        (lambda: rules.unique("a", warn_above="5%", error_above=0.01), "never warn"),
        (lambda: rules.not_null("a", action="quarantine", error_above=1), "max_quarantine"),
        (lambda: rules.null_rate("a"), "no bounds"),
        (lambda: rules.null_rate("a", max=5), "from 0 to 1"),
        (lambda: rules.null_rate("a", max=0.1, error_above=1), "one metric"),
        (lambda: rules.no_gaps("a", every=0), "positive"),
        (lambda: rules.no_gaps("a", every="often"), "positive"),
        (lambda: rules.accepted_values("a", "abc"), "list of values"),
        (lambda: rules.accepted_values("a", [None]), "No value is accepted"),
        (lambda: rules.accepted_values("a", [1, "1"]), "several types"),
        (lambda: rules.accepted_values("a", [1, date(2020, 1, 1)]), "several types"),
        (lambda: rules.accepted_values("a", [1, math.nan]), "NaN"),
        (lambda: rules.accepted_values("a", [datetime(2020, 1, 1), pd.NaT]), "NaN"),
        (lambda: rules.accepted_values("a", [[1]]), "can't be used in a rule"),
        (lambda: rules.accepted_values("a", [*"abcdefghijk", "\0"]), "NUL"),
        (lambda: rules.accepted_range("a", 2, 1), "No value lies between"),
        (lambda: rules.accepted_range("a", 1, 1, inclusive=False), "No value lies between"),
        (lambda: rules.accepted_range("a", math.nan), "NaN can't be a bound"),
        (lambda: rules.accepted_range("a", 1, date(2020, 1, 1)), "can't be compared"),
        (lambda: rules.accepted_range("a", min_value=1), "Give min, max"),
        (lambda: rules.matches("a", "(?=b)"), "not a regular expression"),
        (lambda: rules.length("a", 1.5), "whole number"),
        (lambda: rules.aggregate("a", "mode", min=1), "'mean'"),
        (lambda: rules.aggregate("a", "quantile", min=1), "go together"),
        (lambda: rules.aggregate("a", "mean", min="1"), "Give a number"),
        (lambda: rules.expression("e", "a > 0; SELECT 1"), "exactly one"),
        (lambda: rules.expression("e", "a > 0 FROM t"), "can't read"),
        (lambda: rules.expression("e", "COLUMNS(*) IS NOT NULL"), "one condition per column"),
        (lambda: rules.query("q", "DELETE FROM t"), "not a SELECT"),
        (lambda: rules.concatenation("a", ["b"], 1), "Give text"),
        (lambda: rules.relationships(["a", "b"], "p", "id"), "as many columns"),
        (lambda: rules.relationships("a", "x.y.z"), "not a table name"),
        (lambda: rules.relationships("a", "p", guard_parent="no"), "True or False"),
        (lambda: rules.freshness("a", timedelta(hours=-1)), "positive"),
        (lambda: rules.freshness("a", "24"), "such as '2 hours'"),
        (lambda: rules.deadline("25:00"), "not a time of day"),
        (lambda: rules.deadline(time(6, tzinfo=UTC)), "has an offset"),
        (lambda: rules.deadline("06:00", timezone="Mars/Base"), "not known"),
        (lambda: rules.row_count(-1), "whole number"),
        (lambda: rules.row_count(1, listing="a"), "Leave `listing` out"),
        (lambda: rules.batch_size(1, where="a > 0"), "Leave `where` out"),
        (lambda: rules.volume_change(), "no bounds"),
        (lambda: rules.volume_change(max_drop=0.5, history=2), "min_history"),
    ],
)
def test_a_bad_parameter_is_refused_when_the_rule_is_declared(declare, message):
    with pytest.raises(InvalidRule, match=message):
        declare()


@pytest.mark.parametrize(
    ("rule", "stem", "label", "dimension"),
    [
        (rules.not_null("a", "b"), "a__b__not_null", "a, b are never NULL", "completeness"),
        (rules.unique("a", where="b"), "a__unique", "a is unique, where b", "uniqueness"),
        (rules.accepted_values("a", {2, 1}), "a__accepted_values", "a is one of 1, 2", "validity"),
        (
            rules.accepted_range("a", Decimal("0.10"), inclusive=False),
            "a__accepted_range",
            "a is above 0.10",
            "validity",
        ),
        (
            rules.accepted_range("a", max=datetime(2020, 1, 1, tzinfo=UTC)),
            "a__accepted_range",
            "a is at most 2020-01-01 00:00:00+00:00",
            "validity",
        ),
        (
            rules.aggregate("a", "quantile", quantile=0.95, max=math.inf),
            "a__p95__aggregate",
            "the p95 of a is at most inf",
            "validity",
        ),
        (rules.relationships("a", "p", "id"), "a__relationships", "a is in p (id)", "consistency"),
        (
            rules.freshness("a", timedelta(days=2)),
            "a__freshness",
            "the latest a is at most 2 days old",
            "freshness",
        ),
        (
            rules.volume_change(max_drop=0.005),
            "volume_change",
            "a batch is at most 0.5% smaller than usual",
            "volume",
        ),
    ],
)
def test_a_rule_has_a_name_a_label_and_a_dimension_and_is_plain_json(rule, stem, label, dimension):
    assert rule.name_on(TableName("main", "t")) == f"t__{stem}"
    assert rule.name_on(TableName("shop", "t")) == f"shop__t__{stem}"
    assert (rule.label, rule.policy.dimension) == (label, dimension)
    assert Rule.from_json(json.loads(json.dumps(rule.to_json(), allow_nan=False))) == rule


def test_an_expression_may_unpack_columns_and_hold_a_subquery():
    sql = "coalesce(*COLUMNS(*)) IS NOT NULL OR EXISTS (SELECT * FROM other)"
    assert rules.expression("some", sql).spec["sql"] == sql
