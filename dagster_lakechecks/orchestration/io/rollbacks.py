"""Showing the checks of a load that was rolled back: a rejected one, or a dry run.

The step of the checks runs only after a materialization, so the load's own step records them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ChecksFailed, LakeChecksError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import CheckResult, Report, counted
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.backlog import BACKLOG_KEY, backlog
from dagster_lakechecks.orchestration.checks.evaluations import evaluation, evidence
from dagster_lakechecks.orchestration.checks.naming import (
    VIEW_KEY,
    dagster_names,
    is_dbt_test,
    name_in_lake,
)
from dagster_lakechecks.orchestration.checks.sentences import Occasion, escaped
from dagster_lakechecks.orchestration.dagster_internals import Evaluation
from dagster_lakechecks.orchestration.io import renames, waiving
from dagster_lakechecks.orchestration.io.summaries import ALERT_KEY, SUMMARY_KEY, of_rejection
from dagster_lakechecks.orchestration.tables import AssetTable, Output


def failure(
    gate: Gate,
    step: dg.OpExecutionContext,
    outputs: Sequence[Output],
    report: Report,
    rejection: ChecksFailed | None,
) -> dg.Failure:
    """Record the results, and give the error that ends the step. No `rejection` is a dry run."""
    tables = [output.table.name for output in outputs]
    # Another asset's data is as good as it was, so its checks' results in Dagster do not change.
    foreign = [r for r in report.failures if r.rejects and r.table not in tables]
    causes = ", ".join(f"{r.name} of {r.table}" if r.table else r.name for r in foreign)
    kept = rejection.rejection_id if rejection else None
    occasion = Occasion(
        "dry run" if rejection is None else "rejected load",
        remark=f"The load would have broken {escaped(causes)}." if causes else "",
        rejection_id=kept,
    )
    for output in outputs:
        own = replace(occasion, partitions=output.partition_keys or ())
        dagster_internals.log_evaluations(step, _evaluations(gate, step, output, report, own))

    if rejection is None:
        description = (
            f"The dry run of {', '.join(map(str, tables))} would have been committed. It was "
            "rolled back, and this step stops so that nothing downstream runs. "
            f"Its checks: {report}"
        )
        return dg.Failure(description, {"outcome": "dry run"}, allow_retries=False)
    summary = of_rejection(outputs, rejection)
    summary += f"\nKept as the rejection {kept}." if kept else ""
    dagster_internals.log_metadata(step, "A load was rejected.", {ALERT_KEY: summary})
    stopping = [result for result in report.failures if result.rejects]
    older = [result for result in stopping if result.n_new == 0]
    lives = (_in_the_lake(gate, o.table, older, None, report.snapshot_id) for o in outputs)
    live = Report(tuple(result for found in lives for result in found or ()))
    metadata = {
        SUMMARY_KEY: summary,
        **evidence((_offering(result, live.get(result.name)) for result in stopping), occasion),
        "outcome": "rejected",
        **({"rejection_id": kept} if kept else {}),
    }
    also = f"\nIt would have broken a check of another table: {causes}." if causes else ""
    also += "".join(renames.of_absent_assets(gate, step, [result.name for result in stopping]))
    if stopping and gate.options.allow_waivers:
        also += f"\n{waiving.advice([r.name for r in report if r.rejects or r.waiver])}"
    return dg.Failure(f"{rejection}{also}", metadata, allow_retries=False)


def _evaluations(
    gate: Gate, step: dg.OpExecutionContext, output: Output, report: Report, occasion: Occasion
) -> Iterator[Evaluation]:
    table = output.table
    if table.key is None:
        return
    names = dagster_names([result.name for result in report if result.table == table.name])
    shown = {fold(name): spelled for name, spelled in names.items()}
    for spec in dagster_internals.check_specs(step, table.key):
        if VIEW_KEY in spec.metadata or is_dbt_test(spec):
            shown[fold(name_in_lake(spec, table.name))] = spec.name
        elif BACKLOG_KEY in spec.metadata:
            with suppress(LakeChecksError):  # the rejection itself must still be reported
                yield backlog(gate, table, spec)

    results = [r for r in report if fold(r.name) in shown and r.status != "skipped"]
    for key in (output.partition_keys or ()) if table.checks_by_partition else [None]:
        live = _in_the_lake(gate, table, results, key, report.snapshot_id)
        for result in results:
            check = dg.AssetCheckKey(table.key, shown[fold(result.name)])
            in_lake = live.get(result.name) if live else None
            offered = _offering(result, in_lake)
            if not result.ok:
                told = occasion if live is None else _with_table_alone(occasion, result, in_lake)
                yield evaluation(check, offered, told, blocking=result.rejects, partition=key)
            elif in_lake and in_lake.status == "failed":
                remark = f"This is about the table, not about the {occasion.load}, which passed."
                standing = Occasion(None, [key] if key else (), remark=remark)
                yield evaluation(check, in_lake, standing, partition=key)
            elif live is not None:
                yield evaluation(check, offered, occasion, partition=key)


def _offering(result: CheckResult, in_lake: CheckResult | None) -> CheckResult:
    """Keep a query only where it finds rows in the table as it is after the rollback."""
    return replace(result, query=in_lake.query if in_lake and in_lake.n_fail else None)


def _with_table_alone(
    occasion: Occasion, result: CheckResult, in_lake: CheckResult | None
) -> Occasion:
    """Where the gate can't tell whose failures they are, the table as it stands does."""
    n_alone = in_lake.n_fail if in_lake else 0
    if not result.n_fail or n_alone is None:
        return occasion
    # A key that was repeated already counts as the load's, once the load repeats it again.
    if result.n_older is not None and (result.scope == "load" or n_alone <= result.n_older):
        return occasion
    found = "passes"
    if in_lake and in_lake.n_fail:
        found = f"has {counted(in_lake.n_fail, 'failing row')}"
        found = found if in_lake.value is None else f"fails too, at {in_lake.value:g}"
    remark = f"Without this load the table {found}. {occasion.remark}"
    return replace(occasion, remark=remark.strip())


def _in_the_lake(
    gate: Gate,
    table: AssetTable,
    results: Sequence[CheckResult],
    key: str | None,
    snapshot: int | None,
) -> Report | None:
    """The table as it stands, but for the checks that it is known to pass. None on an error.

    A pass must not turn green what fails there, and a query must find its rows there.
    """
    names = [r.name for r in results if r.status == "passed" or r.n_fail]
    try:
        if not names or not gate.namespace().lookup(table.name):
            return Report()
        return table.run_checks(gate, names, key, unless_clean_at=snapshot)
    except LakeChecksError:  # the rejection itself must still be reported
        return None
