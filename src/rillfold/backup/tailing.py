"""Copying the streams, whose views go on being folded, replaced and swept meanwhile.

- Progress is read before the scans, and the log is read to its end after them. So the file has
  every record that a copied total may lack or include, and folding them again evens it out.
- The log is copied first and followed throughout, to stay ahead of its retention.
- The catalog is read last. No id comes back, so a view that is in it was not swept under the
  scans. One that began during them has no progress in the file, and is folded from the start.
- Floors are read last too, since they rise before anything below them goes.
"""

from collections.abc import AsyncIterator, Sequence
from functools import partial

import msgspec

from rillfold import limits
from rillfold.backup.frames import Cells, Frame, Records, Source, StreamState
from rillfold.backup.types import Retry
from rillfold.concurrency import in_thread
from rillfold.engines.contract import Engine, Slice
from rillfold.errors import Unavailable, Unsupported
from rillfold.feeds import layers
from rillfold.logs.contract import Extent, Log
from rillfold.stats import layout
from rillfold.streams.catalog import CATALOG_ROW, SPACE, Catalog, Stream
from rillfold.streams.dead_letters import tallies_row
from rillfold.streams.progress import Progress, progress_row, read_progress
from rillfold.streams.sweeper import HOLDINGS_ROW
from rillfold.times import now_us

READ_BYTES = 4 * limits.MIB
LAST_ROUNDS = 10
"""How often the end is tried again, because a stream was dropped just then."""

_NO_PROGRESS = Progress({}, None)


def is_bookkeeping(key: bytes) -> bool:
    """Whether a row of the streams' space is copied here, and must not be taken from a scan."""
    owner = key[: layers.ID_BYTES]
    return key in (CATALOG_ROW, HOLDINGS_ROW, progress_row(owner), tallies_row(owner))


