"""What a rejection advises, beyond correcting the data."""

from collections.abc import Iterator

from dagster_lakechecks.gate.effects import Summary
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.result import Report
from dagster_lakechecks.rules.kinds._kind import RowKind


def of(summary: Summary, report: Report, options: GateOptions) -> Iterator[str]:
    stopping = [result.name for result in report if result.rejects]
    for entry in summary.checks:
        owner, kind = entry.owner, entry.kind
        is_others = owner in summary.book.namespace.tables and owner not in summary.loaded
        if entry.name not in stopping or not is_others or not summary.loaded:
            continue
        guards = isinstance(kind, RowKind) and kind.parent in summary.loaded
        yield (
            f"{entry.name} is a rule of {owner}. Load {owner} first, or both tables in one commit "
            "(lake.transaction(), or write_assets in Dagster)"
            f"{', or declare the rule with guard_parent=False' * guards}. To remove it, delete "
            f"it from its asset, or if it has no asset use drop_checks({entry.name!r})."
        )
    # In a Dagster run, the advice names the run's tags instead.
    if stopping and options.allow_waivers and summary.options.dagster is None:
        yield f"To let this one load pass a check, give waive={{{stopping[0]!r}: 'the reason'}}."
