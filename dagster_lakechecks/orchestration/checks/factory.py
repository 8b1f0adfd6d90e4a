"""`build_lake_checks`: the lake's checks as Dagster asset checks."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Check
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks import check_step
from dagster_lakechecks.orchestration.checks.backlog import backlog_spec
from dagster_lakechecks.orchestration.checks.listing import (
    checks_in_force,
    checks_of_run,
    left_behind_by,
)
from dagster_lakechecks.orchestration.checks.naming import (
    SHOWN_FOR_KEY,
    VIEW_KEY,
    dagster_names,
    digest,
    is_dbt_test,
    name_in_lake,
)
from dagster_lakechecks.orchestration.checks.ordering import StepGraph
from dagster_lakechecks.orchestration.checks.sentences import code, escaped, some
from dagster_lakechecks.orchestration.resource import LakeResource, default_schema
from dagster_lakechecks.orchestration.run_config import DefinedLake, as_defined
from dagster_lakechecks.orchestration.tables import TABLE_KEY, AssetTable
from dagster_lakechecks.rules.formats.dbt.thresholds import WARNING

Asset = dg.AssetsDefinition | dg.AssetSpec | dg.SourceAsset


@typed
def build_lake_checks(
    lake: DefinedLake, assets: Iterable[Asset], *, resource_key: str = "lake"
) -> list[dg.AssetChecksDefinition]:
    """Build asset checks for the rules that assets declare, and the lake's checks on their tables.

    After a gated load they show the gate's results. Run on their own, they evaluate afresh. A check
    is blocking if its action is "reject". Building reads the lake, and never creates or writes it.

    Args:
        lake: The `LakeResource`.
        assets: The assets. List a `dg.AssetSpec` for a table that Dagster does not write.
        resource_key: The key under which the definitions hold `lake`.

    Example:
        resource, assets = LakeResource(path="lake"), [dg.AssetSpec("orders")]
        checks = build_lake_checks(resource, assets)
        defs = dg.Definitions(assets=assets, asset_checks=checks, resources={"lake": resource})
    """
    known, is_placed = as_defined(lake, "build_lake_checks")
    listed = as_assets(assets)
    tables = asset_tables(known, listed)
    checks = (
        checks_of_run(known, tables) if is_placed else checks_in_force(known, [], tables.values())
    )
    return _build(listed, tables, checks, resource_key)


@typed
def list_left_behind(lake: DefinedLake, assets: Iterable[Asset]) -> list[Check]:
    """List the stored checks of a table that is gone, or of an asset that is not among `assets`.

    Args:
        lake: The `LakeResource`.
        assets: The assets of every code location that writes the lake.

    Example:
        lake.connection().execute("DROP TABLE orders")
        left = list_left_behind(LakeResource(path="lake"), assets=[])
        lake.drop_checks([check.name for check in left])
    """
    known, _ = as_defined(lake, "list_left_behind")
    return left_behind_by(known, asset_tables(known, assets).values())


def build_from_stored(
    lake: LakeResource,
    assets: Sequence[Asset],
    stored: Sequence[Check],
    *,
    resource_key: str = "lake",
) -> list[dg.AssetChecksDefinition]:
    """Like `build_lake_checks`, from a list that was read earlier. It does not open the lake."""
    tables = asset_tables(lake, assets)
    return _build(assets, tables, checks_in_force(lake, stored, tables.values()), resource_key)


def _build(
    assets: Sequence[Asset],
    tables: Mapping[TableName, AssetTable],
    in_force: Iterable[Check],
    resource_key: str,
) -> list[dg.AssetChecksDefinition]:
    shown = _shown_by_dagster_dbt(assets, tables)
    in_force = [check for check in in_force if fold(check.name).removesuffix(WARNING) not in shown]
    steps, placed = [_specs(asset) for asset in assets], _place(in_force, tables)
    can_wait = cache(StepGraph(steps).try_waiting)
    with_backlog = [name for name, table in tables.items() if table.options.get("backlog_check")]
    placed = {name: [] for name in with_backlog} | placed
    keys = {name: table.key for name, table in tables.items() if table.key}
    stems = {name: dagster_internals.python_identifier(keys[name]) for name in placed}
    taken = Counter(stems.values())
    definitions = []
    for name, checks in sorted(placed.items(), key=lambda item: item[0].folded):
        key, spelled = keys[name], dagster_names([check.name for check in checks])
        if not _can_have_checks(key):
            raise ConfigError(
                f"Dagster can't put checks on the asset {key.to_user_string()!r}. Spell its key "
                "with letters, digits and _, avoid the words that Dagster reserves, and give it "
                f"lake_table(table={name.name!r})."
            )
        specs = []
        for check in checks:
            others = [keys[read] for read in check.reads if read in keys and read != name]
            deps = [other for other in others if _can_have_checks(other) and can_wait(key, other)]
            specs.append(_spec(check, spelled[check.name], tables[name], key, deps))
        unique = "" if taken[stems[name]] == 1 else f"_{digest(repr(key.path))}"
        step = f"{stems[name]}{unique}_lake_checks"
        if specs:
            definitions.append(_definition(step, tables[name], specs, resource_key))
        if name in with_backlog:  # apart, since it is never partitioned
            guests = [check.name for check in checks if check.owner != name]
            spec = backlog_spec(key, name, spelled.values(), guests)
            definitions.append(_definition(f"{step}_backlog", tables[name], [spec], resource_key))
    return definitions


def _shown_by_dagster_dbt(
    assets: Sequence[Asset], tables: Mapping[TableName, AssetTable]
) -> set[str]:
    """The folded names in the lake of the dbt tests that are asset checks already."""
    names = {table.key: name for name, table in tables.items()}
    defined = (asset for asset in assets if isinstance(asset, dg.AssetsDefinition))
    specs = (spec for asset in defined for spec in asset.check_specs if is_dbt_test(spec))
    return {fold(name_in_lake(spec, names.get(spec.asset_key))) for spec in specs}


def as_assets(assets: Asset | Iterable[Asset]) -> list[Asset]:
    return [assets] if isinstance(assets, Asset) else list(assets)


def asset_tables(lake: LakeResource, assets: Iterable[Asset]) -> dict[TableName, AssetTable]:
    listed = as_assets(assets)
    specs = [spec for asset in listed for spec in _specs(asset)]
    written = {key for asset in listed for key in dagster_internals.written_keys(asset)}
    return _tables(specs, written, default_schema(lake))


def _can_have_checks(key: dg.AssetKey) -> bool:
    """The key becomes the name of a step's input."""
    name = dagster_internals.python_identifier(key)
    return bool(re.fullmatch(r"\w+", name, re.ASCII)) and not dagster_internals.is_reserved(name)


