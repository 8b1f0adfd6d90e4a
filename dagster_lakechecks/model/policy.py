"""What a rule's failure means."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.validation import require_choice, require_count

Severity = Literal["error", "warn"]
Action = Literal["reject", "flag", "quarantine"]
Dimension = Literal["completeness", "uniqueness", "validity", "consistency", "freshness", "volume"]

Tolerance = int | float | str
"""A count of failing rows (`10`), or their share of the rows checked (`0.01` or `"1%"`)."""


@dataclass(frozen=True)
class Policy:
    """How a check is judged and shown. The defaults are those of another client's view.

    Attributes:
        severity, action, warn_above, error_above, reason, dimension, sample: See `help(rules)`.
    """

    severity: Severity = "error"
    action: Action | None = None
    warn_above: Tolerance | None = None
    error_above: Tolerance | None = None
    reason: str | None = None
    dimension: Dimension | None = None
    sample: int | None = None

    def __post_init__(self) -> None:
        require_choice("severity", self.severity, Severity, InvalidRule)
        if self.action is not None:
            require_choice("action", self.action, Action, InvalidRule)
        if self.dimension is not None:
            require_choice("dimension", self.dimension, Dimension, InvalidRule)
        if self.sample is not None:
            require_count("sample", self.sample, InvalidRule)
        if self.reason is not None and not isinstance(self.reason, str):
            raise InvalidRule(f"reason={self.reason!r} is not valid. Give text.")
        warn, error = _parse(self.warn_above), _parse(self.error_above)
        if self.error_above is not None and type(warn) is type(error) and warn > error:
            raise InvalidRule(
                f"warn_above={self.warn_above!r} is more than error_above={self.error_above!r}, "
                "so the rule could never warn. Lower warn_above."
            )
        if self.action == "quarantine" and self.has_tolerance:
            raise InvalidRule(
                "A quarantine rule sets every failing row aside, so it takes no warn_above or "
                "error_above. Limit it with the load's max_quarantine instead."
            )

    @property
    def effective_action(self) -> Action:
        """The `action`, or else the default of the severity."""
        return self.action or ("reject" if self.severity == "error" else "flag")

    @property
    def has_tolerance(self) -> bool:
        """Whether it has `warn_above` or `error_above`."""
        return self.warn_above is not None or self.error_above is not None

    def with_severity(self, severity: Severity) -> Policy:
        """Return a copy with another severity, and its default action unless the rule quarantines.

        Args:
            severity: "error" or "warn".

        Example:
            assert rules.unique("id").policy.with_severity("warn").effective_action == "flag"
        """
        if severity == self.severity:
            return self
        action = self.action if self.action == "quarantine" else None
        return replace(self, severity=severity, action=action)

    def level(self, n_failing: int, n_rows: int) -> Literal["within", "warning", "broken"]:
        """Say where a count of failures stands against the tolerances.

        Args:
            n_failing: The count.
            n_rows: The rows checked, of which a share is taken.

        Example:
            assert rules.not_null("id", error_above="5%").policy.level(3, 100) == "warning"
        """
        limit = self.warn_above if self.error_above is None else self.error_above
        if exceeds(n_failing, n_rows, limit):
            return "broken"
        return "warning" if exceeds(n_failing, n_rows, self.warn_above) else "within"

    def to_json(self) -> dict[str, Any]:
        """Return the fields that are set, as plain data.

        Example:
            assert rules.unique("id").policy.to_json()["severity"] == "error"
        """
        return {name: value for name, value in vars(self).items() if value is not None}


def exceeds(n_failing: int, n_rows: int, tolerance: Tolerance | None) -> bool:
    limit = _parse(tolerance)
    return n_failing > (limit * n_rows if isinstance(limit, Fraction) else limit)


def _parse(tolerance: Tolerance | None) -> int | Fraction:
    """A count as an int, a share as an exact fraction: 29 of 100 must not exceed 0.29."""
    if tolerance is None:
        return 0
    if type(tolerance) is int and tolerance >= 0:
        return tolerance
    try:
        if isinstance(tolerance, float):
            share = Fraction(str(tolerance))
        elif isinstance(tolerance, str) and tolerance.endswith("%"):
            share = Fraction(tolerance[:-1].strip()) / 100
        else:
            share = Fraction(-1)
    except (ValueError, ZeroDivisionError):
        share = Fraction(-1)
    if not 0 <= share <= 1:
        raise InvalidRule(
            f"The tolerance {tolerance!r} is not valid. Give a count of rows (10), or a share "
            "(0.01 or '1%')."
        )
    return share
