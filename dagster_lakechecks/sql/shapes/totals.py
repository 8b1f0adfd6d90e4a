"""Recognising views that read their tables only through counts, sums and extremes of all rows."""

from dataclasses import dataclass

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import purity, syntax, trees
from dagster_lakechecks.sql.shapes.sides import Side, sole_table
from dagster_lakechecks.sql.syntax import Node

TOTALS = "_lakechecks_totals"
"""The CTE of one row that takes the aggregates' place, with the columns `a0`, `a1`, …"""

_SPELLED = {"count_star": "count", "mean": "avg"}
_MERGEABLE = ("count", "sum", "avg", "min", "max", "bool_or", "bool_and")


@dataclass(frozen=True)
class Total:
    function: str
    side: Side
    """Its one key is the argument."""
    name: str
    """The same for all that aggregate the same values of a table in the same way."""


@dataclass(frozen=True)
class Totalled:
    sql: str
    """The view, over TOTALS."""
    totals: tuple[Total, ...]


class _NotTotalled(Exception):
    pass


def totalled(tree: Node) -> Totalled | None:
    totals: list[Total] = []

    def outside_totals(node: Node) -> Node | None:
        if node.get("type") == "BASE_TABLE" or trees.is_aggregate(node):
            raise _NotTotalled
        is_total = node.get("type") == "SELECT_NODE" and any(
            map(trees.is_aggregate, trees.own_nodes([node["select_list"], node["having"]]))
        )
        return without_source(node) if is_total else None

    def without_source(query: Node) -> Node:
        def in_clauses(node: Node) -> Node | None:
            if not trees.is_aggregate(node):
                is_inner = "node" in node
                return syntax.rewrite(node, outside_totals) if is_inner else None
            totals.append(_total(query, node))
            value = syntax.parse_expression(f"(SELECT a{len(totals) - 1} FROM {TOTALS})")
            return {**value, "alias": node["alias"]}

        if query["group_sets"] or query["aggregate_handling"] != "STANDARD_HANDLING":
            raise _NotTotalled
        named = [
            {**item, "alias": item["alias"] or syntax.render_expression(item)}
            for item in query["select_list"]
        ]
        nothing = syntax.parse("SELECT 1")["from_table"]
        bare = {**query, "select_list": named, "from_table": nothing, "where_clause": None}
        return dict(syntax.rewrite(bare, in_clauses))

    try:
        rewritten = syntax.rewrite(tree, outside_totals)
    except _NotTotalled:
        return None
    return Totalled(syntax.render(rewritten), tuple(totals)) if totals else None


def _total(query: Node, call: Node) -> Total:
    function = _SPELLED.get(name := fold(call["function_name"]), name)
    source, where = query["from_table"], query["where_clause"]
    argument, *others = call["children"] or [syntax.parse_expression("1")]
    table, parts = sole_table(source), list(syntax.walk([source, where, argument]))
    if (
        function not in _MERGEABLE
        or table is None
        or others
        or call["distinct"]
        or call["filter"]
        or call["export_state"]
        or trees.tables_in([where, argument])
        or not trees.names_its_columns(argument)
        or any(
            fold(n["function_name"]) not in purity.SCALARS for n in parts if "function_name" in n
        )
    ):
        raise _NotTotalled
    side = Side(table, source, (argument,), where)
    return Total(function, side, f"{function} {side.keys_of('')}")
