import random
from datetime import date

import pytest

from dagster_lakechecks import (
    ChecksFailed,
    ConfigError,
    InvalidData,
    QueryFailed,
    rules,
)
from tests.support import latest_snapshot, rows, stamp, table

POSITIVE = rules.accepted_range("n", min=1, name="positive", action="quarantine")
NAMED = rules.not_null("name", name="named", action="quarantine", listing="id")


def set_aside(lake, columns="id"):
    return rows(lake, f"SELECT {columns} FROM _quarantine.main__t ORDER BY ALL")


def landed(lake, columns="id"):
    return rows(lake, f"SELECT {columns} FROM t ORDER BY ALL")


@pytest.mark.every_catalog
def test_failing_rows_are_set_aside_in_the_same_commit_with_the_rules_that_they_broke(lake):
    before = latest_snapshot(lake)
    source = table(id=[1, 2, 3, 4], n=[1, 0, None, -1], name=["a", "b", "c", None])
    commit = lake.write("t", source, checks=[POSITIVE, NAMED], not_null="name")

    assert commit.snapshot_id == latest_snapshot(lake) == before + 1
    assert landed(lake) == [(1,), (3,)]
    columns = "id, n, _lakechecks_rules, now() - _lakechecks_time < INTERVAL 5 MINUTES"
    assert set_aside(lake, columns) == [
        (2, 0, ["positive"], True),
        (4, -1, ["named", "positive"], True),
    ]
    assert (commit.writes[0].rows, commit.writes[0].rows_quarantined) == (2, 2)
    result = commit.report["named"]
    assert (result.status, result.action) == ("failed", "quarantine")
    assert (result.n_fail, result.n_quarantined, result.sample) == (0, 1, ({"id": 4},))
    assert stamp(lake)["lakechecks"]["status"] == "failed"
    assert lake.run_checks().status == "passed"


@pytest.mark.parametrize("mode", ["append", "merge", "replace"])
def test_every_row_lands_or_is_set_aside(lake, mode):
    generator, held, expected_aside = random.Random(mode), [], []
    lake.write("parents", table(p=[0, 1, 2]))
    checks = [POSITIVE, rules.relationships("p", "parents", action="quarantine")]
    for day in (1, 2, 1):
        batch = [
            (id_, generator.choice([None, 0, 1, 2]), generator.choice([None, 1, 2, 3]), day)
            for id_ in generator.sample(range(20), 12)
        ]
        good = [row for row in batch if row[1] != 0 and row[2] != 3]
        expected_aside += [row for row in batch if row not in good]
        if mode == "merge":  # a row that is set aside leaves the old one in place
            held = [row for row in held if row[0] not in {new[0] for new in good}]
        held = [row for row in held if mode != "replace" or row[3] != day] + good

        columns = dict(zip(["id", "n", "p", "day"], zip(*batch, strict=True), strict=True))
        options = {"merge": {"key": "id"}, "replace": {"partition": {"day": day}}}.get(mode, {})
        (write,) = lake.write(
            "t", table(**columns), mode=mode, checks=checks, max_quarantine=1.0, **options
        ).writes
        assert (write.rows, write.rows_quarantined) == (len(good), len(batch) - len(good))
    assert sorted(landed(lake, "*"), key=repr) == sorted(held, key=repr)
    assert sorted(set_aside(lake, "id, n, p, day"), key=repr) == sorted(expected_aside, key=repr)


def test_the_children_of_a_row_that_is_set_aside_follow_it(lake):
    boss = rules.relationships("boss", "t", "id", name="boss", action="quarantine", where="id < 99")
    options = {"mode": "merge", "key": "id", "checks": [POSITIVE, boss], "max_quarantine": 1.0}
    source = table(id=[1, 2, 3, 4, 5, 6], boss=[2, None, 1, 3, 4, 9], n=[1, 1, 0, 1, 1, 1])
    lake.write("t", source, **options)
    assert landed(lake) == [(1,), (2,)]
    assert set_aside(lake, "id, _lakechecks_rules[1]") == [
        (3, "positive"),
        *((id_, "boss") for id_ in (4, 5, 6)),
    ]

    # The bad update of 1 leaves the old 1, which is a parent still.
    lake.write("t", table(id=[1, 7], boss=[2, 1], n=[0, 1]), **options)
    assert landed(lake, "id, n") == [(1, 1), (2, 1), (7, 1)]

    lake.retry_quarantined("t", fix={"n": "2"}, key="id")
    assert (len(landed(lake)), set_aside(lake)) == (6, [(6,)])


def test_the_writes_of_one_transaction_share_a_quarantine(lake):
    with lake.transaction() as tx:
        tx.write("t", table(n=[1, -1]), checks=POSITIVE)
        tx.write("t", table(n=[2, -2], new=[3, 4]), mode="append")
    assert tx.commit.report["positive"].n_quarantined == 2
    assert set_aside(lake, "n, new") == [(-2, 4), (-1, None)]


def test_too_large_a_share_rejects_the_load_and_another_action_sets_nothing_aside(lake):
    lake.write("t", table(n=[1, 0]), checks=POSITIVE)
    before = latest_snapshot(lake)
    for limit in ({}, {"max_quarantine": 1}, {"max_quarantine": "66%"}):
        with pytest.raises(ChecksFailed, match=r"2 of the 3 rows .* max_quarantine") as rejected:
            lake.write("t", table(n=[1, 0, 0]), mode="append", **limit)
        assert rejected.value.report["positive"].rejects
    with pytest.raises(ChecksFailed, match="1 failing row"):
        lake.write("t", table(n=[1, 0]), mode="append", action="reject")
    assert lake.write("t", table(n=[1, 0]), mode="append", dry_run=True).writes[0].rows == 1
    assert latest_snapshot(lake) == before

    lake.write("t", table(n=[-1]), mode="append", action="flag")
    result = lake.write("t", table(n=[2]), mode="append").report["positive"]
    assert (result.n_fail, result.rejects) == (1, False)  # an old row is not this load's to move
    assert (landed(lake, "n"), set_aside(lake, "n")) == ([(-1,), (1,), (2,)], [(0,)])


