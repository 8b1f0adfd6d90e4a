"""Real runs against a throwaway lake, for users' tests."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import dagster as dg

from dagster_lakechecks.lake import Lake
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.factory import Asset, as_assets, build_lake_checks
from dagster_lakechecks.orchestration.dagster_internals import Evaluation
from dagster_lakechecks.orchestration.io.manager import LakeIOManager
from dagster_lakechecks.orchestration.resource import LakeResource
from dagster_lakechecks.orchestration.tables import plain


@dataclass(frozen=True)
class CheckOutcome:
    """A check's result as Dagster's Checks tab shows it.

    Attributes:
        name, asset, partition: The check, its asset's key as text, and the partition, if any.
        passed: Whether it passed.
        severity: "error" or "warn".
        description: The result in words.
        status, n_fail, sample: As in a `CheckResult`.
        metadata: All of the result's metadata, as plain values.

    Example:
        with Sandbox("lake") as sandbox:
            check = sandbox.run_checks([dg.AssetSpec("orders")])["positive"]
        assert (check.asset, check.passed, check.n_fail) == ("orders", True, 0)
    """

    name: str
    asset: str
    partition: str | None
    passed: bool
    severity: str
    description: str
    status: str | None
    n_fail: int | None
    sample: list[dict[str, Any]]
    metadata: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class RunOutcome:
    """What a run did. `outcome[name]` is the `CheckOutcome` of a check.

    Attributes:
        run_id: The run.
        success: Whether it succeeded.
        materialized: The keys of the assets that it materialized, as text.
        rejections: The error of each load that the gate rejected.
        checks: The result of each check.

    Example:
        with Sandbox("lake") as sandbox:
            outcome = sandbox.run_checks([dg.AssetSpec("orders")])
        assert outcome.success and not outcome.failed
    """

    run_id: str
    success: bool
    materialized: frozenset[str]
    rejections: tuple[str, ...]
    checks: tuple[CheckOutcome, ...]

    @property
    def rejected(self) -> bool:
        """Whether the gate rejected a load."""
        return bool(self.rejections)

    @property
    def failed(self) -> set[str]:
        """The names of the checks that did not pass, warnings included."""
        return {check.name for check in self.checks if not check.passed}

    def __getitem__(self, name: str) -> CheckOutcome:
        found = [check for check in self.checks if check.name == name]
        if len(found) > 1:
            raise ConfigError(f"The run has {len(found)} results for {name!r}. See its `checks`.")
        if not found:
            names = sorted({check.name for check in self.checks})
            hint = did_you_mean(name, names) or f" It has: {', '.join(names) or 'none'}."
            raise ConfigError(f"The run has no result for {name!r}.{hint}")
        return found[0]


def run_outcome(instance: dg.DagsterInstance, run_id: str) -> RunOutcome:
    """Read the `RunOutcome` of a run that you executed yourself.

    Dagster's own result lacks the checks of a rejected load, so this reads the instance's log.

    Args:
        instance: The instance that the run used.
        run_id: The run.

    Example:
        @dg.asset
        def orders() -> pa.Table:
            return pa.table({"id": [3], "amount": [-5]})

        instance = dg.DagsterInstance.ephemeral()
        resources = {"io_manager": LakeIOManager(lake=LakeResource(path="lake"))}
        run = dg.materialize([orders], instance=instance, resources=resources, raise_on_error=False)
        assert run_outcome(instance, run.run_id).rejected
    """
    if (run := instance.get_run_by_id(run_id)) is None:
        raise ConfigError(f"The instance has no run {run_id}. Give the one that it was run with.")
    made = dagster_internals.event_data(instance, run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    failures = dagster_internals.step_failures(instance, run_id)
    return RunOutcome(
        run_id,
        run.is_success,
        frozenset(data.materialization.asset_key.to_user_string() for data in made),
        tuple(f.description for f in failures if plain(f.metadata, "outcome") == "rejected"),
        tuple(map(_check, dagster_internals.evaluations_of_run(instance, run_id))),
    )


class Sandbox:
    """A lake and a Dagster instance for one test. Runs are real, and go through the gate.

    Args:
        path: The lake's folder. By default a temporary one, which goes when the `with` block ends.
        **options: Those of `LakeResource`.

    Attributes:
        resource, instance: The `LakeResource` and the `DagsterInstance`, for your own definitions.

    Example:
        with Sandbox(strict=True) as sandbox:
            sandbox.lake.write("raw_orders", pa.table({"amount": [5, -3]}))
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, **options: Any) -> None:
        with ExitStack() as stack:
            if path is None:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "lake")
            self.resource = LakeResource(path=path, **options)
            self.instance = stack.enter_context(dg.DagsterInstance.ephemeral())
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def lake(self) -> Lake:
        """The `Lake`, to put tables in before a run and to read them afterwards."""
        return self._stack.enter_context(self.resource.get_lake())

    def materialize(
        self,
        assets: Iterable[Asset],
        *,
        selection: Any = None,
        partition_key: str | None = None,
        resources: Mapping[str, Any] | None = None,
        run_config: Any = None,
    ) -> RunOutcome:
        """Run assets with their checks.

        A rejected load, a dry run and a failed check are outcomes. Any other error is raised, so
        that a test can't take a bug for a rejection.

        Args:
            assets: The assets. List a `dg.AssetSpec` for a table that is only read.
            selection: Which of them to run, as for `dg.define_asset_job`. By default, all.
            partition_key: The partition to run.
            resources: More resources, beside the sandbox's `lake`, `io_manager` and
                `lake_io_manager`.
            run_config: The run's config.

        Example:
            @dg.asset(metadata=lake_table(checks=[rules.unique("id")]))
            def customers() -> pa.Table:
                return pa.table({"id": [1, 1]})

            with Sandbox() as sandbox:
                outcome = sandbox.materialize([customers])
            assert outcome.rejected and outcome.failed == {"customers__id__unique"}
        """
        assets = as_assets(assets)
        errors: list[BaseException] = []

        @dg.failure_hook
        def keep_error(context: dg.HookContext) -> None:
            if (error := context.op_exception) and not _is_verdict(error):
                errors.append(error)

        io_manager = LakeIOManager(lake=self.resource)
        job = dg.define_asset_job("sandbox_job", selection, config=run_config, hooks={keep_error})
        definitions = dg.Definitions(
            assets=assets,
            asset_checks=build_lake_checks(self.resource, assets),
            jobs=[job],
            resources={
                "lake": self.resource,
                "io_manager": io_manager,
                "lake_io_manager": io_manager,
                **(resources or {}),
            },
        )
        result = dagster_internals.resolved_job(definitions, job.name).execute_in_process(
            instance=self.instance, partition_key=partition_key, raise_on_error=False
        )
        if errors:
            raise errors[0]
        if not result.success and not any(event.is_step_failure for event in result.all_events):
            causes = dagster_internals.event_data(
                self.instance, result.run_id, dg.DagsterEventType.RUN_FAILURE
            )
            raise ConfigError(f"The run could not start: {causes[0].error}")
        return run_outcome(self.instance, result.run_id)

    def run_checks(
        self, assets: Iterable[Asset], *, resources: Mapping[str, Any] | None = None
    ) -> RunOutcome:
        """Evaluate the assets' checks on the lake as it stands, as "Execute" in the UI does.

        Args:
            assets, resources: As for `materialize`.

        Example:
            customers = dg.AssetSpec("customers", metadata=lake_table(checks=[rules.unique("id")]))
            with Sandbox() as sandbox:
                sandbox.lake.write("customers", pa.table({"id": [1, 1]}))
                assert sandbox.run_checks([customers]).failed == {"customers__id__unique"}
        """
        selection = dg.AssetSelection.all_asset_checks()
        return self.materialize(assets, selection=selection, resources=resources)


def _is_verdict(error: BaseException) -> bool:
    if isinstance(error, dg.Failure):
        return plain(error.metadata, "outcome") in ("rejected", "dry run")
    return dagster_internals.is_failed_check(error)


def _check(evaluation: Evaluation) -> CheckOutcome:
    metadata = {name: plain(evaluation.metadata, name) for name in evaluation.metadata}
    records = getattr(evaluation.metadata.get("sample"), "records", ())
    return CheckOutcome(
        name=evaluation.check_name,
        asset=evaluation.asset_key.to_user_string(),
        partition=evaluation.partition,
        passed=evaluation.passed,
        severity=evaluation.severity.value.lower(),
        description=evaluation.description or "",
        status=metadata.get("status"),
        n_fail=metadata.get("n_fail"),
        sample=[dict(record.data) for record in records],
        metadata=metadata,
    )
