"""Saves a lake with all that this release stores: `python -m tests.formats.make NAME`.

Run it whenever something new is stored, and never again for one that has been released.
"""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from dagster_lakechecks import Lake, rules
from tests.support import outside, table

CHECKS = [
    rules.unique("id"),
    rules.accepted_range("amount", min=0.5, action="quarantine", reason="Refunds go elsewhere"),
    rules.relationships("customer", to="customers", field="id", guard_parent=False),
    rules.not_null("note", warn_above=1, error_above="90%", sample=0),
    rules.batch_size(min=1),
]


def orders(ids, amounts):
    notes = [None] + ["ok"] * (len(ids) - 1)
    return table(id=ids, amount=amounts, customer=[1] * len(ids), note=notes)


def fill(lake):
    lake.write("customers", table(id=[1]), author="Loader")
    lake.write("orders", orders([1, 2], [5.0, 6.0]), checks=CHECKS, origin="orders")
    lake.upkeep(keep=timedelta(0), grace=timedelta(0))
    outside(lake, "CREATE VIEW checks.theirs AS FROM main.orders WHERE amount > 100")
    lake.set_policy("theirs", severity="warn")
    lake.write("orders", orders([3, 4, 5], [200.0, -1.0, 7.0]), mode="append", load_id="tuesday")
    with lake.gated_connection() as connection:
        connection.execute("CREATE TABLE shops AS SELECT 1 AS id")
    lake.write("shops", table(id=[2]), checks=[rules.python("any", lambda rows: True)])
    lake.seal("orders")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with Lake(path=folder, digest=True) as lake:
            fill(lake)
        with closing(sqlite3.connect(Path(folder, "catalog.sqlite"), isolation_level=None)) as db:
            db.execute("UPDATE ducklake_metadata SET value = 'data/' WHERE key = 'data_path'")
            db.execute("VACUUM")
        shutil.make_archive(str(Path(__file__).with_name(sys.argv[1])), "zip", folder)
