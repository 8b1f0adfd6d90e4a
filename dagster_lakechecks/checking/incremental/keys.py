"""Finding the rows of a large table that have one of a few keys."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dagster_lakechecks.catalog.key_index import ANY_ROW, Sought
from dagster_lakechecks.catalog.tables import INTEGERS, PENDING
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.sql.quoting import literal
from dagster_lakechecks.sql.shapes.sides import Side

_ORDERED_ALIKE = ("DATE", "TIMESTAMP", "VARCHAR", "DECIMAL", "UUID")
_WIDEST_RANGE_FOR_EACH_KEY = 2


@dataclass(frozen=True)
class KeySet:
    """Keys `k0`, `k1`, …, with the range of each, so that DuckLake can skip files."""

    scans: Scans
    select: str
    types: tuple[str, ...]
    ranges: tuple[tuple[str | None, str | None], ...]
    """The lowest and the highest, as text."""
    has_null: tuple[bool, ...]
    count: int

    @classmethod
    def of(cls, scans: Scans, select: str | None, side: Side) -> KeySet | None:
        """`select` has a column for each of the side's keys. None if it has no rows."""
        if select is None:
            return None
        facts = ", ".join(
            f"typeof(min(k{i})), min(k{i})::VARCHAR, max(k{i})::VARCHAR, count(k{i}) < count(*)"
            for i in range(len(side.keys))
        )
        ((n_keys, *found),) = scans.session.execute(f"SELECT count(*), {facts} FROM ({select})")
        types, ranges = tuple(found[::4]), tuple(zip(found[1::4], found[2::4], strict=True))
        return cls(scans, select, types, ranges, tuple(found[3::4]), n_keys) if n_keys else None

    def in_range(self, side: Side, nulls: bool = False) -> str:
        """A condition that holds at least for the rows of a side that have one of these keys."""
        facts = zip(self.types, self.ranges, self.has_null, strict=True)
        conditions = [
            f"({key}) BETWEEN {' AND '.join(f'CAST({literal(end)} AS {type_})' for end in ends)}"
            for key, own, (type_, ends, has_null) in zip(
                side.key_sql(), self._types_of(side), facts, strict=True
            )
            if _ordered_alike(own, type_) and not (nulls and has_null)
            if not any("\0" in (end or "") for end in ends)  # no literal can hold one
        ]
        return " AND ".join(conditions) or "true"

    def _types_of(self, side: Side) -> list[str]:
        own = {fold(column.name): column.type for column in self.scans.columns(side.table)}
        if (names := side.key_columns) and own.keys() >= set(names):
            return [own[name] for name in names]
        keys = self.scans.describe(f"({side.keys_of(self.scans.rows(side.table))})")
        return [column.type for column in keys]

    def narrowing(self, side: Side, in_range: str, *, are_expected: bool = False) -> str:
        """A condition on the side's table that skips the files which the index rules out."""
        if (columns := side.key_columns) is None or (are_expected and self._lie_close()):
            return ANY_ROW
        left = side.rows(self.scans.rows(side.table, f"NOT {PENDING}"), in_range)
        sought = Sought(self.select, self.types, self.count, are_expected)
        return self.scans.index.narrowing(side.table, columns, sought, left) or ANY_ROW

    def _lie_close(self) -> bool:
        """Then the range alone leaves few parents to read, and asking the index costs a scan."""
        (low, high), *others = self.ranges
        if others or self.types[0] not in INTEGERS or low is None or high is None:
            return False
        return int(high) - int(low) < _WIDEST_RANGE_FOR_EACH_KEY * self.count

    def rows(
        self, side: Side, kept: Callable[[str], str | None], nulls: bool = False, few: bool = True
    ) -> str | None:
        """A SELECT of the side's rows with these keys, or None if it is known to have none.

        With `nulls`, NULL matches NULL, as in GROUP BY. Rows that should be `few` are copied.
        """
        in_range = self.in_range(side, nulls)
        state = kept(self.narrowing(side, in_range))
        if state is None:
            return None
        names = [f"_lakechecks_k{i}" for i in range(len(self.types))]
        equal = " AND ".join(
            f"({key}) {'IS NOT DISTINCT FROM' if nulls and has_null else '='} {name}"
            for key, name, has_null in zip(side.key_sql(), names, self.has_null, strict=True)
        )
        keys = f"({self.select}) AS _lakechecks_keys({', '.join(names)})"
        matching = side.rows(state, in_range, f"SEMI JOIN {keys} ON {equal}")
        if not few:
            return matching
        if not self.scans.session.execute(f"SELECT 1 FROM ({matching}) LIMIT 1"):
            return None  # asking reads only the keys, and a copy reads every column
        return f"FROM {self.scans.session.keep(matching, 'neighbours')[0]}"


def _ordered_alike(first: str, second: str) -> bool:
    """Whether a range in one type takes all equal values of the other. NaN rules floats out."""
    if first == second and first.startswith(_ORDERED_ALIKE) and not first.endswith("]"):
        return True
    return first in INTEGERS and second in INTEGERS
