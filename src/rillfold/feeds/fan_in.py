"""Merging the sets of many feeds into one page."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from rillfold import cursors, limits
from rillfold.engines.contract import Engine, Hit, Partial, Window
from rillfold.feeds import items
from rillfold.feeds.layers import SPACE, Layers, feed_of
from rillfold.feeds.types import Page
from rillfold.times import EARLIEST_US, LATEST_US

WINDOW_MAX = 10_000


class _Cursor(NamedTuple):
    """The item to go on from, and which way."""

    upwards: bool
    time_us: Annotated[int, Meta(ge=EARLIEST_US - 1, le=LATEST_US)]
    member: Annotated[bytes, Meta(max_length=limits.NAME_BYTES)]


async def read_page(
    engine: Engine, layers: Layers, feeds: Sequence[bytes], limit: int, cursor: str | None
) -> Page:
    window = Window(limit + 1)
    upwards, time_us, member = False, EARLIEST_US - 1, b""
    if cursor:
        upwards, time_us, member = cursors.decode(cursor, _Cursor)
        edge = (float(time_us), member)
        window = Window(limit, above=edge, ascending=True) if upwards else Window(limit + 1, edge)

    hits, missing = await _visible(engine, layers, feeds, window)
    older = bool(hits) if upwards else len(hits) > limit
    hits = hits[::-1] if upwards else hits[:limit]
    if hits:
        time_us, member = int(hits[0][0]), hits[0][1]
    return Page(
        items=[item for item in await items.with_data(engine, hits) if item is not None],
        next=cursors.encode((False, int(hits[-1][0]), hits[-1][1])) if older else None,
        newer=cursors.encode((True, time_us, member)),
        missing=sorted({feed_of(key).decode() for key in missing}),
    )


async def current(
    engine: Engine, layers: Layers, members: Sequence[tuple[bytes, bytes]]
) -> list[Hit | None]:
    """Where each (feed, id) is live, once all of the feed's sets have had their say."""
    places = [
        (index, key, member)
        for index, (feed, member) in enumerate(members)
        for key in layers.keys([feed])
    ]
    marks = await engine.sets.lookup(SPACE, [place[1:] for place in places])
    winners: dict[int, tuple[float, bool, bytes]] = {}
    for (index, key, _), mark in zip(places, marks, strict=True):
        if mark and not layers.expired(key, mark[0]):
            winners[index] = max((*mark, key), winners.get(index, (*mark, key)))
    hits: list[Hit | None] = [None] * len(members)
    for index, (score, deleted, key) in winners.items():
        if not deleted:
            hits[index] = (score, members[index][1], key)
    return hits


async def _visible(
    engine: Engine, layers: Layers, feeds: Sequence[bytes], window: Window
) -> Partial[list[Hit]]:
    keys = layers.keys(feeds)
    merged = await engine.sets.merge(SPACE, keys, window, distinct=True)
    if len(keys) == len(feeds) or await _standing(engine, layers, merged.found) == merged.found:
        return merged

    # Some hit has expired, or lost to another set of its feed. It may have stood for a sound copy
    # in another feed, so go through every copy.
    visible: dict[tuple[float, bytes], Hit] = {}
    wanted, missing = window.limit, set(merged.missing)
    while True:
        window = window._replace(limit=min(window.limit * 2, WINDOW_MAX))
        merged = await engine.sets.merge(SPACE, keys, window)
        missing.update(merged.missing)
        for hit in await _standing(engine, layers, merged.found):
            visible[hit[:2]] = max(hit, visible.get(hit[:2], hit))
        if len(visible) > wanted or len(merged.found) < window.limit:
            return Partial(list(visible.values())[:wanted], list(missing))
        window = window.after(edge := merged.found[-1])
        if not window.ascending:
            keys = [key for key in keys if not layers.expired(key, edge[0])]


async def _standing(engine: Engine, layers: Layers, hits: Sequence[Hit]) -> list[Hit]:
    winners = await current(engine, layers, [(feed_of(key), member) for _, member, key in hits])
    return [hit for hit, winner in zip(hits, winners, strict=True) if hit == winner]
