"""The tests of a dbt manifest, and the rules that give their verdicts."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold, name_in_schema
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rules.formats.dbt import built_in, constraints, expectations, utils  # noqa: F401 (they fill TRANSLATIONS)
from dagster_lakechecks.rules.formats.dbt.constraints import LEFT_OUT, OURS
from dagster_lakechecks.rules.formats.dbt.counterparts import (
    COUNT,
    TRANSLATIONS,
    Counterparts,
    OwnKind,
    Tested,
)
from dagster_lakechecks.rules.formats.dbt.graph import DbtGraph, DbtNode, is_enabled, parents
from dagster_lakechecks.rules.formats.dbt.jinja import ADVICE, has_jinja, own_macros, require_plain
from dagster_lakechecks.rules.formats.dbt.thresholds import CONFIGS, WARNING, Thresholds
from dagster_lakechecks.sql import fragments
from dagster_lakechecks.sql.quoting import PLACEHOLDER_PATTERN

_USED_BY_ALL = ("get_where_subquery", "ref", "source")
_USED_BY_EXPECTATIONS = (
    *("expression_is_true", "truth_expression", "regexp_instr", "ignore_row_if_expression"),
    "length",
)
_EMPTIED = " where false limit 0)"
"""It ends what each ref() and source() compiles to under `--empty`."""


@dataclass(frozen=True)
class DbtTest:
    """A data test, a constraint, or one level of a source's freshness."""

    id: str
    name: str
    """Of its rule in the lake."""
    owner: str | None
    """The node whose table owns the rule."""
    reads: tuple[str, ...]
    """The nodes that it reads, through ephemeral models."""
    node: DbtNode = field(repr=False, compare=False)


