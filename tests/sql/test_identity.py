"""A stored rule keeps its policy for as long as its view is recognised."""

import json
from pathlib import Path

import duckdb
import pytest

from dagster_lakechecks.sql.identity import is_as_stored
from dagster_lakechecks.sql.namespace import View

STORED = json.loads((Path(__file__).parents[1] / "formats" / "format-1-views.json").read_text())
"""The name, fingerprint and SQL of rules as the first release stored them, under DuckDB 1.5."""


@pytest.fixture(scope="module")
def view_of():
    connection = duckdb.connect()
    # DuckDB 1.5 spells each lambda with an arrow, which 2.0 binds only if it is told to.
    connection.execute("ATTACH ':memory:' AS lake; SET lambda_syntax = 'ENABLE_SINGLE_ARROW'")
    connection.execute("CREATE TABLE lake.t (k INTEGER, v DOUBLE, s VARCHAR, d DATE)")

    def stored_and_read_back(header, sql):
        connection.execute(f"CREATE OR REPLACE VIEW lake.{header} AS {sql}")
        query = "SELECT schema_name, view_name, sql, comment FROM duckdb_views() WHERE NOT internal"
        row = connection.execute(query).fetchone()
        connection.execute(f'DROP VIEW lake."{row[1]}"')
        return View.of(*row)

    return stored_and_read_back


@pytest.mark.parametrize(("name", "fingerprint", "sql"), STORED, ids=[row[0] for row in STORED])
def test_a_view_is_known_by_its_stored_text_whatever_its_tree(view_of, name, fingerprint, sql):
    respelled = view_of(name, sql).sql.replace("SELECT", "select")
    assert is_as_stored(respelled, sql, fingerprint)
    assert is_as_stored(respelled, sql, "v1:of another DuckDB's tree")
    assert not is_as_stored(view_of(name, f"FROM ({sql}) WHERE false").sql, sql, fingerprint)


def test_a_views_header_is_told_from_its_select(view_of):
    view = view_of('"as é (x"("AS", "a ""b"",")', "SELECT k AS x, 'AS;' FROM main.t")
    assert (view.name.name, view.column_aliases) == ("as é (x", ("AS", 'a "b",'))
    assert view.sql == "SELECT k AS x, 'AS;' FROM main.t"
