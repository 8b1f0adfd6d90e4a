"""The step of an asset's checks. It shows the gate's verdict, or else evaluates them afresh."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import dagster as dg

from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError, LakeNotFound
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.result import CheckResult, Report
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.backlog import BACKLOG_KEY, backlog
from dagster_lakechecks.orchestration.checks.evaluations import (
    COMMITS_KEY,
    RESULTS_KEY,
    SNAPSHOT_KEY,
    decode_results,
    evaluation,
)
from dagster_lakechecks.orchestration.checks.naming import name_in_lake, require_same_table
from dagster_lakechecks.orchestration.checks.sentences import Occasion
from dagster_lakechecks.orchestration.dagster_internals import Evaluation, Target
from dagster_lakechecks.orchestration.resource import LakeResource, default_schema, opened
from dagster_lakechecks.orchestration.tables import AssetTable, plain
from dagster_lakechecks.rules.kinds._kind import KINDS, Kind

_REPEATED = "Not evaluated, since it judges loads. The last result stands: "
_UNSEEN = "Rows were written outside the gate, so this check never saw them."


def run(
    context: dg.AssetCheckExecutionContext,
    resource: object,
    table: AssetTable,
    specs: Sequence[dg.AssetCheckSpec],
) -> Iterator[Any]:
    if not isinstance(resource, LakeResource):
        raise ConfigError(
            f"The checks of {table.name} were given a {type(resource).__name__} as their lake. "
            "Give build_lake_checks the resource_key of the LakeResource."
        )
    require_same_table(specs, table.in_schema(default_schema(resource)))
    with ExitStack() as stack:
        evaluations = _Step(context, resource, table, specs, stack).evaluations()
    yield from evaluations
    # Downstream steps wait for these outputs, also of a check that has no result.
    for spec in specs:
        yield dg.Output(None, dagster_internals.output_name(spec))


@dataclass
class _Step:
    context: dg.AssetCheckExecutionContext
    resource: LakeResource
    table: AssetTable
    specs: Sequence[dg.AssetCheckSpec]
    stack: ExitStack
    bypassed: bool = False
    """The table was written outside the gate during the run."""

    def evaluations(self) -> list[Evaluation]:
        if BACKLOG_KEY in self.specs[0].metadata:
            record = next(reversed(self._made_by_this_run), self._latest_materialization(None))
            target = dagster_internals.target(record) if record else None
            return [backlog(self._gate, self.table, self.specs[0], target)]
        by_partition = self.table.checks_by_partition and self._run_is_partitioned
        keys = self.context.partition_keys if by_partition else [None]
        return [found for key in keys for found in self._evaluate(key)]

    def _evaluate(self, partition: str | None) -> Iterator[Evaluation]:
        made = [r for r in self._made_by_this_run if partition in (None, r.partition_key)]
        record = made[-1] if made else self._latest_materialization(partition)
        target = dagster_internals.target(record) if record else None
        verdict = self._verdict(made[-1]) if made else None
        judged = {fold(result.name): result for result in verdict or ()}
        unjudged = [name for name in map(name_in_lake, self.specs) if fold(name) not in judged]
        fresh = self._afresh(unjudged, partition) if unjudged else Report()
        found = {fold(result.name): result for result in fresh}
        now = Occasion(None, [partition] if partition else (), fresh.snapshot_id)
        shown = partial(evaluation, partition=partition, target=target)
        for spec in self.specs:
            name = fold(name_in_lake(spec))
            result = judged.get(name) or found.get(name)
            if result is None:
                self.context.log.warning(
                    f"The lake no longer has the check {name_in_lake(spec)}, so it was not "
                    "evaluated. Reload the definitions."
                )
            elif verdict is not None and name in judged:
                yield shown(spec.key, result, self._occasion(made[-1], verdict))
            elif self.bypassed and result.status == "skipped" and _holds_code(spec):
                unseen = replace(result, status="errored", severity="warn", action="flag")
                yield shown(spec.key, replace(unseen, note=_UNSEEN), now)
            elif result.status == "skipped":
                yield from self._last_result(spec, partition, target)
            else:
                # What the gate let through in this run is not stopped afterwards.
                was_gated = verdict is not None and not self.bypassed
                blocking = spec.blocking and result.action == "reject" and not was_gated
                yield shown(spec.key, result, now, blocking=blocking)

    @property
    def _run_is_partitioned(self) -> bool:
        return bool(self.context.has_partition_key or self.context.has_partition_key_range)

    @property
    def _key(self) -> dg.AssetKey:
        return self.specs[0].asset_key

    @cached_property
    def _made_by_this_run(self) -> list[dg.EventLogRecord]:
        context = self.context
        return dagster_internals.materializations_of_run(
            context.instance, context.run.run_id, self._key
        )

    @cached_property
    def _gate(self) -> Gate | None:
        try:
            return self.stack.enter_context(opened(self.resource, only_to_read=True))
        except LakeNotFound:
            return None

    def _verdict(self, record: dg.EventLogRecord) -> Report | None:
        """What the gate found, as far as that vouches for a materialization."""
        metadata = record.asset_materialization.metadata if record.asset_materialization else {}
        verdict = None
        if (encoded := plain(metadata, RESULTS_KEY)) is not None:
            verdict = Report(tuple(decode_results(encoded)), plain(metadata, SNAPSHOT_KEY))
            if COMMITS_KEY not in metadata:
                return verdict
        # The asset wrote for itself, and may have bypassed the gate too.
        run = self.context.instance.get_run_record_by_id(self.context.run.run_id)
        if not (run and (start := run.start_time) and self._gate):
            return None
        database, name = self._gate.database, self.table.name
        with database.translating_errors(f"read the history of {name}"):
            chain = Chain.at(database, database.metadata.latest())
            self.bypassed = chain.has_ungated_change(name, lambda c: c.time.timestamp() >= start)
            if verdict is not None and self.bypassed:  # views are counted again, loads can't be
                failed = tuple(result for result in verdict.failures if result.sql is None)
                return replace(verdict, results=failed)
            if verdict is not None:
                return verdict
            last = chain.last_change(name)
        if last is None or last.stamp is None or last.time.timestamp() < start:
            return None
        # Only this run's own stamp is sure to be of its partition.
        is_own = (last.stamp.dagster or {}).get("run_id") == self.context.run.run_id
        # Rows that came earlier, and perhaps outside the gate, were not judged with a load.
        judged = all(r.scope == "table" or r.n_fail == r.n_new for r in last.stamp.report)
        vouches = judged and (is_own or not self.table.partitions_def)
        return replace(last.stamp.report, snapshot_id=last.id) if vouches else None

    def _latest_materialization(self, partition: str | None) -> dg.EventLogRecord | None:
        keys = None if partition is None else [partition]
        wanted = dg.AssetRecordsFilter(self._key, asset_partitions=keys)
        return next(iter(self.context.instance.fetch_materializations(wanted, 1).records), None)

    def _afresh(self, names: Sequence[str], partition: str | None) -> Report:
        table = self.table
        if self._gate is not None:
            return table.run_checks(self._gate, names, partition)
        blank = CheckResult("", "errored", note=f"There is no lake yet. Load {table.name} first.")
        return Report(
            tuple(
                replace(blank, name=name_in_lake(spec), severity=severity, action=action)
                for spec in self.specs
                for severity, action in [(spec.metadata["severity"], spec.metadata["action"])]
            )
        )

    def _occasion(self, record: dg.EventLogRecord, verdict: Report) -> Occasion:
        keys = [made.partition_key for made in self._made_by_this_run if made.partition_key]
        event = record.asset_materialization
        names_run = event is not None and RESULTS_KEY in event.metadata
        return Occasion("load", keys, verdict.snapshot_id, record.run_id if names_run else None)

    def _last_result(
        self, spec: dg.AssetCheckSpec, partition: str | None, target: Target | None
    ) -> Iterator[Evaluation]:
        """A load rule keeps its last result until the next load."""
        last = dagster_internals.last_evaluation(self.context.instance, spec.key, partition)
        if last is None:
            self.context.log.info(
                f"{name_in_lake(spec)} is a load rule, and no earlier result was found to repeat."
            )
            return
        yield Evaluation(
            asset_key=spec.asset_key,
            check_name=spec.name,
            passed=last.passed,
            metadata={"status": "skipped"},
            target_materialization_data=target,
            severity=last.severity,
            description=_REPEATED + (last.description or "").removeprefix(_REPEATED),
            blocking=False,
            partition=partition,
        )


def _holds_code(spec: dg.AssetCheckSpec) -> bool:
    return not KINDS.get(spec.metadata["kind"], Kind).is_storable
