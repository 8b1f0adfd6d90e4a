"""The loads that the gate has stopped, as far as `keep_rejected` holds them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import list_tables
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.rejected import records
from dagster_lakechecks.gate.rejected.folder import Folder, time_of
from dagster_lakechecks.gate.steps.load_ids import LOADS_TABLE
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.rejection import KeptBatch, Rejection

LOAD_ID = "rejection:"
"""Followed by a rejection's id, it is the load id that records its resend."""


def rejections(gate: Gate, table: TableName | None) -> list[Rejection]:
    """Newest first. A table that was renamed has those of its earlier names."""
    with gate.database.session() as session:
        names = {i: t for t, i in gate.database.metadata.table_ids(session.begin()).items()}
        resent, found = resent_ids(session), []
        for rejection, record in read(gate, session):
            now = [names.get(batch.get("table_id")) for batch in record["batches"]]
            if table is None or table in (*rejection.tables, *now):
                rejection = replace(rejection, resent=rejection.id in resent)
                found.append(rejection if gate.options.sample else _without_values(rejection))
    return found


def read(
    gate: Gate, session: Session, only: str | None = None
) -> Iterator[tuple[Rejection, Mapping[str, Any]]]:
    if gate.options.keep_rejected is None:
        raise ConfigError(
            "The lake has no folder for rejected loads. Give keep_rejected, or --keep-rejected."
        )
    folder = Folder(session, gate.options.keep_rejected)
    for id_, record in folder.records(only):
        if record.get("format") != records.FORMAT:
            raise ConfigError(f"A later release kept the rejection {id_}. Upgrade this one.")
        batches = (
            KeptBatch(
                TableName(*b["table"]), b["mode"], b["rows"], folder.rows(id_, i, b["columns"])
            )
            for i, b in enumerate(record["batches"])
        )
        commit = record["commit"]
        rejection = Rejection(
            id_,
            time_of(id_),
            tuple(TableName(*table) for table in record["tables"]),
            tuple(batches),
            records.decode_report(record["report"]),
            tuple(record["causes"]),
            commit["author"],
            commit["message"],
            commit["metadata"],
            run_id=(commit["dagster"] or {}).get("run_id"),
            can_resend=record["can_resend"],
        )
        yield rejection, record


def resent_ids(session: Session) -> set[str]:
    if LOADS_TABLE not in list_tables(session):
        return set()
    query = f"SELECT load_id FROM {session.table(LOADS_TABLE)} WHERE starts_with(load_id, ?)"
    return {load_id.removeprefix(LOAD_ID) for (load_id,) in session.execute(query, [LOAD_ID])}


def _without_values(rejection: Rejection) -> Rejection:
    """The lake that kept it may have shown some."""
    report = rejection.report
    results = tuple(replace(result, sample=(), note=None, value=None) for result in report)
    causes = rejection.causes if report else ("The batch did not fit its table.",)
    return replace(rejection, report=replace(report, results=results), causes=causes)
