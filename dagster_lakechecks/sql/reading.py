"""What a query reads, from its syntax tree, through nested views and macros."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.limits import MAX_RULE_DEPTH, MAX_VIEW_NESTING
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import purity, side_effects, syntax, trees
from dagster_lakechecks.sql.identity import fingerprint
from dagster_lakechecks.sql.namespace import Namespace, View
from dagster_lakechecks.sql.quoting import CLOCK_COLUMNS
from dagster_lakechecks.sql.shapes import totals
from dagster_lakechecks.sql.shapes.sides import SOURCE, with_ctes
from dagster_lakechecks.sql.syntax import Node
from dagster_lakechecks.sql.trees import ELSEWHERE, table_of

_MAX_EXPANSIONS = 5000  # views that each name the next one twice would expand exponentially
_CATALOG_SCHEMAS = ("information_schema", "pg_catalog")


class OrderHazards(NamedTuple):
    changes_count: bool
    numbers_rows: bool
    summed: list[Node]


@dataclass(eq=False)
class Reading:
    """A query with its nested views and CTEs written out, and what was found in it."""

    tree: Node = field(default_factory=dict)
    tables: dict[TableName, None] = field(default_factory=dict)
    """The lake's tables that it names, in order: the first of its FROM comes first."""
    missing: dict[TableName, None] = field(default_factory=dict)
    """Those of them that don't exist."""
    strays: set[str] = field(default_factory=set)
    """The missing ones that name no schema, so that their author may have meant any."""
    opaque: str | None = None
    """Why it may read any table."""
    irregular: str | None = None
    """Why `tree` can't be run on a part of a table."""
    volatile: str | None = None
    """Why its count can change while its tables don't."""
    special_columns: set[str] = field(default_factory=set)
    """Names that it uses which, unless its tables have them, are not plain columns."""
    lookups: dict[TableName, View | bool] = field(default_factory=dict)
    """Each name that it looked up, and what that meant."""
    macros: dict[str, None] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    """The folded names of all that it calls, macros too."""
    _over: dict[tuple[TableName, ...], str] = field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([self.tree, *self.macros])

    @property
    def is_written_out(self) -> bool:
        return "sql" not in self.tree

    @property
    def sql(self) -> str:
        """Written out, where that could be done."""
        return self.tree.get("sql") or syntax.render(self.tree)

    @cached_property
    def tables_used(self) -> list[TableName]:
        """A table that only an unused CTE names has no part in the count."""
        used = trees.tables_in(self.tree)
        return [table for table in self.tables if table in used]

    @cached_property
    def linear_in(self) -> set[TableName]:
        return {table for table in self.tables_used if trees.is_linear(self.tree, table)}

    @cached_property
    def sole_filter(self) -> tuple[str, str] | None:
        return trees.sole_filter(self.tree)

    @cached_property
    def totalled(self) -> totals.Totalled | None:
        return totals.totalled(self.tree)

    @cached_property
    def named_columns(self) -> set[str] | None:
        return trees.named_columns(self.tree)

    @cached_property
    def order_hazards(self) -> OrderHazards:
        numbers = any(map(trees.is_row_number, syntax.walk(self.tree)))
        return OrderHazards(trees.depends_on_row_order(self.tree), numbers, trees.summed(self.tree))

    def over(self, selects: Mapping[TableName, str]) -> str:
        """The query, reading other rows in place of some of its tables."""
        ctes = {table: f"{SOURCE}_{i}" for i, table in enumerate(selects)}
        if (key := tuple(ctes)) not in self._over:
            self._over[key] = syntax.render(trees.with_tables_as(self.tree, ctes))
        return with_ctes(self._over[key], **{ctes[table]: selects[table] for table in ctes})


def read(sql: str, namespace: Namespace, schemas: Sequence[str]) -> Reading:
    """Read a SELECT whose bare names are sought in `schemas`."""
    key = (sql, namespace.alias, namespace.macros, *schemas)
    known: Reading | None = namespace.memo.get(key)
    if known and all(namespace.lookup(name) == meant for name, meant in known.lookups.items()):
        return known
    reader = _Reader(namespace, inline=True)
    try:
        reader.found.tree = reader.visit(syntax.parse(sql), schemas, {})
    except (InvalidRule, RecursionError) as error:
        reader.found.opaque = reader.found.irregular = f"its SQL can't be read ({error})"
        reader.found.tree = {"sql": sql}
    if reader.expansions and syntax.depth(reader.found.tree) > MAX_RULE_DEPTH:
        reader.found.irregular = "it nests too deeply once its views and CTEs are written out"
        views = [view.sql for view in reader.found.lookups.values() if isinstance(view, View)]
        reader.found.tree = {"sql": sql, "views": views}
    return namespace.memo.keep(key, reader.found)


