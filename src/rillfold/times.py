"""Times as callers write them, and as they are stored: microseconds since the epoch."""

import re
import time
from datetime import UTC, date, datetime, timedelta, tzinfo
lazy from zoneinfo import ZoneInfo, available_timezones

from rillfold.algebra.clock import HybridClock
from rillfold.errors import Invalid, suggestion

type Time = datetime | date | str | int | float
"""A datetime, a date, either one in RFC 3339, or epoch seconds."""

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

# A double, which is what a set's score is, holds every microsecond of these years exactly.
EARLIEST_US = (datetime(1700, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
LATEST_US = (datetime(2251, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND

_EXACT_SECONDS_US = 2**33 * SECOND
"""Below this, seconds as a double are still nearest to the right microsecond."""
_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 366 * DAY}
_SECONDS = re.compile(r"-?\d{1,20}(\.\d+)?")


def wall_us() -> int:
    return time.time_ns() // 1000


now_us = HybridClock(wall_us).now_us
"""The time of a write."""


def to_us(value: Time, what: str = "time", zone: tzinfo | None = None) -> int:
    """Reads a time. Without `zone`, a date is in UTC, and a time of day needs its own offset."""
    try:
        time_us = _read(value, zone)
    except ValueError, OverflowError:
        raise Invalid(
            f"{what} must be RFC 3339 (2026-01-31T12:00:00Z), a date or epoch seconds,"
            f" not {value!r:.60}."
        ) from None
    if time_us is None:
        raise Invalid(f"{what} {str(value)!r} has no time zone. Give it one, such as UTC.")
    if not EARLIEST_US <= time_us <= LATEST_US:
        raise Invalid(
            f"{what} {value!r:.60} is outside the years 1700 to 2250."
            " A number is read as epoch seconds, not milliseconds."
        )
    return time_us


def _read(value: Time, zone: tzinfo | None) -> int | None:
    if isinstance(value, str):
        if _SECONDS.fullmatch(value):
            value = float(value)
        else:
            spelling = date if len(value) == len("2026-01-31") else datetime
            value = spelling.fromisoformat(value.upper())
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) * SECOND + round((value - int(value)) * SECOND)
    if not isinstance(value, date):
        raise ValueError(value)
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day, tzinfo=zone or UTC)
    elif value.utcoffset() is None:
        if zone is None:
            return None
        value = value.replace(tzinfo=zone)
    return (value - EPOCH) // MICROSECOND


def from_us(time_us: float) -> datetime:
    if abs(time_us) < _EXACT_SECONDS_US:
        return datetime.fromtimestamp(time_us / SECOND, UTC)
    return EPOCH + MICROSECOND * int(time_us)


def spell(time_us: int) -> str:
    """RFC 3339, in UTC."""
    return from_us(time_us).isoformat().replace("+00:00", "Z")


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except LookupError, ValueError, OSError:
        hint = suggestion(name, available_timezones()) or " Use a name such as Europe/Berlin."
        raise Invalid(f"There is no time zone {name!r}.{hint}") from None


def duration_us(text: str, what: str) -> int:
    """Reads a length of time such as `90d`."""
    match = re.fullmatch(r"(\d{1,9})([smhdwy])", text) if isinstance(text, str) else None
    if not match or not 0 < (length := int(match[1]) * _UNITS[match[2]]) <= 300 * _UNITS["y"]:
        raise Invalid(
            f"{what} must be a length of time up to 300y, such as 30s, 15m, 24h, 90d, 2w or 1y,"
            f" not {text!r:.60}."
        )
    return length
