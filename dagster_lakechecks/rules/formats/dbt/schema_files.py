"""dbt's schema files, put as the manifest that dbt would make of them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.rules.formats.dbt.graph import call_in
from dagster_lakechecks.rules.formats.dbt.sections import Section
from dagster_lakechecks.rules.formats.dbt.thresholds import CONFIGS
from dagster_lakechecks.rules.formats.imported import Unenforced
from dagster_lakechecks.sql.quoting import identifier

_OLD_CONFIGS = (
    *(*CONFIGS, "where", "enabled", "tags", "meta"),
    *("store_failures", "store_failures_as", "database", "schema", "alias"),
)
"""The old syntax has these among a test's arguments."""


@dataclass
class SchemaFiles:
    schema: str | None
    """dbt's target schema, if it is known."""
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, file: Section) -> None:
        for key in ("models", "seeds", "snapshots"):
            for model in file.each(key):
                versions = list(model.each("versions", "v"))
                for version in versions:
                    self._add_model(key[:-1], model, version, versions)
                if not versions:
                    self._add_model(key[:-1], model, None, [])
        for source in file.each("sources"):
            if source.tests or source.listed("columns"):
                raise InvalidRule(f"{source.place}: tests and columns belong under its `tables`.")
            for table in source.each("tables"):
                self._add_source(source, table)

    def with_models_that_are_only_named(self) -> dict[str, dict[str, Any]]:
        """A ref() may name a model that no file describes."""
        described = {n["name"] for n in self.nodes.values() if "version" in n}
        calls = (call_in(text) for text in _texts(list(self.nodes.values())))
        named = {
            (names[-1], version)
            for function, names, version in filter(None, calls)
            if function == "ref" and names[-1] not in described
        }
        others = {f"model.{_alias(*each)}": self._model("model", *each, {}) for each in named}
        return {**others, **self.nodes}

    def _model(
        self, type_: str, name: str, version: object, config: dict[str, Any]
    ) -> dict[str, Any]:
        custom = config.get("schema") and f"{self.schema or 'main'}_{config['schema']}"
        return {
            "resource_type": type_,
            "name": name,
            "version": version,
            "alias": str(config.get("alias") or _alias(name, version)),
            "schema": str(config.get("target_schema") or custom or self.schema or ""),
            "database": str(config.get("target_database") or config.get("database") or ""),
            "config": config,
        }

    def _add_model(
        self, type_: str, model: Section, version: Section | None, versions: list[Section]
    ) -> None:
        v, own = (version.content["v"], version) if version else (None, model)
        config = {**model.mapping("config"), **own.mapping("config")}
        config["contract"] = own.setting("contract") or model.setting("contract")
        node = self._model(type_, model.name, v, config)
        latest = max((each.content["v"] for each in versions), key=_in_order, default=None)
        node["latest_version"] = model.content.get("latest_version", latest)
        node["constraints"] = own.constraints or model.constraints
        columns = _columns_of(version, model) if version else list(model.each("columns"))
        has_own_tests = any(own.content.get(key) is not None for key in ("tests", "data_tests"))
        target = model.name if v is None else f"{model.name}_v{v}"
        quote = model.content.get("quote_columns")
        self._add(
            f"{type_}.{target}", node, target, own if has_own_tests else model, columns, quote
        )

    def _add_source(self, source: Section, table: Section) -> None:
        def inherited(key: str) -> Any:
            is_own = key in table.content or key in table.mapping("config")
            return (table if is_own else source).get(key)

        freshness = {**source.setting("freshness"), **table.setting("freshness")}
        levels = table.child("freshness", freshness)
        for key in levels.content:
            if key in ("warn_after", "error_after"):
                freshness[key] = levels.mapping(key)
            elif key != "filter":
                why = "A freshness has only warn_after, error_after and filter."
                table.left_out.append(Unenforced(f"{levels.place}, {key}", why))
        node = {
            "resource_type": "source",
            "source_name": source.name,
            "name": table.name,
            "identifier": str(table.content.get("identifier") or table.name),
            "schema": str(source.content.get("schema") or source.name),
            "database": str(source.content.get("database") or ""),
            "config": {**source.mapping("config"), **table.mapping("config")},
            "meta": {**source.setting("meta"), **table.setting("meta")},
            "freshness": None if inherited("freshness") is None else freshness,
            **{key: inherited(key) for key in ("loaded_at_field", "loaded_at_query")},
        }
        quote = {**source.mapping("quoting"), **table.mapping("quoting")}.get("column")
        id_, target = f"source.{source.name}.{table.name}", f"{source.name}_{table.name}"
        self._add(id_, node, target, table, list(table.each("columns")), quote)

    def _add(
        self,
        id_: str,
        node: dict[str, Any],
        target: str,
        section: Section,
        columns: list[Section],
        quote: object,
    ) -> None:
        if id_ in self.nodes:
            raise InvalidRule(f"{section.place}: it is described twice. Join the two.")
        self.nodes[id_], node["columns"] = node, {}
        declared: list[tuple[Section, str | None]] = [(section, None)]
        for column in columns:
            is_quoted = quote if column.content.get("quote") is None else column.content["quote"]
            # A version's column replaces the constraints of the model's, and adds to its tests.
            node["columns"][column.name] = {"quote": is_quoted, "constraints": column.constraints}
            declared.append((column, identifier(column.name) if is_quoted else column.name))
        for holder, column_name in declared:
            for test in holder.tests:
                made = _test(holder, test, column_name, target, "source_name" in node)
                made.update(attached_node=id_, depends_on={"nodes": [id_]})
                self.nodes[f"test.{len(self.nodes):06}"] = made


