"""A script's statements, and what each of them can change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import Literal

from duckdb import StatementType

from dagster_lakechecks.sql import outline, syntax
from dagster_lakechecks.sql.outline import Outline, Tokens, word

_ON_ROWS = (
    *(StatementType.INSERT, StatementType.UPDATE),
    *(StatementType.DELETE, StatementType.MERGE_INTO),
)
_ON_DEFINITIONS = (StatementType.CREATE, StatementType.ALTER, StatementType.DROP)
_NOT_OF_A_DATABASE = {"secret", "database", "prepare", "deallocate"}
Clearing = Literal["all", "some"]


@dataclass(frozen=True)
class Command:
    """One statement, as its author wrote it."""

    sql: str
    type: StatementType
    tokens: Tokens

    @staticmethod
    def all_in(script: str) -> Iterator[Command]:
        """Raises DuckDB's error before the first, if any statement does not parse."""
        whole = syntax.statements(script)
        groups = groupby(outline.tokenize(script), lambda token: token.word == ";")
        pieces = [tuple(tokens) for is_end, tokens in groups if not is_end]
        for tokens in pieces:
            sql = outline.text(tokens)
            # The parser makes several of one, as it does of a PIVOT, and gives those no text.
            parts = whole if len(pieces) == 1 else syntax.statements(sql)
            types = [part.type for part in parts if part.type != StatementType.TRANSACTION]
            if word(tokens) == "alter":
                types = types[:1]
            elif sum(bool(part.query) for part in parts) > 1 or word(tokens) == "import":
                types = [StatementType.MULTI]
            yield Command(sql, types[-1] if types else StatementType.TRANSACTION, tokens)

    @cached_property
    def outline(self) -> Outline:
        return outline.outline_of(self.tokens)

    @property
    def is_query(self) -> bool:
        return self.type in (StatementType.SELECT, StatementType.CALL)

    @property
    def changes_rows(self) -> bool:
        copies_in = self.type == StatementType.COPY and bool(self.outline.name)
        return self.type in _ON_ROWS or copies_in

    @property
    def changes_definitions(self) -> bool:
        is_elsewhere = {self.outline.verb, self.outline.kind} & _NOT_OF_A_DATABASE
        return self.type in _ON_DEFINITIONS and not is_elsewhere

    @property
    def may_remove_rows(self) -> bool:
        return self.type not in (StatementType.INSERT, StatementType.COPY)

    @property
    def brings_rows(self) -> bool:
        """Whether it is a load, and no mere correction or change of a definition."""
        return self.outline.verb in ("insert", "merge", "copy") or bool(self.query_of_new_table)

    @property
    def clears(self) -> Clearing | None:
        """Which of a table's rows it takes away, so that others can be loaded in their place."""
        verb = self.outline.verb
        if verb == "delete" and outline.after(self.outline.rest, "where"):
            return "some"
        return "all" if verb in ("delete", "truncate", "create") else None

    @property
    def query_of_new_table(self) -> Tokens:
        is_table = (self.outline.verb, self.outline.kind) == ("create", "table")
        return outline.after(self.outline.rest, "as") if is_table else ()

    @property
    def target(self) -> tuple[str, ...]:
        """The name of the table, view or macro that it changes."""
        return self.outline.name[:-1] if self.outline.kind == "column" else self.outline.name

    @property
    def says_temporary(self) -> bool:
        modifiers = takewhile(lambda token: token.word != self.outline.kind, self.tokens)
        return self.outline.verb == "create" and any(t.word.startswith("temp") for t in modifiers)
