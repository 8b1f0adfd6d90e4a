"""The parts that this package's errors and logs share."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.model.limits import MAX_SAMPLE_CELL_CHARACTERS
from dagster_lakechecks.model.names import TableName

log = logging.getLogger("dagster_lakechecks.writing")

SECONDS_BETWEEN_NOTICES = 10.0


def names(columns: Iterable[str]) -> str:
    return ", ".join(map(repr, columns))


def such_as(value: object) -> str:
    text = str(value)
    cut = "…" if len(text) > MAX_SAMPLE_CELL_CHARACTERS else ""
    return f", such as {text[:MAX_SAMPLE_CELL_CHARACTERS]}{cut}"


def example(session: Session, rows: str, condition: str, *expressions: str) -> str:
    """The values of one row that meets the condition, or nothing where values are withheld."""
    if not session.database.show_values:
        return ""
    texts = ", ".join(f"coalesce(CAST({e} AS VARCHAR), 'NULL')" for e in expressions)
    found = session.execute(f"SELECT {texts} FROM {rows} WHERE {condition} LIMIT 1")
    if not found:
        return ""
    return such_as(found[0][0] if len(expressions) == 1 else f"({', '.join(found[0])})")


class Unfit(Exception):
    """Something in a source can't be stored. `describe` makes the message that a user sees."""

    def __init__(self, problem: str, advice: str, value: object = None) -> None:
        super().__init__(problem)
        self.problem, self.advice, self.value = problem, advice, value

    def describe(self, table: TableName, show_values: bool) -> str:
        shown = such_as(self.value) if show_values and self.value is not None else ""
        return f"The batch for {table} {self.problem}{shown}. {self.advice}"


@contextmanager
def progress(doing: Callable[[], str]) -> Iterator[None]:
    """Log what is going on at intervals, also while one long statement runs."""
    done, started = threading.Event(), time.monotonic()

    def report() -> None:
        while not done.wait(SECONDS_BETWEEN_NOTICES):
            log.info("%s (%.0f s)", doing(), time.monotonic() - started)

    threading.Thread(target=report, name="lakechecks-progress", daemon=True).start()
    try:
        yield
    finally:
        done.set()
