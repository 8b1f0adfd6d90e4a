"""Payments, from CSV files that people drop in a folder."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import dagster as dg
import pyarrow as pa

from dagster_lakechecks import LakeResource, lake_table, rules
from example_defs.shop import cells
from example_defs.shop.assets import DATA, SHOP, customers
from example_defs.shop.csv_files import UnreadableFile, read_rows

COLUMNS = {
    "payment_id": cells.whole_number,
    "customer_id": cells.whole_number,
    "paid_on": cells.day,
    "amount": cells.amount,
    "reference": cells.text,
}


class Inbox(dg.ConfigurableResource):
    folder: str

    def versions(self) -> dict[str, str]:
        """For each file, a text that changes when the file does."""
        found = {}
        for path in sorted(Path(self.folder).glob("[!.~]*.[cC][sS][vV]")):
            with suppress(FileNotFoundError):
                if path.is_file():
                    status = path.stat()
                    found[path.name] = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        return found


class PaymentsFile(dg.Config):
    name: str | None = None
    """A file in the inbox. With none, the payments that come with the example are loaded."""
    version: str | None = None
    """The version that the sensor saw at rest. Any other may be half written."""


@dg.asset(
    **SHOP,
    deps=[customers],
    metadata=lake_table(
        mode="append",
        contract={
            "payment_id": "BIGINT",
            "customer_id": "BIGINT",
            "paid_on": "DATE",
            "amount": "DECIMAL(12,2)",
            "reference": "VARCHAR",
        },
        checks=[
            rules.unique("payment_id", name="payment_unique"),
            rules.accepted_range("amount", min=0, name="payment_not_negative"),
            rules.accepted_range("amount", max=10_000, name="payment_usual", severity="warn"),
            # Its sender can correct a file, so it lands whole or not at all.
            rules.relationships(
                "customer_id", to="customers", name="payer_known", label="the payer is a customer"
            ),
        ],
    ),
)
def payments(config: PaymentsFile, inbox: Inbox) -> dg.Output[pa.Table]:
    """What the customers have paid, one file at a time."""
    file = Path(inbox.folder, config.name) if config.name else DATA / "payments.csv"
    data = file.read_bytes()
    if config.version and inbox.versions().get(file.name) != config.version:
        reason = f"{file.name} has changed. The sensor starts another run once it is at rest."
        raise dg.Failure(reason, allow_retries=False)
    try:
        rows = read_rows(data, COLUMNS)
    except UnreadableFile as error:
        raise dg.Failure(f"{file.name} was refused. {error}", allow_retries=False) from None
    # The lake takes a load_id once, so the same rows can't land again under another name.
    digest = hashlib.sha256(json.dumps(rows, default=str).encode()).hexdigest()
    this_load = lake_table(load_id=digest, message=f"Load {file.name}")
    return dg.Output(pa.Table.from_pylist(rows), metadata=this_load)


load_payments = dg.define_asset_job(
    "load_payments", [payments], description="Load one file of the inbox."
)


@dg.sensor(
    job=load_payments, minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING
)
def inbox_files(context: dg.SensorEvaluationContext, inbox: Inbox, lake: LakeResource):
    """Loads each new or changed CSV file, once it has stayed the same from one tick to the next."""
    last = json.loads(context.cursor or '{"seen": {}, "at_rest": {}}')
    seen = inbox.versions()
    at_rest = {name: version for name, version in seen.items() if last["seen"].get(name) == version}
    due = {
        name: version for name, version in at_rest.items() if last["at_rest"].get(name) != version
    }
    if due and not _has_customers(lake):
        return dg.SkipReason("The files wait until the customers are loaded.")
    context.update_cursor(json.dumps({"seen": seen, "at_rest": at_rest}))
    if not due:
        changing = ", ".join(name for name in seen if name not in at_rest)
        return dg.SkipReason(f"Not yet at rest: {changing}." if changing else "No new .csv file.")
    return [
        dg.RunRequest(
            run_key=f"{name}:{version}",
            run_config=dg.RunConfig(
                ops={"shop__payments": PaymentsFile(name=name, version=version)}
            ),
            tags={"file": name},
        )
        for name, version in due.items()
    ]


def _has_customers(lake: LakeResource) -> bool:
    with lake.get_connection() as connection:
        return ("customers",) in connection.execute(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = 'shop'"
        ).fetchall()
