"""A table's counts, sums and extremes, from the last ones and the rows that came and went.

A sum or a maximum can give a row's value away, so they are kept beside the data, in no stamp.
"""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from decimal import Context, Decimal
from functools import cache
from typing import Any

from dagster_lakechecks.catalog import side_files
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.tables import INTEGERS
from dagster_lakechecks.checking.change import Load, Rows
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.quoting import literal
from dagster_lakechecks.sql.shapes.sides import with_ctes
from dagster_lakechecks.sql.shapes.totals import TOTALS, Total, Totalled

_EXACT = Context(prec=100)
_NUMBERS = (*INTEGERS, "HUGEINT", "DECIMAL", "FLOAT", "DOUBLE")
_TAKES = {
    "count": ("",),
    **dict.fromkeys(("sum", "avg"), _NUMBERS),
    **dict.fromkeys(("bool_or", "bool_and"), ("BOOLEAN",)),
    **dict.fromkeys(("min", "max"), (*_NUMBERS, "DATE", "TIMESTAMP")),
}


@dataclass(frozen=True)
class _State:
    type: str
    """Of `value`."""
    value: str | None
    """The sum or the extreme, as text."""
    n_values: int = 0
    n_summed: int = 0
    magnitude: float = 0.0
    """Of all that were ever added or taken away. With `n_summed`, it bounds a float sum's error."""
    magnitude_removed: float = 0.0

    @property
    def is_blurred(self) -> bool:
        """Floats that have gone were so large that their rounding may outweigh those left."""
        return self.magnitude - 2 * self.magnitude_removed < self.magnitude / 1000


@dataclass(frozen=True)
class Answer:
    select: str
    """The view's rows. It reads no table."""
    why_full: str | None
    """Why a table was read for it."""


class Totals:
    """Those of one transaction."""

    def __init__(self, scans: Scans, load: Load, chain: Chain) -> None:
        self._scans, self._session, self._load = scans, scans.session, load
        self._chain, self._table_ids = chain, load.steady_ids
        self._now: dict[TableName, dict[str, tuple[_State, str | None]]] = {}
        self._earlier = cache(self._read)

    def answer(self, view: Totalled, bounds: Sequence[float] | None) -> Answer | str:
        """Or why only the view itself can be exact.

        `bounds` are all that its figure is compared with, if they are known. A figure that is
        rounded can then serve, unless it is near one.
        """
        values, whys = [], []
        for i, total in enumerate(view.totals):
            if (found := self._present(total)) is None:
                return "its figure can't be merged"
            value, about, error = _as_sql(total.function, found[0])
            if error and (bounds is None or any(abs(about - b) <= error for b in bounds)):
                return "its figure is rounded, and may lie on either side of a bound"
            values.append(f"{value} AS a{i}")
            whys.append(found[1])
        select = with_ctes(view.sql, **{TOTALS: f"SELECT {', '.join(values)}"})
        return Answer(select, next(filter(None, whys), None))

    def save(self, snapshot_id: int, commit_id: str) -> None:
        """After the commit, under its lock."""
        database = self._session.database
        if not self._now or not side_files.are_allowed(database):
            return
        are_known = self._now.keys() <= self._table_ids.keys()
        ids = self._table_ids if are_known else database.metadata.table_ids(snapshot_id)
        for table, found in self._now.items():
            states = {key: state for key, (state, _) in found.items()}
            as_of: str | None = commit_id
            if not self._has_changed(table):
                if states.keys() <= self._earlier(table).keys():
                    continue
                states, as_of = self._earlier(table) | states, _last_commit(self._chain, table)
            if as_of and table in ids:
                kept = [as_of, database.engine, {k: astuple(state) for k, state in states.items()}]
                side_files.write(database, file_of(ids[table]), json.dumps(kept).encode())

    def _has_changed(self, table: TableName) -> bool:
        return table in self._load.changes and not self._load.changes[table].is_empty

    def _read(self, table: TableName) -> dict[str, _State]:
        if table not in self._table_ids:
            return {}
        kept = that_hold(self._session.database, self._chain, table, self._table_ids[table])
        return {key: _State(*state) for key, state in kept.items()}

    def _present(self, total: Total) -> tuple[_State, str | None] | None:
        known = self._now.setdefault(total.side.table, {})
        if (key := hashlib.sha256(total.name.encode()).hexdigest()[:32]) not in known:
            state, why = self._worked_out(total, key)
            if state is None:
                return None
            known[key] = state, why
        return known[key]

    def _worked_out(self, total: Total, key: str) -> tuple[_State | None, str | None]:
        table = total.side.table
        change = self._load.changes[table] if self._has_changed(table) else None
        if change and change.whole and change.added:
            why = change.why_full or f"{table} was replaced"
            return self._of(total, f"FROM {change.added.relation}"), why
        if change and (change.why_full or not change.is_known):
            why = change.why_full or f"the rows that {table} has lost can't be told"
        elif (earlier := self._earlier(table).get(key)) is None:
            why = "no earlier figure holds"
        elif change is None:
            return earlier, None
        elif total.function not in ("min", "max"):
            summed = self._summed(total, earlier, change.added, change.removed)
            if not (summed and summed.is_blurred):
                return summed, None
            why = "most of its sum was removed"
        elif state := self._extended(total, earlier, change.added, change.removed):
            return state, None
        else:
            why = f"its {total.function}imum was removed"
        return self._of(total, self._scans.rows(table)), why

    def _of(self, total: Total, rows: str, *, is_mergeable: bool = False) -> _State | None:
        """Of these rows alone. None for a type that is not merged, and for NaN or an infinity."""
        function, values = total.function, f"({total.side.keys_of(rows)})"
        if function == "count":
            return _State("", "0", self._session.value(f"SELECT count(k0) FROM {values}"))
        if not is_mergeable:
            type_ = self._scans.describe(values)[0].type
            if not type_.startswith(_TAKES[function]) or type_.endswith("]"):
                return None
        if function in ("min", "max"):
            query = f"SELECT typeof({function}(k0)), {function}(k0)::VARCHAR FROM {values}"
            return _State(*self._session.execute(query)[0])
        term = "k0::INTEGER" if function.startswith("bool") else "k0"
        ((type_, value, n, magnitude),) = self._session.execute(
            f"SELECT typeof(sum({term})), coalesce(sum({term})::VARCHAR, '0'), count(k0), "
            f"coalesce(sum(if(typeof(k0) IN ('FLOAT', 'DOUBLE'), abs({term}::DOUBLE), 0)), 0) "
            f"FROM {values}"
        )
        return _State(type_, value, n, n, magnitude) if magnitude < 1e300 else None

    def _summed(
        self, total: Total, state: _State, added: Rows | None, removed: Rows | None
    ) -> _State | None:
        for rows, sign in ((added, 1), (removed, -1)):
            if rows and rows.count:
                if (part := self._of(total, f"FROM {rows.relation}", is_mergeable=True)) is None:
                    return None
                state = _State(
                    state.type,
                    f"{_EXACT.fma(sign, Decimal(part.value or 0), Decimal(state.value or 0)):f}",
                    state.n_values + sign * part.n_values,
                    state.n_summed + part.n_summed,
                    state.magnitude + part.magnitude,
                    state.magnitude_removed + part.magnitude * (sign < 0),
                )
        return state

    def _extended(
        self, total: Total, state: _State, added: Rows | None, removed: Rows | None
    ) -> _State | None:
        """None if no row has the extreme any more."""
        function, side = total.function, total.side
        if added and added.count:
            values = f"({side.keys_of(f'FROM {added.relation}')}) UNION ALL SELECT {_typed(state)}"
            query = f"SELECT {function}(k0)::VARCHAR FROM ({values})"
            state = _State(state.type, self._session.value(query))

        def has_it(rows: str) -> bool:
            query = f"SELECT 1 FROM ({side.keys_of(rows)}) WHERE k0 = {_typed(state)} LIMIT 1"
            return bool(self._session.execute(query))

        is_at_risk = removed and removed.count and has_it(f"FROM {removed.relation}")
        return None if is_at_risk and not has_it(self._scans.rows(side.table)) else state


