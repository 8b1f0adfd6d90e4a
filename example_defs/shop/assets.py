"""Customers, their daily orders, the revenue and the takings."""

import random
from datetime import date
from decimal import Decimal
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dagster_lakechecks import LakeResource, Query, lake_table, rules

DATA = Path(__file__).parent / "data"
# The key's prefix is the table's schema.
SHOP = {"key_prefix": "shop", "group_name": "shop", "owners": ["team:shop"]}


@dg.asset(
    **SHOP,
    metadata=lake_table(
        not_null="customer_id",
        message="Load the customers",
        checks=[
            rules.unique("customer_id", name="customer_unique"),
            rules.matches("country", "[A-Z]{2}", name="country_is_a_code"),
        ],
    ),
)
def customers() -> pa.Table:
    """The firms that buy from the shop."""
    return pyarrow.csv.read_csv(DATA / "customers.csv")


@dg.asset(
    **SHOP,
    deps=[customers],
    partitions_def=dg.DailyPartitionsDefinition("2025-01-01"),
    backfill_policy=dg.BackfillPolicy.single_run(),
    metadata=lake_table(
        partition_expr="day",
        partition_by="month(day)",
        partitioned_checks=True,
        # A day's results don't show what other days left behind. This check does.
        backlog_check=True,
        contract={
            "order_id": "BIGINT",
            "customer_id": "BIGINT",
            "day": "DATE",
            "amount": "DECIMAL(12,2)",
        },
        message="Load a day's orders",
        checks=[
            rules.unique("order_id", name="order_unique"),
            rules.accepted_range("amount", min=0, name="order_not_negative"),
            # Nobody can correct the feed, so one stray order must not hold up the day.
            rules.relationships(
                "customer_id",
                to="customers",
                name="buyer_known",
                label="the buyer is a customer",
                action="quarantine",
                severity="warn",
            ),
            rules.freshness("day", "3 days", name="orders_fresh", severity="warn"),
        ],
    ),
)
def orders(context: dg.AssetExecutionContext) -> pa.Table:
    """The web shop's orders. A day that is loaded again replaces itself."""
    days = map(date.fromisoformat, context.partition_keys)
    return pa.Table.from_pylist([order for day in days for order in fetch_orders(day)])


def fetch_orders(day: date) -> list[dict]:
    """Stands in for the web shop's API: 20 orders, the last from a buyer who is not a customer."""
    dice = random.Random(day.toordinal())
    buyers = [*dice.choices(range(1, 6), k=19), 99]
    return [
        {
            "order_id": int(f"{day:%Y%m%d}{number:02}"),
            "customer_id": buyer,
            "day": day,
            "amount": Decimal(dice.randrange(500, 40_000)) / 100,
        }
        for number, buyer in enumerate(buyers)
    ]


@dg.asset(
    **SHOP,
    deps=[customers, orders],
    metadata=lake_table(
        message="Sum up the revenue",
        checks=[rules.unique("month", "customer_id", name="revenue_unique")],
    ),
)
def revenue() -> Query:
    """Revenue by month and customer. Its rows never pass through Python."""
    return Query("""
        SELECT date_trunc('month', day)::DATE AS month, customer_id, name, sum(amount) AS revenue
        FROM shop.orders JOIN shop.customers USING (customer_id)
        GROUP BY ALL
    """)


def unusual_days(rows: pa.Table) -> pa.Table:
    """No day takes more than 10,000."""
    return rows.filter(pc.field("total") > 10_000)


@dg.asset(
    **SHOP,
    deps=[orders],
    partitions_def=orders.partitions_def,
    backfill_policy=dg.BackfillPolicy.single_run(),
    metadata=lake_table(
        partition_expr="day",
        message="Sum up a day's takings",
        checks=[
            rules.unique("day", name="day_unique"),
            rules.python("takings_usual", unusual_days, severity="warn"),
        ],
    ),
)
def takings(context: dg.AssetExecutionContext, lake: LakeResource) -> None:
    """What each day brought in, by a plain SQL script. The block is one gated commit."""
    window = context.partition_time_window
    days = f"day >= DATE '{window.start:%Y-%m-%d}' AND day < DATE '{window.end:%Y-%m-%d}'"
    with lake.gated_connection() as connection:
        connection.execute(f"""
            CREATE TABLE IF NOT EXISTS shop.takings (day DATE, total DECIMAL(14,2));
            DELETE FROM shop.takings WHERE {days};
            INSERT INTO shop.takings
                SELECT day, sum(amount) FROM shop.orders WHERE {days} GROUP BY day;
        """)
