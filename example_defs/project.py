"""The cars and the shop, on any lake."""

import os
from pathlib import Path

import dagster as dg

from dagster_lakechecks import LakeIOManager, LakeResource, build_lake_checks
from example_defs import cars
from example_defs.shop import automation as shop
from example_defs.shop.inbox import Inbox

DEMO = Path(__file__).parents[1] / ".demo"


def build_project(
    lake: LakeResource, executor: dg.ExecutorDefinition | None = None
) -> dg.Definitions:
    assets = [*cars.ASSETS, *shop.ASSETS]
    checks = build_lake_checks(lake, assets)
    return dg.Definitions(
        assets=assets,
        asset_checks=checks,
        jobs=[*cars.JOBS, *shop.JOBS],
        schedules=shop.schedules(checks),
        sensors=shop.sensors(lake, assets),
        resources={
            "lake": lake,
            "io_manager": LakeIOManager(lake=lake),
            "inbox": Inbox(folder=os.environ.get("SHOP_INBOX") or str(DEMO / "inbox")),
        },
        executor=executor,
    )
