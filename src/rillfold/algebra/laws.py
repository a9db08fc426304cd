"""Checks that a type obeys the laws that Rillfold relies on. Call them from any test runner.

Cases are random but seeded, and start small, so a failure is short and can be repeated.
"""

import copy
import math
import pickle
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates import Aggregate, Result, Samples
from rillfold.algebra.aggregates.base import objects

_VALUES: dict[str, Sequence[Any]] = {
    "nothing": [None],
    "number": [*range(-5, 12), 1000, -99_999, 0.1, 0.25, -1.5, 7.0, 19.99, 1e-6, 12_345.678],
    "text": [*"abcdefghijkl", "7", "007", " ", "ann", "Ann", "é", "日本語", "🎵", 'a"\\\n\0'],
    "value": [0, 7, -1.5, True, False, "", "ann", "é", [], [1, None], {"a": 1, "b": {"c": [2]}}],
}
_TIMES_US = [-86_400_000_000, 0, *range(1_700_000_000_000_000, 1_700_000_000_000_008)]  # many ties
_WEIGHTS = [0, 1, 2, 5, 100, 0.5, 2.25]

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = _brief.maxdict = 12
_brief.maxstring = _brief.maxother = 400


class LawBroken(AssertionError):
    """The message names the law, and shows the case that breaks it."""


def check_aggregate(
    aggregate: Aggregate[Any],
    values: Sequence[Any] | None = None,
    *,
    seed: int = 0,
    rounds: int = 60,
    size: int = 40,
    tolerance: float = 1e-9,
    exact: bool = False,
) -> None:
    """Raises `LawBroken` unless the aggregate is a commutative monoid that survives storage.

    Each round draws three runs of up to `size` events from `values`, which defaults to a mix of
    what the aggregate reads. Two answers agree if they are equal up to `tolerance` on floats, or
    are estimates whose bounds overlap. With `exact`, stored bytes must be equal too.
    """
    random = Random(seed)
    pool = _VALUES[aggregate.reads] if values is None else values
    if not len(pool):
        raise ValueError("`values` is empty")
    laws = _AggregateLaws(aggregate, tolerance, exact)
    for turn in range(rounds):
        most = 1 + size * turn**2 // rounds**2
        weighted = "weight" in aggregate.options and turn % 2 == 1
        runs = [
            [
                _Event(
                    random.choice(pool),
                    random.choice(_TIMES_US),
                    random.choice(_WEIGHTS) if weighted else 1,
                )
                for _ in range(random.randint(1, most))
            ]
            for _ in range(3)
        ]
        with _case(type(aggregate).__name__, seed, "runs of (value, time_us, weight)", runs):
            laws.check_states(runs)
            laws.check_bulk(runs, weighted, random)


def check_merge[Value](
    generate: Callable[[Random], Value],
    merge: Callable[[Value, Value], Value],
    *,
    empty: Value | None = None,
    seed: int = 0,
    rounds: int = 200,
) -> None:
    """Raises `LawBroken` unless `merge` is idempotent, commutative and associative under `==`.

    `generate` makes a value from the random source that it is given. Draw from a small range, so
    that values overlap and tie. `empty`, if given, must be the identity.
    """

    def merged(left: Value, right: Value) -> Value:
        before = copy.deepcopy((left, right))
        both = merge(left, right)
        _require("merge leaves its arguments unchanged", before, (left, right))
        return both

    random = Random(seed)
    for _ in range(rounds):
        a, b, c = generate(random), generate(random), generate(random)
        with _case(type(a).__name__, seed, "a, b, c", copy.deepcopy([a, b, c])):
            _require("a value equals its copy", a, copy.deepcopy(a))
            ab = merged(a, b)
            _require("idempotence, merge(a, a) == a", merged(a, a), a)
            _require("commutativity, merge(a, b) == merge(b, a)", ab, merged(b, a))
            _require("associativity", merged(ab, c), merged(a, merged(b, c)))
            if empty is not None:
                _require("identity, merge(empty, a) == a", merged(empty, a), a)


class _Event(NamedTuple):
    value: Any
    time_us: int
    weight: int | float


