"""Every built-in against the laws and a naive model, and the stored formats."""

import math
import statistics
from collections import Counter
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from rillfold.algebra.aggregates import Aggregate, Result, Sum, create, names, register, registry
from rillfold.algebra.laws import check_aggregate
from rillfold.errors import Conflict, Invalid, TooLarge, Unreadable
from tests.support.aggregates import answer, fold, prepare

NUMERIC = ["sum", "mean", "min", "max", "variance", "quantiles"]
BUILT_IN = ["count", *NUMERIC, "unique", "top", "first", "last"]
RANKS = {"p50": "0.5", "p75": "0.75", "p90": "0.9", "p95": "0.95", "p99": "0.99", "p999": "0.999"}

NUMBERS = {
    "small ints": lambda random: random.randint(-50, 50),
    "int64 edges": lambda random: random.choice([2**63 - 1, 1 - 2**63, 2**53 + 1, 3]),
    "huge ints": lambda random: random.randint(-(10**40), 10**40),
    "prices": lambda random: round(random.lognormvariate(3, 1), 2),
    "any float": lambda random: random.uniform(-1, 1) * 10.0 ** random.randint(-323, 100),
    "mixed": lambda random: random.choice([0, -0.0, 1, 1.0, 0.1, 2**60, 2.0**60, 2**70, -1e100]),
}


def column(numbers):
    """The narrowest array that holds the numbers exactly."""
    kinds = set(map(type, numbers))
    if kinds == {float} or (kinds == {int} and max(map(abs, numbers)) < 2**63):
        return np.array(numbers)
    return np.array(numbers, dtype=object)


@pytest.mark.parametrize("name", BUILT_IN)
def test_laws(name):
    check_aggregate(create(name), rounds=40, exact=name != "variance")


@pytest.mark.parametrize("kind", NUMBERS)
@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_laws_hold_to_the_byte_on_hard_numbers(name, kind):
    random = Random(1)
    values = [NUMBERS[kind](random) for _ in range(50)]
    check_aggregate(create(name), values, rounds=12, exact=True)


def folded_in_groups(aggregate, events, as_column=list):
    """(values, answer) for each group, after folds of joined batches, then for all groups."""
    random = Random(2)
    stored, members = [None] * 7, [[] for _ in range(7)]
    for start in range(0, len(events), 300):
        part = events[start : start + 300]
        batches = [as_column(part[at : at + 3]) for at in range(0, len(part), 3)]
        groups = [*range(7), *random.choices(range(7), [1, 1, 2, 5, 9, 30, 90], k=len(part) - 7)]
        random.shuffle(groups)
        prepared = aggregate.join([prepare(aggregate, batch) for batch in batches])
        stored = aggregate.fold(stored, np.array(groups), prepared)
        for group, event in zip(groups, part, strict=True):
            members[group].append(event)
    for values, state in zip(members, stored, strict=True):
        yield values, aggregate.total([state]).value
    yield events, aggregate.total(stored).value


def assert_quantiles(values, found):
    ordered = sorted(values)
    assert list(found) == list(RANKS)
    for label, share in RANKS.items():
        truth = ordered[math.ceil(Fraction(share) * len(values)) - 1]
        assert found[label] == pytest.approx(truth, rel=0.01, abs=1e-321)
        assert float(ordered[0]) <= found[label] <= float(ordered[-1])


@pytest.mark.parametrize("kind", NUMBERS)
@pytest.mark.parametrize("name", NUMERIC)
def test_numbers_agree_with_exact_arithmetic(name, kind):
    random = Random(3)
    numbers = [NUMBERS[kind](random) for _ in range(600)]
    for values, found in folded_in_groups(create(name), numbers, column):
        exact = sum(map(Fraction, values))
        whole = all(type(v) is int or (v.is_integer() and abs(v) <= 2**53) for v in values)
        if name == "sum":
            assert (found, type(found)) == ((exact, int) if whole else (float(exact), float))
        elif name == "mean":
            assert found == float(exact / len(values))
        elif name == "variance":
            truth = statistics.variance(map(float, values))
            assert found == pytest.approx(truth, rel=1e-9, abs=1e-300)
        elif name == "quantiles":
            assert_quantiles(values, found)
        else:
            assert found == {"min": min, "max": max}[name](values)
            assert type(found) is int or not whole


