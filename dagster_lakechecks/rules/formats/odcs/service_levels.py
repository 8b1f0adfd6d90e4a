"""`slaProperties`. Of them, only latency can be measured from a table's rows."""

import re
from collections.abc import Sequence

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.rules.formats.odcs.collecting import Collector
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element, referred_to
from dagster_lakechecks.rules.kinds.freshness import freshness


def collect(found: Collector, contract: Fields, objects: Sequence[Element]) -> None:
    for index, fields in enumerate(contract.get("slaProperties") or ()):
        name = fields.get("property") or ""
        references = fields.get("element") or contract.get("slaDefaultElement") or ""
        place = f"slaProperties[{index}] ({name})"
        is_latency = name.lower() in ("latency", "ly", "freshness")
        for reference in references.split(",") if is_latency else [""]:
            with found.imported.clause(place):
                if not is_latency:
                    raise InvalidRule("Of the service levels, only latency is checked.")
                element = _element(reference.strip(), objects)
                found.add(element, freshness(element.column, _age(fields)))


def _element(reference: str, objects: Sequence[Element]) -> Element:
    if not reference:
        raise InvalidRule("It has no element, so no column tells the data's age.")
    if len(objects) == 1 and "." not in reference and "/" not in reference:
        return objects[0].named([reference])
    return referred_to(reference, objects)


def _age(fields: Fields) -> str:
    """DuckDB knows the standard's units, such as d, yr and hours."""
    if fields.get("valueExt") not in (None, fields.get("value")):
        raise InvalidRule("The standard does not say what valueExt means for latency.")
    if (unit := fields.get("unit") or "").lower() == "m":
        raise InvalidRule("The unit m may be minutes or months. Spell it out.")
    if not (unit or re.fullmatch(r"\d.*[a-z]", str(fields.get("value")), re.IGNORECASE)):
        raise InvalidRule("Give a number as its value, and a unit such as h or d.")
    return f"{fields.get('value')} {unit}".strip()
