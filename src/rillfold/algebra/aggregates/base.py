"""What an aggregate is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold.errors import Unreadable

FEW_SAMPLES = 8
"""Up to here a plain loop is quicker than setting up arrays."""
MOST_SAMPLES = 2**56
"""A stored count past this is damage, and merging it might not fit in 64 bits."""

to_json = msgspec.json.Encoder(order="deterministic").encode


class Samples(NamedTuple):
    """What one metric reads from a run of events, as columns of equal length."""

    times_us: NDArray[np.int64]
    values: Sequence[Any] | NDArray[Any]
    """By `Aggregate.reads`: nothing; a list of non-empty `str`; a list of JSON values other than
    null; or finite numbers, as an array of int64, of float64, or of Python ints and floats."""
    weights: NDArray[Any] | None = None
    """Numbers of that same kind, none negative, where the metric has a `weight`."""


class Result(NamedTuple):
    """An aggregate's answer: a JSON value, with bounds when it is an estimate."""

    value: Any
    low: int | float | None = None
    high: int | float | None = None


class Aggregate[State](ABC):
    """A commutative monoid over events.

    A subclass sets `reads` and writes `empty`, `lift`, `merge` and `result`. The other methods
    follow from those, and are overridden only for speed or for a smaller stored form.
    `rillfold.algebra.laws.check_aggregate` checks that they all agree.
    """

    reads: ClassVar[Literal["nothing", "number", "text", "value"]]
    """What `lift` is given from the metric's `field`: None, a number, text or any JSON value."""
    options: ClassVar[frozenset[str]] = frozenset()
    """Which of a metric's `k` and `weight` it takes. `k` is passed to the constructor."""

    @abstractmethod
    def empty(self) -> State:
        """The state of no events. Merging it changes nothing."""

    @abstractmethod
    def lift(self, value: Any, time_us: int, weight: int | float) -> State:
        """The state of one event. The weight is 1 unless the metric names a field for it."""

    @abstractmethod
    def merge(self, left: State, right: State) -> State:
        """The state of both sides' events, in any order or grouping. Changes neither side."""

    @abstractmethod
    def result(self, state: State) -> Result:
        """The answer to a query, in plain JSON values. The state may be the empty one."""

    def encode(self, state: State) -> bytes:
        """The stored form of a state: by default, JSON."""
        return to_json(state)

    def decode(self, data: bytes) -> State:
        """The inverse of `encode`. By default it builds the `T` of `class Mine(Aggregate[T])`."""
        try:
            state: State = _json_decoder(self.__class__)(data)
        except msgspec.DecodeError as error:
            raise self.unreadable(str(error)) from error
        return state

    def prepare(self, samples: Samples) -> NDArray[Any]:
        """One compact, picklable element for each sample: the work that `fold` need not repeat."""
        values = repeat(None) if self.reads == "nothing" else plain(samples.values)
        weights = repeat(1) if samples.weights is None else plain(samples.weights)
        return objects(zip(values, samples.times_us.tolist(), weights, strict=False))

    def join(self, prepared: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """One or more runs of prepared samples, end to end."""
        return np.concatenate(prepared)

    def fold(
        self, stored: Sequence[bytes | None], groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> list[bytes]:
        """Each stored state (None is empty) after sample `i` is added to `stored[groups[i]]`.

        `groups` is in any order, and names every stored state at least once.
        """
        if not stored:
            return []
        encode, merge, decode = self.encode, self.merge, self.decode
        return [
            encode(new if old is None else merge(decode(old), new))
            for old, new in zip(stored, self.summarize(len(stored), groups, prepared), strict=True)
        ]

    def summarize(
        self, count: int, groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> Iterable[State]:
        """The state of each of `count` groups' samples: the part of `fold` worth vectorising."""
        for samples in split(count, groups, prepared):
            yield self.merge_all([self.lift(*sample) for sample in samples])

    def merge_all(self, states: Sequence[State]) -> State:
        """Any number of states merged. Pairwise, so a state that grows is not copied each time."""
        while len(states) > 1:
            odd_one = states[len(states) & ~1 :]
            states = [*map(self.merge, states[::2], states[1::2], strict=False), *odd_one]
        return states[0] if states else self.empty()

    def total(self, stored: Sequence[bytes]) -> Result:
        """The result of stored states merged, in any number."""
        return self.result(self.merge_all([*map(self.decode, stored)]))

    def export(self, stored: Sequence[bytes]) -> bytes | None:
        """Stored states merged, in a form that other systems read. None if there is none."""
        return None

    def unreadable(self, reason: str) -> Unreadable:
        """The error for bytes that `encode` cannot have written."""
        return Unreadable(f"A stored state of {type(self).__name__} cannot be read: {reason}.")


@cache
def _json_decoder(aggregate: type) -> Callable[[bytes], Any]:
    declared = (
        get_args(base)[0]
        for ancestor in aggregate.__mro__
        for base in vars(ancestor).get("__orig_bases__", ())
        if issubclass(get_origin(base) or object, Aggregate)
    )
    return msgspec.json.Decoder(next(declared, Any)).decode


def plain(column: Sequence[Any] | NDArray[Any]) -> Sequence[Any]:
    """A column as Python values, with no numpy scalars."""
    return column.tolist() if isinstance(column, np.ndarray) else column


def objects(items: Iterable[Any]) -> NDArray[np.object_]:
    """A flat array of the items, even if they are sequences themselves."""
    return np.fromiter(items, dtype=object)


def split(count: int, groups: NDArray[np.intp], prepared: NDArray[Any]) -> Iterator[list[Any]]:
    """Each group's samples, as Python values."""
    # On 16 bits or fewer, numpy's stable sort is a radix sort.
    ordered = prepared[groups.astype(np.min_scalar_type(count)).argsort(kind="stable")]
    start = 0
    for end in np.bincount(groups, minlength=count).cumsum().tolist():
        yield ordered[start:end].tolist()
        start = end


def run_starts(ordered: NDArray[Any]) -> NDArray[np.bool_]:
    """Which elements of a sorted array differ from the one before."""
    starts = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def cut(array: NDArray[Any], ends: NDArray[np.intp]) -> list[bytes]:
    """An array's bytes in pieces, each ending before the given element."""
    data = array.tobytes()
    offsets = (ends * array.itemsize).tolist()
    return [data[start:end] for start, end in zip([0, *offsets], offsets, strict=False)]
