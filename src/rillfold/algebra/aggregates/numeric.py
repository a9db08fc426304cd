"""What aggregates over numbers share: one meaning for a number, whatever column it came in."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rillfold.algebra.aggregates.base import FEW_SAMPLES, Aggregate, Samples, objects, split

type Number = int | float

FLOAT_EXACT = 2**53
"""A float holds every integer up to this magnitude."""


def canonical(number: Number) -> Number:
    """7.0 as 7, so that no answer depends on how a number was spelled or what it was sent with."""
    if isinstance(number, float) and number.is_integer() and abs(number) <= FLOAT_EXACT:
        return int(number)
    return number


def _fits_float(column: NDArray[Any]) -> bool:
    if column.dtype == np.float64 or not len(column):
        return True
    return bool(column.min() >= -FLOAT_EXACT and column.max() <= FLOAT_EXACT)


class Numeric[State](Aggregate[State]):
    """An aggregate of numbers alone, with a vectorised path for those that fit a machine word."""

    reads = "number"

    @abstractmethod
    def summarize_column(
        self, count: int, groups: NDArray[np.intp], column: NDArray[Any]
    ) -> Iterable[State]:
        """`summarize` for a column of int64 or float64."""

    def prepare(self, samples: Samples) -> NDArray[Any]:
        values = samples.values
        column = values if isinstance(values, np.ndarray) else objects(values)
        if column.dtype == object and _fits_float(column):
            return column.astype(np.float64)
        return column

    def join(self, prepared: Sequence[NDArray[Any]]) -> NDArray[Any]:
        if len({column.dtype for column in prepared}) == 1:
            return np.concatenate(prepared)
        common = np.float64 if all(map(_fits_float, prepared)) else object
        return np.concatenate([column.astype(common, copy=False) for column in prepared])

    def summarize(
        self, count: int, groups: NDArray[np.intp], prepared: NDArray[Any]
    ) -> Iterable[State]:
        if prepared.dtype != object and len(prepared) > FEW_SAMPLES:
            return self.summarize_column(count, groups, prepared)
        return (
            self.merge_all([self.lift(number, 0, 1) for number in numbers])
            for numbers in split(count, groups, prepared)
        )
