"""Assets that write for themselves: by SQL, and by `get_lake()`."""

import os
import re

import dagster as dg
import pytest
from dagster_duckdb import DuckDBResource

from dagster_lakechecks import ChecksFailed, LakeResource, build_lake_checks, lake_table, rules
from dagster_lakechecks.checking.evaluation import Evaluator
from tests.orchestration.runs import Run, values
from tests.orchestration.ticks import Daemon
from tests.plain import ask
from tests.support import ROOT, stamp, table

MONTHS = dg.MonthlyPartitionsDefinition("2024-01-01", end_date="2024-04-01")
JANUARY, FEBRUARY = "2024-01-01", "2024-02-01"
POSITIVE = rules.expression("positive", "x > 0")


def trips(x, **options):
    @dg.asset(name="t", partitions_def=MONTHS, metadata=lake_table(checks=[POSITIVE], **options))
    def asset(context: dg.AssetExecutionContext, lake: DuckDBResource) -> None:
        month = context.partition_key
        with lake.get_connection() as connection:
            connection.execute(f"""
                CREATE TABLE IF NOT EXISTS t (month DATE, x INT);
                DELETE FROM t WHERE month = '{month}';
                INSERT INTO t VALUES ('{month}', {x});
            """)

    return asset


def writing(body, checks=(POSITIVE,), **options):
    @dg.asset(name="t", metadata=lake_table(checks=checks, **options))
    def asset(lake: LakeResource) -> None:
        body(lake)

    return asset


def by_write(lake, x):
    with lake.get_lake() as opened:
        opened.write("t", table(x=[x]))


def by_transaction(lake, x):
    with lake.get_lake() as opened, opened.transaction() as tx:
        tx.sql("CREATE OR REPLACE TABLE t AS SELECT ? AS x", [x])


def by_connection(lake, x):
    with lake.gated_connection() as connection:
        connection.execute("CREATE OR REPLACE TABLE t AS SELECT ? AS x", [x])


@pytest.mark.e2e
def test_an_unchanged_sql_asset_is_gated_month_by_month(project):
    project.options["gate_connections"] = True
    rejected = project.run(trips(-1), key=JANUARY)
    assert (rejected.materialized, rejected.passed) == ({}, {"positive": False})
    assert "1 failing row from this rejected load" in rejected.checks["positive"].description

    assert project.run(trips(-1, action="flag"), key=JANUARY).passed == {"positive": False}
    clean = project.run(trips(2, author="Loader"), key=FEBRUARY)
    assert (clean.success, values(clean.checks["positive"])["method"]) == (True, "incremental")
    assert values(clean.materialized["t"])["dagster/row_count"] == 2
    stamped = stamp(project.lake())["lakechecks"]
    assets = [{"key": ["t"], "partitions": [FEBRUARY]}]
    assert stamped["dagster"] == {"run_id": clean.result.run_id, "assets": assets}
    assert (stamped["writes"][0]["business_date"], project.lake().history()[0].author) == (
        FEBRUARY,
        "Loader",
    )


def job_of_the_environment():
    lake = LakeResource(path=os.environ["LAKE"], gate_connections=True)
    assets = [trips(os.environ.get("X"))]
    checks, jobs = build_lake_checks(lake, assets), [dg.define_asset_job("job")]
    defs = dg.Definitions(assets, asset_checks=checks, jobs=jobs, resources={"lake": lake})
    return defs.resolve_job_def("job")


