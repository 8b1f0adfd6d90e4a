"""Evaluating an attempt's checks, and deciding whether it may commit."""

from __future__ import annotations

import logging
import os
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.evaluation import Evaluator, Setbacks, blank_result
from dagster_lakechecks.checking.verdict import Terms, judge
from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import GateOptions, WriteOptions
from dagster_lakechecks.model.result import CheckResult, Report
from dagster_lakechecks.rulebook.book import Entry, with_severities
from dagster_lakechecks.sql.quoting import literal

log = logging.getLogger(__name__)


def checks_to_run(attempt: Attempt) -> list[Entry]:
    unbound = {fold(entry.name) for entry, _ in attempt.unbound}
    return [
        entry
        for entry in attempt.book
        if fold(entry.name) not in unbound
        and (
            attempt.why_everything
            or fold(entry.name) in attempt.edited
            or _concerns_load(attempt, entry)
        )
    ]


def decide(attempt: Attempt, load: Load, options: GateOptions, setbacks: Setbacks) -> Report:
    """The report of an attempt that may commit. Raises `ChecksFailed` for one that may not."""
    started = time.perf_counter()
    evaluator = Evaluator(attempt.session, attempt.book.namespace, load, options, setbacks)
    results = [
        evaluator.result(entry, _terms(attempt, entry, options), attempt.set_aside)
        for entry in with_severities(checks_to_run(attempt), options.severities)
    ]
    results += [_of_unbound(attempt, entry, why, options) for entry, why in attempt.unbound]
    if attempt.refusals:
        results = [replace(r, action="reject") if r.n_quarantined else r for r in results]
    report = Report(tuple(results), attempt.base, attempt.seconds + time.perf_counter() - started)
    refusals = attempt.refusals + _unvalidated(attempt, report, options)
    if not refusals and not any(result.rejects for result in report):
        return report
    if options.keep_failures is not None:
        report = _keep_failures(
            attempt.session, report, evaluator.failing_rows, options.keep_failures
        )
    raise rejection([str(write.table) for write in attempt.writes], report, refusals)


def rejection(tables: list[str], report: Report, refusals: list[str]) -> ChecksFailed:
    # A rejected load stores no view, so a query to paste must stand without one.
    report = replace(report, results=tuple(replace(r, query=r.sql) for r in report))
    what = f"The load of {', '.join(dict.fromkeys(tables))}" if tables else "The transaction"
    failures = sorted(report.failures, key=lambda result: not result.rejects)
    lines = [
        f"{what} was rejected, and the lake is unchanged.",
        *(f"- {refusal}" for refusal in refusals),
        *(
            f"- {result}{'' if result.rejects else ' (this alone would not reject)'}"
            for result in failures
        ),
    ]
    if failures:
        lines.append(
            "Correct the data or the rule, or load with action='flag' to commit and record it."
        )
    return ChecksFailed("\n".join(lines), report)


def requirements(attempt: Attempt, options: GateOptions) -> dict[str, Any]:
    """What was demanded of the load, for its stamp."""
    each = [option for listed in attempt.write_options.values() for option in listed]
    required = {
        "checks": options.require_checks or any(option.require_checks for option in each),
        "strict": options.strict or any(option.strict for option in each),
        "metadata": list(options.require_metadata),
    }
    return {name: value for name, value in required.items() if value}


def _concerns_load(attempt: Attempt, entry: Entry) -> bool:
    """A view whose inputs can't be told runs on every load, but a change of rules is no load."""
    return bool(attempt.loaded) and entry.concerns(attempt.written)


def _terms(attempt: Attempt, entry: Entry, options: GateOptions) -> Terms:
    if not attempt.why_everything and not _concerns_load(attempt, entry):
        return Terms(override="flag")  # a new rule on data that is in the lake already
    tables = [table for table in attempt.loaded if entry.concerns({table})]
    by_sql = any(write.mode == "sql" and write.table in tables for write in attempt.writes)
    each = [option for table in tables for option in attempt.write_options.get(table, ())]
    if by_sql or attempt.why_everything or not each:
        each.append(WriteOptions())
    # Where the writes of one transaction differ, the sternest terms hold.
    overrides = {option.action or attempt.options.action for option in each}
    return Terms(
        scope="load" if all(option.effective_scope == "load" for option in each) else "table",
        override="reject" if "reject" in overrides else "flag" if overrides == {"flag"} else None,
        strict=options.strict or any(option.strict for option in each),
        gates=bool(attempt.why_everything) or entry.gates(attempt.loaded),
    )


def _of_unbound(attempt: Attempt, entry: Entry, why: str, options: GateOptions) -> CheckResult:
    (entry,) = with_severities([entry], options.severities)
    result = replace(blank_result(entry), status="errored", note=why)
    result = judge(result, entry.record.policy, _terms(attempt, entry, options))
    # A table may yet come, but a rule that does not fit its tables is a mistake at any severity.
    # And while the old version stays in the lake, nothing may pass that it has not judged.
    excused = entry.reading.missing and fold(entry.name) not in attempt.book.entries
    return result if excused else replace(result, action="reject")


def _unvalidated(attempt: Attempt, report: Report, options: GateOptions) -> list[str]:
    applied = [r.name for r in report if r.status in ("passed", "failed")]
    entries = [attempt.book[name] for name in applied]
    refusals = []
    for table in attempt.loaded:
        if table not in attempt.book.namespace.tables:
            continue  # it was dropped
        each = attempt.write_options.get(table, ())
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
        if "://" not in folder and selects:
            folder = str(Path(folder).expanduser().resolve())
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
