"""What the other folders ask of a tree or of a statement."""

import pytest

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql import outline, shapes, side_effects, syntax, trees
from dagster_lakechecks.sql.comparisons import why_unreadable
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.reading import read
from dagster_lakechecks.sql.usage import usage_of

T, U = TableName("main", "t"), TableName("main", "u")
NAMESPACE = Namespace("lake", frozenset({T, U}))


def reading(sql):
    return read(sql, NAMESPACE, ["main"])


@pytest.mark.parametrize(
    ("sql", "linear_in"),
    [
        ("FROM t WHERE abs(k) > 1", {T}),
        ("FROM t UNION ALL FROM t UNION ALL FROM t", {T}),
        ("FROM t UNION ALL (SELECT max(k) FROM t) UNION ALL FROM t", set()),
        ("FROM t JOIN u USING (k)", {T, U}),
        ("FROM t WHERE abs((SELECT max(k) FROM t)) > k", set()),
        ("FROM t LIMIT 10%", set()),
    ],
)
def test_the_tables_whose_rows_count_one_by_one(sql, linear_in):
    assert reading(sql).linear_in == linear_in


@pytest.mark.parametrize(
    ("sql", "shape", "says"),
    [
        ("SELECT k FROM t GROUP BY 1 HAVING count(*) > 1", "Grouped", True),
        ("SELECT k FROM t GROUP BY k HAVING count(*) > 0.5", "Grouped", False),
        ("SELECT k FROM t GROUP BY k HAVING count(v) > 1", "Grouped", False),
        ("FROM t QUALIFY row_number() OVER (PARTITION BY k) >= 2.0", "Grouped", True),
        ("FROM t QUALIFY count(v) OVER (PARTITION BY k) > 1", "Grouped", False),
        ("FROM t WHERE NOT EXISTS (FROM u WHERE u.k = t.k)", "Lookup", True),
        ("FROM t SEMI JOIN u USING (k)", "Lookup", False),
    ],
)
def test_a_shape_and_whether_it_asks_only_for_repeats_or_for_no_match(sql, shape, says):
    found = shapes.keyed_shape(reading(sql).tree, lambda source: {"k", "v"})
    assert type(found).__name__ == shape
    assert (found.only_repeats if shape == "Grouped" else found.anti) == says


def test_what_makes_a_count_unsteady():
    assert reading("FROM t WHERE abs(random()) > k").volatile
    assert reading("FROM t WHERE d < current_date").special_columns == {"current_date"}
    assert reading("FROM t LIMIT 10%").order_hazards.changes_count
    assert len(reading("SELECT sum(v), sum(k) OVER () FROM t").order_hazards.summed) == 2
    assert trees.may_see_a_zeros_sign(reading("FROM t WHERE v::TEXT = '-0.0'").tree)


def test_how_a_query_uses_its_columns():
    sql = "SELECT 1 / t.v FROM t JOIN u USING (k) WHERE t.s IN ('a', 'b') AND u.v = 1.5"
    usage = usage_of(reading(sql).tree, lambda table: ["k", "v", "s"])
    assert usage.joins == [((T, ("k",)), (U, ("k",)))]
    assert (usage.divisors, usage.values) == ([(T, "v")], [((T, "s"), ["a", "b"])])


def test_text_that_its_column_cannot_read():
    tree = reading("FROM t WHERE d IN ('2024-01-01', 'soon')").tree
    assert "'soon' can't be read as DATE" in why_unreadable(tree, lambda table: {"d": "DATE"})


def test_expressions():
    assert trees.is_one_for_each_column(syntax.parse_expression("abs(COLUMNS(*)) > 0"))
    assert not trees.is_one_for_each_column(syntax.parse_expression("coalesce(*COLUMNS(*))"))
    keys = trees.partition_keys('(A, year(d), bucket(4, "K"))')
    assert list(keys) == [("a", "identity"), ("d", "year"), ("k", "bucket(4)")]


def test_statements():
    found = outline.outline('WITH c AS (SELECT 1) DELETE FROM s."a""b" /* x */ WHERE k')
    assert (found.verb, found.name) == ("delete", ("s", 'a"b'))
    hidden = "FROM query('FROM ducklake_expire_snapshots(''lake'')')"
    assert side_effects.writers(hidden, NAMESPACE) == {"expire_snapshots"}
    assert side_effects.only_selects("EXPLAIN DELETE FROM t")
    assert not side_effects.only_selects("EXPLAIN ANALYZE DELETE FROM t")
