"""The attributes of a `LakeComponent`, as `dg` checks them and as they are read."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import dagster as dg
import pydantic

from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.policy import Severity
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.component.yaml_source import (
    pointing_at,
    require_unambiguous,
    resolve_option,
)
from dagster_lakechecks.orchestration.dagster_internals import at
from dagster_lakechecks.orchestration.resource import LakeResource
from dagster_lakechecks.orchestration.tables import TABLE_KEY, lake_table, unfolded
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, declare
from dagster_lakechecks.rules.formats.mappings import from_mapping, json_schema
from dagster_lakechecks.rules.kinds._kind import KINDS
from dagster_lakechecks.sql.comparisons import why_unreadable
from dagster_lakechecks.sql.namespace import Namespace

_FOLDERS = ("path", "data_path", "keep_failures", "keep_rejected")


def _lake_schema() -> dict[str, Any]:
    names = [field.alias or name for name, field in LakeResource.model_fields.items()]
    known = {name: {} for name in names if name not in ("database", "severities")}  # type: ignore[var-annotated]
    return {"type": "object", "properties": known, "additionalProperties": False}


LakeModel = Annotated[dict[str, Any], pydantic.WithJsonSchema(_lake_schema())]
Severities = dict[str, Severity]


class TableModel(dg.Model):
    model_config = pydantic.ConfigDict(json_schema_extra={"type": ["object", "null"]})

    key: str | None = pydantic.Field(default=None, description="Its asset key, as shop/orders.")
    description: str | None = None
    sealed: bool = pydantic.Field(default=False, description="Refuse writes that bypass the gate.")
    renamed_from: str | None = pydantic.Field(default=None, description="The table's old name.")
    renamed_columns: dict[str, str] = pydantic.Field(
        default={}, description="The new names of columns, by their old ones."
    )
    rules: list[Annotated[dict[str, Any], pydantic.WithJsonSchema(json_schema())]] = []  # noqa: RUF012


Tables = dict[str, Annotated[TableModel, pydantic.BeforeValidator(lambda given: given or {})]]


class SensorModel(dg.Model, dg.Resolvable):
    minimum_interval_seconds: int = pydantic.Field(default=30, gt=0)
    running: bool = pydantic.Field(default=True, description="Whether it starts turned on.")


class _Scheduled(dg.Model, dg.Resolvable):
    cron_schedule: str
    execution_timezone: str = "UTC"
    running: bool = pydantic.Field(default=True, description="Whether it starts turned on.")


class ScheduleModel(_Scheduled):
    kinds: list[Annotated[str, pydantic.WithJsonSchema({"enum": sorted(KINDS)})]] = []  # noqa: RUF012
    names: list[str] = []  # noqa: RUF012


class UpkeepModel(_Scheduled):
    keep_days: float | None = pydantic.Field(
        default=None, ge=0, description="By default the lake's expire_older_than, else 30."
    )
    grace_days: float | None = pydantic.Field(
        default=None, ge=0, description="By default the lake's delete_older_than, else 1."
    )
    max_deleted: float | None = pydantic.Field(
        default=None, ge=0, le=1, description="By default rewrite_delete_threshold, else 0.2."
    )


@dataclass(frozen=True)
class Listed:
    """A table that the YAML names."""

    name: TableName
    key: dg.AssetKey | None
    description: str | None
    rules: tuple[Rule, ...]
    place: dg.ResolutionContext
    options: Mapping[str, Any]
    """Those of `lake_table` that it gives, beside the rules."""
    rule_places: tuple[dg.ResolutionContext, ...] = ()


def resolve_lake(context: dg.ResolutionContext, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of `LakeResource`. A relative folder is in the project, wherever a run starts."""
    require_unambiguous(context)
    options: dict[str, Any] = resolve_option(context, dict(given))
    root = dg.ComponentLoadContext.from_resolution_context(context).project_root
    for name in _FOLDERS:
        if type(folder := options.get(name)) is str and folder and "://" not in folder:
            options[name] = str(root / Path(folder).expanduser())
    if isinstance(options.get("catalog"), dict):
        options["postgres"] = options.pop("catalog")
    with pointing_at(context):
        if "severities" in options:
            raise ConfigError("Put severities beside lake, not inside it.")
        LakeResource(**options)
    return options


def resolve_tables(
    context: dg.ResolutionContext, models: Mapping[str, TableModel], schema: str | None
) -> dict[TableName, Listed]:
    """Nothing here is a template, so that SQL and values stay as they were typed."""
    tables: dict[TableName, Listed] = {}
    for text, model in models.items():
        place = at(context, text)
        places = tuple(at(place, "rules", index) for index in range(len(model.rules)))
        declared = []
        for rule_place, mapping in zip(places, model.rules, strict=True):
            with pointing_at(rule_place):
                declared.append(from_mapping(mapping))
        with pointing_at(place):
            name = TableName.parse(text, schema or "main")
            if name in tables:
                raise ConfigError(f"The table {name} is listed twice. Join the two.")
            given = model.model_dump(include={"sealed", "renamed_from", "renamed_columns"})
            options = unfolded(lake_table(**given)[TABLE_KEY])
        key = dg.AssetKey(model.key.split("/")) if model.key else None
        tables[name] = Listed(name, key, model.description, tuple(declared), place, options, places)
    return tables


def require_readable_constants(entry: Listed, types: Mapping[str, str]) -> None:
    """Refuse, at its line, a rule with text that the known types of the columns can't read."""
    namespace = Namespace("lake", frozenset([entry.name]))
    for rule, place in zip(entry.rules, entry.rule_places, strict=True):
        with pointing_at(place):
            (check,) = declare(Rulebook(namespace), [Declaration(entry.name, (rule,))])
            tree = check.reading.tree
            if why := why_unreadable(tree, lambda table: types if table == entry.name else {}):
                raise InvalidRule(why)


def warn_at(place: dg.ResolutionContext, message: str) -> None:
    warnings.warn(str(dagster_internals.resolution_error(place, message)), stacklevel=2)
