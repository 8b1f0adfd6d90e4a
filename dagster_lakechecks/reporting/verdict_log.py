"""The gate's verdicts on dbt's nodes: a JSON line for each, in a file of dbt's target folder."""

import json
from pathlib import Path
from typing import Any

from dagster_lakechecks.gate.rejected.records import decode_report
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Commit, TableWrite, to_json

Verdict = Commit | ChecksFailed
_NAME = "lakechecks.jsonl"
_OF_A_WRITE = ("mode", "rows", "rows_removed", "rows_quarantined")


def add(folder: Path, node: str, verdict: Verdict, is_first: bool) -> None:
    line: dict[str, Any] = {"unique_id": node, "report": to_json(verdict.report)}
    if isinstance(verdict, Commit):
        line |= {"snapshot_id": verdict.snapshot_id, "writes": to_json(verdict.writes)}
    else:
        line |= {"rejection": [str(verdict), verdict.refusals, verdict.tables]}
        line |= {"rejection_id": verdict.rejection_id}
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _NAME).open("w" if is_first else "a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def read(folder: Path, since: float) -> list[tuple[str, Verdict]]:
    """Oldest first, each with its node's unique id. A file from before `since` is another run's."""
    path = folder / _NAME
    if not path.exists() or path.stat().st_mtime < since:
        return []
    *whole, _ = path.read_text(encoding="utf-8").split("\n")  # dbt may be writing the last
    return [(line["unique_id"], _decode(line)) for line in map(json.loads, whole)]


def _decode(line: dict[str, Any]) -> Verdict:
    report = decode_report(line["report"])
    if "rejection" in line:
        message, refusals, tables = line["rejection"]
        error = ChecksFailed(message, report, refusals, tables)
        error.rejection_id = line.get("rejection_id")
        return error
    writes = (
        TableWrite(TableName(*write["table"]), **{name: write[name] for name in _OF_A_WRITE})
        for write in line["writes"]
    )
    return Commit(line["snapshot_id"], report, True, tuple(writes))
