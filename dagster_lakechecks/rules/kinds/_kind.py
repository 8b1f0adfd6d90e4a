"""What a kind of rule is made of. docs/development.md shows how to add one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar, Literal, Self, TypedDict, cast

import duckdb
import pyarrow as pa

from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.policy import Action, Dimension, Policy, Severity, Tolerance
from dagster_lakechecks.model.result import PartitionSize
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import did_you_mean, require_choice
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds import _paths
from dagster_lakechecks.rules.kinds._paths import Paths
from dagster_lakechecks.rules.kinds._spelling import outside
from dagster_lakechecks.sql.quoting import column_of, identifier, identifiers, require_storable

KINDS: dict[str, type[Kind]] = {}
"""By the name of the constructor. A class enters when it is defined."""

Per = Literal["table", "partition"]


class NamedOptions(TypedDict, total=False):
    label: str | None
    severity: Severity
    action: Action | None
    where: str | None
    listing: given.Names | None
    warn_above: Tolerance | None
    error_above: Tolerance | None
    reason: str | None
    dimension: Dimension
    sample: int | None


class Options(NamedOptions, total=False):
    name: str | None


class MetricOptions(Options, total=False):
    by: given.Names | None
    per: Per | None


class Kind:
    """A rule's parameters on its table. This class itself is a view that we did not write."""

    name: ClassVar[str] = "view"
    constructor: ClassVar[Callable[..., Rule]]
    dimension: ClassVar[Dimension]
    takes_where = True
    takes_listing = False
    takes_tolerance = True
    can_quarantine = False
    can_fail_fast = False
    """One row of a batch can break it, whatever the table holds."""
    can_be_enforced = False
    """It has an `invariant`, for `enforce`."""
    has_users_sql = True
    """Its view may do anything, and not only what the kind spells."""
    names_real_columns = False
    """A name such as `filename` must not mean DuckLake's own column."""
    is_about_loads = False
    has_view = False
    is_storable = True
    """The lake, and a YAML file, can hold it."""

    def __init_subclass__(
        cls, made_by: Callable[..., Rule] | None = None, dimension: Dimension = "validity"
    ) -> None:
        if made_by:
            cls.name, cls.constructor, cls.dimension = made_by.__name__, made_by, dimension
            KINDS[cls.name] = cls

    def __init__(self, spec: Mapping[str, Any], table: TableName, paths: Paths = ()) -> None:
        self.spec, self.table, self.paths = spec, table, paths

    @classmethod
    def rule(cls, subject: Sequence[str], label: str, options: Options, **spec: Any) -> Rule:
        """`subject` is what the default name holds between the table and the kind."""
        for option in options.keys() - Options.__annotations__.keys():
            hint = did_you_mean(option, Options.__annotations__)
            raise InvalidRule(f"rules.{cls.name} has no option {option!r}.{hint}")
        rest: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        if "where" in rest:
            if not cls.takes_where:
                about = "is about the load, not its rows" if cls.is_about_loads else "has no view"
                raise InvalidRule(f"rules.{cls.name} {about}. Leave `where` out.")
            spec["where"] = given.sql_expression("where", rest.pop("where"))
            label += f", where {spec['where']}"
        if "listing" in rest:
            if not cls.takes_listing:
                raise InvalidRule(
                    f"rules.{cls.name} returns no rows of the table. Leave `listing` out."
                )
            spec["listing"] = given.columns("listing", rest.pop("listing"))
        name = given.text("name", rest.pop("name")) if "name" in rest else None
        label = given.text("label", rest.pop("label", label))
        for option, value in (spec | rest).items():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, str):
                    require_storable(item, f"The rule's {option}", InvalidRule)
        if "warn_above" in rest and "error_above" not in rest:
            rest.setdefault("severity", "warn")
        policy = Policy(**{"dimension": cls.dimension, **rest})
        cls.require_fitting(policy)
        return Rule(cls.name, spec, "__".join([*subject, cls.name]), label, name, policy)

    @classmethod
    def require_fitting(cls, policy: Policy) -> None:
        if policy.action == "quarantine" and not cls.can_quarantine:
            able = ", ".join(sorted(name for name, kind in KINDS.items() if kind.can_quarantine))
            raise InvalidRule(
                f"A {cls.name} rule can't point at rows of a batch, so it can't quarantine them. "
                f"Use action='reject' or 'flag'. These can: {able}."
            )
        if policy.has_tolerance and not cls.takes_tolerance:
            raise InvalidRule(
                f"A {cls.name} rule judges one metric, not a number of rows, so it takes no "
                "warn_above or error_above. Declare it twice, with two names, bounds and "
                "severities."
            )

    @property
    def shows_value(self) -> bool:
        """Whether its metric can be the value of a row, as a maximum is."""
        return False

    @property
    def column_type(self) -> str | None:
        """A type that its column can be given while that holds only NULLs, if it needs one."""
        return None

    def invariant(self, private: bool) -> str:
        """True for a row that breaks it. If `private`, it raises no error that quotes a value."""
        raise NotImplementedError

    def find_paths(self, columns_of: Callable[[TableName], Sequence[Column]]) -> Paths:
        return ()

    def covers(self, other: Kind) -> bool:
        """Whether it already says what a suggested rule would, under whatever name."""
        is_partial = "where" in self.spec or "groups" in self.spec or self.is_about_loads
        is_alike = (self.name, self.table) == (other.name, other.table) and not is_partial
        return is_alike and self.is_about(other.subject)

    def is_about(self, columns: Sequence[str]) -> bool:
        return bool(columns) and self.subject == columns

    @property
    def subject(self) -> list[str]:
        named = self.spec.get("columns") or self.spec.get("by") or [self.spec.get("column")]
        return [fold(name) for name in named if name]


