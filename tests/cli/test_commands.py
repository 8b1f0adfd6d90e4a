import csv
import json
import re
import subprocess
import sys
from dataclasses import asdict

import duckdb
import pytest

from dagster_lakechecks import Lake, rules
from dagster_lakechecks.cli import main, output
from tests.audit.stories import set_extra_info, tell_cars_story
from tests.support import outside, stamp, table


@pytest.fixture
def command(capsys, monkeypatch, lake_options):
    """Runs the command on the test's lake, and gives its exit code and all that it printed."""
    if "path" in lake_options:
        monkeypatch.setenv("LAKECHECKS_PATH", str(lake_options["path"]))

    def run(*arguments):
        code = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in arguments and out else out + err

    return run


@pytest.mark.e2e
def test_an_audit_of_the_cars_story(lake, cars, command, lake_options, monkeypatch):
    at = tell_cars_story(lake, cars)
    folder = lake_options["path"]
    n_commits = len(lake.history())

    assert [c["name"] for c in command("list", "--json")[1]][:2] == ["cyl_known", "hp_plausible"]
    assert "hp is plausible" in command("list", "cars", "--snapshot", at.flagged)[1]
    assert command("run")[0] == 0
    code, text = command("run", "cars", "--snapshot", at.flagged)
    assert (code, "Audi 100 LS  40" in text) == (1, True)
    assert re.search(r"\nSnapshot \d+: \d checks? passed, 1 failed\.\n", text)
    assert "Audi" not in command("run", "--snapshot", at.flagged, "--sample", 0)[1]
    assert command("run", "--snapshot", at.loaded, "--json")[0] == 1  # unvalidated is no pass
    assert command("run", "--snapshot", at.loaded, "--rules", "today")[0] == 0
    assert command("rows", "cyl_known", "--snapshot", at.flagged, "--json") == (
        1,
        [{"model": "Audi 100 LS", "cyl": 40}],
    )
    code, text = command("history", "cars")
    assert [line.split()[0] for line in text.splitlines() if "UNGATED" in line] == [str(at.by_hand)]
    assert command("history", "--json", "-n", 3)[1][2]["failed"] == {"cyl_known": 1}
    assert "Analyst" in command("rule-history", "hp_plausible")[1]
    code, onset = command("first-failure", "cyl_known", "--snapshot", at.flagged, "--json")
    assert (code, onset["commit"]["snapshot_id"]) == (1, at.flagged)

    monkeypatch.setattr(output, "SECONDS_BETWEEN_LINES", 0)
    code, text = command("verify")
    assert (code, "9 verified, 1 ungated" in text, "Verifying: 3 of 6" in text) == (0, True, True)
    assert command("verify", "--fail-on", "ungated")[0] == 1
    assert len(lake.history()) == n_commits

    forged = stamp(lake, at.flagged)
    forged["lakechecks"]["checks"][0]["n_fail"] = 7
    set_extra_info(folder, at.flagged, forged)
    code, found = command("verify", "--json")
    assert (code, found["status"]) == (1, "failed")
    assert [(f["stamped"], f["counted"]) for f in found["findings"] if f["counted"]] == [(7, 1)]


@pytest.mark.e2e
def test_suggest_add_restore_drop_and_upkeep(lake, command, tmp_path):
    lake.write("t", table(a=[1, 2], b=[1, 2]))
    (tmp_path / "ratio.sql").write_text("SELECT a / b FROM t;")
    namespace = {}
    exec(command("suggest", "t", "--sql", tmp_path)[1], namespace)
    assert [rule.kind for rule in namespace["checks"]] == ["expression", "not_null"]
    file = tmp_path / "rules.yaml"
    file.write_text(command("suggest", "t", "--sql", tmp_path, "--yaml")[1], encoding="utf-16")

    assert command("add", "t", file, "--author", "me", "--metadata", "ticket=a=1")[0] == 0
    assert [check.rule for check in lake.list_checks()] == namespace["checks"][::-1]
    assert (lake.history()[0].author, lake.history()[0].metadata) == ("me", {"ticket": "a=1"})
    bad = lake.write("t", table(a=[3], b=[0]), mode="append", action="flag").snapshot_id
    assert command("restore", "t", "--last-passed", "--json")[1]["writes"][0]["rows"] == 2
    assert command("restore", "t", "--snapshot", bad)[0] == 1
    assert lake.sql("FROM t").shape[0] == 2

    assert command("add", "t", "--rule", "{rule: row_count, min: 9, severity: warn}")[0] == 0
    assert (command("run")[0], command("run", "--strict")[0]) == (0, 1)
    assert command("add", "t", "--rule", "{rule: row_count, min: 9}")[0] == 1
    assert command("drop", "t__row_count")[0] == 0
    assert command("upkeep", "--keep", "0", "--json")[1]["snapshots_expired"] > 0
    assert "(expired)" in command("history")[1]


