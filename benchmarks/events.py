"""The event table: UUID keys in no order, and twelve ordinary rules."""

from __future__ import annotations

from datetime import timedelta

import duckdb
import pyarrow as pa

from dagster_lakechecks import Lake, Query, rules

N_USERS = 1_000_000
ROWS_A_LOAD = 1_000_000
CHECKS = [
    rules.unique("event_id"),
    rules.not_null("event_id"),
    rules.not_null("user_id"),
    rules.relationships("user_id", to="users", field="id"),
    rules.accepted_values("kind", ["view", "click", "buy"]),
    rules.accepted_range("amount", 0, 500),
    rules.matches("referrer", r"page/\d+"),
    rules.null_rate("referrer", max=0.05),
    rules.aggregate("amount", "mean", min=200, max=300),
    rules.row_count(min=1),
    rules.freshness("happened", timedelta(days=36_500)),
    rules.no_gaps("happened", every=timedelta(hours=1)),
]


def select(first: int, n_rows: int, step: int = 1) -> str:
    return f"""
        SELECT md5(i::VARCHAR)::UUID::VARCHAR AS event_id,
            (hash(i, 1) % {N_USERS})::BIGINT AS user_id,
            ['view', 'click', 'buy'][(hash(i, 2) % 3)::INT + 1] AS kind,
            (hash(i, 3) % 50001 / 100)::DECIMAL(10, 2) AS amount,
            if(hash(i, 4) % 50 = 0, NULL, 'page/' || hash(i, 5) % 10000) AS referrer,
            TIMESTAMP '2025-01-01' + to_seconds(i) AS happened
        FROM range({first}, {first + n_rows * step}, {step}) AS numbers(i)
    """


def rows(first: int, n_rows: int, step: int = 1) -> pa.Table:
    return duckdb.sql(select(first, n_rows, step)).to_arrow_table()


def fill(lake: Lake, n_rows: int) -> None:
    lake.write("users", Query(f"SELECT range AS id FROM range({N_USERS})"))
    for first in range(0, n_rows, ROWS_A_LOAD):
        batch = Query(select(first, min(ROWS_A_LOAD, n_rows - first)))
        lake.write("events", batch, mode="append", checks=CHECKS)
