"""Which rows of a date, time or text column lie in a `Window`."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.source import Window
from dagster_lakechecks.sql.quoting import literal
from dagster_lakechecks.writing.sqltypes import NAIVE_TIMES, ZONED_TIME, Type

_LONGEST_CLOCK_CHANGE = timedelta(hours=3)
_ENDS_IN_OFFSET = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"


def window_predicate(value: str, type_: Type, window: Window, subject: str) -> str:
    """Zoned values compare as instants. The others compare by the window's own wall clock."""
    start, end = _as_datetime(window.start), _as_datetime(window.end)
    if (start.tzinfo is None) != (end.tzinfo is None) or _instant(start) >= _instant(end):
        raise ConfigError(
            f"The window from {window.start} to {window.end} for {subject} must end after it "
            "starts, and have a time zone at both ends or at neither."
        )
    if type_.kind == ZONED_TIME:
        return _between(value, _instant(start), _instant(end))
    if type_.kind in ("varchar", "enum"):
        return _text_predicate(
            value if type_.kind == "varchar" else f"{value}::VARCHAR", start, end
        )
    if type_.kind not in NAIVE_TIMES:
        raise ConfigError(
            f"A time window can't be compared with {subject}, which is {type_.sql}. Name a date, "
            "a timestamp or ISO text, or give an expression that makes one."
        )
    if not _owns_its_wall_clock(start, end):
        raise ConfigError(
            f"The clocks go back in the window from {start} to {end}, and {subject} has no time "
            "zone, so we can't tell its rows from those of the next window. Make it a "
            "TIMESTAMPTZ, or partition in UTC."
        )
    start, end = _wall(start), _wall(end)
    if type_.kind == "date":
        return _between(value, _next_midnight(start), _next_midnight(end))
    if all(not bound.microsecond and 1677 < bound.year < 2262 for bound in (start, end)):
        return _between(value, start, end, type_.sql)  # only the column's own type prunes files
    return _between(value, start, end)


def joined(windows: Sequence[Window]) -> list[Window]:
    """Each run of windows that touch or overlap, as one. A wrong one is left to be refused."""
    runs: list[Window] = []
    for window in windows:
        if runs and _goes_on(runs[-1], window):
            runs[-1] = Window(runs[-1].start, window.end)
        else:
            runs.append(window)
    return runs


def _goes_on(first: Window, second: Window) -> bool:
    bounds = list(map(_as_datetime, (first.start, second.start, first.end, second.end)))
    # Times of one zone compare by the wall clock, which shows an hour twice a year.
    start, next_start, end, next_end = map(_instant, bounds)
    is_one_zone = all(bound.tzinfo == bounds[0].tzinfo for bound in bounds)
    return is_one_zone and start < next_start <= end < next_end


def around(windows: Sequence[Window]) -> Window:
    """Whole days that hold all of the windows, in any time zone."""
    first = min(window.start.toordinal() for window in windows) - 2
    last = max(window.end.toordinal() for window in windows) + 3
    return Window(*(date.fromordinal(min(max(n, 1), date.max.toordinal())) for n in (first, last)))


def _text_predicate(text: str, start: datetime, end: datetime) -> str:
    zoned = _between(f"TRY_CAST({text} AS TIMESTAMPTZ)", _instant(start), _instant(end))
    naive = _between(f"TRY_CAST({text} AS TIMESTAMP)", _wall(start), _wall(end))
    days = around([Window(start, end)])  # ISO text sorts by its date
    return (
        f"{text} >= '{days.start}' AND {text} < '{days.end}' AND "
        f"(CASE WHEN regexp_matches({text}, '{_ENDS_IN_OFFSET}') THEN {zoned} "
        f"ELSE {naive if _owns_its_wall_clock(start, end) else 'false'} END) IS TRUE"
    )


def _between(value: str, start: date, end: date, type_: str | None = None) -> str:
    low, high = (
        f"CAST('{bound}' AS {type_})" if type_ else literal(bound) for bound in (start, end)
    )
    return f"{value} >= {low} AND {value} < {high}"


def _owns_its_wall_clock(start: datetime, end: datetime) -> bool:
    """A time that the clocks show twice belongs to the window that holds its second showing."""
    if _wall(start) >= _wall(end):
        return False
    if start.tzinfo is None:
        return True
    last = (_instant(end) - timedelta.resolution).astimezone(end.tzinfo)
    return all(_last_showing(moment) < _instant(end) for moment in (start, last))


def _last_showing(moment: datetime) -> datetime:
    """The last instant at which the moment's zone shows this time."""
    instant, zone = _instant(moment), moment.tzinfo
    later = instant + _LONGEST_CLOCK_CHANGE
    set_back = _wall(moment) + _LONGEST_CLOCK_CHANGE - _wall(later.astimezone(zone))
    again = instant + set_back
    return again if _wall(again.astimezone(zone)) == _wall(moment) else instant


def _as_datetime(bound: date) -> datetime:
    return bound if isinstance(bound, datetime) else datetime.combine(bound, time())


def _instant(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _wall(moment: datetime) -> datetime:
    return moment.replace(tzinfo=None)


def _next_midnight(moment: datetime) -> date:
    return moment.date() + timedelta(days=moment.time() != time())