def test_texts_agree_with_a_counter():
    random = Random(4)
    texts = [f"é{int(random.paretovariate(0.5))}" for _ in range(900)]
    for values, found in folded_in_groups(create("count"), texts):
        assert found == len(values)
    for values, found in folded_in_groups(create("unique"), texts):
        assert found == len(set(values))
    for values, found in folded_in_groups(create("top", k=5), texts):
        best = sorted(Counter(values).items(), key=lambda item: (-item[1], item[0]))[:5]
        assert found == [{"value": value, "low": n, "high": n} for value, n in best]


def test_an_integer_sum_stays_exact_beside_a_group_of_floats():
    total = create("sum")
    integers, floats = np.full(20, 2**62 + 1), np.full(20, 0.1)
    prepared = total.join([prepare(total, integers), prepare(total, floats)])
    stored = total.fold([None, None], np.arange(2).repeat(20), prepared)
    assert [total.total([state]).value for state in stored] == [20 * (2**62 + 1), 2.0]


def test_a_long_float_sum_equals_fsum():
    values = np.random.default_rng(5).lognormal(3, 4, 200_000) * np.resize([1, 1, -1], 200_000)
    assert answer(create("sum"), values).value == math.fsum(values)
    assert answer(create("sum"), np.array([1e100, 0.1, -1e100] * 10)).value == 1.0


@pytest.mark.parametrize("batch", [1, 100, None])
def test_variance_is_accurate_far_from_zero(batch):
    values = np.random.default_rng(6).normal(1.7e9, 1, 1000)
    truth = statistics.variance(values.tolist())
    assert answer(create("variance"), values, batch=batch).value == pytest.approx(truth, rel=1e-6)
    assert answer(create("variance"), np.full(200, 0.1), batch=batch).value == 0


def test_one_sample_has_no_variance():
    assert answer(create("variance"), np.array([3])) == Result(None)


@pytest.mark.parametrize("middle", [1.0, -1.0, 0.0, 100.0, 1e-300, 1e99])
def test_a_quantile_between_far_extremes_is_within_one_percent(middle):
    values = [-1e100, *[middle] * 2000, 1e100]
    assert_quantiles(values, answer(create("quantiles"), np.array(values)).value)


def test_quantiles_of_a_constant_are_exact():
    assert set(answer(create("quantiles"), np.full(50, 19.99)).value.values()) == {19.99}


@pytest.mark.parametrize("batch", [1, 7, None])
def test_first_and_last_follow_event_time_not_arrival(batch):
    random = Random(7)
    events = [(time_us, {"at": [time_us]}) for time_us in random.sample(range(-999, 999), 50)]
    times_us, values = map(list, zip(*events, strict=True))
    for name, pick in [("first", min), ("last", max)]:
        assert answer(create(name), values, times_us=times_us, batch=batch).value == pick(events)[1]


def test_equal_times_fall_the_same_way_in_any_order():
    for values in (["b", "c", "a"], ["a", "c", "b"]):
        assert answer(create("first"), values, times_us=[5] * 3).value == "a"
        assert answer(create("last"), values, times_us=[5] * 3).value == "c"


@pytest.mark.parametrize("name", BUILT_IN)
def test_nothing_stored(name):
    aggregate = create(name)
    assert aggregate.total([]) == Result({"count": 0, "sum": 0, "unique": 0, "top": []}.get(name))
    nothing = prepare(aggregate, np.zeros(0) if name in NUMERIC else [])
    assert aggregate.fold([], np.zeros(0, dtype=np.intp), nothing) == []
    assert (aggregate.export([]) is None) == (name != "unique")


