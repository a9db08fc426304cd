"""The log's contract, on Kafka."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from rillfold.errors import Invalid, NotFound, RillfoldError, Unavailable
from rillfold.logs.contract import Extent, Fetched, Log, Topic
from rillfold.logs.kafka.address import Address
from rillfold.logs.kafka.clients import Clients
from rillfold.logs.kafka.group import Group
from rillfold.logs.kafka.reader import Reader
from rillfold.logs.kafka.topics import LATEST, Found, Shape, Topics
from rillfold.logs.kafka.writer import Writer

PEEK_S = 0.1
"""How soon a waiting folder notices what another process appended."""
READ_ATTEMPTS = 3


class KafkaLog(Log):
    local = False

    def __init__(self, address: Address, deployment: str) -> None:
        self.partitions = address.partitions
        self._clients = clients = Clients(address, f"{address.prefix}-{deployment}")
        self._stirred = asyncio.Event()
        self._topics, self._writer, self._reader = Topics(clients), Writer(clients), Reader(clients)
        self._group = Group(clients, self._stirred.set)
        self._creating = asyncio.Lock()
        self._lives: dict[str, bytes] = {}
        self._watched: dict[tuple[str, int], int] = {}
        """The ends of this process's partitions, as the folder last heard them."""

    def name_of(self, topic: Topic) -> str:
        """What Kafka calls a topic."""
        return topic.name if topic.foreign else f"{self._clients.name}-{topic.name}"

    async def append(
        self, topic: Topic, time_us: int, payloads: Sequence[tuple[int, bytes]]
    ) -> None:
        name = await self._ensure(topic)
        try:
            await self._writer.append(name, time_us, payloads)
        except Unavailable:
            self._topics.known.pop(name, None)  # It may have been deleted.
            raise
        self._stirred.set()

    async def extents(self, topics: Sequence[Topic]) -> list[list[Extent]]:
        extents = []
        for found in await self._look(topics):
            if isinstance(found, RillfoldError):
                raise found
            extents.append(found)
        return extents

    async def share(self, topics: Sequence[Topic]) -> list[list[Extent] | RillfoldError]:
        if not all(topic.foreign for topic in topics):
            self._writer.connect()
        shares = await self._look(topics)
        for index, (topic, found) in enumerate(zip(topics, shares, strict=True)):
            if found == []:
                try:
                    # Made now, its partitions are dealt out before the first event comes.
                    shares[index] = self._topics.known.get(await self._ensure(topic), [])
                except Unavailable as error:
                    shares[index] = error
        names = [self.name_of(topic) for topic in topics]
        self._group.share([name for name in names if name in self._lives])
        self._watched = {}
        for index, (name, found) in enumerate(zip(names, shares, strict=True)):
            if isinstance(found, list):
                dealt = [e._replace(mine=self._group.mine(name, e.partition)) for e in found]
                self._watched |= {(name, e.partition): e.end for e in dealt if e.mine}
                shares[index] = dealt
        return shares

    async def read(self, topic: Topic, partition: int, offset: int, max_bytes: int) -> Fetched:
        name = self.name_of(topic)
        known = self._topics.known.get(name, [])[partition:]
        for _ in range(READ_ATTEMPTS):
            if not known or known[0].end <= offset:
                known = (await self.extents([topic]))[0][partition:]
            if not known:
                return Fetched(b"", offset, offset, [])
            extent, known = known[0], []
            if (start := max(offset, extent.start)) >= extent.end:
                return Fetched(extent.source, start, start, [])
            fetched = await self._reader.read(name, extent, start, max_bytes, foreign=topic.foreign)
            # Records do not carry their topic's id, so it must be the same before and after.
            shape = (await self._topics.shapes([name]))[name]
            if not isinstance(shape, Shape):
                raise shape
            if fetched and extent.source in shape.sources:
                return fetched
        raise self._clients.failure(f"read the topic {name}", "it kept changing")

    async def wait(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not await self._is_stirred(PEEK_S):
                    ends = await self._topics.offsets(self._watched, LATEST)
                    if ends != self._watched:
                        break
        self._stirred.clear()

    async def trim(self, topic: Topic, partition: int, offset: int, time_us: int) -> None:
        await self._topics.trim(self._own(topic), partition, offset, time_us // 1000)

    async def drop(self, topic: Topic) -> None:
        await self._topics.delete(name := self._own(topic))
        self._note_life(name, [])

    async def close(self) -> None:
        await self._group.close()
        self._reader.renew()
        await asyncio.gather(self._writer.close(), self._topics.close(), self._clients.close())

    def _own(self, topic: Topic) -> str:
        if topic.foreign:
            raise Invalid(f"The topic {topic.name} is not Rillfold's to change.")
        return self.name_of(topic)

    async def _ensure(self, topic: Topic) -> str:
        name = self._own(topic)
        if name not in self._topics.known and not (await self.extents([topic]))[0]:
            async with self._creating:
                await self._topics.ensure(name, topic.partitions)
            self._note_life(name, self._topics.known.get(name, []))
        return name

    async def _look(self, topics: Sequence[Topic]) -> list[list[Extent] | RillfoldError]:
        names = [self.name_of(topic) for topic in topics]
        looks: list[list[Extent] | RillfoldError] = []
        for topic, name, found in zip(topics, names, await self._topics.look(names), strict=True):
            self._note_life(name, found)
            if isinstance(found, Unavailable):
                looks.append(Unavailable(*found.args))
            elif topic.foreign and not found:
                looks.append(NotFound(f"{self._clients.address} has no topic {name!r}."))
            else:
                looks.append(found)
        return looks

    def _note_life(self, name: str, found: Found) -> None:
        """Clients remember a topic's leaders and sequence numbers, which its successor lacks."""
        if isinstance(found, list):
            before = self._lives.pop(name, None)
            if found:
                self._lives[name] = found[0].source
            if before not in (None, self._lives.get(name)):
                self._writer.renew()
                self._reader.renew()

    async def _is_stirred(self, timeout_s: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stirred.wait(), timeout_s)
        return self._stirred.is_set()
