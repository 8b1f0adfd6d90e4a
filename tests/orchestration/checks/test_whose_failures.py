"""A result says whose failures it counts, and offers only a query that returns them."""

import json

import dagster as dg
import pytest

from dagster_lakechecks import lake_table, rules
from tests.orchestration.runs import values
from tests.support import outside, table

POSITIVE = rules.expression("positive", "id > 0")
DAYS = dg.StaticPartitionsDefinition(["mon", "tue"])


def appending(*ids, checks=(POSITIVE,), **options):
    metadata = lake_table(mode="append", checks=list(checks), **options)
    return dg.asset(name="t", metadata=metadata)(lambda: table(id=list(ids)))


def daily(*ids, checks=(POSITIVE,), **options):
    metadata = lake_table(partition_expr="day", checks=list(checks), **options)

    @dg.asset(partitions_def=DAYS, metadata=metadata)
    def t(context):
        return table(id=list(ids), day=[context.partition_key] * len(ids))

    return t


def test_a_clean_load_that_older_rows_reject_is_told_so_and_how_to_get_out(project):
    project.lake().write("t", table(id=[1, 2, -3]))
    run = project.run(appending(4, 5))
    result = run.checks["positive"]
    assert result.description.startswith(
        "Failed: 0 failing rows from this rejected load of 2 rows, and 1 older one in the table."
    )
    assert "1 failing row (0 from this load, 1 older)" in run.error
    assert all("scope='load'" in text for text in (run.error, result.description))
    assert "keep" not in result.description
    assert project.rows(values(result)["query"]) == [(-3,)]
    failure = values(run.data("STEP_FAILURE")[0].user_failure_data)
    assert failure["positive: query"] == values(result)["query"]
    assert project.run(appending(4, 5, scope="load")).success


@pytest.mark.e2e
def test_a_rejected_loads_own_rows_have_no_query_unless_they_were_kept(project, tmp_path):
    project.lake().write("t", table(id=[-1]))
    run = project.run(appending(-2, -3, 4))
    result = run.checks["positive"]
    assert "2 failing rows from this rejected load of 3 rows, and 1 older one" in result.description
    assert "keep_rejected" in result.description
    failure = values(run.data("STEP_FAILURE")[0].user_failure_data)
    assert not [name for name in (*result.metadata, *failure) if "query" in name]

    project.options["keep_failures"] = tmp_path / "kept"
    result = project.run(appending(-2, -3, 4)).checks["positive"]
    assert sorted(project.rows(values(result)["query"])) == [(-3,), (-2,), (-1,)]


@pytest.mark.e2e
def test_older_rows_that_fail_only_with_the_loads_new_column_have_no_query(project):
    project.lake().write("t", table(name=["older"]))
    result = project.run(appending(1, checks=[rules.not_null("id", name="id")])).checks["id"]
    assert "and 1 older one" in result.description
    assert "query" not in result.metadata


@pytest.mark.e2e
def test_a_metric_that_rejects_says_how_the_table_stands_without_the_load(project):
    few = [rules.row_count(max=2, name="few")]
    project.lake().write("t", table(id=[1]))
    said = project.run(appending(2, 3, checks=few)).checks["few"].description
    assert said.startswith("Failed: measured 3 on the table with this rejected load of 2 rows.")
    assert "Without this load the table passes." in said
    project.lake().write("t", table(id=[1, 2, 3]))
    said = project.run(appending(4, checks=few)).checks["few"].description
    assert "Without this load the table fails too, at 3." in said


@pytest.mark.e2e
def test_quarantined_rows_are_found_by_the_query_and_keep_the_backlog_yellow(project):
    aside = [rules.expression("positive", "id > 0", action="quarantine")]
    project.run(daily(1, -2, checks=aside), key="mon")
    run = project.run(daily(3, 4, -5, checks=aside, backlog_check=True), key="tue")
    said = run.checks["positive"].description
    assert said.startswith("Failed: 1 failing row from this load of 3 rows for partition `tue`")
    assert "`_quarantine.main__t`" in said
    assert "`lake.retry_quarantined('main.t')`" in said
    assert said.endswith("| id | day |\n| --- | --- |\n| -5 | tue |")
    assert [row[0] for row in project.rows(values(run.checks["positive"])["query"])] == [-5]
    left = values(run.checks["no_bad_rows_left"])
    assert (left["n_quarantined"], len(project.rows(left["quarantined: query"]))) == (2, 2)

    project.lake().retry_quarantined("main.t", fix={"id": "-id"})
    run = project.execute_checks(daily(checks=aside, backlog_check=True))
    assert run.passed == {"positive": True, "no_bad_rows_left": True}


