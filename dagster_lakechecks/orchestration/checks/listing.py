"""The checks that Dagster is to show, as plain values that can be kept as JSON."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dagster_lakechecks.gate.gate import LakeOptions
from dagster_lakechecks.model.errors import LakeNotFound
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.result import to_json
from dagster_lakechecks.model.rule import Check, Rule
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.config import lake_options
from dagster_lakechecks.orchestration.credentials import reveal
from dagster_lakechecks.orchestration.resource import LakeResource, opened
from dagster_lakechecks.orchestration.tables import AssetTable, as_renamed
from dagster_lakechecks.rulebook import renaming
from dagster_lakechecks.rulebook.book import Entry, Rulebook, with_severities
from dagster_lakechecks.rulebook.editing import declare
from dagster_lakechecks.rulebook.records import Record
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.reading import Reading


def read_stored_checks(resource: LakeResource) -> list[Check]:
    """What the catalog holds, and nothing where there is no lake yet. It writes nothing."""
    return [entry.describe() for entry in _stored_book(resource)]


def _stored_book(resource: LakeResource) -> Rulebook:
    try:
        with (
            opened(resource, only_to_read=True) as gate,
            gate.database.translating_errors("list the checks"),
        ):
            return gate.book()
    except LakeNotFound:
        return Rulebook(Namespace(""))


def left_behind_by(resource: LakeResource, tables: Iterable[AssetTable]) -> list[Check]:
    """The stored rules whose table is gone, or whose asset is not among these."""
    wanted = [table.declaration for table in tables]
    origins = {declaration.origin for declaration in wanted}
    book = _stored_book(resource)
    # A rule that a declared rename is about to take along still has its asset.
    adopted = book.entries.keys() - {
        key for key, entry in as_renamed(book, wanted).entries.items() if entry.stored
    }
    return [
        entry.describe()
        for entry in book
        if renaming.is_left_behind(book, entry)
        or (
            renaming.asset_of(entry.record.origin)
            and entry.record.origin not in origins
            and fold(entry.name) not in adopted
        )
    ]


def checks_of_run(resource: LakeResource, tables: Mapping[TableName, AssetTable]) -> list[Check]:
    """Those in force. A step gets them with its run's plan, and so need not open the lake."""

    def read() -> str:
        checks = checks_in_force(resource, read_stored_checks(resource), tables.values())
        return json.dumps(to_json([replace(check, rule=None) for check in checks]))

    lake = LakeOptions(**lake_options(resource))
    declared = [
        (name, str(t.key), t.external, t.options.get("checks"), t.declaration.old_names)
        for name, t in tables.items()
    ]
    asked = json.dumps(to_json([str(lake), lake.alias, lake.severities, declared]), sort_keys=True)
    key = f"lakechecks/{hashlib.sha256(asked.encode()).hexdigest()}"
    return list(map(check_from_json, json.loads(dagster_internals.once_for_a_run(key, read))))


def checks_in_force(
    resource: LakeResource, stored: Sequence[Check], tables: Iterable[AssetTable]
) -> list[Check]:
    """The checks as they will be once each asset has been loaded. It does not open the lake."""
    known = frozenset(table for check in stored for table in check.reads)
    wanted = [table.declaration for table in tables]
    book = Rulebook(
        Namespace(reveal(resource.alias), known), {fold(c.name): _entry(c) for c in stored}
    )
    entries, declarations = dict(as_renamed(book, wanted).entries), []
    for declaration in wanted:
        rules = {fold(rule.name_on(declaration.table)): rule for rule in declaration.rules}
        records = [
            entries[name].record for name in rules if name in entries and entries[name].stored
        ]
        if [(r.owner, r.rule) for r in records] == [
            (declaration.table, r) for r in declaration.rules
        ]:
            # Compiling is slow, and these are stored as declared. With no origin, they are kept.
            for name, record in zip(rules, records, strict=True):
                entries[name] = replace(entries[name], record=replace(record, origin=None))
            declaration = replace(declaration, rules=())
        declarations.append(declaration)
    declared = declare(replace(book, entries=entries), declarations)
    return [entry.describe() for entry in with_severities(declared, reveal(resource.severities))]


def check_from_json(data: Mapping[str, Any]) -> Check:
    decoded = {
        "owner": data["owner"] and TableName.parse(data["owner"]),
        "reads": tuple(map(TableName.parse, data["reads"])),
        "gates": None if data["gates"] is None else tuple(map(TableName.parse, data["gates"])),
        "policy": Policy(**data["policy"]),
        "rule": data["rule"] and Rule.from_json(data["rule"]),
    }
    return Check(**{**data, **decoded})


def _entry(check: Check) -> Entry:
    record = Record(
        check.name, check.kind, check.policy, check.rule, check.owner, check.gates, check.origin
    )
    reading = Reading(tables=dict.fromkeys(check.reads))
    return Entry(record, check.label, check.sql, reading, check.stored)
