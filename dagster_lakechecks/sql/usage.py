"""How a query uses the lake's columns, traced through its subqueries to the tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.forms import constant
from dagster_lakechecks.sql.syntax import Node
from dagster_lakechecks.sql.trees import alias_of, table_of


class Origin(NamedTuple):
    """A column of a table."""

    table: TableName
    column: str


class Key(NamedTuple):
    table: TableName
    columns: tuple[str, ...]


@dataclass
class Usage:
    joins: list[tuple[Key, Key]] = field(default_factory=list)
    """In each pair, the key of the table that the query names first comes first."""
    filters: list[Origin] = field(default_factory=list)
    values: list[tuple[Origin, list[str | int]]] = field(default_factory=list)
    """The constants that a filter picks rows by."""
    divisors: list[Origin] = field(default_factory=list)
    selected: list[Origin] = field(default_factory=list)
    nullable: set[Origin] = field(default_factory=set)
    """The columns whose NULLs it deals with."""


@dataclass(frozen=True)
class _Visible:
    """A column in scope. `origin` is None for one that is computed."""

    source: str
    name: str
    origin: Origin | None
    position: int = 0
    """Of its table, among those that the query names."""


_Scope = Sequence[_Visible]
_DIVISIONS = ("/", "//", "%")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE")


def usage_of(tree: Node, columns_of: Callable[[TableName], Sequence[str]]) -> Usage:
    """`tree` is a `Reading`'s, in which views and CTEs are written out."""
    tracer = _Tracer(columns_of)
    tracer.query(tree, ())
    return tracer.usage