KINDS[Kind.name] = Kind


def constructors() -> dict[str, Callable[..., Rule]]:
    return {name: KINDS[name].constructor for name in sorted(KINDS) if name != Kind.name}


def kind_of(rule: Rule, table: TableName, paths: Paths = ()) -> Kind:
    if KINDS.get(rule.kind, Kind) is Kind:
        name = rule.name_on(table)
        raise InvalidRule(f"The rule {name!r} is of a kind, {rule.kind!r}, that is not known.")
    return KINDS[rule.kind](rule.spec, table, paths)


class ViewKind(Kind, ABC):
    """It is stored as a view. Tables stand in its SQL without the lake's alias."""

    has_users_sql = False
    has_view = names_real_columns = True

    @abstractmethod
    def view(self) -> str:
        """The query that returns what breaks the rule."""

    @property
    def gates(self) -> tuple[TableName, ...] | None:
        """The tables whose loads it can stop. None is every table that it reads."""
        return None

    @property
    def column(self) -> str:
        return self.value_of(self.spec["column"])

    def columns(self, key: str) -> list[str]:
        return list(map(self.value_of, self.spec[key]))

    def value_of(self, name: str, row: str | None = None, *, of_other: bool = False) -> str:
        """A column or a struct's field, of the rule's table or of `to`, whose alias is `row`."""
        column, *fields = _paths.parts(self.paths, name, of_other)
        table = self.other_table if of_other else self.table
        value = f"{row}.{identifier(column)}" if row else column_of(table, column)
        return _paths.within(value, fields)

    def find_paths(self, columns_of: Callable[[TableName], Sequence[Column]]) -> Paths:
        def of_side(of_other: bool) -> Sequence[Column]:
            return columns_of(self.other_table if of_other else self.table)

        return _paths.find(self.spec, of_side) if self.names_real_columns else ()

    def selected(self, key: str) -> list[str]:
        """For a SELECT list, where a field goes by its dotted name."""
        return [self._as_named(name) or self.value_of(name) for name in self.spec.get(key, ())]

    def _as_named(self, name: str) -> str | None:
        is_field = len(_paths.parts(self.paths, name)) > 1
        return f"{self.value_of(name)} AS {identifier(name)}" if is_field else None

    @property
    def listing(self) -> str:
        listed = self.spec.get("listing", ())
        return ", ".join(self._as_named(name) or identifier(name) for name in listed) or "*"

    @property
    def other_table(self) -> TableName:
        schema, name = self.spec["to"]
        return TableName(schema or self.table.schema, name)

    def source(self, table: TableName | None = None) -> str:
        table = table or self.table
        return f"{identifier(table.schema)}.{identifier(table.name)}"

    def where(self, *conditions: str) -> str:
        parts = [f"({self.spec['where']}\n)", *conditions] if "where" in self.spec else conditions
        return f" WHERE {' AND '.join(parts)}" if parts else ""

    def groups(self) -> str:
        """A row for each key of `by` that has no NULL part, with its count."""
        names, keys = self.spec["by"], self.columns("by")
        examples = [n for n in self.spec.get("listing", ()) if fold(n) not in map(fold, names)]
        shown = [
            *self.selected("by"),
            f"count(*) AS {self.unused('n_rows', [*names, *examples])}",
            *(f"min({self.value_of(name)}) AS {identifier(name)}" for name in examples),
        ]
        where = self.where(*(f"{key} IS NOT NULL" for key in keys))
        return f"SELECT {', '.join(shown)} FROM {self.source()}{where} GROUP BY {', '.join(keys)}"

    @staticmethod
    def unused(name: str, taken: list[str]) -> str:
        while name in map(fold, taken):
            name += "_"
        return name


