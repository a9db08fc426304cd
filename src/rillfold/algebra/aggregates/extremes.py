"""Aggregates that keep one sample: min, max, first and last.

Stored forms:

    min, max      the number as JSON
    first, last   big-endian uint64 of the time in microseconds plus 2**63, then the value as JSON
                  with sorted keys. States so compare as bytes, and equal times fall to the JSON.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates.base import Aggregate, Result, Samples, objects, plain, to_json
from rillfold.algebra.aggregates.numeric import Number, Numeric, canonical

_TIME_OFFSET = 2**63


class _Extreme(Numeric[Number | None]):
    _greatest: ClassVar[bool]

    def empty(self) -> Number | None:
        return None

    def lift(self, value: Number, time_us: int, weight: Number) -> Number | None:
        return canonical(value)

    def merge(self, left: Number | None, right: Number | None) -> Number | None:
        if left is None or right is None:
            return right if left is None else left
        if left == right:
            return left if isinstance(left, int) else right
        return left if (left > right) == self._greatest else right

    def result(self, state: Number | None) -> Result:
        return Result(state)

    def summarize_column(
        self, count: int, groups: NDArray[np.intp], column: NDArray[Any]
    ) -> Iterable[Number | None]:
        best = np.empty(count, dtype=column.dtype)
        best[groups] = column  # any one of a group's values will do to start from
        (np.maximum if self._greatest else np.minimum).at(best, groups, column)
        return map(canonical, best.tolist())


class Min(_Extreme):
    """The least number."""

    _greatest = False


class Max(_Extreme):
    """The greatest number."""

    _greatest = True


class _ByTime(Aggregate[bytes]):
    reads = "value"
    _latest: ClassVar[bool]

    def empty(self) -> bytes:
        return b""

    def lift(self, value: Any, time_us: int, weight: Number) -> bytes:
        return (time_us + _TIME_OFFSET).to_bytes(8, "big") + to_json(value)

    def merge(self, left: bytes, right: bytes) -> bytes:
        if not left or not right:
            return left or right
        return left if (left > right) == self._latest else right

    def result(self, state: bytes) -> Result:
        try:
            return Result(msgspec.json.decode(state[8:]) if state else None)
        except msgspec.DecodeError as error:
            raise self.unreadable(str(error)) from error

    def encode(self, state: bytes) -> bytes:
        return state

    def decode(self, data: bytes) -> bytes:
        return data

    def prepare(self, samples: Samples) -> NDArray[np.object_]:
        times = samples.times_us.view(np.uint64) + np.uint64(_TIME_OFFSET)  # wraps, as it should
        prefixes = times.astype(">u8").view("V8").tolist()
        return objects(
            map(bytes.__add__, prefixes, map(to_json, plain(samples.values)), strict=False)
        )

    def summarize(
        self, count: int, groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> Iterable[bytes]:
        best = np.empty(count, dtype=object)
        best[groups] = prepared
        (np.maximum if self._latest else np.minimum).at(best, groups, prepared)
        return best


class First(_ByTime):
    """The value of the earliest event."""

    _latest = False


class Last(_ByTime):
    """The value of the latest event."""

    _latest = True
