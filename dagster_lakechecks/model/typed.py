"""Checking options against their annotations, so that `strict="false"` is not taken for true."""

import functools
import inspect
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import timedelta
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.source import detached
from dagster_lakechecks.model.validation import require_choice

Target = TypeVar("Target", bound=Callable[..., Any])

_NUMBERS: dict[Any, type] = {int: numbers.Integral, float: numbers.Real}
_IN_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    timedelta: "a timedelta",
    os.PathLike: "a path",
    Mapping: "a mapping",
    Sequence: "a list",
    cast(Any, Callable): "a function",
}


def typed(target: Target) -> Target:
    """Check the options of a function, or of a class's constructor and public methods.

    An option is a dataclass's field, a keyword-only parameter, or one that takes plain text. The
    others, such as tables and rules, have readers of their own.
    """
    if not isinstance(target, type):
        return cast(Target, _checking(target, target))
    for name, member in list(vars(target).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            of_fields = name == "__init__" and is_dataclass(target)
            setattr(target, name, _checking(member, target if of_fields else member))
    return target


def require_type(option: str, value: Any, hint: Any) -> None:
    """Only a wrong choice is shown in the error. Any other value may be a secret."""
    allowed = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    for kind in allowed:
        if _is_a(value, kind):
            return _require_items(option, value, kind)
    wanted = [kind for kind in allowed if kind is not NoneType]
    if len(wanted) == 1 and get_origin(wanted[0]) is Literal:
        require_choice(option, value, wanted[0])
    given = "NaN" if isinstance(value, float) and value != value else type(value).__name__
    names = dict.fromkeys((get_origin(kind) or kind).__name__ for kind in wanted)
    raise ConfigError(
        f"{option} must be of type {' or '.join(names)}, not {given}. "
        f"Give {', or '.join(map(_in_words, wanted))}."
    )


def _checking(function: Callable[..., Any], annotated: Any) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters
    positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    declared = fields(annotated) if is_dataclass(annotated) else ()
    have_a_factory = {option.name for option in declared if callable(option.default_factory)}

    @functools.cache
    def options() -> dict[str, Any]:
        return {
            name: hint
            for name, hint in get_type_hints(annotated).items()
            if name in parameters
            and parameters[name].kind is not inspect.Parameter.VAR_KEYWORD
            and (name not in positional or hint is str or annotated is not function)
        }

    @functools.wraps(function)
    def checked(*arguments: Any, **named: Any) -> Any:
        arguments = tuple(map(_plain, arguments))
        named = {name: _plain(value) for name, value in named.items()}
        if declared:  # it keeps them, and the caller may go on to change its own
            arguments = detached(arguments)
            given = (n for n in named if named[n] is not None or n not in have_a_factory)
            named = {name: detached(named[name]) for name in given}
        for name, value in (*zip(positional, arguments, strict=False), *named.items()):
            # None leaves an option off, where that is its default.
            if name in options() and (value is not None or parameters[name].default):
                require_type(name, value, options()[name])
        return function(*arguments, **named)

    return checked


def _plain(value: Any) -> Any:
    """NumPy's whole numbers, which a frame gives out, as Python's."""
    is_whole = isinstance(value, numbers.Integral) and hasattr(value, "__index__")
    return int(value) if is_whole and not isinstance(value, int) else value


def _is_a(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return isinstance(value, str) and value in get_args(kind)
    if kind is bool:
        return type(value).__name__ in ("bool", "bool_")  # NumPy's too
    if kind in _NUMBERS:
        return isinstance(value, _NUMBERS[kind]) and not isinstance(value, bool) and value == value
    if get_origin(kind) is Sequence and isinstance(value, str | bytes):
        return False
    return kind is Any or isinstance(value, get_origin(kind) or kind)


def _require_items(option: str, value: Any, kind: Any) -> None:
    if get_origin(kind) is Mapping:
        keys, items = get_args(kind)
        for key, item in value.items():
            require_type(f"A key of {option}", key, keys)
            require_type(f"{option}[{key!r}]", item, items)
    elif get_origin(kind) is Sequence:
        for item in value:
            require_type(f"An item of {option}", item, get_args(kind)[0])


def _in_words(kind: Any) -> str:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return ", ".join(map(repr, get_args(kind)))
    return _IN_WORDS.get(origin) or f"{origin.__name__}(…)"
