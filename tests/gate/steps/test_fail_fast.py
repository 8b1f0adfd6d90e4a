from datetime import date

import duckdb
import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, InvalidData, Query, rules
from tests.support import latest_snapshot, rows, table

POSITIVE = rules.accepted_range("n", min=0, name="it's <positive> (")


def test_a_stream_that_is_bad_at_its_start_is_not_read_to_its_end(lake):
    read = []

    def stream():
        for index in range(1000):
            read.append(index)
            yield table(n=[-7 if index == 2 else 1] * 100, note=["a"] * 100)

    lake.write("t", table(n=pa.array([1], pa.int8()), note=["a"]), checks=POSITIVE)
    before = latest_snapshot(lake)
    with pytest.raises(ChecksFailed, match="n=-7, note=a") as rejected:
        lake.write("t", stream(), mode="append", fail_fast=True)
    assert rejected.value.report[POSITIVE.name].rejects
    assert len(read) < 10
    assert latest_snapshot(lake) == before


def test_an_endless_query_or_relation_stops_at_its_first_bad_row(lake):
    endless = "SELECT 5 - range AS n FROM range(1_000_000_000_000)"
    for source in (Query(endless), duckdb.connect().sql(endless)):
        with pytest.raises(ChecksFailed, match="fail_fast stopped"):
            lake.write("t", source, checks=POSITIVE, fail_fast=True)
    with pytest.raises(ChecksFailed, match="fail_fast stopped"):
        lake.write(
            "t",
            Query(endless),
            checks=rules.accepted_range("n", min=0, severity="warn"),
            fail_fast=True,
            strict=True,
        )


def test_it_rejects_no_load_that_the_gate_accepts(lake):
    def load(name, source, *checks, **options):
        return lake.write(name, source, checks=checks, fail_fast=True, **options).writes[0]

    def positive(**options):
        return rules.accepted_range("n", min=0, **options)

    bad = table(n=[1, -1], p=[1, None])
    load("warned", bad, positive(severity="warn"))
    load("flagged", bad, positive(), action="flag")
    load("tolerated", bad, positive(error_above="50%"))
    load("filtered", bad, positive(where="p = 1"))
    assert load("aside", bad, positive(), rules.not_null("p", action="quarantine")).rows == 1
    known = rules.relationships("n", "aside", action="quarantine")
    assert load("orphan", bad, positive(), known).rows == 1
    load("without", Query("FROM warned EXCEPT FROM warned WHERE n < 0"), positive())

    load("once", table(n=[1]), positive(), mode="append", load_id="monday")
    assert load("once", table(n=[-1]), mode="append", load_id="monday").already_loaded

    # Rules are about the values as the table holds them, and a merge keeps the other columns.
    typed = [
        rules.concatenation("text", "n"),
        rules.expression("half", "n // 2 = 1"),
        rules.accepted_values("day", [date(2024, 1, 1)]),
        rules.not_null("user", "text"),
        rules.expression("whole", "typed IS NOT NULL AND \"user\" = 'u'"),
    ]
    source = table(n=[3.0], text=["3"], day=["2024-01-01"], user=["u"])
    contract = {"n": "INTEGER", "text": "VARCHAR", "day": "DATE", "user": "VARCHAR"}
    load("typed", source, *typed, contract=contract)
    load("typed", source, *typed)
    load("typed", table(n=[3.0]), *typed, mode="merge", key="n")
    assert rows(lake, "FROM typed") == [(3, "3", date(2024, 1, 1), "u")]


def test_what_one_row_cannot_tell_is_left_to_the_gate(lake):
    lake.write("t", table(n=[1], code=["1"]), checks=POSITIVE)
    with pytest.raises(InvalidData, match=r"-1\.7"):
        lake.write("t", table(n=[-1.7], code=["1"]), fail_fast=True)
    checks = [rules.unique("n"), rules.expression("number", "code::INTEGER > 0")]
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", table(n=[1, 1], code=["1", "x"]), checks=checks, fail_fast=True)
    assert [result.status for result in rejected.value.report] == ["passed", "errored", "failed"]


def test_awkward_columns_pass_through_unchanged(lake):
    source = table(**{"by": [1], 'a"b': ["x"], "Order Date": [[1.5]], "größe": [None]})
    checks = [rules.not_null("by", 'a"b'), rules.length("Order Date", 1)]
    lake.write("select", source, checks=checks, fail_fast=True)
    assert lake.sql('FROM "select"').to_arrow_table().to_pydict() == source.to_pydict()
    with pytest.raises(ChecksFailed, match=r'fail_fast stopped.*a"b=x'):
        lake.write("select", source, checks=rules.matches('a"b', "y"), fail_fast=True)
