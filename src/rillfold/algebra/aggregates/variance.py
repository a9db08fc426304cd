"""Sample variance, by Chan's merge of central moments, which stays accurate far from zero.

Stored little-endian: uint64 count, float64 mean, float64 sum of squared distances from the mean.
"""

import math
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates.base import MOST_SAMPLES, Result
from rillfold.algebra.aggregates.numeric import Number, Numeric

type Moments = tuple[int, float, float]

_LAYOUT = struct.Struct("<Qdd")


class Variance(Numeric[Moments]):
    """The sample variance, or None below two samples."""

    def empty(self) -> Moments:
        return 0, 0.0, 0.0

    def lift(self, value: Number, time_us: int, weight: Number) -> Moments:
        return 1, float(value), 0.0

    def merge(self, left: Moments, right: Moments) -> Moments:
        # Stepping from the larger side rounds less, and makes the merge commute exactly.
        larger, smaller = max(left, right), min(left, right)
        if not smaller[0]:
            return larger
        count = larger[0] + smaller[0]
        gap = smaller[1] - larger[1]
        step = gap * (smaller[0] / count)
        return count, larger[1] + step, larger[2] + smaller[2] + gap * step * larger[0]

    def result(self, state: Moments) -> Result:
        count, _, squares = state
        return Result(squares / (count - 1) if count > 1 else None)

    def encode(self, state: Moments) -> bytes:
        return _LAYOUT.pack(*state)

    def decode(self, data: bytes) -> Moments:
        if len(data) != _LAYOUT.size:
            raise self.unreadable(f"it has {len(data)} bytes")
        count, mean, squares = _LAYOUT.unpack(data)
        if count > MOST_SAMPLES or not (math.isfinite(mean) and squares >= 0):
            raise self.unreadable("it is not a variance")
        return count, mean, squares

    def summarize_column(
        self, count: int, groups: NDArray[np.intp], column: NDArray[Any]
    ) -> Iterable[Moments]:
        # Measuring from one of the group's own values keeps sums small, and a constant's exactly 0.
        origins = np.full(count, np.inf)
        column = column.astype(np.float64, copy=False)
        np.minimum.at(origins, groups, column)
        offsets = column - origins[groups]
        counts = np.bincount(groups, minlength=count)
        means = np.bincount(groups, offsets, minlength=count) / counts
        offsets -= means[groups]
        squares = np.bincount(groups, offsets * offsets, minlength=count)
        return zip(counts.tolist(), (origins + means).tolist(), squares.tolist(), strict=True)