def test_failures_that_are_no_rows_of_the_batch_reject(lake):
    lake.write("parents", table(p=[1]))
    known = rules.relationships("p", "parents", action="quarantine")
    lake.write("t", table(p=[1]), checks=known)
    with pytest.raises(ChecksFailed, match="not rows of the batch"):
        lake.write("parents", table(p=[2]))
    with pytest.raises(ChecksFailed, match="not rows of the batch"), lake.transaction() as tx:
        tx.sql("UPDATE t SET p = 5")


def test_a_rule_that_raises_rejects_the_load_and_the_others_are_reported(lake):
    number = rules.expression("number", "code::INTEGER > 0", action="quarantine")
    source = table(code=["1", "x", "2"], n=[1, 1, 0])
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", source, checks=[number, POSITIVE])
    report = rejected.value.report
    assert (report["number"].status, report["positive"].n_quarantined) == ("errored", 1)

    nested = rules.expression("nested", "code::INTEGER IN (SELECT 1)", action="quarantine")
    with pytest.raises(QueryFailed, match=r"quarantine rule of t \(nested\) raised"):
        lake.write("t", source, checks=[nested])
    with pytest.raises(ChecksFailed, match=r"named.*errored"):
        lake.write("t", source, checks=[NAMED])
    with pytest.raises(InvalidData, match="reserves the name '_lakechecks_rules'"):
        lake.write("t", table(n=[1], _lakechecks_rules=["a"]), checks=[POSITIVE])
    assert rows(lake, "FROM (SHOW ALL TABLES) WHERE database = 'lake'") == []


def test_quarantine_follows_the_tables_schema(lake):
    options = {"checks": POSITIVE, "on_schema_change": "follow"}
    lake.write("t", table(id=[1, 2], n=[1, 0], old=["a", "b"], late=[None, None]), **options)
    day = date(2024, 1, 1)
    lake.write("t", table(id=["x", "y"], n=[1.5, 0.5], late=[day, day], new=[7, 8]), **options)
    lake.write("t", table(id=[5, 6], n=[1, 0], late=[day, day], new=[7, 9]), **options)
    assert set_aside(lake, "id, n, old, late, new") == [
        ("2", 0, "b", None, None),
        ("6", 0, None, day, 9),
        ("y", 0.5, None, day, 8),
    ]

    with lake.transaction() as tx:
        tx.sql("UPDATE _quarantine.main__t SET _lakechecks_superseded = NULL")
    with pytest.raises(InvalidData, match="values in 'old', which t no longer has"):
        lake.retry_quarantined("t", fix={"n": "1"})
    fix = {"n": "1", "old": "NULL", "id": "id::INTEGER"}
    lake.retry_quarantined("t", fix=fix, where="id != 'y'")
    assert landed(lake, "*") == [(2, 1, None, None), (5, 1, day, 7), (6, 1, day, 9)]
    assert set_aside(lake) == [("y",)]


def test_a_retry_lands_what_is_mended_and_loses_nothing(lake):
    with pytest.raises(ConfigError, match="No row of t has been quarantined"):
        lake.retry_quarantined("t")
    checks = [POSITIVE, rules.unique("id"), rules.batch_size(min=30)]
    source = table(id=range(40), n=[1, 1, 0, -1] * 10)
    lake.write("t", source, checks=checks)

    with pytest.raises(ChecksFailed, match="t__id__unique"):
        lake.retry_quarantined("t", fix={"n": "1", "id": "0"})
    for wrong in ({"fix": {"n": 1}}, {"where": "true); COMMIT; SELECT (1"}):
        with pytest.raises(ConfigError):
            lake.retry_quarantined("t", **wrong)
    assert len(set_aside(lake)) == 20

    (write,) = lake.retry_quarantined("t", fix={"n": "abs(n)"}).writes
    assert (write.rows, write.rows_quarantined) == (10, 10)
    lake.retry_quarantined("t", fix={"n": "1"}, where="random() < 0.5")
    assert sorted(landed(lake) + set_aside(lake)) == [(id_,) for id_ in range(40)]

    lake.drop_checks("positive")
    lake.retry_quarantined("t")
    assert (len(landed(lake)), set_aside(lake)) == (40, [])
    assert not lake.retry_quarantined("t").changed


def test_tables_whose_quarantine_has_one_name_keep_their_own_rows(lake):
    rule = rules.accepted_range("Order Date", min=1, action="quarantine")
    lake.write("a__b.c", table(**{"Order Date": [1, -1], "rowid": [1, 1]}), checks=rule)
    other = rules.accepted_range("Order Date", min=1, action="quarantine", name="other")
    lake.write("a.b__c", table(**{"Order Date": [1, -2], "rowid": [1, 1]}), checks=other)
    lake.retry_quarantined("a.b__c", fix={"Order Date": '-"Order Date"'})
    assert rows(lake, "FROM a.b__c ORDER BY 1") == [(1, 1), (2, 1)]
    assert rows(lake, "SELECT #1 FROM _quarantine.a__b__c") == [(-1,)]
