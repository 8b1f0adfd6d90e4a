"""The job for checks that are in the lake, and have no asset check to run as."""

from collections.abc import Collection, Sequence
from typing import Any

import dagster as dg

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.evaluations import evidence
from dagster_lakechecks.orchestration.checks.sentences import Occasion
from dagster_lakechecks.orchestration.resource import LakeResource, opened
from dagster_lakechecks.orchestration.sensor.watch import Watch
from dagster_lakechecks.orchestration.tables import plain
from dagster_lakechecks.rulebook.book import Entry, Rulebook

_FAILED_KEY = "blocking checks that failed"


def build_job(lake: LakeResource, watch: Watch) -> dg.JobDefinition:
    names = dg.Field([str], default_value=[], description="By default all on the watched tables.")

    @dg.op(name=_step(watch), config_schema={"checks": names}, out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext) -> None:
        wanted = set(map(fold, context.op_config["checks"]))

        def select(stored: Rulebook) -> list[Entry]:
            return [
                entry
                for entry in watch.entries(stored)
                if (fold(entry.name) in wanted if wanted else entry.concerns(watch.keys))
            ]

        with (
            opened(lake, only_to_read=True) as gate,
            gate.database.translating_errors("run the checks"),
        ):
            report = gate.run_checks(select)
        for result in report:
            (context.log.info if result.ok else context.log.warning)(str(result))
        if blocking := [result for result in report if result.rejects]:
            lines = [
                "The lake fails checks that the sensor's assets don't show in Dagster:",
                *(f"- {result}" for result in blocking),
                "Correct the data or the rule. To see a new check on its asset, reload the "
                "definitions.",
            ]
            metadata = {
                **evidence(blocking, Occasion()),
                _FAILED_KEY: dg.MetadataValue.json([result.name for result in blocking]),
            }
            raise dg.Failure("\n".join(lines), metadata, allow_retries=False)

    @dg.job(
        name=watch.unloaded_job,
        description="Evaluates checks that are in the lake, and that Dagster has not loaded.",
    )
    def job() -> None:
        step()

    return job


def run_config(watch: Watch, names: Sequence[str]) -> dict[str, Any]:
    return {"ops": {_step(watch): {"config": {"checks": list(names)}}}}


def verdicts(
    instance: dg.DagsterInstance, run: dg.DagsterRun, blocking: Collection[str]
) -> dict[str, bool]:
    """Whether each of these checks of a run passed. None is given while it runs, or if it died."""
    if run.is_success:
        return dict.fromkeys(blocking, True)
    for failure in dagster_internals.step_failures(instance, run.run_id):
        if failed := plain(failure.metadata, _FAILED_KEY):
            return {name: name not in map(fold, failed) for name in blocking}
    return {}


def _step(watch: Watch) -> str:
    return f"{watch.unloaded_job}_step"