class Manifest:
    """`database` is the one that is the lake, by default that of most models."""

    def __init__(self, document: Mapping[str, Any], database: str | None = None) -> None:
        nodes = {**document["nodes"], **(document.get("sources") or {})}
        self._nodes, self._graph = nodes, DbtGraph(nodes, database)
        self._macros = own_macros((document.get("macros") or {}).values())
        self.tables: Mapping[str, TableName] = self._graph.tables
        self.tests: list[DbtTest] = list(self._tests())

    def rules(
        self, test: DbtTest, compiled: Callable[[str], str | None] | None = None
    ) -> list[Rule]:
        """`compiled` gives dbt's SQL for a test's id. `InvalidRule` says why there is no rule."""
        node, graph = test.node, self._graph
        if LEFT_OUT in node:
            raise InvalidRule(node[LEFT_OUT])
        for id_ in test.reads:
            graph.require_table(id_)
        if test.owner is None:
            raise InvalidRule("It names no table with ref() or source(), so none can own it.")
        kind, config = _kind(node), node.get("config") or {}
        if config.get("sql_header") or ("get_test_sql" in self._macros and OURS not in kind):
            raise InvalidRule("It runs with a sql_header or the project's own get_test_sql.")
        require_plain(config, *CONFIGS, "where", "enabled")
        known = TRANSLATIONS.get(kind)
        thresholds = Thresholds.of(config, known.fail_calc if known else COUNT)
        options: dict[str, Any] = {"name": test.name, "label": _label(node)}
        try:
            return self._translated(node, thresholds, options)
        except InvalidRule as error:
            if OURS in kind:
                raise
            select = compiled(test.id) if compiled else node.get("compiled_code")
            if not select:
                raise InvalidRule(f"{error} {ADVICE}") from None
        return thresholds.on_rows(self._in_the_lake(select, test), **options)

    def _tests(self) -> Iterator[DbtTest]:
        graph = self._graph
        found = {
            id_: node
            for id_, node in self._nodes.items()
            if node["resource_type"] == "test"
            and all(is_enabled(self._nodes.get(each, {})) for each in (id_, *parents(node)))
        }
        for id_ in graph.nodes:
            for place, node in enumerate(constraints.tests_of(id_, graph)):
                found[f"constraint.{id_}.{node['name']}.{place}"] = node

        def order(id_: str) -> tuple[str, ...]:
            """It is the same for a manifest and for schema files, whose ids differ."""
            given = sorted(item for item in _arguments(found[id_]).items() if item[0] != "model")
            table = self.tables.get(str(self._subject(found[id_])))
            return found[id_]["name"], table.name if table else "", str(given), id_

        taken: set[str] = set()
        for id_ in sorted(found, key=order):
            node = found[id_]
            subject = self._subject(node)
            owner = graph.most_downstream([subject] if subject else parents(node))
            stem = name_in_schema(self.tables[owner].schema if owner else "", node["name"])
            names = (stem if n == 1 else f"{stem}__{n}" for n in count(1))
            name = next(n for n in names if taken.isdisjoint([fold(n), fold(n + WARNING)]))
            taken.update([fold(name)] if OURS in _kind(node) else map(fold, [name, name + WARNING]))
            yield DbtTest(id_, name, owner, graph.reads(parents(node)), node)

    def _subject(self, node: DbtNode) -> str | None:
        """The node that a generic test is about.

        dbt notes none for a source, and a package's own model even where its ref() finds another.
        """
        if node.get("attached_node") in parents(node) or not node.get("test_metadata"):
            return node.get("attached_node")
        model = str(_arguments(node).get("model"))
        call = model.removeprefix("{{ get_where_subquery(").removesuffix(") }}")
        with suppress(InvalidRule):
            return self._graph.meant_by(call, parents(node))
        return None

    def _translated(
        self, node: DbtNode, thresholds: Thresholds, options: dict[str, Any]
    ) -> list[Rule]:
        kind = _kind(node)
        if not (known := TRANSLATIONS.get(kind)):
            what = f"The test {kind}" if kind else "A singular test"
            hint = did_you_mean(kind, [name for name in TRANSLATIONS if "." not in name + kind])
            raise InvalidRule(f"{what} needs dbt's own SQL.{hint}")
        options = {**options, "dimension": known.dimension}
        for each in self._counterparts(node, kind):
            if isinstance(each, OwnKind):
                if rules := thresholds.on_own_kind(each, known.fail_calc, **options):
                    return rules
            elif "." not in kind or thresholds.calculates(COUNT):  # else the columns' names matter
                return thresholds.on_rows(each, **options)
        if OURS in kind:
            raise InvalidRule("Its columns or its expression are not of a form that a rule takes.")
        raise InvalidRule("With these arguments and thresholds it needs dbt's own SQL.")

    def _counterparts(self, node: DbtNode, kind: str) -> Counterparts:
        package, _, name = kind.rpartition(".")
        used = [f"test_{name}", *_USED_BY_ALL] if package != OURS else []
        used += _USED_BY_EXPECTATIONS if package == "dbt_expectations" else ()
        if changed := self._macros.intersection(used):
            raise InvalidRule(f"The project has its own macro {min(changed)}.")
        if (table := self.tables.get(str(self._subject(node)))) is None:
            raise InvalidRule("A test of an ephemeral model needs dbt's own SQL.")
        given = {key: self._value(key, value, node) for key, value in _arguments(node).items()}
        given.pop("model", None)
        function = TRANSLATIONS[kind].counterparts
        on = Tested(table).only((node.get("config") or {}).get("where"))
        if package != OURS:
            self._require_portable(f"{on.where} {given}")
        try:
            inspect.signature(function).bind(on, **given)
        except TypeError as error:
            raise InvalidRule(f"Its arguments are not those of {name}: {error}.") from None
        return function(on, **given)

    def _require_portable(self, sql: str) -> None:
        """A rule knows neither dbt's name for the lake, nor its alias for a `where`'s rows."""
        names = "|".join(map(re.escape, filter(None, [self._graph.database, "dbt_subquery"])))
        if found := re.search(rf'\b({names})"?\."?[^\W\d]', sql, re.IGNORECASE):
            raise InvalidRule(f"It names {found[1]}, and so needs dbt's own SQL.")

    def _value(self, key: str, value: object, node: DbtNode) -> object:
        """An argument as dbt would render it."""
        if isinstance(value, list | tuple):
            return [self._value(key, item, node) for item in value]
        if not isinstance(value, str) or key == "model":
            return value
        if id_ := self._graph.meant_by(value, parents(node)):
            return self._graph.require_table(id_)
        if has_jinja(value):
            raise InvalidRule(f"Only dbt can work out its {key}, {value!r}.")
        return value.removesuffix("\n")

    def _in_the_lake(self, compiled: str, test: DbtTest) -> str:
        if _EMPTIED in compiled:
            raise InvalidRule(f"It was compiled with --empty, so its SQL reads no rows. {ADVICE}")
        select = fragments.without_database(compiled, self._graph.database)
        named = fragments.tables_named(select)
        if others := {database for database, _, _ in named if database}:
            raise InvalidRule(f"It reads the database {min(others)}, which is not the lake.")
        read = {TableName(schema or "main", name) for _, schema, name in named}
        if read.isdisjoint(self.tables[id_] for id_ in test.reads):
            raise InvalidRule(
                "Its SQL reads no table of its ref() or source(), so a rule would never see a "
                "change. It is about the catalog, or was settled or deferred while dbt compiled."
            )
        return select


def _label(node: DbtNode) -> str | None:
    """No description may cost a test its rule, as one with DuckLake's {DATA_PATH} would."""
    if has_jinja(description := str(node.get("description") or "")):
        return None
    storable = re.sub(PLACEHOLDER_PATTERN, lambda found: f"<{found[0][1:-1]}>", description)
    return " ".join(storable.split()) or None


def _kind(node: DbtNode) -> str:
    """Empty for a singular test."""
    metadata = node.get("test_metadata") or {}
    kind = ".".join(str(metadata[key]) for key in ("namespace", "name") if metadata.get(key))
    return kind.removeprefix("dbt.")


def _arguments(node: DbtNode) -> Mapping[str, Any]:
    return (node.get("test_metadata") or {}).get("kwargs") or {}
