"""Checks on arguments that several values share."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any, get_args

from dagster_lakechecks.model.errors import ConfigError, LakeChecksError


def require_choice(
    option: str, value: object, literal: Any, error: type[LakeChecksError] = ConfigError
) -> None:
    """Refuse a value that the `Literal` type does not list."""
    if value not in get_args(literal):
        choices = ", ".join(map(repr, get_args(literal)))
        raise error(f"{option}={value!r} is not valid. Use one of {choices}.")


def require_count(option: str, value: object, error: type[LakeChecksError] = ConfigError) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise error(f"{option}={value!r} is not valid. Give a whole number, 0 or more.")


def require_known(given: Iterable[str], known: Collection[str], where: str) -> None:
    for option in given:
        if option not in known:
            hint = did_you_mean(option, known) or f" Its options are: {', '.join(sorted(known))}."
            raise ConfigError(f"{where} has no option {option!r}.{hint}")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def as_names(
    option: str, value: object, error: type[LakeChecksError] = ConfigError
) -> tuple[str, ...]:
    """One name or a list of names, as a tuple."""
    names = (value,) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n for n in names):
        raise error(f"{option}={value!r} is not valid. Give a name or a list of names.")
    return tuple(names)
