"""`build_alert_sensor`: a message for each load that did not simply pass."""

import json
import time
from collections.abc import Callable, Iterator

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.model.typed import require_type, typed
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.credentials import reveal
from dagster_lakechecks.orchestration.io.summaries import ALERT_KEY
from dagster_lakechecks.orchestration.tables import plain

_ENDS = (
    dg.DagsterEventType.RUN_SUCCESS,
    dg.DagsterEventType.RUN_FAILURE,
    dg.DagsterEventType.RUN_CANCELED,
)
_RUNS_PER_TICK = 100
_SECONDS_PER_TICK = 20  # Dagster gives up on a tick after 60, and would not keep its cursor

Cursor = dict[str, list[int]]
"""By the way a run ends: the id of the last event handled, and the next one's alerts sent."""


@typed
def build_alert_sensor(
    notify: Callable[[str], object],
    *,
    name: str = "lake_alerts",
    webserver_url: str | None = None,
    minimum_interval_seconds: int = 30,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
) -> dg.SensorDefinition:
    """Build a sensor that alerts you to each rejected, flagged, warned or quarantined load.

    A load with warnings is a successful run, so an alert on failed runs would miss it.

    Args:
        notify: Called once for each such load, when its run has ended, with a few lines of plain
            text that hold no sample of rows. If it raises an error, the next tick calls it again.
        name: The sensor's name.
        webserver_url: The address of Dagster's UI, or a `dg.EnvVar` for it, to link to the run.
        minimum_interval_seconds: The least time between two ticks.
        default_status: Whether the sensor starts turned on.

    Example:
        alerts = build_alert_sensor(print, webserver_url="http://localhost:3000")
    """
    require_type("notify", notify, Callable)

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        cursor = _parse(context.cursor) if context.cursor else _from_now(context.instance)
        url, n_sent, deadline = reveal(webserver_url), 0, time.monotonic() + _SECONDS_PER_TICK
        try:
            for run_id, summary in _unsent(context, cursor, deadline):
                run = f"{url.rstrip('/')}/runs/{run_id}" if url else run_id
                notify(f"{summary}\nRun: {run}")
                n_sent += 1
        except Exception:
            if not n_sent:
                raise
            # A failed tick keeps no cursor, and what was sent would be sent again.
            context.log.exception("An alert could not be sent. The next tick tries again.")
        context.update_cursor(json.dumps(cursor))
        return dg.SkipReason(f"Sent {counted(n_sent, 'alert')}.")

    return dg.SensorDefinition(
        name,
        evaluation_fn=evaluate,
        minimum_interval_seconds=minimum_interval_seconds,
        default_status=default_status,
        description="Sends an alert for each rejected, flagged, warned or quarantined load.",
    )


def _unsent(
    context: dg.SensorEvaluationContext, cursor: Cursor, deadline: float
) -> Iterator[tuple[str, str]]:
    """Each alert with its run. The cursor moves past one when the next is asked for."""
    instance = context.instance
    for end in _ENDS:
        place = cursor[end.value]
        later = dg.RunStatusChangeRecordsFilter(end, after_storage_id=place[0])  # type: ignore[arg-type]
        ended = instance.fetch_run_status_changes(later, _RUNS_PER_TICK, ascending=True)
        for record in ended.records:
            for summary in _summaries(context, record)[place[1] :]:
                if time.monotonic() > deadline:
                    return
                yield record.run_id, summary
                place[1] += 1
            place[:] = record.storage_id, 0
            if time.monotonic() > deadline:
                return


def _summaries(context: dg.SensorEvaluationContext, end: dg.EventLogRecord) -> list[str]:
    instance, run = context.instance, context.instance.get_run_by_id(end.run_id)
    if run is None or not dagster_internals.is_of_this_location(context, run):
        return []
    if dagster_internals.first_end(instance, run.run_id, _ENDS) != end.timestamp:
        return []
    logged = dagster_internals.logged_metadata(instance, run.run_id)
    return [plain(metadata, ALERT_KEY) for metadata in logged if ALERT_KEY in metadata]


def _from_now(instance: dg.DagsterInstance) -> Cursor:
    """Like Dagster's own, it says nothing of runs that ended before it was turned on."""
    latest = {end: instance.fetch_run_status_changes(end, 1).records for end in _ENDS}
    return {end.value: [found[0].storage_id if found else -1, 0] for end, found in latest.items()}


def _parse(text: str) -> Cursor:
    try:
        given = json.loads(text)
        return {end.value: [int(given[end.value][0]), int(given[end.value][1])] for end in _ENDS}
    except (ValueError, TypeError, LookupError):
        raise ConfigError(f"The sensor's cursor {text!r} is not valid. Reset it.") from None
