"""Cheap proofs that a whole view is empty. Where none holds, the view is counted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import INTEGERS, describe
from dagster_lakechecks.checking.change import Rows
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.shapes.sides import CHILD, PARENT, Grouped, Lookup, Side, with_ctes

MIN_ROWS = 100_000
"""Below this a proof costs more than the count."""

_MAX_BITS = 500_000_000
_MAX_BITS_PER_ROW = 64


def has_no_failure(
    session: Session, shape: Grouped | Lookup, rows_of: Callable[[TableName], str]
) -> bool:
    """`rows_of` gives a SELECT of a table's rows."""
    side = shape.side if isinstance(shape, Grouped) else shape.child
    applies = (
        shape.only_repeats if isinstance(shape, Grouped) else shape.anti and shape.by_key_alone
    )
    if not applies or session.value(f"SELECT count(*) FROM ({rows_of(side.table)})") < MIN_ROWS:
        return False
    keys = _Keys.of(session, side, rows_of)
    if isinstance(shape, Grouped):
        return _ascend(keys) or _differ(keys)
    # Whether a NULL key fails is for the view to say.
    no_key = " OR ".join(f"({key}) IS NULL" for key in side.key_sql())
    sources = {
        CHILD: side.rows(rows_of(side.table), no_key),
        PARENT: shape.parent.rows(rows_of(shape.parent.table), "false"),
    }
    if session.execute(f"SELECT 1 FROM ({with_ctes(shape.sql, **sources)}) LIMIT 1"):
        return False
    return _are_among(keys, _Keys.of(session, shape.parent, rows_of))


def pass_all_filters(session: Session, rows: Rows, alias: str, conditions: Sequence[str]) -> bool:
    """In one query, since for a few rows the planning of each takes longer than its reading."""
    any_holds = " OR ".join(f"({condition}) IS TRUE" for condition in conditions)
    suspects = f"FROM {rows.relation} AS {identifier(alias)} WHERE TRY({any_holds}) IS NOT FALSE"
    with suppress(duckdb.BinderException, duckdb.CatalogException):
        return not session.execute(f"SELECT 1 {suspects} LIMIT 1")
    return False


@dataclass(frozen=True)
class _Keys:
    session: Session
    relation: str
    names: list[str]
    are_integers: bool

    @classmethod
    def of(cls, session: Session, side: Side, rows_of: Callable[[TableName], str]) -> _Keys:
        relation = f"({side.keys_of(rows_of(side.table))})"
        columns = describe(session, relation)
        are_integers = all(column.type in INTEGERS - {"UBIGINT"} for column in columns)
        return cls(session, relation, [column.name for column in columns], are_integers)

    def packing(self) -> _Packing | None:
        """A number for each key, if they are integers that lie close enough for a bitmap."""
        if not self.are_integers:
            return None
        ends = ", ".join(f"min({name}), max({name})" for name in self.names)
        ((n_rows, *found),) = self.session.execute(f"SELECT count(*), {ends} FROM {self.relation}")
        if None in found:
            return None
        packing = _Packing(
            dict(zip(self.names, zip(found[::2], found[1::2], strict=True), strict=True))
        )
        return packing if packing.size <= min(_MAX_BITS, _MAX_BITS_PER_ROW * n_rows) else None


@dataclass(frozen=True)
class _Packing:
    ranges: dict[str, tuple[int, int]]

    @property
    def size(self) -> int:
        return math.prod(high - low + 1 for low, high in self.ranges.values())

    def bitmap(self) -> str:
        """An aggregate with a bit for each key in the ranges. A key with a NULL part sets none."""
        number = "0"
        for name, (low, high) in self.ranges.items():
            offset = f"(CAST({name} AS BIGINT) - ({low}))"
            number = offset if number == "0" else f"({number} * {high - low + 1} + {offset})"
        return f"bitstring_agg({number}, 0, {self.size})"

    def within(self) -> str:
        return " AND ".join(f"{name} BETWEEN {a} AND {b}" for name, (a, b) in self.ranges.items())


def _ascend(keys: _Keys) -> bool:
    """Whether each key is above the one before it. It stops at the first that is not."""
    lags = ", ".join(f"lag({name}) OVER () AS before_{name}" for name in keys.names)
    above = "false"
    for name in reversed(keys.names):
        above = f"({name} > before_{name} OR ({name} = before_{name} AND {above}))"
    steps = f"SELECT 1 FROM (SELECT *, {lags} FROM {keys.relation}) WHERE {above} IS NOT TRUE"
    return len(keys.session.execute(f"{steps} LIMIT 2")) < 2  # the first row has none before it


def _differ(keys: _Keys) -> bool:
    if packing := keys.packing():
        query = f"SELECT bit_count({packing.bitmap()}) = count(*) FROM {keys.relation}"
        return bool(keys.session.value(query))
    if keys.session.value("SELECT current_setting('default_collation')"):
        return False  # under a collation, equal keys can have different hashes
    hashes = f"SELECT hash({', '.join(keys.names)}) AS h FROM {keys.relation}"
    repeats = f"SELECT 1 FROM ({hashes}) QUALIFY h = lag(h) OVER (ORDER BY h) LIMIT 1"
    return not keys.session.execute(repeats)


def _are_among(children: _Keys, parents: _Keys) -> bool:
    """Whether every child key with no NULL part is a parent key."""
    if parents.are_integers and (packing := children.packing()):
        return bool(
            children.session.value(
                f"SELECT (wanted & there) = wanted FROM (SELECT {packing.bitmap()} AS wanted "
                f"FROM {children.relation}), (SELECT {packing.bitmap()} AS there "
                f"FROM {parents.relation} WHERE {packing.within()})"
            )
        )
    # DuckDB runs an ANTI JOIN in half the time of the NOT EXISTS that most views spell.
    equal = " AND ".join(f"c.{name} = p.{name}" for name in children.names)
    whole = " AND ".join(f"c.{name} IS NOT NULL" for name in children.names)
    return not children.session.execute(
        f"SELECT 1 FROM {children.relation} c ANTI JOIN {parents.relation} p ON {equal} "
        f"WHERE {whole} LIMIT 1"
    )
