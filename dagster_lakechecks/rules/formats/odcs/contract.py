"""A contract's file as plain data, in the types that the standard's package gives it."""

from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.validation import did_you_mean
from dagster_lakechecks.rules.formats import documents
from dagster_lakechecks.rules.formats.imported import Unenforced

Fields = dict[str, Any]
"""One mapping of a contract, by the standard's keys."""

# A slip in another section, such as `team`, says nothing about the data, and so stops nothing.
_ABOUT_DATA = ("schema", "slaProperties", "slaDefaultElement")
_PROSE = ("description", "customProperties", "authoritativeDefinitions", "synonyms", "context")
_MOST_ERRORS = 5


def load(path: Path) -> tuple[Fields, list[Unenforced]]:
    """The contract, and the keys in it that the package would pass over."""
    try:
        import pydantic
        from open_data_contract_standard.model import OpenDataContractStandard
    except ImportError:
        raise ConfigError(
            "Reading a contract needs the extra odcs: pip install 'dagster-lakechecks[odcs]'."
        ) from None
    document = _document(path)
    try:
        given = _as_json({key: document[key] for key in _ABOUT_DATA if key in document})
        contract = OpenDataContractStandard.model_validate(given).model_dump(by_alias=True)
    except UnicodeDecodeError as error:
        text = error.object.decode("utf-16", "surrogatepass")
        raise InvalidRule(f"{path} has half a character in {text[:60]!r}. Remove it.") from None
    except pydantic.ValidationError as error:
        # For a union, the package reports each of its types.
        problems = {_place(given, each["loc"]): each for each in reversed(error.errors())}
        lines = [f"\n- {place}: {_in_words(each)}" for place, each in reversed(problems.items())]
        listed = "".join(lines[:_MOST_ERRORS])
        raise InvalidRule(f"{path} is not a valid contract:{listed}") from None
    whole = dict.fromkeys(document) | given
    return contract, list(_unknown_keys(whole, whole, contract))


def _document(path: Path) -> Fields:
    document = documents.load(path, as_typed=False)
    if documents.looks_like(document)[0] != "odcs":
        raise documents.wrong_kind(path, document, "an ODCS contract, with apiVersion and schema")
    if (kind := document.get("kind", "DataContract")) != "DataContract":
        raise InvalidRule(f"{path} is of the kind {kind!r}. Give a DataContract.")
    if not str(version := document["apiVersion"]).removeprefix("v").startswith("3."):
        raise InvalidRule(f"{path} has apiVersion {version}. Give a contract in ODCS v3.")
    checked: Fields = documents.load(path, as_typed=True)
    return checked


def _as_json(value: Any) -> Any:
    """The standard has no dates, only text. And 3.0 has `validValues` outside `arguments`."""
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, str):  # YAML leaves the halves of an escaped emoji apart
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    if not isinstance(value, dict):
        return value.isoformat() if isinstance(value, date) else value
    fields = {_as_json(str(key)): _as_json(item) for key, item in value.items()}
    if "validValues" in fields and "arguments" not in fields and fields.keys() & {"rule", "metric"}:
        fields["arguments"] = {"validValues": fields.pop("validValues")}
    return fields


def _unknown_keys(
    document: Fields, given: Any, known: Any, steps: tuple[Any, ...] = ()
) -> Iterator[Unenforced]:
    if isinstance(given, list) and isinstance(known, list):
        for index, item in enumerate(given):
            yield from _unknown_keys(document, item, known[index], (*steps, index))
    elif isinstance(given, dict) and isinstance(known, dict):
        for key in (key for key in given if key not in _PROSE):
            if key in known:
                yield from _unknown_keys(document, given[key], known[key], (*steps, key))
            else:
                reason = f"The standard has no such key here.{did_you_mean(str(key), known)}"
                yield Unenforced(_place(document, (*steps, key)), reason)


def _place(document: Any, steps: Sequence[Any]) -> str:
    """Such as `orders.id quality[0] mustBe`."""
    place, last = "", None
    for step in steps:
        if isinstance(document, list) and isinstance(step, int):
            item = document[step]
            name = item.get("name") if isinstance(item, dict) else None
            if isinstance(name, str) and last in ("schema", "properties"):
                place = f"{place.removesuffix(f' {last}')}.{name}"
            else:
                place += f"[{step}]"
        elif isinstance(document, dict) and step in document:
            place += f" {step}"
        else:
            break
        document, last = document[step], step
    return place[1:]


def _in_words(problem: Any) -> str:
    wanted = "Input should be a mapping" if problem["type"] == "model_type" else problem["msg"]
    return f"{wanted}. It is {repr(problem['input'])[:60]}."
