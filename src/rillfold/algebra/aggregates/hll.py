"""The HyperLogLog sketch: hashing, union, estimate and export.

A value is hashed as Apache DataSketches hashes it (Murmur3 x64 128 of its UTF-8, seed 9001) to a
32-bit coupon: 6 bits of rank (the second word's leading zeros, plus one) above the first word's
low 26 bits. A sketch is its stored form, and its length tells which of two it is:

    under 16,384 bytes   up to 4,095 distinct coupons, ascending, as little-endian uint32
    16,384 bytes         from 4,096 coupons on: one byte for each value of a coupon's low 14 bits,
                         holding the highest rank seen there

So the bytes depend only on the set of values, not on how it was batched or merged.
"""

import math
import struct
from collections.abc import Sequence
from functools import cache
from itertools import repeat

import mmh3
import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates.base import Result, run_starts

PRECISION = 14
REGISTERS = 1 << PRECISION
DENSE_FROM = REGISTERS // 4
"""The number of coupons that take as much room as the registers."""

COUPON = np.dtype("<u4")
ADDRESS_BITS = 26
_SEED = 9001
_MAX_RANK = 63
_HASH_STEP = 16_384  # values hashed at a time, so that their digests stay in the cache

_SIGMAS = 4
_MISS_RATE = math.erfc(_SIGMAS / math.sqrt(2))
_SPREAD = _SIGMAS * 1.04 / math.sqrt(REGISTERS)


def coupons_of(values: Sequence[str]) -> NDArray[np.uint32]:
    coupons = np.empty(len(values), dtype=COUPON)
    for start in range(0, len(values), _HASH_STEP):
        step = slice(start, start + _HASH_STEP)
        digests = b"".join(map(mmh3.hash_bytes, values[step], repeat(_SEED)))
        coupons[step] = coupons_of_hashes(np.frombuffer(digests, "<u8"))
    return coupons


