import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, Lake, rules
from tests.support import rows, stamp, table

CHECKS = [rules.accepted_range("amount", min=0, name="positive"), rules.unique("id", name="once")]
REFUND = table(id=[1, 2], amount=[5, -3])


def test_a_waiver_lets_one_load_pass_and_stays_on_record(lake, tmp_path):
    with pytest.raises(ChecksFailed, match=r"waive=\{'positive': 'the reason'\}"):
        lake.write("t", REFUND, checks=CHECKS)

    reason = "<b>refund</b> {SNAPSHOT_ID}"
    commit = lake.write("t", REFUND, checks=CHECKS, waive={"Positive": reason}, strict=True)

    result = commit.report["positive"]
    assert (result.status, result.action, result.waiver) == ("failed", "flag", reason)
    assert (commit.report.status, commit.report["once"].waiver) == ("warned", None)
    assert [c.get("waiver") for c in stamp(lake)["lakechecks"]["checks"]] == [None, reason]
    assert lake.history("t")[0].waived == {"positive": reason}
    assert lake.results("t").filter("waiver NOT NULL").select("check_name").fetchall() == [
        ("positive",)
    ]
    assert lake.verify().status == "verified"
    lake.report(tmp_path / "r.html")
    assert "&lt;b&gt;refund&lt;/b&gt;" in (tmp_path / "r.html").read_text()
    with pytest.raises(ChecksFailed, match="positive"):
        lake.write("t", REFUND)


def test_the_other_checks_still_gate(lake):
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", table(id=[1, 1], amount=[5, -3]), checks=CHECKS, waive={"positive": "ok"})
    assert [result.name for result in rejected.value.report if result.rejects] == ["once"]


@pytest.mark.parametrize(
    ("waive", "cause"),
    [
        ({"positiv": "ok"}, "no check 'positiv' to waive.*Did you mean 'positive'"),
        ({"positive": " "}, "has no reason"),
        ({"positive": None}, "waive"),
        (["positive"], "waive"),
    ],
)
def test_a_wrong_waiver_is_refused_before_a_stream_is_read(lake, waive, cause):
    stream = iter([REFUND])
    with pytest.raises(ConfigError, match=cause):
        lake.write("t", stream, checks=CHECKS, waive=waive)
    assert list(stream) == [REFUND]


def test_a_lake_can_forbid_waivers(lake_options):
    with Lake(**lake_options, allow_waivers=False) as lake:
        with pytest.raises(ConfigError, match="allow_waivers=False"):
            lake.write("t", REFUND, checks=CHECKS, waive={"positive": "ok"})
        with pytest.raises(ChecksFailed) as rejected:
            lake.write("t", REFUND, checks=CHECKS)
    assert "waive" not in str(rejected.value)


def test_sql_takes_a_waiver(lake):
    lake.write("t", table(id=[1], amount=[5]), checks=CHECKS)
    with pytest.raises(ConfigError, match="no check 'x'"), lake.transaction(waive={"x": "y"}) as tx:
        tx.sql("UPDATE t SET amount = 0")
    with lake.transaction(waive={"positive": "ok"}) as tx:
        tx.sql("UPDATE t SET amount = -1")
    with lake.gated_connection(waive={"positive": "ok"}) as con:
        con.execute("UPDATE t SET amount = amount - 1")
    assert rows(lake, "SELECT amount FROM t") == [(-2,)]


def test_a_waived_rule_neither_quarantines_nor_stops_a_batch_early(lake):
    checks = [*CHECKS, rules.accepted_range("id", max=1, action="quarantine", name="small")]
    lake.write("t", REFUND, checks=checks, fail_fast=True, waive={"positive": "a", "small": "b"})
    assert rows(lake, "FROM t ORDER BY id") == [(1, 5), (2, -3)]


@pytest.mark.e2e
def test_a_waived_quarantine_is_not_said_to_have_missed_its_rows(lake):
    rule = rules.accepted_range("n", min=0, name="plus", action="quarantine")
    commit = lake.write("t", table(n=[-1, 2]), checks=[rule], waive={"plus": "agreed"})
    assert (commit.report["plus"].waiver, commit.report["plus"].note) == ("agreed", None)
