import pytest
import yaml

from dagster_lakechecks import ConfigError, Lake, Query, rules
from dagster_lakechecks.rules.formats.mappings import from_mapping
from tests.support import latest_snapshot, outside, table


@pytest.fixture
def shop(lake):
    lake.write("customers", table(id=[1, 2, 3], name=["a", "b", None]))
    orders = {
        "id": [1, 2, 3, 4],
        "customer_id": [1, 1, 9, None],
        "status": ["paid", "no", "paid", "it's new"],
        'n "items"': [1, 0, 2, 2],
        "total": [5.0, 1.0, 2.0, None],
        "note": ["x", None, None, None],
    }
    lake.write("orders", table(**orders))
    outside(
        lake,
        """CREATE VIEW paid AS SELECT customer_id AS buyer, total / "n ""items\"\"" AS price,
           coalesce(note, '') AS note FROM orders WHERE status IN ('paid', 'refunded');
           CREATE VIEW revenue AS WITH p AS (FROM paid)
           SELECT c.name, sum(price) FROM customers c JOIN p ON p.buyer = c.id GROUP BY ALL""",
    )
    return lake


def counts(suggestions):
    return {suggestion.name: suggestion.n_fail for suggestion in suggestions}


def test_rules_come_from_joins_filters_divisors_and_selected_columns(shop):
    before = latest_snapshot(shop)
    found = shop.suggest("orders", {"the report": ["total", "note"]})
    assert counts(found) == {
        "orders__customer_id__relationships": 1,
        'orders__n "items"__not_zero': 1,
        "orders__status__accepted_values": 0,
        "orders__customer_id__not_null": 1,
        "orders__status__not_null": 0,
        'orders__n "items"__not_null': 0,
        "orders__total__not_null": 1,
    }
    assert found[0].reason == "The view revenue joins it to customers, and expects a match there."
    assert found[2].rule.spec["values"] == ["it's new", "no", "paid", "refunded"]
    assert found[-1].reason == "the report selects it."
    assert counts(shop.suggest("customers")) == {
        "customers__id__unique": 0,
        "customers__id__not_null": 0,
        "customers__name__not_null": 1,
    }
    assert latest_snapshot(shop) == before

    pasted = [eval(suggestion.python, {"rules": rules}) for suggestion in found]
    listed = yaml.safe_load("\n".join(suggestion.yaml for suggestion in found))
    assert pasted == list(map(from_mapping, listed)) == [s.rule for s in found]
    assert counts(shop.add_checks("orders", pasted).report) == counts(found)
    assert shop.suggest("orders") == []


def test_queries_of_any_shape_are_read(lake):
    lake.write("s.lines", table(a=[1, 1, 2], b=[1, 1, 5]))
    lake.write("heads", table(a=[1, 2], b=[1, 2], c=[1, 2]))

    def kinds(query):
        return {s.name for s in lake.suggest("s.lines", query) if s.rule.kind != "not_null"}

    both, one = {"s__lines__a__b__relationships"}, {"s__lines__a__relationships"}
    assert kinds("FROM s.lines JOIN heads USING (a, b)") == both
    assert kinds("FROM heads NATURAL JOIN s.lines;") == both
    assert kinds(Query("FROM s.lines l, heads h WHERE l.a = h.a AND c > ?", [1])) == one
    assert kinds("FROM s.lines WHERE a IN (SELECT c FROM heads)") == one
    assert kinds("FROM s.lines l WHERE EXISTS (FROM heads h WHERE h.a = l.a)") == one
    assert kinds("SELECT 1 UNION SELECT 1 / b::DOUBLE FROM s.lines") == {"s__lines__b__not_zero"}
    assert not kinds(
        [
            "FROM s.lines ANTI JOIN heads USING (a)",
            "FROM s.lines l WHERE NOT EXISTS (FROM heads h WHERE h.a = l.a)",
            "FROM s.lines l LEFT JOIN range(3) r(n) ON r.n = l.a, (VALUES (1)), LATERAL (SELECT 1)",
            "SELECT a / nullif(b, 0), COLUMNS('a'), * EXCLUDE (b), sum(a) OVER () FROM s.lines",
            "WITH RECURSIVE r AS (SELECT a FROM s.lines UNION SELECT a FROM r) FROM r",
            "FROM s.lines PIVOT (count(*) FOR a IN (1, 2))",
        ]
    )
    for wrong, cause in (("DROP TABLE heads", "not a SELECT"), ({"x": ["z"]}, "'z'"), (3, "Query")):
        with pytest.raises(ConfigError, match=cause):
            lake.suggest("s.lines", wrong)


def test_a_rule_under_another_name_is_not_suggested_and_sample_0_shows_no_value(shop, lake_options):
    shop.add_checks("orders", rules.not_null("customer_id", "status", name="whole"))
    with Lake(**lake_options, sample=0) as private:
        found = private.suggest("orders")
    assert [s.rule.kind for s in found] == ["relationships", "expression", "not_null"]
