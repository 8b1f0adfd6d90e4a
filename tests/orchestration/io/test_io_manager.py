import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import dagster as dg
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run
from dagster_duckdb_pandas import DuckDBPandasIOManager

from dagster_lakechecks import (
    ConfigError,
    InvalidRule,
    LakeIOManager,
    LakeResource,
    Query,
    lake_table,
    rules,
)
from tests.orchestration.runs import values
from tests.support import outside, stamp, table

AWKWARD = table(
    **{
        "by": [2**53 + 1, None],
        "Order Date": [date(2024, 1, 1), None],
        'a"b': [Decimal("12345678901234567.89"), None],
        "größe": ["it's", None],
        "at": [datetime(2024, 1, 1, 1, 2, 3, 4, UTC), None],
        "span": [timedelta(hours=3), None],
        "flag": [True, None],
        "parts": [[2**53 + 1, 1], None],
    }
)


def test_inputs_of_every_type_hold_the_stored_values(project):
    got = {}

    @dg.asset(name="select", key_prefix="shop")
    def source():
        return AWKWARD

    names = ("arrow", "stream", "pandas", "polars", "lazy", "left", "right", "plain")
    ins = {name: dg.AssetIn(["shop", "select"]) for name in names}
    ins["right"] = dg.AssetIn(["shop", "select"], metadata={"columns": ["BY", 'a"b']})

    @dg.op(ins={name: dg.In(metadata=ins[name].metadata) for name in names})
    def read(
        arrow: pa.Table,
        stream: pa.RecordBatchReader,
        pandas: pd.DataFrame,
        polars: pl.DataFrame | None,
        lazy: pl.LazyFrame,
        left: duckdb.DuckDBPyRelation,
        right: duckdb.DuckDBPyRelation,
        plain,
    ):
        joined = left.set_alias("l").join(right.set_alias("r"), 'l."by" = r."by"')
        got.update(
            joined=joined.select('r."a""b"').fetchall(),
            columns=right.columns,
            arrow=[arrow, plain, stream.read_all()],
            pandas=pandas,
            polars=[polars.to_dicts(), lazy.collect().to_dicts()],
            filtered=lazy.join(lazy, on="by").filter(pl.col("flag")).select("größe").collect(),
        )
        return left

    @dg.graph_asset(ins={"rows": dg.AssetIn(["shop", "select"])})
    def copy(rows):
        return read(**dict.fromkeys(names, rows))

    run = project.run(source, copy)
    assert run.success, run.error
    expected = AWKWARD.to_pylist()
    assert got["polars"] == [expected, expected]
    assert [t.drop(["span"]).to_pylist() for t in got["arrow"]] == [
        AWKWARD.drop(["span"]).to_pylist()
    ] * 3
    first = got["pandas"].iloc[0].to_dict()
    assert {**first, "Order Date": first["Order Date"].date(), "parts": list(first["parts"])} == (
        expected[0]
    )
    assert got["pandas"].iloc[1].isna().all()
    assert (got["joined"], got["columns"]) == ([(expected[0]['a"b'],)], ["by", 'a"b'])
    assert got["filtered"].rows() == [("it's",)]
    assert project.rows('FROM copy EXCEPT FROM shop."select"') == []


def test_a_pinned_input_reads_what_its_materialization_committed(project):
    seen = {}

    @dg.asset
    def numbers():
        return table(n=[1])

    @dg.asset(ins={"rows": dg.AssetIn("numbers", metadata={"pinned": True})})
    def pinned(rows: pa.Table) -> None:
        seen["pinned"] = rows.to_pydict()

    @dg.asset
    def latest(numbers) -> None:
        seen["latest"] = numbers.to_dict("list")

    project.run(numbers)
    outside(project.lake(), "ALTER TABLE numbers ADD m INT; UPDATE numbers SET n = 2, m = 3")
    project.io_options["default_input"] = "pandas"
    assert project.run(numbers, pinned, latest, select=["pinned", "latest"]).success
    assert seen == {"pinned": {"n": [1]}, "latest": {"n": [2], "m": [3]}}


