"""Aggregates: commutative monoids over events, which fold in bulk and are stored as bytes."""

from rillfold.algebra.aggregates.base import Aggregate, Result, Samples
from rillfold.algebra.aggregates.extremes import First, Last, Max, Min
from rillfold.algebra.aggregates.quantiles import Quantiles
from rillfold.algebra.aggregates.registry import create, names, register
from rillfold.algebra.aggregates.sums import Count, Mean, Sum
from rillfold.algebra.aggregates.top import Top
from rillfold.algebra.aggregates.unique import Unique
from rillfold.algebra.aggregates.variance import Variance

__all__ = [
    "Aggregate",
    "Count",
    "First",
    "Last",
    "Max",
    "Mean",
    "Min",
    "Quantiles",
    "Result",
    "Samples",
    "Sum",
    "Top",
    "Unique",
    "Variance",
    "create",
    "names",
    "register",
]
