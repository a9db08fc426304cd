"""The aggregates that a definition can name."""

import inspect
from typing import Any

from rillfold.algebra.aggregates.base import Aggregate
from rillfold.algebra.aggregates.extremes import First, Last, Max, Min
from rillfold.algebra.aggregates.quantiles import Quantiles
from rillfold.algebra.aggregates.sums import Count, Mean, Sum
from rillfold.algebra.aggregates.top import Top
from rillfold.algebra.aggregates.unique import Unique
from rillfold.algebra.aggregates.variance import Variance
from rillfold.errors import Conflict, Invalid, suggestion

_READS = ("nothing", "number", "text", "value")

_classes: dict[str, type[Aggregate[Any]]] = {
    "count": Count,
    "sum": Sum,
    "mean": Mean,
    "min": Min,
    "max": Max,
    "variance": Variance,
    "unique": Unique,
    "quantiles": Quantiles,
    "top": Top,
    "first": First,
    "last": Last,
}


def register(name: str, cls: type[Aggregate[Any]]) -> None:
    """Lets definitions name an aggregate of your own, in this process.

    A name keeps its class, because stored states mean nothing to another one.
    """
    if not isinstance(name, str) or not name:
        raise Invalid(f"An aggregate's name must be text that is not empty, not {name!r}.")
    if not (isinstance(cls, type) and issubclass(cls, Aggregate)):
        raise Invalid(f"The aggregate {name!r} must be a subclass of Aggregate, not {cls!r}.")
    if inspect.isabstract(cls):
        raise Invalid(f"{cls.__name__} lacks {', '.join(sorted(cls.__abstractmethods__))}.")
    if getattr(cls, "reads", None) not in _READS:
        raise Invalid(f"{cls.__name__} must set `reads` to one of {', '.join(map(repr, _READS))}.")
    if (holder := _classes.setdefault(name, cls)) is not cls:
        raise Conflict(f"The name {name!r} is taken by {holder.__module__}.{holder.__qualname__}.")


def create(name: str, **options: Any) -> Aggregate[Any]:
    """The aggregate of that name, given a metric's options. An option of None is not set."""
    if name not in _classes:
        hint = suggestion(name, _classes) or f" The known ones are {', '.join(_classes)}."
        raise Invalid(f"There is no aggregate {name!r}.{hint}")
    cls = _classes[name]
    given = {option: value for option, value in options.items() if value is not None}
    if unknown := given.keys() - cls.options:
        raise Invalid(f"The aggregate {name!r} takes no `{min(unknown)}`.")
    given.pop("weight", None)  # names a field, whose numbers arrive in `Samples.weights`
    return cls(**given)


def names() -> list[str]:
    """The built-in aggregates, then the registered ones."""
    return list(_classes)
