"""`make test-sql` runs this folder under DuckDB 2.0 too, so it needs no lake and no fixture."""

import json
from decimal import Decimal

import duckdb
import pytest

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.forms import constant, in_known_form
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.reading import qualify, read

NAMESPACE = Namespace("lake", frozenset({TableName("main", "t")}))


@pytest.fixture(scope="module")
def database():

    connection = duckdb.connect()
    connection.execute("ATTACH ':memory:' AS lake; USE lake")
    connection.execute("CREATE TABLE t AS SELECT range AS k, range % 2 AS g FROM range(3)")
    return connection


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t",
        "FROM main.t WHERE k BETWEEN 0.5 AND 1e1 AND true",
        "WITH c(a) AS MATERIALIZED (FROM t) SELECT a FROM c",
        "WITH RECURSIVE c AS (SELECT k FROM t UNION SELECT k + 1 FROM c WHERE k < 4) FROM c",
        "FROM t UNION ALL FROM t UNION ALL FROM t EXCEPT ALL FROM t ORDER BY ALL LIMIT 4",
        "SELECT struct_pack(a := (SELECT max(k) FROM t), b := 'x'), CAST([k] AS TEXT[]) FROM t",
        "SELECT lag(k, 2, (SELECT count(*) FROM t)) OVER (ORDER BY k DESC) FROM t",
        "SELECT list(k ORDER BY k) FILTER (k IN (SELECT g FROM t)) FROM t GROUP BY g",
        "SELECT DISTINCT ON (g) * EXCLUDE (k) FROM t, (VALUES (1)) v, range(2) r LIMIT 100%",
        "SELECT CASE k WHEN 1 THEN 'A' END COLLATE nocase, list_filter([#1], lambda x: x) FROM t",
        "FROM t a ASOF JOIN t b ON a.k > b.k",
        "FROM t PIVOT (sum(k) FOR g IN (0, 1))",
    ],
)
def test_a_query_gives_its_own_rows_once_it_is_qualified_or_written_out(database, sql):
    reading = read(sql, NAMESPACE, ["main"])
    assert (list(map(str, reading.tables)), reading.opaque) == (["t"], None)
    expected = sorted(database.execute(sql).fetchall(), key=repr)
    with database.cursor() as other:
        other.execute("CREATE TEMP TABLE t (k BIGINT, g BIGINT)")
        for rewritten in (qualify(sql, NAMESPACE, ["main"]), reading.sql):
            assert sorted(other.execute(rewritten).fetchall(), key=repr) == expected != []


@pytest.mark.parametrize(
    ("sql", "value"),
    [("'it''s'", "it's"), ("-3", -3), ("1.50", Decimal("1.5")), ("1e3", 1000), ("NULL", None)],
)
def test_a_constant(sql, value):
    assert constant(syntax.parse_expression(sql)) == value


@pytest.mark.parametrize(
    ("known", "strange"),
    [
        ('"type":"BASE_TABLE"', '"type":"GRAPH_TABLE"'),
        ('"class":"COLUMN_REF"', '"class":"TABLE_LOOKUP"'),
        ('"having":null', '"having":null,"connect_by":null'),
        ('"key_targets":[]', '"key_targets":[],"statement":null'),
        ('"ref_type":"REGULAR"', '"ref_type":"NEAREST"'),
    ],
)
def test_a_form_that_is_not_known_is_refused(known, strange):
    sql = "WITH c AS (FROM t) FROM c JOIN t ON k"
    ((text,),) = syntax.ask_duckdb("SELECT json_serialize_sql(?)", sql)
    assert json.loads(text, object_hook=in_known_form)
    with pytest.raises(InvalidRule, match="does not know"):
        json.loads(text.replace(known, strange), object_hook=in_known_form)


@pytest.mark.parametrize(
    "sql",
    [
        "WITH gone AS (DELETE FROM t RETURNING *) FROM gone",
        "FROM t a JOIN t b NEAREST 2 BY DISTANCE a.k - b.k",
        "FROM lake.main.nested.t",
    ],
)
def test_what_only_duckdb_2_parses_is_not_stored_and_may_read_any_table(sql):
    with pytest.raises(InvalidRule):
        qualify(sql, NAMESPACE, ["main"])
    assert read(sql, NAMESPACE, ["main"]).opaque