class RowKind(ViewKind):
    """It points at rows of its own table."""

    takes_listing = can_quarantine = can_fail_fast = can_be_enforced = True

    @abstractmethod
    def broken(self) -> str:
        """True for a row that breaks the rule. The row's source has the table's bare name."""

    @property
    def parent(self) -> TableName | None:
        """The table in which it looks each row up."""
        return None

    def failing(self, parents: str | None = None) -> str:
        """With the rule's `where`. `parents` is a relation that stands in for the `parent`."""
        where = f"({self.spec['where']}\n) AND " if "where" in self.spec else ""
        return f"{where}({self.broken_among(parents) if parents else self.broken()})"

    def broken_among(self, parents: str) -> str:
        raise NotImplementedError

    def view(self) -> str:
        return f"SELECT {self.listing} FROM {self.source()} WHERE {self.failing()}"

    def invariant(self, private: bool) -> str:
        return f"TRY(({self.failing()}) IS TRUE) IS NOT FALSE" if private else self.failing()


class MetricKind(ViewKind):
    """It measures a metric of the table, or of each group of `by`, and returns the wrong ones."""

    takes_tolerance = False
    moves_with_the_clock = False
    """A group can begin to fail without a load, so no load is excused from it."""

    def __init__(self, spec: Mapping[str, Any], table: TableName, paths: Paths = ()) -> None:
        super().__init__(spec, table, paths)
        # A view could not tell which partitions a load has, least of all the empty ones.
        self.is_about_loads = spec.get("per") == "partition"
        self.has_view = not self.is_about_loads

    @classmethod
    def rule(cls, subject: Sequence[str], label: str, options: Options, **spec: Any) -> Rule:
        rest: Any = dict(options)
        by, per, ending = rest.pop("by", None), rest.pop("per", None), []
        if by is not None:
            spec["groups"] = given.columns("by", by)
            label += f" for each {given.key_in_words(spec['groups'])}"
            ending += ["by", *spec["groups"]]
        if per is not None:
            require_choice("per", per, Per, InvalidRule)
            spec["per"] = per
        if per == "partition":
            label += " in each partition of a load"
            ending.append("per_partition")
        rule = super().rule(subject, label, rest, **spec)
        return replace(rule, stem="__".join([rule.stem, *ending]))

    @abstractmethod
    def metric(self) -> str:
        """A query with a row for each group, or else one. Its last column is `value`."""

    def is_wrong(self, value: str) -> str:
        return outside(value, self.spec)

    @property
    def groups_by(self) -> list[str]:
        return list(self.spec.get("groups", ()))

    @property
    def is_about_table(self) -> bool:
        """Otherwise a load can be judged by the groups that it changes."""
        return not self.groups_by or self.moves_with_the_clock

    @property
    def value(self) -> str:
        return self.unused("value", self.groups_by)

    @property
    def bounds(self) -> list[float] | None:
        """All that the verdict compares an aggregate with, where the metric is that aggregate."""
        return None

    def of_table(self, aggregate: str) -> str:
        """NULL is a group like any other, so that no row goes unjudged."""
        shown = ", ".join([*self.selected("groups"), aggregate])
        grouping = f" GROUP BY {', '.join(self.columns('groups'))}" if self.groups_by else ""
        return f"SELECT {shown} AS {self.value} FROM {self.source()}{self.where()}{grouping}"

    def of_rows(self, aggregate: str, rows: str) -> str:
        """Of rows in which the groups are `selected` already."""
        keys = identifiers(self.groups_by)
        return f"SELECT {keys}, {aggregate} AS {self.value} FROM {rows} GROUP BY {keys}"

    def grouped_by(self, names: Sequence[str]) -> Self:
        return type(self)({**self.spec, "groups": list(names)}, self.table, self.paths)

    def view(self) -> str:
        return f"SELECT * FROM ({self.metric()}) AS measured WHERE {self.is_wrong(self.value)}"


