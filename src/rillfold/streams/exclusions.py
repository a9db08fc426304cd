"""What has been taken out of a stream for good: unloaded files, and erased values.

The same rule strikes events on their way into the log, as they are folded, and where they lie. So
it does not matter which of these came first. It knows an erased value only by its hash.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from typing import Self

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from rillfold.logs.contract import Fetched, Record
from rillfold.streams import sources, values
from rillfold.streams.events import Events
from rillfold.streams.records import Batch

_WORD = re.compile(r"[\w.@+-]+")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')


class Exclusions(Struct, frozen=True, dict=True, omit_defaults=True):
    """It only grows."""

    salt: bytes = b""
    loads: frozenset[str] = frozenset()
    """The tags of the loads whose batches do not count."""
    erased: dict[str, frozenset[bytes]] = {}
    """For each field, the hashes of its erased values."""

    def __bool__(self) -> bool:
        return bool(self.loads or self.erased)

    def hash(self, text: str) -> bytes:
        return blake2b(text.encode(), digest_size=16, salt=self.salt).digest()

    def widened(self, loads: Iterable[str], erased: Mapping[str, Iterable[bytes]]) -> Self:
        fields = {
            field: self.erased.get(field, frozenset()).union(erased.get(field, ()))
            for field in sorted({*self.erased, *erased})
        }
        return replace(self, loads=self.loads.union(loads), erased=fields)

    def strike(self, batch: Batch) -> Batch | None:
        """What may be kept of a batch: itself, a copy with some events blank, or nothing."""
        if batch.load in self.loads:
            return None
        if not self.erased:
            return batch
        events = Events(batch.lines(), batch.count, self._fields)
        return batch.without(found) if (found := self.matches(events)) else batch

    def strike_record(self, record: Record, *, foreign: bool) -> Record | None:
        if foreign:
            return None if self._is_in(record) else record
        kept = self.strike(batch := Batch.decode(record.payload))
        if kept is None:
            return None
        return record if kept is batch else record._replace(payload=kept.encode())

    def strike_all(self, fetched: Fetched, *, foreign: bool) -> Fetched:
        if not self:
            return fetched
        kept = (self.strike_record(record, foreign=foreign) for record in fetched.records)
        return fetched._replace(records=list(filter(None, kept)))

    def matches(self, events: Events) -> set[int]:
        """The indexes of the events that have an erased value."""
        found: set[int] = set()
        for field, hashes in self.erased.items():
            texts, _ = values.texts(events.column(field))
            if erased := {text for text in set(texts) if text and self.hash(text) in hashes}:
                found.update(index for index, text in enumerate(texts) if text in erased)
        return found

    def _is_in(self, record: Record) -> bool:
        """A user's record that is no event has no fields, so any word or quoted text counts."""
        if sources.fault(record.payload) is None:
            return bool(self.matches(Events(sources.as_batch(record).body, 1, self._fields)))
        pieces = set(map(self.hash, _pieces(record.payload.decode(errors="replace"))))
        return any(not pieces.isdisjoint(hashes) for hashes in self.erased.values())

    @cached_property
    def _fields(self) -> frozenset[str]:
        return frozenset(self.erased)


def _pieces(text: str) -> set[str]:
    words = _WORD.findall(text)
    pieces = {*text.split('"'), *words, *(word.strip(".") for word in words)}
    for quoted in _QUOTED.findall(text):
        with suppress(DecodeError):
            pieces.add(json.decode(quoted, type=str))
    return pieces
