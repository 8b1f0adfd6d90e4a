"""What only we know of a rule, in a quality rule's `customProperties` or `implementation`."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from dagster_lakechecks.model import constants
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.mappings import from_mapping
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element
from dagster_lakechecks.rules.formats.odcs.operators import OPERATORS
from dagster_lakechecks.rules.kinds._kind import KINDS
from dagster_lakechecks.rules.renaming import arguments_of

OURS = "lakechecks"
"""The name of the custom property, and of the engine."""

_STANDS_FOR = "stands_for"
_OPTIONS = ("action", "sample")
_IN_THE_STANDARD = ("name", "label", "severity", "reason", "dimension")
_MEANING = ("type", "metric", "rule", "arguments", "query", "unit", *OPERATORS)


def options_of(rule: Rule) -> Fields:
    """Those that no clause of the standard speaks of, so that they hide none."""
    return {name: value for name, value in rule.policy.to_json().items() if name in _OPTIONS}


def whole(rule: Rule) -> Fields:
    """As `lakechecks add` reads it, without what the standard has fields for."""
    arguments = {"rule": rule.kind, **arguments_of(rule.kind, rule.spec)}
    arguments |= {"listing": rule.spec.get("listing"), **options_of(rule)}
    arguments |= {"warn_above": rule.policy.warn_above, "error_above": rule.policy.error_above}
    return {name: _encoded(value) for name, value in arguments.items() if value is not None}


def in_place_of(rule: Rule, clause: Fields, element: Element) -> Fields:
    return {**whole(rule), _STANDS_FOR: _digest(clause, element)}


def rule_in(value: Any) -> Rule:
    if not isinstance(value, dict):
        raise InvalidRule("Give a mapping, such as {rule: batch_size, min: 1}.")
    arguments = {name: _decoded(item) for name, item in value.items() if name != _STANDS_FOR}
    if shadows := [name for name in _IN_THE_STANDARD if name in arguments]:
        raise InvalidRule(f"The standard has a field of its own for the {shadows[0]}. Use that.")
    return replace(from_mapping({**arguments, "name": OURS}), name=None)  # some kinds need one


def applied(value: Any, rule: Rule | None, clause: Fields, element: Element) -> Rule | None:
    """`rule` is what the clause itself says. A whole rule replaces it until someone edits that."""
    if isinstance(value, dict) and "rule" in value:
        if value.get(_STANDS_FOR) != _digest(clause, element):
            raise InvalidRule(
                "The clause was edited after it was exported, so it is read as it stands, without "
                "this rule and its options. Remove this property."
            )
        return rule_in(value)
    if not isinstance(value, dict) or not value.keys() <= set(_OPTIONS):
        raise InvalidRule(f"Give a mapping with {' or '.join(_OPTIONS)}.")
    if rule is not None:
        rule = replace(rule, policy=replace(rule.policy, **value))
        KINDS[rule.kind].require_fitting(rule.policy)
    return rule


def _digest(clause: Fields, element: Element) -> str:
    said = {key: clause[key] for key in _MEANING if clause.get(key) is not None}
    if "query" in said:  # an editor may end the block with a line break
        said["query"] = said["query"].strip()
    text = json.dumps([element.path, said], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _encoded(value: Any) -> Any:
    return list(map(_encoded, value)) if isinstance(value, list) else constants.encode(value)


def _decoded(value: Any) -> Any:
    try:
        return list(map(_decoded, value)) if isinstance(value, list) else constants.decode(value)
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError):
        raise InvalidRule(f"{value!r} is not a constant like {{date: '2026-03-01'}}.") from None
