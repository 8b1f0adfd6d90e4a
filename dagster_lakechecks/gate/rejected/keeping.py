"""Keeping a load that the gate has rejected, before it is rolled back."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.gate.effects import Step, Summary
from dagster_lakechecks.gate.rejected import records
from dagster_lakechecks.gate.rejected.folder import Folder, new_id
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.model.errors import ChecksFailed, InvalidData, LakeChecksError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.result import Report, to_json
from dagster_lakechecks.rulebook.book import Rulebook

log = logging.getLogger(__name__)

TERMS = ("severities", "strict", "require_checks", "allow_waivers")
"""The options of the lake that go with a rejection, since the command knows none of them."""


def keep(
    error: ChecksFailed | InvalidData,
    session: Session,
    options: GateOptions,
    book: Rulebook,
    summary: Summary,
    steps: Sequence[Step],
    is_complete: bool,
) -> None:
    """Keep the load, and say so in the error.

    `book` is as committed. `is_complete` says that `steps` are all of the transaction's.
    """
    writes = [step for step in steps if isinstance(step, Write)]
    commit = summary.options
    if options.keep_rejected is None or commit.dry_run or commit.is_repeat:
        return
    if not (tables := [*dict.fromkeys([*(write.table for write in writes), *summary.loaded])]):
        return
    staged, id_ = [write for write in writes if write.batch], new_id()
    try:
        with session.database.session() as aside:
            folder = Folder(aside, options.keep_rejected)
            batches = [_batch(folder, aside, book, id_, *each) for each in enumerate(staged)]
            report, causes = Report(), [str(error)]
            if isinstance(error, ChecksFailed):
                report, causes = error.report, list(error.refusals)
                unstaged = {*summary.by_sql, *(w.table for w in writes if not w.batch)}
                pending = Folder(session, options.keep_rejected)
                batches += _added(pending, session, summary, id_, len(batches), unstaged)
            queried = [write.staged_at for write in staged if write.is_query]
            record = {
                "format": records.FORMAT,
                "base_snapshot": min([summary.base, *queried]),
                "tables": tables,
                "batches": batches,
                "can_resend": is_complete and len(staged) == len(steps),
                "report": report,
                "causes": causes,
                "commit": replace(commit, seals={}),
                "seals": [table for table, is_sealed in commit.seals.items() if is_sealed],
                "terms": {name: getattr(options, name) for name in TERMS},
            }
            folder.write_record(id_, to_json(record))
    except (duckdb.Error, OSError, LakeChecksError) as cause:  # the rejection is still raised
        line = f"The batch was NOT kept in keep_rejected: {session.database.explain(cause)}"
        log.error("%s", line)
    else:
        error.rejection_id = id_
        line = f"It is kept as the rejection {id_}"
        line += ", which resend() sends again." if record["can_resend"] else ", for the record."
    error.args = (f"{error}\n{line}",)


def _batch(
    folder: Folder, session: Session, book: Rulebook, id_: str, index: int, write: Write
) -> dict[str, Any]:
    table, batch = write.table, write.batch
    assert batch
    folder.write_rows(id_, index, batch.relation, batch.columns)
    held = describe(session, session.table(table)) if table in book.table_ids else ()
    return {
        "table": table,
        "table_id": book.table_ids.get(table),
        "table_columns": [column.name for column in held],
        "table_rules": {key: r.to_json() for key, r in records.rules_of(book, table).items()},
        "mode": write.options.mode,
        "rows": batch.n_rows,
        "columns": [(column.name, column.type) for column in batch.columns],
        "untyped": sorted(batch.untyped),
        "options": records.encode_options(table, write.options),
    }


def _added(
    folder: Folder, session: Session, summary: Summary, id_: str, first: int, tables: set[TableName]
) -> Iterator[dict[str, Any]]:
    """The rows that SQL has brought, where they are known."""
    changes = ((table, change) for table, change in summary.changes.items() if table in tables)
    found = [(table, change.added) for table, change in changes if change.added]
    for index, (table, rows) in enumerate(found, first):
        columns = describe(session, f"(FROM {rows.relation})")
        folder.write_rows(id_, index, rows.relation, columns)
        named = [(column.name, column.type) for column in columns]
        yield {"table": table, "mode": "sql", "rows": rows.count, "columns": named}
