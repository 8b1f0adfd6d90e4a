"""Rules about how late the data is."""

from datetime import UTC, datetime, time, timedelta
from typing import Unpack
from zoneinfo import ZoneInfo

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import require_count
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import (
    Evidence,
    FigureKind,
    FigureOptions,
    LoadKind,
    Measurement,
    Options,
)
from dagster_lakechecks.sql.quoting import literal

__all__ = ["deadline", "freshness"]


def freshness(column: str, max_age: timedelta | str, **options: Unpack[FigureOptions]) -> Rule:
    """The latest time is at most `max_age` old. A table with no time at all fails.

    Times with no zone are read as UTC, and dates as their midnight.
    """
    age = given.interval("max_age", max_age)
    label = f"the latest {given.text('column', column)} is at most {age} old"
    return Freshness.rule([column], label, options, column=column, max_age=age)


class Freshness(FigureKind, made_by=freshness, dimension="freshness"):
    moves_with_the_clock = True

    def figure(self) -> str:
        return self.of_table(f"epoch(now()) - epoch(max({self.column}))")

    def is_wrong(self, value: str) -> str:
        most = f"epoch(CAST({literal(self.spec['max_age'])} AS INTERVAL))"
        return f"{value} IS NULL OR {value} > {most}"


def deadline(
    at: time | str, *, days_after: int = 1, timezone: str = "UTC", **options: Unpack[Options]
) -> Rule:
    """A load lands by the time `at`, `days_after` its business date.

    A load with no `business_date` is skipped. The default severity is `warn`, since turning a late
    load away only makes it later.
    """
    require_count("days_after", days_after, InvalidRule)
    try:
        ZoneInfo(timezone)
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidRule(f"timezone={timezone!r} is not known. Try 'Europe/Berlin'.") from None
    try:
        clock = at if isinstance(at, time) else time.fromisoformat(at)
    except (ValueError, TypeError):
        raise InvalidRule(f"at={at!r} is no time of day. Give text such as '06:00'.") from None
    if clock.tzinfo:
        raise InvalidRule(f"at={at!r} has an offset. Leave it out, and give `timezone`.")
    label = f"lands by {clock} {timezone} on day {days_after} after its business date"
    spec = {"at": clock.isoformat(), "days_after": days_after, "timezone": timezone}
    options["severity"] = options.get("severity") or "warn"
    return Deadline.rule([], label, options, **spec)


class Deadline(LoadKind, made_by=deadline, dimension="freshness"):
    def of_batch(self, n_rows: int, evidence: Evidence) -> Measurement:
        if (day := evidence.business_date) is None:
            return Measurement(None, "The load has no business_date.")
        at, zone = time.fromisoformat(self.spec["at"]), ZoneInfo(self.spec["timezone"])
        due = datetime.combine(day + timedelta(days=self.spec["days_after"]), at, zone)
        late = (datetime.now(UTC) - due).total_seconds()
        return Measurement(late > 0, f"The load for {day} was due at {due}.", late)