class _Tracer:
    def __init__(self, columns_of: Callable[[TableName], Sequence[str]]) -> None:
        self.usage = Usage()
        self._columns_of = columns_of
        self._tables = 0

    def query(self, node: Node, outer: _Scope) -> list[_Visible]:
        """Note a query's uses, and give its columns."""
        if node.get("type") != "SELECT_NODE":
            columns = [self.query(node[side], outer) for side in ("left", "right") if side in node]
            return [_Visible("", c.name, None) for c in columns[0]] if columns else []
        own = self._source(node["from_table"], outer)
        scope = [*own, *outer]
        self._condition(node["where_clause"], scope)
        self._expressions([node[part] for part in ("select_list", "having", "qualify")], scope)
        return [column for item in node["select_list"] for column in self._output(item, own, scope)]

    def _output(self, item: Node, own: _Scope, scope: _Scope) -> Iterator[_Visible]:
        if item["class"] == "STAR":
            replaced = {fold(entry["key"]) for entry in item["replace_list"]}
            hidden = {fold(name) for name in item["exclude_list"] if isinstance(name, str)}
            for column in own:
                if fold(item["relation_name"]) in ("", column.source) and column.name not in hidden:
                    yield _Visible("", column.name, None) if column.name in replaced else column
            return
        found = _resolve(item, scope) or _Visible("", "", None)
        if found.origin:
            self.usage.selected.append(found.origin)
        yield _Visible("", fold(item["alias"]) or found.name, found.origin, found.position)

    def _source(self, node: Node, outer: _Scope) -> list[_Visible]:
        if node["type"] == "JOIN":
            return self._join(node, outer)
        columns = []
        if node["type"] == "SUBQUERY":
            columns = self.query(node["subquery"]["node"], outer)
        elif node["type"] == "BASE_TABLE":
            self._tables += 1
            table = table_of(node)
            names = self._columns_of(table)
            columns = [_Visible("", fold(n), Origin(table, n), self._tables) for n in names]
        alias = fold(alias_of(node))
        names = [*map(fold, node.get("column_name_alias", ()))]
        names += [column.name for column in columns[len(names) :]]
        pairs = zip(names, columns, strict=False)
        return [_Visible(alias, name, column.origin, column.position) for name, column in pairs]

    def _join(self, node: Node, outer: _Scope) -> list[_Visible]:
        left = self._source(node["left"], outer)
        right = self._source(node["right"], [*left, *outer])
        shared = [fold(name) for name in node["using_columns"]]
        if node["ref_type"] == "NATURAL":
            shared = [column.name for column in left]
        if node["join_type"] != "ANTI":  # an anti join expects keys with no match
            self._note_joins([(_named(name, left), _named(name, right)) for name in shared])
            self._condition(node["condition"], [*left, *right, *outer])
        return [*left, *right]

    def _condition(self, node: Node | None, scope: _Scope) -> None:
        self._expressions(node, scope)
        terms = [t for t in syntax.walk(node, _is_term) if _is_term(t)]
        equal = [t for t in terms if t["type"] == "COMPARE_EQUAL"]
        self._note_joins([(_resolve(t["left"], scope), _resolve(t["right"], scope)) for t in equal])
        for term in syntax.walk(node, _is_subquery):
            if term.get("class") == "BETWEEN":
                self._note_filter(term["input"], [term["lower"], term["upper"]], scope)
            elif term.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN"):
                self._note_filter(term["children"][0], term["children"][1:], scope, picks=True)
            elif term.get("class") == "COMPARISON" and "DISTINCT" not in term["type"]:
                picks = term["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL")
                self._note_filter(term["left"], [term["right"]], scope, picks)
                self._note_filter(term["right"], [term["left"]], scope, picks)

    def _expressions(self, tree: Any, scope: _Scope) -> None:
        for node in syntax.walk(tree, lambda n: _is_subquery(n) or _is_negation(n)):
            if _is_negation(node):  # NOT EXISTS and NOT IN expect keys with no match
                n_joins = len(self.usage.joins)
                self._expressions(node["children"], scope)
                del self.usage.joins[n_joins:]
            elif _is_subquery(node):
                columns = self.query(node["subquery"]["node"], scope)
                if node["subquery_type"] == "ANY" and node["comparison_type"] == "COMPARE_EQUAL":
                    self._note_joins([(_resolve(node["child"], scope), next(iter(columns), None))])
            elif node.get("function_name") in _DIVISIONS and len(node["children"]) == 2:
                self.usage.divisors += _origins(node["children"][1:], scope)
            elif node.get("type") in _NULL_TESTS:
                self.usage.nullable.update(_origins(node["children"][:1], scope))

    def _note_filter(
        self, subject: Node, others: list[Node], scope: _Scope, picks: bool = False
    ) -> None:
        for origin in _origins([subject], scope):
            self.usage.filters.append(origin)
            constants = [value for value in map(constant, others) if isinstance(value, str | int)]
            if picks and constants:
                self.usage.values.append((origin, constants))

    def _note_joins(self, pairs: list[tuple[_Visible | None, _Visible | None]]) -> None:
        """Equalities between the same two tables make one composite key."""
        keys: dict[tuple[int, int], dict[Origin, Origin]] = defaultdict(dict)
        for a, b in pairs:
            if a and b and a.position != b.position:
                a, b = sorted((a, b), key=lambda column: column.position)
                if a.origin and b.origin:
                    keys[a.position, b.position][a.origin] = b.origin
        self.usage.joins += [(_key([*key]), _key([*key.values()])) for key in keys.values()]


def _key(origins: list[Origin]) -> Key:
    return Key(origins[0].table, tuple(origin.column for origin in origins))


def _is_subquery(node: Node) -> bool:
    return node.get("class") == "SUBQUERY"


def _is_negation(node: Node) -> bool:
    return node.get("type") == "OPERATOR_NOT"


def _is_term(node: Node) -> bool:
    """Whether it is one of the conditions that AND joins."""
    return node.get("type") != "CONJUNCTION_AND"


def _origins(nodes: list[Node], scope: _Scope) -> list[Origin]:
    return [found.origin for node in nodes if (found := _resolve(node, scope)) and found.origin]


def _resolve(node: Node, scope: _Scope) -> _Visible | None:
    """The column that an expression is, apart from casts."""
    while node["class"] == "CAST":
        node = node["child"]
    if node["class"] != "COLUMN_REF":
        return None
    *qualifiers, name = map(fold, node["column_names"])
    return _named(name, [c for c in scope if not qualifiers or c.source == qualifiers[-1]])


def _named(name: str, scope: _Scope) -> _Visible | None:
    return next((column for column in scope if column.name == name), None)
