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
    LoadKind,
    Measurement,
    MetricKind,
    MetricOptions,
    Options,
)
from dagster_lakechecks.sql.quoting import literal

__all__ = ["deadline", "freshness"]


def freshness(column: str, max_age: timedelta | str, **options: Unpack[MetricOptions]) -> Rule:
    """The latest time in a column is recent. A table with no rows, or only NULLs, fails.

    The result's `value` is the age in seconds. The check can begin to fail with no load, so run it
    on a schedule too: see `build_checks_schedule`.

    Args:
        column: A column of times or dates. A time with no zone is read as UTC, and a date as its
            midnight.
        max_age: A `timedelta`, or text such as "2 hours".
        **options: See `help(rules)`. It also takes `by` and `per`.

    Example:
        rules.freshness("ordered_at", "2 hours")
    """
    age = given.interval("max_age", max_age)
    label = f"the latest {given.text('column', column)} is at most {age} old"
    return Freshness.rule([column], label, options, column=column, max_age=age)


class Freshness(MetricKind, made_by=freshness, dimension="freshness"):
    moves_with_the_clock = True

    def metric(self) -> str:
        return self.of_table(f"epoch(now()) - epoch(max({self.column}))")

    def is_wrong(self, value: str) -> str:
        most = f"epoch(CAST({literal(self.spec['max_age'])} AS INTERVAL))"
        return f"{value} IS NULL OR {value} > {most}"


def deadline(
    at: time | str, *, days_after: int = 1, timezone: str = "UTC", **options: Unpack[Options]
) -> Rule:
    """A load runs on time for its `business_date`. A load that has none is skipped.

    The default severity is "warn", since rejecting a late load only makes it later.

    Args:
        at: The time of day by which it is due, such as "06:00".
        days_after: How many days after the business date it is due.
        timezone: The zone of `at`, by its IANA name.
        **options: See `help(rules)`.

    Example:
        on_time = rules.deadline("06:00", timezone="Europe/Berlin", name="on_time")
        commit = lake.write("orders", orders, checks=[on_time], business_date="2024-01-01")
        assert commit.report["on_time"].status == "failed"
    """
    require_count("days_after", days_after, InvalidRule)
    try:
        ZoneInfo(timezone)
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidRule(f"timezone={timezone!r} is not known. Try 'Europe/Berlin'.") from None
    try:
        clock = at if isinstance(at, time) else time.fromisoformat(at)
    except (ValueError, TypeError):
        raise InvalidRule(f"at={at!r} is not a time of day. Give text like '06:00'.") from None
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
