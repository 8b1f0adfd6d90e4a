"""A few failing rows, small and plain enough for a log or a web page."""

import math
from collections.abc import Mapping

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import INTEGERS, describe
from dagster_lakechecks.model.limits import (
    MAX_SAMPLE_CELL_CHARACTERS,
    MAX_SAMPLE_COLUMNS,
    MAX_SAMPLE_ROWS,
)
from dagster_lakechecks.model.result import Cell

_PLAIN_TYPES = INTEGERS | {"BOOLEAN", "DOUBLE"}


def take_sample(session: Session, select: str, n_rows: int) -> tuple[Mapping[str, Cell], ...]:
    """Numbers and booleans stay as they are; all else becomes text, and long text is cut."""
    if n_rows == 0:
        return ()
    columns = describe(session, f"(FROM ({select}))")[:MAX_SAMPLE_COLUMNS]
    cells = ", ".join(
        f"#{i}"
        if column.type in _PLAIN_TYPES
        else f"left(CAST(#{i} AS VARCHAR), {MAX_SAMPLE_CELL_CHARACTERS + 1})"
        for i, column in enumerate(columns, start=1)
    )
    rows = session.execute(f"SELECT {cells} FROM ({select}) LIMIT {min(n_rows, MAX_SAMPLE_ROWS):d}")
    return tuple(
        {column.name: _plain(cell) for column, cell in zip(columns, row, strict=True)}
        for row in rows
    )


def _plain(cell: Cell) -> Cell:
    if isinstance(cell, float) and not math.isfinite(cell):
        return str(cell)
    if isinstance(cell, str) and len(cell) > MAX_SAMPLE_CELL_CHARACTERS:
        return f"{cell[: MAX_SAMPLE_CELL_CHARACTERS - 1]}…"
    return cell
