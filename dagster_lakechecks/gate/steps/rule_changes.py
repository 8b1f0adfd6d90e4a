"""The steps that add, change and drop checks."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.gate.effects import Effect, NewBook, Step, Summary, Written
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import as_rules
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import as_names, did_you_mean, require_known
from dagster_lakechecks.rulebook import deployed, editing, schema, shelf
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rulebook.editing import Declaration, columns_in
from dagster_lakechecks.rulebook.records import RULES_TABLE
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.writing import alterations

log = logging.getLogger(__name__)


def add(table: TableName, checks: Sequence[Rule] | Rule) -> Step:
    declaration = Declaration(table, as_rules(checks), keeps_stored_policy=False)
    for entry in editing.unstorable([declaration], Namespace("")):
        raise InvalidRule(
            f"The rule {entry.name!r} holds code, and the lake stores none. Give it to each load, "
            "in checks=[…] or in the asset's lake_table."
        )

    def step(session: Session, so_far: Summary) -> list[Effect]:
        if not (namespace := so_far.book.namespace).lookup(table):
            hint = did_you_mean(str(table), map(str, namespace.tables))
            raise InvalidRule(f"The lake has no table {table}. Load it before adding checks.{hint}")
        asked = frozenset(fold(rule.name_on(table)) for rule in declaration.rules)
        stored = declare([declaration], f"No check was added to {table}")(session, so_far)
        return [NewBook(so_far.book, asked), *stored]

    return step


def declare(declarations: Sequence[Declaration], refusal: str) -> Step:
    """All of the rules, or none."""
    return lambda session, so_far: store(
        session, so_far, editing.declare(so_far.book, declarations, columns_in(session)), refusal
    )


def store_declared(session: Session, so_far: Summary) -> list[Effect]:
    """A last step, when the tables of all the writes' rules are there."""
    wanted = editing.declare(so_far.book, so_far.declarations, columns_in(session))
    return store(session, so_far, _warning_of_drops(so_far.book, wanted))


def follow(declarations: Callable[[], Sequence[Declaration]]) -> Step:
    """Another last step. A load is judged by other tables' rules as they are deployed."""

    def step(session: Session, so_far: Summary) -> list[Effect]:
        if not (so_far.loaded and declarations()):
            return []
        book = so_far.book
        wanted = deployed.followed(
            book, declarations(), so_far.loaded, so_far.declarations, session
        )
        return store(session, so_far, _warning_of_drops(book, wanted))

    return step


def remember_schema(session: Session, so_far: Summary) -> list[Effect]:
    """Another last step. Upkeep leaves it, since DuckLake compacts in a commit of its own."""
    book = so_far.book
    is_upkeep = so_far.options.is_housekeeping and not so_far.rules_changed
    if is_upkeep or not schema.is_unrecorded(book):
        return []
    log.warning(  # a mistyped name shows in the count
        "Once this commits, the lake's checks are in the schema %r. Checks found there: %d.",
        *(book.namespace.checks_schema, sum(entry.record.rule is None for entry in book)),
    )
    schema.remember(session, book)
    book = shelf.reread(session, so_far.base, book)
    return [Written.aside(RULES_TABLE), NewBook(book, stored=True)]


def _warning_of_drops(book: Rulebook, wanted: Rulebook) -> Rulebook:
    for entry in (entry for key, entry in book.entries.items() if key not in wanted.entries):
        log.warning(
            "This load drops the rule %s of %s, since its origin %r no longer declares it.",
            *(entry.name, entry.owner, entry.record.origin),
        )
    return wanted


def drop(names: str | Sequence[str]) -> Step:
    def step(session: Session, so_far: Summary) -> list[Effect]:
        book = so_far.book
        gone = {fold(book[name].name) for name in as_names("names", names)}
        kept = {key: entry for key, entry in book.entries.items() if key not in gone}
        return store(session, so_far, replace(book, entries=kept))

    return step


def set_policy(name: str, changes: Mapping[str, Any]) -> Step:
    require_known(changes, [option.name for option in fields(Policy)], "set_policy")

    def step(session: Session, so_far: Summary) -> list[Effect]:
        book = so_far.book
        policy = book[name].record.policy
        policy = replace(policy.with_severity(changes.get("severity", policy.severity)), **changes)
        entries = {**book.entries, fold(name): editing.with_stored_policy(book[name], policy)}
        return store(session, so_far, replace(book, entries=entries))

    return step


def store(session: Session, so_far: Summary, wanted: Rulebook, refusal: str = "") -> list[Effect]:
    """A rule that does not bind raises `refusal`, if given. Otherwise the decision judges it."""
    if not editing.differs(so_far.book, wanted):
        return []
    causes = editing.store(session, so_far.book, wanted)
    unbound = tuple((wanted.entries[key], why) for key, why in causes.items())
    if unbound and refusal:
        listed = "".join(f"\n- {entry.name}: {why}" for entry, why in unbound)
        raise InvalidRule(f"{refusal}, since these don't fit:{listed}")
    edited = frozenset(key for key, e in editing.storable(wanted).entries.items() if not e.stored)
    for key in edited:
        alterations.note_altered(session, wanted.entries[key].view)
    book = shelf.reread(session, so_far.base, so_far.book)
    return [Written.aside(RULES_TABLE), NewBook(book, edited, stored=True, unbound=unbound)]
