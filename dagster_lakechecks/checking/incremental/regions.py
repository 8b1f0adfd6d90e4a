"""The parts of a view that a load can have changed, as SQL.

For each shape: count now = count before - rows of `before` + rows of `after`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from dagster_lakechecks.catalog.key_index import ANY_ROW
from dagster_lakechecks.catalog.tables import PENDING
from dagster_lakechecks.checking.change import Rows, TableChange
from dagster_lakechecks.checking.incremental.keys import KeySet
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.sql import trees
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.shapes.sides import CHILD, PARENT, Grouped, Lookup, Side, with_ctes

Part = Callable[[], str | None]
"""Gives a SELECT of failing rows, or None for no rows. It may do work, so it is called on need."""


@dataclass(frozen=True)
class Region:
    brought: Part
    """The failures that are the load's own."""
    before: Part
    after: Part
    if_clean: Part
    """All failures now, given that there were none before."""


def linear_region(scans: Scans, entry: Entry, table: TableName, change: TableChange) -> Region:
    def over(rows: Rows | None) -> Part:
        return lambda: (
            scans.view(entry, {table: f"FROM {rows.relation}"}) if rows and rows.count else None
        )

    added = over(change.added)
    return Region(added, over(change.removed), added, added)


def grouped_region(scans: Scans, shape: Grouped, change: TableChange) -> Region:
    side, states = shape.side, States(scans, shape.side.table, change)
    added, removed = states.keys(side)

    @cache
    def neighbours(keys: str | None) -> str | None:
        wanted = KeySet.of(scans, keys, side)
        few = shape.only_repeats  # any other group may hold most of the table
        return wanted.rows(side, states.kept, nulls=True, few=few) if wanted else None

    def view(own: str | None, keys: str | None) -> Part:
        def part() -> str | None:
            rows = union(side.rows(own) if own else None, neighbours(keys))
            return with_ctes(shape.sql, **{CHILD: rows}) if rows else None

        return part

    own, touched = states.added if change.is_pending else None, union(added, removed)
    before, after = view(states.removed, touched), view(own, touched)
    if not shape.only_repeats:
        return Region(after, before, after, after)
    brought = view(own, added) if removed else after
    # A key that has no more rows than before can't have begun to fail.
    grown = view(own, f"({added}) EXCEPT ALL ({removed})") if added and removed else brought
    return Region(brought, before, after, grown)


def lookup_region(scans: Scans, shape: Lookup, changes: Mapping[TableName, TableChange]) -> Region:
    child = States(scans, shape.child.table, changes.get(shape.child.table))
    parent = States(scans, shape.parent.table, changes.get(shape.parent.table))

    @cache
    def dependants(parent_keys: str | None) -> str | None:
        changed = KeySet.of(scans, parent_keys, shape.parent)
        return changed.rows(shape.child, child.kept) if changed else None

    def view(own: str | None, parent_keys: str | None, parent_state: Callable[[str], str]) -> Part:
        @cache
        def part() -> str | None:
            children = union(shape.child.rows(own) if own else None, dependants(parent_keys))
            needed = KeySet.of(scans, children and _keys_among(shape.child, children), shape.child)
            if children is None or needed is None:
                return None
            in_range = needed.in_range(shape.parent)
            state = parent_state(needed.narrowing(shape.parent, in_range, are_expected=True))
            parents = shape.parent.rows(state, in_range)
            return with_ctes(shape.sql, **{CHILD: children, PARENT: parents})

        return part

    gained, lost = parent.keys(shape.parent)
    touched = union(gained, lost)
    after = view(child.added, touched, parent.now)
    if lost and gained and shape.by_key_alone:
        lost = f"({lost}) EXCEPT ({gained})"
    brought = view(child.added, lost, parent.now) if shape.anti and touched else after
    return Region(brought, view(child.removed, touched, parent.then), after, brought)


class States:
    """A table at different times, each as a SELECT. A part with no rows is None.

    `narrowed` is a condition that the wanted rows meet.
    """

    def __init__(self, scans: Scans, table: TableName, change: TableChange | None) -> None:
        self._scans, self._table, self._change = scans, table, change or TableChange()
        self.added, self.removed = (
            f"FROM {rows.relation}" if rows and rows.count else None
            for rows in (self._change.added, self._change.removed)
        )

    def now(self, narrowed: str = ANY_ROW) -> str:
        return self._scans.rows(self._table, narrowed)

    def kept(self, narrowed: str = ANY_ROW) -> str | None:
        """What the load left alone, and the added rows too unless they are pending."""
        if not self._change.is_pending:
            return self.now(narrowed)
        if self._change.whole or narrowed == PENDING:
            return None
        return self.now(f"snapshot_id IS NOT NULL AND {narrowed}" if self.added else narrowed)

    def then(self, narrowed: str = ANY_ROW) -> str:
        return union(self.kept(narrowed), self.removed) or self.now("false")

    def keys(self, side: Side) -> tuple[str | None, str | None]:
        """Those of the added rows, and of the removed."""
        return self.added and side.keys_of(self.added), self.removed and side.keys_of(self.removed)


def _keys_among(side: Side, rows: str) -> str:
    """The keys of rows that have come out of a side's source already."""
    keys = ", ".join(f"{key} AS k{i}" for i, key in enumerate(side.key_sql()))
    return f"SELECT {keys} FROM ({rows}) AS {identifier(trees.alias_of(side.source) or CHILD)}"


def union(*selects: str | None) -> str | None:
    return " UNION ALL ".join(f"({select})" for select in selects if select) or None
