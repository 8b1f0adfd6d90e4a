"""Counting a view's rows by the cheapest method that gives the count of a full scan."""

from dataclasses import dataclass

from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.incremental import proofs
from dagster_lakechecks.checking.incremental.planning import NOT_RECOGNISED, CountPlan
from dagster_lakechecks.checking.scans import NOT_CARRIED_OVER, Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Method
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.sql import purity
from dagster_lakechecks.sql.shapes.sides import Lookup


@dataclass(frozen=True)
class Count:
    n_fail: int
    n_new: int | None
    method: Method
    why_full: str | None
    all_rows: str
    """A SELECT of all failing rows."""
    new_rows: str | None = None
    """A SELECT of the load's own, where it has any."""


class Counter:
    """Counts views within one transaction."""

    def __init__(self, scans: Scans, load: Load, chain: Chain) -> None:
        self._scans = scans
        self._session = scans.session
        self._load = load
        self._chain = chain

    def plainly(self, entry: Entry, why: str | None) -> Count:
        """Read the whole view, with no short cut at all."""
        rows = self._scans.view(entry)
        n_fail = self._count(rows)
        return Count(n_fail, None if n_fail else 0, "full", why, rows)

    def count(self, entry: Entry, why_full: str | None) -> Count:
        reading = entry.reading
        virtual = self._scans.no_column(reading.special_columns & purity.VIRTUAL_COLUMNS, entry)
        redefined = "SQL changed what it reads" if entry.name in self._load.redefined else None
        if why := reading.irregular or virtual or redefined:
            return self.plainly(entry, why)
        unrepeatable = self._scans.why_unrepeatable(entry)
        try:
            plan = CountPlan(self._scans, entry, self._load.changes)
            why = why_full or plan.why_not_chained(unrepeatable)
            earlier = why or self._chain.earlier_count(entry)
            if isinstance(earlier, int):
                return self._from_earlier(entry, plan, earlier)
            return self._in_full(entry, plan, earlier, provable=not unrepeatable)
        except NOT_CARRIED_OVER:
            return self.plainly(entry, NOT_RECOGNISED)

    def _from_earlier(self, entry: Entry, plan: CountPlan, earlier: int) -> Count:
        view, region = self._scans.view(entry), plan.region
        if region is None:
            n_new = 0 if plan.brings_nothing or not earlier else None
            return Count(earlier, n_new, "carried", None, view)
        if earlier == 0:
            n_new = self._count(new_rows := region.if_clean())
            return Count(n_new, n_new, "incremental", None, new_rows or view, new_rows)
        n_after = self._count(region.after())
        n_fail = earlier - self._count(region.before()) + n_after
        if n_fail < n_after:
            return self.plainly(entry, "its last stamp's count can't be right")
        n_new = n_after if region.brought is region.after else self._count(region.brought())
        return Count(n_fail, n_new, "incremental", None, view, region.brought())

    def _in_full(self, entry: Entry, plan: CountPlan, why: str, provable: bool) -> Count:
        # A batch that is the whole table is still in memory, and faster to read than its files.
        staged = {
            t: f"FROM {c.added.relation}" for t, c in plan.changes.items() if c.whole and c.added
        }
        rows, shape = self._scans.view(entry, staged), plan.shape

        def rows_of(table: TableName) -> str:
            return staged.get(table) or self._scans.rows(table)

        proved = provable and shape and proofs.has_no_failure(self._session, shape, rows_of)
        if proved or (n_fail := self._count(rows)) == 0:
            return Count(0, 0, "full", why, rows)
        driver = shape.child.table if isinstance(shape, Lookup) else None
        if staged and (len(staged) == len(plan.tables) or driver in staged):
            return Count(n_fail, n_fail, "full", why, rows, rows)
        if plan.region is None:
            return Count(n_fail, 0 if plan.brings_nothing else None, "full", why, rows)
        brought = plan.region.brought()
        return Count(n_fail, self._count(brought), "full", why, rows, brought)

    def _count(self, select: str | None) -> int:
        return int(self._session.value(f"SELECT count(*) FROM ({select})")) if select else 0
