"""Distinct values, counted in the sketches of `hll`, which describes their stored form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates import hll
from rillfold.algebra.aggregates.base import (
    FEW_SAMPLES,
    Aggregate,
    Result,
    Samples,
    cut,
    plain,
    run_starts,
)
from rillfold.algebra.aggregates.hll import COUPON, DENSE_FROM, REGISTERS

_SCATTER_STEP = 65_536  # samples scattered at a time, so that temporary arrays stay in the cache


class Unique(Aggregate[bytes]):
    """The number of distinct values: nearly always exact below 4,096, then within about 1%."""

    reads = "text"

    def empty(self) -> bytes:
        return b""

    def lift(self, value: str, time_us: int, weight: int | float) -> bytes:
        return hll.coupons_of([value]).tobytes()

    def merge(self, left: bytes, right: bytes) -> bytes:
        return hll.union([left, right])

    def merge_all(self, states: Sequence[bytes]) -> bytes:
        return hll.union(states)

    def result(self, state: bytes) -> Result:
        return hll.estimate(state)

    def encode(self, state: bytes) -> bytes:
        return state

    def decode(self, data: bytes) -> bytes:
        if len(data) % 4 or len(data) > REGISTERS:
            raise self.unreadable(f"it has {len(data)} bytes")
        return data

    def export(self, stored: Sequence[bytes]) -> bytes:
        """The union, as an Apache DataSketches HLL image."""
        return hll.to_datasketches(hll.union([*map(self.decode, stored)]))

    def prepare(self, samples: Samples) -> NDArray[np.uint32]:
        return hll.coupons_of(plain(samples.values))

    def fold(
        self, stored: Sequence[bytes | None], groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> list[bytes]:
        sketches = [self.decode(old) if old else b"" for old in stored]
        if len(prepared) > FEW_SAMPLES:
            return _fold_many(sketches, groups, prepared)
        for group, coupon in zip(groups.tolist(), prepared.tolist(), strict=True):
            sketches[group] = hll.add(sketches[group], coupon)
        return sketches


def _fold_many(
    sketches: list[bytes], groups: NDArray[np.intp], coupons: NDArray[np.uint32]
) -> list[bytes]:
    count = len(sketches)
    held = np.fromiter(map(len, sketches), np.intp, count) // 4
    dense = held == DENSE_FROM
    held[dense] = 0
    if held.any():  # stored coupons are just more samples
        sparse = b"".join([sketch for sketch in sketches if len(sketch) < REGISTERS])
        coupons = np.concatenate([coupons, np.frombuffer(sparse, COUPON)])
        groups = np.concatenate([groups, np.arange(count).repeat(held)])

    # Scattering is several times cheaper than sorting, so a group that may end up dense tries it
    # first. Enough occupied registers prove that it is, and only the others are sorted.
    large = np.flatnonzero(dense | (np.bincount(groups, minlength=count) >= DENSE_FROM)).tolist()
    registers = _registers(sketches, large, groups, coupons)
    for group, row in zip(large, registers, strict=True):
        dense[group] |= np.count_nonzero(row) >= DENSE_FROM

    folded = [b""] * count
    if not dense.all():
        if dense.any():
            rest = np.flatnonzero((~dense)[groups])
            groups, coupons = groups[rest], coupons[rest]
        folded = _distinct_coupons(count, groups, coupons)
    for group, row in zip(large, registers, strict=True):
        if dense[group] or len(folded[group]) >= REGISTERS:
            folded[group] = row.tobytes()
    return folded


def _registers(
    sketches: list[bytes], chosen: list[int], groups: NDArray[np.intp], coupons: NDArray[np.uint32]
) -> NDArray[np.uint8]:
    """A row of registers for each chosen group."""
    # The other groups share a spare last row, which costs less than filtering them out.
    rows = np.zeros((len(chosen) + 1, REGISTERS), dtype=np.uint8)
    if chosen:
        for row, group in enumerate(chosen):
            if len(sketches[group]) == REGISTERS:
                rows[row] = np.frombuffer(sketches[group], np.uint8)
        starts = np.full(len(sketches), len(chosen) * REGISTERS)
        starts[chosen] = np.arange(len(chosen)) * REGISTERS
        for at in range(0, len(coupons), _SCATTER_STEP):
            step = slice(at, at + _SCATTER_STEP)
            hll.scatter(rows.reshape(-1), coupons[step], starts[groups[step]])
    return rows[:-1]


def _distinct_coupons(
    count: int, groups: NDArray[np.intp], coupons: NDArray[np.uint32]
) -> list[bytes]:
    """Each group's distinct coupons in order, from one sort of (group, coupon) pairs."""
    pairs = np.left_shift(groups, 32, dtype=np.int64)
    pairs |= coupons
    pairs.sort()
    pairs = pairs[run_starts(pairs)]
    ends = pairs.searchsorted(np.arange(1, count + 1, dtype=np.int64) << 32)
    return cut(pairs.astype(COUPON), ends)
