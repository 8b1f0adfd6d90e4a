"""A resource that adds rules from outside an asset's definition to each load of its table."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
import pydantic

from dagster_lakechecks.gate.steps import rule_changes
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions, as_rules
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.orchestration.io import renames
from dagster_lakechecks.orchestration.resource import LakeResource, opened
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.rulebook.renaming import TableDeclaration
from dagster_lakechecks.rules.formats.imported import origin as origin_of
from dagster_lakechecks.rules.kinds._kind import KINDS


class DeclaringResource(LakeResource):
    """The lake of a `LakeComponent`. Its loads are gated by the rules in the YAML too."""

    declared: str = "[]"

    def _standing(self) -> list[Declaration]:
        return [_decoded(*declared) for declared in json.loads(self.declared)]


def _decoded(
    table: list[str],
    rules: list[Any],
    origin: str | None,
    sealed: bool = False,
    old_names: dict[str, Any] | None = None,
) -> Declaration:
    """A saved run config may lack the last two."""
    name = TableName.parse(table)
    return TableDeclaration(name, as_rules(rules), origin, sealed=sealed, **(old_names or {}))


def resource_class(declarations: Sequence[TableDeclaration]) -> type[DeclaringResource]:
    """The rules are the class's default, since run config resets each option that it leaves out."""
    # As text, since Dagster's config would read a rule's `{"env": …}` as a variable.
    text = json.dumps(
        [
            [
                d.table.to_json(),
                [r.to_json() for r in d.rules if _is_storable(r)],
                d.origin,
                d.sealed,
                d.old_names,
            ]
            for d in declarations
        ]
    )
    declared = pydantic.Field(default=text, description="The tables' rules, as JSON.")
    return pydantic.create_model(
        DeclaringResource.__name__,
        __base__=DeclaringResource,
        __module__=__name__,
        __doc__=DeclaringResource.__doc__,
        declared=(str, declared),
    )


def build_storing_job(
    name: str, resource_key: str, origin: str, declarations: Sequence[TableDeclaration]
) -> dg.JobDefinition:
    """For tables that no asset loads, so that no load would bring their rules into the lake."""
    # An origin's other rules are dropped only if it is named, also when it has no table left.
    wanted = [replace(d, origin=origin) for d in (TableDeclaration(RULES_TABLE, ()), *declarations)]

    @dg.op(name=f"{name}_step", required_resource_keys={resource_key}, out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext) -> None:
        options = CommitOptions(message="Store the rules of defs.yaml", is_housekeeping=True)
        with opened(getattr(context.resources, resource_key)) as gate:
            renames.catch_up(gate, wanted, options)
            book = gate.book()
            ours = [_without_dbt_tests(declaration, book) for declaration in wanted]
            store = rule_changes.declare(ours, "No rule was stored")
            commit = gate.run([store], "store the rules", options)
        context.log.info(str(commit.report) if commit.changed else "The lake has these rules.")

    @dg.job(name=name, description="Stores the YAML's rules for tables that Dagster does not load.")
    def job() -> None:
        step()

    return job


def _without_dbt_tests(declaration: Declaration, book: Rulebook) -> Declaration:
    """Leave out the tests that dbt has stored. We would drop one when a manifest lacks its SQL."""
    held = origin_of("dbt", declaration.table)
    theirs = [entry.record.rule for entry in book if entry.record.origin == held]
    return replace(declaration, rules=tuple(r for r in declaration.rules if r not in theirs))


def _is_storable(rule: Rule) -> bool:
    """One in Python is in its asset's own definition, which each load reads anyway."""
    return KINDS[rule.kind].is_storable
