"""For your own tests: a throwaway lake, and the check results of a run.

Start with `help(testing.Sandbox)`. Its runs return a `RunOutcome`, which holds a `CheckOutcome`
for each check. `run_outcome` returns one for a job that you execute yourself.

pytest loads this module as a plugin, so every test can ask for the fixture `lake_sandbox`, which is
an empty `Sandbox`. These names are imported on first use, so other tests don't pay for Dagster.

Example:
    def test_a_repeated_id_is_rejected(lake_sandbox):
        @dg.asset(metadata=lake_table(checks=[rules.unique("id")]))
        def customers() -> pa.Table:
            return pa.table({"id": [1, 1]})

        assert lake_sandbox.materialize([customers]).rejected
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagster_lakechecks.orchestration.sandbox import (
        CheckOutcome,
        RunOutcome,
        Sandbox,
        run_outcome,
    )

__all__ = ["CheckOutcome", "RunOutcome", "Sandbox", "run_outcome"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("dagster_lakechecks.orchestration.sandbox"), name)


if find_spec("pytest"):
    import pytest

    @pytest.fixture
    def lake_sandbox(tmp_path: Path) -> Iterator[Sandbox]:
        """An empty lake and a Dagster instance, for one test."""
        from dagster_lakechecks.orchestration.sandbox import Sandbox

        with Sandbox(tmp_path / "lake_sandbox") as sandbox:
            yield sandbox
