"""Reading events for a set of views.

The same reading checks events on their way in, where any problem refuses them, and prepares them
for a fold, where a problem can only come from a view that was defined later.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from rillfold.errors import Invalid
from rillfold.streams.definition import Reading
from rillfold.streams.events import Events
from rillfold.streams.fields import Field, Template
from rillfold.streams.files import Expected
from rillfold.streams.spellings import check_time_format, parse_times
from rillfold.streams.values import Problems
from rillfold.streams.views import OBJECT_BYTES, Extract, Extractor
from rillfold.times import zone


class Digest(NamedTuple):
    """All that some views need from a run of events."""

    ids: list[bytes | None] | None
    """A hash of each event's id, if the stream has ids."""
    unreadable: Problems
    """Events that no view can take."""
    extracts: dict[bytes, Extract[Any]]
    """By view id."""

    @property
    def problems(self) -> Problems:
        problems: Problems = {}
        for extract in self.extracts.values():
            problems = extract.problems | problems
        return problems | self.unreadable

    @property
    def size(self) -> int:
        ids = OBJECT_BYTES * len(self.ids or ())
        return ids + sum(extract.size for extract in self.extracts.values())


class Digester:
    """Reads events for views that share one `Reading`."""

    def __init__(self, reading: Reading, views: Sequence[Extractor[Any]]) -> None:
        if reading.time_format is not None:
            check_time_format(reading.time_format)
            if reading.time is None:
                raise Invalid("`time_format` needs `time`, the field that it applies to.")
        self._reading, self._zone, self._views = reading, zone(reading.timezone), views
        self._id = None if reading.id is None else Template(reading.id)
        if self._id and not self._id.fields:
            raise Invalid(f"`id` is a template: write '{{{reading.id}}}' for that field.")
        self.fields = [field for view in views for field in view.fields]
        self.fields += self._id.fields if self._id else []
        self.fields += [] if reading.time is None else [Field(reading.time, "value")]
        self.needed = [field for view in views for field in view.needed]
        self.expected = Expected(
            _names(self.fields),
            _names([field for field in self.fields if field.kind == "number"]),
            reading.time,
            reading.time_format,
        )

    def parse(self, lines: bytes, count: int) -> Events:
        return Events(lines, count, self.expected.fields)

    def digest(self, events: Events, arrivals_us: NDArray[np.int64]) -> Digest:
        unreadable: Problems = {}
        ids, times_us = None, arrivals_us
        if self._id:
            texts, problems = self._id.read(events, required=True)
            unreadable |= problems
            ids = [xxh3_128_digest(text.encode()) if text else None for text in texts]
        if (field := self._reading.time) is not None:
            column = events.column(field)
            times_us, reasons = parse_times(column, self._zone, self._reading.time_format)
            unreadable |= {
                index: f", field {field!r}{_joint(why)}{why}" for index, why in reasons.items()
            }
        unreadable |= events.problems
        sound = np.ones(events.count, bool)
        sound[list(unreadable)] = False
        extracts = {view.id: view.extract(events, times_us, sound) for view in self._views}
        return Digest(ids, unreadable, extracts)


def _names(fields: Sequence[Field]) -> frozenset[str]:
    return frozenset(name for field in fields for name in (field.name, *field.operands))


def _joint(reason: str) -> str:
    """A reason begins with the bad value, unless there is none."""
    return " " if reason.startswith("is ") else ": "
