"""Counting a view's rows by the cheapest method that gives the count of a full scan."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from dagster_lakechecks.catalog import side_files
from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.incremental import proofs
from dagster_lakechecks.checking.incremental.attribution import touched_groups
from dagster_lakechecks.checking.incremental.gaps import Series
from dagster_lakechecks.checking.incremental.planning import NOT_RECOGNISED, CountPlan
from dagster_lakechecks.checking.incremental.totals import Answer, Totals
from dagster_lakechecks.checking.scans import REWRITE_ERRORS, Scans
from dagster_lakechecks.checking.stamps import Chain
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import Method
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rules.kinds._kind import MetricKind
from dagster_lakechecks.sql import purity
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.reading import Reading
from dagster_lakechecks.sql.shapes.sides import Lookup

_FEW_ROWS = 20_000
_WRONG_STAMP = "its last stamp's count can't be right"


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
    examples: str | None = None
    """A SELECT of some failing rows that costs no scan."""


class Counter:
    """Counts views within one transaction."""

    def __init__(
        self, scans: Scans, namespace: Namespace, load: Load, chain: Chain, totals: Totals
    ) -> None:
        self._namespace, self._totals = namespace, totals
        self._scans = scans
        self._session = scans.session
        self._load = load
        self._chain = chain
        self._filters: dict[tuple[TableName, str], dict[str, str]] = {}
        """By table and alias, the conditions of the checks that only filter it."""
        self._pass_all = cache(self._try_all_filters)

    def expect(self, entries: Iterable[Entry]) -> None:
        """Note the checks that are about to be counted, so that some can share a query."""
        for entry in entries:
            reading = entry.reading
            is_plain = not (reading.irregular or reading.volatile or reading.special_columns)
            if entry.sql and is_plain and (found := reading.sole_filter):
                group = self._filters.setdefault((reading.tables_used[0], found[0]), {})
                group[entry.name] = found[1]

    def _passes_with_the_others(self, entry: Entry) -> bool:
        return any(entry.name in own and self._pass_all(*by) for by, own in self._filters.items())

    def _try_all_filters(self, table: TableName, alias: str) -> bool:
        change, conditions = self._load.changes.get(table), [*self._filters[table, alias].values()]
        if not (change and change.added and change.added.count <= _FEW_ROWS and conditions[1:]):
            return False
        return proofs.pass_all_filters(self._session, change.added, alias, conditions)

    def plainly(self, entry: Entry, why: str | None) -> Count:
        """Read the whole view, with no short cut at all."""
        rows = self._scans.view(entry)
        n_fail = self.n_rows(rows)
        return Count(n_fail, None if n_fail else 0, "full", why, rows)

    def count(self, entry: Entry, why_full: str | None) -> Count:
        reading = entry.reading
        named = reading.special_columns & purity.VIRTUAL_COLUMNS
        virtual = self._scans.why_not_columns(named, entry)
        redefined = "SQL changed what it reads" if entry.name in self._load.redefined else None
        if why := reading.irregular or virtual or redefined:
            return self.plainly(entry, why)
        try:
            plan = CountPlan(self._scans, entry, self._load.changes)
            count = self._cheapest(entry, plan, why_full)
            if isinstance(kind := entry.kind, MetricKind) and kind.groups_by and count.n_fail:
                return self._with_own_groups(count, kind, plan)
            return count
        except REWRITE_ERRORS:
            return self.plainly(entry, NOT_RECOGNISED)

    def _cheapest(self, entry: Entry, plan: CountPlan, why_full: str | None) -> Count:
        answer = None if why_full else self.over_totals(entry.reading, entry)
        if isinstance(answer, Answer):
            return self._from_totals(entry, answer)
        if answer and plan.shape is None:
            return self.plainly(entry, answer)
        unrepeatable = self._scans.why_unrepeatable(entry)
        if not (why_full or unrepeatable) and (gaps := self._from_neighbours(entry, plan)):
            return gaps
        why = why_full or plan.why_not_chained(unrepeatable)
        earlier = why or self._chain.earlier_count(entry)
        if isinstance(earlier, int):
            return self._from_earlier(entry, plan, earlier)
        return self._in_full(entry, plan, answer or earlier, provable=not unrepeatable)

    def over_totals(self, reading: Reading, entry: Entry) -> Answer | str | None:
        """None for a query that is not one of totals."""
        view, kind = reading.totalled, entry.kind
        if view is None or self._scans.why_not_columns(reading.special_columns, entry):
            return None
        is_metric = isinstance(kind, MetricKind)
        # Other views mostly group by a table's key, and finding that out would cost a scan.
        if view.is_grouped and not (is_metric and side_files.are_allowed(self._session.database)):
            return None
        return self._totals.answer(view, kind.bounds if isinstance(kind, MetricKind) else None)

    def _from_totals(self, entry: Entry, answer: Answer) -> Count:
        n_fail, rows = self.n_rows(answer.select), answer.select
        changes = [self._load.changes.get(table) for table in entry.reading.tables_used]
        is_own = not n_fail or all(change and change.whole for change in changes)
        is_moved = any(change and not change.is_empty for change in changes)
        method: Method = "full" if answer.why_full else "incremental" if is_moved else "carried"
        return Count(n_fail, n_fail if is_own else None, method, answer.why_full, rows, rows, rows)

    def _with_own_groups(self, count: Count, kind: MetricKind, plan: CountPlan) -> Count:
        if any(change.whole for change in plan.changes.values()):
            return replace(count, n_new=count.n_fail, new_rows=count.all_rows)
        if kind.is_about_table:
            return replace(count, n_new=None)
        if count.n_new is not None and count.method != "full":
            return count
        own = touched_groups(self._scans, self._namespace, kind, plan.changes, count.all_rows)
        return replace(count, n_new=self.n_rows(own), new_rows=own) if own else count

    def _from_neighbours(self, entry: Entry, plan: CountPlan) -> Count | None:
        change = plan.changes.get(entry.kind.table)
        if not (change and change.is_known and change.is_pending) or change.why_full:
            return None
        if (series := Series.of(self._scans, self._namespace, entry)) is None:
            return None
        if isinstance(earlier := self._chain.earlier_count(entry), str):
            return self.plainly(entry, earlier)
        before, after = series.around(change) or (None, None)
        n_after = self.n_rows(after)
        n_fail = n_after + (earlier and earlier - self.n_rows(before))
        if n_fail < n_after:
            return self.plainly(entry, _WRONG_STAMP)
        rows = after if after and n_fail == n_after else self._scans.view(entry)
        examples = after if n_after else None
        return Count(n_fail, None if n_fail else 0, "incremental", None, rows, None, examples)

    def _from_earlier(self, entry: Entry, plan: CountPlan, earlier: int) -> Count:
        view, region = self._scans.view(entry), plan.region
        if region is None:
            n_new = 0 if plan.brings_nothing or not earlier else None
            return Count(earlier, n_new, "carried", None, view)
        if earlier == 0 and self._passes_with_the_others(entry):
            return Count(0, 0, "incremental", None, view)
        if earlier == 0:
            n_new = self.n_rows(new_rows := region.if_clean())
            return Count(n_new, n_new, "incremental", None, new_rows or view, new_rows)
        n_after = self.n_rows(region.after())
        n_fail = earlier - self.n_rows(region.before()) + n_after
        if n_fail < n_after:
            return self.plainly(entry, _WRONG_STAMP)
        n_new = n_after if region.brought is region.after else self.n_rows(region.brought())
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
        if proved or (n_fail := self.n_rows(rows)) == 0:
            return Count(0, 0, "full", why, rows)
        driver = shape.child.table if isinstance(shape, Lookup) else None
        if staged and (len(staged) == len(plan.tables) or driver in staged):
            return Count(n_fail, n_fail, "full", why, rows, rows)
        if plan.region is None:
            return Count(n_fail, 0 if plan.brings_nothing else None, "full", why, rows)
        brought = plan.region.brought()
        return Count(n_fail, self.n_rows(brought), "full", why, rows, brought)

    def n_rows(self, select: str | None) -> int:
        return int(self._session.value(f"SELECT count(*) FROM ({select})")) if select else 0
