"""How dbt gets from a test's rows to pass, warn or fail, as the options of rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.policy import Severity
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.dbt.counterparts import COUNT, OwnKind
from dagster_lakechecks.rules.kinds.consistency import query

CONFIGS = ("severity", "warn_if", "error_if", "fail_calc", "limit")
WARNING = "__warn"
"""It ends the name of a test's second rule."""


@dataclass(frozen=True)
class Thresholds:
    warn_if: str
    error_if: str | None
    """None where the severity is warn."""
    fail_calc: str
    limit: int | None

    @classmethod
    def of(cls, config: Mapping[str, Any], fail_calc: str) -> Self:
        given = {key: config[key] for key in CONFIGS if config.get(key) is not None}
        severity, limit = str(given.get("severity", "error")).lower(), given.get("limit")
        if severity not in ("error", "warn"):
            raise InvalidRule(f"Its severity is {given['severity']!r}, and must be error or warn.")
        if limit is not None and not str(limit).isdecimal():
            raise InvalidRule(f"Its limit is {limit!r}, and must be a whole number.")
        return cls(
            str(given.get("warn_if", "!= 0")),
            str(given.get("error_if", "!= 0")) if severity == "error" else None,
            str(given.get("fail_calc", fail_calc)),
            None if limit is None else int(limit),
        )

    def calculates(self, fail_calc: str) -> bool:
        return "".join(self.fail_calc.lower().split()) == "".join(fail_calc.split())

    def on_own_kind(self, own: OwnKind, fail_calc: str, **options: Any) -> list[Rule]:
        """Nothing if its verdict could differ from dbt's. `fail_calc` is the test's default."""
        policy = self._policy() if self.calculates(fail_calc) else None
        if policy is None or not (own.counts_alike or policy.keys() == {"severity"}):
            return []
        return [own.make(**policy, **options)]

    def on_rows(self, select: str, name: str, **options: Any) -> list[Rule]:
        if self.calculates(COUNT) and (policy := self._policy()):
            return [query(name, select, **policy, **options)]
        limit = "" if self.limit is None else f" LIMIT {self.limit}"
        rows = f"(SELECT * FROM ({select}\n) AS found{limit}) AS dbt_internal_test"

        def rule(name: str, condition: str, severity: Severity) -> Rule:
            shown = f"{self.fail_calc}\n AS failures, {self.fail_calc} {condition}\n AS is_met"
            sql = f"SELECT failures FROM (SELECT {shown} FROM {rows}) AS judged WHERE is_met"
            return query(name, sql, severity=severity, **options)

        if self.error_if is None:
            return [rule(name, self.warn_if, "warn")]
        error = rule(name, self.error_if, "error")
        if self.warn_if.split() == self.error_if.split():
            return [error]
        return [error, rule(name + WARNING, self.warn_if, "warn")]

    def _policy(self) -> dict[str, Any] | None:
        """None unless each condition says "more than so many", and the limit lets that be seen."""
        warn = _allowed(self.warn_if)
        error = warn if self.error_if is None else _allowed(self.error_if)
        if warn is None or error is None or (self.limit is not None and self.limit <= error):
            return None
        if self.error_if is None:
            return {"severity": "warn", **({"warn_above": warn} if warn else {})}
        tolerances = {"warn_above": min(warn, error), "error_above": error} if error else {}
        return {"severity": "error", **tolerances}


def _allowed(condition: str) -> int | None:
    """The greatest count that does not meet the condition, if all greater ones do."""
    text = condition.strip()
    number = text.lstrip("!<>=").strip()
    operator = text.removesuffix(number).strip()
    if not (number.isascii() and number.isdecimal()):
        return None
    if operator == ">" or (operator in ("!=", "<>") and int(number) == 0):
        return int(number)
    return int(number) - 1 if operator == ">=" and int(number) else None
