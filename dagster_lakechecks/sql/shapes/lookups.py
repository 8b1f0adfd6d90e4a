"""Recognising views that look each row up in another table. Where in doubt, they give None."""

from dataclasses import replace

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.shapes.sides import (
    CHILD,
    PARENT,
    ColumnsOf,
    Lookup,
    Side,
    over_ctes,
    sole_table,
)
from dagster_lakechecks.sql.syntax import Node


def lookup(tree: Node, query: Node, columns_of: ColumnsOf) -> Lookup | None:
    source = query["from_table"]
    if source["type"] == "JOIN":
        return _join(tree, query, columns_of)
    conditions = trees.conjuncts(query["where_clause"])
    probes = [condition for condition in conditions if trees.tables_in(condition)]
    if len(probes) != 1 or trees.tables_in([query["select_list"], query["modifiers"]]):
        return None
    anti = probes[0]["type"] == "OPERATOR_NOT"
    exists = probes[0]["children"][0] if anti else probes[0]
    if exists.get("subquery_type") != "EXISTS":
        return None
    inner = exists["subquery"]["node"]
    if not trees.is_row_wise(inner) or trees.tables_in(trees.clauses(inner)):
        return None
    aliases = {fold(item["alias"]) for item in inner["select_list"]}
    if aliases & set(map(trees.column_name, syntax.walk(inner["where_clause"]))):
        return None
    matches = trees.conjuncts(inner["where_clause"])
    return _pair(tree, source, inner["from_table"], matches, [], anti, columns_of)


def _join(tree: Node, query: Node, columns_of: ColumnsOf) -> Lookup | None:
    join = query["from_table"]
    kind, conditions = join["join_type"], trees.conjuncts(join["condition"])
    if join["ref_type"] != "REGULAR" or kind not in ("INNER", "LEFT", "SEMI", "ANTI"):
        return None
    if trees.tables_in([trees.clauses(query), conditions]):
        return None
    sides, using = (join["left"], join["right"]), join["using_columns"]
    found = _pair(tree, *sides, conditions, using, kind == "ANTI", columns_of)
    if found and kind == "LEFT" and not using:
        # A matched row's key is never NULL, so this filter keeps the rows with no match.
        unmatched = (
            c for c in trees.conjuncts(query["where_clause"]) if c["type"] == "OPERATOR_IS_NULL"
        )
        keys = [key for key in found.parent.keys if key["class"] == "COLUMN_REF"]
        return replace(found, anti=any(c["children"][0] in keys for c in unmatched))
    return found


def _pair(
    tree: Node,
    child: Node,
    parent: Node,
    conditions: list[Node],
    using: list[str],
    anti: bool,
    columns_of: ColumnsOf,
) -> Lookup | None:
    child_table, parent_table = sole_table(child), sole_table(parent)
    aliases = {fold(trees.alias_of(child)): CHILD, fold(trees.alias_of(parent)): PARENT}
    if child is parent or child_table is None or parent_table is None or len(aliases) < 2:
        return None

    def side_of(expression: Node) -> str | None:
        """The side that has all of an expression's columns. The parent's names come first."""
        found: set[str | None] = set()
        for node in syntax.walk(expression):
            if (name := trees.column_name(node)) is not None:
                sides = ((parent, PARENT), (child, CHILD))
                found.add(next((side for ref, side in sides if name in columns_of(ref)), None))
            elif node.get("class") == "COLUMN_REF":
                found.add(aliases.get(fold(node["column_names"][0])))
            elif node.get("class") in ("LAMBDA", "SUBQUERY", "STAR", "POSITIONAL_REFERENCE"):
                found.add(None)
        return found.pop() if len(found) == 1 else None

    column = syntax.parse_expression("a")
    pairs = [({**column, "column_names": [name]},) * 2 for name in using]
    for condition in conditions:
        if condition["type"] == "COMPARE_EQUAL":
            by_side = {side_of(condition[end]): condition[end] for end in ("left", "right")}
            if by_side.keys() == {CHILD, PARENT}:
                pairs.append((by_side[CHILD], by_side[PARENT]))
    if not pairs:
        return None
    child_keys, parent_keys = zip(*pairs, strict=True)
    return Lookup(
        over_ctes(tree, (child, CHILD), (parent, PARENT)),
        Side(child_table, child, child_keys),
        Side(parent_table, parent, parent_keys),
        anti,
        by_key_alone=len(pairs) == len(conditions) + len(using),
    )
