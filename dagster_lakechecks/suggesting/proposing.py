"""Proposing rules for a table from what its readers take for granted."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.selection import Selection
from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, declare
from dagster_lakechecks.rules.formats.mappings import from_mapping
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.quoting import identifier, identifiers
from dagster_lakechecks.sql.reading import read
from dagster_lakechecks.sql.usage import Key, Origin, Usage, usage_of

Use = Query | str
Readers = Mapping[str, Use | Sequence[str]] | Sequence[Use] | Use
"""Queries over the table. In a mapping each has a name, and may be just a list of columns."""

_MOST_ACCEPTED_VALUES = 12
_LEAST_DISTINCT_SHARE_OF_A_KEY = 0.5


@dataclass(frozen=True)
class Suggestion:
    """A proposed rule, which is not stored yet. See `Lake.suggest`.

    Attributes:
        name: The name that it would have as a check.
        rule: The rule, ready for `Lake.add_checks`.
        reason: The use of the column that calls for it.
        n_fail: Its failures in today's data.
        python, yaml: The rule as text, to paste into a list of rules.
    """

    name: str
    rule: Rule
    reason: str
    n_fail: int
    python: str
    yaml: str


def suggest(gate: Gate, table: TableName, readers: Readers) -> list[Suggestion]:
    with gate.database.session() as session:
        book = gate.shelf.book(session, session.begin())
        book.namespace.require_table(table)
        proposed = _Proposer(session, book, table).for_readers(readers)
    declared = [Declaration(table, tuple(rule for rule, _ in proposed.values()))]
    report = gate.run_checks(Selection(names=list(proposed), declared=declared))
    return [
        Suggestion(name, rule, form["reason"], n_fail, _as_python(form), _as_yaml(form))
        for name, (rule, form) in proposed.items()
        if (n_fail := report[name].n_fail) is not None
    ]


class _Proposer:
    def __init__(self, session: Session, book: Rulebook, table: TableName) -> None:
        self._session, self._book, self._table = session, book, table
        self._columns = cache(self._describe)
        self._distinct_share = cache(self._measure_distinct_share)

    def for_readers(self, readers: Readers) -> dict[str, tuple[Rule, dict[str, Any]]]:
        """By name, each rule and its YAML form. The weightiest use of a column gives the reason."""
        usages = dict(self._usages(readers))
        nullable = {origin for usage in usages.values() for origin in usage.nullable}
        forms = [
            *(f for who, usage in usages.items() for f in self._for_joins(who, usage)),
            *(f for who, usage in usages.items() for f in self._for_divisors(who, usage)),
            *self._for_values(usages),
            *self._for_nulls(usages, nullable),
        ]
        proposed: dict[str, tuple[Rule, dict[str, Any]]] = {}
        for form in forms:
            try:
                rule = from_mapping(form)
                if self._is_new(rule):
                    proposed.setdefault(rule.name_on(self._table), (rule, form))
            except InvalidRule:  # its name is taken, or a value can't be stored in a view
                continue
        return proposed

    def _usages(self, readers: Readers) -> Iterator[tuple[str, Usage]]:
        namespace = self._book.namespace
        queries = [
            (f"The view {name}", view.sql, name.schema)
            for name, view in sorted(namespace.views.items(), key=lambda item: item[0].folded)
            if not namespace.is_among_checks(name)
        ]
        for who, use in _named(readers).items():
            queries.append((who, self._sql_of(who, use), self._session.database.config.schema))
        for who, sql, schema in queries:
            reading = read(sql, namespace, (schema, "main"))
            if self._table in reading.tables:
                yield who, usage_of(reading.tree, lambda table: list(self._columns(table)))

    def _sql_of(self, who: str, use: object) -> str:
        if isinstance(use, list | tuple) and use and all(isinstance(name, str) for name in use):
            known = set(map(fold, self._columns(self._table)))
            if unknown := [name for name in use if fold(name) not in known]:
                raise ConfigError(f"{who} names {unknown[0]!r}, which {self._table} does not have.")
            return f"SELECT {identifiers(use)} FROM {self._session.table(self._table)}"
        sql = use.sql if isinstance(use, Query) else use
        if not isinstance(sql, str):
            raise ConfigError(f"{who} is {use!r}. Give a Query, its SQL, or a list of columns.")
        try:
            syntax.parse(sql)
        except InvalidRule as error:
            raise ConfigError(f"{who}: {error}") from None
        return sql

    def _for_joins(self, who: str, usage: Usage) -> Iterator[dict[str, Any]]:
        for first, second in usage.joins:
            if first == second or self._table not in (first.table, second.table):
                continue
            # The side whose key repeats less is the one that is looked up.
            child, parent = sorted((first, second), key=self._distinct_share)
            if self._distinct_share(parent) <= _LEAST_DISTINCT_SHARE_OF_A_KEY:
                continue
            if parent.table == self._table:
                reason = f"{who} joins {child.table} to it, and a repeated key would double rows."
                yield {"rule": "unique", "columns": list(parent.columns), "reason": reason}
            if child.table == self._table:
                yield {
                    "rule": "relationships",
                    "column": _one_or_many(child.columns),
                    "to": _reference(parent.table, self._table),
                    "field": _one_or_many(parent.columns),
                    "reason": f"{who} joins it to {parent.table}, and expects a match there.",
                }

    def _for_divisors(self, who: str, usage: Usage) -> Iterator[dict[str, Any]]:
        for table, column in usage.divisors:
            if table == self._table:
                prefix = "" if fold(table.schema) == "main" else f"{table.schema}__"
                yield {
                    "rule": "expression",
                    "name": f"{prefix}{table.name}__{column}__not_zero",
                    "sql": f"{identifier(column)} != 0",
                    "label": f"{column} is not 0",
                    "reason": f"{who} divides by it.",
                }

    def _for_values(self, usages: Mapping[str, Usage]) -> Iterator[dict[str, Any]]:
        if not self._session.database.show_values:
            return
        picks: dict[str, tuple[str, set[str | int]]] = {}
        for who, usage in usages.items():
            for (table, column), constants in usage.values:
                if table == self._table:
                    picks.setdefault(column, (who, set()))[1].update(constants)
        for column, (who, picked) in picks.items():
            rows = self._session.execute(
                f"SELECT {identifier(column)}, count(*) FROM {self._session.table(self._table)} "
                f"WHERE {identifier(column)} IS NOT NULL GROUP BY 1 LIMIT ?",
                [_MOST_ACCEPTED_VALUES + 1],
            )
            values = picked | {value for value, _ in rows}
            is_category = len(values) <= _MOST_ACCEPTED_VALUES and any(n > 1 for _, n in rows)
            if is_category and len(set(map(type, values))) == 1:
                yield {
                    "rule": "accepted_values",
                    "column": column,
                    "values": sorted(values),
                    "severity": "warn",
                    "reason": f"{who} picks rows by its value, and knows of no new one.",
                }

    def _for_nulls(
        self, usages: Mapping[str, Usage], nullable: set[Origin]
    ) -> Iterator[dict[str, Any]]:
        uses: tuple[tuple[str, Callable[[Usage], list[Origin]], dict[str, str]], ...] = (
            ("joins on it, and a NULL matches nothing", _joined, {}),
            ("filters on it, and a NULL would drop the row", lambda u: u.filters, {}),
            ("divides by it", lambda u: u.divisors, {}),
            ("selects it", lambda u: u.selected, {"severity": "warn"}),
        )
        for how, origins_of, options in uses:
            for who, usage in usages.items():
                for origin in origins_of(usage):
                    if origin.table == self._table and origin not in nullable:
                        form = {"rule": "not_null", "columns": [origin.column], **options}
                        if self._columns(self._table)[origin.column].nullable:
                            yield {**form, "reason": f"{who} {how}."}

    def _is_new(self, rule: Rule) -> bool:
        name = rule.name_on(self._table)
        if fold(name) in self._book.entries:
            return False
        new = declare(self._book, [Declaration(self._table, (rule,))])[name]
        return not any(
            entry.reading.fingerprint == new.reading.fingerprint or entry.kind.covers(new.kind)
            for entry in self._book
        )

    def _describe(self, table: TableName) -> dict[str, Column]:
        if table not in self._book.namespace.tables:
            return {}
        return {c.name: c for c in describe(self._session, self._session.table(table))}

    def _measure_distinct_share(self, key: Key) -> float:
        whole = " AND ".join(f"{identifier(column)} IS NOT NULL" for column in key.columns)
        ((n_keys, n_rows),) = self._session.execute(
            f"SELECT count(DISTINCT row({identifiers(key.columns)})), count(*) "
            f"FROM {self._session.table(key.table)} WHERE {whole}"
        )
        return float(n_keys / n_rows) if n_rows else 1.0


def _named(readers: Readers) -> Mapping[str, object]:
    if isinstance(readers, Mapping):
        return readers
    listed = readers if isinstance(readers, list | tuple) else [readers]
    return {f"Query {number}": use for number, use in enumerate(listed, start=1)}


def _joined(usage: Usage) -> list[Origin]:
    return [Origin(key.table, c) for pair in usage.joins for key in pair for c in key.columns]


def _one_or_many(columns: tuple[str, ...]) -> str | list[str]:
    return columns[0] if len(columns) == 1 else list(columns)


def _reference(table: TableName, seen_from: TableName) -> str | list[str]:
    if "." in table.schema + table.name:
        return table.to_json()
    return table.name if table.schema == seen_from.schema else ".".join(table.to_json())


def _as_python(form: Mapping[str, Any]) -> str:
    named = (f"{key}={value!r}" for key, value in form.items() if key not in ("rule", "columns"))
    return f"rules.{form['rule']}({', '.join([*map(repr, form.get('columns', ())), *named])})"


def _as_yaml(form: Mapping[str, Any]) -> str:
    legible = json.dumps(form, ensure_ascii=False).isprintable()
    return yaml.safe_dump([form], sort_keys=False, allow_unicode=legible, width=math.inf).rstrip()
