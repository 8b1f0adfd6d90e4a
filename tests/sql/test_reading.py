import pytest

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql import reading
from dagster_lakechecks.sql.namespace import Namespace, View

A, B, NESTED = (TableName("main", name) for name in ("a", "b", "nested"))


def read(sql, nested="FROM b"):
    macros = ((TableName("main", "in_b"), "SELECT x IN (FROM b)"),)
    views = {NESTED: View(NESTED, nested)}
    return reading.read(sql, Namespace("lake", frozenset({A, B}), views, macros), ["main"])


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("FROM a JOIN b USING (x)", "ab"),
        ("FROM lake.b JOIN LAKE.main.A USING (x)", "bA"),
        ("SELECT (FROM a LIMIT 1) FROM b", "ba"),
        ("WITH first AS (FROM a), second AS (FROM b) FROM second, first", "ba"),
        ("WITH a AS (FROM b) FROM a", "b"),
        ("WITH a AS (FROM a) FROM a", "a"),
        ("FROM (WITH a AS (FROM b) FROM a), a", "ba"),
        ("WITH RECURSIVE a AS (FROM a UNION FROM a) FROM a", "a"),
        ("FROM a WHERE x IN (FROM nested)", "ab"),
        ("FROM a WHERE in_b(x)", "ab"),
        ("FROM range((SELECT max(x) FROM b))", "b"),
    ],
)
def test_the_tables_of_a_view_with_its_owner_first(sql, tables):
    found = read(sql)
    assert ("".join(table.name for table in found.tables), found.opaque) == (tables, None)


@pytest.mark.parametrize(
    "sql", ["FROM query('FROM a')", "FROM duckdb_tables()", "FROM information_schema.columns"]
)
def test_inputs_that_cannot_be_told(sql):
    assert read(sql).opaque


def test_the_fingerprint_covers_nested_views_and_not_their_spelling():
    assert read("FROM nested").fingerprint == read("select *  from main.nested").fingerprint
    assert read("FROM nested").fingerprint != read("FROM nested", "FROM b WHERE x > 0").fingerprint
