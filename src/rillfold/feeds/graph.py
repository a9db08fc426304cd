"""Who follows whom: a row of sources for each feed, and a row of followers for each source."""

from collections import Counter
from collections.abc import Sequence

from rillfold import cursors, limits
from rillfold.algebra.lww import Version
from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.errors import TooLarge
from rillfold.feeds.erasures import Erasure
from rillfold.feeds.layers import SPACE
from rillfold.feeds.live.announcer import Announcer
from rillfold.feeds.types import Follow, FollowPage
from rillfold.times import from_us, now_us

type Link = tuple[bytes, bytes, int | None]
"""(feed, source, time in microseconds if the caller gave one)."""

type NewLink = tuple[bytes, bytes, int, int | None]
"""(feed, source, time, and the time of the earliest item to show, if not all are shown)."""

COUNTED_FEEDS = 100_000
"""How many feeds' follow counts are remembered, to spare a read at each new follow."""

ERASED_FOLLOWS = 5000
"""Follows that an erasure has in hand at once."""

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

    async def follow(self, links: Sequence[NewLink]) -> None:
        await self._check_room([link[:3] for link in links])
        await self._write([(f, s, t, b"" if at is None else b"%d" % at) for f, s, t, at in links])

    async def unfollow(self, links: Sequence[Link]) -> None:
        """A link with no time is removed even if its follow is dated in the future."""
        untimed = [(feed, source) for feed, source, time_us in links if time_us is None]
        times = [max(now_us(), found or 0) for found in await self.times(untimed)]
        timed = [(feed, source, time_us) for feed, source, time_us in links if time_us is not None]
        timed += [(*pair, time_us) for pair, time_us in zip(untimed, times, strict=True)]
        await self._write([(*link, None) for link in timed])

    async def erase(self, feed: bytes, erasure: Erasure) -> None:
        """Ends follows in both directions. Ended ones too: only one side may have been written."""
        for side in (_SOURCES, _FOLLOWERS):
            part = Slice(side + feed, limit=ERASED_FOLLOWS)
            while columns := (await self._rows.read(SPACE, [part], deleted=True))[0]:
                await self._write(
                    [
                        (feed, other, t, None) if side == _SOURCES else (other, feed, t, None)
                        for other, stamp, _ in columns
                        if (t := erasure.removal_time(stamp)) is not None
                    ]
                )
                part = part._replace(start=columns[-1][0] + b"\0")

    async def get(self, pairs: Sequence[tuple[bytes, bytes]]) -> list[Follow | None]:
        found = zip(pairs, await self._find(pairs), strict=True)
        return [_follow(*pair, *version) if version else None for pair, version in found]

    async def times(self, pairs: Sequence[tuple[bytes, bytes]]) -> list[int | None]:
        return [version[0] if version else None for version in await self._find(pairs)]

    async def page(
        self, feed: bytes, limit: int, cursor: str | None, *, followers: bool
    ) -> FollowPage:
        start = cursors.decode(cursor, bytes) if cursor else b""
        key = (_FOLLOWERS if followers else _SOURCES) + feed
        [columns] = await self._rows.read(SPACE, [Slice(key, start, limit=limit + 1)])
        follows = []
        for other, stamp, value in columns[:limit]:
            follower, source = (other, feed) if followers else (feed, other)
            follows.append(_follow(follower, source, stamp, value))
        more = len(columns) > limit
        return FollowPage(follows, cursors.encode(columns[limit - 1][0] + b"\0") if more else None)

    async def _find(self, pairs: Sequence[tuple[bytes, bytes]]) -> list[Version | None]:
        versions = await self._rows.get(
            SPACE, [(_SOURCES + feed, source) for feed, source in pairs]
        )
        return [version if version and version[1] is not None else None for version in versions]

    async def _write(self, links: Sequence[tuple[bytes, bytes, int, bytes | None]]) -> None:
        cells: list[Cell] = [(_SOURCES + feed, source, t, v, 0) for feed, source, t, v in links]
        cells += [(_FOLLOWERS + source, feed, t, v, 0) for feed, source, t, v in links]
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


def _follow(feed: bytes, source: bytes, time_us: int, value: bytes | None) -> Follow:
    since = from_us(int(value)) if value else None
    return Follow(feed.decode(), source.decode(), from_us(time_us), since)
