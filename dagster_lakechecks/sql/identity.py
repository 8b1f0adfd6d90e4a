"""Whether two texts are the same view. DuckDB rewrites a view's SQL each time it is stored."""

import hashlib
import json
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.syntax import Node


def fingerprint(tree: Any) -> str:
    """A digest of a syntax tree that does not depend on the lake's alias."""

    def without_alias(node: Node) -> Node | None:
        if node.get("type") == "BASE_TABLE":
            return {**node, "catalog_name": ""}
        if node.get("class") == "COLUMN_REF" and len(node["column_names"]) == 4:
            return {**node, "column_names": node["column_names"][1:]}
        return None

    text = json.dumps(syntax.rewrite(tree, without_alias), sort_keys=True)
    return f"v1:{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def own_fingerprint(sql: str) -> str:
    """Of a view's own SQL, without the views that it names, and under any alias of the lake."""

    def in_any_database(node: Node) -> Node | None:
        if "function_name" in node and node["catalog"]:
            return dict(syntax.rewrite({**node, "catalog": ""}, in_any_database))
        return None

    return fingerprint(syntax.rewrite(_own_tree(sql), in_any_database))


def is_same(first: str, second: str) -> bool:
    return first == second or _own_tree(first) == _own_tree(second)


def is_as_stored(sql: str, stored_sql: str, stored_fingerprint: str | None) -> bool:
    """The stored text is parsed again, since another DuckDB may have made the fingerprint."""
    if sql == stored_sql:
        return True
    return own_fingerprint(sql) in (stored_fingerprint, own_fingerprint(stored_sql))


def _own_tree(sql: str) -> Any:
    try:
        return _canonical(syntax.parse(sql))
    except InvalidRule:
        return sql


def _canonical(tree: Any) -> Any:
    """Each spelling shuffles the lists of a `*`, and puts one more SELECT around a VALUES."""
    if isinstance(tree, list):
        return list(map(_canonical, tree))
    if not isinstance(tree, dict) or syntax.is_leaf(tree):
        return tree
    node = {key: _canonical(item) for key, item in tree.items()}
    if node.get("class") == "STAR":
        for key in ("exclude_list", "qualified_exclude_list", "replace_list", "rename_list"):
            node[key] = sorted(node[key], key=lambda item: json.dumps(item, sort_keys=True))
    if node.get("type") == "SUBQUERY" and node["alias"] == "valueslist":
        query = node["subquery"]["node"]
        inner = query.get("from_table") or {}
        is_bare = not (node.get("sample") or node.get("column_name_alias"))
        if inner.get("type") == "EXPRESSION_LIST" and is_bare:
            return inner if query == syntax.select(None, inner) else node
    return node
