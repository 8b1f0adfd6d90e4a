"""Questions about a view's syntax tree, whose nested views have been written out."""

from collections.abc import Iterator, Mapping
from typing import Any

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import purity, syntax
from dagster_lakechecks.sql.forms import constant
from dagster_lakechecks.sql.syntax import Node

ELSEWHERE = "in_another_database"
"""A key that marks such a table reference in a tree."""

_SHOW_A_ZEROS_SIGN = (
    *("/", "//", "**", "^", "pow", "power", "atan2"),
    *("||", "concat", "format", "printf"),
)
_ORDERED_ANYHOW = ("rank", "rank_dense", "dense_rank", "count", "count_star", "min", "max")


def table_of(reference: Node) -> TableName:
    return TableName(reference["schema_name"], reference["table_name"])


def tables_in(tree: Any) -> set[TableName]:
    return {table_of(node) for node in syntax.walk(tree) if node.get("type") == "BASE_TABLE"}


def tables_in_expressions(tree: Node) -> set[TableName]:
    return tables_in([node for node in syntax.walk(tree) if node.get("class") == "SUBQUERY"])


def cte_names(tree: Node) -> set[str]:
    """Folded, and of any scope."""
    ctes = (cte for node in syntax.walk(tree) for cte in node.get("cte_map", {}).get("map", ()))
    return {fold(cte["key"]) for cte in ctes}


def clauses(query: Node) -> list[Any]:
    """All of a SELECT but its FROM."""
    return [value for key, value in query.items() if key != "from_table"]


def own_nodes(expressions: Any) -> Iterator[Node]:
    """The nodes of expressions, without those of their subqueries."""
    return syntax.walk(expressions, stop=lambda node: "node" in node)


def conjuncts(condition: Node | None) -> list[Node]:
    if condition is None:
        return []
    if condition["type"] == "CONJUNCTION_AND":
        return [part for child in condition["children"] for part in conjuncts(child)]
    return [condition]


def is_aggregate(node: Node) -> bool:
    if node.get("class") != "FUNCTION" or node["is_operator"]:
        return False
    return not purity.is_scalar(fold(node["function_name"]))


def windows(query: Node) -> list[Node]:
    return [node for node in own_nodes(clauses(query)) if node.get("class") == "WINDOW"]


def is_grouped(query: Node) -> bool:
    """An aggregate in a subquery of the select list counts too: it may be the outer query's."""
    return bool(
        query["group_expressions"]
        or query["group_sets"]
        or query["having"]
        or query["aggregate_handling"] != "STANDARD_HANDLING"
        or any(map(is_aggregate, syntax.walk([query["select_list"], query["modifiers"]])))
    )


def is_plain_select(query: Node) -> bool:
    """A SELECT with no DISTINCT and no LIMIT."""
    modifiers = {modifier["type"] for modifier in query["modifiers"]}
    return query["type"] == "SELECT_NODE" and modifiers <= {"ORDER_MODIFIER"}


def is_row_wise(query: Node) -> bool:
    """Whether each row of the FROM gives its output rows regardless of the others."""
    return is_plain_select(query) and not is_grouped(query) and not windows(query)


def is_linear(query: Node, table: TableName) -> bool:
    """Whether, with other tables fixed, its rows are the union of those for each row of `table`."""
    if query["type"] == "SET_OPERATION_NODE":
        union_all = query["setop_type"] == "UNION" and query["setop_all"] and not query["modifiers"]
        return bool(union_all) and all(is_linear(query[side], table) for side in ("left", "right"))
    return (
        is_row_wise(query)
        and table not in tables_in(clauses(query))
        and is_linear_source(query["from_table"], table)
    )


def is_linear_source(source: Node, table: TableName) -> bool:
    match source["type"]:
        case "BASE_TABLE":
            return table_of(source) == table
        case "SUBQUERY":
            return is_linear(source["subquery"]["node"], table)
        case "JOIN" if source["ref_type"] in ("REGULAR", "NATURAL", "CROSS"):
            drivers = _DRIVING_SIDES.get(source["join_type"], ())
            return any(
                table not in tables_in([source[other], source["condition"]])
                and is_linear_source(source[side], table)
                for side, other in drivers
            )
    return False


_LEFT, _RIGHT = ("left", "right"), ("right", "left")
_DRIVING_SIDES = {
    "INNER": (_LEFT, _RIGHT),
    "RIGHT": (_RIGHT,),
    **dict.fromkeys(("LEFT", "SEMI", "ANTI"), (_LEFT,)),
}


