"""Assets that declare their old names, and rules that outlive their assets."""

from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import ConfigError, LakeResource, lake_table, list_left_behind, rules
from tests.orchestration.runs import Project
from tests.plain import ask
from tests.support import outside, table

DAYS = dg.StaticPartitionsDefinition(["a", "b", "c"])


def asset(name, source, partitions=None, **options):
    metadata = lake_table(**{"mode": "append", **options})
    return dg.asset(name=name, metadata=metadata, partitions_def=partitions)(lambda: source)


def stored(project):
    with project.lake() as lake:
        return {check.name: (check.severity, check.origin) for check in lake.list_checks()}


def checks(key, amount, severity="error"):
    unsure = f"list_transform([{amount}], lambda {amount}: {amount})[1] < 100"
    return [
        rules.unique(key, severity="warn"),
        rules.accepted_range(amount, min=0, action="quarantine"),
        rules.expression("small", unsure, severity=severity),
    ]


@pytest.mark.e2e
def test_a_deploy_renames_a_table_and_its_columns_with_all_that_is_theirs(project):
    old = [*checks("id", "n", "warn"), rules.not_null("id")]
    first = asset("orders", table(id=[1, 2], n=[5, -1]), checks=old, sealed=True, load_id="first")
    assert project.run(first).success
    with project.lake() as lake:
        lake.set_policy("orders__id__unique", severity="error")

    def sales(key, **options):
        names = {"renamed_from": "orders", "renamed_columns": {"id": "key", "n": "net"}}
        batch = table(key=[key], net=[7])
        return asset("sales", batch, checks=checks("key", "net"), **names, **options)

    assert list_left_behind(LakeResource(path=project.path), [sales(1)]) == []
    assert "Load sales first" in project.execute_checks(sales(1)).checks["small"].description
    repeated = project.run(sales(1))
    assert not repeated.success
    assert repeated.passed["sales__key__unique"] is False
    assert "Renamed orders to sales and sales.id to key and sales.n to net" in repeated.log
    assert project.run(sales(3, load_id="first")).success
    assert project.run(sales(4)).success
    assert project.rows("FROM sales ORDER BY 1") == [(1, 5), (4, 7)]
    assert ask(project.options, "SELECT key, net FROM _quarantine.main__sales") == [(2, -1)]
    names = ("sales__key__unique", "sales__net__accepted_range", "small")
    assert stored(project) == dict.fromkeys(names, ("error", "dagster:sales:main.sales"))
    with project.lake() as lake, pytest.raises(Exception, match="is sealed"):
        outside(lake, "DELETE FROM sales")


@pytest.mark.e2e
def test_nothing_is_renamed_in_a_dry_run_or_onto_a_name_that_is_there(project):
    with project.lake() as lake:
        lake.write("old", table(a=[1], b=[2]))
        lake.write("other", table(a=[1]))
        outside(lake, "CREATE VIEW theirs AS FROM other")
        before = lake.history()
    row = table(b=[1])
    dry = project.run(asset("new", row, renamed_from="old", dry_run=True))
    assert "A dry run renames nothing" in dry.log
    for name, options, cause in [
        ("other", {"renamed_from": "old"}, "the lake has both tables"),
        ("new", {"renamed_from": "old", "renamed_columns": {"a": "b"}}, "has both a and b"),
        ("new", {"renamed_from": "other"}, "the view theirs reads other"),
    ]:
        assert cause in project.run(asset(name, row, **options)).error
    with project.lake() as lake:
        assert lake.history() == before


@pytest.mark.e2e
@pytest.mark.parametrize("way", ["gated_connection", "get_connection"])
def test_a_body_finds_the_new_names(project, way):
    @dg.asset(metadata=lake_table(renamed_from="old", renamed_columns={"a": "b"}))
    def new(lake: LakeResource) -> None:
        with getattr(lake, way)() as connection:
            connection.execute("INSERT INTO new SELECT b + 1 FROM new")

    with project.lake() as lake:
        lake.write("old", table(a=[1]))
    assert project.run(new).success
    assert project.rows("SELECT b FROM new ORDER BY 1") == [(1,), (2,)]


@pytest.mark.e2e
def test_an_asset_that_reads_its_own_partitions_finds_the_new_names(project):
    yesterday = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)

    @dg.asset(
        metadata=lake_table(renamed_from="old", partition_expr="day"),
        partitions_def=dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-01-03"),
        ins={"new": dg.AssetIn(partition_mapping=yesterday)},
    )
    def new(new: pa.Table):
        return table(day=pa.array(["2024-01-02"]).cast("date32"), n=[new["n"][0].as_py() + 1])

    with project.lake() as lake:
        lake.write("old", table(day=pa.array(["2024-01-01"]).cast("date32"), n=[1]))
    assert project.run(new, key="2024-01-02").success
    assert project.rows("SELECT n FROM new ORDER BY 1") == [(1,), (2,)]


