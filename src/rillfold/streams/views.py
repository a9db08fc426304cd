"""Views: what a metric or a feed rule takes from events, and how it folds that in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rillfold import checks, limits
from rillfold.algebra import aggregates
from rillfold.engines.contract import Engine
from rillfold.errors import Invalid, TooLarge
from rillfold.feeds.items import Addition
from rillfold.feeds.service import Feeds
from rillfold.stats import fold
from rillfold.stats.calendar import GRAINS, Calendar
from rillfold.stats.grouping import Observations, Tags
from rillfold.stats.layout import Stat
from rillfold.streams.definition import FeedRule, Metric, Reading
from rillfold.streams.events import Events
from rillfold.streams.fields import Column, Field, Mask, Template, Where, short
from rillfold.streams.values import Problems, number_array
from rillfold.times import zone

OBJECT_BYTES = 100
"""Roughly what a Python object costs, for bounding memory."""


class Extract[Content](NamedTuple):
    """What one view takes from a run of events."""

    chosen: Mask
    content: Content
    """An element for each chosen event."""
    problems: Problems
    """The events that it would have chosen, had they been readable."""
    size: int


class Destination(NamedTuple):
    engine: Engine
    feeds: Feeds
    source: bytes
    end: int
    """The offset after the records being folded."""
    rebuilt: int = 0
    """The offset that the view must reach before it serves, or 0 if it does."""


class Extractor[Content](ABC):
    id: bytes
    reading: Reading
    fields: list[Field]
    needed: list[Field]
    """Those of the fields without which it would stay empty."""

    @abstractmethod
    def extract(self, events: Events, times_us: NDArray[np.int64], sound: Mask) -> Extract[Content]:
        """Reads the sound events. The result can be pickled."""


class View[Content](Extractor[Content]):
    @abstractmethod
    def join(self, parts: Sequence[Content], kept: Mask) -> Content:
        """The kept elements of several extracts, end to end."""

    @abstractmethod
    async def fold(self, to: Destination, content: Content, offsets: NDArray[np.int64]) -> None:
        """Writes the content, to the same effect however often and in whatever runs it comes."""


class MetricView(View[Observations]):
    def __init__(self, view_id: bytes, reading: Reading, metric: Metric) -> None:
        self.id, self.reading = view_id, reading
        aggregate = aggregates.create(metric.aggregate, k=metric.k, weight=metric.weight)
        if metric.field is None and aggregate.reads != "nothing":
            raise Invalid(f"The aggregate {metric.aggregate!r} needs a `field`.")
        if len(set(metric.by)) != len(metric.by):
            raise Invalid("`by` names a field twice.")
        if len(metric.by) > limits.BY_FIELDS:
            raise TooLarge(f"`by` takes up to {limits.BY_FIELDS} fields.")
        grains = [grain for grain in GRAINS if grain in metric.every]
        self.stat = Stat(view_id, aggregate, metric.by, grains, Calendar(zone(reading.timezone)))
        kind = "value" if aggregate.reads == "nothing" else aggregate.reads
        self._value = None if metric.field is None else Field(metric.field, kind)
        self._weight = None if metric.weight is None else Field(metric.weight, "number")
        self._tags = [Field(name, "text") for name in metric.by]
        self._where = Where(metric.where)
        self.needed = [field for field in (self._value, self._weight) if field]
        self.fields = [*self.needed, *self._tags, *self._where.fields]

    def extract(
        self, events: Events, times_us: NDArray[np.int64], sound: Mask
    ) -> Extract[Observations]:
        choice = Choice(sound & self._where.select(events))
        value = self._value and choice.require(self._value.read(events))
        weight = self._weight and choice.require(_not_negative(self._weight, events))
        tags = [events.cached((f.name, Tags), partial(_tags, f, events)) for f in self._tags]
        for _, problems in tags:
            choice.refuse(problems)

        aggregate, chosen = self.stat.aggregate, choice.indexes()
        values: Any = choice.pick(value) if value and aggregate.reads != "nothing" else ()
        samples = aggregates.Samples(
            times_us[chosen],
            number_array(values) if aggregate.reads == "number" else values,
            number_array(choice.pick(weight)) if weight else None,
        )
        prepared = aggregate.prepare(samples)
        columns = [Tags(column.codes[chosen], column.values) for column, _ in tags]
        size = samples.times_us.nbytes * 2 + prepared.nbytes
        size += OBJECT_BYTES * sum(len(column.values) for column in columns)
        if prepared.dtype.hasobject:
            size += OBJECT_BYTES * len(prepared) + sum(map(len, map(str, values)))
        content = Observations(samples.times_us, columns, prepared)
        return Extract(choice.mask, content, choice.problems, size)

    def join(self, parts: Sequence[Observations], kept: Mask) -> Observations:
        joined = parts[0]
        if len(parts) > 1:
            joined = Observations(
                np.concatenate([part.times_us for part in parts]),
                [Tags.join(column) for column in zip(*[p.tags for p in parts], strict=True)],
                self.stat.aggregate.join([part.prepared for part in parts]),
            )
        return joined if kept.all() else joined.take(kept)

    async def fold(
        self, to: Destination, content: Observations, offsets: NDArray[np.int64]
    ) -> None:
        await fold.fold(to.engine, self.stat, fold.Run(to.source, to.end, offsets, content))


class FeedView(View[list[Addition]]):
    def __init__(self, view_id: bytes, reading: Reading, rule: FeedRule) -> None:
        self.id, self.reading = view_id, reading
        self.feed, self._item = Template(rule.feed), Template(rule.id)
        if not self._item.fields:
            raise Invalid(f"`id` must have a {{field}} in it, unlike {rule.id!r}.")
        self._data = None if rule.data is None else [Field(name, "value") for name in rule.data]
        self._where = Where(rule.where)
        self.needed = []
        self.fields = [*self.feed.fields, *self._item.fields, *self._where.fields]
        self.fields += self._data or []

    def extract(
        self, events: Events, times_us: NDArray[np.int64], sound: Mask
    ) -> Extract[list[Addition]]:
        choice = Choice(sound & self._where.select(events))
        feeds = choice.require(self.feed.read(events, required=False))
        ids = choice.require(self._item.read(events, required=True))
        data = choice.require(documents(events, self._data, "a feed item's data"))
        rows = zip(
            map(str.encode, choice.pick(feeds)),
            map(str.encode, choice.pick(ids)),
            times_us[choice.indexes()].tolist(),
            picked := choice.pick(data),
            strict=True,
        )
        size = sum(map(len, picked)) + 3 * OBJECT_BYTES * len(picked)
        return Extract(choice.mask, list(rows), choice.problems, size)

    def join(self, parts: Sequence[list[Addition]], kept: Mask) -> list[Addition]:
        additions = (addition for part in parts for addition in part)
        return [addition for addition, keep in zip(additions, kept.tolist(), strict=True) if keep]

    async def fold(
        self, to: Destination, content: list[Addition], offsets: NDArray[np.int64]
    ) -> None:
        # Another folder may finish the rebuild first, and what it covered must not pass for news.
        old = int(np.searchsorted(offsets, to.rebuilt))
        await to.feeds.add(content[:old], self.id, announce=False)
        await to.feeds.add(content[old:], self.id)


def documents(events: Events, fields: Sequence[Field] | None, what: str) -> Column:
    """Each event as JSON: whole, or only these fields."""
    found = events.lines
    if fields is not None:
        names = [field.name for field in fields]
        rows = zip(*map(events.column, names), strict=True) if names else [()] * events.count
        found = [msgspec.json.encode(dict(zip(names, row, strict=True))) for row in rows]
    faults = enumerate(map(_fault, found))
    return Column(found, {i: f", as {what}, {why}" for i, why in faults if why})


class Choice:
    """Narrows down the events that a view takes. Only their problems matter to it."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self.problems: Problems = {}

    def refuse(self, problems: Problems) -> None:
        for index, why in problems.items():
            if self.mask[index]:
                self.problems[index] = why
                self.mask[index] = False

    def require(self, column: Column) -> Column:
        self.refuse(column.problems)
        self.mask &= column.present()
        return column

    def indexes(self) -> Mask | slice:
        return slice(None) if self.mask.all() else self.mask

    def pick(self, column: Column) -> list[Any]:
        if self.mask.all():
            return column.values
        return list(map(column.values.__getitem__, np.flatnonzero(self.mask).tolist()))


