"""Which schema holds the checks. A client that looked in the wrong one would pass every load.

A lake remembers any other than `checks`, in a row among its rules. Releases that don't know the
row take it for a rule that they can't read, and so reject their loads.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import duckdb

from dagster_lakechecks.catalog.database import Database, Session
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import DEFAULT_CHECKS_SCHEMA, fold
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.records import (
    RULES_TABLE,
    SCHEMA_ROW,
    Record,
    read_records,
    write_records,
)


def settled(book: Rulebook, told: str | None, is_past: bool) -> Rulebook:
    """The book with the schema that holds its checks, given what this client was told."""
    remembered = _remembered(book.records, None if is_past else told)
    left = [v.name for v in book.namespace.views if fold(v.schema) == DEFAULT_CHECKS_SCHEMA]
    name = remembered or (None if left and is_past else told)
    if not name or fold(name) == DEFAULT_CHECKS_SCHEMA:
        name = DEFAULT_CHECKS_SCHEMA
    elif left and not is_past:  # whoever made them takes them for checks
        remedy = "Leave out checks_schema, or drop them first and declare them again."
        if remembered:
            remedy = f"Drop them with lake.connection(), and make checks in {name!r}."
        raise ConfigError(
            f"With the lake's checks in the schema {name!r}, the views in "
            f"{DEFAULT_CHECKS_SCHEMA!r} would not run, such as {min(left)!r}. {remedy}"
        )
    return book.in_namespace(replace(book.namespace, checks_schema=name))


def is_unrecorded(book: Rulebook) -> bool:
    """Whether only this client knows where the checks are."""
    is_default = book.namespace.checks_schema == DEFAULT_CHECKS_SCHEMA
    return not is_default and _remembered(book.records) is None


def remember(session: Session, book: Rulebook) -> None:
    row = replace(SCHEMA_ROW, checks_schema=book.namespace.checks_schema)
    write_records(session, [row.name], [row])


def of_today(database: Database) -> str | None:
    """The checks' schema now, for snapshots from before it was stored. It reads no view."""
    records: Mapping[str, Record] = {}
    # There may be no rules, and a lost file of them must not keep `verify` from saying so.
    with database.session() as session, suppress(duckdb.Error):
        records = read_records(session, Memo(), only=SCHEMA_ROW.name)
    return _remembered(records, database.checks_schema) or database.checks_schema


def _remembered(records: Mapping[str, Record], told: str | None = None) -> str | None:
    name = records.get(SCHEMA_ROW.name, SCHEMA_ROW).checks_schema
    if name and told and fold(name) != fold(told):
        raise ConfigError(
            f"This lake keeps its checks in the schema {name!r}, and not in {told!r}. Leave out "
            "checks_schema, or give that name. If it was a mistake, drop the rules that were "
            "stored there, and in lake.connection() run: "
            f"DELETE FROM {RULES_TABLE} WHERE name = '{SCHEMA_ROW.name}'"
        )
    return name
