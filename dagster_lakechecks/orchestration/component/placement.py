"""Which asset stands for each table of a `LakeComponent`: one of the project's, or a new one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import QUARANTINE_SCHEMA, TableName, fold
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.factory import Asset
from dagster_lakechecks.orchestration.checks.naming import dagster_names
from dagster_lakechecks.orchestration.component.attributes import Listed, warn_at
from dagster_lakechecks.orchestration.component.inventory import Inventory
from dagster_lakechecks.orchestration.component.yaml_source import pointing_at
from dagster_lakechecks.orchestration.tables import (
    DBT_ID_KEY,
    TABLE_KEY,
    AssetTable,
    lake_table,
    plain,
    table_name,
)


@dataclass
class Placement:
    listed: Mapping[TableName, Listed]
    inventory: Inventory
    all_tables: bool
    schema: str | None
    key_prefix: list[str]
    resource_key: str
    io_manager_key: str
    found: dict[TableName, dg.AssetSpec] = field(default_factory=dict)
    """The project's own assets, with the YAML's rules in their metadata."""
    steps: list[Asset] = field(default_factory=list)
    """The same, as the check factory takes them."""
    gated: set[TableName] = field(default_factory=set)
    """The tables that an asset loads through this lake's resource."""
    renamed: set[TableName] = field(default_factory=set)
    """The old names of tables, which the lake has until their first run. They get no asset."""

    def adopt(self, assets: Iterable[Asset]) -> None:
        """Take those of the project's assets that are tables of this lake."""
        each = [(asset, dagster_internals.asset_specs(asset)) for asset in assets]
        options = [(name, listed.options) for name, listed in self.listed.items()]
        options += [
            (table_name(spec.key.path, spec.metadata, self.schema), own)
            for _, specs in each
            for spec in specs
            if (own := plain(spec.metadata, TABLE_KEY))
        ]
        olds = ((name, given.get("renamed_from")) for name, given in options)
        self.renamed = {TableName.parse(old, name.schema) for name, old in olds if old}
        by_key = {self._key(name): name for name in self._wanted}
        for asset, specs in each:
            taken = {}
            for spec in specs:
                if name := self._table_of(asset, spec, by_key.get(spec.key)):
                    taken[spec.key] = self.found[name] = self._amended(spec, name)
            if taken and isinstance(asset, dg.AssetsDefinition):
                self.steps += _with_specs(asset, taken)
            else:
                self.steps += taken.values()

    def external_specs(self, group_name: str | None) -> list[dg.AssetSpec]:
        """An asset for each wanted table that the project has none for."""
        specs = []
        for name in (name for name in self._wanted if name not in self.found):
            listed, table = self.listed.get(name), self.inventory.tables.get(name)
            own = (check for check in self.inventory.checks if check.owner == name and check.sql)
            is_view = any(name not in check.reads for check in own)  # they read what is beneath it
            if listed and table is None and not is_view and "renamed_from" not in listed.options:
                hint = did_you_mean(str(name), map(str, [*self.inventory.tables, *self.found]))
                warn_at(listed.place, f"The lake has no table {name}, and no asset loads it.{hint}")
            metadata: dict[str, object] = {}
            if table:
                columns = [dg.TableColumn(*column) for column in table.columns]  # type: ignore[arg-type]
                metadata["dagster/column_schema"] = dg.TableSchema(columns)
            for other in (o for o, spec in self.found.items() if spec.key == self._key(name)):
                raise ConfigError(
                    f"The asset {self._key(name).to_user_string()} writes the table {other}, so "
                    f"{name} can't have its key. List {name} under tables, with another key."
                )
            spec = dg.AssetSpec(
                self._key(name),
                description=(listed and listed.description) or (table.comment if table else None),
                metadata=metadata,
                group_name=group_name,
                kinds={"duckdb"},
            )
            specs.append(self._amended(spec, name))
        return specs

    @cached_property
    def _wanted(self) -> list[TableName]:
        in_lake = (name for name in self.inventory.tables if fold(name.schema) != QUARANTINE_SCHEMA)
        in_lake = (name for name in in_lake if name not in self.renamed)
        return list(dict.fromkeys([*self.listed, *(in_lake if self.all_tables else ())]))

    def _key(self, name: TableName) -> dg.AssetKey:
        if (listed := self.listed.get(name)) and listed.key:
            return listed.key
        usual = fold(name.schema) == fold(self.schema or "main")
        parts = [name.name] if usual else [name.schema, name.name]
        path = [*self.key_prefix, *(self._spelled[part] for part in parts)]
        if len(path) == 1 and dagster_internals.is_reserved(path[0]):
            path.insert(0, self._spelled[name.schema])
        return dg.AssetKey(path)

    @cached_property
    def _spelled(self) -> dict[str, str]:
        """Dagster can put checks only on an asset whose key is plainly spelled."""
        names = dagster_names({part for name in self._wanted for part in (name.schema, name.name)})
        return {part: spelling.replace(".", "_") for part, spelling in names.items()}

    def _table_of(
        self, asset: Asset, spec: dg.AssetSpec, by_key: TableName | None
    ) -> TableName | None:
        name = AssetTable.of_spec(spec, self.schema).name
        if not isinstance(asset, dg.AssetsDefinition) or not dagster_internals.written_keys(asset):
            return by_key or (name if TABLE_KEY in spec.metadata and name in self._wanted else None)
        if DBT_ID_KEY in spec.metadata:
            # dbt's own process writes it and sees only stored rules, so it is never `gated`.
            uses_lake = self.resource_key in asset.required_resource_keys
            is_known = name in self._wanted or (uses_lake and name in self.inventory.tables)
            return name if is_known else by_key
        manager = dagster_internals.writes_through(asset, spec.key)
        if manager == self.io_manager_key:
            self.gated.add(name)
            return name
        if manager is None and self.resource_key in asset.required_resource_keys:
            known = name in self.listed or name in self.inventory.tables
            if table := name if known or TABLE_KEY in spec.metadata else by_key:
                self.gated.add(table)
            return table
        listed = self.listed.get(by_key or name)
        if listed and listed.rules and manager and (by_key or TABLE_KEY in spec.metadata):
            label = spec.key.to_user_string()
            with pointing_at(listed.place):
                raise ConfigError(
                    f"These rules would not gate the asset {label}, because the IO manager "
                    f"{manager!r} stores it. Give the asset io_manager_key="
                    f"{self.io_manager_key!r}, or this component `io_manager_key: {manager}`."
                )
        return by_key

    def _amended(self, spec: dg.AssetSpec, name: TableName) -> dg.AssetSpec:
        own = plain(spec.metadata, TABLE_KEY) or {}
        listed = self.listed.get(name)
        added = lake_table(checks=listed.rules if listed else ())[TABLE_KEY]["checks"]
        checks = [*own.get("checks", ()), *(r for r in added if r not in own.get("checks", ()))]
        options = {
            **own,
            **(listed.options if listed else {}),
            "table": name.name,
            "checks": checks,
        }
        if columns := own.get("renamed_columns"):
            options["renamed_columns"] = columns | options["renamed_columns"]
        return spec.merge_attributes(metadata={TABLE_KEY: options, "schema": name.schema})


def _with_specs(
    asset: dg.AssetsDefinition, specs: Mapping[dg.AssetKey, dg.AssetSpec]
) -> Sequence[dg.AssetsDefinition]:
    return dg.map_asset_specs(lambda spec: specs.get(spec.key, spec), [asset])
