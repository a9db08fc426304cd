"""The view that turns events into the points of a time series."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rillfold.series import layout, points
from rillfold.series.layout import Table
from rillfold.streams.definition import Reading, SeriesRule
from rillfold.streams.events import Events
from rillfold.streams.fields import Field, Mask, Template, Where
from rillfold.streams.views import OBJECT_BYTES, Choice, Destination, Extract, View, documents

type Taken = tuple[str, int, str | None, bytes]
"""(key, time, id if the rule gives one, JSON data)."""

INDEX_BITS = 20
"""Enough to number the events of one log record."""


class SeriesView(View[list[Taken]]):
    def __init__(self, view_id: bytes, reading: Reading, rule: SeriesRule) -> None:
        self.id, self.reading = view_id, reading
        self._span_us = layout.span_us(rule.span)
        self._key = Template(rule.key)
        self._point = None if rule.id is None else Template(rule.id)
        self._data = None if rule.data is None else [Field(name, "value") for name in rule.data]
        self._where = Where(rule.where)
        self.needed = self._key.fields
        self.fields = [*self.needed, *self._where.fields, *(self._data or [])]
        self.fields += self._point.fields if self._point else []

    def table(self, keep_us: int | None) -> Table:
        return Table(self.id, self._span_us, keep_us)

    def extract(
        self, events: Events, times_us: NDArray[np.int64], sound: Mask
    ) -> Extract[list[Taken]]:
        choice = Choice(sound & self._where.select(events))
        keys = choice.require(self._key.read(events, required=False))
        ids = self._point and choice.require(self._point.read(events, required=True))
        data = choice.pick(choice.require(documents(events, self._data, "a point's data")))
        taken = zip(
            choice.pick(keys),
            times_us[choice.indexes()].tolist(),
            choice.pick(ids) if ids else [None] * len(data),
            data,
            strict=True,
        )
        size = sum(map(len, data)) + 3 * OBJECT_BYTES * len(data)
        return Extract(choice.mask, list(taken), choice.problems, size)

    def join(self, parts: Sequence[list[Taken]], kept: Mask) -> list[Taken]:
        taken = (point for part in parts for point in part)
        return [point for point, keep in zip(taken, kept.tolist(), strict=True) if keep]

    async def fold(self, to: Destination, content: list[Taken], offsets: NDArray[np.int64]) -> None:
        # Retention is no part of a view: readers hide what has expired, and a sweep frees it.
        await points.append(to.engine, self.table(None), _placed(to.source, content, offsets))


def _placed(
    source: bytes, content: Sequence[Taken], offsets: NDArray[np.int64]
) -> Iterator[points.NewPoint]:
    """An event's place in the log is the same in every fold, so it can name and rank its point."""
    counts: Counter[int] = Counter()
    log = source.hex()
    for (key, time_us, point_id, data), offset in zip(content, offsets.tolist(), strict=True):
        index = counts[offset] = counts[offset] + 1
        point_id = point_id or f"{log}-{offset:012x}-{index:05x}"
        yield key.encode(), time_us, point_id.encode(), offset << INDEX_BITS | index, data
