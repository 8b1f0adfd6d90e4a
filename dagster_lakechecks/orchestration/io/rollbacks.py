"""Showing the checks of a load that was rolled back: a rejected one, or a dry run.

The step of the checks runs only after a materialization, so the load's own step records them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import LakeChecksError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import CheckResult, Report
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.evaluations import evaluation, result_metadata
from dagster_lakechecks.orchestration.checks.naming import VIEW_KEY, dagster_names
from dagster_lakechecks.orchestration.dagster_internals import Evaluation
from dagster_lakechecks.orchestration.tables import AssetTable, Output, plain


def failure(
    gate: Gate,
    step: dg.OpExecutionContext,
    outputs: Sequence[Output],
    report: Report,
    rejection: str | None,
) -> dg.Failure:
    """Record the results, and give the error that ends the step. No `rejection` is a dry run."""
    tables = [output.table.name for output in outputs]
    # Another asset's data is as good as it was, so its checks keep their colour.
    foreign = [r for r in report.failures if r.rejects and r.table not in tables]
    causes = ", ".join(f"{r.name} of {r.table}" if r.table else r.name for r in foreign)
    what = "a dry run" if rejection is None else "a rejected load"
    context = f"This is about {what}, not the table: the lake is unchanged."
    if causes:
        context += f" The load would have broken {causes}."
    for output in outputs:
        dagster_internals.log_evaluations(step, _evaluations(gate, step, output, report, context))
    description = rejection or (
        f"The dry run of {', '.join(map(str, tables))} would have been committed. It was rolled "
        f"back, and this step stops so that nothing downstream runs. Its checks: {report}"
    )
    if causes:
        description += f"\nIt would have broken a check of another table: {causes}."
    return dg.Failure(description, _failure_metadata(report, rejection), allow_retries=False)


def _evaluations(
    gate: Gate, step: dg.OpExecutionContext, output: Output, report: Report, context: str
) -> Iterator[Evaluation]:
    table = output.table
    if table.key is None:
        return
    names = dagster_names([result.name for result in report if result.table == table.name])
    shown = {fold(name): spelled for name, spelled in names.items()}
    for spec in dagster_internals.check_specs(step, table.key):
        if view := plain(spec.metadata, VIEW_KEY):
            shown[fold(view)] = spec.name
    results = [result for result in report if fold(result.name) in shown]
    passed = [result.name for result in results if result.status == "passed"]
    for key in (output.partition_keys or ()) if table.checks_by_partition else [None]:
        live = _in_the_lake(gate, table, passed, key, report.snapshot_id)
        for result in results:
            check = dg.AssetCheckKey(table.key, shown[fold(result.name)])
            if live is None and result.ok:
                continue
            if live and (in_lake := live.get(result.name)) and in_lake.status == "failed":
                note = "This is about the table. The load passed the check, but was not committed."
                yield evaluation(check, in_lake, context=note, partition=key)
            elif result.status != "skipped":
                yield evaluation(
                    check, result, context=context, blocking=result.rejects, partition=key
                )


def _in_the_lake(
    gate: Gate, table: AssetTable, names: Sequence[str], key: str | None, snapshot: int | None
) -> Report | None:
    """A pass must not turn green what fails on the table. None where that can't be told."""
    if not names:
        return Report()
    try:
        if not gate.has_table(table.name):
            return Report()
        return table.run_checks(gate, names, key, unless_clean_at=snapshot)
    except LakeChecksError:  # the rejection itself must still be reported
        return None


def _failure_metadata(report: Report, rejection: str | None) -> dict[str, Any]:
    metadata: dict[str, Any] = {"outcome": "dry run" if rejection is None else "rejected"}
    for result in report.failures:
        metadata |= _evidence(result) if result.rejects else {}
    return metadata


def _evidence(result: CheckResult) -> dict[str, Any]:
    shown = result_metadata(result)
    wanted = ("n_fail", "sample", "failures_path", "query")
    return {f"{result.name}: {name}": shown[name] for name in wanted if name in shown}