def file_of(table_id: int) -> str:
    return f"{table_id:d}/totals"


def that_hold(
    database: Database, chain: Chain, table: TableName, table_id: int
) -> dict[str, list[Any]]:
    """The saved ones, if they are of the last commit that changed the table."""
    if (content := side_files.read(database, file_of(table_id))) is None:
        return {}
    as_of, engine, states = json.loads(bytes(content))
    return states if (as_of, engine) == (_last_commit(chain, table), database.engine) else {}


def _last_commit(chain: Chain, table: TableName) -> str | None:
    last = chain.last_change(table)
    return last.stamp.commit_id if last and last.stamp else None


def _typed(state: _State) -> str:
    return f"CAST({literal(state.value)} AS {state.type})"


def _as_sql(function: str, state: _State) -> tuple[str, float, float]:
    """The aggregate. If it is rounded, also its value, and how far DuckDB's own may be from it."""
    n = state.n_values
    if function == "count":
        return f"CAST({n:d} AS BIGINT)", 0, 0
    if function in ("min", "max"):
        return _typed(state), 0, 0
    total = Decimal(state.value or 0)
    if function.startswith("bool"):
        truth = total > 0 if function == "bool_or" else total == n
        return f"CAST({literal(truth if n else None)} AS BOOLEAN)", 0, 0
    if n == 0:
        return f"CAST(NULL AS {'DOUBLE' if function == 'avg' else state.type})", 0, 0
    if function == "sum" and state.type != "DOUBLE":
        return _typed(state), 0, 0
    divisor = n if function == "avg" else 1
    about = float(_EXACT.divide(total, divisor))
    # In whatever order n floats are summed, the error is below n * epsilon * their magnitude.
    slack = 4 * state.n_summed * state.magnitude / divisor + 64 * abs(about)
    error = slack * sys.float_info.epsilon + sys.float_info.min
    return f"CAST('{about!r}' AS DOUBLE)", about, error
