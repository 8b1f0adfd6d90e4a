"""Quarantined rows that a later load has overtaken stay on record, and are not retried."""

import random
from datetime import date

import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, Window, rules
from tests.support import outside, rows, table
from tests.writing.test_feed import FEED, POSITIVE, changes, held

ANY = {"checks": POSITIVE, "max_quarantine": 1.0}
MEND = {"n": "abs(n)"}


def on_record(lake, columns="n"):
    """The rows that wait, and those that are superseded."""
    query = (
        f"SELECT {columns} FROM _quarantine.main__t WHERE _lakechecks_superseded IS %s ORDER BY 1"
    )
    return tuple([row[0] for row in rows(lake, query % test)] for test in ("NULL", "NOT NULL"))


def load_day(lake, day, *values, **options):
    source = table(day=[day] * len(values), n=values)
    return lake.write("t", source, **{"partition": {"day": day}, **ANY, **options})


@pytest.mark.every_catalog
def test_a_replace_supersedes_the_rows_of_its_slice_and_no_others(lake):
    load_day(lake, 2, 2, -4)
    for values in ([1, -3], [1, -3]):
        load_day(lake, 1, *values)
    assert on_record(lake) == ([-4, -3], [-3])
    with pytest.raises(ChecksFailed):
        load_day(lake, 1, -1, max_quarantine=0)
    load_day(lake, 2, 5, mode="append")
    assert on_record(lake) == ([-4, -3], [-3])

    load_day(lake, 1, 1, 3)
    lake.retry_quarantined("t", fix=MEND)
    assert held(lake, "day, n") == [(1, 1), (1, 3), (2, 2), (2, 4), (2, 5)]
    assert on_record(lake) == ([], [-3, -3])
    assert not lake.retry_quarantined("t", fix=MEND, where="n = -3").changed


@pytest.mark.e2e
def test_a_whole_replace_supersedes_all_even_when_the_rule_is_gone(lake, tmp_path):
    lake.write("t", table(n=[1, -1]), **ANY)
    lake.drop_checks("positive")
    lake.write("t", table(n=[1]))
    assert on_record(lake) == ([], [-1])
    lake.report(page := tmp_path / "report.html")
    assert "kept out" not in page.read_text()


def test_a_merge_supersedes_the_rows_of_the_keys_that_it_writes_or_sets_aside(lake):
    merge = {"mode": "merge", "key": "id", **ANY}
    lake.write("t", table(id=[1, 2, 3], n=[-1, -2, -3]), **merge)
    lake.write("t", table(id=[1, 2], n=[10, -20]), **merge)
    assert on_record(lake) == ([-20, -3], [-2, -1])
    lake.retry_quarantined("t", fix={"id": "3", **MEND}, where="id = 2", key="id")
    assert on_record(lake) == ([-3], [-2, -1])  # a retry supersedes nothing


def test_a_retried_row_of_a_feed_never_overwrites_a_newer_one(lake):
    lake.write("t", changes(*((id_, 5, -id_) for id_ in range(1, 6))), **FEED, **ANY)
    later = changes((1, 6, None), (2, 4, None), (3, 4, 30), (4, 4, -40), (5, 4, 50))
    lake.write("t", later, **FEED, **ANY)
    assert on_record(lake) == ([-5, -4, -3, -2], [-40, -1])

    with lake.transaction() as tx:
        tx.sql("UPDATE t SET seq = 9 WHERE id = 5")
    with pytest.raises(ConfigError, match="Give key"):
        lake.retry_quarantined("t", sequence_by="seq")
    (write,) = lake.retry_quarantined("t", fix=MEND, key="id", sequence_by="seq").writes
    assert held(lake) == [(2, 5, 2), (3, 5, 3), (4, 5, 4), (5, 9, 50)]
    assert (write.rows_left_out, on_record(lake)) == (1, ([], [-40, -1, 5]))


@pytest.mark.e2e
def test_sql_supersedes_only_where_it_replaces_the_table(lake):
    lake.write("t", table(n=[1, -1]), **ANY)
    for script, waiting in [
        ("INSERT INTO t VALUES (2), (-2)", [-2, -1]),
        ("UPDATE t SET n = n + 1; INSERT INTO t VALUES (1)", [-2, -1]),
        ("DELETE FROM t WHERE n < 9; INSERT INTO t VALUES (1)", [-2, -1]),
        ("DELETE FROM t; INSERT INTO t VALUES (3), (-3)", [-3]),
        ("CREATE TABLE IF NOT EXISTS t (n BIGINT); INSERT INTO t VALUES (1)", [-3]),
        ("CREATE OR REPLACE TABLE t AS SELECT unnest([4, -4]) AS n", [-4]),
        ("CREATE TABLE next AS SELECT 5 AS n; DROP TABLE t; ALTER TABLE next RENAME TO t", []),
    ]:
        with lake.gated_connection() as connection:
            connection.execute(script)
        assert on_record(lake)[0] == waiting, script
    assert on_record(lake)[1] == [-4, -3, -2, -1]


