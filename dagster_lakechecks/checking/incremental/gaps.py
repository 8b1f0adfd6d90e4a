"""The gaps of a series around the values that a load added or removed."""

from dataclasses import dataclass

from dagster_lakechecks.catalog.tables import INTEGERS
from dagster_lakechecks.checking.change import TableChange
from dagster_lakechecks.checking.incremental.regions import States, union
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.rulebook.book import Entry, read_own
from dagster_lakechecks.rules.kinds._kind import SeriesKind
from dagster_lakechecks.sql.identity import is_same
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier, literal

_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP_S", "TIMESTAMP_MS")


@dataclass(frozen=True)
class Series:
    """Its points are `v`, and their series `s0`, `s1`, …"""

    scans: Scans
    namespace: Namespace
    kind: SeriesKind
    type: str
    step: str
    bucket: str
    """Two points in one bucket are less than a step apart."""

    @classmethod
    def of(cls, scans: Scans, namespace: Namespace, entry: Entry) -> "Series | None":
        kind = entry.kind
        if not isinstance(kind, SeriesKind) or kind.table not in namespace.tables:
            return None
        points = read_own(kind.points(), kind.table, namespace)[1]
        is_as_spelled = is_same(str(entry.sql), read_own(kind.view(), kind.table, namespace)[0])
        is_row_wise = points.linear_in == {kind.table} == set(points.tables_used)
        if not (is_as_spelled and is_row_wise) or len(set(map(fold, kind.point))) < len(kind.point):
            return None
        if any(points.order_hazards):
            return None
        types = {fold(column.name): column.type for column in scans.columns(kind.table)}
        type_, step = types.get(fold(kind.point[0]), ""), kind.step
        if isinstance(step, int) and type_ in INTEGERS:
            return cls(scans, namespace, kind, type_, str(step), f"v // {max(step // 2, 1)}")
        if isinstance(step, str) and type_ in _TIMES and "-" not in step:
            interval = f"CAST({literal(step)} AS INTERVAL)"
            width = f"greatest(epoch_us({interval}) // 4, 1)"
            return cls(scans, namespace, kind, type_, interval, f"epoch_us(v) // {width}")
        return None

    def around(self, change: TableChange) -> tuple[str, str] | None:
        """SELECTs of the gaps there before the load and after it. None if no point has changed."""
        session, states = self.scans.session, States(self.scans, self.kind.table, change)
        added, removed = (rows and self._points(rows) for rows in (states.added, states.removed))
        changed = added or removed
        if added and removed:
            both_ways = union(f"({added}) EXCEPT ({removed})", f"({removed}) EXCEPT ({added})")
            changed = f"FROM {session.keep(str(both_ways), 'points')[0]}"
        ends = session.bind(
            f"(SELECT {{low: low, high: high, first: {self._beyond('low', '-')}, last: "
            f"{self._beyond('high', '+')}}} FROM (SELECT min(v) AS low, max(v) AS high "
            f"FROM ({changed})))"
        )
        if session.value(f"SELECT ({ends}).low IS NULL"):
            return None
        within = f"v BETWEEN ({ends}).first AND ({ends}).last"
        near = f"FROM {session.keep(self._thinned(states.now(), within), 'points')[0]}"
        far = union(
            self._nearest(str(changed), near, "max", f"v < ({ends}).low", f"v < ({ends}).first"),
            self._nearest(str(changed), near, "min", f"v > ({ends}).high", f"v > ({ends}).last"),
        )
        before = union(self._thinned(states.then(), within), far)
        return self._gaps(str(before)), self._gaps(str(union(near, far)))

    @property
    def _keys(self) -> list[str]:
        return [f"s{i}" for i in range(len(self.kind.point) - 1)]

    def _beyond(self, end: str, sign: str) -> str:
        return f"coalesce(TRY(CAST({end} {sign} {self.step} AS {self.type})), {end})"

    def _points(self, rows: str, where: str = "true") -> str:
        reading = read_own(self.kind.points(), self.kind.table, self.namespace)[1]
        points = f"({reading.over({self.kind.table: rows})}) AS p({', '.join(['v', *self._keys])})"
        return f"FROM {points} WHERE {where}"

    def _thinned(self, rows: str, where: str) -> str:
        """The first and the last of each bucket have the gaps of all, and are soon sorted."""
        selected = ", ".join(["unnest([min(v), max(v)]) AS v", *self._keys])
        groups = ", ".join([self.bucket, *self._keys])
        return f"SELECT {selected} {self._points(rows, where)} GROUP BY {groups}"

    def _nearest(self, changed: str, near: str, end: str, past: str, far: str) -> str | None:
        """On one side, the next point of each changed series that has none in `near`."""
        keys = ", ".join(["1 AS one", *self._keys])
        lacking = f"SELECT {keys} FROM ({changed}) EXCEPT SELECT {keys} FROM ({near}) WHERE {past}"
        if not self.scans.session.execute(f"SELECT 1 FROM ({lacking}) LIMIT 1"):
            return None
        same = " AND ".join(f"p.{key} IS NOT DISTINCT FROM l.{key}" for key in self._keys) or "true"
        points = self._points(self.scans.rows(self.kind.table), far)
        return (
            f"SELECT {', '.join([f'{end}(v) AS v', *self._keys])} "
            f"FROM ({points}) p SEMI JOIN ({lacking}) l ON {same} GROUP BY ALL"
        )

    def _gaps(self, points: str) -> str:
        kind = self.kind
        names = ", ".join(map(identifier, kind.point))
        reading = read_own(kind.of_any_rows().view(), kind.table, self.namespace)[1]
        return reading.over({kind.table: f"FROM ({points}) AS p({names})"})
