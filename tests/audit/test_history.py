from datetime import UTC, date, datetime, timedelta

import pytest

from dagster_lakechecks import ConfigError, rules
from tests.audit.stories import expire, set_extra_info, tell_cars_story
from tests.support import latest_snapshot, outside, stamp, table


def outcomes(entries):
    return [(entry.snapshot_id, entry.outcome) for entry in reversed(entries)]


def commit_outside(lake, sql, extra_info, author="R user"):
    with lake.connection() as connection:
        connection.execute(f"BEGIN; {sql}")
        connection.execute(
            "CALL lake.set_commit_message(?, 'by hand', extra_info => ?)", [author, extra_info]
        )
        connection.execute("COMMIT")
    return latest_snapshot(lake)


@pytest.mark.e2e
@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres+s3"])
def test_the_audit_of_the_cars_story(lake, cars):
    at = tell_cars_story(lake, cars)
    lake.write("other", table(a=[1]), checks=[rules.not_null("a")])

    entries = lake.history("CARS")
    assert outcomes(entries) == [
        (at.loaded, "unvalidated"),
        (at.ruled, "passed"),
        (at.by_hand, "ungated"),
        (at.flagged, "failed"),
        (at.corrected, "passed"),
        (at.narrowed, "passed"),
    ]
    assert (entries[2].author, entries[2].failed) == ("Data Engineer", {"cyl_known": 1})
    assert datetime.now(UTC) - entries[2].time < timedelta(minutes=5)

    first, second = lake.rule_history("hp_plausible")
    assert (first.author, first.message) == ("Data Manager", "Add the first checks")
    assert (second.author, second.change, second.snapshot_id) == ("Analyst", "changed", at.narrowed)
    assert (first.check.label, second.check.label) == ("hp is plausible", "hp is 40 to 400")
    assert second.differences == ("sql", "label")
    assert "500" in first.check.sql
    assert "400" in second.check.sql

    assert lake.first_failure("cyl_known") is None
    onset = lake.first_failure("cyl_known", snapshot=at.flagged)
    assert (onset.commit.snapshot_id, onset.exact) == (at.flagged, True)

    verification = lake.verify("cars")
    assert verification.counts == {"verified": 9, "ungated": 1}
    assert verification.status == "incomplete"
    assert lake.verify("other").status == "verified"

    restored = lake.restore("cars", at.loaded)
    assert (restored.report.status, restored.writes[0].rows) == ("passed", 32)


def test_foreign_extra_info_is_shown_and_never_an_error(lake):
    lake.write("t", table(a=[1]))
    infos = {
        '{"checks_failed":[{"check":"a_known","n_fail":2}]}': ("ungated", {"a_known": 2}),
        '{"checks_failed":[3,{"check":"x","n_fail":"many"}]}': ("ungated", {"x": None}),
        '{"lakechecks":{"format":2}}': ("unreadable", {}),
        "not json [bold]": ("ungated", {}),
        "[1]": ("ungated", {}),
        None: ("ungated", {}),
    }
    for info, expected in infos.items():
        commit_outside(lake, "INSERT INTO t VALUES (2)", info)
        (entry,) = lake.history("t", limit=1)
        assert (entry.outcome, entry.failed) == expected
        assert (entry.extra_info, entry.author) == (info, "R user")
    assert lake.verify().counts == {"ungated": 5, "unverifiable": 1}


def test_a_history_follows_a_rename_and_shows_who_dropped_a_check_or_the_table(lake):
    created = lake.write("old", table(a=[1]), checks=[rules.not_null("a", name="whole")])
    assert stamp(lake)["lakechecks"]["writes"][0]["table"] == ["main", "old"]
    dropped_check = commit_outside(lake, "DROP VIEW checks.whole", None)
    lake.write("other", table(a=[1]))
    renamed = commit_outside(lake, "ALTER TABLE old RENAME TO new", None)
    dropped = commit_outside(lake, "DROP TABLE new", None)

    assert [id_ for id_, _ in outcomes(lake.history("old"))] == [
        *(created.snapshot_id, dropped_check, renamed, dropped)
    ]
    assert [e.snapshot_id for e in lake.history("new")] == [dropped, renamed, created.snapshot_id]
    with pytest.raises(ConfigError, match=r"no table othr.*'other'"):
        lake.history("othr")


@pytest.mark.e2e
def test_a_rules_history_has_policies_nested_views_and_outside_edits(lake):
    lake.write("t", table(a=[1]))
    outside(lake, "CREATE VIEW v AS FROM t")
    lake.add_checks("t", rules.query("small", "FROM v WHERE a > 9"), author="one")
    lake.add_checks("t", rules.not_null("a"))
    lake.set_policy("small", severity="warn", author="two")
    commit_outside(lake, "CREATE OR REPLACE VIEW v AS FROM t WHERE a < 0", None, "three")
    commit_outside(lake, "COMMENT ON VIEW checks.small IS 'new'", None, "four")
    lake.drop_checks("small", author="five")

    versions = lake.rule_history("SMALL")
    assert [(v.author, v.change, v.differences, v.gated) for v in versions] == [
        ("one", "added", (), True),
        ("two", "changed", ("severity", "action"), True),
        ("three", "changed", ("nested view",), False),
        ("four", "changed", ("label",), False),
        ("five", "dropped", (), True),
    ]
    with pytest.raises(ConfigError, match="Did you mean 'small'"):
        lake.rule_history("smal")

    expire(lake, versions[0].snapshot_id)
    found = lake.rule_history("small")[0]
    assert (found.change, found.author) == ("found", None)