class _AggregateLaws:
    def __init__(self, aggregate: Aggregate[Any], tolerance: float, exact: bool) -> None:
        self.aggregate = aggregate
        self.tolerance = tolerance
        self.exact = exact

    def check_states(self, runs: list[list[_Event]]) -> None:
        aggregate, merge, same = self.aggregate, self.merge, self.same
        empty = aggregate.empty()
        a, b, c = map(self.plain_fold, runs)
        ab = merge(a, b)
        same("identity, merge(empty, a) == a", merge(empty, a), a)
        same("identity, merge(a, empty) == a", merge(a, empty), a)
        same("identity, merge(empty, empty) == empty", merge(empty, empty), empty)
        same("commutativity, merge(a, b) == merge(b, a)", ab, merge(b, a))
        same("associativity", merge(ab, c), merge(a, merge(b, c)))
        for state in (empty, a, ab):
            law = "round trip, decode(encode(a)) == a"
            stored = aggregate.encode(state)
            _require("encode returns bytes", type(stored), bytes)
            same(law, aggregate.decode(stored), state)
            # A part of the state that was lost may show only once more events arrive.
            same(law, merge(aggregate.decode(stored), c), merge(state, c))

    def check_bulk(self, runs: list[list[_Event]], weighted: bool, random: Random) -> None:
        """Drives the aggregate as a stream does: prepare, spool, filter, join, fold and total."""
        aggregate = self.aggregate
        batches, events = [], []
        for run in runs:
            batch = aggregate.prepare(self.samples(run, weighted))
            _require("prepare returns one element for each sample", batch.shape, (len(run),))
            chosen = random.sample(range(len(run)), random.randint(1, len(run)))
            batches.append(pickle.loads(pickle.dumps(batch))[chosen])
            events += [run[index] for index in chosen]
        count = random.randint(1, min(4, len(events)))
        groups = [index % count for index in range(len(events))]
        random.shuffle(groups)
        earlier = [random.choice([[], *runs]) for _ in range(count)]
        stored = [aggregate.encode(self.plain_fold(run)) if run else None for run in earlier]

        prepared = aggregate.join(batches)
        before = copy.deepcopy(prepared.tolist())
        folded = aggregate.fold(stored, np.array(groups, dtype=np.intp), prepared)
        _require("fold leaves the samples unchanged", before, prepared.tolist())
        _require("fold returns bytes for each group", [*map(type, folded)], [bytes] * count)
        states = [aggregate.decode(data) for data in folded]
        for group, state in enumerate(states):
            added = [event for event, own in zip(events, groups, strict=True) if own == group]
            self.same("fold equals merging lifts", state, self.plain_fold(earlier[group] + added))
        for taken in (0, 1, count):
            expected = self.result(reduce(self.merge, states[:taken], aggregate.empty()))
            total = _checked(aggregate.total(folded[:taken]))
            _require("total equals merging states", total, expected, self.agree)

    def samples(self, run: list[_Event], weighted: bool) -> Samples:
        values, times_us, weights = map(list, zip(*run, strict=True))
        reads = self.aggregate.reads
        return Samples(
            np.array(times_us, dtype=np.int64),
            _column(values) if reads == "number" else () if reads == "nothing" else values,
            _column(weights) if weighted else None,
        )

    def plain_fold(self, run: list[_Event]) -> Any:
        lifted = (self.aggregate.lift(*event) for event in run)
        return reduce(self.merge, lifted, self.aggregate.empty())

    def merge(self, left: Any, right: Any) -> Any:
        encode = self.aggregate.encode
        before = encode(left), encode(right)
        both = self.aggregate.merge(left, right)
        _require("merge leaves its arguments unchanged", before, (encode(left), encode(right)))
        return both

    def result(self, state: Any) -> Result:
        return _checked(self.aggregate.result(state))

    def same(self, law: str, left: Any, right: Any) -> None:
        _require(law, self.result(left), self.result(right), self.agree)
        if self.exact:
            _require(f"{law}, in bytes", self.aggregate.encode(left), self.aggregate.encode(right))

    def agree(self, left: Result, right: Result) -> bool:
        if self.close(list(left), list(right)):
            return True
        ours, theirs = _bounds(left), _bounds(right)
        # Rankings in bounded space may list different values, but not contradict each other.
        if not ours or len(ours) != len(theirs):
            return False
        for key in ours.keys() & theirs.keys():
            low, high = max(ours[key][0], theirs[key][0]), min(ours[key][1], theirs[key][1])
            if low > high and not self.close(low, high):
                return False
        return True

    def close(self, left: Any, right: Any) -> bool:
        kinds = {type(left), type(right)}
        if kinds in ({float}, {float, int}):
            return math.isclose(left, right, rel_tol=self.tolerance, abs_tol=self.tolerance)
        if kinds == {list}:
            return len(left) == len(right) and all(map(self.close, left, right, strict=False))
        if kinds == {dict}:
            return left.keys() == right.keys() and all(self.close(left[k], right[k]) for k in left)
        return len(kinds) == 1 and left == right


def _bounds(result: Result) -> dict[str | None, tuple[Any, Any]]:
    """The bounds that an answer states: its own, or those of each item in a ranking."""
    if result.low is not None and result.high is not None:
        return {None: (result.low, result.high)}
    items = result.value if isinstance(result.value, list) else []
    return {
        repr(item["value"]): (item["low"], item["high"])
        for item in items
        if isinstance(item, dict) and item.keys() >= {"value", "low", "high"}
    }


def _checked(result: Result) -> Result:
    _require("an answer is a Result", type(result), Result)
    if not _is_json(list(result)):
        raise LawBroken(f"an answer holds only plain, finite JSON values\n  got:   {result!r}")
    return result


def _is_json(value: Any) -> bool:
    if type(value) is list:
        return all(map(_is_json, value))
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def _column(numbers: list[Any]) -> NDArray[Any]:
    if all(isinstance(number, float) for number in numbers):
        return np.array(numbers, dtype=np.float64)
    if all(isinstance(number, int) and abs(number) < 2**63 for number in numbers):
        return np.array(numbers, dtype=np.int64)
    return objects(numbers)


def _require(
    law: str, left: Any, right: Any, agree: Callable[[Any, Any], bool] = lambda a, b: a == b
) -> None:
    if not agree(left, right):
        raise LawBroken(f"{law}\n  left:  {_brief.repr(left)}\n  right: {_brief.repr(right)}")


@contextmanager
def _case(name: str, seed: int, label: str, inputs: list[Any]) -> Iterator[None]:
    """Adds the case to any failure, including an error from the code under test."""
    try:
        yield
    except Exception as error:
        case = f"  with seed={seed} and {label}:" + "".join(
            f"\n    {_brief.repr(one)}" for one in inputs
        )
        if isinstance(error, LawBroken):
            raise LawBroken(f"{name} breaks a law: {error}\n{case}") from None
        error.add_note(f"{name} raised this\n{case}")
        raise
