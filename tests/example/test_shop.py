import os
from datetime import UTC, datetime

import dagster as dg
import pytest

from dagster_lakechecks import LakeResource
from example_defs.project import build_project
from example_defs.shop.assets import DATA
from tests.orchestration.runs import Run
from tests.support import outside, rows

pytestmark = pytest.mark.e2e

CLEAN = (DATA / "payments.csv").read_bytes()
TYPOS = (DATA / "payments_with_typos.csv").read_bytes()
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Shop:
    def __init__(self, lake_options, instance, inbox):
        self.resource, self.instance, self.inbox = LakeResource(**lake_options), instance, inbox
        self.cursor = None
        self.reload()

    def reload(self):
        self.definitions = build_project(self.resource)

    def run(self, job, request=None):
        request = request or dg.RunRequest()
        result = self.definitions.resolve_job_def(job).execute_in_process(
            {**request.run_config, **QUIET},
            self.instance,
            partition_key=request.partition_key,
            raise_on_error=False,
        )
        return Run(result, self.instance.all_logs(result.run_id))

    def load_day(self):
        return self.run("daily_orders", dg.RunRequest(partition_key="2025-03-14"))

    def tick(self):
        with dg.build_sensor_context(
            self.instance,
            cursor=self.cursor,
            definitions=self.definitions,
            resources={"lake": self.resource, "inbox": self.definitions.resources["inbox"]},
        ) as context:
            data = self.definitions.resolve_sensor_def("inbox_files").evaluate_tick(context)
        self.cursor, self.said = data.cursor, data.skip_message
        return data.run_requests

    def drop(self, name, data):
        """The request that a file leads to: none at the first tick, and none after the second."""
        (self.inbox / name).write_bytes(data)
        first, (request,), third = self.tick(), self.tick(), self.tick()
        assert first == third == []
        return request


@pytest.fixture
def shop(lake_options, tmp_path, monkeypatch):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    monkeypatch.setenv("SHOP_INBOX", str(inbox))
    with dg.instance_for_test() as instance:
        yield Shop(lake_options, instance, inbox)


def test_the_schedules_load_a_day_check_its_age_and_keep_the_lake(shop, lake):
    schedule = shop.definitions.resolve_schedule_def("daily_orders_schedule")
    context = dg.build_schedule_context(
        shop.instance,
        datetime(2025, 3, 15, 2, tzinfo=UTC),
        repository_def=shop.definitions.get_repository_def(),
    )
    (request,) = schedule.evaluate_tick(context).run_requests
    assert request.partition_key == "2025-03-14"
    assert shop.run("daily_orders", request).success
    assert rows(lake, "SELECT customer_id FROM _quarantine.shop__orders") == [(99,)]
    totals = "SELECT count(*), sum(amount) = (SELECT sum(revenue) FROM shop.revenue)"
    assert rows(lake, f"{totals} FROM shop.orders") == [(19, True)]

    aged = shop.run("freshness")
    assert (aged.passed, aged.materialized) == ({"orders_fresh": False}, {})
    assert shop.run("lake_upkeep").success

    outside(lake, (DATA.parent / "checks.sql").read_text())
    outside(lake, "UPDATE shop.orders SET day = '2020-01-01' WHERE order_id = 2025031400")
    shop.reload()
    assert shop.run("lake_commits_checks").passed["ordered_as_customer"] is False


def test_each_file_lands_once_also_after_a_refusal_and_a_rejection(shop, lake):
    assert shop.load_day().success
    keys = []

    def load(name, data):
        request = shop.drop(name, data)
        keys.append(request.run_key)
        return shop.run("load_payments", request)

    assert "Line 3 is not UTF-8" in load("week.csv", CLEAN.decode().encode("cp1252")).error
    assert load("week.csv", TYPOS).passed["payer_known"] is False
    corrected = load("week.csv", TYPOS.replace(b";22;", b";2;").replace(b";44;", b";4;"))
    assert (corrected.success, corrected.passed["payment_usual"]) == (True, False)
    again = load("WEEK COPY.CSV", CLEAN)
    assert again.materialized["shop/payments"].metadata["already_loaded"].value
    overlapping = load("more.csv", CLEAN + b"506,1,2025-03-20,1.00,\n")
    assert (overlapping.success, overlapping.passed["payment_unique"]) == (False, False)

    assert len(set(keys)) == 5
    total = "SELECT count(*), sum(amount)::VARCHAR FROM shop.payments"
    assert rows(lake, total) == [(5, "14191.65")]


def test_a_file_waits_for_the_customers_and_until_it_is_at_rest(shop):
    for name in ("week.csv.part", "~$week.csv", ".week.csv"):
        (shop.inbox / name).write_bytes(CLEAN)
    file = shop.inbox / "week.csv"
    file.write_bytes(CLEAN[:90])
    assert shop.tick() == shop.tick() == []
    assert "until the customers" in shop.said
    assert shop.load_day().success

    for size in (100, 200):
        file.write_bytes(CLEAN[:size])
        os.utime(file, (0, 0))  # as a copy that keeps the time of its source does
        assert (shop.tick(), shop.said) == ([], "Not yet at rest: week.csv.")
    (request,) = shop.tick()
    file.write_bytes(CLEAN)
    stale = shop.run("load_payments", request)
    assert (stale.materialized, "week.csv has changed" in stale.error) == ({}, True)
    assert (len(shop.tick()), len(shop.tick())) == (0, 1)
