"""The rows that a report shows. They are all that it reads of the data, so their time is capped."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import duckdb

from dagster_lakechecks.catalog.database import Session, use_schema
from dagster_lakechecks.checking.samples import take_sample
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.steps import quarantine
from dagster_lakechecks.gate.steps.quarantine import GIVEN_COLUMNS, RULES, TIME
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import Cell
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rules.kinds._kind import RowKind
from dagster_lakechecks.sql.quoting import literal

SECONDS_IN_ALL = 4.0
"""Failing rows get what the rest of the report has left of these."""
LEAST_SECONDS = 0.5
SECONDS_FOR_QUARANTINED = 0.5
_WITHHELD = "No rows are shown, because sample is 0."
_NO_TIME = "No rows are shown, to keep the report quick."


@dataclass(frozen=True)
class Examples:
    rows: tuple[Mapping[str, Cell], ...] = ()
    note: str | None = None


@dataclass(frozen=True)
class Quarantined:
    table: TableName
    n_rows: int
    by_rule: list[tuple[str, int, Examples]]


def failing(gate: Gate, entries: Iterable[Entry], started: float) -> dict[str, Examples]:
    """By name, in the order given until the time is up. A check's own run keeps its `sample`."""
    found, end = {}, max(started + SECONDS_IN_ALL, time.monotonic() + LEAST_SECONDS)
    for entry in entries:
        if entry.sql is None:
            found[entry.name] = Examples(note=entry.record.unsupported)
        elif not _n_shown(gate, entry):
            found[entry.name] = Examples(note=_WITHHELD)
        elif (left := end - time.monotonic()) <= 0:
            found[entry.name] = Examples(note=_NO_TIME)
        else:
            found[entry.name] = _of_run(gate, entry, max(left / 2, 0.5))  # one can't use it all
    return found


def quarantined(gate: Gate, book: Rulebook) -> Iterator[Quarantined]:
    """What waits in quarantine, counted in full."""
    spent = 0.0
    with gate.database.session() as session:
        use_schema(session.connection, session.alias, "main")
        for table in quarantine.owners(session, book.namespace):
            n_rows, counts = session.execute(
                f"SELECT count(*) FILTER (place = 1), histogram(rule) FROM (SELECT unnest({RULES}) "
                f"AS rule, generate_subscripts({RULES}, 1) AS place "
                f"FROM ({quarantine.waiting(session, table)}))"
            )[0]
            if not n_rows:
                continue
            entries = {name: _own_rule(book, table, name) for name in counts or ()}
            private = [name for name, e in entries.items() if not (e and _n_shown(gate, e))]
            by_rule = []
            for name, entry in entries.items():
                started = time.monotonic()
                if entry is None:
                    examples = Examples(note="No rows are shown, because the rule is gone.")
                elif name in private or spent >= SECONDS_FOR_QUARANTINED:
                    examples = Examples(note=_WITHHELD if name in private else _NO_TIME)
                else:
                    examples = _set_aside(
                        session, table, name, entry, private, _n_shown(gate, entry)
                    )
                spent += time.monotonic() - started
                by_rule.append((name, counts[name], examples))
            yield Quarantined(table, n_rows, by_rule)


def _own_rule(book: Rulebook, table: TableName, name: str) -> Entry | None:
    """Another check of that name says nothing of what these rows may show."""
    entry = book.entries.get(fold(name))
    return entry if entry and entry.owner == table and isinstance(entry.kind, RowKind) else None


def _n_shown(gate: Gate, entry: Entry) -> int:
    return gate.options.rows_shown(entry.record.policy)


def _of_run(gate: Gate, entry: Entry, seconds: float) -> Examples:
    limit = min(seconds, gate.options.check_timeout or seconds)
    hurried = replace(gate, options=replace(gate.options, check_timeout=limit))
    started = time.monotonic()
    (result,) = hurried.run_checks(lambda book: [entry])
    if result.status == "errored":
        return Examples(note=_NO_TIME if time.monotonic() - started >= limit else result.note)
    return Examples(
        result.sample, "It passed when it was run for this report." if result.ok else None
    )


def _set_aside(
    session: Session, table: TableName, name: str, entry: Entry, private: list[str], n_rows: int
) -> Examples:
    """The latest, but none that also broke a rule whose rows may not be shown."""
    listing = entry.kind.listing if isinstance(entry.kind, RowKind) else "*"
    select = (
        f"SELECT {listing} FROM (SELECT {GIVEN_COLUMNS} "
        f"FROM ({quarantine.waiting(session, table, name)}) "
        f"WHERE NOT list_has_any({RULES}, [{', '.join(map(literal, private))}]::VARCHAR[]) "
        f"ORDER BY {TIME} DESC)"
    )
    try:
        rows = take_sample(session, select, n_rows)
    except duckdb.BinderException:
        return Examples(
            note="No rows are shown, because they lack the columns that the rule lists."
        )
    return Examples(
        rows, None if rows else "No rows are shown, because another rule withholds them."
    )
