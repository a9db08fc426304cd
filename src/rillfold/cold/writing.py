"""Coding a stream of bytes into shards, each of which goes to its place as it is made."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

from xxhash import xxh3_128

from rillfold.cold import layout, shards
from rillfold.cold.place import Content, Place, pieces
from rillfold.cold.shards import STRIPE_BYTES, Label
from rillfold.cold.sites import Sites, reasons
from rillfold.cold.survey import Survey
from rillfold.errors import Unavailable

QUEUED_BLOCKS = 4
DISCARD_S = 6.0
"""How long a place gets to throw away a shard that was given up."""


class _Outlet:
    """One shard on its way to a place."""

    def __init__(self, place: Place, path: str) -> None:
        self.place = place
        self.queue: asyncio.Queue[tuple[bytes, ...]] = asyncio.Queue(QUEUED_BLOCKS)
        self.task = asyncio.create_task(place.put(path, self._content()))
        self.task.add_done_callback(self._ended)

    async def hand(self, parts: tuple[bytes, ...]) -> None:
        """No parts end the shard, and then this waits until it is durable."""
        with suppress(asyncio.QueueShutDown):
            await self.queue.put(parts)
        if self.task.done() or not parts:
            await asyncio.shield(self.task)

    async def _content(self) -> AsyncGenerator[bytes]:
        while parts := await self.queue.get():
            for part in parts:
                yield part

    def _ended(self, task: asyncio.Task[list[str]]) -> None:
        self.queue.shutdown(immediate=True)
        if not task.cancelled():
            task.exception()  # `hand` reports it, unless the write was given up first.


async def write(
    sites: Sites,
    survey: Survey,
    version: str,
    content: Content,
    homes: Mapping[int, Place],
    least: int,
) -> tuple[Label, list[int]]:
    """Writes the shards in `homes`, and returns those that are durable.

    It gives up once fewer than `least` can be. A place that fails is added to `survey.down`.
    """

    async def wait_for(shard: int, parts: tuple[bytes, ...]) -> None:
        outlet = live[shard]
        try:
            await sites.attempt(outlet.place, outlet.hand(parts))
        except Unavailable as error:
            survey.down[outlet.place] = str(error)
            live.pop(shard).task.cancel()

    async def deal(hands: dict[int, tuple[bytes, ...]]) -> None:
        waits = []
        for shard, parts in hands.items():
            if parts and not (live[shard].queue.full() or live[shard].task.done()):
                live[shard].queue.put_nowait(parts)
            else:
                waits.append(wait_for(shard, parts))
        await (asyncio.gather(*waits) if waits else asyncio.sleep(0))
        if len(live) < least:
            raise Unavailable(
                f"Only {len(live)} shards of {name!r:.100} could be written, and this needs"
                f" {least}. {reasons(survey.down)}"
            )

    name, whole, size_bytes = survey.name, xxh3_128(), 0
    live = {
        shard: _Outlet(place, layout.shard_path(name, version, shard))
        for shard, place in homes.items()
        if place not in survey.down
    }
    try:
        async with aclosing(_stripes(content)) as stripes:
            async for stripe in stripes:
                number, fragments = size_bytes // STRIPE_BYTES, shards.encode(stripe)
                whole.update(stripe)
                size_bytes += len(stripe)
                sums = {n: shards.checksum(fragments[n], version, n, number) for n in live}
                await deal({shard: (sums[shard], fragments[shard]) for shard in live})
        label = Label(name, version, size_bytes, whole.hexdigest())
        await deal({shard: (label.encode(shard),) for shard in live})
        await deal(dict.fromkeys(live, ()))
        return label, list(live)
    finally:
        if unfinished := [outlet.task for outlet in live.values() if outlet.task.cancel()]:
            await asyncio.wait(unfinished, timeout=DISCARD_S)


async def _stripes(content: Content) -> AsyncGenerator[bytes]:
    run: list[bytes | memoryview] = []
    room = STRIPE_BYTES
    async for piece in pieces(content):
        start = 0
        while len(piece) - start >= room:
            whole = len(piece) == room
            yield b"".join([*run, piece if whole else memoryview(piece)[start : start + room]])
            run, start, room = [], start + room, STRIPE_BYTES
        if start < len(piece):
            run.append(piece[start:])
            room -= len(piece) - start
    if run:
        yield b"".join(run)
