"""Small contracts, and tables with every sort of fault."""

import random
from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa
import yaml

HEAD = "apiVersion: v3.1.0\nkind: DataContract\nid: test\nversion: 1.0.0\nstatus: active\n"


def write_contract(folder, body, name="contract.odcs.yaml"):
    text = body if isinstance(body, str) else yaml.safe_dump(body)
    (folder / name).write_text(HEAD + text, encoding="utf-8")
    return folder / name


def dirty_orders(seed, n_rows=20):
    """The seed also decides how dirty, so that each rule both passes and fails over a few."""
    rng = random.Random(seed)

    def column(good, bad):
        share = rng.choice([0, 0, 0.05, 0.15, 0.4])
        return [rng.choice(bad) if rng.random() < share else good(i) for i in range(n_rows)]

    return pa.table(
        {
            "id": column(lambda i: i, [None, 1, 1, 2, 50]),
            "customer": column(lambda i: i % 3, [None, 9]),
            "status": column(lambda i: ["open", "paid"][i % 2], [None, "", "N/A", "it's", "open!"]),
            "amount": column(lambda i: 1.0 + i, [None, -1.0, 0.0, 500.0, float("nan")]),
            "price": column(lambda i: Decimal("1.50"), [Decimal("0.05"), None]),
            "day": column(lambda i: date(2026, 1, 1) + timedelta(i), [date(2019, 1, 1), None]),
            "address": column(lambda i: {"zip": "12345"}, [None, {"zip": None}, {"zip": "1"}]),
            'odd "name"': column(lambda i: "a", [None, "b"]),
        }
    )
