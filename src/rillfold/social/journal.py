"""Votes that are being written, so that others can finish what a dead writer began.

A writer has one cell, which holds its batch until that is done. After a failure it leaves the cell
as it is, and takes another.
"""

import os
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from rillfold.concurrency import require_loop
from rillfold.engines.contract import Rows, Slice
from rillfold.social.tallies import Vote
from rillfold.times import SECOND, now_us

SPACE = "reacting"

ROWS = 8
LOOK_S = 1.0
"""How often a process that reads reactions looks for abandoned votes."""
ABANDONED_US = 2 * SECOND
"""A batch this old is finished by whoever finds it. That is harmless if its writer lives."""
CLEARED_S = 600


class Journal:
    def __init__(self, rows: Rows, write: Callable[[Sequence[Vote]], Awaitable[None]]) -> None:
        self._rows, self._write = rows, write
        self._slot = os.urandom(8)
        self._looked_s: float | None = None
        """None at first and after a failure, when a look takes batches of any age."""

    async def write(self, votes: Sequence[Vote]) -> None:
        """One call at a time."""
        slot, stamp = self._slot, now_us()
        try:
            entry = _row(slot), slot, stamp, msgspec.msgpack.encode(votes), 0
            await self._rows.write(SPACE, [entry])
            await self._finish(slot, stamp, votes)
        except BaseException:
            self._slot, self._looked_s = os.urandom(8), None
            raise

    async def finish_abandoned(self) -> None:
        began_s, looked_s = time.monotonic(), self._looked_s
        if looked_s is not None and began_s < looked_s + LOOK_S:
            return
        rows = await self._rows.read(SPACE, [Slice(bytes([row])) for row in range(ROWS)])
        for slot, stamp, votes in (column for row in rows for column in row):
            old = looked_s is None or abs(now_us() - stamp) > ABANDONED_US
            if votes and old and slot != self._slot:
                require_loop()
                await self._finish(slot, stamp, msgspec.msgpack.decode(votes, type=list[Vote]))
        if self._looked_s == looked_s:
            self._looked_s = began_s

    async def _finish(self, slot: bytes, stamp: int, votes: Sequence[Vote]) -> None:
        await self._write(votes)
        cleared = _row(slot), slot, stamp, None, int(time.time()) + CLEARED_S
        await self._rows.write(SPACE, [cleared])


def _row(slot: bytes) -> bytes:
    return bytes([slot[0] % ROWS])
