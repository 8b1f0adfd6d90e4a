"""Evaluating a transaction's checks, and deciding whether it may commit."""

from __future__ import annotations

import logging
import os
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.paths import local
from dagster_lakechecks.checking.evaluation import Evaluator, blank_result
from dagster_lakechecks.checking.verdict import Terms, judge
from dagster_lakechecks.gate import waivers, ways_out
from dagster_lakechecks.gate.effects import Summary
from dagster_lakechecks.gate.foresight import Foresight
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import GateOptions, WriteOptions
from dagster_lakechecks.model.result import CheckResult, Report
from dagster_lakechecks.rulebook.book import Entry, with_severities
from dagster_lakechecks.sql.quoting import literal

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate

log = logging.getLogger(__name__)

PAST_OLDER_ROWS = (
    "Older rows of the table stop this load, and will stop the next. Correct or delete them with "
    "tx.sql in lake.transaction(), or load with scope='load', so that only the load's own rows "
    "count. To commit one load anyway, use action='flag'."
)


def checks_to_run(summary: Summary) -> list[Entry]:
    unbound = {fold(entry.name) for entry, _ in summary.unbound}
    return [
        entry
        for entry in summary.checks
        if fold(entry.name) not in unbound
        and (fold(entry.name) in summary.edited or _concerns_load(summary, entry))
    ]


def decide(
    session: Session, summary: Summary, gate: Gate, evaluator: Evaluator, started: float
) -> Report:
    """The report of a transaction that may commit. Raises `ChecksFailed` for one that may not."""
    options = gate.options
    evaluator.expect(entries := with_severities(checks_to_run(summary), options.severities))
    results = [
        evaluator.result(entry, _terms(summary, entry, options), summary.set_aside(entry.name))
        for entry in entries
    ]
    results += [_of_unbound(summary, entry, why, options) for entry, why in summary.unbound]
    entries += with_severities((entry for entry, _ in summary.unbound), options.severities)
    foresight = Foresight(session, summary.book, evaluator, gate.caller)
    foreseen = filter(None, map(foresight.applied, entries, results))
    results = [waivers.applied(summary.options, result) for result in foreseen]
    if summary.writes:
        results = [replace(r, n_loaded=summary.rows_offered(r.table)) for r in results]
    if summary.refusals:
        results = [replace(r, action="reject") if r.n_quarantined else r for r in results]
    report = Report(tuple(results), summary.base, summary.seconds + time.perf_counter() - started)
    refusals = summary.refusals + _unvalidated(summary, report, options)
    if not refusals and not any(result.rejects for result in report):
        return report
    if options.keep_failures is not None:
        report = _keep_failures(session, report, evaluator.failing_rows, options.keep_failures)
    tables = [str(write.table) for write in summary.writes]
    raise rejection(tables, report, refusals, ways_out.of(summary, report, options))


def rejection(
    tables: list[str], report: Report, refusals: list[str], advice: Iterable[str] = ()
) -> ChecksFailed:
    # A rejected load stores no view, so a query to paste must stand without one.
    report = replace(report, results=tuple(replace(r, query=r.sql) for r in report))
    tables = list(dict.fromkeys(tables))
    what = f"The load of {', '.join(tables)}" if tables else "The transaction"
    lines, failures = causes(what, report, refusals), report.failures
    if any(map(is_stopped_by_older_rows, failures)):
        lines.append(PAST_OLDER_ROWS)
    if any(r.n_new or not is_stopped_by_older_rows(r) for r in failures if r.rejects or refusals):
        lines.append(
            "Correct the data or the rule, or load with action='flag' to commit and record it."
        )
    return ChecksFailed("\n".join([*lines, *advice]), report, refusals, tables)


def causes(what: str, report: Report, refusals: Iterable[str]) -> list[str]:
    return [
        f"{what} was rejected, and the lake is unchanged.",
        *(f"- {refusal}" for refusal in refusals),
        *(
            f"- {result}{'' if result.rejects else ' (this alone would not reject)'}"
            for result in sorted(report.failures, key=lambda result: not result.rejects)
        ),
    ]


def is_stopped_by_older_rows(result: CheckResult) -> bool:
    """Whether rows that the load did not bring have a part in its rejection."""
    in_load = result.n_loaded is not None
    return result.rejects and in_load and result.scope == "table" and bool(result.n_older)


