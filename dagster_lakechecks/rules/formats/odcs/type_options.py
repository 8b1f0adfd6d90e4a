"""What a contract says of a property's values: logicalTypeOptions, and enum."""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import as_names, did_you_mean
from dagster_lakechecks.rules.formats.odcs import keys, patterns
from dagster_lakechecks.rules.formats.odcs.collecting import Collector, unnamed
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds.consistency import expression
from dagster_lakechecks.rules.kinds.validity import accepted_range, accepted_values, length
from dagster_lakechecks.sql.quoting import literal

TIMES = ("date", "timestamp", "time")
NUMBERS = ("integer", "number")
NUMERAL = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?|nan|inf(inity)?)", re.IGNORECASE)

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NOT_CHECKED = {
    "format": "Formats are not checked. For text, give a pattern.",
    "defaultTimezone": "Checks read a time with no zone as UTC.",
    **dict.fromkeys(
        ("timezone", "elementType", "minProperties", "maxProperties"),
        "It is a matter of the column's type, which is not checked.",
    ),
    **dict.fromkeys(
        ("normalized", "distanceMetric", "embeddingModel", "embeddingModelVersion"),
        "How a vector was made is not checked.",
    ),
}


def collect(found: Collector, element: Element) -> None:
    if (listed := element.fields.get("enum")) is not None:
        with found.clause(element, "enum"):
            found.add(element, accepted_values(element.column, [e["value"] for e in listed]))
    options = dict(element.fields.get("logicalTypeOptions") or {})
    for names, rules in _READERS.items():
        taken = {name: value for name in names if (value := options.pop(name, None)) is not None}
        if taken:
            with found.clause(element, ", ".join(taken)):
                for rule in list(rules(element, dict.fromkeys(names) | taken)):
                    found.add(element, rule)
    for name in options:
        hint = did_you_mean(name, [*_NOT_CHECKED, *(n for names in _READERS for n in names)])
        found.leave(element, name, _NOT_CHECKED.get(name, f"There is no such option.{hint}"))


def _range(element: Element, options: Fields) -> Iterator[Rule]:
    low, high, above, below = (options[name] for name in _BOUNDS)
    (low, above), (high, below) = _one_end(low, above), _one_end(high, below)
    for ends, inclusive in (((low, high), True), ((above, below), False)):
        if ends != (None, None):
            first, last = (_constant(end, element.fields.get("logicalType")) for end in ends)
            yield accepted_range(element.column, first, last, inclusive=inclusive)


def _one_end(inclusive: Any, exclusive: Any) -> tuple[Any, Any]:
    """In 3.0 the exclusive option is a switch on the other one. Since 3.1 it is a bound."""
    if exclusive is True and inclusive is None:
        raise InvalidRule("An exclusive bound that is `true` needs its minimum or maximum.")
    if isinstance(exclusive, bool):
        return (None, inclusive) if exclusive else (inclusive, None)
    return inclusive, exclusive


def _constant(bound: Any, logical_type: str | None) -> Any:
    """Left as text, it would be compared letter by letter, or rounded to a column's integers."""
    if isinstance(bound, str) and logical_type not in TIMES and NUMERAL.fullmatch(bound):
        return Decimal(bound)
    if not isinstance(bound, str) or logical_type not in (*TIMES, *NUMBERS):
        return bound
    try:
        if logical_type in NUMBERS:
            raise ValueError(bound)
        if logical_type == "time":
            return time.fromisoformat(bound)
        return (date if len(bound) <= len("yyyy-mm-dd") else datetime).fromisoformat(bound)
    except ValueError:
        form = " in ISO 8601" if logical_type in TIMES else ""
        raise InvalidRule(f"{bound!r} is not a valid {logical_type}{form}.") from None


def _length(element: Element, options: Fields) -> Iterator[Rule]:
    bounds = list(options.values())
    yield length(element.column, bounds[0], bounds[-1])


def _pattern(element: Element, options: Fields) -> Iterator[Rule]:
    yield patterns.matching(element.column, options["pattern"])


def _multiple(element: Element, options: Fields) -> Iterator[Rule]:
    step, value = options["multipleOf"], element.sql
    if type(step) not in (int, float) or not 0 < step < math.inf:
        raise InvalidRule(f"{step!r} is not a number above 0.")
    if step == int(step):
        sql = f"{value} % {int(step)} = 0"
    else:  # by its digits, since among floats 0.3 is no multiple of 0.1
        digits = f"TRY_CAST(CAST({value} AS VARCHAR) AS DECIMAL(38, 18))"
        exact = f"CAST({literal(str(step))} AS DECIMAL(38, 18))"
        whole = f"{_as_double(digits)} = {_as_double(value)}"  # 1e-20 has no digit there
        sql = f"coalesce({digits} % {exact} = 0 AND {whole}, {value} IS NULL)"
    label = f"{element.column} is a multiple of {step}"
    yield unnamed(expression, element, "multipleOf", sql, label=label, dimension="validity")


def _as_double(number: str) -> str:
    return f"TRY_CAST(CAST({number} AS VARCHAR) AS DOUBLE)"


def _unique_items(element: Element, options: Fields) -> Iterator[Rule]:
    if given.switch("uniqueItems", options["uniqueItems"]):
        present = f"list_filter({element.sql}, each_item -> each_item IS NOT NULL)"
        sql = f"list_unique({element.sql}) = len({present})"
        label = f"no item of {element.column} repeats"
        yield unnamed(expression, element, "uniqueItems", sql, label=label, dimension="uniqueness")


def _required_fields(element: Element, options: Fields) -> Iterator[Rule]:
    for name in as_names("required", options["required"], InvalidRule):
        yield keys.required(element.named([name]))


_READERS = {
    _BOUNDS: _range,
    ("minLength", "maxLength"): _length,
    ("minItems", "maxItems"): _length,
    ("dimensions",): _length,
    ("pattern",): _pattern,
    ("multipleOf",): _multiple,
    ("uniqueItems",): _unique_items,
    ("required",): _required_fields,
}
