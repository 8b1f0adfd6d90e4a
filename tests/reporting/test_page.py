import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from dagster_lakechecks import ConfigError, Lake, rules
from dagster_lakechecks.reporting import examples
from dagster_lakechecks.reporting.plots import Point, plot
from tests.audit.stories import expire
from tests.support import latest_snapshot, outside, table


@pytest.fixture
def report(tmp_path):
    def of(lake):
        lake.report(tmp_path / "report.html")
        return (tmp_path / "report.html").read_text("utf-8")

    return of


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def section(page, name):
    return words(re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1])


def cards(page):
    """The state and the text of each check."""
    found = re.findall(r'<article class="(\w+)">(.*?)</article>', page, re.DOTALL)
    named = ((re.search("<code>(.*?)<", body)[1], state, body) for state, body in found)
    return {name: (state, words(body)) for name, state, body in named if "<h4>" in body}


def states(page):
    return {name: state for name, (state, _) in cards(page).items()}


def test_a_check_stands_by_the_whole_table_under_todays_policy(lake, report):
    checks = [
        rules.accepted_range("a", 0, name="older", action="flag", reason="Sums need it."),
        rules.accepted_range("a", 0, name="share", warn_above="30%"),
        rules.accepted_range("a", max=9, name="aside", action="quarantine"),
        rules.batch_size(min=3, name="batch", severity="warn"),
        rules.row_count(min=1, name="metric"),
    ]
    lake.write("t", table(a=[-777, 1, 2, 3]), checks=checks)
    commit = lake.write("t", table(a=[4, 888]), mode="append", scope="load")
    assert commit.report["older"].status == "passed"

    page = report(lake)
    assert list(states(page).items()) == [
        *(("older", "failed"), ("batch", "warned"), ("share", "tolerated")),
        *(("aside", "passed"), ("metric", "passed")),
    ]
    assert "2 of 5 checks fail" in words(page)
    for text in ("Why: Sums need it.", "1 row failed", "1 of these came before it", "a -777"):
        assert text in cards(page)["older"][1]
    assert "Measured: last 5 5 4" in cards(page)["metric"][1]
    assert "t: 1 row kept out 1 row broke aside . a 888" in section(page, "quarantine")

    lake.set_policy("share", warn_above="10%")
    lake.add_checks("t", rules.batch_size(min=1, name="batch"))
    now = states(report(lake))
    assert (now["share"], now["batch"]) == ("warned", "failed")
    assert "Stale: " in cards(report(lake))["batch"][1]


def test_a_stale_result_never_looks_like_a_pass(lake, report):
    now = table(a=[1], at=[datetime.now(UTC)])
    with lake.transaction() as tx:
        tx.write("kept", now, checks=[rules.not_null("a", name="holds")])
        tx.write("edited", now, checks=[rules.not_null("a", name="data")])
        tx.write("clocked", now, checks=[rules.freshness("at", "1 day", name="clock")])
        tx.write("gone", now, checks=[rules.not_null("a", name="broken")])
        tx.write("ruled", now, checks=[rules.not_null("a", name="rule")])
        tx.write("bare", now)
    outside(lake, "INSERT INTO edited (a) VALUES (NULL)")
    outside(lake, "DROP TABLE gone; CREATE VIEW checks.never AS FROM kept WHERE a < 0")
    outside(lake, "CREATE OR REPLACE VIEW checks.rule AS FROM ruled")

    page = report(lake)
    expected = {
        "broken": ("errored", "there is no table gone"),
        "data": ("unknown", "snapshot 2 changed what it reads outside the gate"),
        "clock": ("unknown", "can change with no commit"),
        "never": ("unknown", "no stamp has a result for it"),
        "rule": ("unknown", "snapshot 5 changed"),
        "holds": ("passed", "No row failed at snapshot 1"),
    }
    assert states(page) == {name: state for name, (state, _) in expected.items()}
    for name, (_, why) in expected.items():
        assert why in cards(page)[name][1]
    assert "No check belongs to 1 table: bare" in section(page, "unknown")
    assert re.findall(r'"Changed">(.*?)<', page) == ["(rules)", "(rules)", "gone", "edited"]

    expire(lake, 2)  # nothing tells what it changed
    page = report(lake)
    assert states(page)["holds"] == "unknown"
    assert "1 commit expired with no record" in section(page, "ungated")


