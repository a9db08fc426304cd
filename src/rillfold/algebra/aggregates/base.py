"""What an aggregate is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

State = TypeVar("State")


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


class Aggregate(ABC, Generic[State]):
    """A commutative monoid over events."""

    reads: ClassVar[Literal["nothing", "number", "text", "value"]]
    options: ClassVar[frozenset[str]] = frozenset()
    """Which of a metric's `k` and `weight` it takes. `k` is passed to the constructor."""

    @abstractmethod
    def empty(self) -> State: ...

    @abstractmethod
    def lift(self, value: Any, time_us: int, weight: int | float) -> State: ...

    @abstractmethod
    def merge(self, left: State, right: State) -> State: ...

    @abstractmethod
    def result(self, state: State) -> Result: ...

    @abstractmethod
    def encode(self, state: State) -> bytes: ...

    @abstractmethod
    def decode(self, data: bytes) -> State: ...

    def prepare(self, samples: Samples) -> NDArray[Any]:
        """One compact, picklable element for each sample: the work that `fold` need not repeat."""
        raise NotImplementedError

    def join(self, prepared: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Prepared samples end to end."""
        raise NotImplementedError

    def fold(
        self, stored: Sequence[bytes | None], groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> list[bytes]:
        """Each stored state (None is empty) after sample `i` is added to `stored[groups[i]]`."""
        raise NotImplementedError

    def total(self, stored: Sequence[bytes]) -> Result:
        """The result of stored states merged, in any number."""
        raise NotImplementedError
