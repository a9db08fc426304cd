"""Times as people and programs write them, read as epoch microseconds.

A value means the same whatever stands beside it, because the log is replayed in other batches.
So a spelling that could mean two times is refused, and the reason names the setting that decides.
"""

import math
import re
import struct
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from operator import floordiv, sub
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold.errors import Invalid
from rillfold.streams.files.dates import read_date, read_iso
from rillfold.times import DAY, EARLIEST_US, EPOCH, LATEST_US, SECOND

_LOCAL_EPOCH = EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)

_UNITS_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
_NUMERIC_FORMATS = (*_UNITS_PER_SECOND, "excel")

_EXCEL_EPOCH = _LOCAL_EPOCH.replace(year=1899, month=12, day=30)
_EXCEL_LIKELY = (36_526, 54_789)
"""The serials of the years 2000 to 2049. As seconds they are a few hours of 1 January 1970."""

_FINE_UNITS_SINCE_S = 631_152_000
"""1990. From then to 2250 each finer unit has a range of numbers all its own."""

_PLAIN_SECONDS_TEXT = 10**8
"""Shorter runs of digits are more often years, serials or dates than times before 1973."""

_SPELLING_CHARS = 100
_VECTOR_VALUES = 16
"""With fewer values, setting up arrays costs more than it saves."""

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_COMPACT = re.compile(r"(1[7-9]|2[0-2])\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?", re.ASCII)


def parse_times(
    values: list[Any], zone: ZoneInfo, time_format: str | None
) -> tuple[NDArray[np.int64], dict[int, str]]:
    """Epoch microseconds for each JSON value, and a reason for each bad index, whose slot is 0.

    A time without an offset is in `zone`. A reason reads on from the name of the field.
    """
    if len(values) >= _VECTOR_VALUES:
        uniform = _read_uniform(values, zone, time_format)
        if uniform is not None:
            return uniform, {}
    times = [
        _read_text(value, zone, time_format)
        if type(value) is str and len(value) <= _SPELLING_CHARS
        else _read(value, zone, time_format)
        for value in values
    ]
    reasons = {index: time for index, time in enumerate(times) if isinstance(time, str)}
    for index in reasons:
        times[index] = 0
    return np.array(times, dtype=np.int64), reasons


def check_time_format(time_format: str) -> None:
    """Raise `Invalid` unless this is a named unit, or a strptime format that gives the year."""
    if time_format in _NUMERIC_FORMATS:
        return
    sample = datetime(2010, 12, 25, 8, 26, tzinfo=UTC)
    try:
        usable = _strptime(sample.strftime(time_format), time_format).year == sample.year
    except ValueError:
        usable = False
    if not usable:
        raise Invalid(
            f"time_format {time_format!r} must be a strptime format with a year, such as "
            f'"%d/%m/%Y %H:%M", or one of {", ".join(_NUMERIC_FORMATS)}.'
        )


def _read(value: Any, zone: ZoneInfo, time_format: str | None) -> int | str:
    """One value's time, or the reason that it has none. Every other path agrees with this one."""
    kind = type(value)
    if value is None or (kind is str and not value.strip()):
        return "is missing"
    try:
        if kind is str and len(value) <= _SPELLING_CHARS:
            time = _from_text(value.strip(), time_format)
        elif kind is int or (kind is float and math.isfinite(value)):
            time = _from_number(value, time_format)
        else:
            raise ValueError("is not a time")
        if isinstance(time, datetime):
            time = ((time if time.tzinfo else time.replace(tzinfo=zone)) - EPOCH) // _MICROSECOND
        if not EARLIEST_US <= time < LATEST_US:
            raise OverflowError
    except OverflowError:
        return f"{_shown(value)} is outside the years 1700 to 2250"
    except ValueError as error:
        return f"{_shown(value)} {error}"
    return time


_read_text = lru_cache(maxsize=1 << 14)(_read)


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _SPELLING_CHARS else f"{text[:40]}..."


def _from_text(text: str, time_format: str | None) -> datetime | int:
    if time_format is not None and time_format not in _NUMERIC_FORMATS:
        return _from_format(text, time_format)
    if not _NUMBER.fullmatch(text):
        return read_date(text)
    number = Decimal(text)
    if time_format is None:
        if _COMPACT.fullmatch(text):
            return read_date(f"{text[:8]}T{text[8:] or '00'}")
        if 1900 <= number <= 2100 or 10_000 <= number < _PLAIN_SECONDS_TEXT:
            raise ValueError(
                "could be epoch seconds, a spreadsheet's serial number or a date; set "
                'time_format to "epoch_s", "excel" or a format such as "%Y"'
            )
    return _from_number(number, time_format)


