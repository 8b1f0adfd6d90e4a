"""DuckDB's types as trees, and the type in which a lake keeps each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.sql.quoting import identifier

SIGNED = ("tinyint", "smallint", "integer", "bigint", "hugeint")
UNSIGNED = tuple(f"u{kind}" for kind in SIGNED)
FLOATS = ("float", "double")
NAIVE_TIMES = ("date", "timestamp_s", "timestamp_ms", "timestamp", "timestamp_ns")
ZONED_TIME = "timestamp with time zone"

_STORED_AS = {
    # Parquet has no 128-bit integer, and DuckLake would write a double.
    **dict.fromkeys(("hugeint", "uhugeint", "bignum"), "DECIMAL(38,0)"),
    "enum": "VARCHAR",
    "time_ns": "TIME",
}
UNSTORABLE = ("bit", "union")


@dataclass(frozen=True)
class Type:
    kind: str
    """DuckDB's id of the type, such as `decimal`. Lists of a fixed size are `list` too."""
    sql: str
    children: tuple[tuple[str, Type], ...] = ()
    """A struct's fields, a list's element, or a map's key and value."""

    @classmethod
    def parse(cls, session: Session, sql: str) -> Type:
        return cls.of(session.connection.sqltype(sql))

    @classmethod
    def of(cls, native: Any) -> Type:
        kind = "list" if native.id == "array" else "json" if str(native) == "JSON" else native.id
        if kind not in ("list", "struct", "map"):
            return cls(kind, str(native))
        children = native.children[:1] if kind == "list" else native.children
        return cls(kind, str(native), tuple((name, cls.of(child)) for name, child in children))

    def walk(self) -> Iterator[Type]:
        yield self
        for _, child in self.children:
            yield from child.walk()

    def with_leaves(self, replacements: Mapping[str, str]) -> str:
        """This type as SQL, with other types in place of some kinds, and lists of any length."""
        inner = [child.with_leaves(replacements) for _, child in self.children]
        if self.kind == "list":
            return f"{inner[0]}[]"
        if self.kind == "map":
            return f"MAP({', '.join(inner)})"
        if self.kind == "struct":
            fields = zip(self.children, inner, strict=True)
            return f"STRUCT({', '.join(f'{identifier(n)} {sql}' for (n, _), sql in fields)})"
        return replacements.get(self.kind, self.sql)

    def stored(self, session: Session) -> Type:
        """The type of a new column for such values."""
        return Type.parse(session, self.with_leaves(_STORED_AS))


def field(value: str, name: str) -> str:
    return f"({value}).{identifier(name)}"


def entries(value: str, type_: Type) -> tuple[str, Type]:
    """A list or a map as a list, and the type of its elements."""
    if type_.kind == "list":
        return value, type_.children[0][1]
    return f"map_entries({value})", Type("struct", "", type_.children)


def element_name(value: str) -> str:
    """A lambda's parameter. It is longer than any in `value`, so it hides none of them."""
    return "_element" + "_" * len(value)


def any_element(elements: str, condition: Callable[[str], str | None]) -> str | None:
    name = element_name(elements)
    found = condition(name)
    return found and f"len(list_filter({elements}, lambda {name}: {found})) > 0"


def any_of(*conditions: str | None) -> str | None:
    return " OR ".join(f"({condition})" for condition in conditions if condition) or None


def any_leaf(value: str, type_: Type, conditions: Mapping[str, Callable[[str], str]]) -> str | None:
    """SQL that is true where a value, or one nested in it, meets the condition of its kind."""
    if type_.kind == "struct":
        return any_of(*(any_leaf(field(value, n), t, conditions) for n, t in type_.children))
    if type_.children:
        elements, element = entries(value, type_)
        return any_element(elements, lambda name: any_leaf(name, element, conditions))
    return conditions[type_.kind](value) if type_.kind in conditions else None


def map_leaves(value: str, type_: Type, changes: Mapping[str, Callable[[str], str]]) -> str:
    """SQL for a value in which each part, nested ones too, has the change of its kind."""
    if not any(part.kind in changes for part in type_.walk()):
        return value
    if type_.kind == "struct":
        fields = ", ".join(
            f"{identifier(name)} := {map_leaves(field(value, name), child, changes)}"
            for name, child in type_.children
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({fields}) END"
    if not type_.children:
        return changes[type_.kind](value)
    elements, element = entries(value, type_)
    name = element_name(elements)
    mapped = f"list_transform({elements}, lambda {name}: {map_leaves(name, element, changes)})"
    return mapped if type_.kind == "list" else f"map_from_entries({mapped})"
