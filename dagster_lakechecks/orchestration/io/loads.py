"""Sending the outputs of a step through the gate, and telling Dagster what came of it."""

import logging
from collections.abc import Sequence
from typing import Any

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.orchestration import dagster_internals, partitions
from dagster_lakechecks.orchestration.checks import evaluations
from dagster_lakechecks.orchestration.io import slices
from dagster_lakechecks.orchestration.io.rollbacks import failure
from dagster_lakechecks.orchestration.tables import WRITE_OPTIONS, Output
from dagster_lakechecks.sql.quoting import identifier, qualified
from dagster_lakechecks.writing.frames import is_instance

log = logging.getLogger(__name__)

_MOST_KEYS_IN_A_STAMP = 1000


def load(gate: Gate, outputs: Sequence[Output]) -> Commit:
    """Commit the outputs together. A rejection and a dry run end the step, and fill its checks."""
    step = dagster_internals.current_step()
    run = step.run if step else None
    writes = [_write(gate, output, run) for output in outputs]
    try:
        commit = gate.load(writes, _commit_options(outputs, run))
    except ChecksFailed as error:
        if step is None:
            raise
        raise failure(gate, step, outputs, error.report, rejection=str(error)) from None
    if commit.dry_run and step is not None:
        raise failure(gate, step, outputs, commit.report, rejection=None)
    for write in commit.writes:
        if write.already_loaded:
            log.warning(
                "The load %s is in %s already, so it was left out", write.load_id, write.table
            )
    for result in commit.report.failures:
        log.warning("Committed with a failed check on %s. %s", result.table, result)
    return commit


def materialization_metadata(gate: Gate, output: Output, commit: Commit) -> dict[str, Any]:
    table = output.table.name
    write = next(write for write in commit.writes if write.table == table)
    results = evaluations.encode_results(commit.report)
    metadata: dict[str, Any] = {
        evaluations.SNAPSHOT_KEY: commit.snapshot_id,
        "outcome": commit.report.status,
        "checks_failed": ", ".join(result.name for result in commit.report.failures) or None,
        "mode": write.mode,
        "rows_written": write.rows,
        "rows_removed": write.rows_removed or None,
        "rows_quarantined": write.rows_quarantined or None,
        "schema_changes": "; ".join(write.schema_changes) or None,
        "load_id": write.load_id,
        "already_loaded": write.already_loaded or None,
        evaluations.RESULTS_KEY: dg.MetadataValue.json(results),
        "dagster/table_name": f"{gate.database.alias}.{table.schema}.{table.name}",
        "dagster/storage_kind": "ducklake",
    }
    if rows := slices.table_at(gate.database, table, output.partition, commit.snapshot_id):
        name = f"{identifier(table.schema)}.{identifier(table.name)}"
        metadata["Query"] = f"SELECT * FROM {name}{rows.where}"
        metadata["dagster/row_count"] = slices.count(gate.database, rows.source)
        if len(output.partition_keys or ()) == 1:
            n_rows = slices.count(gate.database, rows.source + rows.where)
            metadata["dagster/partition_row_count"] = n_rows
        metadata["dagster/column_schema"] = _column_schema(rows, output)
    return {name: value for name, value in metadata.items() if value is not None}


def _write(gate: Gate, output: Output, run: dg.DagsterRun | None) -> Write:
    table, declaration = output.table.name, output.table.declaration
    options = {
        "business_date": partitions.business_date(output.partition),
        **{name: value for name, value in output.options.items() if name in WRITE_OPTIONS},
        "partition": output.partition,
        "checks": declaration.rules,
        "origin": declaration.origin,
    }
    if "load_id" not in options and options.get("mode") == "append" and run:
        options["load_id"] = f"{run.root_run_id or run.run_id}:{output.identity}"
    elif "load_id" in options and "load_id" not in output.overrides and output.partition_keys:
        # One id for the whole asset must not make its first partition stand for all.
        options["load_id"] += f":{','.join(sorted(output.partition_keys))}"
    source = output.source
    if _is_blank(source) and gate.has_table(table):
        source = Query(f"FROM {qualified(gate.database.alias, table)} LIMIT 0")
    return Write(table, source, WriteOptions.parse(options, "lake_table"))


def _is_blank(source: Any) -> bool:
    """`DataFrame()`, the usual way to say that a day has no rows."""
    kinds = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(is_instance(source, *kind) for kind in kinds) and source.shape == (0, 0)


def _commit_options(outputs: Sequence[Output], run: dg.DagsterRun | None) -> CommitOptions:
    def joined(texts: Sequence[str | None]) -> str:
        return "; ".join(dict.fromkeys(filter(None, texts)))

    each = [output.options for output in outputs]
    names = dict.fromkeys(name for options in each for name in options["metadata"])
    assets = [
        {"key": list(output.table.key.path), "partitions": _stamped(output.partition_keys)}
        for output in outputs
        if output.table.key
    ]
    return CommitOptions(
        author=joined([options.get("author") for options in each]) or None,
        message=joined([options.get("message") for options in each]) or None,
        metadata={n: joined([options["metadata"].get(n) for options in each]) for n in names},
        dry_run=any(options.get("dry_run") for options in each),
        dagster={"run_id": run.run_id, "assets": assets} if run else None,
    )


def _stamped(keys: Sequence[str] | None) -> list[str] | None:
    if keys is None:
        return None
    listed = sorted(map(str, keys))
    return listed if len(listed) <= _MOST_KEYS_IN_A_STAMP else [f"{listed[0]}...{listed[-1]}"]


def _column_schema(rows: slices.TableAt, output: Output) -> dg.TableSchema:
    descriptions = output.options["column_descriptions"]
    return dg.TableSchema(
        [dg.TableColumn(c.name, c.type, descriptions.get(c.name)) for c in rows.columns]
    )
