"""What all assets of the running definitions declare for one lake."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, cast

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.config import PLACES, OptionsAsConfig
from dagster_lakechecks.orchestration.credentials import reveal
from dagster_lakechecks.orchestration.tables import AssetTable
from dagster_lakechecks.rulebook.editing import Declaration

if TYPE_CHECKING:
    from dagster_lakechecks.orchestration.resource import LakeResource


def declarations_of(gate: Gate, running: LakeResource) -> Callable[[], list[Declaration]]:
    """An asset that may be of another lake has no origin here, so only its names count."""
    step = dagster_internals.current_step()

    @cache
    def declarations() -> list[Declaration]:
        if step is None:
            return []
        resources = dagster_internals.deployed_resources(step)
        assets = [(s, _lakes(resources[s.key])) for s in dagster_internals.deployed_specs(step)]
        lakes = {id(lake): lake for _, used in assets for lake in used}
        # A sole lake is this one, also where run config has moved it.
        first = next(map(dict, lakes.values()), None)
        is_sole = all(
            type(each) is type(running) and dict(each) == first for each in lakes.values()
        )
        if is_sole and (step.has_assets_def or not lakes):
            schema = reveal(running.schema_)
            return [d for spec, _ in assets if (d := _declaration(spec, gate, schema))]
        here = {key: _terms(lake, gate, running) for key, lake in lakes.items()}
        found = []
        for spec, used in assets:
            each = [terms and _declaration(spec, *terms) for terms in map(here.get, map(id, used))]
            if each and each[0] and all(other == each[0] for other in each):
                found.append(each[0])
            else:
                unsure = filter(None, [*each, _declaration(spec, gate, reveal(running.schema_))])
                found += (replace(declaration, origin=None) for declaration in unsure)
        return found

    return declarations


def _lakes(resources: Sequence[object]) -> list[LakeResource]:
    nested = (getattr(r, "lake", r) if isinstance(r, dg.IOManager) else r for r in resources)
    return [cast("LakeResource", each) for each in nested if isinstance(each, OptionsAsConfig)]


def _terms(
    resource: LakeResource, gate: Gate, running: LakeResource
) -> tuple[Gate, str | None] | None:
    """The standing rules and the schema of a resource, if it is for the running one's lake."""
    with suppress(ConfigError):  # another lake's variables need not be set
        if all(reveal(getattr(resource, n)) == reveal(getattr(running, n)) for n in PLACES):
            standing = {each.table: each for each in resource._standing()}
            return replace(gate, standing=standing), reveal(resource.schema_)
    return None


def _declaration(spec: dg.AssetSpec, gate: Gate, schema: str | None) -> Declaration | None:
    with suppress(ConfigError):  # an asset that is not a table may mean anything by `schema`
        return AssetTable.of_spec(spec, schema).with_rules(gate).declaration
    return None
