"""Other clients' changes to the watched tables, as materializations."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import dagster as dg

from dagster_lakechecks.catalog.snapshots import Snapshot
from dagster_lakechecks.model.errors import LakeChecksError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.evaluations import SNAPSHOT_KEY
from dagster_lakechecks.orchestration.io import slices
from dagster_lakechecks.orchestration.io.summaries import SUMMARY_KEY
from dagster_lakechecks.orchestration.sensor.news import News
from dagster_lakechecks.orchestration.sensor.watch import Checks
from dagster_lakechecks.orchestration.tables import plain

_LONGEST_TEXT = 1000


@dataclass(frozen=True)
class Reporter:
    checks: Checks
    instance: dg.DagsterInstance

    def reported(self, commit: Snapshot) -> set[TableName]:
        """Another deployment's run is news, and so is one that died just after its commit."""
        claim = (commit.stamp.dagster if commit.stamp else None) or {}
        assets = claim.get("assets")
        if not isinstance(assets, list) or (run := self._run(str(claim.get("run_id")))) is None:
            return set()
        paths = [asset.get("key") for asset in assets if isinstance(asset, dict)]
        died = run.is_finished and not run.is_success
        instance = self.instance
        return {
            table
            for table, key in self.checks.watch.keys.items()
            if list(key.path) in paths
            and (not died or dagster_internals.materializations_of_run(instance, run.run_id, key))
        }

    def last(self, news: News, is_first_tick: bool) -> dict[TableName, Snapshot]:
        """The last change of each watched table. One that was dropped has no data to report."""
        changed = {}
        for table, key in self.checks.watch.keys.items():
            commits = news.commits.get(table, [])[-1:]
            # A sensor that has just been turned on missed nothing that it was to report.
            if news.after_gap and not (is_first_tick and self._materialized(key)):
                commits.append(news.after_gap)
            if commits and self.checks.stored.namespace.lookup(table):
                changed[table] = max(commits, key=lambda commit: commit.id)
        return changed

    def events(self, news: News, last: dict[TableName, Snapshot]) -> list[dg.AssetMaterialization]:
        return [
            self._materialization(table, commit, news.commits.get(table, []))
            for table, commit in last.items()
            if not self._knows(self.checks.watch.keys[table], commit)
        ]

    def _materialization(
        self, table: TableName, commit: Snapshot, commits: Sequence[Snapshot]
    ) -> dg.AssetMaterialization:
        metadata: dict[str, Any] = {SNAPSHOT_KEY: commit.id}
        description = "Commits expired before the sensor read them, so the table may have changed."
        if commit in commits:
            way = "through" if commit.stamp else "outside"
            description = f"Another client changed the table, {way} the gate."
            texts = {"author": commit.author, "message": commit.message}
            metadata |= {
                "outcome": commit.stamp.status if commit.stamp else "ungated",
                "commits": len(commits),
                slices.TIME_KEY: dg.MetadataValue.timestamp(commit.time),
                **{name: text[:_LONGEST_TEXT] for name, text in texts.items() if text},
            }
        return dg.AssetMaterialization(
            self.checks.watch.keys[table],
            description,
            {SUMMARY_KEY: description, **metadata, **self._described(table, commit)},
            tags={"dagster/data_version": str(commit.id)},
        )

    def _described(self, table: TableName, commit: Snapshot) -> dict[str, Any]:
        database, asset = self.checks.gate.database, self.checks.watch.tables[table]
        snapshot = commit.id if database.metadata.snapshots(commit.id, commit.id) else None
        with suppress(LakeChecksError):  # a broken view or file must not stop the checks
            return slices.table_metadata(database, asset, None, snapshot)
        return {}

    def _knows(self, key: dg.AssetKey, commit: Snapshot) -> bool:
        """Whether a later load, or a tick that was cut short, has reported this much already."""
        record = self._materialized(key)
        if record is None or record.asset_materialization is None:
            return False
        snapshot = plain(record.asset_materialization.metadata, SNAPSHOT_KEY)
        since = record.timestamp >= commit.time.timestamp()
        return type(snapshot) is int and snapshot >= commit.id and since

    def _materialized(self, key: dg.AssetKey) -> dg.EventLogRecord | None:
        return next(iter(self.instance.fetch_materializations(key, 1).records), None)

    @cached_property
    def _run(self) -> Any:
        return cache(self.instance.get_run_by_id)
