"""Sorting observations into cells, with no Python work for each observation."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from operator import add, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rillfold.stats import layout
from rillfold.stats.calendar import USUAL_US
from rillfold.stats.layout import Stat
from rillfold.stats.types import Grain, Tag

type Indexes = NDArray[np.intp]


class Tags(NamedTuple):
    """A column of tags, as indexes into its distinct values."""

    codes: NDArray[np.unsignedinteger[Any]]
    values: Sequence[Tag]

    @classmethod
    def of(cls, column: Sequence[Tag]) -> Self:
        numbers: dict[Tag, int] = defaultdict(count().__next__)
        found = itemgetter(*column)(numbers) if len(column) > 1 else [numbers[t] for t in column]
        codes = np.frombuffer(array("I", found), np.uintc)
        return cls(codes.astype(np.min_scalar_type(len(numbers))), list(numbers))

    @classmethod
    def join(cls, parts: Sequence[Tags]) -> Self:
        joined = cls.of([value for part in parts for value in part.values])
        ends = np.cumsum([len(part.values) for part in parts])
        renumberings = np.split(joined.codes, ends[:-1])
        codes = [new[part.codes] for new, part in zip(renumberings, parts, strict=True)]
        return cls(np.concatenate(codes), joined.values)


class Observations(NamedTuple):
    """What a stat takes from a run of events, as columns of equal length."""

    times_us: NDArray[np.int64]
    tags: Sequence[Tags]
    """A column for each field of the stat's `by`."""
    prepared: NDArray[Any]

    def take(self, chosen: NDArray[Any]) -> Observations:
        tags = [Tags(codes[chosen], values) for codes, values in self.tags]
        return Observations(self.times_us[chosen], tags, self.prepared[chosen])


class Grouping(NamedTuple):
    """The cells of one `by` subset and grain."""

    places: list[tuple[bytes, bytes]]
    """The (key, column) of each cell."""
    cell_of_class: Indexes
    """The index in `places` for each class of observations, or -1 if its bucket has expired."""


class Classes:
    """Observations that agree on every tag and bucket form a class, and go to the same cells.

    There are far fewer classes than observations, so each grouping is worked out on them.
    """

    def __init__(self, stat: Stat, observations: Observations, floors: Mapping[Grain, int]) -> None:
        self._stat, self._floors, self._tags = stat, floors, observations.tags
        segments, starts = _segments(stat, observations.times_us)
        columns = [(segments, len(starts)), *[(c, len(values)) for c, values in self._tags]]
        self.of_observation, examples = _combine(columns, len(segments))
        self._codes = [codes[examples] for codes, _ in self._tags]

        segment_of_class = segments[examples]
        self._buckets: dict[Grain | None, tuple[Indexes, list[int]]] = {
            None: (np.zeros(len(examples), np.intp), [0])
        }
        for grain in stat.grains:
            floored = [stat.calendar.floor(grain, start) for start in starts]
            numbers = dict(zip(dict.fromkeys(floored), count()))
            codes = np.array([numbers[bucket] for bucket in floored])
            self._buckets[grain] = codes[segment_of_class], list(numbers)

    def buckets(self, grain: Grain) -> list[int]:
        """The starts of the buckets that get anything."""
        codes, starts = self._buckets[grain]
        used = (starts[code] for code in np.flatnonzero(np.bincount(codes)).tolist())
        return [start for start in used if start >= self._floors.get(grain, start)]

    def groupings(self, source: bytes) -> Iterator[Grouping]:
        for subset in range(1 << len(self._tags)):
            fields = [field for field in range(len(self._tags)) if subset >> field & 1]
            columns = [(self._codes[field], len(self._tags[field].values)) for field in fields]
            combinations, examples = _combine(columns, len(self._buckets[None][0]))
            values = [
                [self._tags[field].values[code] for code in self._codes[field][examples].tolist()]
                for field in fields
            ]
            encoded = [*map(layout.encode_tags, zip(*values, strict=True) if fields else [()])]
            shards = [layout.shard_of(subset, tags) for tags in encoded]
            # In the order in which they are stored, a round of cells touches few rows and pages.
            stored = [*map(add, shards, encoded, strict=True)]
            order = sorted(range(len(stored)), key=stored.__getitem__)
            shards, names = [shards[n] for n in order], [encoded[n] + source for n in order]
            combinations = np.argsort(order)[combinations]
            for grain in self._buckets:
                yield self._grouping(subset, grain, combinations, shards, names)

    def _grouping(
        self,
        subset: int,
        grain: Grain | None,
        combinations: Indexes,
        shards: list[bytes],
        names: list[bytes],
    ) -> Grouping:
        buckets, starts = self._buckets[grain]
        cells, examples = _combine(
            [(buckets, len(starts)), (combinations, len(names))], len(buckets)
        )
        if grain is not None and grain in self._floors:
            kept = np.array(starts)[buckets[examples]] >= self._floors[grain]
            cells, examples = np.where(kept, kept.cumsum() - 1, -1)[cells], examples[kept]
        rows = [self._stat.row(subset, grain, start) for start in starts]
        pairs = zip(buckets[examples].tolist(), combinations[examples].tolist(), strict=True)
        return Grouping(
            [(rows[bucket] + shards[tags], names[tags]) for bucket, tags in pairs], cells
        )


def renumber(numbers: NDArray[Any], bound: int) -> tuple[Indexes, Indexes]:
    """Numbers under `bound`, renumbered from 0 in order, and an index at which each one occurs."""
    if bound > 4 * len(numbers) + 1024:
        _, examples, codes = np.unique(numbers, return_index=True, return_inverse=True)
        return codes, examples
    places = np.full(bound, -1)
    places[numbers] = np.arange(len(numbers))
    present = places >= 0
    return (present.cumsum() - 1)[numbers], places[present]


def _combine(columns: Sequence[tuple[NDArray[Any], int]], length: int) -> tuple[Indexes, Indexes]:
    """As `renumber`, for the combinations of several columns, each given with its bound."""
    numbers, bound = np.zeros(length, np.intp), 1
    for codes, size in columns:
        if bound * size >= 2**62:
            numbers, examples = renumber(numbers, bound)
            bound = len(examples)
        numbers *= size
        numbers += codes
        bound *= size
    return renumber(numbers, bound)


def _segments(stat: Stat, times_us: NDArray[np.int64]) -> tuple[Indexes, list[int]]:
    """Cuts time into pieces that no bucket's edge crosses: each time's piece, and their starts."""
    if not stat.grains:
        return np.zeros(len(times_us), np.intp), [0]
    width = USUAL_US["minute" if "minute" in stat.grains else "hour"]
    slots = times_us // width
    slots -= slots.min()
    codes, examples = renumber(slots, int(slots.max()) + 1)
    starts = (times_us[examples] // width * width).tolist()
    # In some time zones a day begins within an hour.
    midnights = (stat.calendar.floor("day", start + width - 1) for start in starts)
    within = [
        midnight for midnight, start in zip(midnights, starts, strict=True) if midnight > start
    ]
    if not within:
        return codes, starts
    starts = sorted(starts + within)
    return np.searchsorted(starts, times_us, side="right") - 1, starts