def _test(
    holder: Section, test: object, column: str | None, target: str, of_source: bool
) -> dict[str, Any]:
    written = holder.child("a test", {test: {}} if isinstance(test, str) else test)
    if "test_name" in written.content:
        kind = str(written.content["test_name"])
    elif len(written.content) == 1:
        (kind,) = written.content
        written = holder.child(kind, written.mapping(kind))
    else:
        keys = ", ".join(written.content)
        raise InvalidRule(f"{written.place}: it has the keys {keys}. Indent its arguments further.")
    given = {**written.content, **({"column_name": column} if column else {})}
    given.update({str(key): value for key, value in written.mapping("arguments").items()})
    config = {key: given.pop(key) for key in _OLD_CONFIGS if key in given}
    name, description = given.pop("name", None), given.pop("description", None)
    config.update(written.child("arguments", given).mapping("config"))
    for key in ("test_name", "arguments", "config"):
        given.pop(key, None)
    package, _, kind = kind.rpartition(".")
    stem = "_".join(filter(None, [package, "source" if of_source else "", kind, target]))
    return {
        "resource_type": "test",
        "name": str(name or f"{stem}_{_in_a_name(given)}"),
        "description": description,
        "config": config,
        "test_metadata": {"namespace": package, "name": kind, "kwargs": given},
    }


def _in_a_name(arguments: Mapping[str, Any]) -> str:
    """As dbt puts them into the name that it makes up for a test."""
    parts: list[object] = []
    for _, value in sorted(arguments.items()):
        listed = list(value.values()) if isinstance(value, Mapping) else value
        parts += listed if isinstance(listed, list) else [listed]
    return "__".join(re.sub(r"\W+", "_", str(part), flags=re.ASCII) for part in parts)


def _columns_of(version: Section, model: Section) -> list[Section]:
    own = list(version.each("columns", named_by=None))
    choice, *more = [each for each in own if "name" not in each.content] or [version.child("", {})]
    if more or choice.content.keys() - {"include", "exclude"}:
        raise InvalidRule(f"{version.place}: a column has no `name`. Give it one.")
    takes_all = choice.content.get("include", "all") in ("all", "*")
    included = None if takes_all else choice.listed("include")
    inherited = [
        column
        for column in model.each("columns")
        if (included is None or column.name in included)
        and column.name not in choice.listed("exclude")
    ]
    return [*inherited, *(each for each in own if "name" in each.content)]


def _alias(name: str, version: object) -> str:
    return name if version is None else f"{name}_v{str(version).replace('.', '_')}"


def _in_order(version: Any) -> tuple[float, str]:
    with suppress(ValueError):
        return float(version), ""
    return float("inf"), str(version)


def _texts(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    else:
        yield value
