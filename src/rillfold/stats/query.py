"""Answering a query by merging cells."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product
from math import prod
from typing import Any

from rillfold import limits
from rillfold.concurrency import compute, in_thread
from rillfold.engines.contract import Column, Engine, Slice, prefixed
from rillfold.errors import Invalid, TooLarge, suggestion
from rillfold.logs.contract import SOURCE_BYTES
from rillfold.stats import layout, ranges
from rillfold.stats.layout import SPACE, Stat
from rillfold.stats.ranges import Plan
from rillfold.stats.types import Answer, Grain, Query, Row, Tag
from rillfold.times import from_us, spell

READ_SLICES = 256
HELD_BYTES = 64 * limits.MIB
"""Past this, the cells read so far are merged, so that memory follows the answer's size."""
PINNED_COMBINATIONS = 64
"""Up to this many combinations of `where` values are read directly rather than filtered."""

type _Group = tuple[int | None, tuple[Tag, ...]]
"""(bucket, tags) of one row of the answer."""


async def answer(
    engine: Engine,
    stat: Stat,
    query: Query,
    keep_us: Mapping[Grain, int],
    now_us: int,
    *,
    sketches: bool = False,
) -> Answer:
    selection = _Selection(stat, query)
    order = _order(query)
    floors = await layout.read_floors(engine, stat)
    for grain, floor in due_floors(stat, keep_us, now_us).items():
        floors[grain] = max(floor, floors.get(grain, floor))
    plan = ranges.plan(stat, query, floors, now_us)

    totals = _Totals(stat, selection)
    buckets = await _buckets(engine, stat, plan, query.every)
    reads = (
        (bucket, part)
        for grain, start, bucket in buckets
        for part in selection.slices(stat.row(selection.subset, grain, start))
    )
    while some := list(islice(reads, READ_SLICES)):
        found = await engine.rows.read(SPACE, [part for _, part in some])
        await compute(sum(map(len, found)), partial(totals.add, [b for b, _ in some], found))
        if len(some) == READ_SLICES:
            await asyncio.sleep(0)  # Quick reads never leave the loop, however many there are.
    if query.fill:
        await in_thread(
            lambda: totals.fill(_every_bucket(stat, plan, query.every, totals), bool(query.by))
        )

    def rows() -> list[Row]:
        return order(totals.rows(query.by, sketches))[: query.limit]

    start, stop, expired_before = (
        None if time_us is None else from_us(time_us)
        for time_us in (plan.start, plan.stop, plan.expired_before)
    )
    return Answer(await compute(totals.cells, rows), start, stop, expired_before)


def due_floors(stat: Stat, keep_us: Mapping[Grain, int], now_us: int) -> dict[Grain, int]:
    """The first bucket of each grain that its retention still keeps."""
    return {g: stat.calendar.floor(g, now_us - keep_us[g]) for g in stat.grains if g in keep_us}


class _Selection:
    """Which rows and columns a query's `by` and `where` pick out."""

    def __init__(self, stat: Stat, query: Query) -> None:
        for field in (*query.by, *query.where):
            if field not in stat.by:
                raise Invalid(
                    f"This metric is not kept by {field!r}. Its `by` is {list(stat.by)}."
                    + suggestion(field, stat.by)
                )
        fields = [field for field in stat.by if field in query.by or field in query.where]
        self.subset = sum(1 << stat.by.index(field) for field in fields)
        self._shown = [fields.index(field) for field in query.by]
        self._allowed = {fields.index(field): _tags(query.where[field]) for field in query.where}

        pinned: list[set[Tag]] = []
        while (tags := self._allowed.get(len(pinned))) is not None:
            if prod(map(len, [*pinned, tags])) > PINNED_COMBINATIONS:
                break
            pinned.append(tags)
        prefixes = [layout.tags_prefix(tags, len(fields)) for tags in product(*pinned)]
        if len(pinned) == len(fields):
            self._places = [(layout.shard_of(self.subset, tags), tags) for tags in prefixes]
        else:
            self._places = list(product(layout.shards(self.subset), prefixes))

    def slices(self, row: bytes) -> Iterator[Slice]:
        for shard, prefix in self._places:
            yield prefixed(row + shard, prefix, limits.QUERY_ROWS + 1)

    def shown(self, column: bytes) -> tuple[Tag, ...] | None:
        """The tags that a column counts under, or None if `where` leaves it out."""
        tags = layout.decode_tags(column[:-SOURCE_BYTES])
        if any(tags[field] not in allowed for field, allowed in self._allowed.items()):
            return None
        return tuple([tags[field] for field in self._shown])


def _tags(texts: Sequence[str]) -> set[Tag]:
    tags: set[Tag] = {text or None for text in texts}
    return tags | {None} if "null" in tags else tags


