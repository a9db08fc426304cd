"""The most frequent, or heaviest, values in bounded space: mergeable Space-Saving.

A summary tracks a limited number of values. For each it knows the weight that it saw, and how much
more it may have missed while the value was not tracked. Any other value has at most the weight
`floor`, which never passes the total weight divided by the capacity. Until a value is first
dropped, the floor is 0 and everything is exact.

Stored as the JSON array [floor, values, seen, missed]. The last three are parallel lists in the
order of the values, except that `missed` is empty while the floor is 0.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import add
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold import limits
from rillfold.algebra.aggregates.base import (
    Aggregate,
    Result,
    Samples,
    objects,
    plain,
    split,
    to_json,
)
from rillfold.algebra.aggregates.numeric import Number, canonical
from rillfold.errors import Invalid, TooLarge

MIN_CAPACITY = 8192
"""Enough to rank long-tailed data, such as page edits, whose leaders have 1 event in 2,000."""

_TRACKED_PER_REPORTED = 16

_from_json = msgspec.json.Decoder(tuple[Number, list[str], list[Number], list[Number]]).decode


class Summary(NamedTuple):
    floor: Number
    seen: dict[str, Number]
    missed: dict[str, Number]
    """Has the keys of `seen`, or none while the floor is 0."""


class Top(Aggregate[Summary]):
    """The `k` values of greatest weight, each with bounds on that weight."""

    reads = "text"
    options = frozenset({"k", "weight"})

    def __init__(self, k: int = 10, *, capacity: int | None = None) -> None:
        if type(k) is not int or k < 1:
            raise Invalid(f"`k` must be a whole number of at least 1, not {k!r}.")
        if k > limits.TOP_K:
            raise TooLarge(f"`k` is {k}, and the limit is {limits.TOP_K}.")
        self.k = k
        self.capacity = capacity or max(MIN_CAPACITY, k * _TRACKED_PER_REPORTED)

    def empty(self) -> Summary:
        return Summary(0, {}, {})

    def lift(self, value: str, time_us: int, weight: Number) -> Summary:
        return Summary(0, {value: canonical(weight)}, {})

    def merge(self, left: Summary, right: Summary) -> Summary:
        return self._trimmed(_combined([left, right]))

    def result(self, state: Summary) -> Result:
        _, seen, missed = state
        least = min(heapq.nlargest(self.k, seen.values()), default=0)
        leaders = [value for value, weight in seen.items() if weight >= least]
        leaders.sort(key=lambda value: (-seen[value], -missed.get(value, 0), value))
        return Result(
            [
                {"value": value, "low": seen[value], "high": seen[value] + missed.get(value, 0)}
                for value in leaders[: self.k]
            ]
        )

    def encode(self, state: Summary) -> bytes:
        floor, seen, missed = state
        values = sorted(seen)
        return to_json(
            (floor, values, [*map(seen.get, values)], [*map(missed.get, values)] if floor else [])
        )

    def decode(self, data: bytes) -> Summary:
        try:
            floor, values, seen, missed = _from_json(data)
            return Summary(
                floor,
                dict(zip(values, seen, strict=True)),
                dict(zip(values, missed, strict=True)) if floor else {},
            )
        except (msgspec.DecodeError, ValueError) as error:
            raise self.unreadable(str(error)) from error

    def prepare(self, samples: Samples) -> NDArray[np.object_]:
        """Each value, or each (value, weight)."""
        if samples.weights is None:
            return objects(plain(samples.values))
        weights = map(canonical, plain(samples.weights))
        return objects(zip(plain(samples.values), weights, strict=True))

    def fold(
        self, stored: Sequence[bytes | None], groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> list[bytes]:
        folded = []
        for old, samples in zip(stored, split(len(stored), groups, prepared), strict=True):
            # The new samples are counted in full, so that only the final trim loses anything.
            seen = Counter(samples) if isinstance(samples[0], str) else _weighed(samples)
            state = Summary(0, seen, {})  # type: ignore[arg-type]
            if old is not None:
                state = _combined([self.decode(old), state])
            folded.append(self.encode(self._trimmed(state)))
        return folded

    def total(self, stored: Sequence[bytes]) -> Result:
        # Nothing is stored, so nothing need be trimmed: exact buckets give an exact answer.
        return self.result(_combined(map(self.decode, stored)) if stored else self.empty())

    def _trimmed(self, state: Summary) -> Summary:
        """Keeps the values that may weigh the most. The best of the rest sets the floor."""
        floor, seen, missed = state
        if len(seen) <= self.capacity:
            return state
        values = list(seen)
        lows = list(seen.values())
        highs = (
            list(map(add, lows, map(missed.get, values, repeat(0)), strict=False))
            if floor
            else lows
        )
        floor = max(floor, sorted(highs)[-self.capacity - 1])
        kept = [value for value, high in zip(values, highs, strict=True) if high > floor]
        # Values level with the floor fill the room left, so that flat data still has an answer.
        level = [value for value, high in zip(values, highs, strict=True) if high == floor]
        level.sort(key=seen.__getitem__, reverse=True)
        kept += level[: self.capacity - len(kept)]
        return Summary(
            floor,
            {value: seen[value] for value in kept},
            {value: missed.get(value, 0) for value in kept} if floor else {},
        )


def _weighed(samples: Iterable[tuple[str, Number]]) -> dict[str, Number]:
    weights: dict[str, Number] = {}
    for value, weight in samples:
        weights[value] = weights.get(value, 0) + weight
    return weights


def _combined(summaries: Iterable[Summary]) -> Summary:
    """One or more summaries added up. Where one lacks a value, it may have missed its floor."""
    others = iter(summaries)
    first = next(others)
    seen, missed = dict(first.seen), dict(first.missed)
    # The others' floors are charged to every value at the end, and refunded here where known.
    charge: Number = 0
    for other in others:
        charge += other.floor
        for value, weight in other.seen.items():
            seen[value] = seen.get(value, 0) + weight
        if first.floor:
            missed.update({value: first.floor for value in other.seen if value not in missed})
        for value, weight in other.missed.items():
            missed[value] = missed.get(value, 0) + (weight - other.floor)
    if charge:
        missed = {value: missed.get(value, 0) + charge for value in seen}
    return Summary(first.floor + charge, seen, missed)
