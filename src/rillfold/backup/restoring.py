"""Restoring a backup: one pass to check it, and one to write it.

Every write merges, so a restore that was cut short can be run again. A stream enters the catalog
last, once its views have folded the events that came with them.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from functools import partial

import msgspec

from rillfold.backup.arrival import Arrival
from rillfold.backup.checking import Checker, guarded_clash
from rillfold.backup.file import Reader
from rillfold.backup.frames import (
    Cells,
    Data,
    End,
    Entries,
    Frame,
    GuardedRows,
    Head,
    Records,
    StreamState,
)
from rillfold.backup.saving import describe
from rillfold.backup.types import Backup, Progress, Retry
from rillfold.concurrency import in_thread
from rillfold.engines.contract import Engine, Guarded
from rillfold.streams import catalog, copies
from rillfold.streams.catalog import Catalog, Stream
from rillfold.streams.service import Streams
from rillfold.streams.sweeper import Holding, holdings, note_holdings

CHECKED, WRITTEN = 0.1, 0.95
"""Where the progress bar stands after each pass."""
SWAPS_AT_ONCE = 32
"""Each takes several round trips or a sync to disk, which would add up over many records."""


class Restore:
    _head: Head
    _end: End

    def __init__(
        self,
        engine: Engine,
        streams: Streams | None,
        reader: Reader,
        progress: Progress,
        retry: Retry,
    ) -> None:
        self._engine, self._streams, self._reader = engine, streams, reader
        self._progress, self._retry = progress, retry
        self._catalog = Catalog(engine)
        self._arrivals: list[Arrival] = []
        self._scopes: dict[bytes, bytes] = {}
        self._counts: Counter[type] = Counter()
        self._capped = False
        self._written = 0

    async def run(self) -> Backup:
        await self._check()
        for arrival in self._arrivals:
            await self._retry(partial(self._catalog.put, arrival.claim))
            self._scopes |= arrival.scopes()
        await self._write_data()
        if self._streams:
            await self._bring_in(self._streams)
        self._progress(1.0, self._written)
        names = [arrival.name for arrival in self._arrivals if not arrival.dropped]
        warnings = self._end.warnings + [w for a in self._arrivals for w in a.warnings]
        path, size_bytes = self._reader.path, self._reader.size_bytes
        return describe(path, self._head, size_bytes, names, self._counts, warnings)

    async def _check(self) -> None:
        checker = Checker(self._engine, self._retry)
        async for frame in self._frames(0, CHECKED):
            if isinstance(frame, Head):
                self._head = frame
            elif isinstance(frame, StreamState):
                self._arrivals.append(Arrival(self._head, frame, self._engine.region))
            elif isinstance(frame, End):
                self._end = frame
            else:
                await checker.check(frame)
                self._counts[type(frame)] += len(frame.items)
                self._capped |= self._is_capped(frame)
        present = {stream.name: stream for stream in await self._retry(self._catalog.all)}
        log = self._streams.log if self._streams else None
        for arrival in self._arrivals:
            await self._retry(partial(arrival.check, present.get(arrival.name), log))

    async def _write_data(self) -> None:
        topics = {
            (arrival.stream.id, extent.source): arrival.stream.topic
            for arrival in self._arrivals
            for extent in arrival.sealed
        }
        async for frame in self._frames(CHECKED, WRITTEN):
            if isinstance(frame, Records):
                if self._streams and (topic := topics.get((frame.stream_id, frame.source))):
                    keep = self._streams.log.keep
                    await self._retry(partial(keep, topic, frame.source, frame.items))
            elif isinstance(frame, Cells):
                await self._write_cells(frame)
            elif isinstance(frame, Entries):
                await self._write_entries(frame, deletes=not self._is_capped(frame))
            elif isinstance(frame, GuardedRows):
                await self._write_guarded(frame)
            self._written += len(frame.items) if isinstance(frame, Data) else 0
        if self._capped:
            # Once a capped set is full of deletes it turns older members away, so they go last.
            async for frame in self._frames(WRITTEN, WRITTEN):
                if isinstance(frame, Entries) and self._is_capped(frame):
                    await self._write_entries(frame, deletes=True)

    async def _write_cells(self, frame: Cells) -> None:
        cells = frame.items
        if frame.space == copies.SPACE and self._head.region != self._engine.region:
            cells = [(self._rescoped(cell[0]), *cell[1:]) for cell in cells]
        await self._retry(partial(self._engine.rows.write, frame.space, cells))

    async def _write_entries(self, frame: Entries, *, deletes: bool) -> None:
        entries = frame.items if deletes else [entry for entry in frame.items if not entry[3]]
        await self._retry(partial(self._engine.sets.write, frame.space, entries))

    async def _write_guarded(self, frame: GuardedRows) -> None:
        guarded, space = self._engine.guarded, frame.space

        async def create(key: bytes, row: Guarded) -> None:
            created = await self._retry(partial(guarded.swap, space, key, 0, *row))
            if not created and await self._retry(partial(guarded.get, space, [key])) != [row]:
                raise guarded_clash(space, key)

        for start in range(0, len(frame.items), SWAPS_AT_ONCE):
            swaps = (create(*item) for item in frame.items[start : start + SWAPS_AT_ONCE])
            for failure in await asyncio.gather(*swaps, return_exceptions=True):
                if failure:
                    raise failure

    async def _bring_in(self, streams: Streams) -> None:
        due = [arrival for arrival in self._arrivals if arrival.due]
        for arrival in due:
            await self._retry(partial(streams.log.seal, arrival.stream.topic, arrival.sealed))
            cells = arrival.progress_cells()
            await self._retry(partial(self._engine.rows.write, catalog.SPACE, cells))
            await self._fold(streams, arrival.stream)
        # Only now, or a running sweeper would free what the catalog does not list yet.
        await self._retry(partial(self._hand_to_sweeper, [arrival.stream for arrival in due]))
        for arrival in due:
            await self._retry(partial(self._catalog.put, arrival.stream))
        for arrival in self._arrivals:
            await self._retry(partial(streams.announce, arrival.name))

    async def _fold(self, streams: Streams, stream: Stream) -> None:
        if stream.input.foreign:
            return  # The user's topic is read on from where its views had got to.
        [extents] = await self._retry(partial(streams.log.extents, [stream.topic]))
        while await self._retry(partial(streams.folder.step, stream, extents, stream.views)):
            self._progress(WRITTEN, self._written)

    async def _hand_to_sweeper(self, arrived: Sequence[Stream]) -> None:
        notes = {
            held: msgspec.structs.replace(
                msgspec.json.decode(note, type=Holding), unused_since_us=None
            )
            for held, note in self._end.holdings.items()
        }
        for stream in (*await self._catalog.all(), *arrived):
            notes |= {} if stream.dropped else holdings(stream)
        await note_holdings(self._engine, notes.items())

    async def _frames(self, before: float, after: float) -> AsyncIterator[Frame]:
        frames = self._reader.frames()
        while frame := await in_thread(partial(next, frames, None)):
            yield frame
            self._progress(before + (after - before) * self._reader.share, self._written)

    def _is_capped(self, frame: Data) -> bool:
        return isinstance(frame, Entries) and frame.space in self._engine.capacity.set_members

    def _rescoped(self, key: bytes) -> bytes:
        scope = key[: copies.SCOPE_BYTES]
        return self._scopes.get(scope, scope) + key[copies.SCOPE_BYTES :]
