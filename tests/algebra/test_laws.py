"""The law kit passes sound types, and names the law that a broken one breaks."""

import operator
from dataclasses import dataclass

import numpy as np
import pytest

from rillfold.algebra.aggregates import Aggregate, Result, Top
from rillfold.algebra.laws import LawBroken, check_aggregate, check_merge
from tests.support.aggregates import answer


@dataclass
class Tally:
    count: int
    total: float


class Average(Aggregate[Tally]):
    reads = "number"

    def empty(self):
        return Tally(0, 0.0)

    def lift(self, value, time_us, weight):
        return Tally(1, float(value))

    def merge(self, left, right):
        return Tally(left.count + right.count, left.total + right.total)

    def result(self, state):
        return Result(state.total / state.count if state.count else None)


class Distinct(Aggregate[frozenset[str]]):
    reads = "text"

    def empty(self):
        return frozenset()

    def lift(self, value, time_us, weight):
        return frozenset([value])

    def merge(self, left, right):
        return left | right

    def result(self, state):
        return Result(sorted(state))


class Weight(Aggregate):
    reads = "nothing"
    options = frozenset({"weight"})

    def empty(self):
        return 0

    def lift(self, value, time_us, weight):
        return weight

    def merge(self, left, right):
        return left + right

    def result(self, state):
        return Result(state)


def test_four_methods_make_a_lawful_aggregate():
    check_aggregate(Average(), rounds=20)
    check_aggregate(Distinct(), rounds=20, exact=True)
    check_aggregate(Weight(), rounds=20)
    assert answer(Average(), np.array([1, 2, 6]), batch=2).value == 3
    assert answer(Distinct(), [*"abcab"], batch=3).value == ["a", "b", "c"]
    assert answer(Weight(), [0] * 3, weights=np.array([1, 2, 4])).value == 7


def merge_in_place(self, left, right):
    left.count += right.count
    left.total += right.total
    return left


def mean_of_means(self, left, right):
    if not (left.count and right.count):
        return left if left.count else right
    return Tally(1, (left.total + right.total) / 2)


def forget_the_count(self, data):
    state = Average.decode(self, data)
    return Tally(1, state.total / state.count) if state.count else state


def fold_and_clear(self, stored, groups, prepared):
    folded = Average.fold(self, stored, groups, prepared)
    prepared[:] = None
    return folded


FAULTS = [
    ("identity", "empty", lambda self: Tally(1, 0.0)),
    ("commutativity", "merge", lambda self, left, right: left if left.count else right),
    ("associativity", "merge", mean_of_means),
    ("arguments unchanged", "merge", merge_in_place),
    ("round trip", "decode", forget_the_count),
    ("round trip", "encode", lambda self, s: Average.encode(self, Tally(s.count, round(s.total)))),
    ("is a Result", "result", lambda self, state: state.total),
    ("JSON values", "result", lambda self, state: Result(np.float64(state.total))),
    ("JSON values", "result", lambda self, state: Result([float("nan")])),
    ("one element", "prepare", lambda self, samples: np.zeros((len(samples.values), 2))),
    ("fold equals", "fold", lambda self, old, *new: Average.fold(self, [None] * len(old), *new)),
    ("fold equals", "join", lambda self, parts: np.concatenate(parts[::-1])),
    ("samples unchanged", "fold", fold_and_clear),
    ("total equals", "total", lambda self, stored: Average.total(self, stored[:1])),
]


@pytest.mark.parametrize(("law", "method", "fault"), FAULTS)
def test_a_broken_aggregate_is_caught(law, method, fault):
    broken = type("Broken", (Average,), {method: fault})
    with pytest.raises(LawBroken, match=f"^Broken breaks a law: .*{law}"):
        check_aggregate(broken())


def test_exact_catches_rounding():
    with pytest.raises(LawBroken, match="in bytes"):
        check_aggregate(Average(), exact=True)


def test_bounds_excuse_only_answers_that_overlap():
    class Overconfident(Top):
        def merge(self, left, right):
            floor, seen, missed = super().merge(left, right)
            return type(left)(floor, seen, dict.fromkeys(missed, 0))

    with pytest.raises(LawBroken):
        check_aggregate(Overconfident(3, capacity=5))


def test_a_failure_shows_its_case_and_repeats():
    broken = type("Broken", (Average,), {"merge": mean_of_means})()
    messages = set()
    for _ in range(2):
        with pytest.raises(LawBroken, match=r"(?s)left: .*right: .*seed=5.*4242") as caught:
            check_aggregate(broken, [1, 4242], seed=5)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_an_error_from_the_aggregate_keeps_its_type_and_gains_the_case():
    broken = type("Broken", (Average,), {"result": lambda self, s: Result(s.total / s.count)})
    with pytest.raises(ZeroDivisionError, match="seed=0"):
        check_aggregate(broken())


def small_set(random):
    return set(random.sample(range(5), random.randint(0, 3)))


def small_number(random):
    return random.randint(0, 9)


def test_a_sound_merge_passes():
    check_merge(small_set, operator.or_, empty=set())


@pytest.mark.parametrize(
    ("law", "generate", "merge", "empty"),
    [
        ("idempotence", small_number, operator.add, None),
        ("commutativity", small_number, lambda a, b: b, None),
        ("associativity", small_number, lambda a, b: (a + b) / 2, None),
        ("identity", small_number, max, 5),
        ("arguments unchanged", small_set, operator.ior, None),
        ("equals its copy", lambda random: object(), max, None),
    ],
)
def test_a_broken_merge_is_caught(law, generate, merge, empty):
    with pytest.raises(LawBroken, match=law):
        check_merge(generate, merge, empty=empty)
