"""Turning changes into deltas under a few long-lived actors, so that values stay small.

A value keeps an entry for every actor that ever changed it, so an actor for each change would
grow without end. An actor can be used again on one condition: the state that it changes holds all
its earlier changes. So it makes one change to a value at a time, and is retired when the fate of
one is unknown, or when the store turns out to have lost one.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from rillfold.algebra.crdts.base import new_actor
from rillfold.concurrency import Batcher
from rillfold.errors import Conflict, Invalid
from rillfold.values.cells import Key
from rillfold.values.changes import Change, Prepared

type Prepare = Callable[[Key, str, Sequence[Change]], Awaitable[Prepared]]
type Merge = Callable[[Key, bytes], Awaitable[object]]

ACTORS = 16
"""Deltas that one writer has in flight for one value."""
REMEMBERED = 50_000
"""Recent (value, actor) pairs for which a store that has gone back in time is noticed."""


class Turn:
    """The sole use of one actor on one value."""

    def __init__(self, writer: Writer, key: Key, lane: int) -> None:
        self._writer, self._key, self._lane = writer, key, lane
        self._actor = writer.actors[lane]
        self.pending: Prepared | None = None
        """A delta that this actor has signed, and that is not known to be stored."""

    async def prepare(self, changes: Sequence[Change]) -> bytes:
        writer = self._writer
        prepared = await writer.prepare(self._key, self._actor, changes)
        if prepared.before < writer.progress.get((self._key, self._actor), 0):
            self.retire()
            prepared = await writer.prepare(self._key, self._actor, changes)
        self.pending = prepared
        return prepared.delta

    async def merge(self, delta: bytes) -> None:
        await self._writer.merge(self._key, delta)
        if self.pending and self.pending.delta == delta:
            progress, place = self._writer.progress, (self._key, self._actor)
            progress[place], self.pending = self.pending.after, None
            progress.move_to_end(place)
            if len(progress) > REMEMBERED:
                progress.popitem(last=False)

    def retire(self) -> None:
        actors = self._writer.actors
        if actors[self._lane] == self._actor:
            actors[self._lane] = new_actor()
        self._actor = actors[self._lane]


class _Busy:
    """A value that is being changed."""

    def __init__(self, batcher: Batcher[Change, None]) -> None:
        self.batcher = batcher
        self.users = 0
        self.room = asyncio.Semaphore(ACTORS)
        self.free = set(range(ACTORS))


class Writer:
    """It belongs to one process: a fork must make its own."""

    def __init__(self, prepare: Prepare, merge: Merge) -> None:
        self.prepare, self.merge = prepare, merge
        self.actors = [new_actor() for _ in range(ACTORS)]
        self.progress: OrderedDict[tuple[Key, str], int] = OrderedDict()
        self._busy: dict[Key, _Busy] = {}

    async def change(self, key: Key, change: Change) -> None:
        """Changes to one value that arrive together share a read and a write."""
        async with self._using(key) as busy:
            await busy.batcher(change)

    @asynccontextmanager
    async def turn(self, key: Key) -> AsyncIterator[Turn]:
        async with self._using(key) as busy, busy.room:
            busy.free.remove(lane := min(busy.free))
            turn = Turn(self, key, lane)
            try:
                yield turn
            finally:
                if turn.pending:
                    turn.retire()
                busy.free.add(lane)

    @asynccontextmanager
    async def _using(self, key: Key) -> AsyncIterator[_Busy]:
        if (busy := self._busy.get(key)) is None:
            busy = self._busy[key] = _Busy(Batcher(partial(self._write, key)))
        busy.users += 1
        try:
            yield busy
        finally:
            busy.users -= 1
            if not busy.users:
                del self._busy[key]

    async def _write(self, key: Key, changes: list[Change]) -> list[Exception | None]:
        try:
            async with self.turn(key) as turn:
                await turn.merge(await turn.prepare(changes))
        except (Invalid, Conflict) as error:
            if len(changes) == 1:
                return [error]
            # Nothing was written, and one caller's fault must not fail the others.
            half = len(changes) // 2
            return await self._write(key, changes[:half]) + await self._write(key, changes[half:])
        return [None] * len(changes)
