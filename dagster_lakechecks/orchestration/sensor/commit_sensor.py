"""`build_commit_sensor`: telling Dagster what other clients did to the lake."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import dagster as dg

from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError, LakeNotFound
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.evaluations import SNAPSHOT_KEY
from dagster_lakechecks.orchestration.checks.factory import Asset, asset_tables
from dagster_lakechecks.orchestration.checks.naming import VIEW_KEY, name_in_lake
from dagster_lakechecks.orchestration.resource import LakeResource, opened
from dagster_lakechecks.orchestration.sensor.cursor import Cursor
from dagster_lakechecks.orchestration.sensor.news import News, read_news
from dagster_lakechecks.orchestration.tables import AssetTable, plain
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import declare
from dagster_lakechecks.rules.kinds._kind import KINDS, Kind

SNAPSHOT_TAG = "lakechecks/snapshot"
COMMITS_PER_TICK = 1000

_MOST_NAMES = 10
_LONGEST_TEXT = 1000


@typed
def build_commit_sensor(
    lake: LakeResource,
    assets: Iterable[Asset],
    *,
    name: str = "lake_commits",
    job: Any = None,
    minimum_interval_seconds: int = 30,
    default_status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.STOPPED,
) -> dg.SensorDefinition:
    """A sensor for the commits that Dagster did not make.

    An asset whose table changed gets a materialization, and the checks that read what changed get
    a run of the job `<name>_checks`. `job` starts once the blocking ones among them have passed.
    """
    if not isinstance(lake, LakeResource):
        raise ConfigError(f"build_commit_sensor takes a LakeResource, not {type(lake).__name__}.")
    if job is not None and not isinstance(getattr(job, "name", None), str):
        raise ConfigError(f"job can't be {type(job).__name__}. Give a job's definition.")
    tables = asset_tables(lake, assets)
    keys = {name: table.key for name, table in tables.items() if table.key}
    checks_job = dg.define_asset_job(
        f"{name}_checks",
        dg.AssetSelection.checks_for_assets(*keys.values()),
        description="Evaluates the checks that another client's commit may have changed.",
    )
    watch = _Watch(list(tables.values()), keys, checks_job.name, job.name if job else None)

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            with (
                opened(lake, only_to_read=True) as gate,
                gate.database.translating_errors("read the lake's commits"),
            ):
                return _Tick(context, watch, gate).result()
        except LakeNotFound:
            cursor = context.cursor or Cursor(0).encode()
            return dg.SensorResult(skip_reason="There is no lake yet.", cursor=cursor)

    return dg.SensorDefinition(
        name,
        evaluation_fn=evaluate,
        jobs=[checks_job, *([job] if job else [])],
        minimum_interval_seconds=minimum_interval_seconds,
        default_status=default_status,
        description="Reports the commits of other clients, and runs the checks that they concern.",
    )


@dataclass(frozen=True)
class _Watch:
    tables: Sequence[AssetTable]
    keys: Mapping[TableName, dg.AssetKey]
    checks_job: str
    job: str | None


@dataclass
class _Tick:
    context: dg.SensorEvaluationContext
    watch: _Watch
    gate: Gate

    def result(self) -> dg.SensorResult:
        cursor, news = self._read()
        events, requests, notes = [], [], []
        if news:
            changed = self._changed(news)
            events = [
                _materialization(self.watch.keys[table], commit, news.commits.get(table, []))
                for table, commit in changed.items()
                if not self._knows(self.watch.keys[table], commit)
            ]
            due = {**cursor.due, **self._triggers(changed)}
            cursor = Cursor(news.last.id, news.last.time.isoformat(), due)
            if checks := [s.key for s in self._runnable if self._is_due(s, news)]:
                selection = {"asset_selection": [], "asset_check_keys": checks}
                requests.append(_request(self.watch.checks_job, cursor, **selection))
        if events:
            notes.append(f"Changed: {_some(e.asset_key.to_user_string() for e in events)}.")
        if cursor.due and self.watch.job:
            if waiting := self._not_passed(cursor.due):
                notes.append(f"{self.watch.job} waits for these checks to pass: {_some(waiting)}.")
            else:
                requests.append(_request(self.watch.job, cursor))
                cursor = replace(cursor, due={})
        if not notes and not requests:
            notes.append(f"No news up to snapshot {cursor.snapshot}.")
        if warning := self._outdated():
            self.context.log.warning(warning)
        return dg.SensorResult(
            run_requests=requests,
            skip_reason=None if requests else " ".join([*notes, warning]).strip(),
            cursor=cursor.encode(),
            asset_events=events,
        )

    def _read(self) -> tuple[Cursor, News | None]:
        database, text = self.gate.database, self.context.cursor
        cursor = Cursor.parse(text) if text else None
        replaced = cursor is not None and not cursor.is_of(database)
        if cursor is None or replaced:
            # The newest page stands for the whole past, which may be long.
            latest = database.metadata.latest()
            cursor, skipped = Cursor(max(0, latest - COMMITS_PER_TICK)), latest > COMMITS_PER_TICK
        else:
            skipped = False
        news = read_news(
            database, cursor.snapshot + 1, COMMITS_PER_TICK, self._names_read, self._reported
        )
        if news and (replaced or skipped):
            news.after_gap = news.after_gap or database.metadata.snapshot(news.last.id)
        return cursor, news

    def _changed(self, news: News) -> dict[TableName, Snapshot]:
        """The last change of each watched table. One that was dropped has no data to report."""
        changed = {}
        for table, key in self.watch.keys.items():
            commits = news.commits.get(table, [])[-1:]
            # A sensor that has just been turned on missed nothing that it was to report.
            if news.after_gap and (self.context.cursor or not self._materialized(key)):
                commits.append(news.after_gap)
            if commits and self._stored.namespace.lookup(table):
                changed[table] = max(commits, key=lambda commit: commit.id)
        return changed

    def _is_due(self, spec: dg.AssetCheckSpec, news: News) -> bool:
        """The rules of an asset that was never loaded have nothing to judge yet."""
        entry = self._book[name_in_lake(spec)]
        exists = entry.owner in self._stored.namespace.tables or entry.owner in news.commits
        return (entry.stored or exists) and news.concerns(entry)

    def _reported(self, commit: Snapshot) -> set[TableName]:
        """Another deployment's run is news, and so is one that died just after its commit."""
        claim = (commit.stamp.dagster if commit.stamp else None) or {}
        assets = claim.get("assets")
        if not isinstance(assets, list) or (run := self._run(str(claim.get("run_id")))) is None:
            return set()
        paths = [asset.get("key") for asset in assets if isinstance(asset, dict)]
        died = run.is_finished and not run.is_success
        instance = self.context.instance
        return {
            table
            for table, key in self.watch.keys.items()
            if list(key.path) in paths
            and (not died or dagster_internals.materializations_of_run(instance, run.run_id, key))
        }

    def _knows(self, key: dg.AssetKey, commit: Snapshot) -> bool:
        """Whether a later load, or a tick that was cut short, has reported this much already."""
        record = self._materialized(key)
        if record is None or record.asset_materialization is None:
            return False
        snapshot = plain(record.asset_materialization.metadata, SNAPSHOT_KEY)
        since = record.timestamp >= commit.time.timestamp()
        return type(snapshot) is int and snapshot >= commit.id and since

    def _materialized(self, key: dg.AssetKey) -> dg.EventLogRecord | None:
        return next(iter(self.context.instance.fetch_materializations(key, 1).records), None)

    def _triggers(self, changed: Mapping[TableName, Snapshot]) -> dict[str, int]:
        """Not the job's own assets: one that writes round the gate would start it for ever."""
        if self.watch.job is None:
            return {}
        own = dagster_internals.assets_of_job(self._repository, self.watch.job)
        keys = {self.watch.keys[table]: commit.id for table, commit in changed.items()}
        return {key.to_user_string(): id_ for key, id_ in keys.items() if key not in own}

    def _not_passed(self, due: Mapping[str, int]) -> list[str]:
        """The blocking checks of these assets that have not passed since their change."""
        since = {
            spec.key: due[spec.asset_key.to_user_string()]
            for spec in self._runnable
            if spec.blocking
            and spec.asset_key.to_user_string() in due
            and not KINDS.get(plain(spec.metadata, "kind"), Kind).is_about_loads
        }
        found = dagster_internals.current_evaluations(self.context.instance, list(since))
        return [
            key.name
            for key, snapshot in since.items()
            if key not in found
            or not (found[key].passed or found[key].severity == dg.AssetCheckSeverity.WARN)
            or (plain(found[key].metadata, SNAPSHOT_KEY) or -1) < snapshot
        ]

    def _outdated(self) -> str:
        shown = {fold(name_in_lake(spec)) for spec in self._specs}
        new = [
            entry.name
            for entry in self._book
            if fold(entry.name) not in shown
            and any(table in self.watch.keys for table in (entry.owner, *entry.reading.tables))
        ]
        gone = [
            name_in_lake(s)
            for s in self._watched
            if fold(name_in_lake(s)) not in self._book.entries
        ]
        notes = [
            *([f"The lake has checks that Dagster has not loaded: {_some(new)}."] if new else []),
            *([f"The lake no longer has these checks: {_some(gone)}."] if gone else []),
        ]
        return " ".join([*notes, "Reload the definitions."]) if notes else ""

    @cached_property
    def _run(self) -> Any:
        return cache(self.context.instance.get_run_by_id)

    @cached_property
    def _stored(self) -> Rulebook:
        return self.gate.book()

    @cached_property
    def _book(self) -> Rulebook:
        return declare(self._stored, [table.declaration for table in self.watch.tables])

    @property
    def _names_read(self) -> set[TableName]:
        return {*self.watch.keys, *(table for e in self._book for table in e.reading.tables)}

    @property
    def _repository(self) -> dg.RepositoryDefinition:
        if self.context.repository_def is None:
            raise ConfigError(
                "The commit sensor must see which checks are loaded. In a test, give "
                "dg.build_sensor_context the definitions."
            )
        return self.context.repository_def

    @cached_property
    def _specs(self) -> list[dg.AssetCheckSpec]:
        specs = dagster_internals.loaded_check_specs(self._repository)
        return sorted((s for s in specs if VIEW_KEY in s.metadata), key=lambda spec: spec.key)

    @cached_property
    def _watched(self) -> list[dg.AssetCheckSpec]:
        keys = set(self.watch.keys.values())
        return [spec for spec in self._specs if spec.asset_key in keys]

    @cached_property
    def _runnable(self) -> list[dg.AssetCheckSpec]:
        """A run that names a dropped check would fail before its first step."""
        return [spec for spec in self._watched if fold(name_in_lake(spec)) in self._book.entries]


