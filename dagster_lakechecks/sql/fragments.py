"""Questions about the pieces of SQL that another tool's files hold."""

from contextlib import suppress

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql import outline, syntax, trees
from dagster_lakechecks.sql.forms import constant
from dagster_lakechecks.sql.syntax import Node


def without_database(select: str, database: str) -> str:
    """The SELECT with that database taken off its names, so that it binds under any alias."""

    def change(node: Node) -> Node | None:
        if node.get("type") == "BASE_TABLE" and fold(node["catalog_name"]) == fold(database):
            return {**node, "catalog_name": ""}
        names = node["column_names"] if node.get("class") == "COLUMN_REF" else []
        if len(names) > 3 and fold(names[0]) == fold(database):
            return {**node, "column_names": names[1:]}
        return None

    return syntax.render(syntax.rewrite(syntax.parse(select), change))


def tables_named(select: str) -> set[tuple[str, str, str]]:
    """The database, schema and name of each, as they are written. CTEs are left out."""
    ctes = trees.cte_names(tree := syntax.parse(select))
    return {
        (node["catalog_name"], node["schema_name"], node["table_name"])
        for node in syntax.walk(tree)
        if node.get("type") == "BASE_TABLE"
        and (node["schema_name"] or fold(node["table_name"]) not in ctes)
    }


def column_named(sql: str) -> str | None:
    """The name, if the SQL is one column, bare or in quotes."""
    with suppress(InvalidRule):
        if trees.column_name(node := syntax.parse_expression(sql)) and not node["alias"]:
            return str(node["column_names"][0])
    return None


def text_spelled(sql: str) -> str | None:
    """The text, if the SQL is one string."""
    tokens = outline.tokenize(sql)
    if len(tokens) != 1 or not tokens[0].is_string:
        return None
    return str(constant(syntax.parse_expression(sql)))


def is_about_one_row(expression: str) -> bool:
    """Whether it has no aggregate and no window, so that it can stand in a WHERE."""
    nodes = trees.own_nodes(syntax.parse_expression(expression))
    return not any(trees.is_aggregate(node) or node.get("class") == "WINDOW" for node in nodes)


def has_bare_or(condition: str) -> bool:
    """Whether it means something else after an AND, unless it is put in parentheses."""
    return any(token.word == "or" and not token.depth for token in outline.tokenize(condition))


def key_target(sql: str) -> tuple[tuple[str, ...], list[str]]:
    """The parts of the table's name, and its columns, in what follows REFERENCES."""
    with suppress(InvalidRule, KeyError):
        head, _ = outline.dotted_name(tokens := outline.tokenize(sql))
        listed = outline.text(tokens[2 * len(head) - 1 :])
        source = syntax.parse(f"FROM t AS t {listed}\n")
        if head and len(head) <= 3 and trees.is_plain_select(source):
            return head, list(source["from_table"]["column_name_alias"])
    raise InvalidRule(f"{sql!r} is not a table with its columns, such as 'main.customers (id)'.")
