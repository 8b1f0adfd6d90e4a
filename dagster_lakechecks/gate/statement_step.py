"""A user's statement as a step, which must show the same rows if it is run again."""

from __future__ import annotations

from collections import Counter

import pyarrow as pa

from dagster_lakechecks.catalog.database import Parameters
from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.gate.steps import statement
from dagster_lakechecks.model.errors import QueryFailed
from dagster_lakechecks.model.source import detached
from dagster_lakechecks.sql.namespace import Namespace


class Statement:
    def __init__(self, sql: str, parameters: Parameters) -> None:
        statement.require_one_statement(sql)
        self._sql = sql
        self._parameters = detached(parameters)  # the caller may reuse its list or dict
        self._shown: pa.Table | None = None

    def __call__(self, attempt: Attempt) -> tuple[pa.Table, Namespace]:
        result = attempt.sql(self._sql, self._parameters)
        if self._shown is not None and not _same_rows(self._shown, result):
            raise QueryFailed(
                "A check raised an error, so the transaction had to be written again, and one of "
                "its statements then gave other rows than it had shown. Nothing was written. "
                "Mend the check that raises, for example with TRY_CAST."
            )
        self._shown = result
        return result, attempt.book.namespace


def _same_rows(first: pa.Table, second: pa.Table) -> bool:
    if first.equals(second):
        return True
    return Counter(map(repr, first.to_pylist())) == Counter(map(repr, second.to_pylist()))
