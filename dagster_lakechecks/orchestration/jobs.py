"""Jobs that write no asset: one that only runs checks, and the lake's upkeep."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

import dagster as dg

from dagster_lakechecks.maintenance.upkeep import require_valid
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import as_names, did_you_mean
from dagster_lakechecks.orchestration.checks.backlog import BACKLOG_KEY
from dagster_lakechecks.orchestration.checks.naming import VIEW_KEY, name_in_lake
from dagster_lakechecks.orchestration.resource import LakeResource
from dagster_lakechecks.orchestration.tables import plain
from dagster_lakechecks.rules.kinds._kind import KINDS

_DAY = timedelta(days=1)


@typed
def build_checks_job(
    checks: Iterable[dg.AssetChecksDefinition],
    *,
    name: str = "lake_checks",
    kinds: str | Sequence[str] = (),
    names: str | Sequence[str] = (),
) -> Any:
    """Build a job that evaluates checks afresh, and materializes nothing.

    A blocking check that fails also fails the run.

    Args:
        checks: What `build_lake_checks` returned.
        name: The job's name.
        kinds: Only the checks made by these functions of `rules`, such as "freshness". Another
            client's view is of the kind "view".
        names: Only the checks of these names. With `kinds` too, a check may match either.

    Example:
        checks = build_lake_checks(LakeResource(path="lake"), [dg.AssetSpec("orders")])
        job = build_checks_job(checks, kinds="unique")
    """
    kinds, names = as_names("kinds", kinds), as_names("names", names)
    for kind in kinds:
        if kind not in KINDS:
            hint = did_you_mean(kind, KINDS) or f" Use one of {', '.join(sorted(KINDS))}."
            raise ConfigError(f"There is no kind of rule {kind!r}.{hint}")
    checks = list(checks) if isinstance(checks, Iterable) else [checks]
    specs, wanted = _specs(checks), set(map(fold, names))
    keys = [
        spec.key
        for spec in specs
        if not (kinds or names)
        or plain(spec.metadata, "kind") in kinds
        or fold(name_in_lake(spec)) in wanted
    ]
    if not (kinds or names):
        keys += [s.key for check in checks for s in check.check_specs if BACKLOG_KEY in s.metadata]
    # An unknown name is not an error, since another client may drop its view at any time.
    if missing := wanted - {fold(name_in_lake(spec)) for spec in specs}:
        dg.get_dagster_logger().warning(
            f"The job {name} names checks that the lake lacks: {', '.join(sorted(missing))}."
        )
    return dg.define_asset_job(
        name,
        dg.AssetSelection.checks(*keys),
        description="Evaluates checks on the lake as it stands, and writes nothing.",
    )


@typed
def build_checks_schedule(
    checks: Iterable[dg.AssetChecksDefinition],
    cron_schedule: str,
    *,
    name: str = "lake_checks",
    kinds: str | Sequence[str] = (),
    names: str | Sequence[str] = (),
    execution_timezone: str = "UTC",
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Build a job of checks with a schedule, for rules that can fail with time alone.

    Args:
        checks, name, kinds, names: As for `build_checks_job`. The schedule brings its own job.
        cron_schedule: When it runs, as a cron expression.
        execution_timezone: The time zone of that expression.
        default_status: Whether the schedule starts turned on.

    Example:
        checks = build_lake_checks(LakeResource(path="lake"), [dg.AssetSpec("orders")])
        hourly = build_checks_schedule(checks, "0 * * * *", kinds="freshness")
    """
    job = build_checks_job(checks, name=name, kinds=kinds, names=names)
    return _schedule(job, cron_schedule, execution_timezone, default_status)


@typed
def build_upkeep_job(
    *,
    name: str = "lake_upkeep",
    keep: timedelta | None = None,
    grace: timedelta | None = None,
    max_deleted: float | None = None,
    resource_key: str = "lake",
) -> dg.JobDefinition:
    """Build a job that compacts files, expires snapshots and deletes unused files.

    Args:
        name: The job's name.
        keep, grace, max_deleted: As for `Lake.upkeep`. One run's config can change them, as
            `keep_days`, `grace_days` and `max_deleted`.
        resource_key: The key under which the definitions hold the `LakeResource`.

    Example:
        job = build_upkeep_job(keep=timedelta(days=14))
        job.execute_in_process(resources={"lake": LakeResource(path="lake")})
    """
    require_valid(keep, grace, max_deleted)
    schema = {
        "keep_days": _field(None if keep is None else keep / _DAY),
        "grace_days": _field(None if grace is None else grace / _DAY),
        "max_deleted": _field(max_deleted),
    }

    @dg.op(
        name=f"{name}_step",
        config_schema=schema,
        required_resource_keys={resource_key},
        out=dg.Out(dg.Nothing),
    )
    def step(context: dg.OpExecutionContext) -> None:
        resource, config = getattr(context.resources, resource_key), context.op_config
        if not isinstance(resource, LakeResource):
            raise ConfigError(f"Give {name} the resource_key of a LakeResource.")
        with resource.get_lake() as lake:
            report = lake.upkeep(
                keep=in_days(config["keep_days"]),
                grace=in_days(config["grace_days"]),
                max_deleted=config["max_deleted"],
                metadata={"dagster_run_id": context.run.run_id},
            )
        (context.log.warning if report.notes else context.log.info)(str(report))
        context.add_output_metadata({**asdict(report), "notes": " ".join(report.notes)})

    @dg.job(name=name, description="Compacts files, expires snapshots and deletes unused files.")
    def job() -> None:
        step()

    return job


@typed
def build_upkeep_schedule(
    cron_schedule: str,
    *,
    name: str = "lake_upkeep",
    keep: timedelta | None = None,
    grace: timedelta | None = None,
    max_deleted: float | None = None,
    resource_key: str = "lake",
    execution_timezone: str = "UTC",
    default_status: dg.DefaultScheduleStatus = dg.DefaultScheduleStatus.STOPPED,
) -> dg.ScheduleDefinition:
    """Build the job of `build_upkeep_job` with a schedule.

    Args:
        cron_schedule, execution_timezone, default_status: As for `build_checks_schedule`.
        name, keep, grace, max_deleted, resource_key: As for `build_upkeep_job`.

    Example:
        nightly = build_upkeep_schedule("0 3 * * *", keep=timedelta(days=14))
    """
    job = build_upkeep_job(
        name=name, keep=keep, grace=grace, max_deleted=max_deleted, resource_key=resource_key
    )
    return _schedule(job, cron_schedule, execution_timezone, default_status)


def _schedule(
    job: Any, cron: str, timezone: str, status: dg.DefaultScheduleStatus
) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        job=job,
        description=job.description,
        cron_schedule=cron,
        execution_timezone=timezone,
        default_status=status,
    )


def _field(default: float | None) -> dg.Field:
    return dg.Field(dg.Noneable(float), default_value=None if default is None else float(default))


def in_days(days: float | None) -> timedelta | None:
    return None if days is None else days * _DAY


def _specs(listed: Sequence[dg.AssetChecksDefinition]) -> list[dg.AssetCheckSpec]:
    if not all(isinstance(check, dg.AssetChecksDefinition) for check in listed):
        raise ConfigError("A job of checks takes the list that build_lake_checks returns.")
    return [spec for check in listed for spec in check.check_specs if VIEW_KEY in spec.metadata]