@pytest.mark.e2e
@pytest.mark.filterwarnings("ignore::dagster.PreviewWarning")
@pytest.mark.parametrize("by_partition", [False, True])
def test_the_backlog_is_yellow_while_another_days_bad_row_remains(project, by_partition):
    options = {"backlog_check": True, "partitioned_checks": by_partition}
    project.run(daily(1, -2, action="flag", **options), key="mon")
    run = project.run(daily(3, **options), key="tue")
    assert (run.success, run.passed) == (True, {"positive": True, "no_bad_rows_left": False})
    assert run.checks["positive"].description == (
        "Passed: 0 failing rows from this load of 1 row for partition `tue`, and 1 older one in "
        "the table."
    )
    left = run.checks["no_bad_rows_left"]
    assert (left.severity.value, left.blocking) == ("WARN", False)
    assert project.rows(values(left)["positive: query"]) == [(-2, "mon")]
    assert project.run(daily(-3, **options), key="tue").passed["no_bad_rows_left"] is False
    assert project.run(daily(2, **options), key="mon").passed["no_bad_rows_left"] is True


def test_the_overview_starts_with_a_sentence_and_the_lakes_text_is_no_markdown(project):
    text = "![x](http://a/b) | *b* <i>\n# c, 0 < a_b"
    rule = rules.expression("plain", "false", label=text)
    metadata = lake_table(checks=[rule], action="flag")
    run = project.run(dg.asset(name="t", metadata=metadata)(lambda: table(_a_=[text])))
    assert run.checks["plain"].description.splitlines()[2:] == [
        r"| \_a\_ |",
        "| --- |",
        r"| ![x\](http://a/b) \| \*b\* \<i> # c, 0 < a_b |",
    ]
    shown = values(run.materialized["t"])
    assert next(iter(shown.values())).startswith("Landed, but flagged: 1 row in t.")
    assert (shown["outcome"], shown["lakechecks/results"][0]["name"]) == ("failed", "plain")
    for data in (shown["lakechecks/results"], metadata["lakechecks/table"]):
        assert len(json.dumps(data)) >= 1000, "Dagster prints shorter JSON in full"


def test_a_view_with_no_comment_is_described_by_what_it_reads(project):
    outside(
        project.lake(),
        "CREATE TABLE t (id INT); CREATE SCHEMA checks; CREATE VIEW checks.empty AS FROM main.t",
    )
    (checks,) = project.definitions([dg.AssetSpec("t")]).asset_checks
    (spec,) = checks.check_specs
    assert spec.description.startswith("Passes when the view `empty` returns no rows. It")


@pytest.mark.e2e
def test_a_load_that_came_twice_is_named_by_its_messages(project):
    project.run(appending(1, load_id="9f86d081", message="Load march.csv"))
    run = project.run(appending(1, load_id="9f86d081", message="Load copy.csv"))
    said = values(run.materialized["t"])["summary"]
    assert said.startswith("The load 'Load copy.csv' is in t already, so it was left out.")
    assert said.endswith("as 'Load march.csv', in snapshot 1.")
    assert "9f86d081" not in run.log


@pytest.mark.e2e
def test_a_key_that_was_repeated_before_the_load_is_said_to_be(project):
    project.lake().write("t", table(id=[2, 2]))
    said = (
        project.run(appending(2, checks=[rules.unique("id", name="id")])).checks["id"].description
    )
    assert "Without this load the table has 1 failing row." in said


@pytest.mark.e2e
def test_kept_rows_hold_the_loads_own_beside_the_older_ones(project, tmp_path):
    project.lake().write("t", table(id=[-5]))
    project.options["keep_failures"] = tmp_path / "kept"
    checks = [rules.expression("aside", "id > 0", action="quarantine"), rules.unique("id")]
    result = project.run(appending(-2, 3, 3, checks=checks)).checks["aside"]
    assert sorted(project.rows(values(result)["query"])) == [(-5,), (-2,)]


@pytest.mark.e2e
def test_the_backlog_counts_a_view_that_another_table_owns_and_an_asset_keeps_its_summary(project):
    @dg.asset(metadata=lake_table(backlog_check=True, action="flag"))
    def t():
        return dg.Output(table(id=[1]), metadata={"summary": "my own"})

    project.lake().write("t", table(id=[2]))
    project.lake().write("banned", table(id=[1]))
    view = "CREATE VIEW checks.allowed AS FROM main.banned JOIN main.t USING (id)"
    outside(project.lake(), f"CREATE SCHEMA checks; {view}")
    run = project.run(t)
    assert run.passed == {"allowed": False, "no_bad_rows_left": False}
    assert values(run.materialized["t"])["summary"] == "my own"
