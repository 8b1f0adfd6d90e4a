"""Queries over t(a, b, s) and u(a, c), as `b`, `a`, `s` or `t` gets another name."""

import pytest

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.renaming import Rename, Rewriter, Unsure

T, U, V = (TableName("main", name) for name in "tuv")
COLUMNS = {T: ("a", "b", "s"), U: ("a", "c")}


def rewritten(sql, old, new):
    rename = Rename(T, V) if old == "t" else Rename(T, T, {old: new})
    rewriter = Rewriter(rename, Namespace("lake", frozenset(COLUMNS)), COLUMNS.__getitem__)
    return rewriter.query(sql, "main")


@pytest.mark.parametrize(
    ("sql", "old", "new"),
    [
        ("SELECT {}, 'b' FROM t JOIN u ON t.{} = c WHERE main.t.{} > 0", "b", "x"),
        ("WITH w AS (SELECT {} FROM t) SELECT w.{} FROM (FROM w) w", "b", "x"),
        ("FROM t o WHERE NOT EXISTS (FROM u WHERE u.a = o.{})", "a", "x"),
        ("SELECT {}.zip, t.{}.s, b.s FROM t WHERE ({} -> 'k') IS NULL", "s", "x"),
        ("SELECT CAST({} AS DECIMAL(38, 18)) FROM t", "b", "x"),
        ("SELECT u.c, t.{} FROM t, u", "b", "c"),
        ("SELECT {}.*, 't' FROM {} JOIN main.{} o ON lake.main.{}.a = o.a", "t", "v"),
    ],
)
def test_a_name_is_replaced_where_it_is_sure_to_be_meant(sql, old, new):
    found = rewritten(sql.replace("{}", old), old, new)
    assert found == syntax.render(syntax.parse(sql.replace("{}", new)))


@pytest.mark.parametrize(
    ("sql", "old", "new"),
    [
        ("FROM u WHERE EXISTS (FROM t WHERE a = 1)", "a", "x"),
        ("FROM u WHERE EXISTS (FROM t WHERE c = 1)", "b", "c"),
        ("SELECT -b AS b FROM t ORDER BY b", "b", "x"),
        ("SELECT list_filter([1], lambda x: x > b) FROM t", "b", "x"),
        ("SELECT * EXCLUDE (b) FROM t", "b", "x"),
        ("SELECT * RENAME (b AS z) FROM t", "b", "x"),
        ("SELECT * REPLACE (1 AS b) FROM t", "b", "x"),
        ("SELECT COLUMNS('^[ab]') FROM t", "b", "x"),
        ("FROM t NATURAL JOIN u", "a", "x"),
        ("FROM t UNION ALL BY NAME FROM u", "a", "x"),
        ("SELECT to_json(t) ->> 'b' FROM t", "b", "x"),
        ("SELECT to_json(struct_pack(b)) ->> 'b' FROM t", "b", "x"),
        ("SELECT to_json(struct_insert(s, t.b)) ->> 'b' FROM t", "b", "x"),
        ("SELECT user FROM t", "b", "user"),
        ("WITH t AS (FROM u) FROM t", "t", "v"),
        ("FROM t, u AS v", "t", "v"),
    ],
)
def test_it_gives_up_where_the_meaning_might_change(sql, old, new):
    with pytest.raises(Unsure):
        rewritten(sql, old, new)
