"""Whom a gate writes for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dagster_lakechecks.gate.effects import Summary
from dagster_lakechecks.model.errors import ChecksFailed
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rulebook.editing import Declaration
from dagster_lakechecks.sql.namespace import Namespace

Awaited = Mapping[TableName, Callable[[], str | None]]
"""For each table or view, a SELECT of the rows that it will have. None if that is unknown."""


class Caller:
    """A script, which adds nothing to its own writes. A step of a Dagster run does."""

    def write_options(self, table: TableName, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """A write's options, with the caller's added. `given` is None for SQL."""
        return given or {}

    def commit_options(self, given: CommitOptions) -> CommitOptions:
        return given

    def declarations(self, so_far: Summary) -> Sequence[Declaration]:
        """Rules that it knows only once the transaction has written its rows."""
        return ()

    def awaited(self, entry: Entry, namespace: Namespace) -> Awaited:
        """What it has yet to build, if the check may wait for that."""
        return {}

    def landed(self, commit: Commit) -> None:
        """Called once the lock is free."""

    def rejected(self, error: ChecksFailed) -> ChecksFailed:
        """Called once the lock is free. Returns the error to raise."""
        return error

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except ChecksFailed as error:
            if (told := self.rejected(error)) is error:
                raise
            raise told from None
