"""Data checks that live in a DuckLake catalog, gate every write, and show in Dagster.

Names are imported on first use, so that scripts and the command line don't pay for Dagster.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagster_lakechecks import rules as rules
    from dagster_lakechecks.catalog.config import S3 as S3
    from dagster_lakechecks.catalog.config import Postgres as Postgres
    from dagster_lakechecks.checking.invariants import enforce as enforce
    from dagster_lakechecks.gate.transaction import Transaction as Transaction
    from dagster_lakechecks.lake import Lake as Lake
    from dagster_lakechecks.model.errors import ChecksFailed as ChecksFailed
    from dagster_lakechecks.model.errors import CommitConflict as CommitConflict
    from dagster_lakechecks.model.errors import CommitUnknown as CommitUnknown
    from dagster_lakechecks.model.errors import ConfigError as ConfigError
    from dagster_lakechecks.model.errors import InvalidData as InvalidData
    from dagster_lakechecks.model.errors import InvalidRule as InvalidRule
    from dagster_lakechecks.model.errors import LakeChecksError as LakeChecksError
    from dagster_lakechecks.model.errors import LakeNotFound as LakeNotFound
    from dagster_lakechecks.model.errors import LakeUnavailable as LakeUnavailable
    from dagster_lakechecks.model.errors import LockTimeout as LockTimeout
    from dagster_lakechecks.model.errors import QueryFailed as QueryFailed
    from dagster_lakechecks.model.result import CheckResult as CheckResult
    from dagster_lakechecks.model.result import Commit as Commit
    from dagster_lakechecks.model.result import Report as Report
    from dagster_lakechecks.model.rule import Check as Check
    from dagster_lakechecks.model.rule import Rule as Rule
    from dagster_lakechecks.model.source import Query as Query
    from dagster_lakechecks.model.source import Window as Window
    from dagster_lakechecks.orchestration.checks.factory import (
        build_lake_checks as build_lake_checks,
    )
    from dagster_lakechecks.orchestration.component.lake_component import (
        LakeComponent as LakeComponent,
    )
    from dagster_lakechecks.orchestration.io.manager import LakeIOManager as LakeIOManager
    from dagster_lakechecks.orchestration.jobs import build_checks_job as build_checks_job
    from dagster_lakechecks.orchestration.jobs import build_checks_schedule as build_checks_schedule
    from dagster_lakechecks.orchestration.jobs import build_upkeep_job as build_upkeep_job
    from dagster_lakechecks.orchestration.jobs import build_upkeep_schedule as build_upkeep_schedule
    from dagster_lakechecks.orchestration.resource import LakeResource as LakeResource
    from dagster_lakechecks.orchestration.sensor.commit_sensor import (
        build_commit_sensor as build_commit_sensor,
    )
    from dagster_lakechecks.orchestration.tables import lake_table as lake_table

_NAMES_BY_MODULE = {
    "catalog.config": "Postgres S3",
    "checking.invariants": "enforce",
    "gate.transaction": "Transaction",
    "lake": "Lake",
    "model.errors": (
        "ChecksFailed CommitConflict CommitUnknown ConfigError InvalidData InvalidRule "
        "LakeChecksError LakeNotFound LakeUnavailable LockTimeout QueryFailed"
    ),
    "model.result": "CheckResult Commit Report",
    "model.rule": "Check Rule",
    "model.source": "Query Window",
    "orchestration.component.lake_component": "LakeComponent",
    "orchestration.checks.factory": "build_lake_checks",
    "orchestration.io.manager": "LakeIOManager",
    "orchestration.jobs": (
        "build_checks_job build_checks_schedule build_upkeep_job build_upkeep_schedule"
    ),
    "orchestration.resource": "LakeResource",
    "orchestration.sensor.commit_sensor": "build_commit_sensor",
    "orchestration.tables": "lake_table",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:  # so that a type checker still sees a mistyped name
    __all__ = sorted([*_MODULES, "rules"])

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            if name == "rules":
                return import_module(f"{__name__}.rules")
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
