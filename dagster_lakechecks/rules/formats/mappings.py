"""A rule from plain data, as YAML and the command line give it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from dagster_lakechecks import rules
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rules.kinds import _arguments as given

SWITCHES = ("inclusive", "guard_parent")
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
    if kind not in rules.__all__:
        hint = did_you_mean(str(kind), rules.__all__) or f" Use one of {', '.join(rules.__all__)}."
        raise InvalidRule(f"There is no rule {kind!r}.{hint}")
    try:
        return _call(getattr(rules, kind), arguments)
    except InvalidRule as error:
        raise InvalidRule(f"In the {kind} rule: {error}{_yaml_hint(arguments)}") from None


def _call(function: Callable[..., Rule], arguments: Mapping[str, Any]) -> Rule:
    parameters = inspect.signature(function).parameters.values()
    own = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
    known = list(dict.fromkeys([*own, *given.Options.__annotations__]))
    for key in arguments:
        if key not in known:
            hint = did_you_mean(str(key), known) or f" It takes {', '.join(known)}."
            raise InvalidRule(f"{key!r} is not one of its arguments.{hint}")
    if missing := [n for n, p in own.items() if p.default is p.empty and n not in arguments]:
        raise InvalidRule(f"an argument is missing. Give {' and '.join(missing)}.")
    for key in ("min", "max"):
        if isinstance(bound := arguments.get(key), str) and _EXPONENT.fullmatch(bound):
            raise InvalidRule(f"YAML reads {key}: {bound} as text. Spell it like 1.0e+6.")
    named = dict(arguments)
    columns = given.columns("columns", named.pop("columns")) if "columns" in own else []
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
