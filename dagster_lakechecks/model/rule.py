"""A rule as a user declares it, and a check as the lake holds it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, name_in_schema
from dagster_lakechecks.model.policy import Action, Policy, Severity
from dagster_lakechecks.model.source import detached


@dataclass(frozen=True)
class Rule:
    """A rule that belongs to no table yet. Make one with a function of `rules`.

    `spec` gives a copy of the kind's parameters, as plain JSON, so a rule never changes. `stem`
    follows the table in the default name.
    """

    kind: str
    spec: Mapping[str, Any]
    stem: str
    label: str
    name: str | None = None
    policy: Policy = field(default_factory=Policy)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", self.spec)

    if not TYPE_CHECKING:  # so that a type checker still sees a mistyped name

        def __getattribute__(self, name: str) -> Any:
            value = object.__getattribute__(self, name)
            return detached(value) if name == "spec" else value

    def name_on(self, table: TableName) -> str:
        """The lake-wide name of this rule when `table` owns it."""
        if self.name is not None:
            return self.name
        return name_in_schema(table.schema, f"{table.name}__{self.stem}")

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "spec": self.spec, "policy": self.policy.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Rule:
        try:
            return cls(**{**data, "policy": Policy(**data["policy"])})
        except (KeyError, TypeError):
            raise InvalidRule(
                f"{data!r} is not a rule. Make one with a function of `rules`, such as "
                "rules.not_null('id')."
            ) from None


@dataclass(frozen=True)
class Check:
    """A rule in force on a table, or another client's view in the schema `checks`."""

    name: str
    label: str | None
    kind: str
    """The function of `rules` that made it, or `view` for another client's."""
    owner: TableName | None
    """The table that shows the check. None for a view that reads no table of the lake."""
    reads: tuple[TableName, ...]
    """The lake's tables that it is known to read, through nested views."""
    gates: tuple[TableName, ...] | None
    """The tables whose loads it can stop. None is every table that it reads."""
    policy: Policy
    sql: str | None
    """The query that returns the failing rows. None for a rule about a load."""
    rule: Rule | None = None
    origin: str | None = None
    stored: bool = True
    """False for a declaration that the catalog does not hold in this form yet."""

    @property
    def severity(self) -> Severity:
        return self.policy.severity

    @property
    def action(self) -> Action:
        return self.policy.effective_action
