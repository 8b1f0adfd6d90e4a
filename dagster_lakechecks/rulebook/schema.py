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
from dagster_lakechecks.rulebook.records import SCHEMA_ROW, Record, read_records, write_records


def settled(book: Rulebook, told: str | None, is_past: bool) -> Rulebook:
    """The book with the schema that holds its checks, given what this client was told."""
    name = _remembered(book.records, told)
    if name is None and told and fold(told) != DEFAULT_CHECKS_SCHEMA:
        left = [v.name for v in book.namespace.views if fold(v.schema) == DEFAULT_CHECKS_SCHEMA]
        if left and not is_past:
            raise ConfigError(
                f"With checks_schema={told!r}, the checks in the schema {DEFAULT_CHECKS_SCHEMA!r} "
                f"would no longer run, such as {min(left)!r}. Leave out checks_schema, or drop "
                "them first and declare them again."
            )
        name = None if left else told
    namespace = replace(book.namespace, checks_schema=name or DEFAULT_CHECKS_SCHEMA)
    return book.in_namespace(namespace)


def is_unrecorded(book: Rulebook) -> bool:
    """Whether only this client knows where the checks are."""
    is_default = book.namespace.checks_schema == DEFAULT_CHECKS_SCHEMA
    return not is_default and _remembered(book.records) is None


def remember(session: Session, book: Rulebook) -> None:
    row = replace(SCHEMA_ROW, checks_schema=book.namespace.checks_schema)
    write_records(session, [row.name], [row])


def of_today(database: Database) -> str | None:
    """For the snapshots before the lake remembered one. It reads no view."""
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
            "checks_schema, or give that name."
        )
    return name
