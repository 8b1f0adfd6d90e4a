"""`rules_from`: the rules of other tools' files, as if they were listed under `tables`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import dagster as dg

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.orchestration.component.attributes import Listed, warn_at
from dagster_lakechecks.orchestration.component.yaml_source import pointing_at
from dagster_lakechecks.orchestration.dagster_internals import at
from dagster_lakechecks.rules.formats import readers


def joined(
    listed: Mapping[TableName, Listed],
    context: dg.ResolutionContext,
    files: Sequence[Path],
    schema: str,
) -> dict[TableName, Listed]:
    tables = dict(listed)
    for index, file in enumerate(files):
        with pointing_at(place := at(context, index)):
            imported = readers.read(file, schema)
        if imported.unenforced:
            clauses = "".join(f"\n- {each}" for each in imported.unenforced)
            warn_at(place, f"These clauses of {file.name} are not enforced:{clauses}")
        for name, rules in imported.in_schema(schema).items():
            if rules:
                entry = tables.get(name) or Listed(name, None, None, (), place, {})
                tables[name] = _with_rules(entry, rules, place)
    return tables


def _with_rules(entry: Listed, rules: Sequence[Rule], place: dg.ResolutionContext) -> Listed:
    new = tuple(rule for rule in rules if rule not in entry.rules)
    places = entry.rule_places + (place,) * len(new)
    return replace(entry, rules=entry.rules + new, rule_places=places)