def test_a_pinned_input_keeps_its_rows_when_another_client_narrows_the_bounds(project):
    @dg.asset
    def cars():
        return table(hp=[900, None, 100, 140])

    @dg.asset(ins={"rows": dg.AssetIn("cars", metadata={"pinned": True})})
    def strong(rows: duckdb.DuckDBPyRelation):
        return rows.filter("hp > 500 OR hp IS NULL")

    project.run(cars)
    outside(project.lake(), "DELETE FROM cars WHERE hp > 500 OR hp IS NULL")
    outside(project.lake(), "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0)")
    assert project.run(cars, strong, select=["strong"]).success
    assert project.rows("FROM strong ORDER BY hp") == [(900,), (None,)]


@pytest.mark.e2e
def test_an_append_lands_once_for_each_run_or_load_id(project):
    load_id, attempts = [None], []

    @dg.asset(metadata=lake_table(mode="append"), retry_policy=dg.RetryPolicy(1))
    def events():
        yield dg.Output(table(n=[1]), metadata=lake_table(load_id=load_id[0]))
        attempts.append(1)
        if len(attempts) == 1:
            raise OSError("it fails after its commit")

    def count():
        return project.rows("SELECT count(*) FROM events")[0][0]

    retried = project.run(events)
    assert (retried.success, len(attempts), count()) == (True, 2, 1)
    assert "so it was left out" in retried.log

    job = project.definitions(
        [events], executor=dg.in_process_executor
    ).resolve_implicit_global_asset_job_def()
    first = retried.result.run_id
    again = project.instance.create_run_for_job(job, root_run_id=first, parent_run_id=first)
    assert execute_run(InMemoryJob(job), again, project.instance).success
    assert count() == 1

    project.run(events)
    assert count() == 2
    load_id[0] = "monday.csv"
    assert [project.run(events).success for _ in range(2)] == [True, True]
    assert count() == 3


def test_descriptions_become_comments_and_owners_meet_require_metadata(project):
    project.options |= {"require_metadata": "owner", "schema": "shop"}
    schema = dg.TableSchema([dg.TableColumn("n", description="It's a count.")])

    @dg.asset(owners=["team:data"], metadata={"dagster/column_schema": schema})
    def owned():
        """The day's figures."""
        return table(n=[1])

    @dg.asset
    def orphan():
        return table(n=[1])

    run = project.run(owned, orphan)
    assert (list(run.materialized), "requires owner" in run.error) == (["owned"], True)
    assert stamp(project.lake())["lakechecks"]["metadata"] == {"owner": "team:data"}
    assert project.rows(
        "SELECT t.schema_name, t.comment, c.comment FROM duckdb_tables() t JOIN duckdb_columns() c "
        "USING (database_name, table_name) WHERE table_name = 'owned'"
    ) == [("shop", "The day's figures.", "It's a count.")]


@pytest.mark.e2e
def test_an_asset_drops_only_its_own_old_rules(project):
    def numbers(**metadata):
        return dg.asset(name="numbers", **metadata)(lambda: table(n=[1]))

    declared = numbers(metadata=lake_table(checks=[rules.not_null("n")]))
    project.run(declared)
    project.lake().add_checks("numbers", [rules.unique("n", name="by_hand")])
    project.options["schema"] = "dev"
    with pytest.warns(UserWarning, match="by_hand"):
        project.run(declared)
    del project.options["schema"]
    with pytest.warns(UserWarning, match="dev__numbers"):
        assert project.run(numbers()).passed == {"by_hand": True}
    names = [check.name for check in project.lake().list_checks()]
    assert names == ["by_hand", "dev__numbers__n__not_null"]


