"""A stand-in for Dagster+, whose storage does not implement some of the instance's calls.

The lists are the methods that raise NotImplementedError in dagster-cloud 1.13.27's `storage/`.
"""

import functools
import inspect

from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.runs import SqlRunStorage
from dagster._core.storage.schedules import SqlScheduleStorage

REFUSED = {
    SqlEventLogStorage: """watch end_watch get_freshness_state_records get_concurrency_run_ids
        update_asset_cached_status_data get_asset_check_execution_history
        get_asset_check_partition_info""",
    SqlRunStorage: "handle_run_event get_backfills_count get_cursor_values set_cursor_values",
    SqlScheduleStorage: """delete_instigator_state get_tick get_ticks_by_ids get_tick_summaries
        purge_ticks add_auto_materialize_asset_evaluations get_auto_materialize_asset_evaluations
        get_auto_materialize_evaluations_for_evaluation_id purge_asset_evaluations""",
}


def refuse_what_dagster_plus_does(monkeypatch):
    """Only to this library: Dagster's local storage builds its other calls on these."""
    for storage, names in REFUSED.items():
        for name in names.split():
            monkeypatch.setattr(storage, name, _refusing(getattr(storage, name)))


def _refusing(method):
    @functools.wraps(method)
    def call(*arguments, **options):
        caller = inspect.currentframe().f_back
        while caller.f_globals["__name__"].startswith("dagster._core.instance"):
            caller = caller.f_back
        if caller.f_globals["__name__"].startswith("dagster_lakechecks"):
            raise NotImplementedError("Not callable from user cloud")
        return method(*arguments, **options)

    return call
