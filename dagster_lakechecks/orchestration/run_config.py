"""A lake whose options are given, or changed, when a run is launched."""

from pathlib import Path
from typing import Any

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.config import PLACES
from dagster_lakechecks.orchestration.credentials import reveal
from dagster_lakechecks.orchestration.dagster_internals import PartialResource
from dagster_lakechecks.orchestration.resource import LakeResource

DefinedLake = LakeResource | PartialResource[Any]
_SHAPING_CHECKS = ("schema", "alias", "severities")


def as_defined(lake: object, taker: str) -> tuple[LakeResource, bool]:
    """The options that are known before a run, and whether they say where the lake is."""
    if isinstance(lake, LakeResource):
        return lake, True
    if not isinstance(lake, PartialResource) or not issubclass(lake.resource_cls, LakeResource):
        raise ConfigError(f"{taker} takes a LakeResource, not {type(lake).__name__}.")
    if any(lake.data.get(name) is not None for name in PLACES):
        return lake.resource_cls(**reveal(lake.data)), True
    known = {name: value for name, value in lake.data.items() if name in _SHAPING_CHECKS}
    return lake.resource_cls(path="unknown", **reveal(known)), False


def as_launched(nested: LakeResource, step: dg.OpExecutionContext) -> LakeResource:
    """A nested resource with the run config of the same lake among the definitions' resources.

    Dagster gives run config only to the latter.
    """
    configs = list(dagster_internals.resource_configs(step, LakeResource))
    if all(launched == defined for _, _, defined, launched in configs):
        return nested
    own, twins, changed = _options(nested), [], {}
    for key, kind, defined, launched in configs:
        if not any(defined.get(name) for name in PLACES):
            if key == "lake" and launched != defined:
                changed[key] = kind(**launched)
            continue
        before = _options(kind(**defined))
        twins += [key] * (before == own)
        if launched != defined and all(before[name] == own[name] for name in PLACES):
            changed[key] = kind(**launched)
    # Of two resources for one place, the one with the same options is meant.
    changed = {key: lake for key, lake in changed.items() if key in twins or not twins}
    if all(_options(lake) == own for lake in changed.values()):
        return nested
    if len(twins) != 1:
        raise ConfigError(
            f"The run config changes the lake {', '.join(changed)}, and it is not clear that the "
            "IO manager should follow. Nothing was read or written. Give LakeIOManager the very "
            "LakeResource that it is to follow, and list that under one key."
        )
    lake: LakeResource = changed[twins[0]]
    lake.setup_for_execution(nested.get_resource_context())
    return lake


def _options(lake: LakeResource) -> dict[str, Any]:
    options: dict[str, Any] = reveal(lake)
    return options | {"path": options["path"] and Path(options["path"]).expanduser().resolve()}
