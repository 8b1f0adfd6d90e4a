"""The constraints of a model's contract, and a source's freshness, put as tests."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rules.formats.dbt.counterparts import (
    Counterparts,
    OwnKind,
    Tested,
    column,
    items,
    translates,
)
from dagster_lakechecks.rules.formats.dbt.graph import DbtGraph, DbtNode
from dagster_lakechecks.rules.formats.dbt.jinja import require_plain
from dagster_lakechecks.rules.formats.dbt.thresholds import WARNING
from dagster_lakechecks.rules.formats.dbt.utils import recency
from dagster_lakechecks.rules.kinds import completeness, consistency, uniqueness
from dagster_lakechecks.sql import fragments
from dagster_lakechecks.sql.quoting import identifier

OURS = "<lakechecks>"
"""The package of these tests. No package of dbt's can have the name."""

LEFT_OUT = "left_out"
"""The key of a test's node that says why it can't be enforced."""


@translates(f"{OURS}.not_null", "completeness")
def _not_null(on: Tested, columns: object) -> Counterparts:
    return on.own(completeness.not_null, *map(column, items("columns", columns)))


@translates(f"{OURS}.unique", "uniqueness")
def _unique(on: Tested, columns: object) -> Counterparts:
    return on.own(uniqueness.unique, *map(column, items("columns", columns)))


@translates(f"{OURS}.check")
def _check(on: Tested, expression: object) -> Counterparts:
    yield OwnKind(partial(consistency.expression, sql=str(expression)), counts_alike=True)


@translates(f"{OURS}.foreign_key", "consistency")
def _foreign_key(on: Tested, columns: object, to: object, to_columns: object) -> Counterparts:
    keys = [column(key) for key in items("columns", columns)]
    fields = [column(field) for field in items("to_columns", to_columns)]
    return on.own(consistency.relationships, keys, on.other(to).reference, fields)


translates(f"{OURS}.freshness", "freshness")(recency)


def tests_of(id_: str, graph: DbtGraph) -> Iterator[dict[str, Any]]:
    """Nodes like those of dbt's generic tests."""
    node = graph.nodes[id_]
    contract = (node.get("config") or {}).get("contract") or {}
    table = node["name"] if node.get("version") is None else f"{node['name']}_v{node['version']}"
    for constraint in _constraints(node):
        kind, names = constraint.get("type"), [column(c) or str(c) for c in constraint["columns"]]
        name = constraint.get("name") or "_".join([f"{kind}_constraint", table, *names])
        parts = {"": "unique", "__not_null": "not_null"} if kind == "primary_key" else {"": kind}
        for ending, part in parts.items():
            test = _test(id_, f"{name}{ending}", part)
            try:
                require_plain(contract, "enforced")
                if not contract.get("enforced"):
                    raise InvalidRule("Its model's contract is not enforced.")
                test["test_metadata"]["kwargs"], reads = _arguments(part, constraint, id_, graph)
                test["depends_on"]["nodes"] += reads
            except InvalidRule as error:
                test[LEFT_OUT] = str(error)
            yield test
    if node["resource_type"] == "source":
        yield from _freshness(id_, node)


def _test(owner: str, name: str, kind: object, **arguments: object) -> dict[str, Any]:
    return {
        "name": name,
        "attached_node": owner,
        "depends_on": {"nodes": [owner]},
        "test_metadata": {"namespace": OURS, "name": kind, "kwargs": arguments},
    }


def _constraints(node: DbtNode) -> Iterator[dict[str, Any]]:
    """Each with its columns, as SQL."""
    for name, about in (node.get("columns") or {}).items():
        for constraint in about.get("constraints") or ():
            yield {**constraint, "columns": [identifier(name) if about.get("quote") else name]}
    for constraint in node.get("constraints") or ():
        yield {**constraint, "columns": constraint.get("columns") or []}


def _arguments(
    type_: object, constraint: Mapping[str, Any], owner: str, graph: DbtGraph
) -> tuple[dict[str, Any], list[str]]:
    """And the other nodes that it reads."""
    expression, keys = constraint.get("expression"), constraint["columns"]
    if type_ == "check" and expression:
        return {"expression": expression}, []
    if type_ in ("not_null", "unique") and not expression:
        return {"columns": keys}, []
    if type_ != "foreign_key" or not (constraint.get("to") or expression):
        given = f"the expression {expression!r}" if expression else "no expression"
        raise InvalidRule(f"No rule matches a {constraint.get('type')} constraint with {given}.")
    target, fields = constraint.get("to") or expression, constraint.get("to_columns")
    if (parent := graph.meant_by(target)) is None:  # dbt writes a ref() out when it compiles
        require_plain(constraint, "to", "expression")
        parts, listed = fragments.key_target(str(target))
        database, schema, name = ("", "", *parts)[-3:]
        if database and graph.database and fold(database) != fold(graph.database):
            raise InvalidRule(f"It reads the database {database}, which is not the lake.")
        table, fields = TableName(schema, name), fields or list(map(identifier, listed))
        meant = (table, TableName(schema or "main", name))
        parent = next((id_ for id_, each in graph.tables.items() if each in meant), None)
    if parent:
        table = graph.require_table(parent)
    for key in _constraints(graph.nodes.get(str(parent), {})):
        fields = fields or (key["columns"] if key.get("type") == "primary_key" else None)
    if not fields:
        raise InvalidRule(f"It names no columns of {table.name}. Give to_columns.")
    return {"columns": keys, "to": table, "to_columns": fields}, [parent] if parent else []


def _freshness(id_: str, source: DbtNode) -> Iterator[dict[str, Any]]:
    freshness, field = source.get("freshness") or {}, source.get("loaded_at_field")
    name = f"source_freshness_{source['source_name']}_{source['name']}"
    for severity in ("error", "warn"):
        after = freshness.get(f"{severity}_after") or {}
        if any(value is not None for value in after.values()):
            span = {"datepart": after.get("period"), "interval": after.get("count")}
            test = _test(id_, name, "freshness", field=field, **span)
            test["config"] = {"severity": severity, "where": freshness.get("filter")}
            if not field or source.get("loaded_at_query"):
                test[LEFT_OUT] = "Only a freshness with a loaded_at_field becomes a rule."
            elif span["interval"] is None or span["datepart"] not in ("minute", "hour", "day"):
                test[LEFT_OUT] = "It needs a count, and a period of minute, hour or day."
            yield test
            name += WARNING
