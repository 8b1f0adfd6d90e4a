"""The options of a write, of a commit, and of a lake's gate."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import date
from typing import Any, Literal, TypedDict

from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, QUARANTINE_SCHEMA, TableName, fold
from dagster_lakechecks.model.policy import Policy, Severity, Tolerance, exceeds
from dagster_lakechecks.model.result import Scope
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import as_names, require_count, require_known

Mode = Literal["replace", "append", "merge"]
SchemaChange = Literal["add", "refuse", "follow"]
Override = Literal["reject", "flag"]


class WriteArguments(TypedDict, total=False):
    """The keyword arguments that make a `WriteOptions`."""

    mode: Mode
    key: str | Sequence[str]
    partition: Partition | None
    partition_by: str | Sequence[str] | None
    not_null: str | Sequence[str]
    contract: Mapping[str, str] | None
    on_schema_change: SchemaChange
    description: str | None
    column_descriptions: Mapping[str, str | None]
    checks: Sequence[Rule] | None
    origin: str | None
    action: Override | None
    scope: Scope | None
    strict: bool
    require_checks: bool
    fail_fast: bool
    max_quarantine: Tolerance
    load_id: str | None
    business_date: date | str | None
    sequence_by: str | Sequence[str]
    delete_when: str | None


@typed
@dataclass(frozen=True)
class WriteOptions:
    """How one batch is written to one table. docs/reference/writing.md describes each option."""

    mode: Mode = "replace"
    key: tuple[str, ...] = ()
    partition: Partition | None = None
    partition_by: tuple[str, ...] | None = None
    not_null: tuple[str, ...] = ()
    contract: Mapping[str, str] | None = None
    on_schema_change: SchemaChange = "add"
    description: str | None = None
    column_descriptions: Mapping[str, str | None] = field(default_factory=dict)
    checks: tuple[Rule, ...] | None = None
    origin: str | None = None
    action: Override | None = None
    scope: Scope | None = None
    strict: bool = False
    require_checks: bool = False
    fail_fast: bool = False
    max_quarantine: Tolerance = 0.5
    load_id: str | None = None
    business_date: date | None = None
    sequence_by: tuple[str, ...] = ()
    delete_when: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any], where: str = "write") -> WriteOptions:
        """Options as users give them: one name for a list, rules as JSON, a date as text."""
        require_known(given, [option.name for option in fields(cls)], where)
        options = {name: value for name, value in given.items() if value is not None}
        for name in ("key", "sequence_by", "not_null", "partition_by"):
            if name in options:
                options[name] = as_names(name, options[name])
        if "checks" in options:
            options["checks"] = as_rules(options["checks"])
        if isinstance(day := options.get("business_date"), str):
            try:
                options["business_date"] = date.fromisoformat(day)
            except ValueError:
                raise ConfigError(f"business_date={day!r} is not a date (YYYY-MM-DD).") from None
        return cls(**options)

    def __post_init__(self) -> None:
        if (self.mode == "merge") != bool(self.key):
            raise ConfigError("mode='merge' and key=[…] go together. Give both, or neither.")
        if (self.sequence_by or self.delete_when is not None) and self.mode != "merge":
            raise ConfigError("sequence_by and delete_when are for mode='merge', with a key.")
        if self.load_id is not None and self.mode != "append":
            raise ConfigError("load_id is for mode='append'. The other modes can be run again.")
        try:
            exceeds(0, 0, self.max_quarantine)
        except InvalidRule as error:
            raise ConfigError(f"max_quarantine: {error}") from None

    @property
    def effective_scope(self) -> Scope:
        return self.scope or ("table" if self.partition is None else "load")


def as_rules(checks: Any) -> tuple[Rule, ...]:
    listed = checks if isinstance(checks, list | tuple) else [checks]
    return tuple(rule if isinstance(rule, Rule) else Rule.from_json(rule) for rule in listed)


@typed
@dataclass(frozen=True)
class CommitOptions:
    """What holds for a whole transaction."""

    author: str | None = None
    message: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    action: Override | None = None
    dry_run: bool = False
    dagster: Mapping[str, Any] | None = None
    """The stamp's `dagster` section: `run_id` and `assets`."""
    is_housekeeping: bool = False
    """The library makes it for itself, so the lake's `require_metadata` is not asked of it."""
    seals: Mapping[TableName, bool] = field(default_factory=dict)
    """The tables to seal, if they exist when it commits, and those to unseal."""
    waive: Mapping[str, str] = field(default_factory=dict)
    """The checks that may fail, each with its reason."""
    is_repeat: bool = False
    """Its rows are held elsewhere, so `keep_rejected` needs no copy."""

    def __post_init__(self) -> None:
        for name, reason in self.waive.items():
            if not reason.strip():
                raise ConfigError(f"The waiver of {name!r} has no reason. Say why it may fail.")

    def waiver_of(self, check: str) -> str | None:
        return {fold(name): reason for name, reason in self.waive.items()}.get(fold(check))

    @property
    def run_id(self) -> str | None:
        return (self.dagster or {}).get("run_id")


@typed
@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """What holds for every load of one `Lake`.

    docs/reference/configuration.md describes each option.
    """

    severities: Mapping[str, Severity] = field(default_factory=dict)
    sample: int = 5
    strict: bool = False
    require_checks: bool = False
    require_metadata: str | Sequence[str] = ()
    keep_failures: str | os.PathLike[str] | None = None
    keep_rejected: str | os.PathLike[str] | None = None
    allow_waivers: bool = True
    check_timeout: float | None = None
    force_full: bool = False
    digest: bool = False
    checks_schema: str | None = None

    def __post_init__(self) -> None:
        names = as_names("require_metadata", self.require_metadata)
        object.__setattr__(self, "require_metadata", names)
        require_count("sample", self.sample)
        if self.check_timeout is not None and not self.check_timeout > 0:
            raise ConfigError(f"check_timeout={self.check_timeout!r} must be more than 0 seconds.")
        taken = ("", "main", INTERNAL_SCHEMA, QUARANTINE_SCHEMA)
        if self.checks_schema is not None and fold(self.checks_schema) in taken:
            raise ConfigError(
                f"checks_schema={self.checks_schema!r} is not valid. Checks need a schema of "
                "their own."
            )

    def rows_shown(self, policy: Policy) -> int:
        """The size of a rule's sample. With `sample=0` on the lake, no rule has one."""
        return self.sample and (self.sample if policy.sample is None else policy.sample)
