import pytest

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.sql import fragments


def test_only_the_given_database_is_taken_off():
    select = "WITH c AS (FROM Shop.s.a) SELECT shop.s.b.n FROM c, shop.s.b, far.s.d, shop.e;"
    bare = fragments.without_database(select, "shop")
    assert "SELECT s.b.n" in bare
    named = {("", "s", "a"), ("", "s", "b"), ("far", "s", "d"), ("", "shop", "e")}
    assert fragments.tables_named(bare) == named


def test_a_column_and_a_text_are_told_from_expressions():
    written = ["Id", '"a ""b"', "a.b", "a b", "f(a)", "order", "1"]
    assert list(map(fragments.column_named, written)) == ["Id", 'a "b', *[None] * 5]
    written = ["'it''s'", "''", "'a' || 'b'", "1"]
    assert list(map(fragments.text_spelled, written)) == ["it's", "", None, None]


def test_what_a_condition_is_about():
    written = ["a > (SELECT max(a) FROM t)", "sum(a) > 0", "lag(a) OVER () > 0"]
    assert list(map(fragments.is_about_one_row, written)) == [True, False, False]
    assert list(map(fragments.has_bare_or, ["a OR b", "(a OR b) AND 'or'"])) == [True, False]


def test_the_target_of_a_foreign_key():
    assert fragments.key_target('s."T" (a, "B")') == (("s", "T"), ["a", "B"])
    assert fragments.key_target("t") == (("t",), [])
    with pytest.raises(InvalidRule, match="is not a table with its columns"):
        fragments.key_target("t (a) ON DELETE CASCADE")
