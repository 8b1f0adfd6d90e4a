"""The renames that an asset declares."""

from collections.abc import Sequence

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.orchestration.tables import AssetTable


def catch_up(gate: Gate, tables: Sequence[AssetTable], options: CommitOptions) -> None:
    """Before a step writes, give its tables and their columns the names that it declares."""