class SeriesKind(ViewKind):
    """It returns each two neighbours in a series that are more than a `step` apart."""

    @property
    def step(self) -> int | str:
        """A number, or the text of an INTERVAL."""
        return cast("int | str", self.spec["every"])

    @property
    def point(self) -> list[str]:
        """The column that orders the rows, and then those that tell their series."""
        return [self.spec["column"], *self.spec["by"]]

    def points(self) -> str:
        columns = ", ".join([self.column, *self.columns("by")])
        return f"SELECT {columns} FROM {self.source()}{self.where(f'{self.column} IS NOT NULL')}"

    def of_any_rows(self) -> Self:
        return type(self)({k: v for k, v in self.spec.items() if k != "where"}, self.table)


@dataclass(frozen=True)
class Evidence:
    """What a rule with no view can look at."""

    rows: Callable[[], duckdb.DuckDBPyRelation]
    """The table, with whatever the transaction has written."""
    batch_size: int | None
    """None outside a load of the table."""
    business_date: date | None
    sizes: Sequence[PartitionSize]
    """Of the load's partitions."""
    earlier_sizes: Iterator[tuple[date, PartitionSize]]
    """Newest first, each with the day of its commit."""


@dataclass(frozen=True)
class Measurement:
    broken: bool | None
    """None where the rule does not apply."""
    note: str | None
    value: float | None = None
    rows: pa.Table | None = None
    """The failing ones, where it can point at them."""
    is_error: bool = False
    quotes_values: bool = False
    """A user's code wrote the note."""


class EvaluatedKind(Kind, ABC):
    """It has no view. Python gives its verdict, in a load and outside one."""

    takes_where = takes_tolerance = has_users_sql = False

    @abstractmethod
    def evaluate(self, evidence: Evidence) -> Measurement: ...


class LoadKind(EvaluatedKind):
    """It judges each load of its table, and is skipped at any other time."""

    is_about_loads = True

    @abstractmethod
    def of_batch(self, n_rows: int, evidence: Evidence) -> Measurement: ...

    def evaluate(self, evidence: Evidence) -> Measurement:
        if evidence.batch_size is None:
            return Measurement(None, f"It judges the loads of {self.table}, not the table.")
        return self.of_batch(evidence.batch_size, evidence)


class FunctionKind(Kind, ABC):
    """A user's function judges the rows of each load that declares it."""

    takes_where = has_users_sql = is_storable = False
    can_quarantine = is_about_loads = True

    @abstractmethod
    def of_rows(self, connection: duckdb.DuckDBPyConnection, select: str) -> Measurement: ...
