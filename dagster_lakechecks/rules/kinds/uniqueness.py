"""Rules about keys that repeat."""

from typing import Unpack

from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import MetricKind, MetricOptions, Options, ViewKind

__all__ = ["not_unique", "unique"]


def unique(*columns: str, **options: Unpack[Options]) -> Rule:
    """No key repeats. Keys with a NULL part are skipped.

    Each repeated key is one failure, however many rows have it.

    Args:
        *columns: The columns that together make the key.
        **options: See `help(rules)`.

    Example:
        rules.unique("order_id", "line")
    """
    names = given.columns("columns", columns)
    return Unique.rule(names, f"{given.key_in_words(names)} is unique", options, by=names)


class Unique(ViewKind, made_by=unique, dimension="uniqueness"):
    takes_listing = can_be_enforced = True

    def view(self) -> str:
        return f"{self.groups()} HAVING count(*) > 1"

    def invariant(self, private: bool) -> str:
        keys = self.columns("by")
        counted = " AND ".join(f"{key} IS NOT NULL" for key in keys)
        if where := self.spec.get("where"):
            chosen = f"({where}\n)"
            counted += (
                f" AND coalesce(TRY({chosen} IS TRUE), true)" if private else f" AND {chosen}"
            )
        return (
            f"{counted} AND count(*) FILTER ({counted}) OVER (PARTITION BY {', '.join(keys)}) > 1"
        )


def not_unique(*columns: str, **options: Unpack[MetricOptions]) -> Rule:
    """At least one key repeats. Keys with a NULL part are skipped, and an empty table fails.

    Args:
        *columns: The columns that together make the key.
        **options: See `help(rules)`. It also takes `by` and `per`.

    Example:
        rules.not_unique("customer_id")
    """
    names = given.columns("columns", columns)
    return NotUnique.rule(names, f"{given.key_in_words(names)} repeats", options, by=names)


class NotUnique(MetricKind, made_by=not_unique, dimension="uniqueness"):
    def metric(self) -> str:
        if not self.groups_by:
            return f"SELECT count(*) AS value FROM ({self.groups()} HAVING count(*) > 1)"
        keys, groups = self.columns("by"), self.columns("groups")
        whole = " AND ".join(f"{key} IS NOT NULL" for key in keys)
        repeats, shown = self.unused("repeats", self.groups_by), ", ".join(self.selected("groups"))
        each_key = (
            f"(SELECT {shown}, count(*) FILTER ({whole}) > 1 AS {repeats} "
            f"FROM {self.source()}{self.where()} GROUP BY {', '.join([*groups, *keys])})"
        )
        return self.of_rows(f"count_if({repeats})", each_key)

    def is_wrong(self, value: str) -> str:
        return f"{value} = 0"
