"""A table's counts, sums and extremes, from the last ones and the rows that came and went.

A sum, a maximum or a group's key can give a row's value away, so they are kept beside the data,
in no stamp.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from dagster_lakechecks.catalog import side_files
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.incremental import tallies
from dagster_lakechecks.checking.incremental.tallies import GroupState, NotMerged, Tallier, Tally
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.sql.shapes.sides import with_ctes
from dagster_lakechecks.sql.shapes.totals import Total, Totalled, column

_LAYOUT = "by group"
"""It is saved as a part of the engine, so that a release with another layout ignores the file."""


@dataclass(frozen=True)
class Answer:
    select: str
    """The view's rows. It reads no table."""
    why_full: str | None
    """Why a table was read for it."""


class Totals:
    """One transaction's totals. A tally of None has too many groups, and is not tried again."""

    def __init__(self, scans: Scans, load: Load, chain: Chain) -> None:
        self._scans, self._session, self._load = scans, scans.session, load
        self._chain, self._table_ids = chain, load.steady_ids
        self._now: dict[TableName, dict[str, tuple[Tally | None, str | None]]] = {}
        self._earlier = cache(self._read)

    def answer(self, view: Totalled, bounds: Sequence[float] | None) -> Answer | str:
        """The view's rows from the totals, or else why only the view itself can be exact.

        `bounds` are all that its metric is compared with, if they are known. A metric that is
        rounded can then serve, unless it is near one.
        """
        bounds = None if view.is_nested else bounds
        try:
            ctes = {name: self._as_select(totals, bounds) for name, totals in view.ctes.items()}
        except NotMerged as why:
            return str(why)
        whys = (self._present(total)[1] for total in view.totals)
        return Answer(with_ctes(view.sql, **ctes), next(filter(None, whys), None))

    def save(self, snapshot_id: int, commit_id: str) -> None:
        """After the commit, under its lock."""
        database = self._session.database
        if not any(self._now.values()) or not side_files.are_allowed(database):
            return
        are_known = self._now.keys() <= self._table_ids.keys()
        ids = self._table_ids if are_known else database.metadata.table_ids(snapshot_id)
        for table, found in self._now.items():
            kept = {name: tally for name, (tally, _) in found.items()}
            as_of: str | None = commit_id
            if not self._has_changed(table):
                if kept.keys() <= self._earlier(table).keys():
                    continue
                kept, as_of = self._earlier(table) | kept, _last_commit(self._chain, table)
            if as_of and table in ids:
                listed = {name: t and [*t[:2], [*t.groups.items()]] for name, t in kept.items()}
                content = json.dumps([as_of, [database.engine, _LAYOUT], listed])
                side_files.write(database, file_of(ids[table]), content.encode())

    def _has_changed(self, table: TableName) -> bool:
        return table in self._load.changes and not self._load.changes[table].is_empty

    def _read(self, table: TableName) -> dict[str, Tally | None]:
        if table not in self._table_ids:
            return {}
        kept = still_valid(self._session.database, self._chain, table, self._table_ids[table])
        return {
            name: t and Tally(t[0], t[1], {tuple(key): GroupState(*state) for key, state in t[2]})
            for name, t in kept.items()
        }

    def _as_select(self, totals: list[Total], bounds: Sequence[float] | None) -> str:
        found = [self._present(total)[0] for total in totals]
        rows: dict[tallies.Key, list[object]] = {key: [*key] for key in found[0].groups}
        for total, tally in zip(totals, found, strict=True):
            for key, row in rows.items():
                value, error = tallies.metric(total.function, tally.type, tally.groups[key])
                if error and (bounds is None or any(abs(value - b) <= error for b in bounds)):
                    raise NotMerged("its metric is rounded, and may lie on either side of a bound")
                row.append(value)
        types = [*found[0].key_types, *(tally.type for tally in found)]
        return tallies.as_select({column(i): t for i, t in enumerate(types)}, rows.values())

    def _present(self, total: Total) -> tuple[Tally, str | None]:
        known = self._now.setdefault(total.side.table, {})
        if (name := hashlib.sha256(total.name.encode()).hexdigest()[:32]) not in known:
            try:
                known[name] = self._worked_out(total, name)
            except tallies.TooMany:
                known[name] = None, None
        tally, why = known[name]
        if tally is None:
            raise NotMerged("it has too many groups to keep a metric for each")
        return tally, why

    def _worked_out(self, total: Total, name: str) -> tuple[Tally | None, str | None]:
        table, tallier = total.side.table, Tallier(self._scans, total)
        change = self._load.changes[table] if self._has_changed(table) else None
        if change and change.whole and change.added:
            why = change.why_full or f"{table} was replaced"
            return tallier.of(f"FROM {change.added.relation}"), why
        if change and (change.why_full or not change.is_known):
            why = change.why_full or f"the rows that {table} has lost can't be told"
        elif name not in self._earlier(table):
            why = "no earlier metric holds"
        elif (earlier := self._earlier(table)[name]) and change:
            return tallier.after(earlier, change)
        else:
            return earlier, None
        return tallier.of(self._scans.rows(table)), why


def file_of(table_id: int) -> str:
    return f"{table_id:d}/totals"


def still_valid(
    database: Database, chain: Chain, table: TableName, table_id: int
) -> dict[str, Any]:
    """The saved totals, if they are of the last commit that changed the table."""
    if (content := side_files.read(database, file_of(table_id))) is None:
        return {}
    as_of, engine, kept = json.loads(bytes(content))
    holds = (as_of, engine) == (_last_commit(chain, table), [database.engine, _LAYOUT])
    return kept if holds else {}


def _last_commit(chain: Chain, table: TableName) -> str | None:
    last = chain.last_change(table)
    return last.stamp.commit_id if last and last.stamp else None