def test_errors_exit_2_and_no_command_creates_a_lake(command, lake_options, monkeypatch):
    for arguments in (["run"], ["verify"], ["history"], ["drop", "x"], ["upkeep"]):
        code, text = command(*arguments)
        assert (code, "There is no lake" in text) == (2, True)
    assert not lake_options["path"].exists()

    with Lake(**lake_options) as lake:
        lake.write("t", table(a=[1]))
    for arguments, cause in {
        ("run", "tt"): "Did you mean 't'",
        ("run", "--snapshot", "yesterday"): "not a snapshot id",
        ("run", "--path", "a", "--catalog", "b"): "one of --path and --catalog",
        ("upkeep", "--keep", "30"): "not a length of time",
        ("restore", "t"): "one of --snapshot",
        ("add", "t", "--rule", "{rule: unique, columns: b}"): "don't fit",
        ("nothing",): "No such command",
    }.items():
        code, text = command(*arguments)
        assert (code, cause in text) == (2, True), text

    monkeypatch.setattr(Lake, "run_checks", lambda *_, **__: 1 / 0)
    assert command("run")[0] == 2


def test_text_from_the_lake_is_printed_as_text(lake, command):
    hostile = "[red]x[/] \x1b[2J\n9  passed"
    rule = rules.expression("[bold]", "x = 0", label=hostile, severity="warn")
    lake.write("t", table(a=[hostile], x=[float("nan")]), checks=[rule], author=hostile)
    for arguments in (
        ["list"],
        ["run"],
        ["history"],
        ["rows", "[bold]"],
        ["rule-history", "[bold]"],
    ):
        assert r"[red]x[/] \x1b[2J\n9  passed" in command(*arguments)[1]
    assert command("rows", "[bold]", "--json")[1] == [{"a": hostile, "x": "NaN"}]


@pytest.mark.parametrize("backend", ["postgres+s3"])
def test_a_shared_lake_is_reached_with_secrets_from_the_environment(
    lake, lake_options, command, monkeypatch
):
    lake.write("t", table(a=[1]), checks=[rules.not_null("a")])
    outside(lake, "INSERT INTO t VALUES (2)")
    server = lake_options["catalog"]
    catalog = f"postgres:host={server.host} port={server.port} dbname={server.database}"
    monkeypatch.setenv("LAKECHECKS_CATALOG", f"{catalog} user={server.user}")
    monkeypatch.setenv("PGPASSWORD", server.password)
    for name, value in asdict(lake_options["s3"]).items():
        if isinstance(value, str):
            monkeypatch.setenv(f"LAKECHECKS_S3_{name.upper()}", value)
    assert command("add", "t", "--rule", "{rule: unique, columns: a}")[0] == 0
    assert command("verify", "--json")[1]["counts"] == {"verified": 2, "ungated": 1}

    monkeypatch.setenv("LAKECHECKS_CATALOG", f"{catalog} user={server.user} password=mistyped")
    code, text = command("run")
    assert (code, "mistyped" in text) == (2, False)


def test_help_imports_neither_dagster_nor_duckdb():
    script = (
        "import sys; from dagster_lakechecks.cli import main; main(['add', '--help']); "
        "sys.exit(bool({'dagster', 'duckdb', 'pyarrow', 'rich'} & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "--catalog" in done.stdout) == (0, True)


def test_rows_go_to_a_file_whole_and_no_cell_is_a_formula(lake, command, tmp_path):
    texts = ["=1+1", "+1", "-5", "@a", "\tb", "\rc", 'a=\n,"', "", None, *["x"] * 141]
    rows = table(**{"=name": texts}, n=[-5] * 150, x=[float("-inf"), *[-0.5] * 149])
    checks = [rules.expression("all", "n > 0"), rules.expression("none", "n < 0")]
    lake.write("t", rows, checks=checks, action="flag")
    out = tmp_path / "rows.CSV"

    def written():
        with out.open(newline="") as file:
            return list(csv.reader(file))

    assert command("rows", "all", "--out", out) == (1, f"Wrote 150 of 150 failing rows to {out}.\n")
    header, *found = written()
    assert (header, len(found)) == (["'=name", "n", "x"], 150)
    assert found[:2] == [["'=1+1", "-5", "'-inf"], ["'+1", "-5", "-0.5"]]
    assert [row[0] for row in found[2:9]] == ["'-5", "'@a", "'\tb", "'\rc", texts[6], "", ""]

    code, said = command("rows", "all", "--out", out, "--limit", 2, "--json")
    assert (code, said["rows"], said["n_fail"], len(written())) == (1, 2, 150, 3)
    assert (command("rows", "none", "--out", out)[0], written()) == (0, [header])
    for arguments, cause in {
        ("--out", tmp_path / "rows.xlsx"): "must end in .csv or .parquet",
        ("--out", out, "--sample", 0): "--sample 0",
    }.items():
        code, text = command("rows", "all", *arguments)
        assert (code, cause in text) == (2, True), text

    assert "(rules)  150" in command("history")[1]
    assert command("report", "--out", page := tmp_path / "page.html")[0] == 0
    assert "1 of 2 checks fails" in page.read_text("utf-8")


@pytest.mark.e2e
def test_seal_and_unseal(lake, command):
    lake.write("t", table(a=[1]))
    assert command("seal", "t", "--author", "Steward")[0] == 0
    with pytest.raises(duckdb.TransactionException, match=r"main\.t is sealed"):
        outside(lake, "INSERT INTO t VALUES (2)")
    assert "(sealed t)" in command("history")[1]
    assert command("seal", "absent")[0] == 2

    assert command("unseal", "t")[0] == 0
    assert outside(lake, "INSERT INTO t VALUES (2)") == [(1,)]
