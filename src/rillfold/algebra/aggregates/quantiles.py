"""Quantiles by DDSketch: a histogram whose bins widen geometrically, so errors are relative.

A number's magnitude has the index ceil(log(magnitude) / log(1.0099 / 0.9901)). Its bin is
65,536 for zero, and otherwise 65,536 plus or minus (index + 40,000), by its sign. So bins are in
the order of their numbers, and every float has one. Bins are never collapsed, which makes merging
exact: a sketch has about 116 of them for each power of ten that its numbers cover.

A sketch is its stored form, in little-endian 8-byte words: the minimum and the maximum as float64,
then, ascending, a uint64 for each occupied bin, with the bin in 17 bits above a count in 47.
The empty sketch has no bytes.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates.base import Aggregate, Result, Samples, cut, run_starts

PER_MILLE = {"p50": 500, "p75": 750, "p90": 900, "p95": 950, "p99": 990, "p999": 999}

_ERROR = 0.0099  # just inside 1%, so that rounding at a bin's edge cannot break the promise
_LOG_GROWTH = math.log((1 + _ERROR) / (1 - _ERROR))
_ZERO_BIN = 1 << 16
_INDEX_OFFSET = 40_000  # the smallest float has the index -37,596
_BIN_BITS, _COUNT_BITS = 17, 47
_WORD, _FLOAT = np.dtype("<u8"), np.dtype("<f8")
_EXTREMES = struct.Struct("<dd")


class Quantiles(Aggregate[bytes]):
    """Six quantiles, each within 1% of the sample that has its rank (the nearest-rank rule)."""

    reads = "number"

    def empty(self) -> bytes:
        return b""

    def lift(self, value: int | float, time_us: int, weight: int | float) -> bytes:
        return self.fold([None], np.zeros(1, dtype=np.intp), np.array([float(value) + 0.0]))[0]

    def merge(self, left: bytes, right: bytes) -> bytes:
        return self.merge_all([left, right])

    def merge_all(self, states: Sequence[bytes]) -> bytes:
        sketches = [state for state in states if state]
        if len(sketches) < 2:
            return b"".join(sketches)
        lows, highs, _, bins, counts = _unpack(sketches)
        return _pack(lows.min(keepdims=True), highs.max(keepdims=True), *_tally(bins, counts))[0]

    def result(self, state: bytes) -> Result:
        if not state:
            return Result(None)
        low, high = np.frombuffer(state, _FLOAT, 2).tolist()
        bins, counts = _bins_and_counts(np.frombuffer(state, _WORD, offset=16))
        reached = counts.cumsum()
        size = int(reached[-1])
        ranks = [-(-size * share // 1000) for share in PER_MILLE.values()]
        values = [
            low if rank == 1 else high if rank == size else min(max(_middle(found), low), high)
            for rank, found in zip(ranks, bins[reached.searchsorted(ranks)].tolist(), strict=True)
        ]
        return Result(dict(zip(PER_MILLE, values, strict=True)))

    def encode(self, state: bytes) -> bytes:
        return state

    def decode(self, data: bytes) -> bytes:
        if len(data) % 8 or 0 < len(data) < 24:
            raise self.unreadable(f"it has {len(data)} bytes")
        low, high = _EXTREMES.unpack_from(data) if data else (0, 0)
        if not -math.inf < low <= high < math.inf:
            raise self.unreadable("its minimum and maximum are not numbers in order")
        return data

    def prepare(self, samples: Samples) -> NDArray[np.float64]:
        return np.asarray(samples.values, dtype=np.float64) + 0.0  # turns -0.0 into 0.0

    def fold(
        self, stored: Sequence[bytes | None], groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> list[bytes]:
        if not stored:
            return []
        lows, highs = np.full(len(stored), np.inf), np.full(len(stored), -np.inf)
        np.minimum.at(lows, groups, prepared)
        np.maximum.at(highs, groups, prepared)
        keys = np.left_shift(groups, _BIN_BITS, dtype=np.int64) | _bins(prepared)
        keys.sort()
        starts = np.flatnonzero(run_starts(keys))
        keys, counts = keys[starts], np.append(starts[1:], len(keys)) - starts
        if sketches := [self.decode(old) for old in stored if old]:
            owners = np.array([group for group, old in enumerate(stored) if old])
            old_lows, old_highs, sizes, bins, old_counts = _unpack(sketches)
            np.minimum.at(lows, owners, old_lows)
            np.maximum.at(highs, owners, old_highs)
            old_keys = owners.repeat(sizes) << _BIN_BITS | bins
            keys, counts = _tally(np.append(keys, old_keys), np.append(counts, old_counts))
        return _pack(lows, highs, keys, counts)


def _bins(numbers: NDArray[np.float64]) -> NDArray[np.int64]:
    steps = np.abs(numbers)
    np.log(steps, out=steps, where=steps > 0)
    steps /= _LOG_GROWTH
    np.ceil(steps, out=steps)
    steps += _INDEX_OFFSET
    steps *= np.sign(numbers)
    steps += _ZERO_BIN
    return steps.astype(np.int64)


def _middle(found: int) -> float:
    """The number that is within the error of both ends of a bin."""
    if found == _ZERO_BIN:
        return 0.0
    index = abs(found - _ZERO_BIN) - _INDEX_OFFSET
    return math.copysign(math.exp(index * _LOG_GROWTH) * (1 - _ERROR), found - _ZERO_BIN)


def _bins_and_counts(words: NDArray[np.uint64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return (words >> _COUNT_BITS).astype(np.int64), (words % (1 << _COUNT_BITS)).astype(np.int64)


def _tally(keys: NDArray[Any], counts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct keys in order, each with the sum of its counts."""
    order = keys.argsort(kind="stable")  # quick on runs that are sorted already
    keys = keys[order]
    starts = np.flatnonzero(run_starts(keys))
    return keys[starts], np.add.reduceat(counts[order], starts)


def _layout(sizes: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For sketches of so many bins, laid end to end: where each starts, and the words of bins."""
    ends = (sizes + 2).cumsum()
    heads = ends - sizes - 2
    is_bin = np.ones(ends[-1], dtype=bool)
    is_bin[heads] = is_bin[heads + 1] = False
    return heads, is_bin


def _unpack(sketches: Sequence[bytes]) -> tuple[NDArray[Any], ...]:
    """Each sketch's minimum, maximum and number of bins, then all their bins and counts."""
    words = np.frombuffer(b"".join(sketches), _WORD)
    sizes = np.fromiter(map(len, sketches), np.intp, len(sketches)) // 8 - 2
    heads, is_bin = _layout(sizes)
    floats = words.view(_FLOAT)
    return floats[heads], floats[heads + 1], sizes, *_bins_and_counts(words[is_bin])


def _pack(
    lows: NDArray[Any], highs: NDArray[Any], keys: NDArray[Any], counts: NDArray[Any]
) -> list[bytes]:
    """Sketches from ascending keys, each of which holds a sketch's number above a bin."""
    sizes = np.bincount(keys >> _BIN_BITS, minlength=len(lows))
    heads, is_bin = _layout(sizes)
    words = np.empty(len(is_bin), dtype=_WORD)
    words[is_bin] = keys.astype(np.uint64) << _COUNT_BITS | counts.astype(np.uint64)
    floats = words.view(_FLOAT)
    floats[heads], floats[heads + 1] = lows, highs
    return cut(words, heads + sizes + 2)