def test_rows_are_shown_only_as_sample_allows(lake, lake_options, report, monkeypatch):
    checks = [
        rules.expression("private", "a != 1", action="flag", sample=0),
        rules.expression("listed", "a != 2", action="flag", listing="a"),
        rules.expression("one", "a NOT IN (3, 4)", action="flag", sample=1),
        rules.expression("private_aside", "a NOT IN (5, 6)", action="quarantine", sample=0),
        rules.expression("aside", "a NOT IN (6, 7)", action="quarantine"),
        rules.expression("listed_aside", "a != 8", action="quarantine", listing="a"),
    ]
    lake.write("t", table(a=range(10), b=[f"cell{n}" for n in range(10)]), checks=checks)

    for limit in ("LEAST_SECONDS", "SECONDS_FOR_QUARANTINED"):
        monkeypatch.setattr(examples, limit, 60)  # the machine may be busy

    def shown(lake):
        return re.findall(r"cell\d", report(lake))

    assert shown(lake) == ["cell3", "cell7"]
    with Lake(**lake_options, sample=0) as private:
        page = report(private)
    assert ("<td" in page, "t: 4 rows kept out" in words(page)) == (False, True)

    monkeypatch.setattr(examples, "SECONDS_IN_ALL", 0)
    monkeypatch.setattr(examples, "LEAST_SECONDS", 0)
    assert "2 rows failed" in (card := cards(report(lake))["one"][1])
    assert "No rows are shown, to keep the report quick" in card
    lake.drop_checks("aside")  # its `sample` goes with it
    assert shown(lake) == []


@pytest.mark.e2e
@pytest.mark.parametrize("backend", ["sqlite", "duckdb", "postgres"])
def test_archived_stamps_still_hold_and_archived_outside_commits_still_spoil_them(lake, report):
    assert "The lake has no checks" in report(lake)
    for name in ("t", "u"):
        lake.write(name, table(a=[1]), checks=[rules.not_null("a", name=name)])
    outside(lake, "INSERT INTO u VALUES (NULL)")
    raising = rules.expression("raises", "a::INTEGER > 0", severity="warn")
    lake.write("v", table(a=["x"]), checks=[raising])
    lake.upkeep(keep=timedelta(0), grace=timedelta(0))
    before = latest_snapshot(lake)
    page = report(lake)
    assert states(page) == {"t": "passed", "u": "unknown", "raises": "errored"}
    assert "Could not convert" in cards(page)["raises"][1]
    assert latest_snapshot(lake) == before


def test_a_bad_path_is_refused_by_its_cause(lake, tmp_path):
    (tmp_path / "folder.html").mkdir()
    for out, cause in {
        tmp_path / "report.pdf": "must end in .html",
        tmp_path / "none" / "report.html": "there is no folder",
        tmp_path / "folder.html": "is a folder",
        tmp_path / f"{'long' * 99}.html": "name too long",
        "s3://bucket/report.html": "not a URL",
        None: "out must be of type",
    }.items():
        with pytest.raises(ConfigError, match=cause):
            lake.report(out)


def test_a_long_series_is_thinned_and_keeps_its_spike_and_its_failure():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    points = [Point(start + timedelta(hours=n), 9 * (n == 2501), n == 7501) for n in range(10_001)]
    drawn = plot("Failing rows", points)
    assert (drawn.high, "L25.0 0L" in drawn.line, drawn.failures) == (9, True, "M75.0 100h0")
    assert drawn.line.count("L") < 110


@pytest.mark.e2e
def test_quarantined_rows_outlive_their_table_and_stay_as_private_as_their_rule_was(lake, report):
    valid = rules.expression("valid", "id > 0", action="quarantine", sample=0)
    lake.write("people", table(id=[1, -2], ssn=["a", "SECRET"]), checks=[valid])
    lake.drop_checks("valid")
    lake.write("other", table(id=[1]), checks=[rules.not_null("id", name="valid")])
    outside(lake, "DROP TABLE people")
    outside(lake, "CALL ducklake_expire_snapshots('lake', older_than => now())")
    page = report(lake)
    assert "people: 1 row kept out" in section(page, "quarantine")
    assert "SECRET" not in page


@pytest.mark.e2e
def test_a_failed_rule_about_loads_stands_until_the_next_load(lake, report):
    lake.write("t", table(a=[1]), checks=[rules.batch_size(min=3, name="size", action="flag")])
    with lake.transaction() as tx:
        tx.sql("UPDATE t SET a = 2")
    assert states(report(lake)) == {"size": "failed"}
