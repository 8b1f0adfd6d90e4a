"""Judging a count by its rule's policy and the load's options."""

from dataclasses import dataclass, replace

from dagster_lakechecks.model.options import Override
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.result import CheckResult, Scope, counted


@dataclass(frozen=True)
class Terms:
    """The terms on which one check is judged in one load."""

    scope: Scope = "table"
    override: Override | None = None
    strict: bool = False
    gates: bool = True
    """Whether the check can stop a load of the tables written."""


def judge(result: CheckResult, policy: Policy, terms: Terms) -> CheckResult:
    """Give a measured result its status, severity and action."""
    result = replace(result, severity=policy.severity, action=policy.effective_action)
    if result.status == "unsupported":
        return replace(result, action="reject")
    if result.n_fail is not None:
        result = _by_tolerance(result, policy)
    if not terms.gates:
        note = None if result.ok else f"It does not stop this load, only those of {result.table}."
        return replace(result, action="flag", note=result.note or note)
    if terms.override:
        return replace(result, action=terms.override)
    if result.action == "quarantine" and not result.ok and result.n_new != 0:
        note = "Its failing rows are not rows of the batch that quarantine could set aside."
        return replace(result, action="reject", note=result.note or note)
    # A rule whose errors are only flagged must not be stricter with its warnings.
    only_flags = (policy.severity, policy.action) == ("error", "flag")
    if terms.strict and result.action == "flag" and not only_flags:
        return replace(result, action="reject")
    return result


def _by_tolerance(result: CheckResult, policy: Policy) -> CheckResult:
    n_failing = (result.n_new if result.scope == "load" else result.n_fail) or 0
    level = policy.level(n_failing, result.n_checked or 0)
    if level == "warning":
        return replace(result, status="failed", severity="warn", action="flag")
    if level == "broken" or result.n_quarantined:
        return replace(result, status="failed")
    if n_failing:
        return replace(result, note=f"{_its(n_failing)} within its tolerance.")
    if result.n_fail:
        return replace(result, note=f"{_its(result.n_fail)} not from this load.")
    return result


def _its(n_rows: int) -> str:
    return f"Its {counted(n_rows, 'failing row')} {'is' if n_rows == 1 else 'are'}"