def _tags(field: Field, events: Events) -> tuple[Tags, Problems]:
    problems: Problems = {}
    if (tags := _plain_tags(events.column(field.name))) is None:
        texts, problems = field.read(events)
        tags = Tags.of(texts)
    if too_long := short(Column(list(tags.values), {}), f"field {field.name!r}").problems:
        codes = enumerate(tags.codes.tolist())
        problems = problems | {index: too_long[code] for index, code in codes if code in too_long}
    return tags, problems


def _plain_tags(column: list[Any]) -> Tags | None:
    """Spares a column of text its conversion: only the distinct values need a look."""
    if not column or type(column[0]) is not str:
        return None
    try:
        tags = Tags.of(column)
    except TypeError:
        return None
    return tags if "" not in tags.values and {*map(type, tags.values)} <= {str, NoneType} else None


def _not_negative(field: Field, events: Events) -> Column:
    weights, problems = field.read(events)
    negative = [index for index, weight in enumerate(weights) if weight and weight < 0]
    why = f", field {field.name!r}: a weight cannot be negative"
    return Column(weights, problems | dict.fromkeys(negative, why))


def _fault(document: bytes) -> str | None:
    if len(document) > limits.ITEM_DATA_BYTES:
        return f"is larger than {limits.ITEM_DATA_BYTES:,} bytes"
    if checks.too_deep(document):
        return f"is nested more than {limits.NESTING} deep"
    try:
        msgspec.json.decode(document)
    except ValueError as error:
        return f"cannot be read ({error})"
    return None
