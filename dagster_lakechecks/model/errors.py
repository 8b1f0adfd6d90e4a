"""Every error that the library raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagster_lakechecks.model.result import Report


class LakeChecksError(Exception):
    """The base of all errors of this library.

    A load that raises one has written nothing, unless it is a `CommitUnknown`.
    """


class ConfigError(LakeChecksError, ValueError):
    """An option or an argument is wrong. The message names it, and says what to give."""


class InvalidRule(LakeChecksError, ValueError):
    """A rule has a bad argument, does not fit its table, or can't be read. Correct the rule."""


class InvalidData(LakeChecksError):
    """A batch can't be written without losing or changing a value. Nothing was written.

    Fix the batch, or let the table change with `on_schema_change="follow"`.

    Attributes:
        rejection_id: The id for `Lake.resend`, if `keep_rejected` kept the batch.
    """

    rejection_id: str | None = None


class QueryFailed(LakeChecksError):
    """DuckDB could not run a statement, and the message says why. Nothing was written."""


class LakeUnavailable(LakeChecksError):
    """The lake's catalog, storage or extensions can't be used. Try again once they can."""


class LakeNotFound(LakeUnavailable):
    """There is no lake at this location. Check it, or open it without `read_only` to create one."""


class LockTimeout(LakeUnavailable):
    """Another writer held the lock for longer than `lock_timeout`. It is safe to try again."""


class CommitConflict(LakeChecksError):
    """Another client committed first. Nothing was written, and it is safe to try again."""


class CommitUnknown(LakeChecksError):
    """The catalog's answer to a commit was lost, and the outcome could not be looked up.

    The load was committed either whole or not at all. Look in `Lake.history` before you repeat an
    append that has no `load_id`.
    """


class ChecksFailed(LakeChecksError):
    """The gate rejected a load. Nothing was written.

    Fix the rows or the rule and load again, or `waive` the check for one load.

    Attributes:
        report: A `Report`, with the result of every check.
        refusals: Causes other than a failed check, such as too many quarantined rows.
        tables: The tables that the load would have written.
        rejection_id: The id for `Lake.resend`, if `keep_rejected` kept the batch.

    Example:
        try:
            lake.write("orders", pa.table({"id": [3], "amount": [-5]}))
        except ChecksFailed as error:
            assert error.report["positive"].sample == ({"id": 3, "amount": -5},)
    """

    rejection_id: str | None = None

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
        self.tables = tuple(tables)

    def __reduce__(self) -> tuple[type[ChecksFailed], tuple[object, ...], object]:
        arguments = str(self), self.report, self.refusals, self.tables
        return type(self), arguments, {"rejection_id": self.rejection_id}