def test_outputs_and_inputs_that_are_no_table_get_a_clear_error(project):
    def error_of(value):
        return project.run(dg.asset(name="odd")(lambda: value)).error

    assert "annotate it with `-> None`" in error_of(None)
    assert "of type int" in error_of(5)
    assert "checks can't change" in error_of(dg.Output(AWKWARD, metadata=lake_table(checks=[])))

    @dg.asset
    def reader(odd: list) -> None: ...

    assert (
        "Annotate the input as" in project.run(dg.asset(name="odd")(lambda: AWKWARD), reader).error
    )


def test_lake_table_is_plain_json_and_refuses_bad_options_at_once():
    metadata = lake_table(
        schema="shop",
        mode="merge",
        key="id",
        business_date=date(2024, 1, 1),
        checks=[rules.accepted_values("day", [date(2024, 1, 1)])],
    )
    assert json.loads(json.dumps(metadata)) == metadata
    assert metadata["schema"] == "shop"
    for options, message in [
        ({"mod": "append"}, "Did you mean 'mode'"),
        ({"mode": "merge"}, "go together"),
        ({"mode": "replace", "load_id": "a"}, "load_id is for"),
        ({"partition_expr": ["day"]}, "partition_expr"),
        ({"partition": {"day": 1}}, "partition_expr"),
        ({"dry_run": "no"}, "dry_run"),
    ]:
        with pytest.raises(ConfigError, match=message):
            lake_table(**options)
    with pytest.raises(InvalidRule, match="not a rule"):
        lake_table(checks=["id > 0"])


def test_ops_and_hand_built_contexts_have_tables_too(project):
    manager = LakeIOManager(lake=LakeResource(path=project.path))

    @dg.op(out=dg.Out(metadata={"table": "first", "schema": "ops"}))
    def make():
        return table(n=[1])

    @dg.op(out={"second": dg.Out()})
    def double(rows: pl.DataFrame):
        return rows * 2

    @dg.job(resource_defs={"io_manager": manager})
    def job():
        double(make())

    job.execute_in_process()
    assert project.rows("SELECT a.n, b.n FROM ops.first a, second b") == [(1, 2)]

    output = dg.build_output_context(asset_key=dg.AssetKey("third"))
    manager.handle_output(output, Query("FROM second"))
    loaded = manager.load_input(dg.build_input_context(asset_key="third", upstream_output=output))
    assert loaded.to_pydict() == {"n": [2]}


@pytest.mark.e2e
def test_the_assets_of_dagster_duckdb_give_equal_tables(project, tmp_path):
    days = dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-01-04")

    @dg.asset(key_prefix="shop", partitions_def=days, metadata={"partition_expr": "sold"})
    def sales(context) -> pd.DataFrame:
        at = pd.to_datetime([f"{context.partition_key} 00:00", f"{context.partition_key} 23:59"])
        counts = pd.array([1, None], "Int64")
        return pd.DataFrame({"sold": at, "item": ["a", None], "n": counts, "price": [1.5, 2.25]})

    @dg.asset(
        metadata={"schema": "reports"},
        ins={"sales": dg.AssetIn(["shop", "sales"], metadata={"columns": ["sold", "n", "price"]})},
    )
    def totals(sales) -> pd.DataFrame:
        return sales.groupby(sales["sold"].dt.day.rename("day"))[["n", "price"]].sum().reset_index()

    theirs = DuckDBPandasIOManager(database=str(tmp_path / "plain.duckdb"))
    ours = LakeIOManager(lake=LakeResource(path=project.path), default_input="pandas")
    for manager in (theirs, ours):
        run = {"resources": {"io_manager": manager}}
        for key in ("2024-01-01", "2024-01-02", "2024-01-01"):
            dg.materialize([sales], partition_key=key, **run)
        result = dg.materialize([sales, totals], selection=[totals], **run)
    assert values(result.asset_materializations_for_node("totals")[0])["dagster/row_count"] == 2

    with duckdb.connect(tmp_path / "plain.duckdb") as plain:
        for name in ("shop.sales", "reports.totals"):
            for query in (f"FROM {name} ORDER BY ALL", f"SELECT #1, #2 FROM (DESCRIBE {name})"):
                assert project.rows(query) == plain.sql(query).fetchall() != []
