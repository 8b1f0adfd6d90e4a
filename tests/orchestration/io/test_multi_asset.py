import dagster as dg
import pyarrow as pa
import pytest

from dagster_lakechecks import LakeResource, Query, lake_table, rules
from tests.orchestration.runs import values
from tests.support import latest_snapshot, table

KNOWN = rules.relationships("customer", to="customers", field="id", name="known")


def shop(customer_ids, order_customers, **options):
    @dg.multi_asset(
        specs=[
            dg.AssetSpec(
                "customers", metadata=lake_table(checks=[rules.unique("id", name="once")])
            ),
            dg.AssetSpec("orders", metadata=lake_table(mode="append", checks=[KNOWN])),
            dg.AssetSpec(["reports", "totals"], deps=["orders"]),
        ],
        can_subset=True,
    )
    def tables(context: dg.AssetExecutionContext, lake: LakeResource):
        sources = {
            "totals": Query("SELECT count(*) AS n FROM orders"),
            dg.AssetKey("orders"): table(customer=order_customers),
            "customers": table(id=customer_ids),
        }
        yield from lake.write_assets(context, sources, **options)

    return tables


@dg.asset
def copy(totals: pa.Table):
    return totals


@pytest.mark.e2e
def test_the_tables_of_a_multi_asset_land_together_or_not_at_all(project):
    run = project.run(shop([1], [1], message="Open the shop"), copy)
    assert run.passed == {"once": True, "known": True}
    snapshots = {name: values(event)["snapshot_id"] for name, event in run.materialized.items()}
    assert snapshots == {"customers": 1, "orders": 1, "reports/totals": 1, "copy": 2}
    assert project.rows("FROM copy") == [(1,)]

    rejected = project.run(shop([1, 2], [3]), copy)
    assert (rejected.passed, rejected.materialized) == ({"once": True, "known": False}, {})
    assert latest_snapshot(project.lake()) == 2

    flagged = project.run(shop([1, 2], [3], action="flag"), select=["orders"])
    assert (flagged.success, flagged.passed) == (True, {"known": False})
    assert project.rows("SELECT (FROM customers), count(*) FROM orders") == [(1, 2)]


def test_two_batches_for_one_asset_are_refused(project):
    @dg.multi_asset(specs=[dg.AssetSpec(["shop", "orders"])])
    def tables(context: dg.AssetExecutionContext, lake: LakeResource):
        sources = {"orders": table(id=[1]), "shop/orders": table(id=[2])}
        yield from lake.write_assets(context, sources)

    assert "names the asset shop/orders twice" in project.run(tables).error