@pytest.mark.parametrize(
    ("name", "values", "stored"),
    [
        ("count", [0] * 12, b"12"),
        ("sum", [1, -300], bytes.fromhex("0000 d5fe")),
        ("sum", [1, 0.25], bytes.fromhex("0200 05")),
        ("sum", [0.5, 0.5], bytes.fromhex("0100 02")),
        ("mean", [1, 2], bytes.fromhex("0200000000000000 0000 03")),
        ("min", [2.5, 3], b"2.5"),
        ("max", [2.5, 2**64], b"18446744073709551616"),
        ("variance", [1, 3], bytes.fromhex("0200000000000000 0000000000000040 0000000000000040")),
        ("first", [{"b": 1, "a": "é"}, 2], b"\x80\0\0\0\0\0\0\0" + '{"a":"é","b":1}'.encode()),
        ("last", [1, "x"], b'\x80\0\0\0\0\0\0\x01"x"'),
        ("unique", ["ann", "bo", "ann"], bytes.fromhex("f8116004 ab2a740b")),
        ("top", ["b", "a", "b"], b'[0,["a","b"],[1,2],[]]'),
        (
            "quantiles",
            [-1, 0, 2, 2],  # bins 65,536 - 40,000, 65,536 and 65,536 + 40,036
            bytes.fromhex(
                "000000000000f0bf 0000000000000040"
                "010000000000e031 0100000000000080 02000000000032ce"
            ),
        ),
    ],
)
def test_stored_forms_do_not_change(name, values, stored):
    assert fold(create(name), column(values) if name in NUMERIC else values) == stored


@pytest.mark.parametrize("name", BUILT_IN)
def test_bytes_that_are_no_state_are_refused(name):
    with pytest.raises(Unreadable, match="cannot be read"):
        create(name).total([b"\xff"])


class TestRegistry:
    @pytest.fixture(autouse=True)
    def own_registry(self, monkeypatch):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))

    def test_a_registered_class_can_be_created_and_registered_again(self):
        mine = type("Mine", (Sum,), {})
        register("mine", mine)
        register("mine", mine)
        assert type(create("mine")) is mine
        assert {*BUILT_IN, "mine"} <= set(names())

    def test_a_name_keeps_its_class(self):
        register("mine", type("Mine", (Sum,), {}))
        for name in ("mine", "sum"):
            with pytest.raises(Conflict, match="is taken by"):
                register(name, type("Other", (Sum,), {}))
        assert type(create("sum")) is Sum

    @pytest.mark.parametrize(
        ("name", "cls", "cause"),
        [
            ("", Sum, "not empty"),
            ("mine", Sum(), "subclass of Aggregate"),
            ("mine", type("Mine", (Aggregate,), {}), "lacks empty, lift, merge, result"),
            ("mine", type("Mine", (Sum,), {"reads": "numbers"}), "must set `reads`"),
        ],
    )
    def test_an_unfit_aggregate_is_refused(self, name, cls, cause):
        with pytest.raises(Invalid, match=cause):
            register(name, cls)
        assert name not in names()

    @pytest.mark.parametrize(
        ("name", "options", "error", "cause"),
        [
            ("uniqe", {}, Invalid, "Did you mean 'unique'"),
            ("zzz", {}, Invalid, "count, sum, mean"),
            ("sum", {"k": 3}, Invalid, "takes no `k`"),
            ("count", {"weight": "n"}, Invalid, "takes no `weight`"),
            ("top", {"k": 0}, Invalid, "at least 1"),
            ("top", {"k": True}, Invalid, "whole number"),
            ("top", {"k": 1001}, TooLarge, "limit is 1000"),
        ],
    )
    def test_a_bad_metric_is_refused(self, name, options, error, cause):
        with pytest.raises(error, match=cause):
            create(name, **options)

    def test_options_reach_the_aggregate_unless_none(self):
        assert create("top", k=3, weight="bytes").k == 3
        assert create("top", k=None).k == 10
        assert type(create("sum", k=None, weight=None)) is Sum
