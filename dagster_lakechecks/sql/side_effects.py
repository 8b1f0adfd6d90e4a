"""SQL that looks like a query, and yet changes the lake.

DuckLake's maintenance runs as table functions, which even a READ ONLY transaction lets write and
delete files. So they are found by name, also in the views and macros that the SQL names.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import duckdb

from dagster_lakechecks.model.errors import ConfigError, LakeChecksError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import outline, purity, syntax
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.outline import Tokens, word

_BEFORE_A_NEW_NAME = ("into", "table", "view", "macro", "function", "exists", "as", "with", ")")
_OF_FILES = {
    *("copy", "glob", "st_read", "csv", "tsv", "json", "jsonl", "ndjson", "parquet"),
    *("xlsx", "avro", "gz", "zst", "db", "duckdb"),
}


@dataclass(frozen=True)
class _Mentions:
    writers: frozenset[str]
    names: frozenset[str]
    any_name: bool
    """It reads a table or view whose name it computes."""


def writers(sql: str, namespace: Namespace) -> set[str]:
    """The functions with an effect that the SQL may call. DuckLake's are without their prefix."""
    return {function for found in _reached(sql, namespace) for function in found.writers}


def mentioned(sql: str, namespace: Namespace) -> set[str]:
    """Every folded name and text in it, and in the views and macros that it may use."""
    return {name for found in _reached(sql, namespace) for name in found.names}


def may_read_outside(sql: str, namespace: Namespace) -> bool:
    """Whether it may read a file or a server, which can change. Where in doubt, it may."""
    return any(
        name.startswith("read_")
        or name.endswith(("_scan", "_query"))
        or name.rpartition(".")[2] in _OF_FILES
        for name in mentioned(sql, namespace)
    )


def _reached(sql: str, namespace: Namespace) -> Iterator[_Mentions]:
    bodies = [*((view.name, view.sql) for view in namespace.views.values()), *namespace.macros]
    pending, seen = [_mentions(sql)], {sql}
    while pending:
        yield (mentions := pending.pop())
        for name, body in bodies:
            if body not in seen and (mentions.any_name or name.folded[1] in mentions.names):
                seen.add(body)
                pending.append(namespace.memo.of(_mentions, body))


def why_writing(sql: str, namespace: Namespace, allowed: Collection[str] = ()) -> str | None:
    function = min(writers(sql, namespace).difference(allowed), default=None)
    if function in purity.RUNNERS_OF_TEXT:
        return f"calls {function}(), which could write. Give that one SELECT, as a plain string."
    return function and (
        f"calls {function}(), which acts outside the gate. Use lake.upkeep() for maintenance, or "
        "lake.connection() to bypass the gate."
    )


def require_reading(
    sql: str, namespace: Namespace, what: str, error: type[LakeChecksError] = ConfigError
) -> None:
    if why := why_writing(sql, namespace):
        raise error(f"{what} only reads, and this SQL {why}")


def only_selects(sql: str) -> bool:
    """Whether every statement is a SELECT, or an EXPLAIN that runs nothing else."""
    return all(
        statement.type == duckdb.StatementType.SELECT
        or (statement.type == duckdb.StatementType.EXPLAIN and _explains_safely(statement.query))
        for statement in syntax.statements(sql)
    )


def _explains_safely(sql: str) -> bool:
    tokens = outline.outline(sql).rest
    for place, token in enumerate(tokens):
        if token.depth:
            continue
        with suppress(duckdb.ParserException):  # the options end where a statement starts
            if syntax.statements(inner := outline.text(tokens[place:])):
                runs = any(fold(t.value) in ("analyze", "analyse") for t in tokens[:place])
                return not runs or only_selects(inner)
    return False


def _mentions(sql: str) -> _Mentions:
    tokens = outline.tokenize(sql)
    names = {fold(token.value) for token in tokens}
    found, any_name = set(), False
    for function, place in _calls(tokens):
        any_name |= function == "query_table"
        if function in purity.WRITERS:
            found.add(function)
        elif function in purity.RUNNERS_OF_TEXT:
            inner = _select_given(function, tokens[place:])
            if inner is None:
                found.add(function)
                continue
            within = _mentions(inner)
            found |= within.writers
            names |= within.names
            any_name |= within.any_name
    return _Mentions(frozenset(found), frozenset(names), any_name)


def _calls(tokens: Tokens) -> Iterator[tuple[str, int]]:
    """Each name that is called, and where its arguments start. A list of columns is not a call."""
    for place, token in enumerate(tokens):
        if word(tokens, place + 1) == "(":
            before = place - 1
            while word(tokens, before) == ".":
                before -= 2
            if word(tokens, before) not in _BEFORE_A_NEW_NAME and not _is_cte(tokens, place):
                yield fold(token.value).removeprefix("ducklake_"), place + 2


def _is_cte(tokens: Tokens, place: int) -> bool:
    end = place + 2
    while end < len(tokens) and tokens[end].depth > tokens[place].depth:
        end += 1
    following = tokens[end + 1 : end + 4]
    return outline.starts(following, "as (") or outline.starts(following, "as not materialized")


def _select_given(function: str, arguments: Tokens) -> str | None:
    """The text that a function is given to run, if that is a constant and a SELECT."""
    if function != "query":  # the others are first told the database
        arguments = arguments[2:] if word(arguments, 1) == "," else ()
    if word(arguments, 1) not in (",", ")") or not arguments[0].is_string:
        return None
    sql = arguments[0].value
    several = any(token.word == ";" for token in outline.tokenize(sql)[:-1])
    is_select = outline.outline(sql).verb in ("select", "values", "(") and not several
    return sql if is_select or function == "query" else None  # query() itself takes no other
