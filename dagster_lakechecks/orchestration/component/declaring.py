"""A resource that adds rules from outside an asset's definition to each load of its table."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg
import pydantic

from dagster_lakechecks.gate import loading
from dagster_lakechecks.lake import Lake
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, as_rules, joined
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.orchestration.resource import LakeResource
from dagster_lakechecks.orchestration.tables import AssetTable
from dagster_lakechecks.rulebook import editing
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.rulebook.records import RULES_TABLE


class DeclaringResource(LakeResource):
    """The lake of a `LakeComponent`. Its loads are gated by the rules in the YAML too."""

    declared: str = pydantic.Field(default="[]", description="The tables' rules, as JSON.")

    def _table(self, table: AssetTable) -> AssetTable:
        if (standing := self._standing().get(table.name)) is None:
            return table
        rules = joined(standing[0], as_rules(table.options.get("checks", ())))
        return replace(table, options={**table.options, "checks": [r.to_json() for r in rules]})

    @contextmanager
    def get_lake(self) -> Iterator[Lake]:
        with super().get_lake() as lake:
            lake._gate = replace(lake._gate, standing=self._standing())  # this block's own copy
            yield lake

    def _standing(self) -> dict[TableName, tuple[tuple[Rule, ...], str | None]]:
        listed = json.loads(self.declared)
        return {TableName.parse(name): (as_rules(rules), origin) for name, rules, origin in listed}


def encode(declarations: Sequence[Declaration]) -> str:
    """As text, since Dagster's config would read a rule's `{"env": …}` as a variable."""
    return json.dumps(
        [[d.table.to_json(), [rule.to_json() for rule in d.rules], d.origin] for d in declarations]
    )


def build_storing_job(
    name: str, resource_key: str, origin: str, declarations: Sequence[Declaration]
) -> dg.JobDefinition:
    """For tables that no asset loads, so that no load would bring their rules into the lake."""
    # An origin's other rules are dropped only if it is named, also when it has no table left.
    wanted = [replace(d, origin=origin) for d in (Declaration(RULES_TABLE, ()), *declarations)]

    def store(attempt: Any) -> None:
        if unbound := attempt.edit_rules(lambda book: editing.declare(book, wanted)):
            causes = "\n".join(f"- {entry.name}: {why}" for entry, why in unbound)
            raise InvalidRule(f"No rule was stored, since these don't fit:\n{causes}")

    @dg.op(name=f"{name}_step", required_resource_keys={resource_key}, out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext) -> None:
        options = CommitOptions(message="Store the rules of defs.yaml")
        with getattr(context.resources, resource_key).get_lake() as lake:
            gate = replace(lake._gate, require_metadata=())  # it is demanded of loads
            commit = loading.run(lake._database, gate, options, [store], "store the rules")
        context.log.info(str(commit.report) if commit.changed else "The lake has these rules.")

    @dg.job(name=name, description="Stores the YAML's rules for tables that Dagster does not load.")
    def job() -> None:
        step()

    return job
