"""`build_commit_sensor`: telling Dagster what other clients did to the lake."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

import dagster as dg

from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError, LakeNotFound
from dagster_lakechecks.model.names import TableName, quarantine_of
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.orchestration.checks.factory import Asset, asset_tables
from dagster_lakechecks.orchestration.checks.naming import digest
from dagster_lakechecks.orchestration.checks.sentences import some
from dagster_lakechecks.orchestration.resource import LakeResource, default_schema, opened
from dagster_lakechecks.orchestration.run_config import DefinedLake, as_defined
from dagster_lakechecks.orchestration.sensor import unloaded
from dagster_lakechecks.orchestration.sensor.cursor import Cursor
from dagster_lakechecks.orchestration.sensor.hold import ROUND_TAG, Hold
from dagster_lakechecks.orchestration.sensor.news import News, read_news
from dagster_lakechecks.orchestration.sensor.reporter import Reporter
from dagster_lakechecks.orchestration.sensor.watch import Checks, Watch

SNAPSHOT_TAG = "lakechecks/snapshot"
COMMITS_PER_TICK = 1000


@typed
def build_commit_sensor(
    lake: DefinedLake,
    assets: Iterable[Asset],
    *,
    name: str = "lake_commits",
    job: Any = None,
    minimum_interval_seconds: int = 30,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
) -> dg.SensorDefinition:
    """Build a sensor that tells Dagster about the commits of other clients.

    An asset whose table changed gets a materialization, and the checks that read the table run.

    Args:
        lake: The `LakeResource`.
        assets: The assets to watch, as for `build_lake_checks`.
        name: The sensor's name. Checks run in the job `<name>_checks`, or in
            `<name>_unloaded_checks` if Dagster has not loaded them yet.
        job: An unpartitioned job to start after a change, once every blocking check on the changed
            tables and on the job's inputs has passed.
        minimum_interval_seconds: The least time between two ticks.
        default_status: Whether the sensor starts turned on.

    Example:
        sensor = build_commit_sensor(LakeResource(path="lake"), [dg.AssetSpec("orders")])
    """
    resource, is_placed = as_defined(lake, "build_commit_sensor")
    if not is_placed:
        raise ConfigError("A sensor has no run config, so its lake needs a path or a catalog.")
    if job is not None and not isinstance(getattr(job, "name", None), str):
        raise ConfigError(f"job can't be {type(job).__name__}. Give a job's definition.")
    watch = Watch(name, asset_tables(resource, assets), default_schema(resource), job and job.name)
    checks_job = dg.define_asset_job(
        watch.checks_job,
        dg.AssetSelection.checks_for_assets(*watch.keys.values()),
        description="Evaluates the checks that another client's commit may have changed.",
    )
    return dg.SensorDefinition(
        name,
        evaluation_fn=lambda context: _evaluate(context, resource, watch),
        jobs=[checks_job, unloaded.build_job(resource, watch), *([job] if job else [])],
        minimum_interval_seconds=minimum_interval_seconds,
        default_status=default_status,
        description="Reports the commits of other clients, and runs the checks that they concern.",
    )


def _evaluate(
    context: dg.SensorEvaluationContext, lake: LakeResource, watch: Watch
) -> dg.SensorResult:
    try:
        with (
            opened(lake, only_to_read=True) as gate,
            gate.database.translating_errors("read the lake's commits"),
        ):
            return _Tick(context, watch, gate).result()
    except LakeNotFound:
        cursor = context.cursor or Cursor(0).encode()
        return dg.SensorResult(skip_reason="There is no lake yet.", cursor=cursor)


class _Tick:
    def __init__(self, context: dg.SensorEvaluationContext, watch: Watch, gate: Gate) -> None:
        if context.repository_def is None:
            raise ConfigError(
                "The commit sensor must see which checks are loaded. In a test, give "
                "dg.build_sensor_context the definitions."
            )
        self._context, self._watch, self._database = context, watch, gate.database
        self._checks = checks = Checks(watch, gate, context.repository_def)
        self._reporter = Reporter(checks, context.instance)
        self._hold = Hold(checks, watch.job, context.instance) if watch.job else None

    def result(self) -> dg.SensorResult:
        checks, hold = self._checks, self._hold
        cursor, news = self._read()
        # A check is run when it is first seen, and again when a reload has given it its asset.
        to_run = set(checks.unloaded).difference(cursor.unloaded)
        to_run |= checks.loaded.keys() & cursor.unloaded
        cursor = replace(cursor, unloaded=checks.unloaded)
        events, requests, notes, tags = [], [], [], {}
        if news:
            changed = self._reporter.last(news, is_first_tick=not self._context.cursor)
            events = self._reporter.events(news, changed)
            watched = (*checks.loaded, *checks.unloaded)
            concerned = [name for name in watched if news.concerns(checks.all[name])]
            to_run.update(concerned)
            cursor = self._advanced(cursor, news, changed, concerned)
        if events:
            notes.append(f"Changed: {some(e.asset_key.to_user_string() for e in events)}.")
        if hold and cursor.due:
            # Their failure would skip the steps of guards that read the job's tables.
            to_run = {name for name in to_run if not hold.is_left_to_the_job(checks.all[name])}
            if (reason := hold.reason_to_wait(cursor)) is None:
                cursor = replace(cursor, round=(new := hold.new_round(cursor)))
                to_run, tags = to_run | hold.guards(cursor).keys(), {ROUND_TAG: new.tag}
            elif reason:
                notes.append(reason)
            else:
                requests.append(_request(hold.job, cursor))
                cursor = replace(cursor, due={}, changed=(), round=None)
        requests = [*self._requests(to_run, news, cursor, tags), *requests]
        if not notes and not requests:
            notes.append(f"No news up to snapshot {cursor.snapshot}.")
        if warning := checks.outdated():
            self._context.log.warning(warning)
        return dg.SensorResult(
            run_requests=requests,
            skip_reason=None if requests else " ".join([*notes, warning]).strip(),
            cursor=cursor.encode(),
            asset_events=events,
        )

    def _read(self) -> tuple[Cursor, News | None]:
        database, text = self._database, self._context.cursor
        cursor = Cursor.parse(text) if text else None
        replaced = cursor is not None and not cursor.is_of(database)
        skipped = False
        if cursor is None or replaced:
            # The newest page stands for the whole past, which may be long.
            latest = database.metadata.latest()
            cursor, skipped = Cursor(max(0, latest - COMMITS_PER_TICK)), latest > COMMITS_PER_TICK
        wanted, reported = self._checks.names_read, self._reporter.reported
        news = read_news(database, cursor.snapshot + 1, COMMITS_PER_TICK, wanted, reported)
        if news and (replaced or skipped):
            news.after_gap = news.after_gap or database.metadata.snapshot(news.last.id)
        return cursor, news

    def _advanced(
        self, cursor: Cursor, news: News, changed: dict[TableName, Snapshot], concerned: list[str]
    ) -> Cursor:
        cursor = replace(cursor, snapshot=news.last.id, time=news.last.time.isoformat())
        if self._hold is None:
            return cursor
        # Not the job's own tables: a job that bypasses the gate would start itself for ever.
        own, keys = self._hold.outputs.keys(), self._watch.keys
        due = {keys[t].to_user_string(): commit.id for t, commit in changed.items() if t not in own}
        read = {name for check in concerned for name in self._checks.all[check].reading.lookups}
        tables = {*map(TableName.parse, cursor.changed), *(read & news.commits.keys() - own)}
        return replace(
            cursor, due={**cursor.due, **due}, changed=sorted(t.to_json() for t in tables)
        )

    def _requests(
        self, names: Collection[str], news: News | None, cursor: Cursor, tags: dict[str, str]
    ) -> Iterator[dg.RunRequest]:
        checks, watch = self._checks, self._watch
        keys = [key for name, key in checks.loaded.items() if name in names]
        others = sorted(checks.all[name].name for name in names if name not in checks.loaded)
        touched = {
            key
            for table, key in watch.keys.items()
            if (news and news.commits.keys() & {table, quarantine_of(table)})
            or any(checks.all[name].owner == table for name in names)
        }
        variant = digest(repr((sorted(names), keys, tags)))
        if keys := keys + checks.backlogs(touched):
            selection = {"asset_selection": [], "asset_check_keys": keys}
            yield _request(watch.checks_job, cursor, variant, tags, **selection)
        if others:
            config = unloaded.run_config(watch, others)
            yield _request(watch.unloaded_job, cursor, variant, tags, run_config=config)


def _request(
    job: str, cursor: Cursor, variant: str = "", tags: dict[str, str] | None = None, **more: Any
) -> dg.RunRequest:
    """`variant` tells apart the requests of one snapshot, before a reload and after it."""
    return dg.RunRequest(
        run_key=f"{job}:{cursor.snapshot}:{cursor.time}{variant and f':{variant}'}",
        job_name=job,
        tags={SNAPSHOT_TAG: str(cursor.snapshot), **(tags or {})},
        **more,
    )
