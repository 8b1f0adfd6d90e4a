"""A check's result as Dagster shows it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from dagster_lakechecks.gate.steps import quarantine
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Cell, CheckResult, to_json
from dagster_lakechecks.orchestration.checks.sentences import Occasion, describe
from dagster_lakechecks.orchestration.dagster_internals import Evaluation, Target
from dagster_lakechecks.orchestration.tables import folded, unfolded
from dagster_lakechecks.sql.quoting import literal

SNAPSHOT_KEY = "snapshot_id"
RESULTS_KEY = "lakechecks/results"
"""In a materialization's metadata: the gate's results, which the step of the checks then shows."""
COMMITS_KEY = "gated_commits"
"""There too: how many commits the asset's body has made."""

_BLANK = to_json(CheckResult("", "passed"))


def evaluation(
    key: dg.AssetCheckKey,
    result: CheckResult,
    occasion: Occasion,
    *,
    blocking: bool = False,
    partition: str | None = None,
    target: Target | None = None,
) -> Evaluation:
    """`partition` is the one under which Dagster files it, where the check is partitioned."""
    grave = result.severity == "error" or result.rejects
    return Evaluation(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=result.ok,
        metadata=result_metadata(result, occasion),
        target_materialization_data=target,
        severity=dg.AssetCheckSeverity.ERROR if grave else dg.AssetCheckSeverity.WARN,
        description=describe(result, occasion),
        blocking=blocking,
        partition=partition,
    )


def result_metadata(result: CheckResult, occasion: Occasion) -> dict[str, Any]:
    is_load = occasion.load is not None
    entries = {
        "sample": sample_table(result.sample) if result.sample else None,
        "query": _query(result, occasion),
        "failures_path": _link(result.failures_path) if result.failures_path else None,
        "value": None if result.value is None else float(result.value),
        "n_fail": result.n_fail,
        "n_new": result.n_new if result.scope == "load" or result.n_fail else None,
        "n_older": result.n_older if is_load and result.n_fail else None,
        "n_quarantined": result.n_quarantined or None,
        "n_checked": result.n_checked,
        "status": result.status,
        "action": None if result.ok else result.action,
        "waiver": result.waiver,
        "scope": result.scope,
        "method": None if result.n_fail is None else result.method,
        "why_full": None if result.n_fail is None else result.why_full,
        "sql": result.sql,
        SNAPSHOT_KEY: occasion.snapshot_id,
    }
    return {name: value for name, value in entries.items() if value is not None}


def evidence(results: Iterable[CheckResult], occasion: Occasion) -> dict[str, Any]:
    """For the error of a step: the rows of checks that may have no place of their own."""
    return {
        f"{result.name}: {name}": value
        for result in results
        for name, value in result_metadata(result, occasion).items()
        if name in ("sample", "query", "failures_path", "n_fail")
    }


def encode_results(results: Iterable[CheckResult]) -> list[dict[str, Any]]:
    encoded = list(map(_encode, results))
    return [*encoded[:-1], *map(folded, encoded[-1:])]


def decode_results(encoded: Iterable[Mapping[str, Any]]) -> list[CheckResult]:
    return [_decode(**unfolded(entry)) for entry in encoded]


def _encode(result: CheckResult) -> dict[str, Any]:
    """Short, since each materialization holds a copy."""
    query = result.query if result.n_fail else None
    fields = to_json(replace(result, fingerprint=None, label=None, query=query))
    own = {n: value for n, value in fields.items() if n == "status" or value != _BLANK[n]}
    # Dagster stores JSON with its keys sorted.
    return own | ({"columns": list(result.sample[0])} if result.sample else {})


def _decode(columns: Sequence[str] = (), **fields: Any) -> CheckResult:
    result = CheckResult(**fields)
    sample = tuple({name: row[name] for name in columns or row} for row in result.sample)
    return replace(result, sample=sample, table=result.table and TableName.parse(result.table))


def _query(result: CheckResult, occasion: Occasion) -> str | None:
    """Only one that returns the rows that the result is about."""
    if result.failures_path:
        return f"SELECT * FROM read_parquet({literal(result.failures_path)})"
    if result.n_quarantined and result.table and not occasion.rolled_back:
        return quarantine.rows_of(result.table, result.name, occasion.run_id)
    in_lake = not occasion.rolled_back or (result.n_new == 0 and not result.n_quarantined)
    return result.query if result.n_fail and in_lake else None


def sample_table(rows: Sequence[Mapping[str, Cell]]) -> dg.MetadataValue[Any]:
    records = [dg.TableRecord({name: _cell(cell) for name, cell in row.items()}) for row in rows]
    columns = []
    for name in rows[0]:
        cells = (record.data[name] for record in records)
        kind = next((type(cell).__name__ for cell in cells if cell is not None), "str")
        columns.append(dg.TableColumn(name, "string" if kind == "str" else kind))
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def _cell(cell: Cell) -> Cell:
    """NaN breaks the page, and a browser rounds a long integer."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return str(cell)
    return str(cell) if isinstance(cell, int) and abs(cell) > 2**53 else cell


def _link(path: str) -> dg.MetadataValue[Any]:
    return dg.MetadataValue.url(path) if "://" in path else dg.MetadataValue.path(path)
