"""The example under `dagster dev`: its daemon starts the runs, and a browser reads the UI."""

import re
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import pytest
from dagster_graphql import DagsterGraphQLClient

from dagster_lakechecks import Lake
from example_defs.shop.assets import DATA
from tests.e2e.processes import PATIENCE, Program, colour, dagster_home, running
from tests.orchestration.runs import Run
from tests.servers import HOST, free_port
from tests.support import latest_snapshot, outside, rows

pytestmark = pytest.mark.e2e


@dataclass(frozen=True)
class Deployment:
    server: Program
    instance: dg.DagsterInstance
    inbox: Path
    lake: Lake
    port: int

    def runs(self, job, tags):
        return self.instance.get_runs(dg.RunsFilter(job_name=job, tags=tags))[::-1]

    def finished(self, job, tags, number=1):
        """Wait for the end of the job's first, second… run with these tags."""

        def find():
            return next((r for r in self.runs(job, tags)[number - 1 :] if r.is_finished), None)

        run = self.server.wait_for(find, f"run {number} of {job} with {tags}")
        return Run(run, self.instance.all_logs(run.run_id))

    def drop(self, name, data):
        (self.inbox / f"{name}.part").write_bytes(data)
        (self.inbox / f"{name}.part").replace(self.inbox / name)

    def launch(self, job):
        client = DagsterGraphQLClient(HOST, self.port, timeout=PATIENCE)
        client.submit_job_execution(job, tags={"by": "test"})
        return self.finished(job, {"by": "test"})

    def visit(self, page, path, *texts):
        """Open a page of the UI, and wait until it shows these texts."""
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"http://{HOST}:{self.port}/{path}")
        for text in texts:
            page.get_by_text(text).first.wait_for()

    def check(self, page, asset, name, *texts):
        """The colour of a check, once its page shows these texts."""
        self.visit(page, f"assets/{asset}?view=checks&checkDetail={name}", *texts)
        return colour(page, name)

    def commit(self, sql):
        """Commit as another client, and give the tags of the runs that this leads to."""
        outside(self.lake, sql)
        return {"lakechecks/snapshot": str(latest_snapshot(self.lake))}


@pytest.fixture(scope="module")
def dev(tmp_path_factory, open_page):
    """After a newcomer's first click, on an empty lake."""
    folder = tmp_path_factory.mktemp("dev")
    home, inbox, path = dagster_home(folder / "home"), folder / "inbox", folder / "lake"
    inbox.mkdir()
    port = free_port()
    variables = {
        "DAGSTER_HOME": home,
        "LAKECHECKS_PATH": path,
        "SHOP_INBOX": inbox,
        "DAGSTER_GRPC_TIMEOUT_SECONDS": PATIENCE,
        "PYTHONUNBUFFERED": 1,
    }
    command = ["dagster", "dev", "-m", "example_defs.definitions", "-h", HOST, "-p", port]
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        Lake(path=path) as lake,
        running(*command, log=folder / "log", variables=variables) as server,
    ):
        deployment = Deployment(server, instance, inbox, lake, port)
        server.wait_for(lambda: "Serving dagster-webserver" in server.output, "the UI")
        with open_page() as page:
            deployment.visit(page, "asset-groups")
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_text("Latest", exact=True).click()
            page.get_by_role("button", name="Launch 1 run").click()
            server.wait_for(instance.get_runs, "the run")
        deployment.finished("__ASSET_JOB", {})
        yield deployment


def test_materialize_all_succeeds_on_an_empty_lake(dev, page):
    run = dev.finished("__ASSET_JOB", {})
    assert (run.result.is_success, "multiprocess executor" in run.log) == (True, True)
    assert len(run.materialized) == 7

    assert dev.check(page, "shop/customers", "customer_unique", "Passed: 0 failing rows") == "green"
    dev.visit(page, "assets/shop/revenue", "Landed: ", "lakechecks/results", "lakechecks/table")
    assert '": ' not in page.inner_text("body"), "the Overview shows raw JSON"


def test_a_quarantine_shows_by_day_and_keeps_the_backlog_yellow(dev, page):
    said = ("of 20 rows for partition", "now quarantined in", "lake.retry_quarantined(")
    assert dev.check(page, "shop/orders", "buyer_known", *said) == "yellow"
    page.get_by_role("tab", name="Partitions").last.click()
    page.get_by_text("Failed (1)", exact=True).first.wait_for()
    assert dev.check(page, "shop/orders", "no_bad_rows_left", "holds 1 row") == "yellow"


