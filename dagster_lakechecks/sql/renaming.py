"""A query under new names of a table and its columns, where it is sure to mean the same."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import qualified
from dagster_lakechecks.sql.syntax import Node

_LISTS_OF_NAMES = (
    *("using_columns", "column_name_alias", "aliases"),
    *("exclude_list", "qualified_exclude_list", "rename_list"),
)
_TAKE_ARGUMENTS_NAMES = ("struct_pack", "struct_insert", "struct_update", "alias")


@dataclass(frozen=True)
class Rename:
    table: TableName
    to: TableName
    """In the same schema. It is `table` where only columns are renamed."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The new names, by the folded old ones."""

    @property
    def moves(self) -> bool:
        """A change of letter case does not, since no SQL can tell."""
        return self.table != self.to

    @property
    def respells(self) -> bool:
        return self.moves or self.table.name != self.to.name

    @property
    def parts(self) -> list[str]:
        table = [f"{self.table} to {self.to}"] if self.respells else []
        return [*table, *(f"{self.to}.{old} to {new}" for old, new in self.columns.items())]

    def __str__(self) -> str:
        return " and ".join(self.parts)

    def column(self, name: str) -> str:
        return self.columns.get(fold(name), name)


class Unsure(Exception):
    """The rename might change what a query means. The text says why, and follows "it"."""


@dataclass(frozen=True)
class Rewriter:
    """It looks at a query as a whole, not scope by scope, and so gives up on a name used twice."""

    rename: Rename
    namespace: Namespace
    columns_of: Callable[[TableName], Collection[str]]
    """Folded, and as they are before the rename."""

    def query(self, sql: str, schema: str) -> str:
        """Text that need not change stays as it was typed."""
        rewritten = self.tree(tree := syntax.parse(sql), schema)
        return sql if rewritten == tree else syntax.render(rewritten)

    def expression(self, sql: str, source: TableName | str, schema: str) -> str:
        """Over the rows of a table or of a SELECT."""
        alias = self.namespace.alias
        rows = f"({source}\n)" if isinstance(source, str) else qualified(alias, source)
        tree = syntax.select(
            [syntax.parse_expression(sql)], syntax.parse(f"FROM {rows}")["from_table"]
        )
        rewritten = self.tree(tree, schema)["select_list"]
        return sql if rewritten == tree["select_list"] else syntax.render_expression(*rewritten)

    def tree(self, tree: Node, schema: str) -> Node:
        """A bare table is sought in `schema`, and then in main."""
        ctes = trees.cte_names(tree)
        sources = [
            _Source(node, self._meant(node, schema), fold(node.get("table_name", "")) in ctes)
            for node in syntax.walk(tree)
            # A type's details have an alias too, and no sample.
            if {"alias", "sample"} <= node.keys() and node["type"] not in ("EMPTY", "JOIN")
        ]
        if all(source.table != self.rename.table for source in sources):
            return tree
        for old, new in self.rename.columns.items():
            if old != fold(new):
                tree = self._with_column(tree, sources, old, new)
        return self._with_table(tree, sources, ctes, schema) if self.rename.moves else tree

    def _meant(self, node: Node, schema: str) -> TableName | None:
        if node.get("type") != "BASE_TABLE":
            return None
        parts = [node[key] for key in ("catalog_name", "schema_name", "table_name")]
        candidates = self.namespace.candidates(parts, (schema, "main"))
        return next(filter(self.namespace.lookup, candidates), None)

    def _with_column(self, tree: Node, sources: "list[_Source]", old: str, new: str) -> Node:
        table, both, nodes = self.rename.table, {old, fold(new)}, list(syntax.walk(tree))
        aliases = {source.alias for source in sources}
        held = {s.table: self.columns_of(s.table) for s in sources if s.table}
        whole_rows = aliases.difference(*held.values())
        if any(_goes_by_all_names(node, whole_rows) for node in nodes):
            raise Unsure("picks columns without naming them")
        if named := both & {fold(name) for node in nodes for name in _listed_names(node)}:
            raise Unsure(f"names the column {min(named)}")
        others = {name for other, names in held.items() if other != table for name in names}
        is_alone = both.isdisjoint(others.union(*map(_defined_names, nodes))) and all(
            source.node["type"] in ("BASE_TABLE", "SUBQUERY") for source in sources
        )

        def change(node: Node) -> Node | None:
            if node.get("class") != "COLUMN_REF":
                return None
            names = [*map(fold, node["column_names"])]
            at = self._column_place(names, sources)
            if at and names[0] in both:
                raise Unsure(f"uses {names[0]} for a table too")
            if names[at] not in both:
                return node
            meant = {s.base for s in sources if at and s.alias == names[at - 1]} or {None}
            is_ours = meant == {table} or is_alone
            if meant.isdisjoint([table, None]):
                return node
            if not is_ours:
                raise Unsure(f"names a column {names[at]} that may be the one of {table}")
            if names[at] != old:
                raise Unsure(f"already uses the name {new}")
            return _respelled(node, at, new)

        rewritten: Node = syntax.rewrite(tree, change)
        return rewritten

    def _column_place(self, names: Sequence[str], sources: "list[_Source]") -> int:
        """How many of a reference's names tell its table. Any after the column's are fields."""
        for source in sources:
            full = [fold(self.namespace.alias), *(source.table.folded if source.table else ())]
            for prefix in (full, full[1:], full[::2]) if source.table else ():
                if [*names[: len(prefix)]] == prefix and len(names) > len(prefix):
                    return len(prefix)
        return int(len(names) > 1 and any(source.alias == names[0] for source in sources))

    def _with_table(
        self, tree: Node, sources: "list[_Source]", ctes: set[str], schema: str
    ) -> Node:
        table, new = self.rename.table, self.rename.to.name
        old, both = fold(table.name), {fold(table.name), fold(new)}
        others = {s.alias for s in sources if s.table != table or s.node["alias"]}
        if taken := both & (ctes | others):
            raise Unsure(f"uses the name {min(taken)} for something else")

        def change(node: Node) -> Node | None:
            if self._meant(node, schema) == table:
                is_bare = not node["schema_name"] and fold(schema) == fold(table.schema)
                return {**node, "schema_name": "" if is_bare else table.schema, "table_name": new}
            if node.get("class") == "STAR" and fold(node["relation_name"]) == old:
                return dict(syntax.rewrite({**node, "relation_name": new}, change))
            if node.get("class") != "COLUMN_REF":
                return None
            names = [*map(fold, node["column_names"])]
            if len(names) > 1 and names[0] == fold(new):
                raise Unsure(f"uses the name {new} for something else")
            at = self._column_place(names, sources)
            return _respelled(node, at - 1, new) if at and names[at - 1] == old else node

        rewritten: Node = syntax.rewrite(tree, change)
        return rewritten


