"""Whom a gate writes for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit


class Caller:
    """A script, which adds nothing to its own writes. A step of a Dagster run does."""

    def write_options(self, table: TableName, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """Those of a write, completed. Nothing is `given` for SQL."""
        return given or {}

    def commit_options(self, given: CommitOptions) -> CommitOptions:
        return given

    def landed(self, commit: Commit) -> None:
        """Called once the lock is free."""

    def rejected(self, error: ChecksFailed) -> ChecksFailed:
        """Called once the lock is free. It gives the error to raise."""
        return error

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except ChecksFailed as error:
            if (told := self.rejected(error)) is error:
                raise
            raise told from None