def test_a_flagged_load_is_red_and_says_that_it_landed(dev, page):
    assert dev.launch("flagged_load").result.is_success
    said = ("The load landed anyway", "Audi 100 LS")
    assert dev.check(page, "cars", "cyl_known", *said) == "red"
    dev.visit(page, "assets/cars", "Landed, but flagged: 2 rows in cars")
    alert = re.compile(r"^Landed, but flagged.*\n- cyl_known.*\nRun: ", re.MULTILINE)
    assert len(dev.server.wait_for(lambda: alert.findall(dev.server.output), "the alert")) == 1


def test_a_rejected_load_shows_in_red_yellow_and_green_with_its_rows(dev, page):
    typos = (DATA / "payments_with_typos.csv").read_bytes()
    dev.drop("week12.csv", typos.replace(b"\n50", b"\n60"))
    run = dev.finished("load_payments", {"file": "week12.csv"})
    assert "The load of shop.payments was rejected" in run.error

    said = ("2 failing rows from this rejected load of 5 rows", "Commande de février")
    assert dev.check(page, "shop/payments", "payer_known", *said) == "red"
    assert [colour(page, name) for name in ("payment_usual", "payment_unique")] == [
        "yellow",
        "green",
    ]


def test_a_clean_file_that_an_outside_commit_stops_is_told_whose_row_it_is(dev, page):
    bad = dev.commit("INSERT INTO shop.payments VALUES (8, 1, '2025-04-01', -1, 'by hand')")
    dev.finished("lake_commits_checks", bad)
    dev.visit(page, "assets/shop/payments", "outside the gate", "Row count", "paid_on")

    dev.drop("clean.csv", b"payment_id,customer_id,paid_on,amount,reference\n9,1,2025-04-02,3,\n")
    assert (
        "Older rows of the table stop" in dev.finished("load_payments", {"file": "clean.csv"}).error
    )
    said = ("0 failing rows from this rejected load of 1 row, and 1 older one", "by hand")
    assert dev.check(page, "shop/payments", "payment_not_negative", *said) == "red"
    dev.finished("refresh_revenue", dev.commit("DELETE FROM shop.payments WHERE payment_id = 8"))


def test_a_dropped_file_is_rejected_and_its_corrected_copy_lands_once(dev):
    header = "payment_id;customer_id;paid_on;amount;reference\n"
    tags, landed = {"file": "april.csv"}, "FROM shop.payments WHERE payment_id = 7"
    dev.drop("april.csv", f"{header}7;1;01.04.2025;-5,50;\n".encode())
    rejected = dev.finished("load_payments", tags)
    assert (rejected.materialized, rejected.passed["payment_not_negative"]) == ({}, False)

    dev.drop("april.csv", f"{header}7;1;01.04.2025;5,50;\n".encode())
    corrected = dev.finished("load_payments", tags, 2)
    assert corrected.result.is_success, corrected.log
    assert corrected.passed["payment_not_negative"]
    assert rows(dev.lake, f"SELECT paid_on::VARCHAR, amount::DOUBLE {landed}") == [
        ("2025-04-01", 5.5)
    ]
    assert len(dev.runs("load_payments", tags)) == 2


def test_a_new_view_holds_the_revenue_back_before_a_reload_and_shows_after_it(dev, page):
    n_refreshes = len(dev.runs("refresh_revenue", {}))
    view = (DATA.parent / "checks.sql").read_text()
    bad = dev.commit(
        f"BEGIN; {view} UPDATE shop.customers SET customer_since = '2999-01-01'; COMMIT"
    )
    assert "ordered_as_customer" in dev.finished("lake_commits_unloaded_checks", bad).error
    waits = "refresh_revenue waits for these checks to pass: ordered_as_customer."
    dev.server.wait_for(lambda: waits in dev.server.output, "the sensor's reason")

    dev.visit(page, "asset-groups")
    page.get_by_role("button", name="Reload definitions").click()
    assert dev.finished("lake_commits_checks", bad, 2).passed["ordered_as_customer"] is False
    said = "19 failing rows in the whole table"
    assert dev.check(page, "shop/orders", "ordered_as_customer", said) == "red"
    assert len(dev.runs("refresh_revenue", {})) == n_refreshes

    mended = dev.commit("UPDATE shop.customers SET customer_since = '2020-01-01', name = 'Mended'")
    assert list(dev.finished("refresh_revenue", mended).materialized) == ["shop/revenue"]
    assert rows(dev.lake, "SELECT DISTINCT name FROM shop.revenue") == [("Mended",)]
