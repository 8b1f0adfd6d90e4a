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
    """A rule that belongs to no table yet. Make one with a function of `rules`. It never changes.

    Attributes:
        kind: The name of the function that made it.
        spec: A copy of that function's arguments, as plain data.
        stem: What follows the table in the default name.
        label: What it means, in words.
        name: The name that it was given, if any.
        policy: Its severity, action, tolerances and so on.

    Example:
        rule = rules.unique("id", severity="warn")
        assert (rule.kind, rule.label, rule.policy.severity) == ("unique", "id is unique", "warn")
    """

    kind: str
    spec: Mapping[str, Any]
    stem: str
    label: str
    name: str | None = None
    policy: Policy = field(default_factory=Policy)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", self.spec)  # reading it makes a copy: see below

    if not TYPE_CHECKING:  # so that a type checker still sees a mistyped name

        def __getattribute__(self, name: str) -> Any:
            value = object.__getattribute__(self, name)
            return detached(value) if name == "spec" else value

    def name_on(self, table: TableName) -> str:
        """Return the name that this rule has as a check of a table.

        Args:
            table: The table, as a `Check.owner` or a `CheckResult.table` names it.

        Example:
            table = lake.list_checks()[0].owner
            assert rules.not_null("id").name_on(table) == "orders__id__not_null"
        """
        if self.name is not None:
            return self.name
        return name_in_schema(table.schema, f"{table.name}__{self.stem}")

    def to_json(self) -> dict[str, Any]:
        """Return the rule as plain data, which `from_json` reads.

        Example:
            assert rules.unique("id").to_json()["kind"] == "unique"
        """
        return {**vars(self), "spec": self.spec, "policy": self.policy.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Rule:
        """Make a rule from plain data.

        Args:
            data: What `to_json` returned.

        Example:
            assert Rule.from_json(rules.unique("id").to_json()) == rules.unique("id")
        """
        try:
            return cls(**{**data, "policy": Policy(**data["policy"])})
        except (KeyError, TypeError):
            raise InvalidRule(
                f"{data!r} is not a rule. Make one with a function of `rules`, such as "
                "rules.not_null('id')."
            ) from None


@dataclass(frozen=True)
class Check:
    """A rule as it is stored on a table, or another client's view among the lake's checks.

    Attributes:
        name, label: Its name, which is unique in the lake, and its meaning in words.
        kind: The function of `rules` that made it, or "view" for another client's.
        owner: The table that it belongs to. None for a view that reads no table of the lake.
        reads: The lake's tables that it is known to read, also through nested views.
        gates: The tables whose loads it can reject. None means every table that it reads.
        policy: Its severity, action, tolerances and so on.
        sql: The query that returns the failing rows. None for a load rule.
        rule: The rule that it was made from. None for another client's view.
        origin: Who declared it, as in the `origin` of `Lake.write`.
        stored: False for a declaration that the catalog does not hold in this form yet.

    Example:
        checks = {check.name: check for check in lake.list_checks("orders")}
        assert (checks["positive"].kind, checks["positive"].action) == ("accepted_range", "reject")
    """

    name: str
    label: str | None
    kind: str
    owner: TableName | None
    reads: tuple[TableName, ...]
    gates: tuple[TableName, ...] | None
    policy: Policy
    sql: str | None
    rule: Rule | None = None
    origin: str | None = None
    stored: bool = True

    @property
    def severity(self) -> Severity:
        """Whether a failure is an "error", or only a "warn"."""
        return self.policy.severity

    @property
    def action(self) -> Action:
        """What a failure does to a load: "reject", "flag" or "quarantine"."""
        return self.policy.effective_action
