"""Count, sum and mean, all exact.

Every float is an integer over a power of two, so a sum is kept as one such fraction and rounded
only when it is read. It equals `math.fsum`, in whatever order events arrive.

Stored forms, little-endian:

    count   the count in decimal digits
    sum     uint16 shift, then the units as a signed integer that fills the rest
    mean    uint64 count, then a sum
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates.base import MOST_SAMPLES, Aggregate, Result, Samples
from rillfold.algebra.aggregates.numeric import FLOAT_EXACT, Number, Numeric, canonical

type Fixed = tuple[int, int]
"""(units, shift), for units / 2**shift. The shift is 0 exactly when only integers were added."""

_LEAST_EXPONENT = -1074  # every float is a multiple of 2**-1074
_MOST_BITS = 960  # far past any real sum, and 2**64 of these still add up to a float


class Count(Aggregate[int]):
    """The number of events."""

    reads = "nothing"

    def empty(self) -> int:
        return 0

    def lift(self, value: None, time_us: int, weight: Number) -> int:
        return 1

    def merge(self, left: int, right: int) -> int:
        return left + right

    def result(self, state: int) -> Result:
        return Result(state)

    def prepare(self, samples: Samples) -> NDArray[np.uint8]:
        return np.zeros(len(samples.times_us), dtype=np.uint8)

    def summarize(self, count: int, groups: NDArray[np.intp], prepared: NDArray[Any]) -> list[int]:
        counts: list[int] = np.bincount(groups, minlength=count).tolist()
        return counts


class Sum(Numeric[Fixed]):
    """The sum: an int if every number was whole, and otherwise the nearest float."""

    def empty(self) -> Fixed:
        return 0, 0

    def lift(self, value: Number, time_us: int, weight: Number) -> Fixed:
        value = canonical(value)
        if isinstance(value, int):
            return value, 0
        numerator, denominator = value.as_integer_ratio()
        return _reduced(numerator * 2, denominator.bit_length())

    def merge(self, left: Fixed, right: Fixed) -> Fixed:
        shift = max(left[1], right[1])
        units = (left[0] << shift - left[1]) + (right[0] << shift - right[1])
        return _reduced(units, shift) if shift else (units, 0)

    def result(self, state: Fixed) -> Result:
        units, shift = state
        return Result(units / (1 << shift) if shift else units)

    def encode(self, state: Fixed) -> bytes:
        units, shift = state
        return (units << 16 | shift).to_bytes(units.bit_length() // 8 + 3, "little", signed=True)

    def decode(self, data: bytes) -> Fixed:
        packed = int.from_bytes(data, "little", signed=True)
        units, shift = packed >> 16, packed & 0xFFFF
        if len(data) < 3 or shift > -_LEAST_EXPONENT or units.bit_length() - shift > _MOST_BITS:
            raise self.unreadable("it is not a sum")
        return units, shift

    def summarize_column(
        self, count: int, groups: NDArray[np.intp], column: NDArray[Any]
    ) -> Iterable[Fixed]:
        if column.dtype != np.float64:
            return ((units, 0) for units in _integer_sums(count, groups, column))
        is_float = (column != np.trunc(column)) | (np.abs(column) > FLOAT_EXACT)
        floats = np.bincount(groups[is_float], minlength=count).tolist()
        sums, shift = _float_sums(count, groups, column)
        return (
            _reduced(units, shift) if any_float else (units >> shift, 0)
            for units, any_float in zip(sums, floats, strict=True)
        )


def _reduced(units: int, shift: int) -> Fixed:
    """A sum that involved a float, in lowest terms, so that equal sums have equal bytes."""
    spare = min((units & -units).bit_length(), shift) - 1 if units else shift - 1
    return units >> spare, shift - spare


def _integer_sums(count: int, groups: NDArray[np.intp], column: NDArray[np.int64]) -> list[int]:
    """Adds the upper and lower halves apart, because whole int64 values could overflow."""
    upper, lower = np.zeros((2, count), dtype=np.int64)
    np.add.at(upper, groups, column >> 32)
    np.add.at(lower, groups, column & 0xFFFF_FFFF)
    return [(high << 32) + low for high, low in zip(upper.tolist(), lower.tolist(), strict=True)]


def _float_sums(
    count: int, groups: NDArray[np.intp], column: NDArray[np.float64]
) -> tuple[list[int], int]:
    """Each group's exact sum in units of 2**-shift, and that shift, which is at least 1.

    Each pass takes off every number a slice of bits so narrow that adding the slices cannot round.
    Ordinary data needs two or three passes.
    """
    width = 52 - len(column).bit_length()
    rest = column.copy()
    passes = []
    while peak := max(rest.max(), -rest.min()):
        exponent = max(math.frexp(peak)[1] - width, _LEAST_EXPONENT)
        anchor = math.ldexp(1.5, exponent + 52)
        bits = rest + anchor  # rounds to a multiple of 2**exponent
        bits -= anchor
        rest -= bits
        totals = np.ldexp(np.bincount(groups, bits, minlength=count), -exponent)
        passes.append((exponent, totals.astype(np.int64)))
    shift = max([1, *(-exponent for exponent, _ in passes)])
    sums = np.zeros(count, dtype=object)
    for exponent, units in passes:
        sums += units.astype(object) << exponent + shift
    return sums.tolist(), shift


_SUM = Sum()


class Mean(Numeric[tuple[int, Fixed]]):
    """The float nearest to the true mean."""

    def empty(self) -> tuple[int, Fixed]:
        return 0, _SUM.empty()

    def lift(self, value: Number, time_us: int, weight: Number) -> tuple[int, Fixed]:
        return 1, _SUM.lift(value, time_us, weight)

    def merge(self, left: tuple[int, Fixed], right: tuple[int, Fixed]) -> tuple[int, Fixed]:
        return left[0] + right[0], _SUM.merge(left[1], right[1])

    def result(self, state: tuple[int, Fixed]) -> Result:
        count, (units, shift) = state
        return Result(units / (count << shift) if count else None)

    def encode(self, state: tuple[int, Fixed]) -> bytes:
        return state[0].to_bytes(8, "little") + _SUM.encode(state[1])

    def decode(self, data: bytes) -> tuple[int, Fixed]:
        if (count := int.from_bytes(data[:8], "little")) > MOST_SAMPLES:
            raise self.unreadable("it is not a mean")
        return count, _SUM.decode(data[8:])

    def summarize_column(
        self, count: int, groups: NDArray[np.intp], column: NDArray[Any]
    ) -> Iterable[tuple[int, Fixed]]:
        counts = np.bincount(groups, minlength=count).tolist()
        return zip(counts, _SUM.summarize_column(count, groups, column), strict=True)
