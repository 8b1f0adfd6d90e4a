"""The steps that add, change and drop checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from dagster_lakechecks.gate.attempt import Attempt
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import as_rules
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import as_names, did_you_mean, require_known
from dagster_lakechecks.rulebook import editing
from dagster_lakechecks.rulebook.book import Rulebook

Step = Callable[[Attempt], None]


def add(table: TableName, checks: Sequence[Rule] | Rule) -> Step:
    declaration = editing.Declaration(table, as_rules(checks), keeps_stored_policy=False)

    def step(attempt: Attempt) -> None:
        namespace = attempt.book.namespace
        if table not in namespace.tables:
            hint = did_you_mean(str(table), map(str, namespace.tables))
            raise InvalidRule(f"The lake has no table {table}. Load it before adding checks.{hint}")
        if unbound := attempt.edit_rules(lambda book: editing.declare(book, [declaration])):
            causes = "\n".join(f"- {entry.name}: {why}" for entry, why in unbound)
            raise InvalidRule(f"No check was added to {table}, since these don't fit:\n{causes}")
        attempt.edited |= {fold(rule.name_on(table)) for rule in declaration.rules}

    return step


def drop(names: str | Sequence[str]) -> Step:
    def without(book: Rulebook) -> Rulebook:
        gone = {fold(book[name].name) for name in as_names("names", names)}
        return replace(book, entries={k: e for k, e in book.entries.items() if k not in gone})

    def step(attempt: Attempt) -> None:
        attempt.edit_rules(without)

    return step


def set_policy(name: str, changes: Mapping[str, Any]) -> Step:
    require_known(changes, [option.name for option in fields(Policy)], "set_policy")

    def changed(book: Rulebook) -> Rulebook:
        entry = book[name]
        policy = entry.record.policy
        policy = replace(policy.with_severity(changes.get("severity", policy.severity)), **changes)
        stored = editing.with_stored_policy(entry, policy)
        return replace(book, entries={**book.entries, fold(name): stored})

    def step(attempt: Attempt) -> None:
        attempt.edit_rules(changed)

    return step