@pytest.mark.e2e
@pytest.mark.every_catalog
def test_partitions_that_run_at_once_rename_once(lake, lake_options, tmp_path):
    lake.write("old", table(day=["z"], a=[0]), checks=[rules.not_null("a")])

    def run(key):
        names = {"renamed_from": "old", "renamed_columns": {"a": "b"}}
        new = asset("new", table(day=[key], b=[1]), DAYS, partition_expr="day", **names)
        with dg.DagsterInstance.ephemeral() as instance:
            project = Project(tmp_path, instance)
            project.options = lake_options
            return project.run(new, key=key).success

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(run, "abc"))
    assert lake.sql("SELECT count(*), sum(b) FROM new").fetchall() == [(4, 3)]
    assert sum(str(entry.message).startswith("Rename") for entry in lake.history()) == 1


@pytest.mark.e2e
def test_an_assets_body_drops_and_renames_by_hand(project):
    assert project.run(asset("orders", table(id=[1]), checks=[rules.not_null("id")])).success

    @dg.asset
    def tidy(lake: LakeResource) -> None:
        with lake.get_lake() as opened:
            opened.rename_table("orders", "archive")
            opened.rename_column("archive", "id", "key")
            opened.write("scratch", table(id=[1]), checks=[rules.unique("id")])
            opened.add_checks("archive", rules.equal_row_count("scratch", name="as_many"))
            with pytest.raises(ConfigError, match="the rule as_many of archive reads scratch"):
                opened.drop_table("scratch")
            opened.drop_checks("as_many")
            opened.drop_table("scratch")

    assert project.run(tidy, asset("orders", table(id=[1]), checks=[]), select=["tidy"]).success
    assert project.run(asset("orders", table(id=[2]))).success
    assert stored(project) == {"archive__key__not_null": ("error", "dagster:orders:main.archive")}


@pytest.mark.e2e
def test_a_rule_that_is_left_behind_is_listed_and_its_error_says_to_drop_it(project):
    rule, lake = "child__id__relationships", LakeResource(path=project.path)
    parent, other = (asset("parent", table(id=[n]), mode="replace") for n in (1, 2))
    child = asset("child", table(id=[1]), checks=[rules.relationships("id", to="parent")])
    assert list_left_behind(lake, [parent]) == []
    assert project.run(parent).success
    assert project.run(child).success
    assert list_left_behind(lake, [parent, child]) == []
    assert [check.name for check in list_left_behind(lake, [parent])] == [rule]
    assert f"If it is gone, drop the rule with drop_checks('{rule}')" in (project.run(other).error)
    with project.lake() as opened:
        outside(opened, "DROP TABLE child")
        assert [check.name for check in list_left_behind(lake, [parent, child])] == [rule]
        assert (
            f"child is gone. Drop the rule with drop_checks('{rule}')" in project.run(other).error
        )
        opened.drop_checks(rule)
    assert project.run(other).success


@pytest.mark.parametrize(
    "options",
    [
        {"renamed_columns": {"a": "b", "b": "a"}},
        {"renamed_columns": {"a": "b", "A": "c"}},
        {"renamed_columns": {"a": ""}},
        {"renamed_columns": ["a"]},
        {"renamed_from": "a.b.c"},
    ],
)
def test_old_names_that_cant_be_applied_on_every_run_are_refused(options):
    with pytest.raises(ConfigError, match=r"renamed_columns|not a table name"):
        lake_table(**options)


@pytest.mark.e2e
@pytest.mark.parametrize("way", ["returned", "get_lake", "write_assets"])
def test_an_asset_that_still_returns_an_old_column_writes_nothing(project, way):
    options, stale = {"mode": "append", "renamed_columns": {"a": "b"}}, table(id=[2], A=[2])

    @dg.asset(name="t", metadata=lake_table(**options))
    def in_body(lake: LakeResource) -> None:
        with lake.get_lake() as opened:
            opened.write("t", stale)

    @dg.multi_asset(specs=[dg.AssetSpec("t", metadata=lake_table(**options))])
    def together(context: dg.AssetExecutionContext, lake: LakeResource):
        yield from lake.write_assets(context, {"t": stale})

    with project.lake() as lake:
        lake.write("t", table(id=[1], a=[1]))
    ways = {"returned": asset("t", stale, **options), "get_lake": in_body, "write_assets": together}
    assert "Return it as 'b'" in project.run(ways[way]).error
    assert project.run(asset("t", table(id=[2], b=[2]), **options)).success
    assert project.rows("FROM t ORDER BY 1") == [(1, 1), (2, 2)]


@pytest.mark.e2e
def test_the_table_of_another_asset_is_not_taken(project):
    @dg.asset(deps=["orders"], metadata=lake_table(mode="append", renamed_from="orders"))
    def sales():
        return table(n=[2])

    run = project.run(asset("orders", table(n=[1])), sales)
    assert "still the table of the asset orders" in run.error
    assert project.rows("FROM orders") == [(1,)]
    assert project.run(dg.AssetSpec("orders"), sales).success
    assert project.rows("FROM sales ORDER BY 1") == [(1,), (2,)]
