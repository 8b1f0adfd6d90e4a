"""Values that say which rows to write, and which rows they replace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dagster_lakechecks.model.errors import ConfigError


def detached(value: Any) -> Any:
    """A copy that the caller's later changes don't reach."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: detached(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        if set(map(type, value)) <= {str, int, float}:  # a rule may list 100,000
            return type(value)(value)
        return type(value)(map(detached, value))
    return bytes(value) if isinstance(value, bytearray | memoryview) else value


@dataclass(frozen=True)
class Query:
    """A SELECT over the lake, as the source of a write. Its rows never pass through Python.

    Pass it to `Lake.write`, or return it from an asset. It runs in UTC.

    Args:
        sql: One SELECT.
        parameters: A list for its `?` markers, or a mapping for its `$name` markers.

    Example:
        lake.write("large_orders", Query("FROM orders WHERE amount > ?", [30]))
    """

    sql: str
    parameters: Sequence[Any] | Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.sql, str) or not self.sql.strip():
            raise ConfigError(f"Query takes the text of one SELECT, not {self.sql!r}.")
        # A retry reads the parameters again, and by then the caller may have reused them.
        object.__setattr__(self, "parameters", detached(self.parameters))


@dataclass(frozen=True)
class Window:
    """A span of time, as a value in the `partition` of a write.

    Args:
        start: The first date or time in it.
        end: The first one after it.

    Example:
        january = Window(date(2024, 1, 1), date(2024, 2, 1))
        lake.write("visits", pa.table({"day": [date(2024, 1, 31)]}), partition={"day": january})
    """

    start: date
    end: date

    def __post_init__(self) -> None:
        if not isinstance(self.start, date) or not isinstance(self.end, date):
            raise ConfigError(f"Window takes two dates or datetimes, not {self!r}.")


Partition = Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A slice of a table.

A mapping takes the rows that match all of its entries. Each key is a column, or else a SQL
expression; each value is one value, a list of values, or a `Window`. A list of mappings takes the
rows that match any of them, so an empty list takes no rows.
"""