def _from_number(number: float | Decimal, time_format: str | None) -> datetime | int:
    if time_format == "excel":
        # A serial is a wall-clock time, and spreadsheets keep it to the millisecond.
        return _EXCEL_EPOCH + timedelta(milliseconds=round(number * (DAY // 1000)))
    if time_format is not None and time_format not in _UNITS_PER_SECOND:
        return _from_format(str(number), time_format)
    whole = math.floor(number)
    if time_format is None and whole != number and _EXCEL_LIKELY[0] <= whole < _EXCEL_LIKELY[1]:
        raise ValueError(
            "could be epoch seconds or a spreadsheet's serial number; set time_format to "
            '"epoch_s" or "excel"'
        )
    units = _units_per_second(whole, time_format)
    fraction_us = round((number - whole) * (SECOND // units))
    return whole * SECOND // units + fraction_us


def _units_per_second(number: int, time_format: str | None) -> int:
    if time_format is not None:
        return _UNITS_PER_SECOND[time_format]
    if number >= LATEST_US // SECOND:
        for units in _UNITS_PER_SECOND.values():
            if _FINE_UNITS_SINCE_S <= number // units < LATEST_US // SECOND:
                return units
        raise ValueError(
            "is outside the years 1700 to 2250 as epoch seconds; for another unit, set "
            'time_format to "epoch_ms", "epoch_us" or "epoch_ns"'
        )
    return 1


def _from_format(text: str, time_format: str) -> datetime:
    try:
        return _strptime(text, time_format)
    except ValueError:
        # Under a year-day-month format, a value that does not fit must not turn year-month-day.
        moment = None if time_format.startswith("%Y-%d") else read_iso(text)
    if moment is None:
        raise ValueError(f"does not match time_format {time_format!r}")
    return moment


def _strptime(text: str, time_format: str) -> datetime:
    try:
        moment = datetime.strptime(text, time_format)  # noqa: DTZ007
    except re.error as error:
        raise ValueError("repeats a directive") from error
    if "%Z" in time_format and moment.tzinfo is None:
        # strptime drops the zone's name, and which other names it takes depends on the machine.
        if not re.search("UTC|GMT", text, re.IGNORECASE):
            raise ValueError("names a local zone")
        return moment.replace(tzinfo=UTC)
    return moment


def _read_uniform(
    values: list[Any], zone: ZoneInfo, time_format: str | None
) -> NDArray[np.int64] | None:
    """The times of values that are all good and in one common spelling, and otherwise None."""
    first = values[0]
    try:
        if time_format is not None and time_format not in _UNITS_PER_SECOND:
            return None
        if type(first) is not str:
            return _from_numbers(values, time_format)
        if first.isdigit():
            return _from_digits(values, time_format)
        return _from_rfc3339(values, zone)
    except TypeError, ValueError, OverflowError, struct.error:
        return None


def _from_numbers(values: list[Any], time_format: str | None) -> NDArray[np.int64] | None:
    try:
        # struct would take True for 1, so msgspec checks the types first.
        return _from_integers(msgspec.convert(values, list[int]), time_format)
    except msgspec.ValidationError:
        seconds = np.array(msgspec.convert(values, list[float]))
    if time_format or not _EXCEL_LIKELY[1] <= seconds.min() <= seconds.max() < LATEST_US / 1e6:
        return None
    whole = np.floor(seconds)
    fraction_us = np.rint((seconds - whole) * SECOND)
    return _in_range(whole.astype(np.int64) * SECOND + fraction_us.astype(np.int64))


def _from_digits(values: list[Any], time_format: str | None) -> NDArray[np.int64] | None:
    digits = "".join(values)
    if not (digits.isascii() and digits.encode().isdigit()):
        return None
    if max(map(len, values)) > _SPELLING_CHARS:
        return None
    return _from_integers(list(map(int, values)), time_format, at_least=_PLAIN_SECONDS_TEXT)


def _from_integers(
    values: list[int], time_format: str | None, at_least: int = EARLIEST_US
) -> NDArray[np.int64] | None:
    numbers = np.frombuffer(struct.pack(f"{len(values)}q", *values), dtype=np.int64)
    low, high = int(numbers.min()), int(numbers.max())
    units = _units_per_second(low, time_format)
    if low < at_least or units != _units_per_second(high, time_format):
        return None
    if low * SECOND // units < EARLIEST_US or high * SECOND // units >= LATEST_US:
        return None
    if units > SECOND:
        return numbers // (units // SECOND)
    return numbers * (SECOND // units)


def _from_rfc3339(values: list[Any], zone: ZoneInfo) -> NDArray[np.int64] | None:
    if max(map(len, values)) > _SPELLING_CHARS:
        return None
    moments = msgspec.convert(values, list[datetime])
    # A mix of times with and without an offset fails to subtract, with a TypeError.
    spans: Iterable[timedelta]
    if moments[0].tzinfo is None:
        spans = map(
            sub, map(sub, moments, repeat(_LOCAL_EPOCH)), map(zone.utcoffset, moments), strict=False
        )
    else:
        spans = map(sub, moments, repeat(EPOCH))
    times = np.fromiter(map(floordiv, spans, repeat(_MICROSECOND)), np.int64, len(values))
    return _in_range(times)


def _in_range(times: NDArray[np.int64]) -> NDArray[np.int64] | None:
    return times if times.min() >= EARLIEST_US and times.max() < LATEST_US else None
