"""The standard's library of metrics."""

import re
from collections.abc import Callable
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import as_names, did_you_mean
from dagster_lakechecks.rules.formats.odcs import patterns
from dagster_lakechecks.rules.formats.odcs.collecting import unnamed
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element
from dagster_lakechecks.rules.formats.odcs.operators import OPERATORS, Demand
from dagster_lakechecks.rules.formats.odcs.queries import tolerating
from dagster_lakechecks.rules.formats.odcs.type_options import NUMERAL
from dagster_lakechecks.rules.kinds._kind import RowKind, kind_of
from dagster_lakechecks.rules.kinds.completeness import not_null, null_rate
from dagster_lakechecks.rules.kinds.consistency import expression, query
from dagster_lakechecks.rules.kinds.uniqueness import unique
from dagster_lakechecks.rules.kinds.validity import accepted_values
from dagster_lakechecks.rules.kinds.volume import row_count
from dagster_lakechecks.sql.quoting import literal

_OF_3_0 = {
    "nullCheck": "nullValues",
    "validValues": "invalidValues",
    "duplicateCount": "duplicateValues",
}
_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?")


class Metric:
    """One use of a metric. Each method gives the rule for the metric of its name."""

    def __init__(self, name: str, fields: Fields, element: Element) -> None:
        self.name, self.element, self.demand = name, element, Demand.of(fields)
        self.arguments: Fields = fields.get("arguments") or {}
        if (unit := (fields.get("unit") or "rows").lower()) not in ("rows", "percent"):
            raise InvalidRule(f"A metric's unit is rows or percent, not {unit!r}.")
        self.in_percent = unit == "percent"
        self.tolerance = self.demand.tolerance(self.in_percent)

    def null_values(self) -> Rule:
        if self.in_percent and self.tolerance != 0 and (shares := self.demand.shares()):
            return null_rate(self.element.column, **shares)
        return self._counting(not_null(self.element.column))

    def missing_values(self) -> Rule:
        listed = self.arguments.get("missingValues", [None, ""])
        if not (isinstance(listed, list) and listed):
            raise InvalidRule("missingValues must be a list of values.")
        missing = " OR ".join(_is(self.element.sql, value) for value in listed)
        label = f"{self.element.column} is none of {', '.join(map(repr, listed))}"
        return self._counting(self._never(missing, label=label, dimension="completeness"))

    def invalid_values(self) -> Rule:
        column, rules = self.element.column, []
        if "validValues" in self.arguments:
            rules.append(accepted_values(column, self.arguments["validValues"]))
        if "pattern" in self.arguments:
            rules.append(patterns.matching(column, self.arguments["pattern"]))
        if not rules:
            raise InvalidRule("It needs validValues or a pattern in its arguments.")
        if len(rules) == 1:
            return self._counting(rules[0])
        invalid = " OR ".join(map(self._failing, rules))
        label = ", and ".join(rule.label for rule in rules)
        return self._counting(self._never(invalid, label=label, dimension="validity"))

    def duplicate_values(self) -> Rule:
        """It counts the rows that repeat an earlier one, where `unique` counts their keys."""
        key = [self.element]
        if "properties" in self.arguments:
            names = as_names("properties", self.arguments["properties"], InvalidRule)
            key = [self.element.named([name]) for name in names]
        rule = unique(*(part.column for part in key))
        if self.tolerance == 0:
            return rule
        whole = " AND ".join(f"{part.sql} IS NOT NULL" for part in key)
        keys = f"count(DISTINCT ({', '.join(part.sql for part in key)})) FILTER ({whole})"
        return self._measured(f"count(*) FILTER ({whole}) - {keys}", rule)

    def rows(self) -> Rule:
        if self.in_percent:
            raise InvalidRule("A table's rows can't be counted in percent.")
        if counts := self.demand.counts():
            return row_count(*counts)
        return self._measured("count(*)", row_count(min=0))

    def _counting(self, rule: Rule) -> Rule:
        """The metric is the number of rows that fail `rule`."""
        if self.tolerance is not None:
            return tolerating(rule, self.tolerance)
        return self._measured(f"count(*) FILTER ({self._failing(rule)})", rule)

    def _measured(self, count: str, like: Rule) -> Rule:
        metric = f"100 * ({count}) / nullif(count(*), 0)" if self.in_percent else count
        measured = f"SELECT {metric} AS value FROM {self.element.source}"
        sql = f"SELECT * FROM ({measured}) AS measured WHERE NOT ({self.demand.sql('value')})"
        label = f"{self.element.place}: {self.demand.sql(self.name)}"
        label += ", in percent" if self.in_percent else ""
        dimension = like.policy.dimension
        return unnamed(query, self.element, self.name, sql, label=label, dimension=dimension)

    def _never(self, condition: str, **options: Any) -> Rule:
        return unnamed(expression, self.element, self.name, f"NOT ({condition})", **options)

    def _failing(self, rule: Rule) -> str:
        kind = kind_of(rule, self.element.table, self.element.paths)
        assert isinstance(kind, RowKind)
        return kind.failing()


_METRICS: dict[str, tuple[Callable[[Metric], Rule], tuple[str, ...]]] = {
    "nullValues": (Metric.null_values, ()),
    "missingValues": (Metric.missing_values, ("missingValues",)),
    "invalidValues": (Metric.invalid_values, ("validValues", "pattern")),
    "duplicateValues": (Metric.duplicate_values, ("properties",)),
    "rowCount": (Metric.rows, ()),
}


def of_library(fields: Fields, element: Element) -> Rule:
    name: str = fields.get("metric") or fields["rule"]
    if name in _OF_3_0 and all(fields.get(operator) is None for operator in OPERATORS):
        fields = {**fields, "mustBe": 0}
    if (name := _OF_3_0.get(name, name)) not in _METRICS:
        raise InvalidRule(f"The standard has no metric {name!r}.{did_you_mean(name, _METRICS)}")
    rule, known = _METRICS[name]
    for argument in (each for each in fields.get("arguments") or () if each not in known):
        raise InvalidRule(f"{name} has no argument {argument!r}.{did_you_mean(argument, known)}")
    return rule(Metric(name, fields, element))


def _is(value: str, constant: Any) -> str:
    """By way of text, since one list such as ['', 'N/A', -1] serves columns of any type."""
    text = f"CAST({value} AS VARCHAR)"
    if constant is None:
        return f"{value} IS NULL"
    if not isinstance(constant, str | int | float):
        raise InvalidRule(f"{constant!r} is not a single value.")

    def same_as(type_: str) -> str:
        return f"TRY_CAST({text} AS {type_}) = TRY_CAST({literal(str(constant))} AS {type_})"

    if not isinstance(constant, str | bool):
        return same_as("DOUBLE")
    same_text = f"{text} = CAST({literal(constant)} AS VARCHAR)"
    if _TIME.fullmatch(str(constant)):  # 0000-00-00 is no time, and yet a usual mark
        return f"{same_text} OR {same_as('TIMESTAMPTZ')}"
    if NUMERAL.fullmatch(str(constant)):  # a float is spelled -1.0 or nan
        return f"{same_text} OR (typeof({value}) != 'VARCHAR' AND {same_as('DOUBLE')})"
    return same_text
