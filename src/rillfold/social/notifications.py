"""Notifications: a feed's groups, with what has been seen and read."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

import msgspec

from rillfold import cursors, limits
from rillfold.engines.contract import Engine, Window
from rillfold.errors import Invalid, Unavailable
from rillfold.feeds.live.events import Event, EventStream
from rillfold.feeds.live.watchers import MARKED, Watcher
from rillfold.feeds.reader import Edge, Reader, Taken
from rillfold.feeds.service import Feeds
from rillfold.feeds.types import Counts
from rillfold.social import marks
from rillfold.social.groups import Grouping, read_groups
from rillfold.social.marks import Lookup, Marked, Marks, prints_of, time_of
from rillfold.social.types import Notification, NotificationPage
from rillfold.times import EARLIEST_US, LATEST_US, now_us

type Only = Literal["unseen", "unread"]

_COUNTED = limits.BADGE_ITEMS + 1
"""One item past a badge, which tells whether there are more. A group's state goes by as many, and
its mark covers more, so that it stays read when some of them are removed."""


class Notifications:
    def __init__(self, engine: Engine, feeds: Feeds) -> None:
        self._rows, self._feeds = engine.rows, feeds

    async def page(
        self, feed: bytes, grouping: Grouping, only: Only | None, limit: int, cursor: str | None
    ) -> NotificationPage:
        reader, state = await self._feeds.reader(feed), (await marks.read(self._rows, feed)).marks
        newest = await reader.take(Window(_COUNTED))
        seen, read = Lookup(state.seen), Lookup(state.read)
        marked, lookup = (state.seen, seen) if only == "unseen" else (state.read, read)
        groups, following = await read_groups(
            reader,
            grouping,
            limit,
            cursor,
            newest=newest,
            keep=(lambda group: bool(lookup.unmarked(prints_of(group.hits[:_COUNTED]))))
            if only
            else None,
            oldest_us=marked.floor_us + 1 if only else EARLIEST_US,
        )
        notifications = []
        for group in groups:
            prints = prints_of(group.hits[: limits.GROUP_MARK_ITEMS])
            states = not seen.unmarked(prints[:_COUNTED]), not read.unmarked(prints[:_COUNTED])
            token = cursors.encode(b"".join(prints))
            notifications.append(group.describe(Notification, grouping, *states, token))
        counts = _count(reader, newest, seen, read)
        return NotificationPage(notifications, counts, following, reader.missing)

    async def counts(self, feed: bytes) -> Counts:
        reader, state = await self._feeds.reader(feed), (await marks.read(self._rows, feed)).marks
        newest = await reader.take(Window(_COUNTED))
        return _count(reader, newest, Lookup(state.seen), Lookup(state.read))

    async def mark_all(
        self, feed: bytes, time_us: int, until_us: int | None, *, read: bool
    ) -> Counts:
        """Marks the items up to `until_us`, unless this call or a later one has done so."""
        stored = await marks.read(self._rows, feed)
        new = Marked()
        if _is_fresh(stored.marks.read if read else stored.marks.seen, time_us):
            reader = await self._feeds.reader(feed)
            below = None if until_us is None else (float(until_us + 1), b"")
            newest = await _newest(reader, below)
            new = Marked(b"".join(newest), all_us=time_us).trimmed(newest, now_us())
        return await self._mark(feed, stored, Marks(new, new if read else Marked()))

    async def mark_read(self, feed: bytes, tokens: Sequence[str]) -> Counts:
        new = Marked(b"".join(map(_unpack, tokens)))
        return await self._mark(feed, await marks.read(self._rows, feed), Marks(new, new))

    async def erase(self, feed: bytes) -> None:
        await marks.replace(self._rows, feed, await marks.read(self._rows, feed), None)

    def with_counts(self, feed: bytes, watcher: Watcher) -> EventStream:
        return _Counting(watcher, lambda: self.counts(feed))

    async def _mark(self, feed: bytes, stored: marks.Stored, new: Marks) -> Counts:
        """Writes even if nothing is new: what was read may be a write that failed halfway."""
        merged = stored.marks.union(new)
        if any(marked.overflows for marked in merged):
            newest = await _newest(await self._feeds.reader(feed, controlled=False))
            merged = Marks(*(marked.trimmed(newest, now_us()) for marked in merged))
        async with self._feeds.announcer.around("marks", [(feed,)]):
            await marks.replace(self._rows, feed, stored, merged)
        return await self.counts(feed)


class _Counting(EventStream):
    """A watcher's events, with `counts` at the start and whenever they change."""

    def __init__(self, watcher: Watcher, count: Callable[[], Awaitable[Counts]]) -> None:
        self.ended, self._watcher, self._count = watcher.ended, watcher, count
        self._counts: Counts | None = None
        self._held: list[Event] = []
        """Kept here while they are counted, since `receive` may be cancelled."""
        self._counting: asyncio.Future[Counts] | None = None
        watcher.hears_marks = True
        watcher.put(MARKED)

    async def receive(self) -> list[Event]:
        while True:
            self._held = self._held or await self._watcher.receive()
            if not self._held or self.ended.is_set():
                return []
            self._counting = self._counting or asyncio.ensure_future(self._count())
            await asyncio.wait([counting := self._counting])
            held, self._held, self._counting = self._held, [], None
            if counting.cancelled() or isinstance(counting.exception(), Unavailable):
                self.close()  # The client reconnects, and is told to reload.
                return []
            events = [event for event in held if event is not MARKED]
            if (counts := counting.result()) != self._counts:
                self._counts = counts
                events.append(Event("counts", msgspec.json.encode(counts)))
            if events:
                return events

    def close(self) -> None:
        self._watcher.close()
        if self._counting:
            self._counting.cancel()


def _count(reader: Reader, newest: Taken, seen: Lookup, read: Lookup) -> Counts:
    prints = prints_of(newest.hits)
    top, below = prints[: limits.BADGE_ITEMS], prints[limits.BADGE_ITEMS :]
    more = bool(seen.unmarked(below)), bool(read.unmarked(below))
    return Counts(seen.unmarked(top), read.unmarked(top), *more, reader.missing)


def _is_fresh(marked: Marked, time_us: int) -> bool:
    """A call from a clock that is far ahead does not hold up the ones after it."""
    return time_us > marked.all_us or time_us < marked.all_us > now_us()


async def _newest(reader: Reader, below: Edge | None = None) -> list[bytes]:
    """One more than can be marked. It must not be short for a feed that is missing."""
    hits, _, _ = await reader.take(Window(limits.MARKED_ITEMS + 1, below))
    if reader.missing:
        raise Unavailable(f"The feed {reader.missing[0]!r} cannot be reached.")
    return prints_of(hits)


def _unpack(token: str) -> bytes:
    refusal = Invalid(f"{token!r:.60} is not the `mark` of a notification.")
    try:
        packed = cursors.decode(token, bytes)
    except Invalid:
        raise refusal from None
    whole = len(packed) % marks.PRINT_BYTES == 0
    if not (whole and 0 < len(packed) <= limits.GROUP_MARK_ITEMS * marks.PRINT_BYTES):
        raise refusal
    if time_of(max(marks.split(packed))) > LATEST_US:
        raise refusal
    return packed
