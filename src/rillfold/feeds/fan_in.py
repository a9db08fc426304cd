"""Merging the sets of many feeds."""

from collections.abc import Mapping, Sequence

from rillfold.engines.contract import Engine, Hit, Partial, Window
from rillfold.feeds.layers import SPACE, Layers, feed_of
from rillfold.times import EARLIEST_US

WINDOW_MAX = 10_000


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


async def visible(
    engine: Engine,
    layers: Layers,
    feeds: Sequence[bytes],
    since: Mapping[bytes, int],
    window: Window,
) -> Partial[list[Hit]]:
    """The window of these feeds together. Those in `since` have no items before that time."""
    keys = layers.keys(feeds)
    layered = len(keys) > len(feeds)
    merged = await engine.sets.merge(SPACE, keys, window, distinct=True)
    if not (layered or since):
        return merged

    def early(key: bytes, time_us: float) -> bool:
        return time_us < since.get(feed_of(key), EARLIEST_US)

    async def standing(hits: list[Hit]) -> list[Hit]:
        hits = [hit for hit in hits if not early(hit[2], hit[0])]
        if not layered:
            return hits
        winners = await current(engine, layers, [(feed_of(key), member) for _, member, key in hits])
        return [hit for hit, winner in zip(hits, winners, strict=True) if hit == winner]

    if await standing(merged.found) == merged.found:
        return merged

    # Some hit is too early, has expired, or has lost to another set of its feed. It may have stood
    # for a sound copy in another feed, so go through every copy.
    found: dict[tuple[float, bytes], Hit] = {}
    wanted, missing = window.limit, set(merged.missing)
    while True:
        window = window._replace(limit=min(window.limit * 2, WINDOW_MAX))
        merged = await engine.sets.merge(SPACE, keys, window)
        missing.update(merged.missing)
        for hit in await standing(merged.found):
            found[hit[:2]] = max(hit, found.get(hit[:2], hit))
        if len(found) > wanted or len(merged.found) < window.limit:
            return Partial(list(found.values())[:wanted], list(missing))
        window = window.after(edge := merged.found[-1])
        if not window.ascending:
            keys = [k for k in keys if not (layers.expired(k, edge[0]) or early(k, edge[0]))]
