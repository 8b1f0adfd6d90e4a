"""Stopping a source at the first row for which the gate is sure to reject the load.

Whatever is in doubt is left to the gate, which runs in full on every load that gets past here.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import duckdb

from dagster_lakechecks.catalog.database import Session, unique_name
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.checking import invariants
from dagster_lakechecks.checking.evaluation import blank_result
from dagster_lakechecks.checking.verdict import Terms, judge
from dagster_lakechecks.gate.decision import rejection
from dagster_lakechecks.gate.steps import load_ids
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.result import CheckResult, Report
from dagster_lakechecks.rulebook.book import Entry, with_severities
from dagster_lakechecks.rulebook.editing import Declaration, declare
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.quoting import column_of, identifier
from dagster_lakechecks.writing.conversion import changed, convert
from dagster_lakechecks.writing.sqltypes import Type

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate


class FailFast:
    """A `writing.Guard` made of the rules that any one bad row would fail."""

    def __init__(self, gate: Gate, table: TableName, options: WriteOptions) -> None:
        self._database, self._table, self._options = gate.database, table, options
        self._terms = Terms("load", options.action, gate.options.strict or options.strict)
        self._plans: dict[tuple[Column, ...], tuple[str, str]] = {}
        with gate.database.session() as session:
            book, base = gate.shelf.latest(session)
            existing = describe(session, session.table(table)) if table in book.table_ids else ()
            is_left_out = load_ids.has_landed(session, base, book, table, options.load_id)
        self._types = {fold(column.name): column.type for column in existing}
        self._book, self._existing, self._severities = book, existing, gate.options.severities
        self._may_not_land = is_left_out or options.sequence_by  # a newer row may outdate any row
        self._entries: list[Entry] = []

    def __call__(self, select: str, columns: Sequence[Column]) -> str:
        if (key := tuple(columns)) not in self._plans:
            with self._database.session() as session:
                self._plans[key] = self._plan(session, columns)
        before, after = self._plans[key]
        return f"{before}({select}){after}"

    def raise_if_it_stopped(self, error: duckdb.Error) -> None:
        message = str(error).removeprefix("Invalid Input Error: ")
        for entry in self._entries:
            if message.startswith(invariants.heading(entry.name)):
                note = f"fail_fast stopped at the first bad row, so no other check ran. {message}"
                result = replace(self._of_one_row(entry), n_fail=None, n_checked=None, note=note)
                raise rejection([str(self._table)], Report((result,)), []) from None

    def _plan(self, session: Session, columns: Sequence[Column]) -> tuple[str, str]:
        """The SQL before and after the source. Rules see each value as the table will hold it."""
        self._entries = [] if self._may_not_land else self._own_entries(columns)
        prefix, alias = unique_name("given"), identifier(self._table.name)
        given = {f"{prefix}_{index}": column for index, column in enumerate(columns)}
        values, names, excuses = list(given), [], []
        for value, column in given.items():
            source = Type.parse(session, column.type)
            if target := self._stored_type(session, column, source):
                values.append(f"{convert(value, source, target)} AS {identifier(column.name)}")
                names.append(column.name)
                excuses.append(changed(value, source, target))  # it has a better error coming
        nulls = ", ".join(f"CAST(NULL AS {c.type}) AS {value}" for value, c in given.items())
        example = f"(SELECT {', '.join(values)} FROM (SELECT {nulls})) AS {alias}"
        conditions = [(entry, self._condition(entry, example)) for entry in self._entries]
        for entry, broken in conditions:
            if self._of_one_row(entry).action == "quarantine":  # it may take the bad row away
                excuses.append(broken or "true")
        if self._options.delete_when is not None:
            is_delete = f"TRY(({self._options.delete_when}\n))"
            excuses.append(is_delete if _binds(is_delete, example) else "true")
        unless = "".join(f" AND ({excuse}) IS NOT TRUE" for excuse in excuses if excuse)
        stops = [
            self._stop(entry, broken + unless, names)
            for entry, broken in conditions
            if broken and self._of_one_row(entry).rejects
        ]
        restored = ", ".join(f"{value} AS {identifier(c.name)}" for value, c in given.items())
        return (
            f"SELECT {restored} FROM (SELECT *, {' AND '.join(stops) or 'true'} AS {prefix} "
            f"FROM (SELECT {', '.join(values)} FROM ",
            f" AS source({', '.join(given)})) AS {alias}) WHERE {prefix}",
        )

    def _own_entries(self, columns: Sequence[Column]) -> list[Entry]:
        declared = Declaration.of(self._table, self._options)
        book = declare(self._book, declared, lambda _: (*self._existing, *columns))
        return [e for e in with_severities(book, self._severities) if e.owner == self._table]

    def _stored_type(self, session: Session, column: Column, given: Type) -> Type | None:
        """None where it depends on the rows."""
        options, name = self._options, fold(column.name)
        declared = {fold(key): sql for key, sql in (options.contract or {}).items()}.get(name)
        held = self._types.get(name)
        may_change = options.on_schema_change == "follow" or "VARCHAR" in (held or "")
        if declared is None and held not in (None, column.type) and may_change:
            return None
        try:
            return Type.parse(session, declared or held or column.type).stored(session)
        except (duckdb.Error, TypeError):  # a wrong contract, which the write refuses by name
            return None

    def _condition(self, entry: Entry, example: str) -> str | None:
        """True for a row that breaks the rule. None if one row of the batch can't tell."""
        kind, reading = entry.kind, entry.reading
        if not kind.can_fail_fast or reading.volatile:
            return None
        # TRY binds no subquery, and leaves a row that raises an error for the gate to report.
        broken = f"TRY({kind.invariant(private=False)})"
        if not trees.names_its_columns(syntax.parse_expression(broken)):
            return None
        named = "".join(f", {column_of(self._table, n)}" for n in reading.special_columns)
        return broken if _binds(broken + named, example) else None

    def _stop(self, entry: Entry, broken: str, names: Sequence[str]) -> str:
        listing = entry.kind.spec.get("listing", names)
        shown = [name for name in listing if fold(name) in map(fold, names)]
        private = not self._database.show_values or entry.record.policy.sample == 0
        return invariants.stop_at(broken, entry.name, entry.label, [] if private else shown)

    def _of_one_row(self, entry: Entry) -> CheckResult:
        """The verdict on one failing row, in a load however large."""
        policy = entry.record.policy
        result = replace(blank_result(entry), scope="load", n_checked=sys.maxsize)
        if policy.action == "quarantine" and not self._terms.override:
            return replace(result, action="quarantine")
        return judge(replace(result, n_fail=1, n_new=1), policy, self._terms)


def _binds(values: str, rows: str) -> bool:
    try:
        syntax.ask_duckdb(f"DESCRIBE SELECT {values} FROM {rows}")
    except duckdb.Error:
        return False
    return True
