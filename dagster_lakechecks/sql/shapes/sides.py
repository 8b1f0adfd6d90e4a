"""The shapes, and the SQL that reads a part of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.syntax import Node

SOURCE, CHILD, PARENT = "_lakechecks_source", "_lakechecks_child", "_lakechecks_parent"
"""The CTEs that the SQL of a shape reads."""

ColumnsOf = Callable[[Node], set[str]]
"""The folded column names of a table reference."""


def with_ctes(select: str, **ctes: str) -> str:
    named = ", ".join(f"{name} AS NOT MATERIALIZED ({query})" for name, query in ctes.items())
    return f"WITH {named} FROM ({select})"


@dataclass(frozen=True)
class Side:
    """A table reference that is linear in one table, and a key on its rows."""

    table: TableName
    source: Node
    keys: tuple[Node, ...]
    where: Node | None = None
    """Rows for which this does not hold take no part."""

    def rows(self, state: str, condition: str = "true", join: str = "") -> str:
        """A SELECT of the source's rows, if the table holds those of the SELECT `state`."""
        everything = self._select(None, None)
        return with_ctes(f"{everything} {join} WHERE {condition}", **{SOURCE: state})

    def keys_of(self, state: str, expressions: Sequence[Node] | None = None) -> str:
        """A SELECT of the keys of those rows, as `k0`, `k1`, …"""
        named = [{**key, "alias": f"k{i}"} for i, key in enumerate(expressions or self.keys)]
        return with_ctes(self._select(named, self.where), **{SOURCE: state})

    @property
    def key_columns(self) -> list[str] | None:
        """The table's columns that are the key, if it is plainly that."""
        if self.source["type"] != "BASE_TABLE" or self.source["column_name_alias"]:
            return None
        names = [list(map(fold, key.get("column_names", ()))) for key in self.keys]
        are_plain = all(n and n[:-1] in ([], [fold(trees.alias_of(self.source))]) for n in names)
        return [name[-1] for name in names] if are_plain else None

    def key_sql(self) -> list[str]:
        return [syntax.render_expression(key) for key in self.keys]

    def _select(self, columns: list[Node] | None, where: Node | None) -> str:
        query = syntax.select(columns, self.source, where)
        return syntax.render(trees.with_tables_as(query, {self.table: SOURCE}))


@dataclass(frozen=True)
class Grouped:
    """Each key's rows give their failures regardless of other keys: GROUP BY, or a window."""

    sql: str
    """The view, over CHILD."""
    side: Side
    only_repeats: bool
    """The view asks only whether exactly this key has more than some number of rows, 1 or more.

    So distinct keys prove it empty, a key can't begin to fail without gaining rows, and nothing
    that it shows, nor the order of the rows, can change its count.
    """

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.side,)


@dataclass(frozen=True)
class Lookup:
    """Each child row gives its failures from the parent rows with its key alone."""

    sql: str
    """The view, over CHILD and PARENT."""
    child: Side
    parent: Side
    anti: bool
    """Only a child row with no match fails, so a new parent row never brings a failure."""
    by_key_alone: bool
    """Any parent row with the key is a match."""

    @property
    def sides(self) -> tuple[Side, ...]:
        return self.child, self.parent


def sole_table(source: Node) -> TableName | None:
    tables = trees.tables_in(source)
    if source["type"] == "JOIN" or len(tables) != 1:
        return None
    return next((table for table in tables if trees.is_linear_source(source, table)), None)


def over_ctes(tree: Node, *sources: tuple[Node, str]) -> str:
    def change(node: Node) -> Node | None:
        return next((trees.stand_in(node, cte) for source, cte in sources if node is source), None)

    return syntax.render(syntax.rewrite(tree, change))
