"""Showing what the gate found inside dbt's process, in the step of dagster-dbt that started it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import dagster as dg

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ChecksFailed, ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.evaluations import SNAPSHOT_KEY, evaluation
from dagster_lakechecks.orchestration.checks.naming import name_in_lake
from dagster_lakechecks.orchestration.checks.sentences import Occasion
from dagster_lakechecks.orchestration.io import body, loads
from dagster_lakechecks.orchestration.io.rollbacks import failure
from dagster_lakechecks.orchestration.tables import DBT_ID_KEY, Output, plain
from dagster_lakechecks.reporting import verdict_log
from dagster_lakechecks.rules.formats.dbt.thresholds import WARNING

Opener = Callable[[], AbstractContextManager[Gate]]


def stream(opened: Opener, target: Path, events: Iterable[Any]) -> Iterator[Any]:
    """The lake is opened only once dbt has ended, since dbt may hold a lock on its file."""
    step = dagster_internals.current_step()
    if step is None or not step.has_assets_def:
        raise ConfigError("stream_dbt is for the body of a @dbt_assets function.")
    run = _DbtRun(step, target)
    try:
        for event in events:
            run.note(event)
            yield event
    except Exception as error:
        with opened() as gate:
            failures = run.conclude(gate, has_failed=True)
        if not failures:
            raise
        description = "\n\n".join(str(each.description) for each in failures)
        metadata = {key: value for each in failures for key, value in each.metadata.items()}
        raise dg.Failure(description, metadata, allow_retries=False) from error
    with opened() as gate:
        run.conclude(gate, has_failed=False)


@dataclass
class _DbtRun:
    step: dg.OpExecutionContext
    target: Path
    built: list[dg.AssetKey] = field(default_factory=list)
    reported: set[dg.AssetCheckKey] = field(default_factory=set)
    """The tests that dbt has run itself."""

    def __post_init__(self) -> None:
        record = self.step.instance.get_run_record_by_id(self.step.run.run_id)
        self._since = (record and record.start_time) or 0
        specs = dagster_internals.specs_of_step(self.step)
        self._keys = {plain(spec.metadata, DBT_ID_KEY): spec.key for spec in specs}

    def note(self, event: Any) -> None:
        if isinstance(event, dg.AssetCheckResult) and event.asset_key and event.check_name:
            self.reported.add(dg.AssetCheckKey(event.asset_key, event.check_name))
        elif isinstance(event, dg.Output):
            self.built.append(key := self.step.asset_key_for_output(event.output_name))
            for node, verdict in self._verdicts():
                if node == key and isinstance(verdict, Commit):
                    metadata = loads.of_verdict(verdict.report)
                    metadata[SNAPSHOT_KEY] = verdict.snapshot_id
                    loads.add_to_materialization(self.step, key, metadata)

    def conclude(self, gate: Gate, has_failed: bool) -> list[dg.Failure]:
        """Gives the error of each rejection, whose results are recorded too."""
        outputs = {o.table.key: o for o in body.outputs_of(gate, self.step, None).values()}
        verdicts = [(outputs[key], v) for key, v in self._verdicts() if key in outputs]
        commits = [(output, v) for output, v in verdicts if isinstance(v, Commit)]
        for output, commit in commits:
            loads.tell(gate, self.step, [output], commit)
        landed = [commit for _, commit in commits]
        for key in self.built:
            if key in outputs:
                self._show(outputs[key], landed, has_failed)
        # One for each model, though several of its batches may have been rejected.
        rejections = {o.table.key: v for o, v in verdicts if isinstance(v, ChecksFailed)}
        # A run's tags don't reach dbt, so the error must not offer a waiver.
        gate = replace(gate, options=replace(gate.options, allow_waivers=False))
        return [failure(gate, self.step, [outputs[k]], v.report, v) for k, v in rejections.items()]

    def _show(self, output: Output, commits: Sequence[Commit], has_failed: bool) -> None:
        """Report the tests that dbt did not run, and after a failure the lake's own checks too."""
        step, table = self.step, output.table
        assert table.key
        latest = {fold(r.name): (r, c.snapshot_id) for c in commits for r in c.report}
        made = dagster_internals.materializations_of_run(step.instance, step.run.run_id, table.key)
        target = dagster_internals.target(made[-1]) if made else None
        keys = output.partition_keys or ()
        for spec in dagster_internals.check_specs(step, table.key):
            is_dbts = spec.key in step.selected_asset_check_keys
            is_due = spec.key not in self.reported if is_dbts else has_failed
            name = fold(name_in_lake(spec, table.name))
            found = [latest[each] for each in (name, name + WARNING) if each in latest]
            # Another model's test may have the same name, and a test may be two rules.
            found = [each for each in found if not is_dbts or each[0].table == table.name]
            result, snapshot = min(found, key=lambda each: each[0].ok, default=(None, None))
            if is_due and result and result.status != "skipped":
                occasion = Occasion("load", keys, snapshot)
                shown = (
                    evaluation(spec.key, result, occasion, partition=partition, target=target)
                    for partition in (keys if spec.partitions_def else [None])
                )
                dagster_internals.log_evaluations(step, shown)

    def _verdicts(self) -> Iterator[tuple[dg.AssetKey | None, verdict_log.Verdict]]:
        for node, verdict in verdict_log.read(self.target, self._since):
            yield self._keys.get(node), verdict
