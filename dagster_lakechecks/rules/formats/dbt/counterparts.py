"""What the translations of dbt's generic tests are made of.

A translation takes a test's arguments, and yields what can stand for the test, best first: rules of
our own kinds, and then a SELECT with a row for each of dbt's. dbt pastes arguments into SQL as they
are, and so do the translations.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.policy import Dimension
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import consistency, validity
from dagster_lakechecks.sql import fragments
from dagster_lakechecks.sql.quoting import identifier


class OwnKind(NamedTuple):
    """A rule that fails when the test finds rows."""

    make: Callable[..., Rule]
    """It takes the options of a rule."""
    counts_alike: bool


Counterparts = Iterator[OwnKind | str]
_Function = TypeVar("_Function", bound=Callable[..., Counterparts])


class Translation(NamedTuple):
    counterparts: Callable[..., Counterparts]
    dimension: Dimension
    fail_calc: str
    """The test's own default."""


TRANSLATIONS: dict[str, Translation] = {}
"""By the name that a schema file gives the test."""

COUNT = "count(*)"


def translates(
    name: str, dimension: Dimension = "validity", *, fail_calc: str = COUNT, variant: object = None
) -> Callable[[_Function], _Function]:
    """A function that serves several tests gets the `variant` as its first argument."""

    def enter(function: _Function) -> _Function:
        bound: Any = function if variant is None else partial(function, variant)
        TRANSLATIONS[name] = Translation(bound, dimension, fail_calc)
        return function

    return enter


@dataclass(frozen=True)
class Tested:
    """The rows that a test is about. An empty schema is one that the file does not tell."""

    table: TableName
    where: str | None = None

    def __str__(self) -> str:
        name = ".".join(map(identifier, filter(None, self.table.to_json())))
        return (
            f"(SELECT * FROM {name} WHERE {self.where}\n) AS dbt_subquery" if self.where else name
        )

    def only(self, condition: object) -> Self:
        if not condition:
            return self
        both = f"({self.where}\n) AND ({condition}\n)" if self.where else str(condition)
        return replace(self, where=both)

    def other(self, value: object) -> "Tested":
        """The table that an argument names with ref() or source()."""
        if not isinstance(value, TableName):
            raise InvalidRule(f"{value!r} is not a ref() or source() of a table in the lake.")
        return Tested(TableName(value.schema or (self.table.schema and "main"), value.name))

    @property
    def reference(self) -> str | list[str]:
        """For a rule's `to`."""
        return self.table.to_json() if self.table.schema else self.table.name

    def own(
        self, kind: Callable[..., Rule], *given: Any, counts_alike: bool = True, **named: Any
    ) -> Counterparts:
        """Nothing if the kind refuses these arguments, as when a `column` is an expression."""

        def make(**options: Any) -> Rule:
            return kind(*given, **named, where=self.where, **options)

        with suppress(InvalidRule):
            make()
            yield OwnKind(make, counts_alike)

    def expression(self, condition: str, *, counts_alike: bool = True) -> Counterparts:
        def make(**options: Any) -> Rule:
            return consistency.expression(sql=condition, where=self.where, **options)

        if fragments.is_about_one_row(condition):
            yield OwnKind(make, counts_alike)

    def holds(self, condition: str) -> Counterparts:
        """Each row for which the condition is false is one of dbt's."""
        yield from self.expression(condition)
        yield self.false_for(condition)

    def false_for(self, condition: str, groups: Sequence[object] = ()) -> str:
        """The condition may be about a row, a window, a group or the table."""
        keys = ", ".join(map(str, groups))
        shown, grouping = (f"{keys}, ", f" GROUP BY {keys}") if groups else ("", "")
        judged = f"SELECT {shown}({condition}\n) AS dbt_holds FROM {self}{grouping}"
        return f"SELECT * FROM ({judged}) AS judged WHERE NOT dbt_holds"

    def in_range(self, value: object, low: object, high: object, inclusive: bool) -> Counterparts:
        # To dbt NaN is above every number, so only a maximum makes it fail as it does for us.
        if high is not None and are_numbers(low, high):
            yield from self.own(
                validity.accepted_range, column(value), low, high, inclusive=inclusive
            )
        yield from self.holds(between(value, low, high, inclusive))

    def repeated(self, keys: Sequence[object], condition: str = "true") -> str:
        """The keys that repeat. NULL is a value like any other."""
        key = ", ".join(map(str, keys))
        return (
            f"SELECT {key}, count(*) AS n_records FROM {self} WHERE {condition}\n"
            f"GROUP BY {key} HAVING count(*) > 1"
        )


def column(sql: object) -> str | None:
    """None for an expression, which no kind takes for a column."""
    return fragments.column_named(str(sql))


def columns(listed: Sequence[object]) -> list[str | None] | None:
    return [column(each) for each in listed] or None


def items(argument: str, value: object, *, at_least: int = 1) -> list[Any]:
    if not value and not at_least:
        return []
    if not isinstance(value, list | tuple) or len(value) < at_least:
        raise InvalidRule(f"Its {argument} is {value!r}, and must be a list that is not empty.")
    return list(value)


def constants(argument: str, values: object, quote: object) -> list[str]:
    """dbt escapes nothing, so a quote inside a value is written twice in its files."""
    return [f"'{value}'" if quote else str(value) for value in items(argument, values)]


def are_numbers(*bounds: object) -> bool:
    """Any other bound is SQL."""
    return all(bound is None or type(bound) in (int, float) for bound in bounds)


def between(value: object, low: object, high: object, inclusive: bool) -> str:
    equal = "=" if inclusive else ""
    sides = ((">", low), ("<", high))
    given = [f"{value} {side}{equal} {bound}" for side, bound in sides if bound is not None]
    if not given:
        raise InvalidRule("It has no bounds. Give min_value, max_value or both.")
    return " AND ".join(given)
