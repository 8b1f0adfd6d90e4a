"""One count, sum or extreme for each group, and how the rows that came and went change it.

With no GROUP BY there is one group, whose key is empty.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from typing import Any, NamedTuple

from dagster_lakechecks.catalog.tables import INTEGERS
from dagster_lakechecks.checking.change import TableChange
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.sql.quoting import literal
from dagster_lakechecks.sql.shapes.totals import Total

MOST_GROUPS = 2_000
"""A group costs each load about as much as reading a thousand rows does."""
_MOST_CHARACTERS = 1_000_000
"""In all keys together."""
_MOST_PROBES = 16
_UNFIT = "its metric can't be merged"

_EXACT = Context(prec=100)
_FLOATS = ("FLOAT", "DOUBLE")
_NUMBERS = (*INTEGERS, "HUGEINT", "DECIMAL", *_FLOATS)
_ORDERED = (*_NUMBERS, "DATE", "TIMESTAMP")
_TAKES = {
    **dict.fromkeys(("sum", "avg"), _NUMBERS),
    **dict.fromkeys(("bool_or", "bool_and"), ("BOOLEAN",)),
    **dict.fromkeys(("min", "max"), _ORDERED),
}
_EQUAL_AS_TEXT = (*_ORDERED, "BOOLEAN", "UUID", "BLOB")
_SECOND_SPELLINGS = ("-0.0", "-nan")

Key = tuple[str | None, ...]
"""Each part as text."""


class NotMerged(Exception):
    """Its text says why only the rows themselves give the exact metric."""


class TooMany(Exception):
    """The groups are too many to keep, or their keys too long."""


class GroupState(NamedTuple):
    n_rows: int = 0
    n_values: int = 0
    value: str | None = None
    """The sum or the extreme, as text."""
    n_summed: int = 0
    magnitude: float = 0.0
    """Of all that were ever added or taken away. With `n_summed`, it bounds a float sum's error."""
    magnitude_removed: float = 0.0

    @property
    def is_blurred(self) -> bool:
        """Floats that have gone were so large that their rounding may outweigh those left."""
        return self.magnitude - 2 * self.magnitude_removed < self.magnitude / 1000


_NOTHING = GroupState()
Groups = dict[Key, GroupState]


class Tally(NamedTuple):
    type: str
    """Of the aggregate."""
    key_types: list[str]
    groups: Groups


