"""Sending the outputs of a step through the gate, and telling Dagster what came of it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps.write import Write
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.result import CheckResult, Commit, Report
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.orchestration import dagster_internals, partitions
from dagster_lakechecks.orchestration.checks import evaluations
from dagster_lakechecks.orchestration.checks.naming import require_same_table
from dagster_lakechecks.orchestration.io import renames, slices, summaries, waiving
from dagster_lakechecks.orchestration.io.rollbacks import failure
from dagster_lakechecks.orchestration.tables import WRITE_OPTIONS, Output, plain
from dagster_lakechecks.rules.kinds._kind import KINDS, MetricKind
from dagster_lakechecks.sql.quoting import qualified
from dagster_lakechecks.writing import frames

log = logging.getLogger(__name__)

_MOST_KEYS_IN_A_STAMP = 1000
_COUNTS = ("rows_written", "rows_removed", "rows_quarantined", "rows_left_out")


def load(gate: Gate, outputs: Sequence[Output]) -> tuple[Commit, list[dict[str, Any]]]:
    """Commit the outputs together. Each gets the metadata of its materialization.

    A rejection and a dry run end the step, and fill its checks.
    """
    step = dagster_internals.current_step()
    run = step.run if step else None
    for table in (output.table for output in outputs):
        if step and table.key:
            require_same_table(dagster_internals.check_specs(step, table.key), table.name)
    options = commit_options(outputs, run)
    renames.catch_up(gate, [output.table.declaration for output in outputs], options)
    writes = [_write(gate, output, run) for output in outputs]
    try:
        commit = gate.load(writes, options)
    except ChecksFailed as error:
        if step is None:
            raise
        raise failure(gate, step, outputs, error.report, error) from None
    if commit.dry_run and step is not None:
        raise failure(gate, step, outputs, commit.report, None)
    return commit, announce(gate, step, outputs, commit)


def announce(
    gate: Gate, step: dg.OpExecutionContext | None, outputs: Sequence[Output], commit: Commit
) -> list[dict[str, Any]]:
    """Tell the log and the alerts of a commit, and give each output's metadata."""
    summary = tell(gate, step, outputs, commit)
    return [_metadata(gate, output, commit, summary) for output in outputs]


def tell(
    gate: Gate, step: dg.OpExecutionContext | None, outputs: Sequence[Output], commit: Commit
) -> str:
    """Gives the commit's summary, which goes to the log and the alerts if a check failed."""
    summary = summaries.of_commit(gate, outputs, commit)
    for output in outputs:
        if output.partition_keys:
            _warn_of_diluted_metrics(output)
    if commit.report.failures and step is not None:
        alert = {summaries.ALERT_KEY: summary}
        dagster_internals.log_metadata(step, "A load landed, and did not pass every check.", alert)
    if commit.report.failures or any(write.already_loaded for write in commit.writes):
        log.warning("%s", summary)
    return summary


def _warn_of_diluted_metrics(output: Output) -> None:
    table = output.table.name
    unclear = [
        rule.name_on(table)
        for rule in output.table.declaration.rules
        if issubclass(KINDS[rule.kind], MetricKind) and not {"per", "groups"} & rule.spec.keys()
    ]
    if unclear:
        log.warning(
            "%s is partitioned, and these rules measure the whole table, in which older rows can "
            "hide a bad partition: %s. Give each per='partition', or per='table' if that is meant.",
            table,
            ", ".join(unclear),
        )


def add_to_materialization(
    step: dg.OpExecutionContext, key: dg.AssetKey, metadata: Mapping[str, Any]
) -> None:
    """For a commit of an asset's body, which may make several. No later one hides a failure."""
    earlier = dagster_internals.asset_metadata(step, key)
    results = {fold(r.name): r for r in _results(earlier)}
    for result in _results(metadata):
        before = results.get(fold(result.name))
        is_fixed = result.scope == "table" or (result.sql and not result.n_fail)
        if before is None or before.ok or not result.ok or (is_fixed and not before.n_quarantined):
            results[fold(result.name)] = result
    merged = {**metadata, **of_verdict(Report(tuple(results.values())))}
    for name in (*_COUNTS, summaries.SUMMARY_KEY):
        if name in earlier and name in merged:
            joint = "\n" if name == summaries.SUMMARY_KEY else 0
            merged[name] = plain(earlier, name) + joint + merged[name]
    merged[evaluations.COMMITS_KEY] = (plain(earlier, evaluations.COMMITS_KEY) or 0) + 1
    kept = {name: value for name, value in merged.items() if value is not None or name in earlier}
    dagster_internals.add_asset_metadata(step, key, kept)


def merge_with_body_commits(
    step: dg.OpExecutionContext, key: dg.AssetKey, metadata: Mapping[str, Any]
) -> None:
    """Metadata from the commits of an asset's body would otherwise replace its output's."""
    if evaluations.COMMITS_KEY in dagster_internals.asset_metadata(step, key):
        add_to_materialization(step, key, metadata)


def _results(metadata: Mapping[str, Any]) -> list[CheckResult]:
    return evaluations.decode_results(plain(metadata, evaluations.RESULTS_KEY) or ())


def of_verdict(report: Report) -> dict[str, Any]:
    return {
        "checks_failed": ", ".join(result.name for result in report.failures) or None,
        "outcome": report.status,
        evaluations.RESULTS_KEY: dg.MetadataValue.json(evaluations.encode_results(report)),
    }


def _metadata(gate: Gate, output: Output, commit: Commit, summary: str) -> dict[str, Any]:
    table = replace(output.table, options=output.options)
    writes = [write for write in commit.writes if write.table == table.name]
    metadata = {
        summaries.SUMMARY_KEY: summary,
        "rows_written": sum(write.rows for write in writes) if writes else None,
        "rows_removed": sum(write.rows_removed for write in writes) or None,
        "rows_quarantined": sum(write.rows_quarantined for write in writes) or None,
        "rows_left_out": sum(write.rows_left_out for write in writes) or None,
        "schema_changes": "; ".join(c for write in writes for c in write.schema_changes) or None,
        "already_loaded": any(write.already_loaded for write in writes) or None,
        "mode": writes[-1].mode if writes else None,
        evaluations.SNAPSHOT_KEY: commit.snapshot_id,
        slices.TIME_KEY: slices.time_of(gate.database, commit.snapshot_id),
        **slices.table_metadata(gate.database, table, output.partition_keys, commit.snapshot_id),
        "load_id": writes[-1].load_id if writes else None,
        **of_verdict(commit.report),
    }
    return {name: value for name, value in metadata.items() if value is not None}


def _write(gate: Gate, output: Output, run: dg.DagsterRun | None) -> Write:
    table, declaration = output.table.name, output.table.declaration
    options = {
        "business_date": partitions.first_day(output.table.partitions_def, output.partition_keys),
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
    return frames.n_rows(source) == 0 and source.shape == (0, 0)


def commit_options(outputs: Sequence[Output], run: dg.DagsterRun | None) -> CommitOptions:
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
        waive={k: v for o in each for k, v in o.get("waive", {}).items()} | waiving.of_run(run),
        seals={output.table.name: True for output in outputs if output.table.declaration.sealed},
        dagster={"run_id": run.run_id, "assets": assets} if run else None,
    )


def _stamped(keys: Sequence[str] | None) -> list[str] | None:
    if keys is None:
        return None
    listed = sorted(map(str, keys))
    return listed if len(listed) <= _MOST_KEYS_IN_A_STAMP else [f"{listed[0]}...{listed[-1]}"]
