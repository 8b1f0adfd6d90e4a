"""The run tags that waive checks."""

from collections.abc import Sequence

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.naming import VIEW_KEY, dagster_names, name_in_lake

WAIVE_TAG, REASON_TAG = "lakechecks/waive", "lakechecks/reason"


def of_run(run: dg.DagsterRun | None) -> dict[str, str]:
    """A name may be spelled as Dagster shows it."""
    tags, step = run.tags if run else {}, dagster_internals.current_step()
    if not (names := [name.strip() for name in tags.get(WAIVE_TAG, "").split(",") if name.strip()]):
        return {}
    if not (reason := tags.get(REASON_TAG, "").strip()):
        raise ConfigError(f"The tag {WAIVE_TAG} needs a reason. Give it in the tag {REASON_TAG}.")
    specs = dagster_internals.deployed_check_specs(step) if step else []
    shown = [(spec.name, name_in_lake(spec)) for spec in specs if VIEW_KEY in spec.metadata]
    meant = ([own for spelled, own in shown if spelled == name] or [name] for name in names)
    return {name: reason for each in meant for name in each}


def advice(names: Sequence[str]) -> str:
    spelled = (dagster_names([name])[name] if "," in name else name for name in names)
    return (
        "To let this one load pass, with no deploy, launch it again with the run tags "
        f"{WAIVE_TAG}={','.join(spelled)} and {REASON_TAG}=(why)."
    )
