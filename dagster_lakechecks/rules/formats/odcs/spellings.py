"""The standard's clauses that a rule's parameters could be written as.

These are guesses. The writer keeps one only if the reader makes the same rule of it.
"""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from dagster_lakechecks.model import constants
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.odcs import patterns
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.type_options import NUMBERS, TIMES
from dagster_lakechecks.sql import syntax

_REFERENCE_PART = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LENGTHS = {"string": ("minLength", "maxLength"), "array": ("minItems", "maxItems")}
_SECONDS = {"y": 31557600, "d": 86400, "h": 3600, "min": 60, "s": 1}


class Spelling(NamedTuple):
    column: str | None
    """The property that gets the fields. None is the object."""
    fields: Fields
    of_contract: bool = False
    """The fields go to the contract itself."""


def without_options(rule: Rule, table: TableName, types: Mapping[str, str]) -> Iterator[Spelling]:
    """Clauses that have no place for a name or a severity. `types` are the logical ones."""
    spec, columns = rule.spec, _columns(rule)
    names = [table.name, *columns, *spec.get("to", ())[1:], *spec.get("fields", ())]
    can_refer = all(map(_REFERENCE_PART.fullmatch, names))
    if can_refer and "fields" in spec:
        own = [f"{table.name}.{column}" for column in columns]
        theirs = [f"{spec['to'][1]}.{field}" for field in spec["fields"]]
        ends = {"from": own, "to": theirs} if own[1:] else {"from": own[0], "to": theirs[0]}
        yield Spelling(None, {"relationships": [{"type": "foreignKey", **ends}]})
    if len(columns) != 1 or (column := columns[0]) not in types:
        return
    yield Spelling(column, {"required": True})
    yield Spelling(column, {"unique": True})
    for options in _type_options(spec, types[column]):
        yield Spelling(column, {"logicalTypeOptions": options})
    if can_refer and "max_age" in spec:
        ((seconds,),) = syntax.ask_duckdb("SELECT epoch(?::INTERVAL)", spec["max_age"])
        for unit, size in _SECONDS.items():
            latency = {"property": "latency", "value": round(seconds / size), "unit": unit}
            latency["element"] = f"{table.name}.{column}"
            yield Spelling(None, {"slaProperties": [latency]}, of_contract=True)


def of_the_library(rule: Rule, types: Mapping[str, str]) -> Iterator[tuple[str | None, Fields]]:
    """Each is a quality rule, with the property that it goes under."""
    spec, columns, limit = rule.spec, _columns(rule), most_failing(rule.policy)
    if not columns:
        yield from ((None, {"metric": "rowCount", **each}) for each in _operators(spec, 1))
    elif columns[1:]:
        yield None, {"metric": "duplicateValues", "arguments": {"properties": columns}, **limit}
    elif (column := columns[0]) in types:
        yield from ((column, {"metric": m, **limit}) for m in ("nullValues", "duplicateValues"))
        for operator in _operators(spec, 100):
            yield column, {"metric": "nullValues", **operator, "unit": "percent"}
        arguments = {"validValues": spec["values"]} if "values" in spec else _pattern(spec)
        yield column, {"metric": "invalidValues", "arguments": arguments, **limit}


def most_failing(policy: Policy) -> Fields:
    """The operator for the failing rows above which a rule is broken."""
    limit = policy.warn_above if policy.error_above is None else policy.error_above
    if limit is None or isinstance(limit, int):
        return {"mustBeLessOrEqualTo": limit} if limit else {"mustBe": 0}
    share = Fraction(limit[:-1]) / 100 if isinstance(limit, str) else limit
    return {"mustBeLessOrEqualTo": _times(share, 100), "unit": "percent"}


def _columns(rule: Rule) -> list[str]:
    spec = rule.spec
    return [spec["column"]] if "column" in spec else spec.get("columns") or spec.get("by") or []


def _pattern(spec: Mapping[str, Any]) -> Fields:
    return {"pattern": patterns.anchored(spec["pattern"])} if "pattern" in spec else {}


def _type_options(spec: Mapping[str, Any], logical_type: str) -> Iterator[Fields]:
    """Only those that the standard allows for the type."""
    ends = [spec.get("min"), spec.get("max")]
    names = ("minimum", "maximum")
    if not spec.get("inclusive"):
        names = ("exclusiveMinimum", "exclusiveMaximum")
    if logical_type in TIMES:
        ends = [None if end is None else str(constants.decode(end)) for end in ends]
    elif any(isinstance(end, str | dict) for end in ends):
        return
    if logical_type in (*TIMES, *NUMBERS, *_LENGTHS):
        pairs = zip(_LENGTHS.get(logical_type, names), ends, strict=True)
        yield {name: end for name, end in pairs if end is not None}
    if logical_type == "string":
        yield _pattern(spec)


def _operators(spec: Mapping[str, Any], factor: int) -> Iterator[Fields]:
    """The standard allows a rule one operator."""
    ends = [spec.get("min"), spec.get("max")]
    if ends == [None, None] or any(isinstance(end, str | dict) for end in ends):
        return
    low, high = (None if end is None else _times(end, factor) for end in ends)
    ending = "OrEqualTo" if spec["inclusive"] else "Than"
    if high is None:
        yield {f"mustBeGreater{ending}": low}
    elif low is None:
        yield {f"mustBeLess{ending}": high}
    else:
        yield {"mustBe": low}
        yield {"mustBeBetween": [low, high]}
        yield {"mustBeBetween": [low - 1, high + 1]}  # for a count, since it leaves its bounds out


def _times(number: float | Fraction, factor: int) -> float:
    product = Fraction(str(number)) * factor
    return int(product) if product.denominator == 1 else float(product)
