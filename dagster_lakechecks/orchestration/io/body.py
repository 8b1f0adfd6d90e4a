"""The writes that an asset makes in its own body, by `get_lake()` or through a connection."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.gate.caller import Caller
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.orchestration import dagster_internals, partitions
from dagster_lakechecks.orchestration.io import loads, renames
from dagster_lakechecks.orchestration.io.rollbacks import failure
from dagster_lakechecks.orchestration.tables import WRITE_OPTIONS, AssetTable, Output

log = logging.getLogger(__name__)

# The rules come as a declaration. With the asset's load id, a second append would be skipped.
_NEVER_CARRIED = {"checks", "load_id"}
_OF_A_MODE = {"mode", "key", "sequence_by", "delete_when"}


def for_this_step(gate: Gate, schema: str | None) -> Gate:
    """The gate, carrying what the running step's assets declare. Outside a run it is unchanged."""
    if (step := dagster_internals.current_step()) is None:
        return gate
    outputs = outputs_of(gate, step, schema)
    _catch_up(gate, step, outputs)
    # A script may write the table of an asset that this run has not selected.
    tables = (AssetTable.of_spec(spec, schema) for spec in dagster_internals.specs_of_step(step))
    standing = {table.name: table.with_rules(gate).declaration for table in tables}
    return replace(gate, standing={**gate.standing, **standing}, caller=_Body(gate, step, outputs))


def before_input(gate: Gate, schema: str | None, key: dg.AssetKey | None) -> None:
    """An asset that reads its own earlier partitions needs its new names already."""
    step = dagster_internals.current_step()
    if step and any(spec.key == key for spec in dagster_internals.specs_of_step(step)):
        _catch_up(gate, step, outputs_of(gate, step, schema))


def _catch_up(gate: Gate, step: dg.OpExecutionContext, outputs: Mapping[TableName, Output]) -> None:
    options = loads.commit_options(list(outputs.values()), step.run)
    renames.catch_up(gate, [output.table.declaration for output in outputs.values()], options)


@contextmanager
def warning_of_ungated_writes(gate: Gate, schema: str | None) -> Iterator[None]:
    step = dagster_internals.current_step()
    outputs = outputs_of(gate, step, schema) if step else {}
    if step and any(output.table.declaration.old_names for output in outputs.values()):
        _catch_up(gate, step, outputs)
    if not (declaring := [name for name, o in outputs.items() if o.table.declaration.rules]):
        yield
        return
    with gate.database.translating_errors("read the lake's history"):
        start = gate.database.metadata.latest()
    yield
    with gate.database.translating_errors("read the lake's history"):
        chain = Chain.at(gate.database, gate.database.metadata.latest())
        for table in declaring:
            if chain.has_ungated_change(table, lambda commit: commit.id > start):
                log.warning(
                    "%s declares rules, and was written by get_connection(), which they don't "
                    "gate. Use gated_connection(), or give the LakeResource gate_connections=True.",
                    table,
                )


class _Rejected(ChecksFailed, dg.Failure):
    """The body can catch it as `ChecksFailed`, and Dagster shows it as a `Failure`."""


@dataclass(frozen=True)
class _Body(Caller):
    gate: Gate
    step: dg.OpExecutionContext
    outputs: Mapping[TableName, Output]

    def write_options(self, table: TableName, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
        if (output := self.outputs.get(table)) is None:
            return given or {}
        mode = output.options.get("mode")
        has_other_mode = given is None or given.get("mode", mode) != mode
        left_out = _NEVER_CARRIED | (_OF_A_MODE if has_other_mode else set())
        declared = {k: v for k, v in output.options.items() if k in set(WRITE_OPTIONS) - left_out}
        of_partition: dict[str, Any] = {}
        if output.table.partitions_def and output.partition_keys is not None:
            of_partition = {
                "scope": "load",
                "business_date": partitions.first_day(
                    output.table.partitions_def, output.partition_keys
                ),
                "partition": output.partition if output.table.partition_expr else None,
            }
        return {**of_partition, **declared, **(given or {})}

    def commit_options(self, given: CommitOptions) -> CommitOptions:
        declared = loads.commit_options(list(self.outputs.values()), self.step.run)
        return replace(
            given,
            author=given.author or declared.author,
            message=given.message or declared.message,
            metadata={**declared.metadata, **given.metadata},
            dry_run=given.dry_run or declared.dry_run,
            waive={**declared.waive, **given.waive},
            dagster=declared.dagster,
        )

    def landed(self, commit: Commit) -> None:
        judged = {part.table for part in (*commit.writes, *commit.report)}
        outputs = [output for name, output in self.outputs.items() if name in judged]
        if commit.dry_run:
            if any(output.options.get("dry_run") for output in self.outputs.values()):
                raise failure(self.gate, self.step, outputs, commit.report, None)
            return
        if not judged:
            return
        self._warn_of_other_name(commit)
        self._warn_of_early_results()
        described = loads.announce(self.gate, self.step, outputs, commit)
        for output, metadata in zip(outputs, described, strict=True):
            assert output.table.key
            loads.add_to_materialization(self.step, output.table.key, metadata)

    def rejected(self, error: ChecksFailed) -> ChecksFailed:
        if isinstance(error, _Rejected):
            return error
        self._warn_of_early_results()
        shown = failure(self.gate, self.step, list(self.outputs.values()), error.report, error)
        told = _Rejected(str(shown.description), error.report, error.refusals, error.tables)
        told.metadata, told.allow_retries = shown.metadata, False
        told.rejection_id = error.rejection_id
        return told

    def _warn_of_other_name(self, commit: Commit) -> None:
        written = dict.fromkeys(write.table for write in commit.writes)
        for name, output in self.outputs.items():
            is_elsewhere = output.table.declaration.rules and written and name not in written
            if is_elsewhere and not self.gate.namespace().lookup(name):
                log.warning(
                    "The asset's rules are for %s, which the lake does not hold, so they did not "
                    "gate this write of %s. If that is its table, give lake_table(table=…).",
                    name,
                    ", ".join(map(str, written)),
                )

    def _warn_of_early_results(self) -> None:
        keys = [output.table.key for output in self.outputs.values() if output.table.key]
        if keys and all(dagster_internals.has_yielded(self.step, key) for key in keys):
            log.warning(
                "The asset yielded its result before this write was judged, so Dagster has "
                "recorded it whatever the verdict. Yield it after the `with` block."
            )


def outputs_of(
    gate: Gate, step: dg.OpExecutionContext, schema: str | None
) -> dict[TableName, Output]:
    is_partitioned = step.has_partition_key or step.has_partition_key_range
    outputs = {}
    for spec in dagster_internals.specs_of_step(step):
        if spec.key not in step.selected_asset_keys:
            continue
        table = AssetTable.of_spec(spec, schema).with_rules(gate)
        keys = step.partition_keys if is_partitioned and spec.partitions_def else None
        table = table if keys is not None else replace(table, partitions_def=None)
        outputs[table.name] = Output(table, None, keys, spec.key.to_user_string())
    return outputs
