"""The distinct count: its accuracy, faults reported against other sketches, and its export."""

import math
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from rillfold.algebra.aggregates import Result, Unique, hll
from tests.support.aggregates import answer, fold, prepare

unique = Unique()


def texts(count, prefix="é"):
    return [f"{prefix}{index}" for index in range(count)]


def naive_sketch(coupons):
    distinct = sorted(set(coupons))
    if len(distinct) < 4096:
        return b"".join(coupon.to_bytes(4, "little") for coupon in distinct)
    registers = bytearray(16384)
    for coupon in distinct:
        registers[coupon % 16384] = max(registers[coupon % 16384], coupon >> 26)
    return bytes(registers)


def test_groups_of_every_size_fold_to_the_naive_bytes():
    random = np.random.default_rng(1)
    coupons = prepare(unique, texts(30_000))
    # (distinct, samples) in each fold: around the switch, and many samples of few values.
    shapes = [(1, 1), (9, 40), (50, 9000), (2100, 2100), (4095, 9000), (4096, 4096), (4400, 4400)]
    shapes.append((30_000, 30_000))
    stored, held = [None] * len(shapes), [[] for _ in shapes]
    for turn in range(3):
        parts = [np.resize(np.roll(coupons, turn // 2 * 2100)[:d], n) for d, n in shapes]
        if turn == 1:
            parts = [part[:2] for part in parts]  # few samples into large states
        groups = np.arange(len(parts)).repeat([len(part) for part in parts])
        order = random.permutation(len(groups))
        stored = unique.fold(stored, groups[order], np.concatenate(parts)[order])
        held = [old + part.tolist() for old, part in zip(held, parts, strict=True)]
        assert stored == [naive_sketch(own) for own in held]


def test_single_events_cross_the_switch_to_the_same_bytes():
    values = texts(4200)
    stored = fold(unique, values[:4090])
    for count in range(4091, 4200):
        stored = fold(unique, [values[count - 1], values[0]], stored)
        assert stored == fold(unique, values[:count])
    assert len(stored) == hll.REGISTERS


@pytest.mark.parametrize("count", [30, 4095, 4096, 4500, 20_000])
def test_merge_order_and_batching_do_not_change_the_count(count):
    """As reported in github.com/apache/datasketches-java/issues/382."""
    random = Random(count)
    values = texts(count)
    whole = fold(unique, values)
    cuts = [0, *sorted(random.sample(range(1, count), 11)), count]
    parts = [fold(unique, values[max(0, a - 5) : b]) for a, b in pairwise(cuts)]
    for _ in range(10):
        states = random.sample(parts, len(parts))
        assert unique.total(states) == unique.total([whole])
        while len(states) > 1:
            states.insert(random.randrange(len(states)), unique.merge(states.pop(), states.pop()))
        assert states == [whole]


def test_no_error_spike_from_sparse_to_dense_and_bounds_hold():
    """As reported in github.com/timescale/timescaledb-toolkit/issues/508."""
    sizes = [1000, 4000, 4095, 4097, 4200, 5000, 8000, 12_000, 15_000, 25_000, 41_000, 80_000]
    errors = {size: [] for size in sizes}
    for trial in range(10):
        coupons = prepare(unique, texts(sizes[-1], f"{trial}:"))
        for size in sizes:
            value, low, high = unique.total(
                unique.fold([None], np.zeros(size, dtype=np.intp), coupons[:size])
            )
            assert low <= size <= high
            assert low <= value <= high
            assert high - low < 0.07 * size
            errors[size].append(value / size - 1)
    for size, found in errors.items():
        assert abs(np.mean(found)) < 0.007, size
        assert math.sqrt(np.mean(np.square(found))) < (0.001 if size < 4096 else 0.012), size


@pytest.mark.parametrize("count", [10**6, 10**9, 10**15])
def test_the_estimate_holds_for_huge_counts(count):
    # The highest of n ranks is at most r with probability exp(-n / 2**r).
    draws = np.random.default_rng(2).exponential(size=hll.REGISTERS)
    ranks = np.ceil(np.log2(count / hll.REGISTERS / draws)).clip(0, 63)
    _, low, high = unique.total([ranks.astype(np.uint8).tobytes()])
    assert low <= count <= high


@pytest.mark.parametrize("zeros", range(65))
def test_one_value_counts_as_one_however_rare_its_hash(zeros):
    """As reported in github.com/apache/druid/issues/19649."""
    for second in {2**64 - 1 >> zeros, 2**63 >> zeros}:
        [coupon] = hll.coupons_of_hashes(np.array([2**40, second], dtype=np.uint64)).tolist()
        assert coupon == min(zeros + 1, 63) << 26
        for repeats in (1, 5000):
            coupons = np.full(repeats, coupon, dtype=np.uint32)
            stored = unique.fold([None], np.zeros(repeats, dtype=np.intp), coupons)
            assert unique.total(stored) == unique.total(stored * 2) == Result(1)


def test_a_thousand_small_stored_sketches_merge():
    """As reported in github.com/ascv/HyperLogLog/issues/46."""
    values = texts(20_000)
    stored = unique.fold([None] * 1000, np.arange(20_000) % 1000, prepare(unique, values))
    assert unique.total(stored) == answer(unique, values)
    assert unique.total(stored).value == pytest.approx(20_000, rel=0.02)


def test_bounds_appear_once_a_collision_is_plausible():
    assert answer(unique, texts(160)) == Result(160)
    assert answer(unique, texts(161)) == Result(161, 161, 162)


@pytest.mark.parametrize("count", [1, 7, 8, 24, 25, 500, 1536, 1537, 4095, 4200, 60_000])
@pytest.mark.slow
def test_an_export_is_the_sketch_that_datasketches_builds(count, datasketches):
    values = texts(count)
    image = unique.export([fold(unique, values[:1]), fold(unique, values)])
    theirs = datasketches(image, values).image
    if count > 1536:
        assert image[40:] == theirs[40:]  # the registers
        assert image[16:40] == theirs[16:40]  # their sums, and the number that are empty
    else:
        head = len(image) - 4 * count
        assert image[:head] == theirs[:head]
        assert sorted(np.frombuffer(image[head:], "<u4")) == sorted(
            np.frombuffer(theirs[head:], "<u4")
        )

    verdict = datasketches(image, texts(2 * count))
    assert verdict.estimate == pytest.approx(count, rel=0.02)
    assert verdict.union == pytest.approx(2 * count, rel=0.02)


@pytest.mark.slow
def test_an_export_of_nothing_is_an_empty_sketch(datasketches):
    assert unique.export([]) == datasketches(unique.export([]), []).image
