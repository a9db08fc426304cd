"""Turning Python arguments into the fields of a request."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any, TypeAlias, TypeVar

from rillfold import checks
from rillfold.errors import Invalid
from rillfold.operations.declaration import Message, WireTime
from rillfold.times import Time, now_us, spell

Entry = TypeVar("Entry", bound=Message)
Entries: TypeAlias = Iterable[Mapping[str, Any] | Sequence[Any]]
"""For a bulk call: dicts of the single call's arguments, or tuples of them in order."""


def wire_time(time: Time | None) -> WireTime | None:
    return time.isoformat() if isinstance(time, date) else time


def stamp(time: Time | None) -> WireTime:
    """A write's time is fixed here, before its first attempt."""
    return spell(now_us()) if (given := wire_time(time)) is None else given


def names(given: Iterable[str]) -> list[str]:
    """One name by itself is not a list of its letters."""
    return [given] if isinstance(given, str) else list(given)


def entries(kind: type[Entry], given: Entries) -> list[Entry]:
    def build(entry: Any) -> Entry:
        try:
            if isinstance(entry, str):
                raise TypeError("it is a string")
            return kind(**entry) if isinstance(entry, Mapping) else kind(*entry)
        except TypeError as error:
            fields = ", ".join(kind.__struct_fields__)
            raise Invalid(f"Expected a dict or tuple of {fields}: {error}.") from None

    return checks.each(list(given), build)
