"""Turning Python arguments into the fields of a request."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import msgspec

from rillfold import checks
from rillfold.errors import Invalid
from rillfold.operations.declaration import Message, WireTime
from rillfold.times import Time, now_us, spell

type Entries = Iterable[Mapping[str, Any] | Sequence[Any]]
"""For a bulk call: dicts of the single call's arguments, or tuples of them in order."""


def wire_time(time: Time | None) -> WireTime | None:
    if isinstance(time, date):
        return time.isoformat()
    return time if time is None or type(time) in (str, int, float) else _plain_time(time)


def _plain_time(time: object) -> WireTime:
    """Such as numpy's numbers. A folder then reads the very thing that a server would be sent."""
    plain: WireTime = msgspec.json.decode(checks.encode(time, "A time"))
    return plain


def stamp(time: Time | None) -> WireTime:
    """A write's time is fixed here, before its first attempt."""
    return spell(now_us()) if (given := wire_time(time)) is None else given


def names(given: Iterable[str]) -> list[str]:
    """One name by itself is not a list of its letters."""
    return [given] if isinstance(given, str) else listed(given, "names")


def listed[Element](given: Iterable[Element], what: str) -> list[Element]:
    if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
        raise Invalid(f"Expected a list of {what}, even for one, not {given!r:.60}.")
    return list(given)


def entries[Entry: Message](kind: type[Entry], given: Entries) -> list[Entry]:
    fields = kind.__struct_fields__

    def build(entry: Any) -> Entry:
        try:
            if isinstance(entry, str):
                raise TypeError("it is a string")
            if isinstance(entry, Mapping):
                return kind(**entry)
            if len(entry) > len(fields):
                raise TypeError(f"it has {len(entry)} parts")
            return kind(**dict(zip(fields, entry, strict=False)))
        except TypeError as error:
            raise Invalid(f"Expected a dict or tuple of {', '.join(fields)}: {error}.") from None

    return checks.each(listed(given, "dicts or tuples"), build)
