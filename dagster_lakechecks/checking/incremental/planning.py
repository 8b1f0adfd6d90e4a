"""Which parts of a view a load can have changed, and whether an earlier count can be built on."""

from collections.abc import Mapping
from functools import cached_property

from dagster_lakechecks.checking.change import TableChange
from dagster_lakechecks.checking.incremental import regions
from dagster_lakechecks.checking.incremental.regions import Region
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.sql import shapes, syntax
from dagster_lakechecks.sql.shapes.sides import Grouped, Lookup
from dagster_lakechecks.sql.syntax import Node

NOT_RECOGNISED = "its shape is not one that can be checked in parts"


class CountPlan:
    """One view against one load."""

    def __init__(self, scans: Scans, entry: Entry, load: Mapping[TableName, TableChange]) -> None:
        self._scans, self._entry, self._reading = scans, entry, entry.reading
        self.tables = entry.reading.tables_used
        self._written = [table for table in self.tables if table in load]
        self.changes = {table: load[table] for table in self._written if not load[table].is_empty}

    @cached_property
    def shape(self) -> Grouped | Lookup | None:
        """None also for a view that is linear in its only table, which needs no key."""
        if len(self.tables) == 1 and self._reading.linear_in:
            return None
        return shapes.keyed_shape(self._reading.tree, self._columns_of)

    @cached_property
    def region(self) -> Region | None:
        shape, changes = self.shape, self.changes
        if not changes or not all(change.is_known for change in changes.values()):
            return None
        if isinstance(shape, Grouped):
            return regions.grouped_region(self._scans, shape, changes[shape.side.table])
        if isinstance(shape, Lookup):
            child = changes.get(shape.child.table)
            if child and not child.is_pending and shape.parent.table in changes:
                return self._region_without_pending_rows(shape)
            return regions.lookup_region(self._scans, shape, changes)
        table = next(iter(changes))
        if len(changes) == 1 and table in self._reading.linear_in:
            return regions.linear_region(self._scans, self._entry, table, changes[table])
        return None

    @property
    def brings_nothing(self) -> bool:
        """The load changed no row, and the view is one whose failures belong to rows."""
        if self.changes:
            return False
        return bool(self.shape) or self._reading.linear_in.issuperset(self._written)

    def why_not_chained(self, unrepeatable: str | None) -> str | None:
        changes = self.changes.values()
        if why := next(filter(None, (change.why_full for change in changes)), unrepeatable):
            return why
        if self.shape and not all(change.is_pending for change in changes):
            return "a column named snapshot_id hides which rows are new"
        if changes and self.region is None:
            return NOT_RECOGNISED
        if self._depends_on_row_order():
            return "its count may depend on the order of the rows"
        return None

    def _region_without_pending_rows(self, shape: Lookup) -> Region | None:
        """We can't tell old child rows from new ones, so no old one may be affected."""
        parent = self.changes[shape.parent.table]
        if not shape.anti or parent.removed is None or parent.removed.count:
            return None
        return regions.lookup_region(self._scans, shape, self.changes)

    def _depends_on_row_order(self) -> bool:
        by_order, by_number, sums = self._reading.order_hazards
        if by_order or not isinstance(self.shape, Grouped):
            return by_order or by_number or bool(sums)
        if not sums or self.shape.only_repeats:
            return False
        side = self.shape.side
        terms = self._scans.describe(f"({side.keys_of(self._scans.rows(side.table), sums)})")
        return any(term.type in ("FLOAT", "DOUBLE") for term in terms)

    def _columns_of(self, source: Node) -> set[str]:
        query = syntax.render(syntax.select(None, source))
        return {fold(column.name) for column in self._scans.describe(f"({query})")}
