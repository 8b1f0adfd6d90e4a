"""What a commit sensor watches, and how the lake's checks compare with Dagster's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.backlog import BACKLOG_KEY
from dagster_lakechecks.orchestration.checks.naming import VIEW_KEY, name_in_lake
from dagster_lakechecks.orchestration.checks.sentences import some
from dagster_lakechecks.orchestration.tables import AssetTable, as_declared
from dagster_lakechecks.rulebook.book import Entry, Rulebook, with_severities


@dataclass(frozen=True)
class Watch:
    name: str
    tables: Mapping[TableName, AssetTable]
    default_schema: str | None
    job: str | None

    @cached_property
    def keys(self) -> dict[TableName, dg.AssetKey]:
        return {name: table.key for name, table in self.tables.items() if table.key}

    @property
    def checks_job(self) -> str:
        return f"{self.name}_checks"

    @property
    def unloaded_job(self) -> str:
        return f"{self.name}_unloaded_checks"

    def book(self, stored: Rulebook) -> Rulebook:
        return as_declared(stored, [table.declaration for table in self.tables.values()])

    def entries(self, stored: Rulebook) -> list[Entry]:
        """The rules of an asset that was never loaded have nothing to judge, and are left out."""
        return [e for e in self.book(stored) if e.stored or e.owner in stored.namespace.tables]


@dataclass(frozen=True)
class Checks:
    watch: Watch
    gate: Gate
    repository: dg.RepositoryDefinition

    @cached_property
    def stored(self) -> Rulebook:
        return self.gate.book()

    @cached_property
    def all(self) -> dict[str, Entry]:
        """By folded name."""
        entries = with_severities(self.watch.entries(self.stored), self.gate.options.severities)
        return {fold(entry.name): entry for entry in entries}

    @cached_property
    def loaded(self) -> dict[str, dg.AssetCheckKey]:
        """Those that the watched assets show. A run that named a dropped one would not start."""
        keys = {fold(name_in_lake(spec)): spec.key for spec in self._watched(VIEW_KEY)}
        return {name: key for name, key in keys.items() if name in self.all}

    @cached_property
    def unloaded(self) -> list[str]:
        """The others that concern a watched table."""
        return [
            name
            for name, entry in self.all.items()
            if name not in self.loaded
            and not entry.kind.is_about_loads
            and entry.concerns(self.watch.keys)
        ]

    @cached_property
    def names_read(self) -> set[TableName]:
        return {*self.watch.keys, *(t for e in self.all.values() for t in e.reading.tables)}

    def backlogs(self, assets: set[dg.AssetKey]) -> list[dg.AssetCheckKey]:
        return [spec.key for spec in self._watched(BACKLOG_KEY) if spec.asset_key in assets]

    def outdated(self) -> str:
        """What a reload of the definitions would change, or nothing."""
        shown = {fold(name_in_lake(s)) for s in self._specs if VIEW_KEY in s.metadata}
        new = [
            entry.name
            for name, entry in self.all.items()
            if name not in shown
            and any(table in self.watch.keys for table in (entry.owner, *entry.reading.tables))
        ]
        in_force = self.watch.book(self.stored).entries
        gone = [n for n in map(name_in_lake, self._watched(VIEW_KEY)) if fold(n) not in in_force]
        notes = [
            *([f"The lake has checks that Dagster has not loaded: {some(new)}."] if new else []),
            *([f"The lake no longer has these checks: {some(gone)}."] if gone else []),
        ]
        return " ".join([*notes, "Reload the definitions."]) if notes else ""

    @cached_property
    def _specs(self) -> Sequence[dg.AssetCheckSpec]:
        specs = dagster_internals.loaded_check_specs(self.repository)
        return sorted(specs, key=lambda spec: spec.key)

    def _watched(self, marker: str) -> list[dg.AssetCheckSpec]:
        keys = set(self.watch.keys.values())
        return [spec for spec in self._specs if spec.asset_key in keys and marker in spec.metadata]
