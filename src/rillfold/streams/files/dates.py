"""The grammar of written dates: ISO 8601, month names, and numbers in either order.

Month names are English whatever the locale, so that every machine reads a log alike.
"""

import re
from datetime import datetime, timedelta, timezone

import msgspec

_MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_MONTHS = {
    spelling.lower(): number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for spelling in (name, name[:3])
} | {"sept": 9}

_FLAGS = re.ASCII | re.IGNORECASE | re.VERBOSE
_ISO = re.compile(
    r"""(\d{4}-\d\d-\d\d | \d{8}(?=T) | \d{4}-?W\d\d-?\d)
        ([T ] \d\d (:?\d\d (:?\d\d ([.,]\d+)?)?)? (Z | [+-]\d\d(:?[0-5]\d)?)?)?""",
    _FLAGS,
)
_CLOCK = re.compile(
    r"""(?:,?\ at\ |,?\ |[T:_]|^)
        (?P<hour>\d\d?) : (?P<minute>\d\d) (?: :(?P<second>\d\d) (?:[.,](?P<fraction>\d+))? )?
        (?: \ ?(?P<half>[ap])\.?m\b\.? )?
        (?: \ ?(?P<utc>Z|UTC?|GMT)\b )?
        (?: \ ?(?P<sign>[+-]) (?P<hours>\d\d?) (?: :?(?P<minutes>[0-5]\d) )?\b
            (?: \ [a-z]{3,5}$ | \ \([a-z ]+\)$ )? )?  # a zone's name beside its offset adds nothing
    """,
    _FLAGS,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ ", _FLAGS)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]+)", r"(?P<year>\d{4})"
_GAP = r"(?:[-/]|[.,]?\ |\.)"
_SETTLED_DATES = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        rf"{_YEAR} {_GAP} (?P<month>\d\d?|[a-z]+) {_GAP} {_DAY} \.?",
        rf"{_DAY} {_GAP}? {_MONTH} {_GAP}? {_YEAR}",
        rf"{_MONTH} {_GAP} {_DAY} {_GAP} {_YEAR}",
    )
]
EITHER_ORDER = re.compile(r"(\d\d?) ([-/.]) (\d\d?) \2 (\d{4})(?!\d)", _FLAGS)
"""A day and a month as numbers, then the year. The groups are number, mark, number and year."""

_UNKNOWN = (
    "is not a time in a known spelling; write it like 2010-12-01T08:26:00Z, or set time_format, "
    'e.g. "%d/%m/%y %H:%M"'
)


def read_iso(text: str) -> datetime | None:
    """The time that RFC 3339 or ISO 8601 text names, if it is such text."""
    try:
        return msgspec.convert(text, datetime)
    except ValueError:
        pass
    try:
        # Left alone, fromisoformat takes any character for the T, and so some plain numbers too.
        return datetime.fromisoformat(text.upper()) if _ISO.fullmatch(text) else None
    except ValueError:
        return None


def read_date(text: str, day_first: bool | None = None) -> datetime:
    """The time that `text` names, naive unless it gives an offset.

    `day_first` decides a date such as 1/12/2010. A `ValueError` reads on from the quoted text.
    """
    if moment := read_iso(text):
        return moment
    text = " ".join(text.strip("[]").split())
    clock = _CLOCK.search(text)
    date = text[: clock.start()] + text[clock.end() :] if clock else text
    year, month, day = _read_day(_WEEKDAY.sub("", date.strip(" ,")), day_first, clock)
    try:
        midnight = datetime(year, month, day)  # noqa: DTZ001
        return _at(midnight, clock) if clock else midnight
    except ValueError:
        raise ValueError("is not a real date and time") from None


def _read_day(
    date: str, day_first: bool | None, clock: re.Match[str] | None
) -> tuple[int, int, int]:
    if either := EITHER_ORDER.fullmatch(date):
        first, mark, second = int(either[1]), either[2], int(either[3])
        if day_first is None and first != second and 1 <= first <= 12 and 1 <= second <= 12:
            raise ValueError(
                f"could be {first} {_MONTH_NAMES[second - 1]} or {second} "
                f"{_MONTH_NAMES[first - 1]}; set time_format, e.g. "
                f'"%d{mark}%m{mark}%Y{_clock_format(clock)}"'
            )
        if first > 12 if day_first is None else day_first:
            return int(either[4]), second, first
        return int(either[4]), first, second
    for pattern in _SETTLED_DATES:
        if found := pattern.fullmatch(date):
            month = found["month"].lower()
            if month.isdigit() or month in _MONTHS:
                return int(found["year"]), _MONTHS.get(month) or int(month), int(found["day"])
    raise ValueError(_UNKNOWN)


def _clock_format(clock: re.Match[str] | None) -> str:
    if clock is None:
        return ""
    lead = clock.string[clock.start() : clock.start("hour")]
    parts = {"second": ":%S", "fraction": ".%f", "half": " %p", "utc": " %Z", "sign": " %z"}
    rest = "".join(directive for group, directive in parts.items() if clock[group])
    return f"{lead}{'%I' if clock['half'] else '%H'}:%M{rest}"


def _at(midnight: datetime, clock: re.Match[str]) -> datetime:
    hour, second = int(clock["hour"]), int(clock["second"] or 0)
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("hour out of range")
        hour = hour % 12 + 12 * (clock["half"] in "pP")
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    has_offset = clock["utc"] or clock["sign"]
    return midnight.replace(
        hour=hour,
        minute=int(clock["minute"]),
        second=59 if second == 60 else second,  # a leap second stays in its own minute
        microsecond=int((clock["fraction"] or "")[:6].ljust(6, "0")),
        tzinfo=timezone(-offset if clock["sign"] == "-" else offset) if has_offset else None,
    )
