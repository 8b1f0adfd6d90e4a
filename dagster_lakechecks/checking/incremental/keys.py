"""Finding the rows of a large table that have one of a few keys."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dagster_lakechecks.catalog.key_index import ANY_ROW
from dagster_lakechecks.catalog.tables import INTEGERS, PENDING
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.sql.shapes.sides import Side

_ORDERED_ALIKE = ("DATE", "TIMESTAMP", "VARCHAR", "DECIMAL", "UUID")


@dataclass(frozen=True)
class KeySet:
    """Keys `k0`, `k1`, …, with the range of each, so that DuckLake can skip files."""

    scans: Scans
    select: str
    types: tuple[str, ...]
    ranges: str
    """A constant struct with `low0`, `high0`, `low1`, …"""
    has_null: tuple[bool, ...]
    count: int

    @classmethod
    def of(cls, scans: Scans, select: str | None) -> KeySet | None:
        """None if there are no keys."""
        if select is None:
            return None
        session = scans.session
        types = tuple(column.type for column in scans.describe(f"({select})"))
        fields = ", ".join(
            f"low{i} := min(k{i}), high{i} := max(k{i}), null{i} := count(k{i}) < count(*)"
            for i in range(len(types))
        )
        ranges = session.bind(f"(SELECT struct_pack(n := count(*), {fields}) FROM ({select}))")
        nulls = ", ".join(f"({ranges}).null{i}" for i in range(len(types)))
        ((n_keys, *has_null),) = session.execute(f"SELECT ({ranges}).n, {nulls}")
        return cls(scans, select, types, ranges, tuple(has_null), n_keys) if n_keys else None

    def in_range(self, side: Side, nulls: bool = False) -> str:
        """A condition that holds at least for the rows of a side that have one of these keys."""
        own = side.keys_of(self.scans.rows(side.table))
        columns = zip(side.key_sql(), self.scans.describe(f"({own})"), self.types, strict=True)
        conditions = [
            f"({key}) BETWEEN ({self.ranges}).low{i} AND ({self.ranges}).high{i}"
            for i, (key, column, type_) in enumerate(columns)
            if _ordered_alike(column.type, type_) and not (nulls and self.has_null[i])
        ]
        return " AND ".join(conditions) or "true"

    def narrowing(self, side: Side, in_range: str) -> str:
        """The same, on the rows of the side's table, by the files that the index rules out."""
        if (columns := side.key_columns) is None:
            return ANY_ROW
        left = side.rows(self.scans.rows(side.table, f"NOT {PENDING}"), in_range)
        found = self.scans.index.narrowing(side.table, columns, self.select, self.count, left)
        return found or ANY_ROW

    def rows(
        self, side: Side, kept: Callable[[str], str | None], nulls: bool = False
    ) -> str | None:
        """A SELECT of exactly those rows, copied, or None for none.

        With `nulls`, NULL matches NULL, as in GROUP BY.
        """
        in_range = self.in_range(side, nulls)
        state = kept(self.narrowing(side, in_range))
        if state is None or not self._has_rows(side.rows(state, in_range)):
            return None
        names = [f"_lakechecks_k{i}" for i in range(len(self.types))]
        equal = " AND ".join(
            f"({key}) {'IS NOT DISTINCT FROM' if nulls and has_null else '='} {name}"
            for key, name, has_null in zip(side.key_sql(), names, self.has_null, strict=True)
        )
        keys = f"({self.select}) AS _lakechecks_keys({', '.join(names)})"
        matching = side.rows(state, in_range, f"SEMI JOIN {keys} ON {equal}")
        if not self._has_rows(matching):  # this reads the keys alone, and a copy every column
            return None
        return f"FROM {self.scans.session.keep(matching, 'neighbours')[0]}"

    def _has_rows(self, select: str) -> bool:
        return bool(self.scans.session.execute(f"SELECT 1 FROM ({select}) LIMIT 1"))


def _ordered_alike(first: str, second: str) -> bool:
    """Whether a range in one type takes all equal values of the other. NaN rules floats out."""
    if first == second and first.startswith(_ORDERED_ALIKE) and not first.endswith("]"):
        return True
    return first in INTEGERS and second in INTEGERS
