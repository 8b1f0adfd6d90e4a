"""The check that stays yellow while a table holds failing rows, or rows wait in its quarantine.

A load in the `load` scope passes its blocking checks whatever older rows do, and Dagster's
automation needs that pass. This check is where those rows stay in sight.
"""

from collections.abc import Collection

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps import quarantine
from dagster_lakechecks.model.names import TableName, quarantine_of
from dagster_lakechecks.model.result import CheckResult, counted
from dagster_lakechecks.orchestration.checks.evaluations import SNAPSHOT_KEY, sample_table
from dagster_lakechecks.orchestration.checks.naming import SHOWN_FOR_KEY
from dagster_lakechecks.orchestration.checks.sentences import code, how_to_retry, with_sample
from dagster_lakechecks.orchestration.dagster_internals import Evaluation, Target
from dagster_lakechecks.orchestration.tables import AssetTable, as_declared, plain
from dagster_lakechecks.rules.kinds._kind import MetricKind

BACKLOG_KEY = "lakechecks/backlog"
"""In the metadata of its spec: the checks that the asset shows, and another table owns."""


def backlog_spec(
    key: dg.AssetKey, table: TableName, taken: Collection[str], guests: list[str]
) -> dg.AssetCheckSpec:
    name = "no_bad_rows_left"
    while name in {other.replace(".", "_") for other in taken}:
        name += "_"
    return dg.AssetCheckSpec(
        name,
        asset=key,
        description="Passes when no bad row is left in the table, from any load, or in quarantine.",
        metadata={BACKLOG_KEY: guests, SHOWN_FOR_KEY: str(table)},
    )


def backlog(
    gate: Gate | None, table: AssetTable, spec: dg.AssetCheckSpec, target: Target | None = None
) -> Evaluation:
    """Of the lake as it stands. With no gate there is no lake yet."""
    failures, n_quarantined, waiting, snapshot = [], 0, "", None
    if gate is not None and gate.has_table(table.name):
        with gate.database.translating_errors(f"count the bad rows of {table.name}"):
            snapshot = gate.database.metadata.latest()
            failures = _failures(gate, table, plain(spec.metadata, BACKLOG_KEY), snapshot)
            n_quarantined, waiting = _quarantined(gate, table)

    sentences, queries = [], {}
    for result in failures:
        name = code(result.name)
        if result.n_fail is None:
            sentences.append(f"{name} could not run.")
        else:
            sentences.append(f"{name} has {counted(result.n_fail, 'failing row')} in the table.")
            queries[f"{result.name}: query"] = result.query
    if n_quarantined:
        aside = code(quarantine_of(table.name))
        sentences += [f"{aside} holds {counted(n_quarantined, 'row')}.", how_to_retry(table.name)]
        queries["quarantined: query"] = waiting
    sample = failures[0].sample if failures else ()
    metadata = {
        "sample": sample_table(sample) if sample else None,
        **queries,
        "n_fail": sum(result.n_fail or 0 for result in failures),
        "n_quarantined": n_quarantined,
        SNAPSHOT_KEY: snapshot,
    }
    text = " ".join(sentences) or "No bad row is left, in the table or in quarantine."
    return Evaluation(
        asset_key=spec.asset_key,
        check_name=spec.name,
        passed=not sentences,
        metadata={name: value for name, value in metadata.items() if value is not None},
        target_materialization_data=target,
        severity=dg.AssetCheckSeverity.WARN,
        description=with_sample(text, sample),
        blocking=False,
    )


def _failures(
    gate: Gate, table: AssetTable, guests: Collection[str], snapshot: int
) -> list[CheckResult]:
    """A check whose stamp shows no failing row is not run, so a clean table costs no scan."""
    names = [
        entry.name
        for entry in as_declared(gate.book(), [table.declaration])
        if (entry.owner == table.name or entry.name in guests)
        and entry.sql
        and not isinstance(entry.kind, MetricKind)
    ]
    return list(table.run_checks(gate, names, None, unless_clean_at=snapshot).failures)


def _quarantined(gate: Gate, table: AssetTable) -> tuple[int, str]:
    """The number of rows that wait, and a query for them."""
    if not gate.has_table(quarantine_of(table.name)):
        return 0, ""
    with gate.database.session() as session:
        session.begin()
        query = quarantine.waiting(session, table.name)
        return session.value(f"SELECT count(*) FROM ({query})"), query
