"""Gathering a contract's rules, each once and under a name of its own."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, count
from typing import Any

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.imported import Imported, Unenforced
from dagster_lakechecks.rules.formats.odcs.elements import Element

TOOL = "odcs"


class Collector:
    def __init__(self) -> None:
        self.imported = Imported(TOOL)
        self._by_name: dict[str, tuple[TableName, Rule]] = {}

    def clause(self, element: Element, key: str) -> AbstractContextManager[None]:
        return self.imported.clause(f"{element.place} {key}")

    def leave(self, element: Element, key: str, reason: str) -> None:
        self.imported.unenforced.append(Unenforced(f"{element.place} {key}", reason))

    def add(self, element: Element, rule: Rule) -> None:
        """Two clauses may say the same, or say different things under one name."""
        table = TableName(element.table.schema or "main", element.table.name)
        stem = rule.name or rule.stem
        others = (replace(rule, name=None, stem=f"{stem}_{n}" if n > 1 else stem) for n in count(1))
        for named in chain([rule], others):
            owner, first = self._by_name.setdefault(fold(named.name_on(table)), (table, named))
            if first is named:
                return self.imported.add(element.table.schema, table.name, [named])
            if owner == table and replace(first, label=named.label) == named:
                break
        return None


def unnamed(
    made_by: Callable[..., Rule], element: Element, key: str, sql: str, **rest: Any
) -> Rule:
    """A rule in SQL that is named after its table, as other rules are."""
    stem = f"{element.column}__{key}" if element.path else key
    return replace(made_by(stem, sql, **rest), name=None, stem=stem)
