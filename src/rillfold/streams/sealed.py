"""The events that a restore brought, kept in the store as read-only sources of a stream's log.

They keep the ids and offsets that they had, so every total, mark and position that came with them
stays true. A source is a run of segments, each a row of one cell, and an index of them by end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from rillfold import limits
from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.engines.purge import purge_rows
from rillfold.errors import RillfoldError, Unavailable
from rillfold.logs.contract import Extent, Fetched, Log, Record, Topic

SPACE = "sealed"
SEGMENT_BYTES = 1 * limits.MIB
STEP_SEGMENTS = 64

_decode = msgspec.msgpack.Decoder(list[Record]).decode


class SealedLog(Log):
    """A log, with the sealed sources of each restored topic before its own partitions."""

    def __init__(self, live: Log, engine: Engine) -> None:
        self._live, self._engine, self._rows = live, engine, engine.rows
        self.partitions, self.local = live.partitions, live.local

    async def append(
        self, topic: Topic, time_us: int, payloads: Sequence[tuple[int, bytes]]
    ) -> None:
        await self._live.append(topic, time_us, payloads)

    async def extents(self, topics: Sequence[Topic]) -> list[list[Extent]]:
        found = await self._live.extents(topics)
        return [
            await self._sources(topic) + extents if topic.restored else extents
            for topic, extents in zip(topics, found, strict=True)
        ]

    async def share(self, topics: Sequence[Topic]) -> list[list[Extent] | RillfoldError]:
        shares = await self._live.share(topics)
        for index, (topic, found) in enumerate(zip(topics, shares, strict=True)):
            if topic.restored and isinstance(found, list):
                shares[index] = await self._sources(topic) + found
        return shares

    async def read(self, topic: Topic, partition: int, offset: int, max_bytes: int) -> Fetched:
        if partition >= 0:
            return await self._live.read(topic, partition, offset, max_bytes)
        extent = await self._source(topic, partition)
        start = max(offset, extent.start)
        index = _index_row(topic, extent.source)
        later = Slice(index, _column(start + 1), limit=STEP_SEGMENTS)
        [columns] = await self._rows.read(SPACE, [later])
        places, end = [], max(start, extent.end)
        for column, size, _ in columns:
            places.append((index + column, b""))
            end = int.from_bytes(column)
            if (max_bytes := max_bytes - size) <= 0:
                break
        segments = [found[1] for found in await self._rows.get(SPACE, places) if found and found[1]]
        # A trim raises the start first, so this shows whether one has come between the reads.
        if len(segments) < len(places) or await self._source(topic, partition) != extent:
            raise Unavailable("Restored events expired while they were read.")
        records = [record for s in segments for record in _decode(s) if record.offset >= start]
        return Fetched(extent.source, start, end, records)

    async def wait(self, timeout_s: float) -> None:
        await self._live.wait(timeout_s)

    async def trim(self, topic: Topic, partition: int, offset: int, time_us: int) -> None:
        if partition >= 0:
            await self._live.trim(topic, partition, offset, time_us)
            return
        extent = await self._source(topic, partition)
        start, bound = extent.start, min(offset, extent.end)
        while start < bound:
            _, _, end, records = await self.read(topic, partition, start, SEGMENT_BYTES)
            start = min([end, bound, *(r.offset for r in records if r.time_us >= time_us)])
            if start < end:
                break
        if start > extent.start:
            await self.seal(topic, [extent._replace(start=start)])
        index = _index_row(topic, extent.source)
        expired = Slice(index, stop=_column(start + 1), limit=STEP_SEGMENTS)
        while columns := (await self._rows.read(SPACE, [expired]))[0]:
            await self._rows.drop(SPACE, [index + column for column, _, _ in columns])
            await self._rows.write(SPACE, [(index, c, size, None, 0) for c, size, _ in columns])

    async def drop(self, topic: Topic) -> None:
        await self._live.drop(topic)
        if topic.restored:
            await purge_rows(self._engine, SPACE, _sources_row(topic))

    async def close(self) -> None:
        await self._live.close()

    async def amend(
        self, topic: Topic, partition: int, changes: Sequence[tuple[Record, Record | None]]
    ) -> bool:
        if partition >= 0:
            return await self._live.amend(topic, partition, changes)
        index = _index_row(topic, (await self._source(topic, partition)).source)
        waiting = dict(changes)
        while waiting:
            first = min(waiting)
            holding = Slice(index, _column(first.offset + 1), limit=1)
            for column, _, _ in (await self._rows.read(SPACE, [holding]))[0]:
                [found] = await self._rows.get(SPACE, [(index + column, b"")])
                if found and found[1]:
                    kept = list(filter(None, (waiting.pop(r, r) for r in _decode(found[1]))))
                    cell = (index + column, b"", found[0] + 1, msgspec.msgpack.encode(kept), 0)
                    await self._rows.write(SPACE, [cell])
            waiting.pop(first, None)
        return True

    async def size(self, topic: Topic) -> int | None:
        """Of its own partitions."""
        return await self._live.size(topic)

    async def compact(self, *, thorough: bool = False) -> None:
        await self._live.compact(thorough=thorough)

    async def file_bytes(self) -> int | None:
        return await self._live.file_bytes()

    async def keep(self, topic: Topic, source: bytes, records: Sequence[Record]) -> None:
        """Stores records of a source that is yet to be sealed. A repeat must be cut the same."""
        index = _index_row(topic, source)
        cells: list[Cell] = []
        first = size = 0
        for count, record in enumerate(records, 1):
            size += len(record.payload)
            if count == len(records) or size + len(records[count].payload) > SEGMENT_BYTES:
                segment, column = records[first:count], _column(record.offset + 1)
                cells.append((index + column, b"", 0, msgspec.msgpack.encode(segment), 0))
                cells.append((index, column, size, b"", 0))
                first, size = count, 0
        await self._rows.write(SPACE, cells)

    async def seal(self, topic: Topic, extents: Sequence[Extent]) -> None:
        """Shows sources, whose partitions count down from -1 in the order of their age."""
        region, row = self._engine.region, _sources_row(topic)
        cells: list[Cell] = [
            (row, e.source, e.start, msgspec.msgpack.encode(_Note(e.partition, e.end, region)), 0)
            for e in extents
        ]
        await self._rows.write(SPACE, cells)

    async def _sources(self, topic: Topic) -> list[Extent]:
        [columns] = await self._rows.read(SPACE, [Slice(_sources_row(topic))])
        extents = []
        for source, start, value in columns:
            note = msgspec.msgpack.decode(value or b"", type=_Note)
            if note.region == self._engine.region:
                extents.append(Extent(note.partition, source, start, note.end))
        return sorted(extents, reverse=True)

    async def _source(self, topic: Topic, partition: int) -> Extent:
        for extent in await self._sources(topic):
            if extent.partition == partition:
                return extent
        raise Unavailable("Restored events were dropped while they were read.")


class _Note(NamedTuple):
    partition: int
    end: int
    region: str
    """Only this one folds the source, since the marks that tell its copies are regional."""


def _sources_row(topic: Topic) -> bytes:
    return topic.name.encode() + b"\0"


def _index_row(topic: Topic, source: bytes) -> bytes:
    return _sources_row(topic) + source


def _column(offset: int) -> bytes:
    return offset.to_bytes(8)
