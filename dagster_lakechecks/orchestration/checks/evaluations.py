"""A check's result as Dagster shows it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Cell, CheckResult, to_json
from dagster_lakechecks.orchestration.dagster_internals import Evaluation, Target
from dagster_lakechecks.sql.quoting import literal

SNAPSHOT_KEY = "snapshot_id"
RESULTS_KEY = "lakechecks/results"
"""In a materialization's metadata: the gate's results, which the step of the checks then shows."""

_BLANK = to_json(CheckResult("", "passed"))


def evaluation(
    key: dg.AssetCheckKey,
    result: CheckResult,
    *,
    context: str = "",
    blocking: bool = False,
    partition: str | None = None,
    target: Target | None = None,
    snapshot_id: int | None = None,
) -> Evaluation:
    """`context` says what data was judged, where that is not simply the table."""
    grave = result.severity == "error" or result.rejects
    metadata = result_metadata(result)
    if snapshot_id is not None:
        metadata[SNAPSHOT_KEY] = snapshot_id
    return Evaluation(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=result.ok,
        metadata=metadata,
        target_materialization_data=target,
        severity=dg.AssetCheckSeverity.ERROR if grave else dg.AssetCheckSeverity.WARN,
        description=f"{_summary(result)} {context}".strip(),
        blocking=blocking,
        partition=partition,
    )


def result_metadata(result: CheckResult) -> dict[str, Any]:
    entries = {
        "status": result.status,
        "n_fail": result.n_fail,
        "n_new": result.n_new if result.scope == "load" or result.n_fail else None,
        "n_quarantined": result.n_quarantined or None,
        "n_checked": result.n_checked,
        "value": None if result.value is None else float(result.value),
        "sample": _table(result.sample) if result.sample else None,
        "failures_path": _link(result.failures_path) if result.failures_path else None,
        "sql": result.sql,
        "query": _query(result),
        "action": None if result.ok else result.action,
        "scope": result.scope,
        "method": None if result.n_fail is None else result.method,
        "why_full": None if result.n_fail is None else result.why_full,
    }
    return {name: value for name, value in entries.items() if value is not None}


def _query(result: CheckResult) -> str | None:
    """A rejected load's rows are not in the lake, so where they were kept, it reads that file."""
    if result.failures_path:
        return f"SELECT * FROM read_parquet({literal(result.failures_path)})"
    return None if result.ok else result.query


def encode_results(results: Iterable[CheckResult]) -> list[dict[str, Any]]:
    """Short, since each materialization holds a copy."""
    trimmed = (replace(r, query=None) if r.ok else r for r in results)
    return [
        {
            name: value
            for name, value in to_json(replace(result, fingerprint=None, label=None)).items()
            if name == "status" or value != _BLANK[name]
        }
        for result in trimmed
    ]


def decode_results(encoded: Iterable[Mapping[str, Any]]) -> list[CheckResult]:
    results = (CheckResult(**entry) for entry in encoded)
    return [replace(r, table=r.table and TableName.parse(r.table)) for r in results]


def _summary(result: CheckResult) -> str:
    if result.status != "failed":
        lead = {"passed": "Passed.", "skipped": "Skipped."}.get(result.status, "Could not run.")
        return f"{lead} {result.note or ''}".strip()
    count = result.n_new if result.scope == "load" else result.n_fail
    parts = []
    if result.n_quarantined:
        parts.append(f"{result.n_quarantined:,} quarantined")
    if result.value is not None:
        parts.append(f"measured {result.value:g}")
    elif count:
        rows = f"{count:,} failing row{'' if count == 1 else 's'}"
        parts.append(rows + (f" in {result.n_checked:,} checked" if result.n_checked else ""))
    return f"Failed{': ' if parts else ''}{', '.join(parts)}. {result.note or ''}".strip()


def _table(rows: Sequence[Mapping[str, Cell]]) -> dg.MetadataValue[Any]:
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
