from __future__ import annotations

from datetime import time, timedelta
from typing import Unpack
from zoneinfo import ZoneInfo

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import require_count
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._arguments import Options, declare


def freshness(column: str, max_age: timedelta | str, **options: Unpack[Options]) -> Rule:
    """The latest time is at most `max_age` old. A table with no time at all fails.

    Times with no zone are read as UTC, and dates as their midnight.
    """
    age = given.interval("max_age", max_age)
    label = f"the latest {given.text('column', column)} is at most {age} old"
    return declare("freshness", [column], label, "freshness", options, column=column, max_age=age)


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
    return declare("deadline", [], label, "freshness", options, **spec)
