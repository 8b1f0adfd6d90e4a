"""Ticks of a sensor, handled as the daemon handles them."""

import dagster as dg

from dagster_lakechecks import LakeResource, build_commit_sensor
from tests.orchestration.runs import Run


def execute(definitions, instance, request):
    job = definitions.resolve_job_def(request.job_name)
    if request.asset_check_keys is not None:
        job = job.get_subset(
            asset_selection=set(request.asset_selection),
            asset_check_selection=set(request.asset_check_keys),
        )
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    config = {**request.run_config, **quiet}
    result = job.execute_in_process(config, instance, raise_on_error=False, tags=request.tags)
    return Run(result, instance.all_logs(result.run_id))


class Daemon:
    def __init__(self, project, *assets, **options):
        self.project, self.assets, self.options = project, assets, options
        self.cursor = None
        self.reload()

    def reload(self):
        lake = LakeResource(**self.project.options)
        self.sensor = build_commit_sensor(lake, self.assets, **self.options)
        self.definitions = self.project.definitions(self.assets, sensors=[self.sensor])

    def tick(self):
        instance = self.project.instance
        context = dg.build_sensor_context(
            instance, cursor=self.cursor, definitions=self.definitions
        )
        data = self.sensor.evaluate_tick(context)
        for event in data.asset_events:
            instance.report_runless_asset_event(event)
        self.cursor, self.requests, self.said = data.cursor, data.run_requests, data.skip_message
        self.events = {event.asset_key.to_user_string(): event for event in data.asset_events}
        return self

    def launch(self):
        return [execute(self.definitions, self.project.instance, r) for r in self.requests]

    def settle(self):
        """Tick and run until nothing is left to do, and give the names of the jobs that ran."""
        ran = []
        while self.tick().requests:
            ran += self.jobs
            self.launch()
        return ran

    @property
    def jobs(self):
        return [request.job_name for request in self.requests]

    @property
    def news(self):
        """The assets that were reported, and the checks that are to run."""
        checks = {key.name for r in self.requests for key in r.asset_check_keys or ()}
        return set(self.events), checks
