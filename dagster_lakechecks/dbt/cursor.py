"""What dbt, and a model in Python, hold in place of DuckDB's cursor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from dagster_lakechecks.dbt.transactions import Transactions
from dagster_lakechecks.gate.connection.face import FETCHING, GatedConnection


class GatedCursor:
    rowcount = -1

    def __init__(
        self, transactions: Transactions, settings: Sequence[str], is_copy: bool = False
    ) -> None:
        self._transactions, self._settings, self._is_copy = transactions, settings, is_copy
        self._result: Any = GatedConnection(transactions.block)

    def execute(self, query: str, parameters: Any = None) -> Self:
        # dbt gives each copy the profile's settings, which their one connection has already.
        if not (self._is_copy and query.startswith(tuple(f"SET {n} = " for n in self._settings))):
            self._result = self._transactions.run(query, parameters)
        return self

    def cursor(self) -> GatedCursor:
        """It shares the transaction."""
        return GatedCursor(self._transactions, self._settings, is_copy=True)

    def begin(self) -> Self:
        return self.execute("BEGIN")

    def commit(self) -> Self:
        return self.execute("COMMIT")

    def rollback(self) -> None:
        self._transactions.roll_back()

    def interrupt(self) -> None:
        self._transactions.interrupt()

    def close(self) -> None:
        if not self._is_copy:
            self._transactions.close()

    def __getattr__(self, name: str) -> Any:
        if name in FETCHING or name == "description":
            return getattr(self._result, name)
        return getattr(GatedConnection(self._transactions.block), name)
