"""Real Dagster runs against a real lake, and what they left in the instance's log."""

from dataclasses import dataclass

import dagster as dg

from dagster_lakechecks import Lake, LakeIOManager, LakeResource, build_lake_checks

QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}


@dataclass
class Run:
    result: dg.ExecuteInProcessResult
    entries: list

    @property
    def success(self):
        return self.result.success

    def data(self, kind):
        events = [entry.dagster_event for entry in self.entries if entry.dagster_event]
        return [event.event_specific_data for event in events if event.event_type_value == kind]

    @property
    def evaluations(self):
        return self.data("ASSET_CHECK_EVALUATION")

    @property
    def checks(self):
        return {evaluation.check_name: evaluation for evaluation in self.evaluations}

    @property
    def passed(self):
        return {name: evaluation.passed for name, evaluation in self.checks.items()}

    @property
    def materialized(self):
        events = [data.materialization for data in self.data("ASSET_MATERIALIZATION")]
        return {event.asset_key.to_user_string(): event for event in events}

    @property
    def error(self):
        (failure,) = self.data("STEP_FAILURE")
        return (failure.error.cause or failure.error).message

    @property
    def log(self):
        return "\n".join(entry.user_message for entry in self.entries)


def values(event):
    return {name: value.value for name, value in event.metadata.items()}


class Project:
    def __init__(self, path, instance):
        self.path, self.instance = path, instance
        self.options, self.io_options = {"path": path}, {}

    def definitions(self, assets, **more):
        lake = LakeResource(**self.options)
        return dg.Definitions(
            assets=assets,
            asset_checks=build_lake_checks(lake, assets),
            resources={"lake": lake, "io_manager": LakeIOManager(lake=lake, **self.io_options)},
            **more,
        )

    def run(self, *assets, select=None, key=None, keys=None, config=None, tags=None):
        job = dg.define_asset_job("job", select or dg.AssetSelection.all())
        names = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
        result = (
            self.definitions(assets, jobs=[job])
            .resolve_job_def("job")
            .execute_in_process(
                instance=self.instance,
                raise_on_error=False,
                partition_key=key,
                tags=(dict(zip(names, keys, strict=True)) if keys else {}) | (tags or {}),
                run_config={"loggers": QUIET, **(config or {})},
            )
        )
        return Run(result, self.instance.all_logs(result.run_id))

    def execute_checks(self, *assets, **partitions):
        return self.run(*assets, select=dg.AssetSelection.all_asset_checks(), **partitions)

    def lake(self):
        return Lake(path=self.path)

    def rows(self, query):
        with self.lake() as lake:
            return lake.sql(query).fetchall()