@pytest.mark.e2e
def test_a_bad_month_is_rejected_and_a_good_one_lands_under_the_multiprocess_executor(
    project, monkeypatch
):
    monkeypatch.setenv("LAKE", str(project.path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    job, outcomes = dg.reconstructable(job_of_the_environment), []
    with dg.instance_for_test() as instance:
        for month, x in ((JANUARY, "-1"), (FEBRUARY, "1")):
            monkeypatch.setenv("X", x)
            with dg.execute_job(job, instance, tags={"dagster/partition": month}) as result:
                run = Run(result, instance.all_logs(result.run_id))
            assert "multiprocess executor" in run.log
            outcomes.append((run.success, list(run.materialized), run.passed))
    assert outcomes == [(False, [], {"positive": False}), (True, ["t"], {"positive": True})]
    assert project.rows("SELECT month::VARCHAR, x FROM t") == [(FEBRUARY, 1)]


@pytest.mark.e2e
def test_sql_is_held_to_the_partition_the_contract_and_not_null(project):
    project.options["gate_connections"] = True
    for options, x, error in [
        ({"partition_expr": "month + 31"}, 1, "1 row outside its partition"),
        ({"contract": {"month": "DATE", "x": "BIGINT"}}, 1, "the contract says BIGINT"),
        ({"not_null": "x"}, "NULL", "is NOT NULL"),
        ({"dry_run": True}, 1, "would have been committed"),
    ]:
        assert error in project.run(trips(x, **options), key=JANUARY).error
    assert not project.rows("FROM duckdb_tables() WHERE database_name = 'lake'")
    assert project.run(trips(1, partition_expr="month", sealed=True), key=JANUARY).success
    with pytest.raises(Exception, match=r"main\.t is sealed"):
        ask(project.options, "DELETE FROM t")


@pytest.mark.parametrize("way", [by_write, by_transaction, by_connection])
@pytest.mark.e2e
def test_each_way_carries_the_rules_and_no_check_runs_twice(project, way, monkeypatch):
    checks = [POSITIVE, rules.python("small", lambda rows: rows["x"][0].as_py() < 5)]
    rejected = project.run(writing(lambda lake: way(lake, -1), checks))
    assert (rejected.materialized, rejected.passed) == ({}, {"positive": False, "small": True})
    assert "Rejected: nothing landed in t" in str(rejected.data("ENGINE_EVENT"))
    assert project.run(writing(lambda lake: way(lake, 7), checks)).passed["small"] is False

    judged, result = [], Evaluator.result
    monkeypatch.setattr(Evaluator, "result", lambda *a: judged.append(a[1].name) or result(*a))
    landed = project.run(writing(lambda lake: way(lake, 1), checks))
    assert (landed.passed, judged) == ({"positive": True, "small": True}, ["positive", "small"])
    assert values(landed.materialized["t"])["summary"] == "Landed: 1 row in t. 2 checks passed."


@pytest.mark.e2e
def test_no_later_commit_hides_a_failure_and_none_round_the_gate_is_vouched_for(project):
    def twice(lake):
        with lake.get_lake() as opened:
            with pytest.raises(ChecksFailed):
                opened.write("t", table(x=[-3]))
            opened.write("t", table(x=[-1]), action="flag")
            opened.write("t", table(x=[2]))

    run = project.run(writing(twice, mode="append", scope="load"))
    assert (run.success, run.passed) == (True, {"positive": False})
    assert (values(run.materialized["t"])["rows_written"], project.rows("FROM t")) == (
        2,
        [(-1,), (2,)],
    )

    def then_round_it(lake):
        by_connection(lake, 1)
        with lake.get_connection() as connection:
            connection.execute("INSERT INTO t VALUES (-1)")

    run = project.run(writing(then_round_it))
    assert (run.success, run.passed) == (False, {"positive": False})
    assert "written by get_connection(), which they don't gate" in run.log


def test_a_view_asset_owns_its_rules_and_a_block_within_a_block_is_the_same(project):
    def view(limit):
        def body(lake):
            with lake.get_connection() as outer:
                outer.execute("CREATE TABLE IF NOT EXISTS raw AS FROM (VALUES (1), (-1)) v(x)")
                with lake.get_connection() as inner:
                    inner.execute(f"CREATE OR REPLACE VIEW t AS FROM raw WHERE x > {limit}")

        return writing(body)

    project.options["gate_connections"] = True
    assert project.run(view(-1)).passed == {"positive": True}
    rejected = project.run(view(-5))
    assert (rejected.materialized, rejected.passed) == ({}, {"positive": False})
    with pytest.raises(ChecksFailed, match="positive"):
        project.lake().write("raw", table(x=[0]))


@pytest.mark.e2e
def test_the_sensor_knows_a_bodys_commit(project):
    checks = [POSITIVE, rules.python("any", lambda rows: True)]
    daemon = Daemon(project, asset := writing(lambda lake: by_connection(lake, 1), checks))
    project.run(asset)
    daemon.settle()
    project.run(asset)
    assert daemon.tick().news == (set(), set())
    ask(project.options, "INSERT INTO t VALUES (-1)")
    assert (set(daemon.tick().events), daemon.launch()[0].passed["positive"]) == ({"t"}, False)


def test_rules_for_a_table_of_another_name_are_warned_of(project):
    def body(lake):
        with lake.gated_connection() as connection:
            connection.execute("CREATE TABLE trips AS SELECT -1 AS x")

    run = project.run(writing(body))
    assert (run.success, "give lake_table(table=…)" in run.log) == (False, True)


def test_a_function_gates_the_io_managers_loads_and_keeps_its_result_between_them(project):
    def frame(x):
        rule = rules.python("small", lambda rows, limit=5: rows.slice(0, x > limit))
        return dg.asset(name="t", metadata=lake_table(checks=[rule]))(lambda: table(x=[x]))

    said = project.run(frame(7)).checks["small"].description
    assert said.startswith("Failed: 1 failing row from this rejected load of 1 row. The lake is")
    assert project.run(frame(1)).passed == {"small": True}
    again = project.execute_checks(frame(1)).checks["small"]
    assert (again.passed, again.description[:13]) == (True, "Not evaluated")


@pytest.mark.e2e
def test_a_function_is_never_green_for_rows_that_it_failed_or_never_saw(project):
    def run(gated, plain=""):
        def body(lake):
            for sql in gated:
                with lake.gated_connection() as connection:
                    connection.execute(sql)
            with lake.get_connection() as connection:
                connection.execute(plain)

        rule = rules.python("plus", lambda rows: rows["x"][0].as_py() > 0, severity="warn")
        result = project.run(writing(body, [rule])).checks["plus"]
        return result.passed, values(result)["status"]

    good = ["CREATE TABLE IF NOT EXISTS t (x INT)", "DELETE FROM t", "INSERT INTO t VALUES (1)"]
    assert run(good) == (True, "passed")
    assert run(["INSERT INTO t VALUES (-1)"], "INSERT INTO t VALUES (7)") == (False, "failed")
    assert run(good) == (True, "passed")
    assert run([], "INSERT INTO t VALUES (-1)") == (False, "errored")


def test_the_rules_of_an_asset_that_is_not_selected_gate_its_table_too(project):
    specs = [dg.AssetSpec("t"), dg.AssetSpec("u", metadata=lake_table(checks=[POSITIVE]))]

    @dg.multi_asset(specs=specs, can_subset=True)
    def both(lake: LakeResource):
        with lake.gated_connection() as connection:
            connection.execute("CREATE TABLE t (x INT); CREATE TABLE u AS SELECT -1 AS x")
        yield dg.MaterializeResult(asset_key="t")

    resources = {"lake": LakeResource(**project.options)}
    with pytest.raises(ChecksFailed, match="positive"):
        dg.materialize([both], selection=["t"], resources=resources)


@pytest.mark.parametrize("other", ["x", "snapshot_id"])
@pytest.mark.parametrize("way", ["transaction", "gated_connection"])
def test_sql_in_either_block_keeps_to_the_assets_partition(project, way, other):
    def run(key, month):
        @dg.asset(name="t", partitions_def=MONTHS, metadata=lake_table(partition_expr="month"))
        def asset(lake: LakeResource) -> None:
            with lake.get_lake() as opened, getattr(opened, way)() as block:
                block.sql(f"CREATE TABLE IF NOT EXISTS t (month DATE, {other} INT)")
                block.sql(f"INSERT INTO t VALUES ('{month}', 1)")

        return project.run(asset, key=key)

    assert run(JANUARY, JANUARY).success
    assert "1 row outside its partition" in run(FEBRUARY, JANUARY).error
    assert run(FEBRUARY, FEBRUARY).success
    assert project.rows("SELECT month::VARCHAR FROM t ORDER BY 1") == [(JANUARY,), (FEBRUARY,)]


@pytest.mark.parametrize(
    ("declared", "bad", "cause"),
    [
        (
            {"contract": {"x": "INTEGER"}},
            "SELECT 2 AS x, 3 AS extra",
            "contract.*'extra'|'extra'.*contract",
        ),
        ({"not_null": "x"}, "SELECT NULL::INTEGER AS x", "'x' of t is NOT NULL"),
    ],
)
@pytest.mark.parametrize("way", ["transaction", "gated_connection"])
def test_sql_in_either_block_keeps_to_the_assets_columns(project, way, declared, bad, cause):
    def run(select):
        @dg.asset(name="t", metadata=lake_table(**declared))
        def asset(lake: LakeResource) -> None:
            with lake.get_lake() as opened, getattr(opened, way)() as block:
                block.sql(f"CREATE OR REPLACE TABLE t AS {select}")

        return project.run(asset)

    assert run("SELECT 1 AS x").success
    assert re.search(cause, run(bad).error)
    assert project.rows("FROM t") == [(1,)]
