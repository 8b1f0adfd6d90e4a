"""Letting one commit past named checks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import CheckResult
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import Declaration


def known(book: Rulebook, declarations: Iterable[Declaration]) -> list[str]:
    declared = (rule.name_on(each.table) for each in declarations for rule in each.rules)
    return [*(entry.name for entry in book), *declared]


def require_known(
    waive: Mapping[str, str], book: Rulebook, declarations: Iterable[Declaration]
) -> None:
    """A check that this load does not run may be waived: a run's waiver goes to all its loads."""
    names = known(book, declarations)
    for name in waive:
        if fold(name) not in map(fold, names):
            hint = did_you_mean(name, names) or " list_checks() names them."
            raise ConfigError(f"There is no check {name!r} to waive. Nothing was written.{hint}")


def applied(options: CommitOptions, result: CheckResult) -> CheckResult:
    """A waived failure is a warning, so that what depends on the load goes on."""
    if result.ok or not (reason := options.waiver_of(result.name)):
        return result
    return replace(result, severity="warn", action="flag", waiver=reason)
