"""When the shop's jobs run. The sensors start by themselves; turn the schedules on in the UI."""

from datetime import timedelta

import dagster as dg

from dagster_lakechecks import (
    LakeResource,
    build_alert_sensor,
    build_checks_schedule,
    build_commit_sensor,
    build_upkeep_schedule,
)
from example_defs.shop.assets import customers, orders, revenue, takings
from example_defs.shop.inbox import inbox_files, load_payments, payments

ASSETS = [customers, orders, payments, revenue, takings]

daily_orders = dg.define_asset_job(
    "daily_orders", [customers, orders, revenue, takings], description="Load a day of the shop."
)
refresh_revenue = dg.define_asset_job(
    "refresh_revenue", [revenue], description="Sum up the revenue after an outside commit."
)
JOBS = [daily_orders, load_payments, refresh_revenue]


def schedules(checks: list[dg.AssetChecksDefinition]) -> list:
    return [
        dg.build_schedule_from_partitioned_job(
            daily_orders,
            hour_of_day=2,
            description="Loads yesterday's orders, and sums up the revenue.",
        ),
        # When the orders stop coming, there is no load that could notice.
        build_checks_schedule(checks, "0 * * * *", name="freshness", kinds="freshness"),
        build_upkeep_schedule("0 4 * * 0", keep=timedelta(days=30)),
    ]


def sensors(lake: LakeResource, assets: list[dg.AssetsDefinition]) -> list[dg.SensorDefinition]:
    outside_commits = build_commit_sensor(
        lake,
        assets,
        job=refresh_revenue,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    # It prints to the terminal of `make dev`. docs/guides/automation.md shows Slack.
    alerts = build_alert_sensor(print, default_status=dg.DefaultSensorStatus.RUNNING)
    return [inbox_files, outside_commits, alerts]
