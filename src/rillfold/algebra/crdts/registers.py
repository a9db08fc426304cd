"""Registers of any JSON, and flags."""

import time
from itertools import chain
from typing import Any

import msgspec

from rillfold import checks, limits
from rillfold.algebra.crdts.base import Clearable, in_range
from rillfold.algebra.crdts.state import Mark, Tally
from rillfold.errors import Invalid


class LWWRegister(Clearable[Any]):
    """One value, or None. The latest write wins, and of two at one time the greater JSON."""

    type_name = "register"

    @property
    def value(self) -> Any:
        mark = self._state.marks.get((self._path, ""))
        return None if mark is None or mark.deleted else msgspec.json.decode(mark.text)

    def set(self, value: Any, time_us: int | None = None) -> None:
        """Writes at `time_us` or now, but always after what this copy holds: clocks differ."""
        if time_us is None:
            time_us = time.time_ns() // 1000
        elif type(time_us) is not int:
            raise Invalid(f"time_us is a whole number, unlike {time_us!r:.60}.")
        held = self._state.marks.get((self._path, ""), Mark(-1))
        self._mark({"": Mark(in_range(max(time_us, held.stamp + 1)), False, _as_text(value))})

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return isinstance(entry, Mark) and not name and (entry.deleted or _is_json(entry.text))


class MVRegister(Clearable[list[Any]]):
    """A write replaces the values that it has seen. Concurrent writes are all kept."""

    type_name = "mv-register"

    @property
    def value(self) -> list[Any]:
        return [msgspec.json.decode(text) for text in sorted(self._state.tagged(self._path))]

    def set(self, value: Any) -> None:
        self._retag(chain(*self._state.tagged(self._path).values()), [_as_text(value)])

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return entry is None and _is_json(name)


class Flag(Clearable[bool]):
    """Off at first. Of an enable and a concurrent disable, the enable wins."""

    type_name = "flag"

    @property
    def value(self) -> bool:
        return bool(self._state.tagged(self._path))

    def __bool__(self) -> bool:
        return self.value

    def enable(self) -> None:
        self._retag(self._state.tagged(self._path).get("", ()), [""])

    def disable(self) -> None:
        self.clear()

    @classmethod
    def allows(cls, name: str, entry: Tally | Mark | None) -> bool:
        return entry is None and not name


def _as_text(value: Any) -> str:
    text = checks.as_json(value, "A register's value", limits.REGISTER_BYTES).decode()
    if not _is_json(text):
        raise Invalid("A register's value holds a number that JSON readers cannot take.")
    return text


def _is_json(text: str) -> bool:
    if len(document := text.encode()) > limits.REGISTER_BYTES:
        return False
    try:
        msgspec.json.decode(document)
    except ValueError, RecursionError:
        return False
    return not checks.too_deep(document)
