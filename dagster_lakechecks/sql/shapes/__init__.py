"""Views whose count is a sum over independent parts of their tables.

See docs/reference/performance.md.
"""

from dagster_lakechecks.sql import trees
from dagster_lakechecks.sql.shapes import groupings, lookups
from dagster_lakechecks.sql.shapes.sides import ColumnsOf, Grouped, Lookup
from dagster_lakechecks.sql.syntax import Node


def keyed_shape(tree: Node, columns_of: ColumnsOf) -> Grouped | Lookup | None:
    """Look for a grouping or a lookup below SELECTs that only filter and project."""
    above: list[Node] = []
    query = groupings.as_group_by(tree)
    while trees.is_plain_select(query):
        if not trees.is_row_wise(query):
            return groupings.grouped(tree, query, above, columns_of)
        source = query["from_table"]
        if source["type"] != "SUBQUERY" or trees.tables_in(trees.clauses(query)):
            found = lookups.lookup(tree, query, columns_of)
            return found or groupings.rows_of_failing_groups(tree, query)
        above.append(query)
        query = groupings.as_group_by(source["subquery"]["node"])
    return None
