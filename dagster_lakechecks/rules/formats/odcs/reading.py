"""`rules.from_odcs`."""

import os
from pathlib import Path

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.typed import require_type
from dagster_lakechecks.rules.formats.imported import Imported
from dagster_lakechecks.rules.formats.odcs import keys, quality, service_levels, type_options
from dagster_lakechecks.rules.formats.odcs.collecting import Collector
from dagster_lakechecks.rules.formats.odcs.contract import Fields, load
from dagster_lakechecks.rules.formats.odcs.elements import Element


def from_odcs(path: str | os.PathLike[str], *, schema: str | None = None) -> Imported:
    """Read a contract in the Open Data Contract Standard 3.x as rules. It needs the extra `odcs`.

    Args:
        path: The contract, as YAML or JSON.
        schema: The schema of the tables whose `physicalName` has none.

    Returns:
        A mapping from each table to its rules, with `unenforced`, as `from_dbt` does.

    Example:
        contract = rules.from_odcs("orders.odcs.yaml")
        lake.write("orders", orders, checks=contract["orders"])
    """
    require_type("path", path, str | os.PathLike)
    require_type("schema", schema, str | None)
    return read(Path(path), schema).with_warning()


def read(path: Path, schema: str | None = None) -> Imported:
    """`schema` is that of the tables for which the file names none."""
    contract, unknown_keys = load(path)
    try:
        imported = rules_of(contract, schema)
    except InvalidRule as error:
        raise InvalidRule(f"{path} is not a valid contract. {error}") from None
    imported.unenforced[:0] = unknown_keys
    return imported


def rules_of(contract: Fields, schema: str | None) -> Imported:
    found = Collector()
    objects = [Element.of_object(fields, schema) for fields in contract.get("schema") or ()]
    for table in objects:
        found.imported.add(table.table.schema, table.table.name)
        elements = list(table.walk())
        for element in elements:
            keys.collect(found, element, objects)
            type_options.collect(found, element)
        for element in elements:  # last, so that a new one takes no other rule's name
            quality.collect(found, element)
        if table.properties:
            reason = "The columns and their types are not compared with the table's."
            found.leave(table, "logicalType, physicalType", reason)
    service_levels.collect(found, contract, objects)
    return found.imported
