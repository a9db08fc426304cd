"""Drives an aggregate the way a stream does."""

import numpy as np

from rillfold.algebra.aggregates import Samples


def prepare(aggregate, values, times_us=None, weights=None):
    times_us = np.arange(len(values)) if times_us is None else np.array(times_us)
    return aggregate.prepare(Samples(times_us.astype(np.int64), values, weights))


def fold(aggregate, values, stored=None, *, batch=None, times_us=None, weights=None):
    """One stored state after the values are folded into it, `batch` at a time."""
    prepared = prepare(aggregate, values, times_us, weights)
    batch = batch or len(prepared)
    for start in range(0, len(prepared), batch):
        part = prepared[start : start + batch]
        [stored] = aggregate.fold([stored], np.zeros(len(part), dtype=np.intp), part)
    return stored


def answer(aggregate, values, **options):
    return aggregate.total([fold(aggregate, values, **options)])
