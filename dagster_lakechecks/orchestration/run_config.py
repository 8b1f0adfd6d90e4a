"""A lake whose options are given, or changed, when a run is launched."""

from typing import Any

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.credentials import reveal
from dagster_lakechecks.orchestration.dagster_internals import PartialResource
from dagster_lakechecks.orchestration.resource import LakeResource

DefinedLake = LakeResource | PartialResource[Any]
_PLACES = ("path", "catalog", "postgres")


def as_defined(lake: object, taker: str) -> tuple[LakeResource, bool]:
    """The options that are known before a run, and whether they say where the lake is."""
    if isinstance(lake, LakeResource):
        return lake, True
    if not isinstance(lake, PartialResource) or not issubclass(lake.resource_cls, LakeResource):
        raise ConfigError(f"{taker} takes a LakeResource, not {type(lake).__name__}.")
    is_placed = any(lake.data.get(name) is not None for name in _PLACES)
    return lake.resource_cls(**lake.data | ({} if is_placed else {"path": "unknown"})), is_placed


def as_launched(nested: LakeResource, step: dg.OpExecutionContext) -> LakeResource:
    """A nested resource with the run config of the same lake among the definitions' resources.

    Dagster gives run config only to the latter.
    """
    own = _options(nested)
    twins: dict[str, LakeResource] = {}
    neighbours = []
    for key, kind, defined, launched in dagster_internals.resource_configs(step, LakeResource):
        if not any(defined.get(name) for name in _PLACES):
            continue
        before = _options(kind(**defined))
        if before == own:
            twins[key] = kind(**launched)
        elif launched != defined and all(before[name] == own[name] for name in _PLACES):
            neighbours += [key] * (_options(kind(**launched)) != own)
    found = list(twins.values())
    if any(_options(twin) != _options(found[0]) for twin in found) or (neighbours and not twins):
        raise ConfigError(
            f"The run config changes a lake among the resources {', '.join(twins or neighbours)}, "
            "and it is not clear that the IO manager should follow. Nothing was read or written. "
            "Give LakeIOManager the very LakeResource that it is to follow, under one key."
        )
    if not found or _options(found[0]) == own:
        return nested
    found[0].setup_for_execution(nested.get_resource_context())
    return found[0]


def _options(lake: LakeResource) -> dict[str, Any]:
    options: dict[str, Any] = reveal(lake)
    return options
