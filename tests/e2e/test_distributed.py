"""The example on two Celery workers, with a PostgreSQL catalog and S3."""

import shutil
from contextlib import ExitStack, suppress

import dagster as dg
import pytest

from dagster_lakechecks import Lake
from example_defs.shop.assets import DATA
from tests import servers
from tests.e2e.processes import PATIENCE, dagster_home, running
from tests.orchestration.runs import Run
from tests.support import rows

pytestmark = pytest.mark.e2e

WORKERS = {"one@test", "two@test"}


@pytest.fixture
def backend():
    return "postgres+s3"


@pytest.fixture
def variables(lake_options, tmp_path):
    postgres, s3 = lake_options["catalog"], lake_options["s3"]
    return {
        "DAGSTER_HOME": dagster_home(tmp_path / "home"),
        "SHOP_INBOX": shutil.copytree(DATA, tmp_path / "inbox"),
        "CELERY_BROKER_URL": f"sqla+sqlite:///{tmp_path}/queue.db?timeout={PATIENCE}",
        "CELERY_RESULT_BACKEND": f"db+sqlite:///{tmp_path}/results.db?timeout={PATIENCE}",
        "LAKE_DATA_PATH": lake_options["data_path"],
        **{f"LAKE_PG_{name.upper()}": value for name, value in vars(postgres).items() if value},
        **{f"LAKE_S3_{name.upper()}": value for name, value in vars(s3).items() if value},
    }


@pytest.fixture
def instance(variables):
    with dg.DagsterInstance.from_config(str(variables["DAGSTER_HOME"])) as opened:
        yield opened


@pytest.fixture
def workers(variables, tmp_path):
    """A solo worker takes no step while it is busy, so steps that are ready together are shared."""
    command = ["celery", "-A", "dagster_celery.app", "worker", "--pool=solo", "--loglevel=INFO"]
    with ExitStack() as stack:
        for name in WORKERS:
            options = ["--prefetch-multiplier=1", f"--hostname={name}"]
            log = tmp_path / f"{name}.log"
            worker = stack.enter_context(running(*command, *options, log=log, variables=variables))
            worker.wait_for(lambda worker=worker: "ready." in worker.output, name)
        yield


@pytest.fixture
def execute(variables, instance, workers, tmp_path):
    """Run jobs side by side, each with its own arguments."""
    command = ["dagster", "job", "execute", "-m", "example_defs.distributed", "-j"]

    def execute(**jobs):
        runs = []
        with ExitStack() as stack:
            programs = {
                job: stack.enter_context(
                    running(*command, job, *more, log=tmp_path / f"{job}.log", variables=variables)
                )
                for job, more in jobs.items()
            }
            for job, program in programs.items():
                program.process.wait(PATIENCE)
                found = instance.get_runs(dg.RunsFilter(job_name=job))
                assert len(found) == 1, program.output[-8000:]
                runs.append(Run(found[0], instance.all_logs(found[0].run_id)))
        return runs

    return execute


def test_two_workers_gate_a_shared_lake_and_log_no_secret(execute, lake_options, tmp_path):
    config = tmp_path / "payments.yaml"
    config.write_text("ops: {shop__payments: {config: {name: payments.csv}}}")
    good, daily = execute(
        good_load=[], daily_orders=["--tags", '{"dagster/partition": "2025-03-14"}']
    )
    rejected, paid = execute(rejected_load=[], load_payments=["--config", config])

    runs = [good, daily, rejected, paid]
    outcomes = [run.result.status.value for run in runs]
    assert outcomes == ["SUCCESS", "SUCCESS", "FAILURE", "SUCCESS"], [run.log for run in runs]
    notes = [data.metadata for run in runs for data in run.data("ENGINE_EVENT")]
    assert {note["Celery worker"].value for note in notes if "Celery worker" in note} == WORKERS

    assert sorted(daily.materialized) == [
        f"shop/{n}" for n in ("customers", "orders", "revenue", "takings")
    ]
    assert daily.checks["buyer_known"].metadata["n_quarantined"].value == 1
    assert (paid.passed["payer_known"], paid.passed["payment_usual"]) == (True, False)
    assert (rejected.materialized, len(rejected.data("STEP_START"))) == ({}, 1)
    assert rejected.passed == {"cyl_known": False, "hp_plausible": True, "model_unique": True}

    with Lake(**lake_options) as lake:
        counts = {"cars": 32, "shop.orders": 19, "shop.payments": 5}
        assert {t: rows(lake, f"SELECT count(*) FROM {t}")[0][0] for t in counts} == counts
        assert rows(lake, f"FROM glob('{lake_options['data_path']}**/*.parquet')")

    # The event log, the runs' config, the steps' output, the queue and the programs' own logs.
    written = repr([run.entries for run in runs]).encode()
    for path in tmp_path.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # SQLite's journals come and go
            written += path.read_bytes()
    assert b"The load of cars was rejected" in written
    for secret in (servers.PASSWORD, servers.KEY_ID, servers.SECRET):
        assert secret.encode() not in written
