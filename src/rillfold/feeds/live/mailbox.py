"""Notices by way of the store, for a writer and a watcher that share no cluster.

A process with watchers signs in. A writer that finds a stranger signed in posts its notices to a
ring of cells, which such processes poll. Everything lies in one row for each period of time and
expires with it, so a process that dies leaves nothing behind.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence

from rillfold import limits
from rillfold.cluster import Cluster
from rillfold.concurrency import Batcher
from rillfold.engines.contract import Cell, Rows, prefixed
from rillfold.engines.purge import pages
from rillfold.feeds.live.notices import Notice, pack, unpack
from rillfold.times import now_us

SPACE = "live"
"""Holds nothing that is worth a backup."""

PERIOD_S = 300
SKEW_S = 60
"""How far apart the processes' clocks may be."""
STALL_S = 30
"""A reader that has not polled for this long may have missed a row."""
TRUSTED_S = 0.2
"""How long a writer goes by what it last read of who is signed in, and so how long it takes to."""
RING = 256
"""Posts by one writer that a reader may be behind by."""
POST_BYTES = 4 * limits.MIB
"""What is written at once, well within what lands together."""
READ_POSTS = 32

_READER, _HEAD, _POST = b"r", b"h", b"p"
type _Sender = tuple[int, bytes]
"""(period, process)."""


class Mailbox:
    def __init__(self, rows: Rows, cluster: Callable[[], Cluster]) -> None:
        self._rows, self._cluster = rows, cluster
        self._me = os.urandom(8)
        self._readers: set[str] = set()
        self._trusted_until_s = 0.0
        self._look = Batcher(self._read_readers)
        self.post = Batcher(self._write_posts)
        self._period = self._posted = 0
        self._signed: tuple[int, str] | None = None
        self._taken: dict[_Sender, int] = {}
        self._polled_s = 0.0

    async def has_strangers(self) -> bool:
        """Whether a process that the cluster does not reach has watchers. Ask after writing."""
        if time.monotonic() >= self._trusted_until_s:
            await self._look(None)
        return bool(self._readers) and not self._readers <= {m.id for m in self._cluster().members}

    async def sign_in(self) -> None:
        """From when this returns, every write that is acknowledged gets here."""
        await self._renew()
        await asyncio.sleep(TRUSTED_S)
        self._polled_s = time.time()
        self._taken = await self._heads()

    async def sign_out(self) -> None:
        signed, self._signed = self._signed, None
        if signed:
            await self._sign(signed[0], None)

    async def collect(self, deliver: Callable[[list[Notice]], None]) -> bool:
        """Delivers what others have posted since the last call. False if some of it is lost."""
        await self._renew()
        polled_s, heads = time.time(), await self._heads()
        complete = abs(time.time() - self._polled_s) < STALL_S
        for (period, sender), last in heads.items():
            taken = self._taken.get((period, sender), 0)
            complete &= last - taken <= RING
            due = range(max(taken, last - RING) + 1, last + 1)
            for part in (due[at : at + READ_POSTS] for at in range(0, len(due), READ_POSTS)):
                places = [(_row(period), _slot(sender, number)) for number in part]
                for number, post in zip(part, await self._rows.get(SPACE, places), strict=True):
                    if post and post[0] == number and post[1]:
                        deliver(unpack(post[1]))
                    else:
                        complete = False
        self._taken, self._polled_s = heads, polled_s
        return complete

    async def _heads(self) -> dict[_Sender, int]:
        periods = sorted({_period(-SKEW_S - STALL_S), _period(SKEW_S)})
        rows = await self._rows.read(SPACE, [prefixed(_row(period), _HEAD) for period in periods])
        return {
            (period, column[1:]): last
            for period, row in zip(periods, rows, strict=True)
            for column, last, _ in row
            if column[1:] != self._me
        }

    async def _renew(self) -> None:
        due = _period(), self._cluster().id
        if due != self._signed:
            await self._sign(due[0], due[1].encode())
            self._signed = due

    async def _sign(self, period: int, member: bytes | None) -> None:
        """In the periods on either side too, for writers whose clocks differ."""
        stamp, periods = now_us(), range(period - 1, period + 3)
        await self._rows.write(
            SPACE, [_cell(p, _READER + self._me, stamp, member) for p in periods]
        )

    async def _read_readers(self, askers: list[None]) -> list[None]:
        began_s = time.monotonic()
        [row] = await self._rows.read(SPACE, [prefixed(_row(_period()), _READER)])
        self._readers = {v.decode() for column, _, v in row if v and column[1:] != self._me}
        self._trusted_until_s = began_s + TRUSTED_S
        return askers

    async def _write_posts(self, batches: list[Sequence[Notice]]) -> list[None]:
        """A post whose write fails keeps its number, so that readers notice the hole."""
        if (period := _period()) > self._period:
            self._period, self._posted = period, 0
        posts = list(pack([notice for notices in batches for notice in notices]))
        cells: list[Cell] = []
        size = 0
        for count, post in enumerate(posts, 1):
            self._posted += 1
            cells.append(_cell(self._period, _slot(self._me, self._posted), self._posted, post))
            if (size := size + len(post)) >= POST_BYTES or count == len(posts):
                head = _cell(self._period, _HEAD + self._me, self._posted, b"")
                await self._rows.write(SPACE, [*cells, head])
                cells, size = [], 0
        return [None] * len(batches)


async def discard_posts(rows: Rows) -> None:
    """For an erasure, since posts hold items' data. Their readers see the hole, and reload."""
    async for cells in pages(lambda cursor: rows.scan(SPACE, cursor)):
        posts = [cell for cell in cells if cell[3] and cell[1].startswith(_POST)]
        await rows.write(SPACE, [(*post[:3], None, post[4]) for post in posts])


def _period(ahead_s: float = 0) -> int:
    return int(time.time() + ahead_s) // PERIOD_S


def _row(period: int) -> bytes:
    return b"%d" % period


def _slot(sender: bytes, number: int) -> bytes:
    return b"%b%b%d" % (_POST, sender, number % RING)


def _cell(period: int, column: bytes, stamp: int, value: bytes | None) -> Cell:
    return _row(period), column, stamp, value, (period + 2) * PERIOD_S
