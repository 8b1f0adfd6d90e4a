"""Saves a lake with all that this release stores: `python -m tests.formats.make NAME [SCHEMA]`.

Run it whenever something new is stored, and never again for one that has been released.
"""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

from dagster_lakechecks import ChecksFailed, Lake, cli, rules
from tests.support import outside, table

CHECKS = [
    rules.unique("id"),
    rules.accepted_range("amount", min=0.5, action="quarantine", reason="Refunds go elsewhere"),
    rules.relationships("customer", to="customers", field="id", guard_parent=False),
    rules.not_null("note", warn_above=1, error_above="90%", sample=0),
    rules.batch_size(min=1),
]
DAY = date(2024, 1, 1)
TRIP_CHECKS = [
    rules.accepted_range("fare.amount", min=0, action="quarantine"),
    rules.row_count(max=3, per="partition", name="few"),
    rules.null_rate("fare.amount", max=0, by="day"),
]
IMPORTED = {
    "schema.yml": "models: [{name: shops, columns: [{name: id, data_tests: [%s]}]}]",
    "contract.yml": "{apiVersion: v3.1.0, schema: [{name: shops, properties: [{name: id, %s}]}]}",
}


def import_rules(folder, *clauses):
    for (name, text), clause in zip(IMPORTED.items(), clauses, strict=True):
        (file := Path(folder, name)).write_text(text % clause)
        assert cli.main(["import", str(file), "--path", str(folder)]) == 0
        file.unlink()


def trips(amounts, day=1):
    return table(day=[DAY.replace(day=day)] * len(amounts), fare=[{"amount": n} for n in amounts])


def orders(ids, amounts):
    notes = [None] + ["ok"] * (len(ids) - 1)
    return table(id=ids, amount=amounts, customer=[1] * len(ids), note=notes)


def fill(lake, schema):
    lake.write("customers", table(id=[1]), author="Loader")
    lake.write("orders", orders([1, 2], [5.0, 6.0]), checks=CHECKS, origin="orders")
    lake.upkeep(keep=timedelta(0), grace=timedelta(0))
    outside(lake, f"CREATE VIEW {schema}.theirs AS FROM main.orders WHERE amount > 100")
    lake.set_policy("theirs", severity="warn")
    lake.write("orders", orders([3, 4, 5], [200.0, -1.0, 7.0]), mode="append", load_id="tuesday")
    with lake.gated_connection() as connection:
        connection.execute("CREATE TABLE shops AS SELECT 1 AS id")
    lake.write("shops", table(id=[2]), checks=[rules.python("any", lambda rows: True)])
    lake.seal("orders")
    for amounts in ([1, -3], [1, -4]):
        lake.write("trips", trips(amounts), partition={"day": DAY}, checks=TRIP_CHECKS)
    lake.write("trips", trips([1] * 4, 2), mode="append", waive={"few": "a busy day"})
    for n_rows in (5, 6):
        with suppress(ChecksFailed):
            lake.write("trips", trips([1] * n_rows, 3), partition={"day": DAY.replace(day=3)})
    lake.resend(lake.rejections()[-1].id, waive={"few": "another"})


if __name__ == "__main__":
    schema = sys.argv[2] if sys.argv[2:] else "checks"
    with tempfile.TemporaryDirectory() as folder:
        rejected = Path(folder, "rejected")
        with Lake(path=folder, digest=True, keep_rejected=rejected, checks_schema=schema) as lake:
            fill(lake, schema)
        import_rules(folder, "unique", "required: true")
        with closing(sqlite3.connect(Path(folder, "catalog.sqlite"), isolation_level=None)) as db:
            db.execute("UPDATE ducklake_metadata SET value = 'data/' WHERE key = 'data_path'")
            db.execute("VACUUM")
        shutil.make_archive(str(Path(__file__).with_name(sys.argv[1])), "zip", folder)
