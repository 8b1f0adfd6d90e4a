"""The forms of node that this release knows, and how DuckDB 2.0's differ from 1.5's.

A tree is brought into 1.5's form as it is parsed, and both versions write that form back as SQL.
Any other form is refused, since a table or a clause in it could be overlooked.
"""

from decimal import Decimal
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule

Node = dict[str, Any]
"""A query, a table reference or an expression. Trees are shared, so never change one in place."""


def _forms(shared: str, **own: str) -> dict[str, set[str]]:
    return {name: {*shared.split(), *keys.split()} for name, keys in own.items()}


_CALL = "function_name catalog schema children distinct"
_BY_CLASS = _forms(
    "class type alias",
    BETWEEN="input lower upper",
    CASE="case_checks else_expr",
    CAST="child try_cast cast_type type_expr",
    COLLATE="child collation",
    COLUMN_REF="column_names",
    COMPARISON="left right",
    CONJUNCTION="children",
    CONSTANT="value literal",
    DEFAULT="",
    FUNCTION=f"{_CALL} filter order_bys is_operator export_state",
    LAMBDA="lhs expr syntax_type",
    OPERATOR="children",
    PARAMETER="identifier",
    POSITIONAL_REFERENCE="index",
    STAR="relation_name columns expr exclude_list qualified_exclude_list replace_list rename_list",
    SUBQUERY="subquery_type subquery child comparison_type",
    TYPE="catalog schema type_name children",
    WINDOW=f"{_CALL} partitions orders arg_orders start end start_expr end_expr offset_expr "
    "default_expr ignore_nulls has_ignore_nulls filter_expr exclude_clause",
)
_BY_TYPE = {
    **_forms(
        "type modifiers cte_map",
        SELECT_NODE="select_list from_table where_clause group_expressions group_sets "
        "aggregate_handling having sample qualify",
        SET_OPERATION_NODE="setop_type setop_all left right",
        RECURSIVE_CTE_NODE="cte_name union_all left right aliases key_targets",
    ),
    **_forms(
        "type alias sample column_name_alias",
        BASE_TABLE="catalog_name schema_name table_name at_clause",
        EMPTY="",
        EXPRESSION_LIST="expected_names expected_types values",
        JOIN="left right condition join_type ref_type using_columns delim_flipped is_implicit "
        "duplicate_eliminated_columns",
        PIVOT="source aggregates unpivot_names pivots groups include_nulls",
        SHOW_REF="catalog_name schema_name table_name query show_type",
        SUBQUERY="subquery",
        TABLE_FUNCTION="function with_ordinality",
    ),
    **_forms("type", DISTINCT_MODIFIER="distinct_on_targets", ORDER_MODIFIER="orders"),
    **_forms("type limit offset", LIMIT_MODIFIER="limit_type", LIMIT_PERCENT_MODIFIER=""),
    **_forms("type null_order expression", ORDER_DEFAULT="", ASCENDING="", DESCENDING=""),
}
_CTE = {"aliases", "query", "materialized", "key_targets", "payload_aggregates"}
_JOINS = ("REGULAR", "NATURAL", "CROSS", "POSITIONAL", "ASOF")
_SAY_NOTHING = (
    *("query_location", "query_location_length", "is_legacy_function_call"),
    *("ranking_expression", "nearest_count", "nearest_order_type", "nearest_approx"),  # see _JOINS
)
_LITERALS: dict[str, Any] = {"STRING": str, "INTEGER": int, "NUMERIC": Decimal}


def in_known_form(node: Node) -> Node:
    """For each JSON object of a tree, from the leaves up."""
    kind = node.get("class") or node.get("type")
    if "materialized" in node and kind is None:
        if "query_node" in node:
            node["query"] = {"node": node.pop("query_node")}
        kind, known = "CTE", _CTE
    elif not isinstance(kind, str) or kind.endswith("_TYPE_INFO"):
        return node  # a part of a constant or of a type, or a mere holder of nodes
    else:
        known = (_BY_CLASS if "class" in node else _BY_TYPE).get(kind, set())
        node = _as_in_version_1(node, kind)
    if not node.keys() <= known or node.get("ref_type", "REGULAR") not in _JOINS:
        strange = ", ".join(sorted(node.keys() - known)) or node["ref_type"]
        raise InvalidRule(
            f"DuckDB's parser gives a form that this release does not know: {kind}"
            f"{f' with {strange}' if known else ''}. Say it another way, or upgrade "
            "dagster-lakechecks."
        )
    return node


def _as_in_version_1(node: Node, kind: str) -> Node:
    for key in _SAY_NOTHING:
        node.pop(key, None)
    # It repeats the catalog, the schema and the name, and would win over a change to them.
    if "qualified_name" in node and len(node["qualified_name"]["path"]) <= 3:
        del node["qualified_name"]
    if "arguments" in node:
        named = ((each["expression"], each["name"]) for each in node.pop("arguments"))
        node["children"] = [{**value, "alias": name or value["alias"]} for value, name in named]
    if kind == "SET_OPERATION_NODE" and node.get("children"):
        first, *middle, node["right"] = node.pop("children")
        for query in middle:
            first = {**node, "modifiers": [], "cte_map": {"map": []}, "left": first, "right": query}
        node["left"] = first
    return node


def constant(node: Node) -> str | int | float | Decimal | None:
    """The text or the number that an expression is, if it is one."""
    if node.get("class") != "CONSTANT":
        return None
    if given := node.get("literal"):
        return _LITERALS[given["kind"]](given["text"]) if given["kind"] in _LITERALS else None
    value, type_ = node["value"].get("value"), node["value"]["type"]
    if type_["id"] == "DECIMAL" and type(value) is int:
        return Decimal(value).scaleb(-type_["type_info"]["scale"])
    return value if type(value) in (str, int, float) else None
