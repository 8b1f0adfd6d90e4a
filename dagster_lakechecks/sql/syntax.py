"""SQL as DuckDB's own parser reads it: syntax trees in its JSON form."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import duckdb

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.limits import MAX_RULE_CHARACTERS, MAX_RULE_DEPTH
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.sql import long_lists
from dagster_lakechecks.sql.forms import Node as Node
from dagster_lakechecks.sql.forms import in_known_form
from dagster_lakechecks.sql.long_lists import MOST_ITEMS
from dagster_lakechecks.sql.quoting import literal

_parsed = Memo()
"""Trees by their SQL, and back. Rules are declared before a lake is open, so no `Gate` owns it."""
_one_at_a_time = threading.Lock()


@cache
def _parser(pid: int) -> duckdb.DuckDBPyConnection:
    """One per process, since a connection does not survive a fork."""
    return duckdb.connect(config={"threads": 1})


def ask_duckdb(sql: str, *parameters: str) -> list[tuple[Any, ...]]:
    """Run a query that needs no lake."""
    with _one_at_a_time:
        return _parser(os.getpid()).execute(sql, parameters).fetchall()


def statements(sql: str) -> list[duckdb.Statement]:
    with _one_at_a_time:
        return _parser(os.getpid()).extract_statements(sql)


def parse(select: str) -> Node:
    """The tree of one SELECT."""
    return _parsed.get(select) or _remember(select, None)


def parse_ahead(selects: Iterable[str]) -> None:
    """Parse many in one query, which is several times faster. Errors wait for `parse`."""
    new = [
        s
        for s in set(selects)
        if s not in _parsed and s.count(",") < MOST_ITEMS and len(s) <= MAX_RULE_CHARACTERS
    ]
    with suppress(duckdb.Error):
        for select, text in zip(new, _serialize(new) if new else (), strict=True):
            with suppress(InvalidRule):
                _remember(select, text)


def _serialize(selects: list[str]) -> list[str]:
    # Binding a parameter would make DuckDB import pandas, which takes longer than all the rest.
    listed = ", ".join(map(literal, selects))
    return [text for (text,) in ask_duckdb(f"SELECT json_serialize_sql(unnest([{listed}]))")]


def _remember(select: str, text: str | None) -> Node:
    if len(select) > MAX_RULE_CHARACTERS:
        raise InvalidRule(
            f"The SQL has {len(select):,} characters, and the limit is {MAX_RULE_CHARACTERS:,}. "
            "Keep long lists of values in a table."
        )
    if text is None and (joined := _parsed_in_parts(select)):
        return _parsed.keep(select, joined)
    too_deep = InvalidRule(f"The SQL nests more than {MAX_RULE_DEPTH} levels deep. Split it up.")
    try:
        document = json.loads(text or _serialize([select])[0], object_hook=in_known_form)
    except RecursionError:
        raise too_deep from None
    except InvalidRule:
        raise
    except (duckdb.Error, ValueError) as error:
        raise InvalidRule(f"DuckDB can't read the SQL: {error}") from None
    if document["error"]:
        cause = document["error_message"]
        if "Only SELECT" in cause:
            cause = "it is not a SELECT"
        raise InvalidRule(f"DuckDB can't read the SQL {_short(select)}: {cause}.")
    if len(document["statements"]) != 1:
        raise InvalidRule(f"The SQL {_short(select)} must be exactly one SELECT.")
    tree: Node = document["statements"][0]["node"]
    if depth(tree) > MAX_RULE_DEPTH:
        raise too_deep
    return _parsed.keep(select, tree)


def _parsed_in_parts(select: str) -> Node | None:
    shortened, runs = long_lists.cut_out(select)
    n_left = sum(map(shortened.count, runs))

    def with_items(node: Node) -> Node | None:
        nonlocal n_left
        first = node["children"][1] if long_lists.is_list(node) else {}
        if (marker := first.get("column_names", [""])[0]) not in runs:
            return None
        n_left -= 1
        items = [item for part in runs[marker] for item in parse(f"SELECT {part}")["select_list"]]
        subject, _, *rest = rewrite(node["children"], with_items)
        return {**node, "children": [subject, *items, *rest]}

    with suppress(InvalidRule):  # the error should quote the SQL as it was written
        tree: Node | None = rewrite(parse(shortened), with_items) if runs else None
        return None if n_left else tree  # one that is left is in another kind of list, as PIVOT's
    return None


def parse_expression(expression: str) -> Node:
    """The tree of one expression. The line break ends a trailing comment."""
    bare, tree = parse("SELECT 1"), parse(f"SELECT {expression}\n")
    parse(f"SELECT ({expression}\n)")
    if (
        len(tree.get("select_list", ())) != 1
        or {**tree, "select_list": bare["select_list"]} != bare
    ):
        raise InvalidRule(f"{_short(expression)} must be one SQL expression, such as 'amount > 0'.")
    node: Node = tree["select_list"][0]
    return node


def render(query: Node) -> str:
    lists: dict[str, str] = {}

    def shortened(node: Node) -> Node | None:
        if not long_lists.is_list(node) or len(node["children"]) <= MOST_ITEMS:
            return None
        subject, *items = node["children"]
        parts = (items[at : at + MOST_ITEMS] for at in range(0, len(items), MOST_ITEMS))
        text = ", ".join(render(select(part)).removeprefix("SELECT ") for part in parts)
        lists[marker := long_lists.marker_for(text)] = text
        return {**node, "children": [subject, parse_expression(marker)]}

    document = {"error": False, "statements": [{"node": rewrite(query, shortened)}]}
    sql = _parsed.of(_render, json.dumps(document))
    for marker, text in lists.items():
        sql = sql.replace(marker, text)
    return sql


def _render(document: str) -> str:
    try:
        return str(ask_duckdb("SELECT json_deserialize_sql(?::JSON)", document)[0][0])
    except duckdb.Error as error:
        raise InvalidRule(f"DuckDB can't write the SQL back: {error}") from None


def render_expression(expression: Node) -> str:
    return render(select([{**expression, "alias": ""}])).removeprefix("SELECT ")


def select(
    columns: list[Node] | None, source: Node | None = None, where: Node | None = None
) -> Node:
    """No columns are `*`."""
    bare = parse("SELECT *")
    columns, source = columns or bare["select_list"], source or bare["from_table"]
    return {**bare, "select_list": columns, "from_table": source, "where_clause": where}


def subquery(query: Node, alias: str, column_aliases: list[str]) -> Node:
    """A table reference to a query."""
    bare = parse("FROM (SELECT 1)")["from_table"]
    return {
        **bare,
        "subquery": {"node": query},
        "alias": alias,
        "column_name_alias": column_aliases,
    }


def is_leaf(node: Node) -> bool:
    """A list may have 100,000 constants, and nothing inside one concerns a walk."""
    return node.get("class") == "CONSTANT"


def walk(tree: Any, stop: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node in a tree. It gives, but does not enter, those for which `stop` is true."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending.extend(reversed(item))
        elif isinstance(item, dict):
            yield item
            if not (stop and stop(item)) and not is_leaf(item):
                pending.extend(reversed(item.values()))


def rewrite(tree: Any, change: Callable[[Node], Node | None]) -> Any:
    """A copy in which each node that `change` gives a replacement for is replaced, top down."""
    if isinstance(tree, list):
        return [rewrite(item, change) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if is_leaf(tree):
        return change(tree) or tree
    return change(tree) or {key: rewrite(item, change) for key, item in tree.items()}


def depth(tree: Node) -> int:
    levels, level = 0, [tree]
    while level:
        levels += 1
        level = [
            child
            for node in level
            if not is_leaf(node)
            for item in node.values()
            for child in (item if isinstance(item, list) else (item,))
            if isinstance(child, dict)
        ]
    return levels


def _short(sql: str) -> str:
    text = " ".join(sql.split())
    return repr(text if len(text) <= 120 else f"{text[:120]}…")