def coupons_of_hashes(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The coupon of each pair of 64-bit words."""
    first, second = words[::2], words[1::2]
    # A float's exponent is the bit length, once no run of ones is left that could round up.
    _, lengths = np.frexp((second & ~(second >> 1)).astype(np.float64))
    ranks = np.minimum(65 - lengths, _MAX_RANK).astype(np.uint64)
    coupons: NDArray[np.uint64] = ranks << ADDRESS_BITS | first & (1 << ADDRESS_BITS) - 1
    return coupons


def scatter(
    registers: NDArray[np.uint8], coupons: NDArray[np.uint32], starts: NDArray[np.intp] | int = 0
) -> None:
    """Raises registers to the coupons' ranks. Coupon `i` goes to the sketch at `starts[i]`."""
    slots = np.add(coupons & REGISTERS - 1, starts, dtype=np.intp)
    np.maximum.at(registers, slots, (coupons >> ADDRESS_BITS).astype(np.uint8))


def add(sketch: bytes, coupon: int) -> bytes:
    """A sketch with one more coupon."""
    if len(sketch) == REGISTERS:
        slot, rank = coupon % REGISTERS, coupon >> ADDRESS_BITS
        if sketch[slot] >= rank:
            return sketch
        return sketch[:slot] + bytes([rank]) + sketch[slot + 1 :]
    entry = coupon.to_bytes(4, "little")
    at = 4 * int(np.frombuffer(sketch, COUPON).searchsorted(np.uint32(coupon)))
    if sketch[at : at + 4] == entry:
        return sketch
    if len(sketch) + 4 == REGISTERS:
        return union([sketch, entry])
    return sketch[:at] + entry + sketch[at:]


def union(sketches: Sequence[bytes]) -> bytes:
    if len(sketches) == 1:
        return sketches[0]
    dense = [sketch for sketch in sketches if len(sketch) == REGISTERS]
    coupons = np.frombuffer(b"".join(s for s in sketches if len(s) != REGISTERS), COUPON)
    registers = np.zeros(REGISTERS, dtype=np.uint8)
    for sketch in dense:
        np.maximum(registers, np.frombuffer(sketch, np.uint8), out=registers)
    if dense or len(coupons) >= DENSE_FROM:
        scatter(registers, coupons)
        if dense or np.count_nonzero(registers) >= DENSE_FROM:
            return registers.tobytes()
    coupons = np.sort(coupons)
    coupons = coupons[run_starts(coupons)]
    return coupons.tobytes() if len(coupons) < DENSE_FROM else registers.tobytes()


def estimate(sketch: bytes) -> Result:
    """The number of distinct values, with bounds that miss about once in 16,000 sketches."""
    if len(sketch) < REGISTERS:
        return _from_coupons(len(sketch) // 4)
    # Ertl, "New cardinality estimation algorithms for HyperLogLog sketches" (2017). Its term for
    # saturated registers is left out: with ranks up to 63 it matters only past 10**20 values.
    histogram = np.bincount(np.frombuffer(sketch, np.uint8)).tolist()
    weight = 0.0
    for registers in reversed(histogram[1:]):
        weight = (weight + registers) / 2
    weight += REGISTERS * _sigma(histogram[0] / REGISTERS)
    value = REGISTERS**2 / (2 * math.log(2) * weight)
    return Result(
        max(DENSE_FROM, round(value)),
        max(DENSE_FROM, math.floor(value / (1 + _SPREAD))),
        max(DENSE_FROM, math.ceil(value / (1 - _SPREAD))),
    )


def _sigma(empty_share: float) -> float:
    total, previous, power, factor = empty_share, -1.0, empty_share, 1.0
    while total != previous:
        power *= power
        previous, total = total, total + power * factor
        factor *= 2
    return total


@cache
def _from_coupons(count: int) -> Result:
    """The count is exact unless values share a coupon, which a pair does once in 3 * 2**26."""
    expected = count * (count - 1) / 2 / (3 << ADDRESS_BITS)
    hidden = 0
    covered = chance = math.exp(-expected)  # Poisson
    while 1 - covered > _MISS_RATE:
        hidden += 1
        chance *= expected / hidden
        covered += chance
    return Result(count, count, count + hidden) if hidden else Result(count)


_LIST_MAX, _SET_MAX = 7, 3 * REGISTERS // 32  # DataSketches' two modes of coupons hold this many
_LIST, _SET, _HLL = range(3)
_EMPTY, _COMPACT, _OUT_OF_ORDER = 4, 8, 16


def to_datasketches(sketch: bytes) -> bytes:
    """A sketch as the compact image of an Apache DataSketches HLL_8 sketch with `lg_k` 14."""

    def header(words: int, table_bits: int, flags: int, count: int, mode: int) -> bytes:
        version, family, hll_8 = 1, 7, 2 << 2
        fields = words, version, family, PRECISION, table_bits, _COMPACT | flags, count
        return bytes([*fields, hll_8 | mode])

    count = len(sketch) // 4
    if count <= _LIST_MAX:
        return header(2, 3, 0 if count else _EMPTY, count, _LIST) + sketch
    if count <= _SET_MAX:
        table_bits = max(5, ((4 * count - 1) // 3).bit_length())  # at most three quarters full
        return header(3, table_bits, 0, 0, _SET) + struct.pack("<I", count) + sketch
    registers = np.frombuffer(union([sketch, bytes(REGISTERS)]), np.uint8)
    powers = np.ldexp(1.0, -registers.astype(np.int32))
    # "Out of order" tells the library to estimate from the registers, not from a running total.
    sums = 0.0, powers[registers < 32].sum(), powers[registers >= 32].sum()
    summary = struct.pack("<dddII", *sums, REGISTERS - np.count_nonzero(registers), 0)
    return header(10, 0, _OUT_OF_ORDER, 0, _HLL) + summary + registers.tobytes()
