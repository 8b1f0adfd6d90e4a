"""A long list is parsed and written in parts, and gives what DuckDB gives for the whole."""

import json

import duckdb
import pytest

from dagster_lakechecks.sql import long_lists, syntax
from dagster_lakechecks.sql.forms import in_known_form

TEXTS = ", ".join(f"'größe, {n}'" for n in range(1300))
NUMBERS = " /* , */ , ".join(map(str, range(1001)))


@pytest.mark.parametrize(
    "sql",
    [
        f"FROM t WHERE a NOT IN ({TEXTS}) OR (b IN ({NUMBERS}, -1, c)) IN ({NUMBERS})",
        f"PIVOT t ON a IN ({TEXTS}) USING count(*)",
    ],
    ids=["filters", "pivot"],
)
def test_the_parts_make_the_whole(sql):
    assert long_lists.cut_out(sql)[1]
    (whole,) = duckdb.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchone()
    (written,) = duckdb.execute("SELECT json_deserialize_sql(?::JSON)", [whole]).fetchone()
    tree = json.loads(whole, object_hook=in_known_form)["statements"][0]["node"]
    assert (syntax.parse(sql) == tree, syntax.render(tree) == written) == (True, True)
