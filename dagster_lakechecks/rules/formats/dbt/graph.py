"""A manifest's models, seeds, snapshots and sources: where each is, and what it reads."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rules.formats.dbt.jinja import ADVICE, has_jinja

DbtNode = Mapping[str, Any]

_RELATIONS = ("model", "seed", "snapshot", "source")


class DbtGraph:
    def __init__(self, nodes: Mapping[str, DbtNode], database: str | None) -> None:
        self.nodes = {
            id_: node
            for id_, node in nodes.items()
            if node["resource_type"] in _RELATIONS and is_enabled(node)
        }
        built = [node for node in self.nodes.values() if node["resource_type"] == "model"]
        databases = Counter(node.get("database") or "" for node in built or self.nodes.values())
        self.database = database or max(databases, key=databases.__getitem__, default="")
        self.tables = {
            id_: TableName(
                node.get("schema") or "",
                node.get("identifier") or node.get("alias") or node["name"],
            )
            for id_, node in self.nodes.items()
            if not self.why_no_table(id_)
        }
        self._parents = {id_: parents(node) for id_, node in self.nodes.items()}
        self._depths: dict[str, int] = {}
        for id_ in TopologicalSorter(self._parents).static_order():
            above = (self._depths[parent] for parent in self._parents.get(id_, ()))
            self._depths[id_] = 1 + max(above, default=0)
        self._named: dict[str, list[str]] = {}
        for id_, node in self.nodes.items():
            self._named.setdefault(node["name"], []).append(id_)

    def why_no_table(self, id_: str) -> str | None:
        """Why the node is not a table or view of the lake, in words that follow its name."""
        if (node := self.nodes.get(id_)) is None:
            return "is disabled or missing"
        config = node.get("config") or {}
        if config.get("materialized") in ("ephemeral", "table_function"):
            return f"is materialized as {config['materialized']}"
        places = (node.get("source_meta"), node.get("meta"), config.get("meta"), config)
        if node["resource_type"] == "source" and any(
            key in (place or {}) for place in places for key in ("external_location", "plugin")
        ):
            return "is read from outside the lake"
        placing = [node.get(key) for key in ("database", "schema", "alias", "identifier")]
        if any(map(has_jinja, [*placing, config.get("enabled"), config.get("materialized")])):
            return f"is placed by Jinja. {ADVICE[:-1]}"
        if fold(node.get("database") or self.database) != fold(self.database):
            doubt = "not in the lake" if self.database else "and only a manifest names the lake's"
            return f"is in the database {node['database']}, {doubt}"
        return None

    def require_table(self, id_: str) -> TableName:
        if why := self.why_no_table(id_):
            raise InvalidRule(f"It reads {id_}, which {why}.")
        return self.tables[id_]

    def reads(self, ids: Iterable[str]) -> tuple[str, ...]:
        """Those nodes, with what each ephemeral model reads in its place."""
        pending, found, opened = list(ids), set(), set()
        while pending:
            node = self.nodes.get(id_ := pending.pop(), {})
            is_ephemeral = (node.get("config") or {}).get("materialized") == "ephemeral"
            if not (is_ephemeral and "depends_on" in node):  # a schema file does not tell them
                found.add(id_)
            elif id_ not in opened:
                opened.add(id_)
                pending.extend(self._parents[id_])
        return tuple(sorted(found))

    def most_downstream(self, ids: Iterable[str]) -> str | None:
        """A source only if there is no other, since no build stores a source's tests."""
        held = [id_ for id_ in self.reads(ids) if id_ in self.tables]
        built = [id_ for id_ in held if self.nodes[id_]["resource_type"] != "source"]
        return max(built or held, key=lambda id_: (self._depths[id_], id_), default=None)

    def meant_by(self, text: object, among: Iterable[str] = ()) -> str | None:
        """The node of a ref() or source(), or None for other text. `among` settles a tie."""
        if not (call := call_in(text)):
            return None
        function, names, version = call

        def is_meant(node: DbtNode) -> bool:
            if function == "source" or "source_name" in node:
                return function == "source" and [node.get("source_name")] == names[:-1]
            wanted = node.get("latest_version") if version is None else version
            in_package = "package_name" not in node or names[:-1] in ([], [node["package_name"]])
            return in_package and str(node.get("version")) == str(wanted)

        found = [id_ for id_ in self._named.get(names[-1], ()) if is_meant(self.nodes[id_])]
        found = [id_ for id_ in found if id_ in among] or found
        if len(found) != 1:
            raise InvalidRule(f"{text} names {'several tables' if found else 'no known table'}.")
        return found[0]


def is_enabled(node: DbtNode) -> bool:
    return (node.get("config") or {}).get("enabled") is not False


def parents(node: DbtNode) -> list[str]:
    return list((node.get("depends_on") or {}).get("nodes") or ())


def call_in(text: object) -> tuple[str, list[str], str | None] | None:
    """The function, the names and the version of a ref() or source(), in braces or not."""
    if not isinstance(text, str) or not ("ref" in text or "source" in text):
        return None
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        call = ast.parse(text.strip().removeprefix("{{").removesuffix("}}").strip(), mode="eval")
        match call.body:
            case ast.Call(ast.Name("ref" | "source" as function), [_, *_] as names, keywords):
                named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
                version = named.get("version", named.get("v"))
                spelled = [str(ast.literal_eval(name)) for name in names]
                return function, spelled, None if version is None else str(version)
    return None
