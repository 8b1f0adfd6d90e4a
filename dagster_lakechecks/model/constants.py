"""A rule's constants in JSON, with their types kept."""

import math
import numbers
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from dagster_lakechecks.model.errors import InvalidRule

Constant = str | int | float | bool | Decimal | date | time | UUID

_TAGGED: dict[str, tuple[type, Callable[[str], Constant]]] = {
    "datetime": (datetime, datetime.fromisoformat),  # before date, its base class
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "float": (float, float),
}


def encode(value: object) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if isinstance(value, str):  # a StrEnum, or NumPy's text
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    for tag, (kind, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    raise InvalidRule(
        f"{value!r} can't be used in a rule. Give text, a number, a date, a time or a UUID."
    )


def decode(value: Any) -> Constant | None:
    if not isinstance(value, dict):
        return value  # type: ignore[no-any-return]
    ((tag, text),) = value.items()
    return _TAGGED[tag][1](text)