class Tail:
    """Call `begin`, run `follow` now and then, and run `finish` after the last scan."""

    def __init__(self, engine: Engine, log: Log | None, retry: Retry) -> None:
        self._engine, self._shared_log, self._retry = engine, log, retry
        self._catalog = partial(retry, Catalog(engine).all)
        self._progress: dict[bytes, Progress] = {}
        self._first_starts: dict[bytes, int] = {}
        self._copied: dict[bytes, dict[bytes, Source]] = {}
        self.holdings: dict[bytes, bytes] = {}
        self.streams: list[str] = []
        self.warnings: list[str] = []

    async def begin(self) -> Frame:
        streams = _live(await self._catalog())
        for stream in streams:
            # In this order, progress below a start is a gap that the store itself has.
            self._first_starts |= _starts(await self._extents(stream))
            self._progress |= await self._read_progress(stream)
        # A tally of dead letters is written after them and before progress, so it is read here.
        return await self._rows(
            SPACE, [Slice(tallies_row(s.letters)) for s in streams if s.letters]
        )

    async def follow(self) -> AsyncIterator[Frame]:
        await self._note_holdings()
        async for frame in self._copy_logs(await self._catalog()):
            yield frame

    async def finish(self) -> AsyncIterator[Frame]:
        await self._note_holdings()
        for _ in range(LAST_ROUNDS):
            streams = await self._catalog()
            async for frame in self._copy_logs(streams):
                yield frame
            floors = await self._floors(streams)
            latest = [
                (await self._extents(s), await self._read_progress(s)) for s in _live(streams)
            ]
            if {s.id for s in _live(streams)} <= {s.id for s in _live(await self._catalog())}:
                break
        else:
            raise Unavailable("Streams kept being dropped as the backup ended. Run it again.")
        for frame in floors:
            yield frame
        for stream, (extents, progress) in zip(_live(streams), latest, strict=True):
            self.streams.append(stream.name)
            yield self._state(stream, _starts(extents), progress)
        for stream in streams:
            if stream.dropped:
                yield StreamState(msgspec.json.encode(stream), [], {})

    async def _copy_logs(self, streams: Sequence[Stream]) -> AsyncIterator[Frame]:
        for stream in _live(streams):
            sources = self._copied.setdefault(stream.id, {})
            for extent in await self._extents(stream):
                if not extent.end:
                    continue
                source = Source(extent.source, extent.start, extent.start)
                source = sources.setdefault(source.id, source)
                while source.end < extent.end:
                    place = (stream.topic, extent.partition, source.end, READ_BYTES)
                    fetched = await self._retry(partial(self._log.read, *place))
                    if fetched.source != source.id or fetched.end <= source.end:
                        break  # The topic is gone, which `_state` will notice if it matters.
                    if fetched.start > source.end:
                        source.start = fetched.start
                    source.end = fetched.end
                    # Kafka keeps erased events until they expire.
                    strike = partial(stream.exclusions.strike_all, fetched, foreign=False)
                    yield Records(stream.id, source.id, (await in_thread(strike)).records)

    def _state(
        self, stream: Stream, starts: dict[bytes, int], latest: dict[bytes, Progress]
    ) -> StreamState:
        sources = list(self._copied[stream.id].values())
        progress = {}
        for view_id, now in latest.items():
            before = self._progress.get(view_id, _NO_PROGRESS)
            gap_before_us = now.gap_before_us
            for source in sources:
                first_start = self._first_starts.get(source.id, 0)
                needed = max(before.at(source.id).offset, first_start)
                if source.id not in starts or source.start > needed:
                    raise Unavailable(
                        f"The log of {stream.name!r} lost records before the backup could copy"
                        " them. Run it again, or lengthen `retention.log`."
                    )
                if starts[source.id] > max(now.at(source.id).offset, first_start):
                    gap_before_us = now_us()  # The view may be passing a gap at this moment.
            progress[view_id] = Progress(before.positions, gap_before_us)
        regions = {
            position.region
            for made in latest.values()
            for source_id, position in made.positions.items()
            if source_id not in starts
        }
        if others := regions - {self._engine.region}:
            self.warnings.append(
                f"{stream.name!r} has events from other regions ({', '.join(sorted(others))})."
                " The backup has their totals as far as they had arrived, but not their logs."
            )
        if self._engine.region in regions and not stream.input.foreign:
            self.warnings.append(
                f"{stream.name!r} has events from another log than this one."
                " The backup has their totals as far as they were folded, but not that log."
            )
        return StreamState(msgspec.json.encode(stream), sources, progress)

    async def _floors(self, streams: Sequence[Stream]) -> list[Cells]:
        stats = [Slice(layout.floors_row(v)) for stream in streams for v in stream.views]
        return [
            await self._rows(layout.SPACE, stats),
            await self._rows(layers.SPACE, [layers.Layers.FLOORS]),
        ]

    async def _rows(self, space: str, slices: Sequence[Slice]) -> Cells:
        """For rows that have neither deletes nor expiry."""
        rows = await self._retry(partial(self._engine.rows.read, space, slices))
        found = zip(slices, rows, strict=True)
        return Cells(space, [(part.key, *column, 0) for part, row in found for column in row])

    async def _note_holdings(self) -> None:
        """A note goes once its data has, but the scans may have copied some of that data."""
        [notes] = await self._retry(partial(self._engine.rows.read, SPACE, [Slice(HOLDINGS_ROW)]))
        self.holdings |= {held: note for held, _, note in notes if note}

    async def _extents(self, stream: Stream) -> list[Extent]:
        """Of the stream's own topic. One of the user's is not the store's data."""
        [extents] = await self._retry(partial(self._log.extents, [stream.topic]))
        return extents

    async def _read_progress(self, stream: Stream) -> dict[bytes, Progress]:
        found = await self._retry(partial(read_progress, self._engine, list(stream.views)))
        return dict(zip(stream.views, found, strict=True))

    @property
    def _log(self) -> Log:
        if self._shared_log is None:
            raise Unsupported(
                "This store has streams, so a backup needs their log: --log kafka://HOST:PORT."
            )
        return self._shared_log


def _live(streams: Sequence[Stream]) -> list[Stream]:
    return [stream for stream in streams if not stream.dropped]


def _starts(extents: Sequence[Extent]) -> dict[bytes, int]:
    return {extent.source: extent.start for extent in extents}