def depends_on_row_order(tree: Node) -> bool:
    """Whether two runs over the same rows may count differently. Sums are left to the caller."""
    return any(
        node.get("type") in ("LIMIT_MODIFIER", "LIMIT_PERCENT_MODIFIER")
        or node.get("distinct_on_targets")
        or node.get("ref_type") in ("POSITIONAL", "ASOF")
        or (node.get("class") == "WINDOW" and not _ignores_ties(node))
        for node in syntax.walk(tree)
        if not is_row_number(node)
    )


def is_row_number(node: Node) -> bool:
    return node.get("type") == "WINDOW_ROW_NUMBER"


def _ignores_ties(window: Node) -> bool:
    by_rows = "ROWS" in window["start"] or "ROWS" in window["end"]
    by_rows |= window["exclude_clause"] != "NO_OTHER"
    return not by_rows and fold(window["function_name"]) in (*_ORDERED_ANYHOW, *purity.SUMS)


def summed(tree: Node) -> list[Node]:
    """The arguments of the sums and means in a tree."""
    return [
        argument
        for node in syntax.walk(tree)
        if fold(node.get("function_name", "")) in purity.SUMS
        for argument in node["children"]
    ]


def named_columns(tree: Node) -> set[str] | None:
    """None where the query can reach columns that it does not name."""
    nodes = list(syntax.walk(tree))
    if any(
        node.get("columns")
        or node.get("rename_list")
        or node.get("column_name_alias")
        or node.get("ref_type") == "NATURAL"
        or node.get("type") in ("POSITIONAL_REFERENCE", "SET_OPERATION_NODE")
        or node.get("subquery_type") in ("ANY", "SCALAR")
        for node in nodes
    ):
        return None
    lists = (node.get(key, ()) for node in nodes for key in ("column_names", "using_columns"))
    return {fold(name) for names in lists for name in names}


def may_see_a_zeros_sign(tree: Node) -> bool:
    return any(
        node.get("function_name") in _SHOW_A_ZEROS_SIGN or node.get("class") == "CAST"
        for node in syntax.walk(tree)
    )


def is_one_for_each_column(expression: Node) -> bool:
    """Whether a `*` or a COLUMNS makes several expressions of it."""
    nodes = syntax.walk(expression, lambda n: n.get("type") in ("SUBQUERY", "OPERATOR_UNPACK"))
    return any(node.get("class") == "STAR" for node in nodes)


def names_its_columns(expression: Node) -> bool:
    unnamed = ("STAR", "POSITIONAL_REFERENCE")
    return not any(node.get("class") in unnamed for node in syntax.walk(expression))


def partition_keys(listed: str) -> Iterator[tuple[str, str]]:
    """The column and the transform of each key in `(a, year(b), bucket(4, c))`, folded."""
    for node in syntax.parse_expression(f"row{listed}")["children"]:
        *counts, column = node.get("children", [node])
        transform = fold(node.get("function_name", "identity"))
        yield (
            fold(column["column_names"][-1]),
            transform + "".join(f"({constant(n)})" for n in counts),
        )


def column_name(expression: Node) -> str | None:
    """The folded name of an unqualified column."""
    if expression.get("class") == "COLUMN_REF" and len(expression["column_names"]) == 1:
        return fold(expression["column_names"][0])
    return None


def alias_of(source: Node) -> str:
    return str(source["alias"] or source.get("table_name", ""))


def stand_in(source: Node, cte: str) -> Node:
    """A reference to a CTE that answers to the source's name."""
    return {**syntax.parse(f"FROM {cte}")["from_table"], "alias": alias_of(source)}


def with_tables_as(tree: Node, ctes: Mapping[TableName, str]) -> Node:
    """The tree, reading CTEs in place of tables."""

    def change(node: Node) -> Node | None:
        if node.get("type") != "BASE_TABLE" or table_of(node) not in ctes:
            return None
        if node["at_clause"] or node["sample"] or ELSEWHERE in node:
            return node
        return {
            **stand_in(node, ctes[table_of(node)]),
            "column_name_alias": node["column_name_alias"],
        }

    rewritten: Node = syntax.rewrite(tree, change)
    return rewritten


def sole_filter(query: Node) -> tuple[str, str] | None:
    """Of a query that only filters a table: the table's alias, and the condition."""
    source, where = query.get("from_table", {}), query.get("where_clause")
    if source.get("type") != "BASE_TABLE" or source["column_name_alias"] or where is None:
        return None
    has_subquery = any(node.get("class") == "SUBQUERY" for node in syntax.walk(where))
    is_plain = is_row_wise(query) and not has_subquery and names_its_columns(where)
    return (alias_of(source), syntax.render_expression(where)) if is_plain else None
