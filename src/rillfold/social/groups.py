"""Grouping a feed's items as it is read.

Time is cut into windows, and each is grouped as a whole, so that its counts are exact. A *span* is
what is grouped at once: a window, or a part of one that is too large. A page that stops inside a
span goes on below the newest item of its last group. Its cursor names the groups that were shown
and reach further down, so that whatever is removed meanwhile, no item is counted twice.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from rillfold import cursors, limits
from rillfold.engines.contract import Hit, Window
from rillfold.feeds.fields import texts_of, value_of
from rillfold.feeds.reader import (
    CursorEdge,
    CursorTime,
    Edge,
    Reader,
    Taken,
    for_cursor,
    from_cursor,
)
from rillfold.feeds.types import Item
from rillfold.social import shown
from rillfold.social.types import Group
from rillfold.stats.calendar import Calendar
from rillfold.times import DAY, EARLIEST_US, from_us

MONDAY = date(1970, 1, 5)
"""Windows of whole days are counted from here, so that weeks start on a Monday."""


class Grouping(NamedTuple):
    by: list[str]
    window_us: int
    actor: str
    sample: int
    calendar: Calendar

    def start_of(self, time_us: int) -> int:
        """A window starts at a local midnight, or a whole number of shorter windows after one."""
        midnight = self.calendar.floor("day", time_us)
        if self.window_us < DAY:
            return time_us - (time_us - midnight) % self.window_us
        day = from_us(midnight).astimezone(self.calendar.zone).date()
        days_in = (day - MONDAY).days % (self.window_us // DAY)
        # By way of noon, since the clocks may have changed in between.
        return self.calendar.floor("day", midnight - days_in * DAY + DAY // 2)


class Members(NamedTuple):
    """One group's items, newest first."""

    identity: bytes
    hits: list[Hit]
    items: list[Item]
    actors: list[str | None]
    partial: bool

    def describe[Shape: Group](self, shape: type[Shape], grouping: Grouping, *more: Any) -> Shape:
        actors = [actor for actor in dict.fromkeys(self.actors) if actor is not None]
        newest, sample = self.items[0], grouping.sample
        return shape(
            blake2b(self.identity, digest_size=8).hexdigest(),
            {field: value_of(newest.data, field) for field in grouping.by},
            newest.time,
            len(self.items),
            len(actors),
            actors[:sample],
            self.items[:sample],
            self.partial,
            *more,
        )


class _Cursor(NamedTuple):
    below: CursorEdge
    split_us: CursorTime | None
    """The start of the last window that took several spans."""
    bottom: CursorEdge | None
    """The lowest place in the span that the page stopped in, if it did."""
    shown: bytes


async def read_groups(
    reader: Reader,
    grouping: Grouping,
    limit: int,
    cursor: str | None,
    *,
    newest: Taken | None = None,
    keep: Callable[[Members], bool] | None = None,
    oldest_us: int = EARLIEST_US,
) -> tuple[list[Members], str | None]:
    """The groups to `keep`, of which none is older than `oldest_us`, and the next cursor.

    `newest` is the top of the feed, if that has been read already.
    """
    bottom: Edge | None = None
    split_us, passed = None, set()
    if cursor:
        below, split_us, end, packed = cursors.decode(cursor, _Cursor)
        ahead, passed = Taken([], [], from_cursor(below)), shown.unpack(packed)
        bottom = from_cursor(end) if end else None
    else:
        ahead = newest or await reader.take(Window(limit))
    page: list[Members] = []
    grouped = 0
    while True:
        if not ahead.hits and ahead.edge:
            ahead = await reader.take(Window(max(limit - len(page), grouped // 2), ahead.edge))
        if not ahead.hits or ahead.hits[0][0] < oldest_us:
            more = ahead.edge if ahead.edge and ahead.edge[0] >= oldest_us else None
            if more is None or ahead.hits:
                return page, None
            return page, _encode(more, split_us, bottom, passed)
        if bottom and ahead.hits[0][:2] < bottom:
            bottom, passed = None, set()

        start_us = grouping.start_of(int(ahead.hits[0][0]))
        ahead, size, bottom = await _span(reader, ahead, start_us, bottom)
        hits, items = ahead.hits[:size], ahead.items[:size]
        places = _places(grouping, hits, items, capped=not passed)
        if (taken := sum(map(len, places.values()))) < size:
            size, bottom = taken, hits[taken - 1][:2]
        if bottom > (start_us, b""):
            split_us = start_us

        open_groups: list[Members] = []
        for group in _members(grouping, start_us, places, hits, items, split_us == start_us):
            if not (passed and shown.digest(group.identity) in passed):
                wanted = keep is None or keep(group)
                if wanted and len(page) == limit:
                    edge = page[-1].hits[0][:2]
                    reach_on = (each for each in open_groups if each.hits[-1][:2] < edge)
                    passed.update(shown.digest(each.identity) for each in reach_on)
                    return page, _encode(edge, split_us, bottom, passed)
                page += [group] if wanted else []
                open_groups += [group] if len(group.hits) > 1 else []

        ahead = Taken(ahead.hits[size:], ahead.items[size:], ahead.edge)
        last, bottom, passed, grouped = bottom, None, set(), grouped + size
        if len(page) == limit or grouped >= limits.GROUP_ITEMS:
            if not ahead.hits and ahead.edge:
                ahead = await reader.take(Window(1, ahead.edge))
            ended = ahead.hits[0][0] < oldest_us if ahead.hits else ahead.edge is None
            return page, None if ended else _encode(last, split_us, None, ())


async def _span(
    reader: Reader, ahead: Taken, start_us: int, bottom: Edge | None
) -> tuple[Taken, int, Edge]:
    """What has been read, how many of those items are in the next span, and where that ends.

    A span that was begun on an earlier page has its end already, and room for late arrivals.
    """
    room = limits.GROUP_ITEMS * (2 if bottom else 1)
    bottom = bottom or (float(start_us), b"")
    ahead = await reader.extend(ahead, bottom, room)
    end = max(bottom, ahead.edge or bottom)
    return ahead, bisect_left(ahead.hits, True, key=lambda hit: hit[:2] < end), end


def _places(
    grouping: Grouping, hits: list[Hit], items: list[Item], *, capped: bool
) -> dict[Any, list[int]]:
    """The indices of each group's items. An item that has none of the fields stands alone."""
    places: dict[Any, list[int]] = {}
    alone, several = (None,) * len(grouping.by), 0
    for index, key in enumerate(zip(*[texts_of(items, f) for f in grouping.by], strict=True)):
        if key == alone:
            places[hits[index][:2]] = [index]
        elif (found := places.get(key)) is None:
            places[key] = [index]
        elif len(found) == 1 and (several := several + 1) > limits.OPEN_GROUPS and capped:
            break
        else:
            found.append(index)
    return places


def _members(
    grouping: Grouping,
    start_us: int,
    places: dict[Any, list[int]],
    hits: list[Hit],
    items: list[Item],
    partial: bool,
) -> Iterator[Members]:
    for key, indices in places.items():
        own = [items[index] for index in indices]
        identity = msgspec.msgpack.encode((start_us, key))
        actors = texts_of(own, grouping.actor)
        yield Members(identity, [hits[index] for index in indices], own, actors, partial)


def _encode(below: Edge, split_us: int | None, bottom: Edge | None, passed: Iterable[bytes]) -> str:
    end = for_cursor(bottom) if bottom else None
    return cursors.encode((for_cursor(below), split_us, end, shown.pack(passed)))
