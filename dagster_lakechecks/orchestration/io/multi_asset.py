"""Several assets of one step in one commit. An IO manager sees only one output at a time."""

from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import Any

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.io import loads
from dagster_lakechecks.orchestration.tables import (
    AssetTable,
    Output,
    lake_table,
    options_of_one_load,
)


def write(
    gate: Gate,
    schema: str | None,
    context: dg.AssetExecutionContext,
    sources: Mapping[Any, object],
    options: Mapping[str, Any],
) -> list[dg.MaterializeResult[Any]]:
    overrides = options_of_one_load(lake_table(**options))
    specs = {spec.key: spec for spec in context.assets_def.specs}
    given: dict[dg.AssetKey, object] = {}
    for name, source in sources.items():
        if (key := _key(name, context)) in given:
            raise ConfigError(
                f"sources names the asset {key.to_user_string()} twice. Join the rows."
            )
        given[key] = source
    selected = [key for key in given if key in context.selected_asset_keys]
    parents = {
        key: [d.asset_key for d in specs[key].deps if d.asset_key != key] for key in selected
    }
    partitioned = context.has_partition_key or context.has_partition_key_range
    outputs = {
        key: Output(
            AssetTable.of_spec(specs[key], schema).with_rules(gate),
            given[key],
            context.partition_keys if partitioned and specs[key].partitions_def else None,
            key.to_user_string(),
            overrides,
        )
        for key in TopologicalSorter(parents).static_order()
        if key in parents
    }
    if not outputs:
        return []
    commit, described = loads.load(gate, list(outputs.values()))
    if step := dagster_internals.current_step():
        for key, metadata in zip(outputs, described, strict=True):
            loads.merge_with_body_commits(step, key, metadata)
    return [
        dg.MaterializeResult(
            asset_key=key,
            metadata=metadata,
            data_version=dg.DataVersion(str(commit.snapshot_id)),
        )
        for key, metadata in zip(outputs, described, strict=True)
    ]


def _key(name: Any, context: dg.AssetExecutionContext) -> dg.AssetKey:
    """A key, its path, "shop/orders", or the last part alone where that is enough."""
    keys: list[dg.AssetKey] = list(context.assets_def.node_keys_by_output_name.values())
    if isinstance(name, str):
        found = [key for key in keys if name == key.to_user_string()]
        found = found or [key for key in keys if name == key.path[-1]]
    else:
        found = [key for key in keys if list(key.path) == list(getattr(name, "path", name))]
    if len(found) != 1:
        known = ", ".join(sorted(key.to_user_string() for key in keys))
        raise ConfigError(f"{name!r} does not name one asset of this step. Its assets: {known}.")
    return found[0]
