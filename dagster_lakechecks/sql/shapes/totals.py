"""Recognising views that read their tables only through counts, sums and extremes."""

from dataclasses import dataclass

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import purity, syntax, trees
from dagster_lakechecks.sql.shapes.groupings import group_keys, outside_aggregates
from dagster_lakechecks.sql.shapes.sides import Side, sole_table
from dagster_lakechecks.sql.syntax import Node

_SPELLED = {"count_star": "count", "mean": "avg"}
_MERGEABLE = ("count", "sum", "avg", "min", "max", "bool_or", "bool_and")


@dataclass(frozen=True)
class Total:
    function: str
    side: Side
    """Its first key is the argument. The others tell the groups apart."""
    name: str
    """The same for all that aggregate the same values of a table in the same way."""


@dataclass(frozen=True)
class Totalled:
    sql: str
    """The view, over a CTE in the place of each SELECT's source."""
    ctes: dict[str, list[Total]]
    """Each has a row for each group. Its columns, by `column`, are the keys and then the totals."""
    is_nested: bool
    """Another aggregate reads the totals."""

    @property
    def totals(self) -> list[Total]:
        return [total for totals in self.ctes.values() for total in totals]

    @property
    def is_grouped(self) -> bool:
        return any(total.side.keys[1:] for total in self.totals)


def column(position: int) -> str:
    return f"_lakechecks_{position}"


class _NotTotalled(Exception):
    pass


def totalled(tree: Node) -> Totalled | None:
    ctes: dict[str, list[Total]] = {}
    is_nested = False

    def outside_totals(node: Node) -> Node | None:
        nonlocal is_nested
        if node.get("type") == "BASE_TABLE" or trees.is_aggregate(node):
            raise _NotTotalled
        if node.get("type") != "SELECT_NODE" or not any(
            map(trees.is_aggregate, trees.own_nodes([node["select_list"], node["having"]]))
        ):
            return None
        if not _groups_a_union(node):
            return without_source(node)
        is_nested = True
        return {**node, "from_table": syntax.rewrite(node["from_table"], outside_totals)}

    def without_source(query: Node) -> Node:
        keys, cte = _keys(query), f"_lakechecks_totals_{len(ctes)}"
        totals = ctes.setdefault(cte, [])

        def in_clauses(node: Node) -> Node | None:
            if not trees.is_aggregate(node):
                is_inner = "node" in node
                return syntax.rewrite(node, outside_totals) if is_inner else None
            value = syntax.parse_expression(f"any_value({column(len(keys) + len(totals))})")
            totals.append(_total(query, node, keys))
            return {**value, "alias": node["alias"]}

        def shown(item: Node) -> Node:
            name = item["alias"] or item.get("column_names", [""])[-1]
            name = name or syntax.render_expression(item)
            if (bare := {**item, "alias": ""}) in keys:
                item = syntax.parse_expression(column(keys.index(bare)))
            elif keys and outside_aggregates(item) & {"COLUMN_REF", "STAR", "SUBQUERY"}:
                raise _NotTotalled
            return {**item, "alias": name}

        listed = ", ".join(map(column, range(len(keys))))
        over = syntax.parse(f"FROM {cte} GROUP BY {listed}" if keys else f"FROM {cte}")
        kept = {part: query[part] for part in ("having", "qualify", "modifiers")}
        items = [shown(item) for item in query["select_list"]]
        return {**over, **syntax.rewrite({**kept, "select_list": items}, in_clauses)}

    try:
        rewritten = syntax.rewrite(tree, outside_totals)
    except _NotTotalled:
        return None
    return Totalled(syntax.render(rewritten), ctes, is_nested) if ctes else None


def _groups_a_union(query: Node) -> bool:
    """As in a comparison of two tables by group, each of which has totals of its own."""
    source = query["from_table"]
    return (
        bool(query["group_sets"])
        and source["type"] == "SUBQUERY"
        and source["subquery"]["node"]["type"] == "SET_OPERATION_NODE"
        and sole_table(source) is None
        and not trees.tables_in(trees.clauses(query))
    )


def _keys(query: Node) -> list[Node]:
    if not query["group_sets"] and query["aggregate_handling"] == "STANDARD_HANDLING":
        return []
    # In these clauses a key's name may also mean an item of the select list.
    if query["having"] or query["qualify"] or query["modifiers"] or not (keys := group_keys(query)):
        raise _NotTotalled
    return [{**key, "alias": ""} for key in keys]


def _total(query: Node, call: Node, keys: list[Node]) -> Total:
    function = _SPELLED.get(name := fold(call["function_name"]), name)
    source, where = query["from_table"], query["where_clause"]
    argument, *others = call["children"] or [syntax.parse_expression("1")]
    table, parts = sole_table(source), list(syntax.walk([source, where, argument, keys]))
    if (
        function not in _MERGEABLE
        or table is None
        or others
        or call["distinct"]
        or call["filter"]
        or call["export_state"]
        or trees.tables_in([where, argument, keys])
        or not all(map(trees.names_its_columns, [argument, *keys]))
        or any(
            fold(n["function_name"]) not in purity.SCALARS for n in parts if "function_name" in n
        )
    ):
        raise _NotTotalled
    side = Side(table, source, (argument, *keys), where)
    return Total(function, side, f"{function} {side.keys_of('')}")
