"""Names of tables, compared as DuckDB compares them."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dagster_lakechecks.model.errors import ConfigError

DEFAULT_CHECKS_SCHEMA = "checks"
INTERNAL_SCHEMA = "_lakechecks"
QUARANTINE_SCHEMA = "_quarantine"

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def fold(name: str) -> str:
    """The form in which two names are compared. DuckDB ignores the case of ASCII letters only."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


@dataclass(frozen=True, eq=False)
class TableName:
    """A table or a view in the lake. `str` returns "orders", or "shop.orders" outside `main`.

    Attributes:
        schema, name: The two parts. They compare without regard to the case of ASCII letters.
    """

    schema: str
    name: str

    @classmethod
    def parse(cls, table: TableLike, default_schema: str = "main") -> TableName:
        """Read a table's name.

        Args:
            table: "orders", "shop.orders", or a pair for a name that holds a dot.
            default_schema: The schema, if `table` names none.

        Example:
            assert TableName.parse("shop.orders").schema == "shop"
        """
        if isinstance(table, TableName):
            return table
        if isinstance(table, str):
            parts = table.split(".") if "." in table else [default_schema, table]
        else:
            parts = list(table) if isinstance(table, Sequence) else []
        if len(parts) != 2 or not all(isinstance(part, str) and part for part in parts):
            raise ConfigError(
                f"{table!r} is not a table name. Give 'table', 'schema.table', or the pair "
                "('schema', 'table') for a name that holds a dot."
            )
        return cls(*parts)

    @cached_property
    def folded(self) -> tuple[str, str]:
        """The schema and the name, in the form in which they are compared."""
        return fold(self.schema), fold(self.name)

    def to_json(self) -> list[str]:
        """Return the schema and the name as a list.

        Example:
            assert TableName.parse("orders").to_json() == ["main", "orders"]
        """
        return [self.schema, self.name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableName) and self.folded == other.folded

    def __hash__(self) -> int:
        return hash(self.folded)

    def __str__(self) -> str:
        return self.name if self.schema == "main" else f"{self.schema}.{self.name}"


TableLike = str | Sequence[str] | TableName


def quarantine_of(table: TableName) -> TableName:
    return TableName(QUARANTINE_SCHEMA, f"{table.schema}__{table.name}")


def name_in_schema(schema: str, name: str) -> str:
    """A rule's name is lake-wide, so outside `main` it starts with its table's schema."""
    return name if fold(schema) in ("", "main") else f"{schema}__{name}"
