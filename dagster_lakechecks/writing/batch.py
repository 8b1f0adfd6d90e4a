"""A copy of a source that can be read again, and what has been found out about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dagster_lakechecks.catalog.database import Row, Session
from dagster_lakechecks.catalog.tables import Column


@dataclass(eq=False)
class Batch:
    """The rows of one load. Every session of the database can read them until `close`."""

    relation: str
    columns: tuple[Column, ...]
    n_rows: int
    untyped: frozenset[str] = frozenset()
    """Columns that came with no type, or a guessed one, as they hold only NULLs or empty lists."""
    release: Callable[[], None] | None = field(default=None, repr=False)
    _answers: dict[str, list[Row]] = field(default_factory=dict, repr=False)

    def ask(self, session: Session, query: str) -> list[Row]:
        """Run a query over rows that never change. Its answer is kept for the locked phase."""
        if query not in self._answers:
            self._answers[query] = session.execute(query)
        return self._answers[query]

    def count(self, session: Session, rows: str, conditions: Sequence[str]) -> Row:
        """How many of `rows` meet each condition, in one scan."""
        if not conditions:
            return ()
        counts = ", ".join(f"coalesce(count_if({condition}), 0)" for condition in conditions)
        return self.ask(session, f"SELECT {counts} FROM {rows}")[0]

    def close(self) -> None:
        release, self.release = self.release, None
        if release:
            release()

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