def _request(job: str, cursor: Cursor, **selection: Any) -> dg.RunRequest:
    return dg.RunRequest(
        run_key=f"{job}:{cursor.snapshot}:{cursor.time}",
        job_name=job,
        tags={SNAPSHOT_TAG: str(cursor.snapshot)},
        **selection,
    )


def _materialization(
    key: dg.AssetKey, commit: Snapshot, commits: Sequence[Snapshot]
) -> dg.AssetMaterialization:
    metadata: dict[str, Any] = {SNAPSHOT_KEY: commit.id}
    description = "Commits expired before the sensor read them, so the table may have changed."
    if commit in commits:
        description = "Another client changed the table."
        texts = {"author": commit.author, "message": commit.message}
        metadata |= {
            "outcome": commit.stamp.status if commit.stamp else "ungated",
            "commits": len(commits),
            "committed_at": dg.MetadataValue.timestamp(commit.time),
            **{name: text[:_LONGEST_TEXT] for name, text in texts.items() if text},
        }
    tags = {"dagster/data_version": str(commit.id)}
    return dg.AssetMaterialization(key, description, metadata, tags=tags)


def _some(names: Iterable[str]) -> str:
    listed = sorted(names)
    more = len(listed) - _MOST_NAMES
    return ", ".join(listed[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
