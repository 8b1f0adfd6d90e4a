"""A series over time as the paths of a small SVG, 100 units wide and high."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple


class Point(NamedTuple):
    time: datetime
    value: float
    failed: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    first: Point
    last: Point
    low: float
    high: float
    line: str
    failures: str
    """A dot for each point that failed."""
    end: str
    """A dot for the last point."""


def plot(title: str, points: Sequence[Point], from_zero: bool = True) -> Plot | None:
    """Each unit of width keeps its extremes and a failure, so thinning hides neither."""
    if not points:
        return None
    values = [point.value for point in points] + [0] * from_zero
    low, high = min(values), max(values)
    start, stop = min(point.time for point in points), max(point.time for point in points)

    def x(point: Point) -> float:
        return 100 * ((point.time - start) / (stop - start)) if stop > start else 100

    def place(point: Point) -> str:
        # Halved, since the span of two doubles can overflow.
        span = high / 2 - low / 2
        y = 100 * ((high / 2 - point.value / 2) / span) if span else 50 if high else 100
        return f"{x(point):.1f} {y:.0f}"

    columns: dict[int, list[Point]] = defaultdict(list)
    for point in points:
        columns[int(x(point))].append(point)
    kept, value = {points[0], points[-1]}, attrgetter("value")
    for column in columns.values():
        worst = max(column, key=attrgetter("failed", "value"))
        kept |= {min(column, key=value), max(column, key=value), worst}
    places = {point: place(point) for point in sorted(kept)}
    line = "M" + "L".join(places.values())
    failures = "".join(f"M{at}h0" for point, at in places.items() if point.failed)
    return Plot(title, points[0], points[-1], low, high, line, failures, f"M{places[points[-1]]}h0")
