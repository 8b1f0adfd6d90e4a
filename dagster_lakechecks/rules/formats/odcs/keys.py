"""What a contract says of keys: required, unique, primary keys and relationships."""

from collections.abc import Sequence

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.odcs.collecting import Collector
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element, referred_to
from dagster_lakechecks.rules.kinds._paths import within
from dagster_lakechecks.rules.kinds.completeness import not_null
from dagster_lakechecks.rules.kinds.consistency import relationships
from dagster_lakechecks.rules.kinds.uniqueness import unique
from dagster_lakechecks.sql.quoting import column_of


def collect(found: Collector, element: Element, objects: Sequence[Element]) -> None:
    if element.fields.get("required"):
        with found.clause(element, "required"):
            found.add(element, required(element))
    if element.fields.get("unique"):
        with found.clause(element, "unique"):
            found.add(element, unique(element.column))
    if _position(element) > 0 and not element.fields.get("primaryKey"):
        found.leave(element, "primaryKeyPosition", "It needs primaryKey: true.")
    if not element.path:
        with found.clause(element, "primaryKey"):
            _primary_key(found, element)
    for index, fields in enumerate(element.fields.get("relationships") or ()):
        with found.clause(element, f"relationships[{index}]"):
            found.add(*_relationship(fields, element, objects))


def required(element: Element) -> Rule:
    """A field is required only where its struct is there."""
    column, *fields = element.path
    struct = within(column_of(element.table, column), fields[:-1])
    return not_null(element.column, where=f"{struct} IS NOT NULL" if fields else None)


def _primary_key(found: Collector, table: Element) -> None:
    parts = sorted((each for each in table.walk() if each.fields.get("primaryKey")), key=_position)
    if columns := [part.column for part in parts]:
        for rule in (*map(not_null, columns), unique(*columns)):
            found.add(table, rule)


def _position(element: Element) -> int:
    return element.fields.get("primaryKeyPosition") or 0


def _relationship(
    fields: Fields, element: Element, objects: Sequence[Element]
) -> tuple[Element, Rule]:
    def side(key: str) -> list[Element]:
        given = fields.get(key) or []
        listed = [given] if isinstance(given, str) else given
        found = [referred_to(each, objects, element.table.schema) for each in listed]
        if len({each.table for each in found}) != 1:
            raise InvalidRule(f"Its `{key}` must name properties of one object.")
        return found

    if (kind := fields.get("type") or "foreignKey") != "foreignKey":
        raise InvalidRule(f"The standard has only the type foreignKey, not {kind}.")
    if element.path and fields.get("from"):
        raise InvalidRule("Under a property it takes no `from`.")
    child, parent = [element] if element.path else side("from"), side("to")
    if len(child) != len(parent):
        raise InvalidRule("It must name as many properties on each side.")
    if (own := child[0].table) not in (each.table for each in objects):
        raise InvalidRule(f"Its `from` is in {own.name}, which is not an object of the contract.")
    to = parent[0].table
    table = to.name if to.schema == own.schema else (to.schema or "main", to.name)
    return child[0], relationships([e.column for e in child], table, [e.column for e in parent])
