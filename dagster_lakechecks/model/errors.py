"""Every error that the library raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster_lakechecks.model.result import Report


class LakeChecksError(Exception):
    """The base of all errors of this library."""


class ConfigError(LakeChecksError, ValueError):
    """An option or an argument is wrong."""


class InvalidRule(LakeChecksError, ValueError):
    """A rule can't be declared, stored or understood."""


class InvalidData(LakeChecksError):
    """A batch can't be written without losing or changing a value. Nothing was written."""

    rejection_id: str | None = None
    """Under which `keep_rejected` holds the batch."""


class QueryFailed(LakeChecksError):
    """DuckDB could not run a statement. Nothing was written."""


class LakeUnavailable(LakeChecksError):
    """The lake's catalog, storage or extensions can't be used."""


class LakeNotFound(LakeUnavailable):
    """No lake has been created at this location yet."""


class LockTimeout(LakeUnavailable):
    """Another writer held the lock for longer than `lock_timeout`."""


class CommitConflict(LakeChecksError):
    """Another client committed first. Nothing was written, and it is safe to try again."""


class CommitUnknown(LakeChecksError):
    """The catalog's answer to a commit was lost, and the outcome could not be looked up."""


class ChecksFailed(LakeChecksError):
    """The gate rejected a load. Nothing was written; `report` holds every result."""

    rejection_id: str | None = None
    """Under which `keep_rejected` holds the batch."""

    def __init__(
        self,
        message: str,
        report: Report,
        refusals: Sequence[str] = (),
        tables: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.report = report
        self.refusals = tuple(refusals)
        """The causes that are no check's failure, such as too many rows for the quarantine."""
        self.tables = tuple(tables)
        """Those that the load would have written."""

    def __reduce__(self) -> tuple[type[ChecksFailed], tuple[object, ...], object]:
        arguments = str(self), self.report, self.refusals, self.tables
        return type(self), arguments, {"rejection_id": self.rejection_id}
