"""What SQL has really changed is found, and only that is checked."""

import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, rules
from tests.support import outside, rows, table


def run(lake, script, **options):
    with lake.gated_connection(**options) as con:
        con.execute(script)
    return con.outcome


def methods(lake, script, **options):
    return {result.name: result.method for result in run(lake, script, **options).report}


def test_a_flagged_row_stops_only_the_sql_that_concerns_it(lake):
    lake.write("flagged", table(x=[-1]), checks=[rules.accepted_range("x", 0)], action="flag")
    lake.write("t", table(x=[1, 5]), checks=[rules.expression("positive", "x > 0")])
    for script, checked in {
        "CREATE TABLE u AS FROM flagged; CREATE VIEW v AS FROM u": {},
        "CREATE TABLE IF NOT EXISTS flagged (x INT); DROP VIEW v; DROP TABLE u": {},
        "MERGE INTO t USING flagged ON t.x = 1 WHEN MATCHED THEN UPDATE SET x = 2": {
            "positive": "incremental"
        },
        "COMMENT ON TABLE t IS 'numbers'": {"positive": "carried"},
        "CREATE OR REPLACE TABLE t AS SELECT 3 AS x": {"positive": "full"},
        "CREATE MACRO m(x) AS x": {},
    }.items():
        assert methods(lake, script) == checked, script


def test_a_view_or_a_macro_that_a_check_reads_is_a_change_of_that_check(lake):
    lake.write("t", table(x=[1, 7]))
    run(lake, "CREATE VIEW v AS FROM t WHERE x < 5; CREATE MACRO big(x) AS x > 5")
    run(lake, "CREATE SCHEMA checks; CREATE VIEW checks.small AS FROM main.v WHERE big(abs(x))")
    for script in (
        "CREATE OR REPLACE VIEW v AS FROM t",
        "CREATE OR REPLACE MACRO big(x) AS true",
        "DROP VIEW v",
        "DROP VIEW v; ALTER TABLE t RENAME TO v",
    ):
        with pytest.raises(ChecksFailed, match="small"):
            run(lake, script)


@pytest.mark.parametrize("other", ["y", "filename", "rowid", "snapshot_id"])
def test_removed_rows_are_found_among_files_blocks_and_inlined_rows(lake, other):
    lake.write("parents", table(**{"id": range(9000), other: range(9000)}))
    lake.write("parents", table(**{"id": range(9000, 9100), other: range(100)}), mode="append")
    lake.write("children", table(id=[5, 5, 8500, 9050, 9099]))
    outside(lake, "DELETE FROM parents WHERE id = 4")
    lake.add_checks("children", rules.relationships("id", to="parents", name="known"))
    run(lake, "DELETE FROM parents WHERE id = 3")

    script = (
        "DELETE FROM parents WHERE id IN (5, 6, 9099); UPDATE parents SET id = 6 WHERE id = 8500"
    )
    result = run(lake, script, action="flag").report["known"]
    assert (result.n_fail, result.method) == (4, "incremental" if len(other) in (1, 8) else "full")


def test_rules_about_loads_judge_a_script_that_brings_rows(lake):
    lake.write("t", table(x=[1, 2]), checks=[rules.batch_size(min=2, name="two")])
    assert run(lake, "DELETE FROM t WHERE x = 1").report["two"].status == "skipped"
    assert run(lake, "INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)").report["two"].value == 2
    with pytest.raises(ChecksFailed, match="The batch has 0 rows"):
        run(lake, "INSERT INTO t FROM t WHERE false")


def test_a_views_rules_gate_the_tables_beneath_it(lake, tmp_path):
    lake.write("items", table(basket=[1, 1], price=[4, 5]))
    lake.write("baskets", table(basket=[1, 2]))
    run(lake, "CREATE VIEW totals AS SELECT basket, sum(price) AS total FROM items GROUP BY 1")
    known = rules.relationships("basket", to="baskets", guard_parent=False, name="known")
    small = rules.accepted_range("total", max=10, name="small", warn_above="50%", severity="error")
    assert lake.add_checks("totals", [small, known]).report.status == "passed"
    assert [(c.name, str(c.owner)) for c in lake.list_checks("items")] == [
        ("known", "totals"),
        ("small", "totals"),
    ]
    for batch, broken in (([1, 2], "small"), ([3, 1], "known")):
        with pytest.raises(ChecksFailed, match=broken):
            lake.write("items", table(basket=batch[:1], price=batch[1:]), mode="append")
    tolerated = run(lake, "INSERT INTO items VALUES (2, 11)").report["small"]
    assert (tolerated.status, tolerated.n_fail, tolerated.n_checked) == ("passed", 1, 2)
    assert run(lake, "DELETE FROM baskets").report["known"].action == "flag"
    assert (len(rows(lake, "FROM items")), lake.verify().problems) == (3, ())
    lake.report(tmp_path / "page.html")
    assert "totals" in (tmp_path / "page.html").read_text()
    with pytest.raises(InvalidRule, match="is a view"):
        lake.add_checks("totals", rules.batch_size(min=1))