def requirements(summary: Summary, options: GateOptions) -> dict[str, Any]:
    """What was demanded of the load, for its stamp."""
    each = [option for listed in summary.loaded.values() for option in listed]
    required = {
        "checks": options.require_checks or any(option.require_checks for option in each),
        "strict": options.strict or any(option.strict for option in each),
        "metadata": [] if summary.options.is_housekeeping else list(options.require_metadata),
    }
    return {name: value for name, value in required.items() if value}


def _concerns_load(summary: Summary, entry: Entry) -> bool:
    """A view with unknown inputs runs on every load, but not on a mere change of rules."""
    is_loaded = bool(summary.loaded) and entry.concerns(summary.changes)
    return is_loaded or entry.name in summary.redefined_checks or bool(_of_gone(summary, entry))


def _of_gone(summary: Summary, entry: Entry) -> list[WriteOptions]:
    """The options of the writes to a check's table, if the table was then dropped or renamed."""
    if entry.owner in summary.book.namespace.tables:
        return []
    return [w.options for w in summary.log if w.table == entry.owner and w.write]


def _terms(summary: Summary, entry: Entry, options: GateOptions) -> Terms:
    if not _concerns_load(summary, entry):
        return Terms(override="flag")  # a new rule on data that is in the lake already
    tables = [table for table in summary.loaded if entry.concerns({table})]
    each = [option for table in tables for option in summary.loaded[table]]
    each += (of_gone := _of_gone(summary, entry))
    is_redefined = entry.name in summary.redefined_checks
    if is_redefined or not each:
        each.append(replace(summary.sql_options(entry.owner), scope="table"))
    gated = summary.book.gated_by(entry)
    # Where the writes of one transaction differ, the strictest terms hold.
    overrides = {option.action or summary.options.action for option in each}
    if summary.options.waiver_of(entry.name):
        overrides = {"flag"}
    return Terms(
        scope="load" if all(option.effective_scope == "load" for option in each) else "table",
        override="reject" if "reject" in overrides else "flag" if overrides == {"flag"} else None,
        strict=options.strict or any(option.strict for option in each),
        gates=is_redefined
        or bool(of_gone)
        or gated is None
        or not gated.isdisjoint(summary.loaded),
    )


def _of_unbound(summary: Summary, entry: Entry, why: str, options: GateOptions) -> CheckResult:
    (entry,) = with_severities([entry], options.severities)
    result = replace(blank_result(entry), status="errored", note=why)
    result = judge(result, entry.record.policy, _terms(summary, entry, options))
    # A table may yet come, but a rule that does not fit its tables is a mistake at any severity.
    # And while the old version stays in the lake, nothing may pass that it has not judged.
    excused = entry.reading.missing and fold(entry.name) not in summary.book.entries
    return result if excused else replace(result, action="reject")


def _unvalidated(summary: Summary, report: Report, options: GateOptions) -> list[str]:
    applied = {r.name for r in report if r.status in ("passed", "failed")}
    entries = [entry for entry in summary.checks if entry.name in applied]
    refusals = []
    for table, each in summary.loaded.items():
        if table not in summary.book.namespace.tables:
            continue  # it was dropped
        required = options.require_checks or any(option.require_checks for option in each)
        if required and not any(table == e.owner or table in e.reading.tables for e in entries):
            refusals.append(f"No check applied to {table}, and require_checks is set. Add a rule.")
    return refusals


def _keep_failures(
    session: Session, report: Report, selects: Mapping[str, str], location: str | os.PathLike[str]
) -> Report:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    folder = f"{os.fspath(location).rstrip('/')}/{now}-{uuid.uuid4().hex[:8]}"
    paths = {}
    try:
        if (on_disk := local(folder)) and selects:
            folder = str(on_disk.resolve())
            Path(folder).mkdir(parents=True)
        for name, select in selects.items():
            path = f"{folder}/{quote(name, safe='')}.parquet"
            session.execute(f"COPY ({select}) TO {literal(path)} (FORMAT parquet)")
            paths[name] = path
    except (duckdb.Error, OSError) as error:  # the rejection itself must still be reported
        log.warning("The failing rows were not kept: %s", session.database.explain(error))
    return replace(
        report, results=tuple(replace(r, failures_path=paths.get(r.name)) for r in report)
    )
