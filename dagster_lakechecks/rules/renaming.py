"""A rule as it would have been declared under the new names of a table and its columns."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dagster_lakechecks.model.constants import decode
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds._kind import KINDS, RowKind, kind_of
from dagster_lakechecks.rules.kinds._paths import OF_OWN_TABLE, Path, Paths, parts
from dagster_lakechecks.sql.renaming import Rename, Rewriter, Unsure

_STORED_AS = {"columns": "by", "column": "columns", "field": "fields"}
"""The key in a spec of a constructor's parameter, where the spec has none of its name."""


def with_names(rule: Rule, owner: TableName, paths: Paths, rename: Rename) -> Rule:
    """With the new names in its parameters. Its SQL stays as it is."""

    def renamed(names: Any, of_other: bool) -> Any:
        if isinstance(names, list):
            return [renamed(name, of_other) for name in names]
        column, *fields = parts(paths, names, of_other)
        return ".".join([rename.column(column), *fields])

    spec = dict(rule.spec)
    if owner == rename.table:
        spec |= {key: renamed(spec[key], False) for key in OF_OWN_TABLE if key in spec}
    if _other_table(rule, owner) == rename.table:
        spec["to"] = [spec["to"][0], rename.to.name if rename.moves else spec["to"][1]]
        spec |= {"fields": renamed(spec["fields"], True)} if "fields" in spec else {}
    return _with_spec(rule, spec)


def with_sql(rule: Rule, owner: TableName, paths: Paths, rewriter: Rewriter) -> Rule:
    """With the new names in the SQL that its author wrote. Raises `Unsure`."""
    spec, rename, other = dict(rule.spec), rewriter.rename, _other_table(rule, owner)
    if other not in (None, owner) and "fields" not in spec and rename.table in (owner, other):
        groups = (parts(paths, name, other == rename.table)[0] for name in spec.get("groups", ()))
        for name in (name for name in groups if fold(name) in rename.columns):
            raise Unsure(f"takes {name} for a column of both {owner} and {other}")
    for path in (p for p in paths if (other if p.of_other else owner) == rename.table):
        _require_same_field(path, rewriter)
    is_query = "sql" in spec and not isinstance(kind_of(rule, owner), RowKind)
    source = spec["sql"] if is_query else owner
    for key in spec.keys() & {"sql", "where"}:
        if is_query and key == "sql":
            spec[key] = rewriter.query(spec[key], owner.schema)
        else:
            spec[key] = rewriter.expression(spec[key], source, owner.schema)
    return _with_spec(rule, spec)


def _require_same_field(path: Path, rewriter: Rewriter) -> None:
    """A column that really has a dot in its name wins over a struct's field."""
    rename = rewriter.rename
    columns = {fold(rename.column(name)) for name in rewriter.columns_of(rename.table)}
    name = rename.column(path.column)
    for part in path.name[len(path.column) + 1 :].split("."):
        if fold(name := f"{name}.{part}") in columns:
            raise Unsure(f"would take the column {name} for the field {path.name}")


def _other_table(rule: Rule, owner: TableName) -> TableName | None:
    """The one that its `to` names."""
    if "to" not in rule.spec:
        return None
    schema, name = rule.spec["to"]
    return TableName(schema or owner.schema, name)


def _with_spec(rule: Rule, spec: Mapping[str, Any]) -> Rule:
    """The default name and label follow. One that was given stays."""
    if spec == rule.spec:
        return rule
    before, after = _by_default(rule, rule.spec), _by_default(rule, spec)
    label = after.label if rule.label == before.label else rule.label
    stem = after.stem if rule.stem == before.stem else rule.stem
    return replace(rule, spec=spec, stem=stem, label=label)


def _by_default(rule: Rule, spec: Mapping[str, Any]) -> Rule:
    """Only a kind's constructor knows how it words a name and a label."""
    named = arguments_of(rule.kind, spec)
    columns = named.pop("columns", ())
    return KINDS[rule.kind].constructor(*columns, **named, name=rule.name or rule.stem)


def arguments_of(kind: str, spec: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the kind's constructor made this spec of, without `listing`."""
    named: dict[str, Any] = {}
    for name in inspect.signature(KINDS[kind].constructor).parameters:
        if (value := spec.get(name if name in spec else _STORED_AS.get(name, name))) in (None, []):
            continue
        if name == "to":
            named[name] = value if value[0] else value[1]
        else:
            named[name] = [*map(decode, value)] if isinstance(value, list) else decode(value)
    options = {"where": spec.get("where"), "by": spec.get("groups"), "per": spec.get("per")}
    return named | {name: value for name, value in options.items() if value is not None}
