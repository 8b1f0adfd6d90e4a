import duckdb
import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, Lake, enforce, rules
from tests.support import rows, table

GOOD = [{"n": 1, "s": "a", "in": {"x": 1}}, {"n": 2, "s": "b", "in": {"x": 1}}]
BAD = {"n": 9, "s": "a", "in": {"x": None}}
CHECKS = [
    rules.not_null("t.in.x", listing=["id", "t.n"]),
    rules.unique("t.s", listing="t.n"),
    rules.accepted_values("t.n", [1, 2]),
    rules.accepted_range("T.N", max=2),
    rules.no_gaps("t.n", every=1),
    rules.no_gaps("id", every=1, by="t.s", name="series"),
    rules.concatenation("t.n", of="id"),
    rules.relationships("t.n", "parent", "key.n"),
    rules.group_row_count("t.s", max=1),
    rules.null_rate("t.in.x", max=0),
    rules.aggregate("t.n", "max", max=2, by="t.s"),
    rules.aggregate("t.n", "max", max=2, per="partition"),
    rules.equal_row_count("twin", by="t.s"),
]


def test_each_kind_reaches_into_a_struct_named_like_its_table(lake, lake_options):
    lake.write("parent", table(key=[{"n": 1}, {"n": 2}]))
    lake.write("twin", table(t=GOOD))
    assert lake.write("t", table(id=[1, 2], t=GOOD), checks=CHECKS).report.status == "passed"

    with Lake(**lake_options) as later, pytest.raises(ChecksFailed) as rejected:
        later.write("t", table(id=[3], t=[BAD]), mode="append")

    report = rejected.value.report
    assert [(result.status, result.n_fail) for result in report] == [("failed", 1)] * len(CHECKS)
    assert report["t__t.in.x__not_null"].sample == ({"id": 3, "t.n": 9},)
    with pytest.raises(ChecksFailed, match="relationships"):
        lake.write("parent", table(key=[{"n": 1}]))


def test_a_column_with_a_dot_in_its_name_wins(lake):
    checks = [rules.not_null("a.b")]
    lake.write("t", table(a=[{"b": 1}]), checks=checks)
    with pytest.raises(ChecksFailed, match="1 failing row"):
        lake.write("t", table(**{"a": [{"b": 1}], "a.b": [None]}), checks=checks)
    lake.write("t", table(**{"a": [{"b": None}, {"b": 1}], "a.b": [1, 1]}), checks=checks)
    assert lake.run_checks().status == "passed"


def test_a_field_that_the_struct_lacks_is_named(lake):
    lake.write("t", table(a=[{"b": 1}], n=[1]))
    for name, cause in [("a.c", 'key "c"'), ("n.c", "n.c")]:
        with pytest.raises(InvalidRule, match=cause):
            lake.add_checks("t", rules.not_null(name))


def test_a_field_quarantines_and_fails_fast_from_the_first_load(lake):
    batch = table(a=[{"b": 1}, {"b": -1}])
    with pytest.raises(ChecksFailed, match="fail_fast stopped"):
        lake.write("t", batch, checks=[rules.accepted_range("a.b", 0)], fail_fast=True)
    lake.write("t", batch, checks=[rules.accepted_range("a.b", 0, action="quarantine")])
    assert rows(lake, "SELECT a.b FROM t") == [(1,)]
    assert rows(lake, "SELECT a.b FROM _quarantine.main__t") == [(-1,)]


def test_an_invariant_reads_a_field():
    relation = duckdb.connect().sql("SELECT {b: -1} AS a")
    with pytest.raises(duckdb.InvalidInputException, match="b is at least 0"):
        enforce(relation, rules.accepted_range("a.b", 0, listing="a.b")).fetchall()
