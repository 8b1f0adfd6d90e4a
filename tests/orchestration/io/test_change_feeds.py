import dagster as dg
import pandas as pd
import pytest

from dagster_lakechecks import lake_table, rules
from tests.orchestration.runs import values
from tests.support import table
from tests.writing.test_feed import FEED, changes


def feed(source):
    @dg.asset(metadata=lake_table(**FEED, contract=dict.fromkeys(("id", "seq", "n"), "BIGINT")))
    def t():
        return source

    return t


@pytest.mark.e2e
def test_an_asset_merges_a_feed_and_a_foreign_key_guards_its_deletes(project):
    first = project.run(feed(changes((1, 2, 20), (1, 1, 10), (2, 1, 1), (3, 1, 1))))
    shown = values(first.materialized["t"])
    assert (shown["rows_written"], shown["rows_left_out"]) == (3, 1)
    assert "3 rows in t, with 1 more left out as deletes or as outdated" in shown["summary"]
    with project.lake() as lake:
        lake.write("children", table(id=[2]), checks=rules.relationships("id", "t", name="parent"))

    rejected = project.run(feed(changes((2, 2, None), (3, 2, None))))
    assert "parent" in rejected.error
    assert project.run(feed(changes((1, 1, 10), (3, 3, None)))).success
    assert project.run(feed(pd.DataFrame())).success
    assert project.rows("FROM t ORDER BY id") == [(1, 2, 20), (2, 1, 1)]
