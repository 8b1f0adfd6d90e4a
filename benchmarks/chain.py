"""A run of 8 small assets with 4 rules each, against dagster-duckdb with hand-written checks.

    python -m benchmarks.chain

Both run under the multiprocess executor, where each step starts a process.
"""

import os
import statistics
import tempfile
import time

import dagster as dg

N_ASSETS, N_ROWS, RUNS = 8, 1000, 3
KINDS = ("a", "b")
FAILING = {
    "filled": "FROM {} WHERE id IS NULL",
    "once": "SELECT id FROM {} GROUP BY id HAVING count(*) > 1",
    "in_range": "FROM {} WHERE amount NOT BETWEEN 0 AND 500",
    "known": f"FROM {{}} WHERE kind NOT IN {KINDS}",
}


def chain(**options):
    import pandas as pd

    def first() -> pd.DataFrame:
        ids = range(N_ROWS)
        return pd.DataFrame({"id": ids, "amount": [n % 500 for n in ids], "kind": KINDS[0]})

    def following(rows: pd.DataFrame) -> pd.DataFrame:
        return rows

    return [dg.asset(first, name="t0", **options)] + [
        dg.asset(following, name=f"t{n}", ins={"rows": dg.AssetIn(f"t{n - 1}")}, **options)
        for n in range(1, N_ASSETS)
    ]


def job_of(assets, checks, resources):
    jobs = [dg.define_asset_job("job")]
    return dg.Definitions(
        assets, asset_checks=checks, jobs=jobs, resources=resources
    ).resolve_job_def("job")


def ours():
    from dagster_lakechecks import LakeIOManager, LakeResource, build_lake_checks, lake_table, rules

    checks = [
        rules.not_null("id"),
        rules.unique("id"),
        rules.accepted_range("amount", 0, 500),
        rules.accepted_values("kind", KINDS),
    ]
    lake = LakeResource(path=f"{os.environ['CHAIN_FOLDER']}/lake")
    assets = chain(metadata=lake_table(checks=checks))
    resources = {"lake": lake, "io_manager": LakeIOManager(lake=lake)}
    return job_of(assets, build_lake_checks(lake, assets), resources)


def theirs():
    """One step of checks for each asset, as we have."""
    from dagster_duckdb import DuckDBResource
    from dagster_duckdb_pandas import DuckDBPandasIOManager

    def checks_of(name):
        specs = [dg.AssetCheckSpec(check, asset=name, blocking=True) for check in FAILING]

        @dg.multi_asset_check(name=f"{name}_checks", specs=specs)
        def checks(duckdb: DuckDBResource):
            with duckdb.get_connection() as connection:
                for check, select in FAILING.items():
                    query = f"SELECT count(*) FROM ({select.format(f'public.{name}')})"
                    (n_failing,) = connection.execute(query).fetchone()
                    yield dg.AssetCheckResult(check_name=check, passed=n_failing == 0)

        return checks

    file = f"{os.environ['CHAIN_FOLDER']}/plain.duckdb"
    resources = {
        "duckdb": DuckDBResource(database=file),
        "io_manager": DuckDBPandasIOManager(database=file),
    }
    return job_of(chain(), [checks_of(f"t{n}") for n in range(N_ASSETS)], resources)


def main():
    from benchmarks import chain as module
    from benchmarks import writes

    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    quiet, taken = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}, ([], [])
    with (
        tempfile.TemporaryDirectory() as os.environ["CHAIN_FOLDER"],
        dg.instance_for_test() as instance,
    ):
        for _ in range(RUNS + 1):  # the first makes the tables
            for job, times in zip((module.ours, module.theirs), taken, strict=True):
                started = time.perf_counter()
                with dg.execute_job(dg.reconstructable(job), instance, run_config=quiet) as result:
                    passed = [each.passed for each in result.get_asset_check_evaluations()]
                times.append(time.perf_counter() - started)
                assert passed == [True] * N_ASSETS * len(FAILING)
    medians = (statistics.median(times[1:]) for times in taken)
    writes.report("a chain of 8 assets, against dagster-duckdb", *medians, 1.1)


if __name__ == "__main__":
    main()
