"""Text for a terminal. The lake's text is anyone's, so it is never markup, and never raw."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from dagster_lakechecks.model.result import Report

if TYPE_CHECKING:
    from dagster_lakechecks.audit.history import HistoryEntry

_WIDEST_CELL = 80
_COLOURS = {
    **dict.fromkeys(("passed", "verified"), "green"),
    **dict.fromkeys(("warned", "unvalidated", "unverifiable", "incomplete", "skipped"), "yellow"),
    **dict.fromkeys(("failed", "errored", "unsupported", "differs", "damaged"), "red"),
    **dict.fromkeys(("UNGATED", "UNREADABLE"), "magenta"),
}


def printable(text: str, keep_lines: bool = False) -> str:
    """Control characters spelled out, so that they can't move the cursor or forge a line."""
    if keep_lines:
        return "\n".join(map(printable, text.split("\n")))
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], status: int = -1) -> str:
    """Aligned columns, without those that are empty. The column `status` is coloured.

    Rich's tables take a millisecond a row, which is too slow for a long history.
    """
    lines = [list(map(printable, header)), *([_cell(value) for value in row] for row in rows)]
    shown = [i for i in range(len(header)) if len(lines) == 1 or any(li[i] for li in lines[1:])]
    widths = {i: min(max(_width(line[i]) for line in lines), _WIDEST_CELL) for i in shown}

    def padded(line: list[str], i: int) -> str:
        colour = _COLOURS.get(line[i]) if i == status else None
        text = click.style(line[i], fg=colour, bold=True) if colour else line[i]
        return text + " " * (widths[i] - _width(line[i]))

    return "\n".join("  ".join(padded(line, i) for i in shown).rstrip() for line in lines)


def paragraphs(report: Report) -> Iterator[str]:
    if report:
        yield table(
            ("check", "status", "severity", "failing", "table", "label"),
            ((r.name, r.status, r.severity, r.n_fail, r.table, r.label) for r in report),
            status=1,
        )
    for result in report.failures:
        waived = result.waiver and f"waived ({result.waiver})"
        yield "\n" + printable(": ".join(filter(None, (result.name, result.note, waived))))
        if result.sample:
            yield table(
                list(result.sample[0]), map(with_nulls, (r.values() for r in result.sample))
            )


def what_changed(entry: "HistoryEntry") -> str:
    words = {
        (True, True): "(rules and views)",
        (True, False): "(rules)",
        (True, None): "(rules)",
        (False, True): "(views)",
        (None, True): "(views, perhaps rules)",
        (None, None): "(rules or views)",
    }.get((entry.changed_checks, entry.changed_views))
    seals = [*(f"(sealed {t})" for t in entry.sealed), *(f"(unsealed {t})" for t in entry.unsealed)]
    return ", ".join([*map(str, entry.tables), *([words] if words else []), *seals])


def with_nulls(row: Iterable[object]) -> list[object]:
    return ["NULL" if value is None else value for value in row]


def shortened(text: str | None) -> str | None:
    return text if text is None or len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 1]}…"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)