class Tallier:
    """Works out the tally of one total. Raises `NotMerged` or `TooMany`."""

    def __init__(self, scans: Scans, total: Total) -> None:
        self._scans, self._session = scans, scans.session
        self._function, self._side = total.function, total.side
        self._keys = [f"k{i}" for i in range(1, len(total.side.keys))]
        self._is_extreme = total.function in ("min", "max")

    def of(self, rows: str) -> Tally:
        items = ", ".join([f"{self._function}(k0)", "any_value(k0)", *self._keys])
        typed = self._scans.describe(f"(SELECT {items} FROM {self._values(rows)} GROUP BY ALL)")
        type_, argument, *key_types = (column.type for column in typed)
        takes = _TAKES.get(self._function)
        if (takes and not _is_among(argument, takes)) or not all(map(self._fits_a_key, key_types)):
            raise NotMerged(_UNFIT)
        return Tally(type_, key_types, self._groups(self._values(rows), key_types))

    def after(self, tally: Tally, change: TableChange) -> tuple[Tally, str | None]:
        """The tally after a change, and why any of its groups had to be read from the table."""
        came, gone = (
            self._groups(self._values(f"FROM {rows.relation}"), tally.key_types)
            if rows and rows.count
            else {}
            for rows in (change.added, change.removed)
        )
        groups = dict(tally.groups)
        for parts, sign in ((gone, -1), (came, 1)):
            for key, part in parts.items():
                groups[key] = self._plus(groups.get(key, _NOTHING), part, sign)
        if self._is_extreme:
            lost = self._extend(tally, groups, came, gone)
            why = f"its {self._function}imum was removed"
        else:
            lost = [key for key in came | gone if groups[key].is_blurred]
            why = "most of its sum was removed"
        if lost:
            groups |= self._groups(self._in_table(lost, tally), tally.key_types)
        groups = {key: state for key, state in groups.items() if state.n_rows or not key}
        return tally._replace(groups=_if_few(groups)), why if lost else None

    def _fits_a_key(self, type_: str) -> bool:
        """Whether its values are equal only if their texts are."""
        if type_ == "VARCHAR":
            return not self._session.value("SELECT current_setting('default_collation')")
        return _is_among(type_, _EQUAL_AS_TEXT)

    def _values(self, rows: str, condition: str = "true") -> str:
        return f"(FROM ({self._side.keys_of(rows)}) WHERE {condition})"

    def _in_table(self, keys: Sequence[Key], tally: Tally) -> str:
        """The values of whole groups, among which are these."""
        conditions = [
            f"{name} IN ({', '.join(_typed(part, type_) for part in set(parts))})"
            for name, type_, *parts in zip(self._keys, tally.key_types, *keys, strict=True)
            if all(part is not None and "\0" not in part for part in parts)
        ]
        return self._values(self._scans.rows(self._side.table), " AND ".join(conditions) or "true")

    def _groups(self, values: str, key_types: Sequence[str]) -> Groups:
        aggregates = ["count(*)", "count(k0)"]
        if self._is_extreme:
            aggregates.append(f"{self._function}(k0)::VARCHAR")
        elif self._function != "count":
            term = "k0::INTEGER" if self._function.startswith("bool") else "k0"
            size = f"if(typeof(k0) IN ('FLOAT', 'DOUBLE'), abs({term}::DOUBLE), 0)"
            aggregates += [f"sum({term})::VARCHAR", "count(k0)", f"coalesce(sum({size}), 0)"]
        n, items = len(self._keys), [*(f"{key}::VARCHAR" for key in self._keys), *aggregates]
        rows = self._session.execute(
            f"SELECT {', '.join(items)} FROM {values} "
            f"GROUP BY {', '.join(self._keys) or '()'} LIMIT {MOST_GROUPS + 1}"
        )
        groups = _if_few({row[:n]: GroupState(*row[n:]) for row in rows})
        floats = [i for i, type_ in enumerate(key_types) if type_ in _FLOATS]
        for key, state in groups.items():
            is_finite = state.magnitude < 1e300
            if not is_finite or any(key[i] in _SECOND_SPELLINGS for i in floats):
                raise NotMerged(_UNFIT)
        return groups

    def _plus(self, state: GroupState, part: GroupState, sign: int) -> GroupState:
        """An extreme stays as it was, or goes with the group's last value."""
        n_rows, n_values = state.n_rows + sign * part.n_rows, state.n_values + sign * part.n_values
        if not 0 <= n_values <= n_rows:
            raise NotMerged("its saved totals can't be right")
        if n_values == 0:
            return GroupState(n_rows)
        if self._is_extreme or part.value is None:
            return state._replace(n_rows=n_rows, n_values=n_values)
        return GroupState(
            n_rows,
            n_values,
            f"{_EXACT.fma(sign, Decimal(part.value), Decimal(state.value or 0)):f}",
            state.n_summed + part.n_summed,
            state.magnitude + part.magnitude,
            state.magnitude_removed + part.magnitude * (sign < 0),
        )

    def _extend(self, tally: Tally, groups: Groups, came: Groups, gone: Groups) -> list[Key]:
        """Take in the new extremes. Gives the groups in which no row may have theirs any more."""
        keys, in_doubt = list(came | gone), []
        rows = [
            (i, *(each.get(key, _NOTHING).value for each in (groups, came, gone)))
            for i, key in enumerate(keys)
        ]
        types = {"i": "INTEGER", **dict.fromkeys(("held", "came", "gone"), tally.type)}
        best = f"{'least' if self._function == 'min' else 'greatest'}(held, came)"
        for i, value, is_in_doubt in self._session.execute(
            f"SELECT i, {best}::VARCHAR, gone = {best} AND gone IS DISTINCT FROM came "
            f"FROM ({as_select(types, rows)})"
        ):
            groups[keys[i]] = groups[keys[i]]._replace(value=value)
            in_doubt += [keys[i]] if is_in_doubt else []
        if len(in_doubt) > _MOST_PROBES:
            return in_doubt
        return [key for key in in_doubt if not self._has(key, groups[key].value, tally)]

    def _has(self, key: Key, value: str | None, tally: Tally) -> bool:
        """Where many rows share an extreme, this stops at the first."""
        if any("\0" in (part or "") for part in key):
            return False
        nulls = (f"{n} IS NULL" for n, part in zip(self._keys, key, strict=True) if part is None)
        condition = " AND ".join([f"k0 = {_typed(value, tally.type)}", *nulls])
        query = f"SELECT 1 FROM {self._in_table([key], tally)} WHERE {condition} LIMIT 1"
        return bool(self._session.execute(query))


def metric(function: str, type_: str, state: GroupState) -> tuple[Any, float]:
    """The aggregate, and how far DuckDB's own may be from it."""
    n = state.n_values
    if function == "count":
        return n, 0
    if n == 0 or function in ("min", "max") or (function == "sum" and type_ != "DOUBLE"):
        return state.value, 0
    total = Decimal(state.value or 0)
    if function.startswith("bool"):
        return total > 0 if function == "bool_or" else total == n, 0
    divisor = n if function == "avg" else 1
    about = float(_EXACT.divide(total, divisor))
    # In whatever order n floats are summed, the error is below n * epsilon * their magnitude.
    slack = 4 * state.n_summed * state.magnitude / divisor + 64 * abs(about)
    return about, slack and slack * sys.float_info.epsilon + sys.float_info.min


def as_select(types: dict[str, str], rows: Iterable[Sequence[object]]) -> str:
    """DuckDB reads one long JSON text much faster than as many constants."""
    texts = json.dumps([[None if cell is None else str(cell) for cell in row] for row in rows])
    cells = (f"CAST(cells[{i}] AS {t}) AS {name}" for i, (name, t) in enumerate(types.items(), 1))
    source = f"SELECT unnest(from_json({literal(texts)}, '[[\"VARCHAR\"]]')) AS cells"
    return f"SELECT {', '.join(cells)} FROM ({source})"


def _if_few(groups: Groups) -> Groups:
    n_characters = sum(len(part or "") for key in groups for part in key)
    if len(groups) > MOST_GROUPS or n_characters > _MOST_CHARACTERS:
        raise TooMany
    return groups


def _is_among(type_: str, types: tuple[str, ...]) -> bool:
    return type_.startswith(types) and not type_.endswith("]")


def _typed(text: str | None, type_: str) -> str:
    return f"CAST({literal(text)} AS {type_})"
