"""The tutorial, followed in a shell and a browser. test_install.py covers its first step."""

import os
import subprocess

import dagster as dg
import pytest

from tests.e2e.processes import PATIENCE, PROGRAMS, colour, dagster_home, running
from tests.servers import HOST, free_port
from tests.support import ROOT, assert_prints, examples, python_blocks

pytestmark = pytest.mark.e2e
TUTORIAL = ROOT / "docs/tutorial.md"
CHECKS = ("id_unique", "amount_not_negative", "status_known")


def test_the_tutorial_works_as_written(tmp_path, page):
    _, good_rows, serve, bad_rows, after_rejection, *after_repair = examples(TUTORIAL, "sh")
    home, port = dagster_home(tmp_path / "home"), free_port()
    page.set_default_timeout(PATIENCE * 1000)

    def enter(command, shown):
        variables = {**os.environ, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert_prints(done.stdout + done.stderr, shown)

    def materialize_all(saying):
        """Whether the run succeeds, and the colours on the Checks tab."""
        n_before = len(instance.get_runs())
        page.goto(f"http://{HOST}:{port}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        server.wait_for(lambda: sum(r.is_finished for r in instance.get_runs()) > n_before, "a run")
        page.goto(f"http://{HOST}:{port}/assets/orders?view=checks")
        page.get_by_title("amount_not_negative", exact=True).first.click()
        page.get_by_text(saying).first.wait_for()
        return instance.get_runs()[0].is_success, [colour(page, name) for name in CHECKS]

    enter(*good_rows)
    (tmp_path / "shop.py").write_text(python_blocks(TUTORIAL)[0])
    command = [*serve[0].split(), "-h", HOST, "-p", port]
    variables = {"DAGSTER_HOME": home, "DAGSTER_GRPC_TIMEOUT_SECONDS": PATIENCE}
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        running(*command, log=tmp_path / "log", variables=variables, folder=tmp_path) as server,
    ):
        server.wait_for(lambda: "Serving dagster-webserver" in server.output, "the UI")
        assert materialize_all("Passed: ") == (True, ["green", "green", "green"])

        enter(*bad_rows)
        assert materialize_all("this rejected load") == (False, ["green", "red", "yellow"])
        if picture := os.environ.get("LAKECHECKS_SCREENSHOT"):  # remakes the one in docs/images
            page.screenshot(path=picture)
        enter(*after_rejection)

        orders = tmp_path / "orders.csv"
        orders.write_text(orders.read_text().replace("-50", "50"))
        assert materialize_all("Passed: ") == (True, ["green", "green", "yellow"])
    for step in after_repair:
        enter(*step)
