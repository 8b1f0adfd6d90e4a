"""`LakeComponent`: a lake, its tables and their rules in a `dg` project's YAML."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import dagster as dg
import pydantic
from dagster.components import DefsStateConfig, DefsStateConfigArgs, ResolvedDefsStateConfig

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.factory import Asset, asset_tables, build_from_stored
from dagster_lakechecks.orchestration.checks.listing import checks_in_force
from dagster_lakechecks.orchestration.checks.naming import name_in_lake
from dagster_lakechecks.orchestration.component import attributes, declaring, rule_files
from dagster_lakechecks.orchestration.component.attributes import (
    ScheduleModel,
    SensorModel,
    UpkeepModel,
)
from dagster_lakechecks.orchestration.component.inventory import Inventory
from dagster_lakechecks.orchestration.component.placement import Placement
from dagster_lakechecks.orchestration.component.yaml_source import pointing_at
from dagster_lakechecks.orchestration.dagster_internals import at
from dagster_lakechecks.orchestration.io.manager import LakeIOManager
from dagster_lakechecks.orchestration.jobs import (
    build_checks_schedule,
    build_upkeep_schedule,
    in_days,
)
from dagster_lakechecks.orchestration.resource import LakeResource, default_schema
from dagster_lakechecks.orchestration.sensor.commit_sensor import build_commit_sensor
from dagster_lakechecks.orchestration.tables import AssetTable
from dagster_lakechecks.writing.schema import UNTYPED_COMMENT

_EXACT_TYPES = {
    "lake": attributes.LakeModel,
    "tables": attributes.Tables,
    "rules_from": list[str],
    "all_tables": bool,
    "severities": attributes.Severities,
    "sensor": SensorModel,
    "schedules": dict[str, ScheduleModel],
    "upkeep": UpkeepModel,
    "assets_from": list[str],
}


class _ScaffoldParams(pydantic.BaseModel):
    path: str | None = pydantic.Field(default=None, description="The folder of an embedded lake.")
    catalog: str | None = pydantic.Field(default=None, description="What follows ducklake:.")


class _Scaffolder(dg.Scaffolder[_ScaffoldParams]):
    @classmethod
    def get_scaffold_params(cls) -> type[_ScaffoldParams]:
        return _ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[_ScaffoldParams]) -> None:
        lake = request.params.model_dump(exclude_none=True) or {"path": "lake"}
        LakeResource(**lake)
        dg.scaffold_component(request, {"lake": lake, "all_tables": True, "sensor": {}})


def _literal(description: str) -> dg.Resolver:
    """Dagster's own resolver would fill in templates, and read the text "1" as a number."""
    return dg.Resolver(lambda _, value: value, model_field_type=object, description=description)


