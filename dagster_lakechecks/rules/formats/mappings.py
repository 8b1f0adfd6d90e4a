"""A rule from plain data, as YAML and the command line give it."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.policy import Action, Severity
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import (
    KINDS,
    MetricKind,
    MetricOptions,
    Options,
    constructors,
)

SWITCHES = ("inclusive", "guard_parent", "same_weekday")
_TIMES = ("at", "max_age")
_EXPONENT = re.compile(r"[-+]?[\d.]+[eE][-+]?\d+")


def from_mapping(mapping: object) -> Rule:
    """`rule` names a function of `rules`, and the other keys are its arguments by name."""
    if not isinstance(mapping, Mapping) or "rule" not in mapping:
        raise InvalidRule(
            f"{mapping!r} is not a rule. Give a mapping with the key 'rule', such as "
            "{rule: not_null, columns: id}."
        )
    arguments = dict(mapping)
    kind = arguments.pop("rule")
    known = _in_files()
    if isinstance(kind, str) and kind in constructors().keys() - known:
        raise InvalidRule(f"A {kind} rule holds code, so no file can. Declare it in Python.")
    if not isinstance(kind, str) or kind not in known:
        hint = did_you_mean(str(kind), known) or f" Use one of {', '.join(known)}."
        raise InvalidRule(f"There is no rule {kind!r}.{hint}")
    try:
        return _call(known[kind], arguments)
    except InvalidRule as error:
        raise InvalidRule(f"In the {kind} rule: {error}{_yaml_hint(arguments)}") from None


def json_schema() -> dict[str, Any]:
    """Of one rule, for `dg check yaml` and editors."""
    kinds = []
    for kind, function in _in_files().items():
        names, required = _arguments(function)
        arguments = {
            "properties": {name: {} for name in ("rule", *names)},
            "required": required,
            "additionalProperties": False,
        }
        chosen = {"properties": {"rule": {"const": kind}}, "required": ["rule"]}
        kinds.append({"if": chosen, "then": arguments})
    choices = {"rule": _in_files(), "severity": get_args(Severity), "action": get_args(Action)}
    common = {name: {"enum": list(listed)} for name, listed in choices.items()}
    return {"type": "object", "properties": common, "required": ["rule"], "allOf": kinds}


def _in_files() -> dict[str, Callable[..., Rule]]:
    return {name: made_by for name, made_by in constructors().items() if KINDS[name].is_storable}


def _arguments(function: Callable[..., Rule]) -> tuple[list[str], list[str]]:
    """All that a constructor takes, and those that it needs."""
    own = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
    shared = MetricOptions if issubclass(KINDS[function.__name__], MetricKind) else Options
    names = dict.fromkeys([*(p.name for p in own), *shared.__annotations__])
    return list(names), [p.name for p in own if p.default is p.empty]


def _call(function: Callable[..., Rule], arguments: Mapping[str, Any]) -> Rule:
    known, required = _arguments(function)
    for key in arguments:
        if key not in known:
            hint = did_you_mean(str(key), known) or f" It takes {', '.join(known)}."
            raise InvalidRule(f"{key!r} is not one of its arguments.{hint}")
    if missing := [name for name in required if name not in arguments]:
        raise InvalidRule(f"an argument is missing. Give {' and '.join(missing)}.")
    for key in ("min", "max"):
        if isinstance(bound := arguments.get(key), str) and _EXPONENT.fullmatch(bound):
            raise InvalidRule(f"YAML reads {key}: {bound} as text. Spell it like 1.0e+6.")
    named = dict(arguments)
    columns = given.columns("columns", named.pop("columns")) if "columns" in known else []
    return function(*columns, **named)


def _yaml_hint(arguments: Mapping[str, Any]) -> str:
    """For values that YAML has probably not read as the text that their author meant."""
    for key, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        if key not in SWITCHES and any(isinstance(item, bool) for item in items):
            return f" YAML reads a bare yes, no, on or off as true or false: quote it in {key}."
        if key in _TIMES and isinstance(value, int):
            return f" YAML reads a bare time such as 6:00 as a number: quote it in {key}."
    return ""