@pytest.mark.e2e
@pytest.mark.parametrize("seed", range(3))
def test_after_a_retry_a_feed_has_left_the_latest_row_of_each_key(lake, seed):
    generator = random.Random(seed)
    events = [(seq % 9, seq, generator.choice([-1, 1]) * (seq + 1)) for seq in range(36)]
    expected = {id_: (id_, seq, abs(n)) for id_, seq, n in events}
    generator.shuffle(events)
    for start in range(0, len(events), 6):
        lake.write("t", changes(*events[start : start + 6]), **FEED, **ANY)
    lake.retry_quarantined("t", fix=MEND, key="id")
    assert held(lake) == sorted(expected.values())


@pytest.mark.e2e
def test_a_quarantine_of_an_earlier_release_gets_the_column_when_it_needs_it(lake):
    def columns():
        return lake.sql("FROM _quarantine.main__t").columns

    load_day(lake, 1, 1, -1)
    load_day(lake, 2, 2, -2)
    outside(lake, "ALTER TABLE _quarantine.main__t DROP _lakechecks_superseded")
    load_day(lake, 3, 3)
    assert "_lakechecks_superseded" not in columns()
    lake.write(
        "t", table(day=[1], n=[-1.5]), partition={"day": 1}, on_schema_change="follow", **ANY
    )
    assert on_record(lake) == ([-2, -1.5], [-1])


@pytest.mark.e2e
def test_the_loads_of_a_transaction_supersede_each_other(lake):
    for day in (1, 2):
        with lake.transaction() as tx:
            for n in (-1, -2, -3):
                load_day(tx, day, n)
    lake.retry_quarantined("t", fix=MEND)
    assert (held(lake, "day, n"), on_record(lake)) == ([(1, 3), (2, 3)], ([], [-2, -2, -1, -1]))


@pytest.mark.e2e
def test_rows_are_matched_in_the_tables_types_whatever_the_quarantine_has(lake):
    monday, tuesday = date(2024, 1, 1), date(2024, 1, 2)
    texts = table(day=["2024-01-01", "2024-01-02", "never"], id=["1", "2", "01"], n=[-1, -2, -3])
    lake.write("t", texts, **ANY)
    lake.write("t", texts[:0], partition={"day::DATE": monday})
    assert on_record(lake) == ([-3, -2], [-1])

    outside(lake, "CREATE OR REPLACE TABLE t (day DATE, id INTEGER, n BIGINT, shop INTEGER)")
    source = table(day=[tuesday], id=[1], n=[1], shop=[7])
    lake.write("t", source, mode="merge", key="id")
    lake.write("t", source, partition={"shop": 7})
    assert on_record(lake) == ([-3, -2], [-1])
    lake.write("t", source, partition={"day": Window(tuesday, date(2024, 1, 3))})
    assert on_record(lake) == ([-3], [-2, -1])


@pytest.mark.e2e
def test_tables_that_share_a_quarantine_supersede_only_their_own_rows(lake):
    for name, n in (("a__b.c", -1), ("a.b__c", -2), ("a.b__c", 2)):
        rule = rules.accepted_range("n", min=1, action="quarantine", name=name.replace(".", ""))
        lake.write(name, table(n=[1, n]), checks=rule)
    query = "SELECT n FROM _quarantine.a__b__c WHERE _lakechecks_superseded IS NULL"
    assert rows(lake, query) == [(-1,)]


def test_a_feed_supersedes_no_row_of_another_key(lake):
    checks = [rules.accepted_range("n", min=0, action="quarantine")]
    bad = {"checks": checks, "max_quarantine": 1.0}
    lake.write("t", table(id=[1, 1], seq=[1, 2], n=[-1, -2]), mode="append", **bad)
    lake.write(
        "t", table(id=[2], seq=[1], n=[-3]), mode="merge", key="id", sequence_by="seq", **bad
    )
    assert lake.retry_quarantined("t", fix={"n": "-n"}).writes[0].rows == 3
