"""A contract's objects and properties, and the tables and columns that they stand for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.kinds._paths import Path, Paths, within
from dagster_lakechecks.sql.quoting import column_of, identifier


@dataclass(frozen=True, eq=False)
class Element:
    """An object, which is a table, or a property at any depth."""

    fields: Fields
    place: str
    table: TableName
    """An empty schema is one that neither the contract nor the caller tells."""
    path: tuple[str, ...] = ()
    """The column, and the fields within it."""
    is_item: bool = False
    """It lies in a list or a map."""

    @staticmethod
    def of_object(fields: Fields, schema: str | None) -> Element:
        name = _physical_name(fields, "An object of schema")
        *schemas, table = name.split(".")
        if not (table and all(schemas)):
            raise InvalidRule(f"{name!r} is not a table name. Give table or schema.table.")
        place = fields.get("name") or name
        return Element(fields, place, TableName(schemas[-1] if schemas else schema or "", table))

    @property
    def column(self) -> str:
        """As our rules name it."""
        if not self.path:
            raise InvalidRule("It is about one column. Put it under a property.")
        if self.is_item:
            raise InvalidRule("Rules don't reach into lists and maps. Write it as a SQL rule.")
        if any("." in field for field in self.path[1:]):
            raise InvalidRule("Rules don't reach a field with a dot in its name. Write it in SQL.")
        return ".".join(self.path)

    @property
    def paths(self) -> Paths:
        return (Path(self.column, self.path[0]),) if self.path[1:] else ()

    @property
    def sql(self) -> str:
        """Its value in a row of the table."""
        return self.column and within(column_of(self.table, self.path[0]), self.path[1:])

    @property
    def source(self) -> str:
        """A bare name, which a rule seeks in the schema of its own table first."""
        return identifier(self.table.name)

    @property
    def properties(self) -> list[Element]:
        return list(map(self._child, self.fields.get("properties") or ()))

    def walk(self) -> Iterator[Element]:
        """Itself, and all that lies in it."""
        yield self
        inner = {"items": self.fields.get("items"), **(self.fields.get("map") or {})}
        items = [
            Element(fields, f"{self.place} {key}", self.table, self.path, is_item=True)
            for key, fields in inner.items()
            if fields
        ]
        for child in (*self.properties, *items):
            yield from child.walk()

    def named(self, names: Sequence[str]) -> Element:
        """A property that the contract does not list is taken for a column of that name."""
        if not names:
            return self
        child = _by_name(self.properties, names[0]) or self._child({"name": names[0]})
        return child.named(names[1:])

    def _child(self, fields: Fields) -> Element:
        name = _physical_name(fields, f"A property of {self.place}")
        place = f"{self.place}.{fields.get('name') or name}"
        return Element(fields, place, self.table, (*self.path, name), self.is_item)


def referred_to(reference: str, objects: Sequence[Element], schema: str | None = None) -> Element:
    """The property `orders.id`, or `schema/<id>/properties/<id>`.

    With a `schema`, an object that the contract lacks is taken for a table there.
    """
    if "#" in reference:
        raise InvalidRule(f"{reference} is in another file, which is not read. Give table.column.")
    if "/" in reference:
        return _by_ids(reference, objects)
    first, *rest = reference.strip().split(".")
    if not (first and rest and all(rest)):
        raise InvalidRule(f"{reference!r} names no property. Give object.property.")
    if (found := _by_name(objects, first)) is None and schema is None:
        raise InvalidRule(f"The contract has no object {first!r}.")
    return (found or Element.of_object({"name": first}, schema)).named(rest)


def _by_ids(reference: str, objects: Sequence[Element]) -> Element:
    steps = reference.strip().removeprefix("/").split("/")
    found, candidates = None, objects
    if len(steps) % 2 == 0 and steps[0] == "schema" and set(steps[2::2]) == {"properties"}:
        for id_ in steps[1::2]:
            found = next((each for each in candidates if each.fields.get("id") == id_), None)
            candidates = found.properties if found else []
    if found is None:
        raise InvalidRule(f"No property of the contract has the ids in {reference}.")
    return found


def _by_name(elements: Sequence[Element], name: str) -> Element | None:
    keys = ("name", "physicalName")
    found = (e for key in keys for e in elements if fold(e.fields.get(key) or "") == fold(name))
    return next(found, None)


def _physical_name(fields: Fields, what: str) -> str:
    if not (name := fields.get("physicalName") or fields.get("name")):
        raise InvalidRule(f"{what} has no name. Give it one.")
    return str(name)