def qualify(sql: str, namespace: Namespace, schemas: Sequence[str]) -> str:
    """A SELECT as DuckLake will store it, with three-part names that nothing can shadow."""
    key = (qualify, sql, namespace.alias, *schemas)
    stored, lookups = namespace.memo.get(key, ("", {}))
    if not stored or any(namespace.lookup(name) != meant for name, meant in lookups.items()):
        side_effects.require_reading(sql, Namespace(""), "A rule", InvalidRule)
        reader = _Reader(namespace, inline=False)
        stored = syntax.render(reader.visit(syntax.parse(sql), schemas, {}))
        stored = syntax.render(syntax.parse(stored))  # parsing normalises, as each later read will
        namespace.memo.keep(key, (stored, reader.found.lookups))
    return str(stored)


_Ctes = Mapping[str, "tuple[Node, list[str]] | None"]
"""The CTEs in scope: each one's query and column names, or None if it is not written out."""


class _Reader:
    def __init__(self, namespace: Namespace, inline: bool) -> None:
        self.found = Reading()
        self._namespace = namespace
        self._inline = inline
        self._open: list[TableName] = []
        self.expansions = 0

    def visit(self, item: Any, schemas: Sequence[str], ctes: _Ctes) -> Any:
        if isinstance(item, list):
            return [self.visit(child, schemas, ctes) for child in item]
        if not isinstance(item, dict) or syntax.is_leaf(item):
            return item
        if item.get("type") == "BASE_TABLE":
            return self._table(item, schemas, ctes)
        if item.get("cte_map", {}).get("map"):
            return self._with(item, schemas, ctes)
        if item.get("type") == "RECURSIVE_CTE_NODE":
            # Only the recursive half sees the CTE itself. In the first half the name is a table.
            inside = {**ctes, fold(item["cte_name"]): None}
            return {
                key: self.visit(child, schemas, inside if key == "right" else ctes)
                for key, child in item.items()
            }
        self._note(item, schemas)
        keys = sorted(item, key="from_table".__ne__) if "from_table" in item else item
        return {key: self.visit(item[key], schemas, ctes) for key in keys}

    def _with(self, query: Node, schemas: Sequence[str], ctes: _Ctes) -> Node:
        entries = query["cte_map"]["map"]
        recursive = any(
            e["value"]["query"]["node"]["type"] == "RECURSIVE_CTE_NODE" for e in entries
        )
        before, visible, kept = dict(self.found.tables), dict(ctes), []
        for entry in entries:
            cte = self.visit(entry["value"], schemas, visible)
            if self._inline and not recursive:
                visible[fold(entry["key"])] = (cte["query"]["node"], cte["aliases"])
            else:
                visible[fold(entry["key"])] = None
                kept.append({**entry, "value": cte})
        if recursive:
            self._irregular("it has a recursive CTE")
        in_ctes, self.found.tables = self.found.tables, before
        body = self.visit({**query, "cte_map": {"map": []}}, schemas, visible)
        self.found.tables.update(in_ctes)
        return {**body, "cte_map": {"map": kept}}

    def _table(self, reference: Node, schemas: Sequence[str], ctes: _Ctes) -> Node:
        found, bare_name = self.found, fold(reference["table_name"])
        if reference["sample"] or reference.get("at_clause"):
            self._irregular("it reads a sample, or a table as of another time")
            reference = {
                **reference,
                "at_clause": self.visit(reference["at_clause"], schemas, ctes),
            }
        if not reference["schema_name"] and bare_name in ctes:
            if (cte := ctes[bare_name]) is None:
                return reference
            for node in syntax.walk(cte[0]):
                self.expansions += node.get("type") == "SELECT_NODE"
                if node.get("type") == "BASE_TABLE" and node["catalog_name"]:
                    found.tables.setdefault(table_of(node))
            return self._written_out(reference, *cte)
        parts = [reference[key] for key in ("catalog_name", "schema_name", "table_name")]
        name, meant = self._resolve(parts, schemas)
        if self._namespace.is_elsewhere(parts):
            self._irregular(f"it reads the database {reference['catalog_name']}")
            if meant:  # it may be this very lake, under the alias that its author uses
                found.tables.setdefault(name)
            return {**reference, ELSEWHERE: True}
        if isinstance(meant, View) and self._inline:
            query = self._nested(meant.name, meant.sql)
            if not reference.get("at_clause"):
                return self._written_out(reference, query, list(meant.column_aliases))
        elif meant:
            found.tables.setdefault(name)
        elif fold(name.schema) in _CATALOG_SCHEMAS or bare_name.startswith(("duckdb_", "sqlite_")):
            self._opaque(f"it reads the system view {name}")
            return reference
        elif "." in bare_name or "/" in bare_name:
            self._irregular("it reads a file")
            found.tables.setdefault(name)
            return reference
        else:
            self._irregular(f"there is no table {name}")
            found.tables.setdefault(name)
            found.missing.setdefault(name)
            if not reference["schema_name"]:
                found.strays.add(bare_name)
        alias = self._namespace.alias
        return {**reference, "catalog_name": alias, "schema_name": name.schema}

    def _resolve(self, parts: list[str], schemas: Sequence[str]) -> tuple[TableName, View | bool]:
        candidates = self._namespace.candidates(parts, schemas)
        for name in candidates:
            self.found.lookups[name] = meant = self._namespace.lookup(name)
            if meant and name not in self._open:
                return name, meant
        return candidates[-1], False

    def _nested(self, name: TableName, sql: str) -> Node:
        if len(self._open) >= MAX_VIEW_NESTING:
            raise InvalidRule(f"its views and macros nest more than {MAX_VIEW_NESTING} deep")
        self.expansions += 1
        self._require_small()
        self._open.append(name)
        query: Node = self.visit(syntax.parse(sql), (name.schema, "main"), {})
        self._open.pop()
        return query

    def _written_out(self, reference: Node, query: Node, columns: list[str]) -> Node:
        self._require_small()
        renamed = reference["column_name_alias"]
        alias = reference["alias"] or reference["table_name"]
        inlined = syntax.subquery(query, alias, [*renamed, *columns[len(renamed) :]])
        return {**inlined, "sample": reference["sample"]}

    def _require_small(self) -> None:
        if self.expansions > _MAX_EXPANSIONS:
            raise InvalidRule(f"it names views and CTEs more than {_MAX_EXPANSIONS} times")

    def _note(self, node: Node, schemas: Sequence[str]) -> None:
        kind = node.get("class") or node.get("type")
        if not isinstance(kind, str) or not self._inline:
            return
        if node.get("sample") or kind in ("SHOW_REF", "PIVOT", "COLLATE"):
            self._irregular("it uses a sample, DESCRIBE, PIVOT or COLLATE")
        if kind == "SHOW_REF" and not node.get("query"):
            self._opaque("it reads the catalog")
        elif kind == "TABLE_FUNCTION":
            function = fold(node["function"]["function_name"])
            if function in purity.FILE_READERS:
                self._irregular("it reads a file")
            elif function not in purity.TABLE_FUNCTIONS and not self._macros_named(function):
                self._opaque(f"it calls the table function {function}")
        elif kind in ("FUNCTION", "WINDOW"):
            self._function(fold(node["function_name"]), schemas)
        elif kind == "COLUMN_REF":
            *qualifiers, column = map(fold, node["column_names"])
            if len(qualifiers) == 3 and qualifiers[0] != fold(self._namespace.alias):
                # A fingerprint leaves out the first of four names, so it can't vouch for a count.
                self.found.volatile = self.found.volatile or "it names a field four names deep"
            if column in purity.VIRTUAL_COLUMNS or (column in CLOCK_COLUMNS and not qualifiers):
                self.found.special_columns.add(column)

    def _function(self, function: str, schemas: Sequence[str]) -> None:
        self.found.functions.add(function)
        for name, body in self._macros_named(function):
            self._irregular(f"it calls the macro {name}")
            if body not in self.found.macros:
                self.found.macros[body] = None
                # A macro's names are bound where it is called, or else where it is defined.
                self.visit(syntax.parse(body), schemas, {})
                self._nested(TableName(name.schema, f"{name.name}()"), body)
        if function not in _PURE:
            self.found.volatile = self.found.volatile or f"{function}() is not known to be pure"

    def _macros_named(self, function: str) -> list[tuple[TableName, str]]:
        return [macro for macro in self._namespace.macros if fold(macro[0].name) == function]

    def _irregular(self, reason: str) -> None:
        self.found.irregular = self.found.irregular or reason

    def _opaque(self, reason: str) -> None:
        self.found.opaque = self.found.opaque or reason
        self._irregular(reason)


_PURE = purity.SCALARS | purity.AGGREGATES | purity.WINDOWS | purity.TABLE_FUNCTIONS
