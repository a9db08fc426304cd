"""Mutes and blocks: a row for each feed, which a page reads along with the follows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rillfold import cursors, limits
from rillfold.engines.contract import Cell, Column, Engine, Slice
from rillfold.errors import TooLarge
from rillfold.feeds.erasures import Erasure
from rillfold.feeds.fields import has_any
from rillfold.feeds.layers import SPACE
from rillfold.feeds.live.announcer import Announcer
from rillfold.feeds.types import Control, ControlPage
from rillfold.times import from_us

_ROW = b"!"
_BLOCKED_BY, _BLOCKS, _MUTES = b"a", b"b", b"m"
"""In this order, so that a feed's own controls are one range."""
_SEPARATOR = b"\xff"


class Change(NamedTuple):
    feed: bytes
    kind: Literal["mute", "block"]
    field: bytes
    """Empty if the target is a feed."""
    target: bytes
    time_us: int

    @property
    def place(self) -> tuple[bytes, bytes]:
        kind = _MUTES if self.kind == "mute" else _BLOCKS
        return _ROW + self.feed, kind + self.field + _SEPARATOR + self.target


def controls_of(feed: bytes) -> Slice:
    return Slice(_ROW + feed)


class Sight:
    """What a feed shows, from the columns of its follows and of its controls."""

    __slots__ = ("feeds", "muted", "since")

    def __init__(self, feed: bytes, follows: Sequence[Column], controls: Sequence[Column]) -> None:
        self.muted: dict[str, set[str]] = {}
        """The values that hide an item, for each field of its data."""
        hidden = set()
        for column, _, _ in controls:
            field, _, target = column[1:].partition(_SEPARATOR)
            if field:
                self.muted.setdefault(field.decode(), set()).add(target.decode())
            else:
                hidden.add(target)
        if hidden:
            follows = [follow for follow in follows if follow[0] not in hidden]
        self.feeds = [feed, *[source for source, _, _ in follows]]
        self.since = {source: int(value) for source, _, value in follows if value}
        """The time of the earliest item to show, for the sources that have one."""
        self.since.pop(feed, None)

    def mutes(self, data: object) -> bool:
        return any(has_any(data, field, values) for field, values in self.muted.items())


class Controls:
    def __init__(self, engine: Engine, announcer: Announcer) -> None:
        self._rows, self._announcer = engine.rows, announcer

    async def put(self, changes: Sequence[Change]) -> None:
        columns: dict[bytes, set[bytes]] = {}
        for change in changes:
            columns.setdefault(change.feed, set()).add(change.place[1])
        stored = await self._rows.read(SPACE, [_own(feed) for feed in columns])
        for (feed, new), row in zip(columns.items(), stored, strict=True):
            if len(new.union(column for column, _, _ in row)) > limits.CONTROLS:
                raise TooLarge(
                    f"{feed.decode()!r} may have up to {limits.CONTROLS:,} mutes and blocks."
                )
        await self._write(changes, b"")

    async def lift(self, changes: Sequence[Change]) -> None:
        await self._write(changes, None)

    async def times(self, changes: Sequence[Change]) -> list[int | None]:
        """Since when each of these controls has stood, if it does."""
        versions = await self._rows.get(SPACE, [change.place for change in changes])
        return [found[0] if found and found[1] is not None else None for found in versions]

    async def get(self, changes: Sequence[Change]) -> list[Control | None]:
        found = zip(changes, await self.times(changes), strict=True)
        return [None if t is None else _control(change._replace(time_us=t)) for change, t in found]

    async def barred(self, links: Sequence[tuple[bytes, bytes, int]]) -> list[bool]:
        """For each (feed, source, time), whether a block between the two stands, or did since."""
        places = [
            (_ROW + feed, kind + _SEPARATOR + source)
            for feed, source, _ in links
            for kind in (_BLOCKS, _BLOCKED_BY)
        ]
        versions = await self._rows.get(SPACE, places)
        return [
            any(v and (v[1] is not None or link[2] <= v[0]) for v in versions[2 * n : 2 * n + 2])
            for n, link in enumerate(links)
        ]

    async def page(self, feed: bytes, limit: int, cursor: str | None) -> ControlPage:
        start = max(cursors.decode(cursor, bytes), _BLOCKS) if cursor else _BLOCKS
        [columns] = await self._rows.read(SPACE, [Slice(_ROW + feed, start, limit=limit + 1)])
        controls = [_control(_change(feed, *column[:2])) for column in columns[:limit]]
        more = len(columns) > limit
        return ControlPage(controls, cursors.encode(columns[limit][0]) if more else None)

    async def erase(self, feed: bytes, erasure: Erasure) -> None:
        """Others' blocks of this feed are theirs, and stay."""
        [columns] = await self._rows.read(SPACE, [_own(feed)], deleted=True)
        times = [(column, erasure.removal_time(stamp)) for column, stamp, _ in columns]
        await self.lift([_change(feed, column, t) for column, t in times if t is not None])

    async def _write(self, changes: Sequence[Change], value: bytes | None) -> None:
        cells: list[Cell] = [(*change.place, change.time_us, value, 0) for change in changes]
        cells += [
            (_ROW + target, _BLOCKED_BY + _SEPARATOR + feed, time_us, value, 0)
            for feed, kind, _, target, time_us in changes
            if kind == "block"
        ]
        async with self._announcer.around("follows", [(cell[0][1:],) for cell in cells]):
            await self._rows.write(SPACE, cells)


def _own(feed: bytes) -> Slice:
    return Slice(_ROW + feed, _BLOCKS)


def _change(feed: bytes, column: bytes, time_us: int) -> Change:
    field, _, target = column[1:].partition(_SEPARATOR)
    return Change(feed, "mute" if column[:1] == _MUTES else "block", field, target, time_us)


def _control(change: Change) -> Control:
    feed, kind, field, target, time_us = change
    return Control(kind, feed.decode(), target.decode(), field.decode() or None, from_us(time_us))
