"""Printing results and progress."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from dagster_lakechecks.model.result import Report
from dagster_lakechecks.reporting.as_json import json_text
from dagster_lakechecks.reporting.text import paragraphs, printable, table

PASS, FAIL, ERROR = 0, 1, 2

SECONDS_BETWEEN_LINES = 5.0


def say(text: object = "") -> None:
    _echo(printable(str(text), keep_lines=True))


def say_json(value: object) -> None:
    click.echo(json_text(value))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], status: int = -1) -> None:
    _echo(table(header, rows, status))


def say_report(report: Report) -> None:
    for paragraph in paragraphs(report):
        _echo(paragraph)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and in a log a line now and then. Both go to standard error."""
    if not sys.stderr.isatty():
        yield _progress_lines(doing)
        return
    from rich import console
    from rich import progress as bars

    columns = (bars.TextColumn(doing), bars.BarColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _progress_lines(doing: str) -> Callable[[int, int], None]:
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            click.echo(f"{doing}: {done:,} of {total:,}", err=True)

    return report


def _echo(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
