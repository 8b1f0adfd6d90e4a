"""Comparing a column with a rule's constants, so that no value is rounded and no NaN passes."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from dagster_lakechecks.model.constants import Constant, decode
from dagster_lakechecks.sql.quoting import literal

_Spell = Callable[[Constant], str]


def outside(value: str, spec: Mapping[str, Any]) -> str:
    bounds = {"<": decode(spec["min"]), ">": decode(spec["max"])}
    strict = "" if spec["inclusive"] else "="

    def condition(spell: _Spell) -> str:
        given = ((side, bound) for side, bound in bounds.items() if bound is not None)
        return " OR ".join(f"{value} {side}{strict} {spell(bound)}" for side, bound in given)

    return _exactly(value, condition)


def not_among(column: str, values: Sequence[Any]) -> str:
    def unlisted(spell: _Spell) -> str:
        return f"{column} NOT IN ({', '.join(map(spell, values))})"

    def condition(spell: _Spell) -> str:
        # IN would cast a text column, and take '1.4' for 1. `<` adds no row, and refuses to bind.
        return f"{unlisted(spell)} OR {column} < {spell(min(values))}"

    if isinstance(values[0], str):
        return unlisted(literal)
    return _exactly(column, condition) + or_nan(column, values[0])


def or_nan(value: str, constant: Constant | None) -> str:
    """NaN is above any minimum, and DuckLake's statistics can hide it from other comparisons.

    For other types the term folds away, and statistics still answer the rest.
    """
    if isinstance(constant, str):
        return f" OR ({_is_float(value)} AND isnan(TRY_CAST({value} AS DOUBLE)))"
    if isinstance(constant, int | float | Decimal) and not isinstance(constant, bool):
        return f" OR ({_is_float(value)} AND isnan({value}))"
    return ""


def _is_float(value: str) -> str:
    return f"typeof({value}) IN ('FLOAT', 'DOUBLE')"


def _exactly(value: str, condition: Callable[[_Spell], str]) -> str:
    """A comparison in which each number means the nearest value of the column's own type."""
    plain, for_floats = condition(_spelled), condition(_spelled_for_floats)
    if plain == for_floats:
        return plain
    return f"CASE WHEN {_is_float(value)} THEN {for_floats} ELSE {plain} END"


def _spelled(constant: Constant) -> str:
    if isinstance(constant, Decimal) and constant.is_finite():
        return f"({constant:f})"  # with an exponent it would be a DOUBLE
    return literal(constant)


def _spelled_for_floats(constant: Constant) -> str:
    """DuckDB reads 0.1 as a DECIMAL, and rounds a long one twice on its way to a float.

    Text is read directly as the column's type.
    """
    if isinstance(constant, float | Decimal) and 1e-37 < abs(float(constant)) < 1e38:
        text = _spelled(constant).strip("()")
        digits = text.lstrip("-").replace(".", "")
        if "e" in text or len(digits) > 10 or int(digits) > 2**24:
            return literal(text)
    return _spelled(constant)
