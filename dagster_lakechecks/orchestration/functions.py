"""Rules in Python inside an asset's metadata, which is JSON.

The metadata names the function, and each process finds it among those that its own definitions
have declared. So no code is ever loaded from Dagster's storage.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dagster_lakechecks.model.rule import Rule

_KEY = "function"
_declared: dict[str, list[Callable[..., Any]]] = {}
"""By their names, which closures and lambdas share."""


def as_json(rule: Rule) -> dict[str, Any]:
    if not callable(function := rule.spec.get(_KEY)):
        return rule.to_json()
    named = function if hasattr(function, "__qualname__") else type(function)
    alike = _declared.setdefault(name := f"{named.__module__}.{named.__qualname__}", [])
    if function not in alike:
        alike.append(function)
    return replace(rule, spec={**rule.spec, _KEY: [name, alike.index(function)]}).to_json()


def restored(rule: Rule) -> Rule:
    """One that this process has not declared stays as it is, and so ends as `errored`."""
    match rule.spec.get(_KEY):
        case [str(name), int(place)] if place < len(_declared.get(name, ())):
            return replace(rule, spec={**rule.spec, _KEY: _declared[name][place]})
    return rule
