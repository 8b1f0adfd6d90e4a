"""What the docs say that loads, resends and retries do, in plain Python with no SQL.

Tables, columns and rules go by their first names here, whatever the lake calls them by now.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date
from fractions import Fraction
from typing import NamedTuple


class Row(NamedTuple):
    id: int
    seq: int
    day: date
    shop: int | None
    amount: int
    place: tuple[int | None] | None
    """A struct of one field, `zip`."""
    gone: bool | None

    @property
    def zip(self):
        return self.place[0] if self.place else None


@dataclass(frozen=True)
class Load:
    table: str
    mode: str
    rows: tuple[Row, ...]
    days: tuple[date, ...] = ()
    """Its partitions."""
    business_date: date | None = None
    is_sequenced: bool = False
    has_deletes: bool = False
    scope: str = "load"
    waive: frozenset[str] = frozenset()
    is_retry: bool = False

    def covers(self, row):
        return not self.days or row.day in self.days

    def sizes(self):
        """For each partition or else the batch: whether it is a partition, its day, its rows."""
        each = [(True, day, sum(row.day == day for row in self.rows)) for day in self.days]
        return each or [(False, self.business_date, len(self.rows))]


class Change(NamedTuple):
    load: Load
    added: list[Row]
    removed: list[Row]
    left: list[Row]
    resends: int | None
    """The number of the rejection."""
    is_idle: bool
    """It changed neither the table nor its quarantine."""

    @property
    def rows(self):
        return self.added + self.removed

    def overtakes(self, kept):
        """Whether this stands against resending a rejected load."""
        keys, in_slice = {row.id for row in kept.rows}, any(map(kept.covers, self.rows))
        if kept.mode == "replace":
            return in_slice
        if kept.mode == "merge" and not kept.is_sequenced:
            return any(row.id in keys for row in self.rows)
        deleted = {row.id for row in self.removed} - {row.id for row in self.left}
        tied = {(row.id, row.seq) for row in self.added} & {(row.id, row.seq) for row in kept.rows}
        is_unordered = kept.is_sequenced and bool(tied or deleted & keys)
        return is_unordered or (self.load.mode == "replace" and in_slice)


@dataclass(frozen=True)
class Ledger:
    rows: dict[str, list[Row]] = field(default_factory=lambda: {"sales": [], "shops": []})
    waiting: tuple[Row, ...] = ()
    superseded: tuple[Row, ...] = ()
    log: tuple[Change, ...] = ()

    def load(self, load, resends=None):
        held, rows = self.rows[load.table], list(load.rows)
        outdated = []
        if load.is_sequenced:
            outdated = [row for row in rows if _has_newer(row, rows + held)]
            rows = [row for row in dict.fromkeys(rows) if row not in outdated]
        deletes = [row for row in rows if load.has_deletes and row.gone]
        quarantines = load.table == "sales" and "positive" not in load.waive
        bad = [row for row in rows if quarantines and row.amount < 0 and row not in deletes]
        added = [row for row in rows if row not in deletes + bad]

        def gives_way(row, to):
            if load.mode != "merge":
                return load.mode == "replace" and load.covers(row)
            return any(row.id == r.id and not (load.is_sequenced and row.seq > r.seq) for r in to)

        removed, kept = _split(held, lambda row: gives_way(row, added + deletes))
        if load.is_retry:
            overtaken, waiting = outdated, [*self.waiting, *bad]
        else:
            overtaken, waiting = _split(
                self.waiting, lambda row: load.table == "sales" and gives_way(row, rows)
            )
            late, fresh = _split(bad, lambda row: load.is_sequenced and _has_newer(row, waiting))
            overtaken, waiting = overtaken + late, waiting + fresh
        is_idle = not (added or removed or bad or overtaken)
        commits = not is_idle or resends is not None
        after = Ledger(
            {**self.rows, load.table: kept + added},
            tuple(waiting),
            (*self.superseded, *overtaken),
            (*self.log, Change(load, added, removed, kept + added, resends, is_idle))
            if commits
            else self.log,
        )
        return Outcome(self, after, load, added, removed, bad)

    def take_back(self, days):
        """The waiting rows of these days, and the ledger without them."""
        taken, left = _split(self.waiting, lambda row: row.day in days)
        return taken, replace(self, waiting=tuple(left))

    def has_overtaken(self, load, number, since):
        """Whether the log from `since` on stands against resending the rejection `number`."""
        later = [
            change
            for change in self.log[since:]
            if change.load.table == load.table
            and (change.resends is None or change.resends > number)
        ]
        return any(change.overtakes(load) for change in later)

    def is_unusual(self, size, *, same_weekday):
        """Against the last three that are alike. None while there are fewer than two."""
        is_partition, day, n_rows = size
        loads = [c.load for c in self.log if not c.is_idle and c.load.table == "sales"]
        last = [
            n
            for load in loads
            if not load.is_retry
            for was_partition, then, n in load.sizes()
            if was_partition == is_partition and not (same_weekday and (day - then).days % 7)
        ][-3:]
        if len(last) < 2:
            return None
        usual = Fraction(sum(last), 2) if len(last) == 2 else sorted(last)[1]
        return not 3 * usual <= 10 * n_rows <= 30 * usual


@dataclass(frozen=True)
class Outcome:
    before: Ledger
    after: Ledger
    load: Load
    added: list[Row]
    removed: list[Row]
    bad: list[Row]

    def checks(self):
        """For each rule that the load meets, its status and its count."""
        load, sales = self.load, self.after.rows["sales"]
        shops = {None, *(row.id for row in self.after.rows["shops"])}
        own = self.added
        breaks = {"known_shop": lambda row: row.shop not in shops}
        if load.table == "sales":
            breaks["positive"] = lambda row: row.amount < 0
            breaks["short_zip"] = lambda row: (row.zip or 0) > 9
        else:
            own = [row for row in sales if row.shop in {shop.id for shop in self.removed}]
        found = {}
        for name, is_bad in breaks.items():
            fails = any(map(is_bad, own if load.scope == "load" else sales))
            fails |= name == "positive" and bool(self.bad)
            found[name] = "failed" if fails else "passed", sum(map(is_bad, sales))
        if load.table == "sales":
            about_load = self._metrics() | self._volumes()
            found |= dict.fromkeys(about_load, ("skipped", None)) if load.is_retry else about_load
        return found

    def failed(self):
        return {name for name, (status, _) in self.checks().items() if status == "failed"}

    def stopped_by(self):
        stops = self.failed() - self.load.waive - {"positive", "weekly_volume"}
        is_too_much = 2 * len(self.bad) > len(self.load.rows) and not self.load.is_retry
        return stops | {"positive"} if is_too_much else stops

    def _metrics(self):
        sales = self.after.rows["sales"]
        parts = [[row for row in sales if row.day == day] for day in self.load.days] or [self.added]
        sums = Counter()
        for i, part in enumerate(parts):
            for row in part:
                sums[i, row.shop] += row.amount
        counts = {
            "not_empty": sum(not part for part in parts),
            "has_zips": sum(2 * sum(row.zip is None for row in part) > len(part) for part in parts),
            "shop_total": sum(total > 15 for total in sums.values()),
        }
        return {name: ("failed" if n else "passed", n) for name, n in counts.items()}

    def _volumes(self):
        found = {}
        for name, weekly in (("volume", False), ("weekly_volume", True)):
            sizes = [] if self.load.is_retry else self.load.sizes()
            each = {self.before.is_unusual(size, same_weekday=weekly) for size in sizes}
            found[name] = (
                "failed" if True in each else "passed" if False in each else "skipped",
                None,
            )
        return found


def _has_newer(row, others):
    return any(other.id == row.id and other.seq > row.seq for other in others)


def _split(rows, holds):
    return [row for row in rows if holds(row)], [row for row in rows if not holds(row)]
