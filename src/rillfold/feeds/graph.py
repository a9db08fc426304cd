"""Who follows whom: a row of sources for each feed, and a row of followers for each source."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from rillfold import cursors, limits
from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.errors import TooLarge
from rillfold.feeds.layers import SPACE
from rillfold.feeds.live.announcer import Announcer
from rillfold.feeds.types import Follow, FollowPage
from rillfold.times import from_us, now_us

Link: TypeAlias = tuple[bytes, bytes, int | None]
"""(feed, source, time in microseconds if the caller gave one)."""

COUNTED_FEEDS = 100_000
"""How many feeds' follow counts are remembered, to spare a read at each new follow."""

_SOURCES = b">"
_FOLLOWERS = b"<"


def sources_of(feed: bytes) -> Slice:
    return Slice(_SOURCES + feed)


def both_ways(cells: Sequence[Cell]) -> list[Cell]:
    """Scanned cells, with followers taken from the rows of sources, so that the two agree."""
    mirrored = [(_FOLLOWERS + c[1], c[0][1:], *c[2:]) for c in cells if c[0].startswith(_SOURCES)]
    return [cell for cell in cells if not cell[0].startswith(_FOLLOWERS)] + mirrored


class Graph:
    def __init__(self, engine: Engine, announcer: Announcer) -> None:
        self._rows, self._announcer = engine.rows, announcer
        self._at_most: dict[bytes, int] = {}

    async def follow(self, links: Sequence[Link]) -> None:
        await self._check_room(links)
        await self._write([(f, s, now_us() if t is None else t) for f, s, t in links], b"")

    async def unfollow(self, links: Sequence[Link]) -> None:
        """A link with no time is removed even if its follow is dated in the future."""
        untimed = [(feed, source) for feed, source, time_us in links if time_us is None]
        times = [max(now_us(), since or 0) for since in await self._since(untimed)]
        timed = [(feed, source, time_us) for feed, source, time_us in links if time_us is not None]
        await self._write(timed + [(*p, t) for p, t in zip(untimed, times, strict=True)], None)

    async def get(self, pairs: Sequence[tuple[bytes, bytes]]) -> list[Follow | None]:
        return [
            None if since is None else Follow(feed.decode(), source.decode(), from_us(since))
            for (feed, source), since in zip(pairs, await self._since(pairs), strict=True)
        ]

    async def page(
        self, feed: bytes, limit: int, cursor: str | None, *, followers: bool
    ) -> FollowPage:
        start = cursors.decode(cursor, bytes) if cursor else b""
        key = (_FOLLOWERS if followers else _SOURCES) + feed
        [columns] = await self._rows.read(SPACE, [Slice(key, start, limit=limit + 1)])
        follows = []
        for other, stamp, _ in columns[:limit]:
            follower, source = (other, feed) if followers else (feed, other)
            follows.append(Follow(follower.decode(), source.decode(), from_us(stamp)))
        more = len(columns) > limit
        return FollowPage(follows, cursors.encode(columns[limit - 1][0] + b"\0") if more else None)

    async def _since(self, pairs: Sequence[tuple[bytes, bytes]]) -> list[int | None]:
        versions = await self._rows.get(
            SPACE, [(_SOURCES + feed, source) for feed, source in pairs]
        )
        return [version[0] if version and version[1] is not None else None for version in versions]

    async def _write(self, links: Sequence[tuple[bytes, bytes, int]], value: bytes | None) -> None:
        cells: list[Cell] = [(_SOURCES + feed, source, t, value, 0) for feed, source, t in links]
        cells += [(_FOLLOWERS + source, feed, t, value, 0) for feed, source, t in links]
        async with self._announcer.around("follows", links):
            await self._rows.write(SPACE, cells)

    async def _check_room(self, links: Sequence[Link]) -> None:
        """Counts a feed's follows only when this process's own upper bound passes the limit."""
        if len(self._at_most) > COUNTED_FEEDS:
            self._at_most.clear()
        bounds = {
            feed: self._at_most.get(feed, limits.FOLLOWS) + added
            for feed, added in Counter(feed for feed, _, _ in links).items()
        }
        sources: dict[bytes, set[bytes]] = {
            feed: set() for feed, bound in bounds.items() if bound > limits.FOLLOWS
        }
        for feed, source, _ in links:
            if feed in sources:
                sources[feed].add(source)
        stored = await self._rows.read(SPACE, [sources_of(feed) for feed in sources])
        for (feed, new), columns in zip(sources.items(), stored, strict=True):
            bounds[feed] = len(new.union(source for source, _, _ in columns))
            if bounds[feed] > limits.FOLLOWS:
                raise TooLarge(f"{feed.decode()!r} may follow up to {limits.FOLLOWS:,} feeds.")
        self._at_most.update(bounds)