@dataclass(frozen=True)
class _Source:
    """Something in a FROM clause."""

    node: Node
    table: TableName | None
    may_be_cte: bool

    @property
    def alias(self) -> str:
        return fold(trees.alias_of(self.node))

    @property
    def base(self) -> TableName | None:
        """The table or view that it is sure to be."""
        return None if self.may_be_cte and not self.node["schema_name"] else self.table


def _respelled(reference: Node, at: int, name: str) -> Node:
    names = reference["column_names"]
    return {**reference, "column_names": [*names[:at], name, *names[at + 1 :]]}


def _goes_by_all_names(node: Node, whole_rows: set[str]) -> bool:
    return bool(
        (node.get("class") == "STAR" and (node["columns"] or node["expr"]))
        or node.get("ref_type") == "NATURAL"
        or node.get("type") in ("PIVOT", "SHOW_REF")
        or node.get("setop_type") == "UNION_BY_NAME"
        or trees.column_name(node) in whole_rows
    )


def _listed_names(node: Node) -> Iterator[str]:
    """The columns whose names it uses, and not just their values."""
    if fold(node.get("function_name", "")) in _TAKE_ARGUMENTS_NAMES:
        unnamed = (child for child in node["children"] if not child["alias"])
        yield from (name for child in unnamed for name in child.get("column_names", ())[-1:])
    yield from (entry["key"] for entry in node.get("replace_list", ()))
    for item in (item for key in _LISTS_OF_NAMES for item in node.get(key, ())):
        parts = (
            [item] if isinstance(item, str) else (v for n in syntax.walk(item) for v in n.values())
        )
        yield from (part for part in parts if isinstance(part, str))


def _defined_names(node: Node) -> set[str]:
    """An expression's alias, or a lambda's parameters. JSON's `x -> 'key'` parses as one too."""
    names = {fold(node.get("alias", ""))} if "class" in node else set()
    if node.get("class") == "LAMBDA" and not syntax.is_leaf(node["expr"]):
        names.update(filter(None, map(trees.column_name, syntax.walk(node["lhs"]))))
    return names
