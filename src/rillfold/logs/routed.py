"""Two logs as one: a store's own for its streams, and another for its user's topics."""

import asyncio
from collections.abc import Sequence

from rillfold.errors import RillfoldError
from rillfold.logs.contract import Extent, Fetched, Log, Record, Topic


class RoutedLog(Log):
    def __init__(self, own: Log, foreign: Log) -> None:
        self._own, self._foreign = own, foreign
        self.partitions, self.local = own.partitions, own.local

    async def append(
        self, topic: Topic, time_us: int, payloads: Sequence[tuple[int, bytes]]
    ) -> None:
        await self._log_of(topic).append(topic, time_us, payloads)

    async def extents(self, topics: Sequence[Topic]) -> list[list[Extent]]:
        return [(await self._log_of(topic).extents([topic]))[0] for topic in topics]

    async def share(self, topics: Sequence[Topic]) -> list[list[Extent] | RillfoldError]:
        foreign = iter(await self._foreign.share([t for t in topics if t.foreign]))
        own = iter(await self._own.share([t for t in topics if not t.foreign]))
        return [next(foreign if topic.foreign else own) for topic in topics]

    async def read(self, topic: Topic, partition: int, offset: int, max_bytes: int) -> Fetched:
        return await self._log_of(topic).read(topic, partition, offset, max_bytes)

    async def wait(self, timeout_s: float) -> None:
        waits = [asyncio.ensure_future(log.wait(timeout_s)) for log in (self._own, self._foreign)]
        try:
            await next(asyncio.as_completed(waits))
        finally:
            for wait in waits:
                wait.cancel()

    async def trim(self, topic: Topic, partition: int, offset: int, time_us: int) -> None:
        await self._log_of(topic).trim(topic, partition, offset, time_us)

    async def drop(self, topic: Topic) -> None:
        await self._log_of(topic).drop(topic)

    async def close(self) -> None:
        """Whoever opened the two closes them."""

    async def amend(
        self, topic: Topic, partition: int, changes: Sequence[tuple[Record, Record | None]]
    ) -> bool:
        return await self._log_of(topic).amend(topic, partition, changes)

    async def size(self, topic: Topic) -> int | None:
        return await self._log_of(topic).size(topic)

    async def compact(self, *, thorough: bool = False) -> None:
        await self._own.compact(thorough=thorough)

    async def file_bytes(self) -> int | None:
        return await self._own.file_bytes()

    def _log_of(self, topic: Topic) -> Log:
        return self._foreign if topic.foreign else self._own
