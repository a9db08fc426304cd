"""Writing a stream's archive, each event once.

The log is cut into segments. A guarded row decides each cut, and a segment's files are named by
where it begins and replaced whole. So every writer, at any time, puts the same events under the
same names: a crash, a rebuild or two writers at once never show a reader an event twice.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from weakref import WeakValueDictionary

from rillfold import limits
from rillfold.concurrency import in_thread
from rillfold.engines.contract import Engine
from rillfold.errors import Conflict, Unsupported
from rillfold.logs.contract import Extent, Fetched, Log, Record
from rillfold.streams.archive import attempts
from rillfold.streams.archive.days import make_files
from rillfold.streams.archive.shelf import Segment, Shelf, Shelves, segment_of
from rillfold.streams.catalog import SPACE, Archive, Catalog, Stream
from rillfold.streams.folder import Folder
from rillfold.streams.progress import Position, progress_cells, read_progress
from rillfold.streams.records import Batch
from rillfold.times import SECOND, now_us

CUTS = "cuts"
SEGMENT_BYTES = 32 * limits.MIB
"""Of events, as JSON. With this many waiting, a segment is cut before it is due."""
STEP_BYTES = 4 * limits.MIB


class Archiver:
    def __init__(
        self, engine: Engine, log: Log, catalog: Catalog, folder: Folder, shelves: Shelves
    ) -> None:
        self._engine, self._log, self._catalog = engine, log, catalog
        self._folder, self._shelves = folder, shelves
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def prepare(self, before: Stream, stream: Stream) -> None:
        """Refuses a new archive that could not be written, or that would mix with another."""
        if not stream.archive or (before.archive and before.archive.shelf == stream.archive.shelf):
            return
        if find_spec("pyarrow") is None:
            raise Unsupported("An archive needs: pip install 'rillfold[parquet]'")
        shelf = self._shelves.of(stream)
        try:
            await self._engine.guarded.get(CUTS, [shelf.id])
        except Unsupported as error:
            raise Unsupported(
                "An archive needs SQLite or Cassandra, to compare and set."
            ) from error
        if await shelf.files():
            raise Conflict(
                f"{shelf} has files already, and a reader would take them for events of this"
                " stream. Move them away, or archive to another place."
            )
        await shelf.probe()
        await self._note_punctual(stream.archive, now_us())

    async def catch_up(self, stream: Stream, *, flush: bool) -> None:
        """Archives what is due, or with `flush` all that is acknowledged."""
        if stream.archive is None:
            return
        # Only to save work.
        async with self._turns.setdefault(stream.id, asyncio.Lock()):
            while (stream := await self._catalog.same(stream)).archive:
                began_us = now_us()
                if await self._catch_up(stream, flush):
                    await self._note_punctual(stream.archive, began_us)
                    return

    async def lags_s(self) -> dict[str, float]:
        """For each stream with an archive, how long ago that last had all that was due."""
        archives = {s.name: s.archive for s in await self._catalog.all() if s.archive}
        places = [_punctual(archive, self._engine.region) for archive in archives.values()]
        noted = zip(archives, await self._engine.rows.get(SPACE, places), strict=True)
        return {name: max(0, now_us() - note[0]) / SECOND for name, note in noted if note}

    async def is_rewritten(self, stream: Stream, sources: Iterable[bytes]) -> bool:
        """Whether no file of these sources is left from an earlier view."""
        if stream.archive is None:
            return True
        shelf = self._shelves.of(stream)
        [progress] = await read_progress(self._engine, [shelf.view_id])
        return not any([await shelf.segments(s, progress.at(s).offset, 1) for s in sources])

    async def strangers(self, stream: Stream, sources: Iterable[bytes]) -> int:
        """How many files in the archive's place are of no known segment of these sources."""
        if stream.archive is None:
            return 0
        shelf = self._shelves.of(stream)
        files = await shelf.files()
        own = {segment.name for source in sources for segment in await shelf.segments(source)}
        return sum(segment_of(name) not in own for name in files)

    async def _note_punctual(self, archive: Archive, at_us: int) -> None:
        place = _punctual(archive, self._engine.region)
        await self._engine.rows.write(SPACE, [(*place, at_us, b"", 0)])

    async def _catch_up(self, stream: Stream, flush: bool) -> bool:
        """False if the archive was redefined meanwhile."""
        shelf = self._shelves.of(stream)
        [extents] = await self._log.extents([stream.input])
        [progress] = await read_progress(self._engine, [shelf.view_id])
        written: dict[str, list[str]] | None = None
        for extent in extents:
            offset = progress.at(extent.source).offset
            while offset < extent.end:
                segment, fetched = await self._cut(stream, shelf, extent, offset, flush)
                if segment is None:
                    break
                if fetched is None and written is None:
                    written = await _written(shelf)
                old = (written or {}).get(segment.name, [])
                if not await self._attempt(stream, extent, segment, fetched, old):
                    return False
                position = Position(offset := segment.end, region=self._engine.region)
                cells = progress_cells(shelf.view_id, extent.source, position, None)
                await self._engine.rows.write(SPACE, cells)
        by_source = {extent.source: extent for extent in extents}
        for attempt in await attempts.abandoned(shelf):
            await shelf.place.sweep()
            if attempt.view_id != shelf.view_id and attempt.segment.source in by_source:
                extent = by_source[attempt.segment.source]
                old = (await _written(shelf))[attempt.segment.name]
                if not await self._attempt(stream, extent, attempt.segment, None, old):
                    return False
            await attempts.end(shelf, attempt)
        return True

    async def _attempt(
        self,
        stream: Stream,
        extent: Extent,
        segment: Segment,
        fetched: Fetched | None,
        old: Sequence[str],
    ) -> bool:
        """Writes a segment. False if the archive was redefined meanwhile."""
        shelf = self._shelves.of(stream)
        attempt = await attempts.begin(shelf, segment)
        if current := (await self._catalog.same(stream)).archive == stream.archive:
            await self._write(stream, extent, segment, fetched, old)
            if (await self._catalog.same(stream)).archive != stream.archive:
                await attempts.abandon(shelf, attempt)
                return False
        await attempts.end(shelf, attempt)
        return current

    async def _cut(
        self, stream: Stream, shelf: Shelf, extent: Extent, first: int, flush: bool
    ) -> tuple[Segment | None, Fetched | None]:
        """The segment that begins here, unless none is due. If it is new, its records too."""
        guarded, source = self._engine.guarded, extent.source
        key = shelf.id + source + first.to_bytes(8)
        while True:
            [(end, columns)] = await guarded.get(CUTS, [key])
            if end:
                return Segment(source, first, int(columns[b"start"]), end), None
            # The store that a backup came from may have gone on to cut here.
            fetched = await shelf.load(source, first) if stream.restored else None
            adopted = fetched is not None
            if fetched is None:
                fetched, full = await self._gather(stream, extent, first, extent.end, SEGMENT_BYTES)
                if not (flush or full or extent.sealed or _is_due(stream, fetched.records)):
                    return None, None
            end = min(fetched.end, extent.end) if extent.sealed else fetched.end
            swapped = await guarded.swap(CUTS, key, 0, end, {b"start": b"%d" % fetched.start})
            if swapped and not adopted:
                return Segment(source, first, fetched.start, end), fetched

    async def _gather(
        self, stream: Stream, extent: Extent, first: int, end: int, most_bytes: float
    ) -> tuple[Fetched, bool]:
        """The records up to `end`, and whether they stop short of it for their size."""
        records: list[Record] = []
        start, offset, foreign = first, first, stream.input.foreign
        while offset < end:
            fetched = await self._folder.fetch(stream, extent, offset, STEP_BYTES)
            if fetched.start > offset:
                start = fetched.start
            for record in (record for record in fetched.records if record.offset < end):
                if most_bytes <= 0:
                    return Fetched(extent.source, start, record.offset, records), True
                most_bytes -= len(record.payload) if foreign else Batch.decode(record.payload).size
                records.append(record)
            offset = fetched.end
        return Fetched(extent.source, start, end, records), False

    async def _write(
        self,
        stream: Stream,
        extent: Extent,
        segment: Segment,
        fetched: Fetched | None,
        old: Sequence[str],
    ) -> None:
        """`old` are the files that the segment has from before."""
        shelf = self._shelves.of(stream)
        if fetched is None:
            fetched, _ = await self._gather(stream, extent, segment.first, segment.end, 2**62)
        if fetched.start < fetched.end:  # Otherwise its files are all that is left of it.
            strike = partial(stream.exclusions.strike_all, fetched, foreign=stream.input.foreign)
            fetched = await in_thread(strike)
            made = await make_files(
                self._engine, self._folder, stream, shelf.view_id, extent.partition, fetched
            )
            # What the store behind a backup has written may be newer than the backup.
            if not (shelf.inherited and segment.log_file in old):
                await shelf.save(segment, fetched, made, old)
        await shelf.index(segment._replace(start=max(segment.start, fetched.start)))


async def _written(shelf: Shelf) -> dict[str, list[str]]:
    """The files of each segment."""
    files = defaultdict(list)
    for name in await shelf.files():
        files[segment_of(name)].append(name)
    return files


def _is_due(stream: Stream, records: Sequence[Record]) -> bool:
    """A user's record may be dated in the future, and must not wait for that."""
    rule = stream.definition.archive
    return not (rule and records) or abs(now_us() - records[0].time_us) >= rule.every_us


def _punctual(archive: Archive, region: str) -> tuple[bytes, bytes]:
    """The cell whose stamp is when a region last had nothing due."""
    return archive.shelf + b"punctual", b"@" + region.encode()