def _specs(asset: Asset) -> list[dg.AssetSpec]:
    if not isinstance(asset, Asset):
        raise ConfigError(
            f"build_lake_checks takes assets and AssetSpecs, not {asset!r}. For a table that "
            "Dagster does not write, give dg.AssetSpec('its_name')."
        )
    return dagster_internals.asset_specs(asset)


def _tables(
    specs: Sequence[dg.AssetSpec], written: set[dg.AssetKey], schema: str | None
) -> dict[TableName, AssetTable]:
    """Assets of other IO managers may be listed too, so one with a `lake_table` comes first."""
    tables: dict[TableName, AssetTable] = {}
    for spec in sorted(specs, key=lambda spec: TABLE_KEY not in spec.metadata):
        table = replace(AssetTable.of_spec(spec, schema), external=spec.key not in written)
        first = tables.setdefault(table.name, table)
        if first.key and first.key != spec.key and TABLE_KEY in spec.metadata:
            raise ConfigError(
                f"The assets {first.key.to_user_string()} and {spec.key.to_user_string()} would "
                f"both be the table {table.name}. Give one another schema= or table=."
            )
    return tables


def _place(
    checks: Iterable[Check], tables: Mapping[TableName, AssetTable]
) -> dict[TableName, list[Check]]:
    """Each check goes to its owner, or else to the first of the assets that it reads."""
    placed, homeless = defaultdict(list), []
    for check in checks:
        if home := next((t for t in (check.owner, *check.reads) if t and t in tables), None):
            placed[home].append(check)
        else:
            homeless.append(f"{check.name} (on {check.owner or 'no table'})")
    if homeless:
        warnings.warn(
            f"These checks read none of the assets given to build_lake_checks, so they are not "
            f"shown with them: {some(homeless)}. They still gate their tables. "
            "List an AssetSpec for a table to show its checks.",
            stacklevel=5,
        )
    return placed


def _spec(
    check: Check, name: str, table: AssetTable, key: dg.AssetKey, deps: Sequence[dg.AssetKey]
) -> dg.AssetCheckSpec:
    metadata = {
        VIEW_KEY: check.name,
        SHOWN_FOR_KEY: str(table.name),
        "kind": check.kind,
        "severity": check.severity,
        "action": check.action,
        **{n: v for n, v in check.policy.to_json().items() if n not in ("severity", "action")},
        **({"sql": check.sql} if check.sql else {}),
    }
    return dg.AssetCheckSpec(
        name,
        asset=key,
        description=escaped(check.label) if check.label else _unlabelled(check),
        additional_deps=deps,
        blocking=check.action == "reject",
        metadata=metadata,
        partitions_def=table.partitions_def if table.checks_by_partition else None,
    )


def _unlabelled(check: Check) -> str:
    view = code(check.name)
    reads = f" It reads {', '.join(map(code, check.reads))}." if check.reads else ""
    return f"Passes when the view {view} returns no rows.{reads} A comment on it would show here."


def _definition(
    name: str, table: AssetTable, specs: Sequence[dg.AssetCheckSpec], resource_key: str
) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(
        name=name, specs=specs, can_subset=True, required_resource_keys={resource_key}
    )
    def checks(context) -> Iterator[Any]:  # type: ignore[no-untyped-def]
        resource = getattr(context.resources, resource_key)
        selected = [spec for spec in specs if spec.key in context.selected_asset_check_keys]
        yield from check_step.run(context, resource, table, selected)

    return checks
