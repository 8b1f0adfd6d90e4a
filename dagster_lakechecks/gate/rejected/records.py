"""What is noted of a rejected load, as JSON. See docs/reference/formats.md."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from dagster_lakechecks.model import constants
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.result import CheckResult, Report, to_json
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.source import Window
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rules.kinds._kind import KINDS
from dagster_lakechecks.writing.slices import listed_parts

FORMAT = 1


def encode_options(table: TableName, options: WriteOptions) -> dict[str, Any]:
    plain = to_json(replace(options, partition=None, checks=None))
    if options.partition is not None:
        plain["partition"] = [
            {key: list(map(_encode_value, values)) for key, values in part.items()}
            for part in listed_parts(table, options.partition)
        ]
    if options.checks is not None:
        plain["checks"] = list(map(_encode_rule, options.checks))
    return {name: value for name, value in plain.items() if value not in (None, {})}


def decode_options(plain: Mapping[str, Any]) -> WriteOptions:
    options = WriteOptions.parse(plain)
    if "partition" not in plain:
        return options
    parts = [{k: list(map(_decode_value, v)) for k, v in p.items()} for p in plain["partition"]]
    return replace(options, partition=parts)


def decode_report(plain: Mapping[str, Any]) -> Report:
    known = {field.name for field in fields(CheckResult)}
    results: Iterator[dict[str, Any]] = (
        {name: value for name, value in each.items() if name in known}
        | {"table": each["table"] and TableName(*each["table"]), "sample": tuple(each["sample"])}
        for each in plain["results"]
    )
    return Report(tuple(CheckResult(**each) for each in results), plain["snapshot_id"])


def rules_of(book: Rulebook, table: TableName) -> dict[str, Rule]:
    """A table's stored rules."""
    owned = (entry.record.rule for entry in book if entry.record.owner == table)
    return {key_of(rule): rule for rule in owned if rule}


def key_of(rule: Rule) -> str:
    """What a rule is known by, also after its table is renamed."""
    return rule.name or f"__{rule.stem}"


def _encode_rule(rule: Rule) -> dict[str, Any]:
    return (rule if KINDS[rule.kind].is_storable else replace(rule, spec={})).to_json()


def _encode_value(value: object) -> Any:
    is_window = isinstance(value, Window)
    return (
        list(map(constants.encode, vars(value).values())) if is_window else constants.encode(value)
    )


def _decode_value(value: Any) -> object:
    if not isinstance(value, list):
        return constants.decode(value)
    bounds: list[Any] = list(map(constants.decode, value))
    return Window(*bounds)
