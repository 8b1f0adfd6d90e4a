"""A table's columns and rules as a contract."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.odcs import extension, patterns, queries, spellings
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element
from dagster_lakechecks.rules.formats.odcs.quality import DIMENSIONS
from dagster_lakechecks.rules.formats.odcs.reading import rules_of
from dagster_lakechecks.rules.formats.odcs.spellings import Spelling

API_VERSION = "v3.1.0"
"""The oldest that has all that is written, so that most tools can read it."""

_LOGICAL_TYPES = {
    "array": r".*\]",
    "object": r"(STRUCT|MAP|UNION)\(.*",
    "integer": r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)",
    "number": r"FLOAT|DOUBLE|DECIMAL.*",
    "boolean": r"BOOLEAN",
    "date": r"DATE",
    "timestamp": r"TIMESTAMP.*",
    "time": r"TIME.*",
    "string": r".*",
}


def contract_of(
    table: TableName, columns: Sequence[Column], rules: Sequence[tuple[Rule, str | None]]
) -> Fields:
    """Each rule comes with the query for its failing rows, unless it is a load rule."""
    if "." in table.schema + table.name:
        raise InvalidRule(f"A contract can't name {table.name}, since a dot there ends a schema.")
    writer = ContractWriter(table, {column.name: _logical_type(column) for column in columns})
    properties = [
        {"name": column.name, "logicalType": writer.types[column.name], "physicalType": column.type}
        for column in columns
    ]
    head = {"apiVersion": API_VERSION, "kind": "DataContract", "id": str(table)}
    head |= {"version": "1.0.0", "status": "active"}
    spelled = [writer.spelling(rule, failing) for rule, failing in rules]
    contract: Fields = json.loads(json.dumps(head | writer.contract(properties, spelled)))
    return contract


def as_yaml(contract: Fields) -> str:
    return yaml.dump(contract, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True, width=100)


def as_json(contract: Fields) -> str:
    return json.dumps(contract, indent=2, ensure_ascii=False) + "\n"


@dataclass(frozen=True)
class ContractWriter:
    """It tries the ways to write a rule, plainest first, until the reader gives the rule back."""

    table: TableName
    types: Mapping[str, str]

    def spelling(self, rule: Rule, failing: str | None) -> Spelling:
        for each in self._spellings(rule, failing):
            if (found := self._read_back(each)) and self._gist(found) == self._gist(rule):
                return each
        raise InvalidRule(f"No contract can hold the rule {rule.name_on(self.table)!r} as it is.")

    def contract(self, properties: list[Fields], spelled: Sequence[Spelling]) -> Fields:
        table = {"name": self.table.name, "physicalName": str(self.table), "properties": properties}
        contract = {"schema": [table]}
        holders = {None: table, **{each["name"]: each for each in properties}}
        for each in spelled:
            holder = contract if each.of_contract else holders[each.column]
            for key, value in each.fields.items():
                if key in holder:
                    value = holder[key] + value if isinstance(value, list) else holder[key] | value
                holder[key] = value
        return contract

    def _spellings(self, rule: Rule, failing: str | None) -> Iterator[Spelling]:
        yield from spellings.without_options(rule, self.table, self.types)
        column, clause = self._clause(rule, failing)
        element = Element({}, "", self.table, () if column is None else (column,))
        extensions = [{}, extension.options_of(rule), extension.in_place_of(rule, clause, element)]
        for value in extensions:
            custom = {"customProperties": [{"property": extension.OURS, "value": value}]}
            for name in ({}, {"name": rule.name_on(self.table)}):
                fields = name | _description(rule) | clause | (custom if value else {})
                yield Spelling(column, {"quality": [fields]})

    def _clause(self, rule: Rule, failing: str | None) -> tuple[str | None, Fields]:
        """A quality rule that means the same to any tool, and the property that it goes under."""
        if failing is None:
            custom = {"type": "custom", "engine": extension.OURS}
            return None, {**custom, "implementation": extension.whole(rule)}
        wanted = {key: value for key, value in rule.spec.items() if key != "listing"}
        if "pattern" in wanted:  # near enough for other tools, and we get the whole rule
            wanted["pattern"] = patterns.in_re2(wanted["pattern"])
        for column, clause in spellings.of_the_library(rule, self.types):
            found = self._read_back(Spelling(column, {"quality": [clause]}))
            if found and (found.kind, found.spec) == (rule.kind, wanted):
                return column, clause
        sql, limit = queries.counting(failing), spellings.most_failing(rule.policy)
        if "unit" in limit:
            sql = f"SELECT 100 * ({sql}) / greatest(count(*), 1) FROM {{object}}"
        return None, {"type": "sql", "query": sql, **limit}

    def _read_back(self, spelling: Spelling) -> Rule | None:
        names = [] if spelling.column is None else [spelling.column]
        properties = [{"name": name, "logicalType": self.types[name]} for name in names]
        imported = rules_of(self.contract(properties, [spelling]), None)
        (found,) = imported.values()
        return found[0] if len(found) == 1 else None

    def _gist(self, rule: Rule) -> object:
        """All that it says, however it came by its name."""
        policy = rule.policy
        if policy.error_above is None:  # the one tolerance is then both
            policy = replace(policy, error_above=policy.warn_above)
        policy = replace(policy, reason=(policy.reason or "").strip())
        return rule.kind, rule.spec, fold(rule.name_on(self.table)), rule.label.strip(), policy


def _description(rule: Rule) -> Fields:
    policy = rule.policy
    fields = {
        "description": rule.label,
        "severity": "error" if policy.severity == "error" else "warning",
        "dimension": policy.dimension and DIMENSIONS[policy.dimension][0],
        "businessImpact": policy.reason,
    }
    return {key: value for key, value in fields.items() if value}


def _logical_type(column: Column) -> str:
    return next(n for n, form in _LOGICAL_TYPES.items() if re.fullmatch(form, column.type, re.S))


class _BlockDumper(yaml.SafeDumper):
    """It keeps the lines of SQL, and quotes text that some reader could take for a number."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if tag.endswith(":str") and re.search(r"^[-+.]?\d|[\x85\u2028\u2029]", value):
            style = '"'  # in any other style YAML folds those line breaks
        return super().represent_scalar(tag, value, style or ("|" if "\n" in value else None))