def test_expired_commits_stay_in_the_history_and_are_never_verified(lake):
    lake.write("gone", table(a=[1]))
    deleted = commit_outside(lake, "DELETE FROM gone", None)
    outside(lake, "DROP TABLE gone")
    lake.write("t", table(a=[1, 2]), checks=[rules.accepted_range("a", 0, name="r")], author="me")
    bad = lake.write("t", table(a=[-1]), mode="append", action="flag").snapshot_id
    lake.write("t", table(a=[3]), mode="append", action="flag")
    outside(lake, "DELETE FROM t WHERE a = 2")
    before = outcomes(lake.history("t"))
    lake.upkeep(keep=timedelta(0), grace=timedelta(0))

    entries = lake.history("t")
    assert outcomes([e for e in entries if e.outcome != "upkeep"]) == before
    assert all(entry.expired for entry in entries if entry.outcome != "upkeep")
    assert lake.history(limit=1)[0].outcome == "upkeep"
    assert (deleted, "ungated") in outcomes(lake.history("gone"))
    assert lake.verify("t").counts == {"unverifiable": 3, "ungated": 1}
    assert [(v.change, v.author) for v in lake.rule_history("r")] == [("added", "me")]
    onset = lake.first_failure("r")
    assert (onset.commit.snapshot_id, onset.exact) == (bad, True)


def test_a_history_shows_the_rows_and_partitions_of_its_table(lake, lake_options):
    positive = rules.accepted_range("a", 0, action="quarantine")
    lake.write("t", table(a=[1, 2]))
    with lake.transaction() as tx:
        tx.write("t", table(a=[3, 4, 5, -1]), checks=[positive], business_date=date(2026, 3, 1))
        tx.write("u", table(a=[1]), business_date=date(2026, 3, 2))
    outside(lake, "DELETE FROM t WHERE a = 3")

    def rows(entry):
        return entry.rows, entry.rows_removed, entry.rows_quarantined, entry.partitions

    ungated, both, _ = lake.history("t")
    assert (rows(ungated), rows(both)) == ((None, None, None, ()), (3, 2, 1, ("2026-03-01",)))
    assert rows(lake.history()[1]) == (4, 2, 1, ("2026-03-01", "2026-03-02"))

    by_dagster = stamp(lake, both.snapshot_id)
    assets = [{"partitions": ["eu", "us"]}, {"partitions": ["eu"]}, {"partitions": None}, 7]
    by_dagster["lakechecks"]["dagster"] = {"run_id": "run", "assets": assets}
    set_extra_info(lake_options["path"], both.snapshot_id, by_dagster)
    assert lake.history("t")[1].partitions == ("eu", "us")
    assert lake.results().select("run_id, partitions").fetchall() == [("run", ["eu", "us"])]


@pytest.mark.parametrize(
    "backend", ["sqlite", pytest.param("duckdb", marks=pytest.mark.e2e), "postgres"]
)
def test_a_change_of_rules_is_told_from_one_of_other_views(lake):
    lake.write("t", table(a=[1]), checks=[rules.batch_size(min=1)])
    rule, view, both = (True, False), (False, True), (True, True)
    edits = [
        ("CREATE VIEW inner_view AS FROM t", view),
        ("CREATE MACRO most() AS 9", view),
        ("CREATE VIEW outer_view AS FROM inner_view WHERE a > most()", view),
        ("CREATE VIEW checks.small AS FROM outer_view", rule),
        ("CREATE OR REPLACE VIEW inner_view AS FROM t WHERE a < 0", both),
        ("CREATE OR REPLACE MACRO most() AS 8", both),
        ("CREATE MACRO unused() AS TABLE FROM t", view),
        ("CREATE VIEW plain AS FROM t", view),
        ("DROP VIEW plain", view),
        ("COMMENT ON VIEW checks.small IS 'a is small'", rule),
        ("ALTER VIEW inner_view RENAME TO renamed", both),
        ("DROP VIEW checks.small", rule),
        ("DROP MACRO most", view),
        ("INSERT INTO t VALUES (2)", (False, False)),
    ]
    outside(lake, "CREATE SCHEMA IF NOT EXISTS checks")
    ids = [commit_outside(lake, sql, None) for sql, _ in edits]

    def told():
        entries = {entry.snapshot_id: entry for entry in lake.history()}
        assert [entries[id_].changed_rules for id_ in ids] == [any(kinds) for _, kinds in edits]
        return [(entries[id_].changed_checks, entries[id_].changed_views) for id_ in (1, *ids)]

    assert told() == [rule, *(kinds for _, kinds in edits)]
    assert {ids[4], ids[5]} <= {entry.snapshot_id for entry in lake.history("t")}
    lake.upkeep(keep=timedelta(0), grace=timedelta(0))
    assert told() == [rule, *(kinds for _, kinds in edits)]


def test_a_dropped_view_that_the_catalog_has_forgotten_is_not_called_harmless(lake):
    made = commit_outside(lake, "CREATE VIEW v AS SELECT 1", None)
    outside(lake, "DROP VIEW v")
    expire(lake, made)
    (entry,) = lake.history()
    assert (entry.changed_rules, entry.changed_checks, entry.changed_views) == (True, None, None)