@dg.scaffold_with(_Scaffolder)
@dataclass
class LakeComponent(dg.StateBackedComponent, dg.Resolvable):
    """A DuckLake with its tables as assets and its rules as asset checks.

    It gives the project a LakeResource and a LakeIOManager whose loads the rules gate, and it pins
    the lake's list of checks until `dg utils refresh-defs-state`. To add one, run
    `dg scaffold defs dagster_lakechecks.LakeComponent lake --path lake`.

    Args:

        lake: The options of `LakeResource`. Give a secret as `{env: NAME}`.
        tables: Tables by name. Each may have `rules`, `sealed`, `renamed_from`, `renamed_columns`
            and, if no asset writes it, a `key` and a `description`. In a rule, `rule` names a
            function of `rules`, and the other keys are its arguments.
        rules_from: ODCS contracts and dbt's files to read rules from, relative to the project.
        all_tables: Show every table of the lake as an asset.
        severities: `error` or `warn` by a check's name, in place of its own severity.
        key_prefix, group_name: For the assets of tables that Dagster does not write.
        sensor: Adds `build_commit_sensor`. It takes `minimum_interval_seconds` and `running`.
        schedules: Schedules of checks, by name. Each takes `cron_schedule`, `execution_timezone`,
            `kinds`, `names` and `running`.
        upkeep: A schedule for `Lake.upkeep`. It takes `cron_schedule`, `execution_timezone`,
            `keep_days`, `grace_days`, `max_deleted` and `running`.
        resource_key: The key of the `LakeResource`.
        io_manager_key: The key of the `LakeIOManager`, by default `<resource_key>_io_manager`.
            `io_manager` makes it the project's default.
        assets_from: The paths in the defs folder that hold this lake's assets. By default, all.
        defs_state: Where Dagster keeps the pinned list. By default, in a local file.

    Example:

        type: dagster_lakechecks.LakeComponent
        attributes:
          lake: {path: lake}
          io_manager_key: io_manager
          tables:
            orders:
              rules:
                - {rule: unique, columns: id}
          sensor: {}
    """

    lake: Annotated[
        Mapping[str, Any],
        dg.Resolver(
            attributes.resolve_lake,
            model_field_type=object,
            description="The options of LakeResource. Give a secret as {env: NAME}.",
        ),
    ] = field(repr=False)
    tables: Annotated[
        Mapping[str, Any],
        _literal("Tables by name, with their rules."),
    ] = field(default_factory=dict)
    all_tables: Annotated[bool, _literal("Show every table of the lake as an asset.")] = False
    severities: Annotated[Mapping[str, str], _literal("Overrides, by the name of any check.")] = (
        field(default_factory=dict)
    )
    key_prefix: str | None = None
    group_name: str | None = None
    sensor: Annotated[SensorModel | None, _literal("A sensor on other clients' commits.")] = None
    schedules: Annotated[
        Mapping[str, ScheduleModel],
        _literal("Jobs that only run checks, by name."),
    ] = field(default_factory=dict)
    upkeep: Annotated[UpkeepModel | None, _literal("A schedule for compaction and expiry.")] = None
    resource_key: str = "lake"
    io_manager_key: str | None = None
    assets_from: Annotated[
        list[str] | None,
        _literal("The paths in the defs folder that hold this lake's assets."),
    ] = None
    defs_state: ResolvedDefsStateConfig = field(
        default_factory=DefsStateConfigArgs.local_filesystem
    )
    rules_from: Annotated[
        list[str],
        _literal("ODCS contracts and dbt's files, relative to the project."),
    ] = field(default_factory=list)

    @classmethod
    @cache
    def get_model_cls(cls) -> type[pydantic.BaseModel]:
        """Dagster lets a template stand for any attribute, and then can't point inside one."""
        derived = cls.model()
        exact: dict[str, Any] = {
            name: (kind, derived.model_fields[name]) for name, kind in _EXACT_TYPES.items()
        }
        return pydantic.create_model(derived.__name__, __base__=derived, **exact)

    @property
    def defs_state_config(self) -> DefsStateConfig:
        return DefsStateConfig.from_args(self.defs_state, f"LakeComponent[{self.resource_key}]")

    def write_state_to_path(self, state_path: Path) -> None:
        state_path.write_text(Inventory.read(LakeResource(**self.lake)).encode(), encoding="utf-8")

    def build_defs_from_state(
        self, context: dg.ComponentLoadContext, state_path: Path | None
    ) -> dg.Definitions:
        place = dagster_internals.place_of_attributes(context)
        lake = LakeResource(**self.lake, severities=dict(self.severities))
        inventory = _inventory(lake, state_path)
        schema = default_schema(lake)
        listed = attributes.resolve_tables(at(place, "tables"), self.tables, schema)
        files = [context.project_root / Path(file).expanduser() for file in self.rules_from]
        listed = rule_files.joined(listed, at(place, "rules_from"), files, schema or "main")
        placement = Placement(
            listed,
            inventory,
            self.all_tables,
            schema,
            self.key_prefix.split("/") if self.key_prefix else [],
            self.resource_key,
            self.io_manager_key or f"{self.resource_key}_io_manager",
        )
        placement.adopt(self._project_assets(context))
        external = placement.external_specs(self.group_name)
        assets = [*placement.steps, *external]
        tables = asset_tables(lake, assets)
        declared = [tables[name] for name, entry in listed.items() if entry.rules or entry.options]
        for table in declared:  # one by one, so that a bad rule is shown at its table
            with pointing_at(listed[table.name].place):
                checks_in_force(lake, (), [table])
            attributes.require_readable_constants(listed[table.name], _types(table, inventory))
        with pointing_at(at(place, "tables")):
            checks = build_from_stored(
                lake, assets, inventory.checks, resource_key=self.resource_key
            )
        self._warn_of_unknown_checks(place, checks, inventory)
        # An asset with no rule left is there too, so that its next load drops the old ones.
        standing = [t for t in tables.values() if t in declared or t.name in placement.gated]
        resource = declaring.resource_class([table.declaration for table in standing])(
            **self.lake, severities=dict(self.severities)
        )
        origin = f"component:{self.resource_key}"
        unloaded = [table.declaration for table in declared if table.name not in placement.gated]
        jobs = []
        if unloaded or any(check.origin == origin for check in inventory.checks):
            name = f"{self.resource_key}_store_rules"
            jobs.append(declaring.build_storing_job(name, self.resource_key, origin, unloaded))
        return dg.Definitions(
            assets=external,
            asset_checks=checks,
            jobs=jobs,
            sensors=list(self._sensors(lake, assets)),
            schedules=list(self._schedules(place, checks)),
            resources={
                self.resource_key: resource,
                placement.io_manager_key: LakeIOManager(lake=resource),
            },
        )

    def _project_assets(self, context: dg.ComponentLoadContext) -> Iterator[Asset]:
        if self.assets_from is None:
            others = dagster_internals.other_definitions(context, but=LakeComponent)
        else:
            others = (dagster_internals.definitions_at(context, path) for path in self.assets_from)
        return (a for defs in others for a in defs.assets or () if isinstance(a, Asset))

    def _warn_of_unknown_checks(
        self,
        place: dg.ResolutionContext,
        checks: list[dg.AssetChecksDefinition],
        inventory: Inventory,
    ) -> None:
        """It is not an error, since another client may drop its view at any time."""
        shown = (name_in_lake(spec) for check in checks for spec in check.check_specs)
        known = {fold(name) for name in (*shown, *(check.name for check in inventory.checks))}
        for name in self.severities:
            if fold(name) not in known:
                message = f"There is no check {name!r}.{did_you_mean(fold(name), known)}"
                attributes.warn_at(at(place, "severities", name), message)

    def _sensors(self, lake: LakeResource, assets: list[Asset]) -> Iterator[dg.SensorDefinition]:
        if self.sensor is not None:
            yield build_commit_sensor(
                lake,
                assets,
                name=f"{self.resource_key}_commits",
                minimum_interval_seconds=self.sensor.minimum_interval_seconds,
                default_status=dg.DefaultSensorStatus[_status(self.sensor.running)],
            )

    def _schedules(
        self, place: dg.ResolutionContext, checks: list[dg.AssetChecksDefinition]
    ) -> Iterator[dg.ScheduleDefinition]:
        for name, model in self.schedules.items():
            with pointing_at(at(place, "schedules", name)):
                yield build_checks_schedule(
                    checks, name=name, kinds=model.kinds, names=model.names, **_timing(model)
                )
        if upkeep := self.upkeep:
            with pointing_at(at(place, "upkeep")):
                yield build_upkeep_schedule(
                    name=f"{self.resource_key}_upkeep",
                    keep=in_days(upkeep.keep_days),
                    grace=in_days(upkeep.grace_days),
                    max_deleted=upkeep.max_deleted,
                    resource_key=self.resource_key,
                    **_timing(upkeep),
                )


def _inventory(lake: LakeResource, state_path: Path | None) -> Inventory:
    if state_path is not None:
        return Inventory.decode(state_path.read_text(encoding="utf-8"))
    warnings.warn(
        "The lake's list of checks is not pinned, so each run reads it again, and a view that is "
        "dropped can fail a run. Run `dg utils refresh-defs-state`.",
        stacklevel=2,
    )
    return Inventory.read(lake)


def _types(table: AssetTable, inventory: Inventory) -> Mapping[str, str]:
    """The types that the table's columns will have after its next load, as far as is known."""
    stored = inventory.tables.get(table.name)
    if stored is None or table.options.get("on_schema_change") == "follow":
        return {}
    return {name: type_ for name, type_, comment in stored.columns if comment != UNTYPED_COMMENT}


def _timing(model: ScheduleModel | UpkeepModel) -> dict[str, Any]:
    return {
        "cron_schedule": model.cron_schedule,
        "execution_timezone": model.execution_timezone,
        "default_status": dg.DefaultScheduleStatus[_status(model.running)],
    }


def _status(running: bool) -> str:
    return "RUNNING" if running else "STOPPED"
