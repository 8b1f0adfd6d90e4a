"""Recognising views that judge each key's rows on their own. Where in doubt, they give None."""

from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.forms import constant
from dagster_lakechecks.sql.shapes.sides import (
    CHILD,
    ColumnsOf,
    Grouped,
    Side,
    over_ctes,
    sole_table,
)
from dagster_lakechecks.sql.syntax import Node


def grouped(tree: Node, query: Node, above: list[Node], columns_of: ColumnsOf) -> Grouped | None:
    """`query` is the SELECT that groups, and `above` those around it that filter and project."""
    source, windows = query["from_table"], trees.windows(query)
    table = sole_table(source)
    if table is None or trees.tables_in(trees.clauses(query)):
        return None
    if not windows:
        keys = group_keys(query)
    elif trees.is_grouped(query):
        return None
    else:
        keys = [k for k in windows[0]["partitions"] if all(k in w["partitions"] for w in windows)]
    aliases = {fold(item["alias"]): item for item in query["select_list"] if item["alias"]}
    renamed = {name for name, item in aliases.items() if trees.column_name(item) != name}
    # A name means the source's column if there is one, and else an item of the select list.
    shadowed = renamed & columns_of(source) if renamed else set()
    meant = {name: aliases[name] for name in renamed - shadowed}
    keys = [meant.get(trees.column_name(key) or "", key) for key in keys]
    nodes = list(syntax.walk([keys, query["where_clause"]]))
    if (
        not keys
        or meant.keys() & set(map(trees.column_name, nodes))
        or any(map(_multiplies, nodes))
    ):
        return None
    names = [fold(item["alias"]) or trees.column_name(item) for item in query["select_list"]]
    only_repeats = (
        _only_repeats(query, above, {n: item for n, item in meant.items() if names.count(n) == 1})
        and all(key in keys for window in windows for key in window["partitions"])
        and not any(map(_unnests, syntax.walk([q["select_list"] for q in (query, *above)])))
    )
    if any(map(trees.is_row_number, windows)) and not only_repeats:
        return None  # which of two tied rows comes first is not defined
    side = Side(table, source, tuple(keys), query["where_clause"])
    return Grouped(over_ctes(tree, (source, CHILD)), side, only_repeats)


def rows_of_failing_groups(tree: Node, query: Node) -> Grouped | None:
    """`FROM t WHERE k IN (SELECT k FROM t GROUP BY k HAVING …)`, the usual list of duplicates."""
    source = query["from_table"]
    probes = [part for part in trees.conjuncts(query["where_clause"]) if trees.tables_in(part)]
    if len(probes) != 1 or trees.tables_in([query["select_list"], query["modifiers"]]):
        return None
    if probes[0].get("subquery_type") != "ANY" or probes[0]["comparison_type"] != "COMPARE_EQUAL":
        return None
    key, inner = probes[0]["child"], probes[0]["subquery"]["node"]
    if trees.column_name(key) is None or not trees.is_plain_select(inner) or trees.windows(inner):
        return None
    sources = (source, inner["from_table"])
    if (
        any(s["type"] != "BASE_TABLE" or s["column_name_alias"] for s in sources)
        or len(trees.tables_in(list(sources))) != 1
        or trees.tables_in(trees.clauses(inner))
        or not inner["select_list"] == group_keys(inner) == [key]
        or any(fold(item["alias"]) == trees.column_name(key) for item in query["select_list"])
    ):
        return None
    (table,) = trees.tables_in(source)
    sql = over_ctes(tree, *((each, CHILD) for each in sources))
    return Grouped(sql, Side(table, source, (key,)), only_repeats=False)


def as_group_by(query: Node) -> Node:
    """A plain SELECT DISTINCT as GROUP BY ALL, and any other query as it is."""
    distinct = {"type": "DISTINCT_MODIFIER", "distinct_on_targets": []}
    grouping = {**query, "modifiers": []}
    if query["modifiers"] != [distinct] or not trees.is_row_wise(grouping):
        return query
    return {**grouping, "aggregate_handling": "FORCE_AGGREGATES"}


def _unnests(node: Node) -> bool:
    return node.get("function_name") == "unnest"


def _multiplies(node: Node) -> bool:
    return _unnests(node) or node.get("class") == "STAR"


def group_keys(query: Node) -> list[Node]:
    columns: list[Node] = query["select_list"]
    expands = any(node.get("class") == "STAR" for node in syntax.walk(columns))
    if query["aggregate_handling"] == "FORCE_AGGREGATES":  # GROUP BY ALL
        keys = [item for item in columns if "COLUMN_REF" in outside_aggregates(item)]
        unclear = outside_aggregates(columns) & {"LAMBDA", "SUBQUERY"}
        if expands or unclear or any(map(trees.is_aggregate, syntax.walk(keys))):
            return []
    else:
        keys = list(query["group_expressions"])
        if [sorted(group) for group in query["group_sets"]] != [list(range(len(keys)))]:
            return []
        for position, key in enumerate(keys):
            if key["class"] == "CONSTANT":
                index = constant(key)
                if expands or type(index) is not int or not 1 <= index <= len(columns):
                    return []
                keys[position] = columns[index - 1]
    return keys


def outside_aggregates(expressions: Node | list[Node]) -> set[str | None]:
    return {node.get("class") for node in syntax.walk(expressions, stop=trees.is_aggregate)}


def _only_repeats(query: Node, above: list[Node], aliases: dict[str, Node]) -> bool:
    """Whether all that is asked of a group is that its count is above some number, 1 or more."""
    if any(map(_renames, above)):
        return False
    conditions = trees.conjuncts(query["having"]) + trees.conjuncts(query["qualify"])
    conditions += [part for outer in above for part in trees.conjuncts(outer["where_clause"])]
    return bool(conditions) and all(_asks_for_repeats(part, aliases) for part in conditions)


def _renames(query: Node) -> bool:
    return bool(query["from_table"]["column_name_alias"]) or any(
        item["alias"] or item.get("replace_list") or item.get("rename_list")
        for item in query["select_list"]
    )


def _asks_for_repeats(condition: Node, aliases: dict[str, Node]) -> bool:
    least = {"COMPARE_GREATERTHAN": 1, "COMPARE_GREATERTHANOREQUALTO": 2}.get(condition["type"])
    if least is None or (number := constant(condition["right"])) is None or isinstance(number, str):
        return False
    count: Node = aliases.get(trees.column_name(condition["left"]) or "") or condition["left"]
    return (
        number >= least
        and count.get("function_name", "") in ("count_star", "count", "row_number")
        and not count["children"]
        and not (count.get("filter") or count.get("filter_expr"))
        and (trees.is_row_number(count) or not count.get("orders"))
    )
