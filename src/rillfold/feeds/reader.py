"""Reading what a feed shows: the items of its sources, less what its controls hide."""

import time
from typing import Annotated, NamedTuple, cast

from msgspec import Meta

from rillfold import cursors, limits
from rillfold.engines.contract import Engine, Hit, Window
from rillfold.feeds import fan_in, items
from rillfold.feeds.controls import Sight
from rillfold.feeds.layers import BRIEF_READ_S, Layers, feed_of, read_layers
from rillfold.feeds.types import Item, Page
from rillfold.times import EARLIEST_US, LATEST_US

type Edge = tuple[float, bytes]
"""A place in a feed: (time in microseconds, id)."""

type CursorTime = Annotated[int, Meta(ge=EARLIEST_US * 3, le=LATEST_US)]
"""Reaches below every item, since a window of time may begin well before its first."""
type CursorEdge = tuple[CursorTime, Annotated[bytes, Meta(max_length=limits.NAME_BYTES + 1)]]


class _Cursor(NamedTuple):
    upwards: bool
    edge: CursorEdge


class Taken(NamedTuple):
    """Items in the order of reading, each beside its hit."""

    hits: list[Hit]
    items: list[Item]
    edge: Edge | None
    """How far the reading got, or None if it got to the end."""


def for_cursor(edge: Edge | Hit) -> tuple[int, bytes]:
    return int(edge[0]), edge[1]


def from_cursor(edge: CursorEdge) -> Edge:
    return float(edge[0]), edge[1]


class Reader:
    """One feed, with its follows and controls as they were read, for one request."""

    def __init__(self, engine: Engine, layers: Layers, sight: Sight) -> None:
        self._engine, self._layers, self._sight = engine, layers, sight
        self._missing: set[bytes] = set()

    @property
    def missing(self) -> list[str]:
        """The feeds that could not be read so far."""
        return sorted({feed_of(key).decode() for key in self._missing})

    async def page(self, limit: int, cursor: str | None) -> Page:
        window, upwards, top = Window(limit), False, (EARLIEST_US - 1, b"")
        if cursor:
            upwards, top = cursors.decode(cursor, _Cursor)
            window = Window(limit, ascending=upwards).after(from_cursor(top))
        hits, found, edge = await self.take(window)
        if upwards:
            top = for_cursor(edge or (hits[-1] if hits else top))
            found, edge = found[::-1], hits[0][:2] if hits else None
        elif hits:
            top = for_cursor(hits[0])
        older = cursors.encode((False, for_cursor(edge))) if edge else None
        return Page(found, older, cursors.encode((True, top)), self.missing)

    async def take(self, window: Window) -> Taken:
        """Comes up short only at the end, or after passing `MUTED_RUN` muted items."""
        while True:
            taken = await self._take(window)
            if not await self._was_overtaken():
                return taken

    async def _was_overtaken(self) -> bool:
        """Whether a layer has been replaced, and so perhaps freed. If so, moves to the new ones."""
        if time.monotonic() - self._layers.read_s < BRIEF_READ_S or not self._layers.shown:
            return False
        before, self._layers = self._layers, await read_layers(self._engine)
        return not set(before.shown) <= set(self._layers.shown)

    async def _take(self, window: Window) -> Taken:
        sight, wanted, size, passed = self._sight, window.limit, window.limit, 0
        hits: list[Hit] = []
        shown: list[Item] = []
        while True:
            found = await self._hits(window._replace(limit=size + 1))
            edge, found = found[size - 1][:2] if len(found) > size else None, found[:size]
            read = await items.with_data(self._engine, found)
            if sight.muted or not all(read):
                kept = [n for n, item in enumerate(read) if item and not sight.mutes(item.data)]
                passed += len(found) - len(kept)
                found, read = [found[n] for n in kept], [read[n] for n in kept]
            hits += found
            shown += cast(list[Item], read)
            if len(hits) > wanted:
                return Taken(hits[:wanted], shown[:wanted], hits[wanted - 1][:2])
            if edge is None or len(hits) == wanted or passed >= limits.MUTED_RUN:
                return Taken(hits, shown, edge)
            window, size = window.after(edge), min(size * 2, fan_in.WINDOW_MAX)

    async def extend(self, taken: Taken, bottom: Edge, limit: int) -> Taken:
        """Reads on downwards until `bottom` is in, or there are `limit` items in all."""
        if taken.edge is None or taken.edge <= bottom or len(taken.hits) >= limit:
            return taken
        floor = (bottom[0], b"")
        hits, found, edge = await self.take(Window(limit - len(taken.hits), taken.edge, floor))
        return Taken(taken.hits + hits, taken.items + found, edge or floor)

    async def _hits(self, window: Window) -> list[Hit]:
        sight = self._sight
        if not (window.above and window.ascending and sight.since):
            return await self._visible(sight.feeds, window)
        # Upwards, each source starts where its follow does, rather than wade through its history.
        starts: dict[Edge, list[bytes]] = {}
        for feed in sight.feeds:
            since = (float(sight.since.get(feed, EARLIEST_US - 1)), b"")
            starts.setdefault(max(window.above[:2], since), []).append(feed)
        hits: list[Hit] = []
        for start, feeds in starts.items():
            hits += await self._visible(feeds, window.after(start))
        return list({hit[:2]: hit for hit in sorted(hits)}.values())[: window.limit]

    async def _visible(self, feeds: list[bytes], window: Window) -> list[Hit]:
        since = self._sight.since
        hits, missing = await fan_in.visible(self._engine, self._layers, feeds, since, window)
        self._missing.update(missing)
        return hits
