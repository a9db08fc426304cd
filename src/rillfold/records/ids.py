"""Snowflake ids: 41 bits of milliseconds, 10 of node and 12 of sequence.

A process reserves a span of one node's milliseconds in the store before it uses them, and no span
is given out twice. The clock only chooses where a span starts, so no clock can cause a duplicate.
"""

import asyncio
import os
import random
from collections.abc import Callable

from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.errors import Invalid, Unavailable, Unsupported
from rillfold.times import wall_us

NODES_SPACE = "records-nodes"
EPOCH_MS = 1_288_834_974_657
"""Twitter's, so that common tools read the time. Ids have 19 digits, and last until 2080."""
TIME_BITS, NODE_BITS, SEQUENCE_BITS = 41, 10, 12
SEQUENCE = 1 << SEQUENCE_BITS

CONFIGURED = range(512)
LEASED = range(512, 1 << NODE_BITS)
SPAN_MS = 10_000
ATTEMPTS = 16


class Ids:
    _next_tick: int
    _end_ms: int

    def __init__(
        self, engine: Engine, node: int | None = None, wall_us: Callable[[], int] = wall_us
    ) -> None:
        self._engine, self._configured, self._wall_us = engine, node, wall_us
        self._start_afresh()

    async def take(self, count: int) -> list[int]:
        """New ids, each higher than the last that this process took."""
        if self._process != os.getpid():
            self._start_afresh()
        ids: list[int] = []
        async with self._turn:
            while len(ids) < count:
                # A tick is a millisecond and a sequence. A full millisecond borrows the next.
                tick = max(self._next_tick, self._now_ms() * SEQUENCE)
                ms, sequence = divmod(tick, SEQUENCE)
                if ms >= self._end_ms:
                    start_ms = await self._reserve(ms)
                    self._next_tick, self._end_ms = start_ms * SEQUENCE, start_ms + SPAN_MS
                    ms, sequence = start_ms, 0
                if ms >> TIME_BITS:
                    raise Invalid("The clock is past 2080, the last year of Snowflake ids.")
                first = (ms << NODE_BITS | self._node) << SEQUENCE_BITS | sequence
                run = min(count - len(ids), SEQUENCE - sequence)
                ids += range(first, first + run)
                self._next_tick = ms * SEQUENCE + sequence + run
        return ids

    def _start_afresh(self) -> None:
        self._process, self._token, self._turn = os.getpid(), os.urandom(12), asyncio.Lock()
        self._node = _any_node() if self._configured is None else self._configured
        self._next_tick = self._end_ms = 0

    def _now_ms(self) -> int:
        return max(0, self._wall_us() // 1000 - EPOCH_MS)

    async def _reserve(self, from_ms: int) -> int:
        """Reserves a span of `self._node`, and returns its start."""
        reserve = self._lease if self._configured is None else self._announce
        for attempt in range(ATTEMPTS):
            if (start_ms := await reserve(from_ms, attempt)) is not None:
                return start_ms
        raise Unavailable("Other processes keep reserving the same ids first.")

    async def _lease(self, from_ms: int, attempt: int) -> int | None:
        """A node's guarded row has the end of its last span as its version."""
        try:
            guarded = self._engine.guarded
        except Unsupported as error:
            raise Unsupported(
                "To make ids here, give each server a number of its own with RILLFOLD_NODE_ID,"
                f" or send ids of your own. Leasing a number takes a guarded row. {error}"
            ) from None
        key = self._node.to_bytes(2)
        [row] = await guarded.get(NODES_SPACE, [key])
        # A node in use serves too, as a last resort: its ids are then ahead of the clock.
        if row.version <= from_ms or attempt >= ATTEMPTS // 2:
            start_ms = max(from_ms, row.version)
            if await guarded.swap(NODES_SPACE, key, row.version, start_ms + SPAN_MS, {}):
                return start_ms
        self._node, self._end_ms = _any_node(), 0
        return None

    async def _announce(self, from_ms: int, attempt: int) -> int | None:
        """Without compare-and-set: write down the span's end, and then look for a rival's.

        Of two processes with one node, such as a parent and its fork, at least one sees the other.
        """
        await asyncio.sleep(random.uniform(0, 0.005 * attempt))
        rows, key = self._engine.rows, self._node.to_bytes(2)
        [before] = await rows.read(NODES_SPACE, [Slice(key)])
        start_ms = max([from_ms, *(end_ms for _, end_ms, _ in before)])
        cells: list[Cell] = [(key, self._token, start_ms + SPAN_MS, b"", 0)]
        await rows.write(NODES_SPACE, cells)
        [after] = await rows.read(NODES_SPACE, [Slice(key)])
        if any(end_ms > start_ms for token, end_ms, _ in after if token != self._token):
            return None
        # Ours is now the highest, and turns away whoever those would have.
        await rows.write(
            NODES_SPACE, [(key, t, end, None, 0) for t, end, _ in after if t != self._token]
        )
        return start_ms


def check_node(node: int | None) -> None:
    if node is not None and node not in CONFIGURED:
        raise Invalid(f"node_id is from 0 to {CONFIGURED[-1]}, not {node}. Higher ones are leased.")


def _any_node() -> int:
    return random.SystemRandom().choice(LEASED)
