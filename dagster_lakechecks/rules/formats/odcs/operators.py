"""The `mustBe…` operators of a quality rule, in SQL and as bounds."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.sql.quoting import literal

OPERATORS = {
    "mustBe": ("=",),
    "mustNotBe": ("!=",),
    "mustBeGreaterThan": (">",),
    "mustBeGreaterOrEqualTo": (">=",),
    "mustBeLessThan": ("<",),
    "mustBeLessOrEqualTo": ("<=",),
    "mustBeBetween": (">", "<"),  # the standard leaves both bounds out
    "mustNotBeBetween": ("<=", ">="),
}


@dataclass(frozen=True)
class Demand:
    """Each of the `terms` holds, and one of `either` if there are any."""

    terms: tuple[tuple[str, float], ...]
    either: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, fields: Fields) -> Self:
        terms, either = [], []
        for name, signs in OPERATORS.items():
            if (given := fields.get(name)) is None:
                continue
            numbers = [_number(name, each) for each in (given if signs[1:] else [given])]
            if signs[1:] and numbers[0] >= numbers[1]:
                raise InvalidRule(f"{name} needs two numbers, the smaller one first.")
            pairs = list(zip(signs, numbers, strict=True))
            terms += [] if name == "mustNotBeBetween" else pairs
            either += pairs if name == "mustNotBeBetween" else []
        if not (terms or either):
            raise InvalidRule("It has no operator, such as mustBe: 0.")
        return cls(tuple(terms), tuple(either))

    def sql(self, value: str) -> str:
        def spelled(terms: tuple[tuple[str, float], ...]) -> list[str]:
            return [f"{value} {sign} {literal(number)}" for sign, number in terms]

        either = [f"({' OR '.join(spelled(self.either))})"] if self.either else []
        return " AND ".join([*spelled(self.terms), *either])

    def counts(self) -> tuple[int | None, int | None] | None:
        """The least and the most of a count that meet it, if all between them do."""
        lows = [math.floor(n) + 1 if s == ">" else math.ceil(n) for s, n in self._ends(">")]
        highs = [math.ceil(n) - 1 if s == "<" else math.floor(n) for s, n in self._ends("<")]
        low, high = max(lows, default=None), min(highs, default=None)
        if not self._is_range or (high is not None and high < max(low or 0, 0)):
            return None
        return low and max(low, 0), high

    def shares(self) -> dict[str, Any] | None:
        """Percents as the `min`, `max` and `inclusive` of a rule, if one can say them."""
        lows, highs = self._ends(">"), self._ends("<")
        inclusive = {"=" in sign for sign, _ in self.terms}
        is_percent = all(0 <= number <= 100 for _, number in self.terms)
        if not (self._is_range and is_percent) or max(map(len, (lows, highs, inclusive))) > 1:
            return None
        ends = {"min": lows, "max": highs}
        bounds = {end: _share(given[0][1]) for end, given in ends.items() if given}
        return {**bounds, "inclusive": inclusive.pop()}

    def tolerance(self, in_percent: bool = False) -> int | str | None:
        """The failing rows that it allows, if it sets only a most."""
        if not in_percent:
            low, high = self.counts() or (None, None)
            return None if low else high
        shares = self.shares() or {}
        if shares.get("min") or not shares.get("inclusive") or "max" not in shares:
            return None
        return f"{self._ends('<')[0][1]}%" if shares["max"] else 0

    @property
    def _is_range(self) -> bool:
        return not self.either and all(sign != "!=" for sign, _ in self.terms)

    def _ends(self, side: str) -> list[tuple[str, float]]:
        return [term for term in self.terms if term[0] in (side, f"{side}=", "=")]


def _number(operator: str, value: Any) -> float:
    """True and false too, which a query may give."""
    if not isinstance(value, int | float) or not abs(value) < math.inf:
        raise InvalidRule(f"{operator}: {value!r} is not a number.")
    return int(value) if value == int(value) else value


def _share(percent: float) -> float:
    share = Decimal(str(percent)) / 100
    return int(share) if share == int(share) else float(share)