class _Totals:
    """The stored states that make up each row of the answer."""

    def __init__(self, stat: Stat, selection: _Selection) -> None:
        self._aggregate, self._selection = stat.aggregate, selection
        self._shown: dict[bytes, tuple[Tag, ...] | None] = {}
        self._unmerged_bytes = 0
        self.groups: dict[_Group, list[bytes]] = defaultdict(list)
        self.cells = 0

    def add(self, buckets: Sequence[int | None], found: Sequence[Sequence[Column]]) -> None:
        for bucket, columns in zip(buckets, found, strict=True):
            for column, _, state in columns:
                if column not in self._shown:
                    self._shown[column] = self._selection.shown(column)
                if (tags := self._shown[column]) is not None and state is not None:
                    self.groups[bucket, tags].append(state)
                    self._unmerged_bytes += len(state) + 64
            self.cells += len(columns)
            self._check(max(len(self.groups), len(columns)))
        if self._unmerged_bytes > HELD_BYTES:
            self._merge()

    def fill(self, buckets: Sequence[int | None], tagged: bool) -> None:
        combinations = {tags for _, tags in self.groups} if tagged else {()}
        self._check(len(buckets) * len(combinations))
        for group in product(buckets, combinations):
            self.groups.setdefault(group, [])
        self.cells += len(self.groups)

    def rows(self, by: Sequence[str], sketches: bool) -> list[Row]:
        """In order of time, then of tags."""
        total, export = self._aggregate.total, self._aggregate.export
        groups = sorted(self.groups, key=lambda g: (g[0], [tag or "" for tag in g[1]]))
        return [
            Row(
                None if bucket is None else from_us(bucket),
                dict(zip(by, tags, strict=True)),
                *total(self.groups[bucket, tags]),
                export(self.groups[bucket, tags]) if sketches else None,
            )
            for bucket, tags in groups
        ]

    def _merge(self) -> None:
        aggregate = self._aggregate
        for states in self.groups.values():
            if len(states) > 1:
                states[:] = [
                    aggregate.encode(aggregate.merge_all([*map(aggregate.decode, states)]))
                ]
        self._unmerged_bytes = 0

    @staticmethod
    def _check(rows: int) -> None:
        if rows > limits.QUERY_ROWS:
            raise TooLarge(
                f"A query merges up to {limits.QUERY_ROWS:,} combinations of time and tags."
                " Narrow it with `where` or a shorter range."
            )


async def _buckets(
    engine: Engine, stat: Stat, plan: Plan, every: Grain | None
) -> list[tuple[Grain | None, int, int | None]]:
    """The grain and start of each stored bucket to read, with the answer's bucket that it is in."""
    if plan.spans is None:
        return [(None, 0, None)]
    calendar = stat.calendar
    stored = [
        (span.grain, start)
        for span in plan.spans
        for start in await layout.buckets_in(engine, stat, span)
    ]

    def placed(grain: Grain, start: int) -> tuple[Grain | None, int, int | None]:
        if every and calendar.after(grain, start) > calendar.after(every, start):
            raise Invalid(
                f"The stored {grain} at {spell(start)} lies in two {every}s."
                f" Add {every!r} to `every` in the metric's definition."
            )
        return grain, start, calendar.floor(every, start) if every else None

    return await compute(len(stored), lambda: [placed(*bucket) for bucket in stored])


def _every_bucket(
    stat: Stat, plan: Plan, every: Grain | None, totals: _Totals
) -> Sequence[int | None]:
    """An open end of the range is filled as far as the data goes."""
    if every is None:
        return [None]
    edges = [bucket for bucket, _ in totals.groups if bucket is not None]
    edges += [] if plan.start is None else [plan.start]
    edges += [] if plan.stop is None else [plan.stop - 1]
    if not edges or (plan.start is not None and plan.start == plan.stop):
        return []
    starts = stat.calendar.starts(every, min(edges), max(edges) + 1)
    buckets = list(islice(starts, limits.QUERY_BUCKETS + 1))
    if len(buckets) > limits.QUERY_BUCKETS:
        raise layout.too_many_buckets()
    return buckets


def _order(query: Query) -> Callable[[list[Row]], list[Row]]:
    if query.limit is not None and (type(query.limit) is not int or query.limit < 1):
        raise Invalid(f"limit must be 1 or more, not {query.limit!r:.60}.")
    if query.order is None:
        return lambda rows: rows
    name, descending = query.order.removeprefix("-"), query.order.startswith("-")
    if name not in ("value", "time", *query.by):
        raise Invalid(
            f"`order` is value, time or a field in `by`, not {name!r:.60}."
            " A - before it puts the highest first."
        )

    def key(row: Row) -> Any:
        value = getattr(row, name) if name in ("value", "time") else row.tags[name]
        return value.get("p50", value) if isinstance(value, dict) else value

    def ordered(rows: list[Row]) -> list[Row]:
        try:
            ranked = sorted((r for r in rows if key(r) is not None), key=key, reverse=descending)
        except TypeError:
            raise Invalid("This metric's values have no order.") from None
        return ranked + [row for row in rows if key(row) is None]

    return ordered
