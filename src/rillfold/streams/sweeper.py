"""Freeing what has expired, and what no stream uses any more."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.engines.purge import purge_rows
from rillfold.errors import RillfoldError
from rillfold.feeds.service import Feeds
from rillfold.logs.contract import Log, Topic
from rillfold.series import expiry as series_expiry
from rillfold.stats import expiry
from rillfold.streams import copies
from rillfold.streams.catalog import SPACE, Catalog, Stream
from rillfold.streams.progress import read_progress
from rillfold.streams.series_view import SeriesView
from rillfold.streams.views import MetricView
from rillfold.times import SECOND, now_us

GRACE_US = 60 * SECOND
"""How long an unused view is left alone, for those still reading, folding or redefining it."""
LAYER_SWEEPS = 16
"""Expiring a layer scans it, so that is done this many times in the length of its retention."""

HOLDINGS_ROW = b"holdings"


class Holding(msgspec.Struct, frozen=True, omit_defaults=True):
    """A note, written before an id is used, that something may be stored under it."""

    stream: str
    topic: Topic | None = None
    """Set for the stream's own id, rather than a view's."""
    unused_since_us: int | None = None
    generation: int = 0
    """The stream's, when the note was written."""


class Sweeper:
    def __init__(self, engine: Engine, log: Log, feeds: Feeds, catalog: Catalog) -> None:
        self._engine, self._log, self._feeds, self._catalog = engine, log, feeds, catalog
        self._layer_floors: dict[bytes, int] = {}

    async def register(self, stream: Stream) -> None:
        await note_holdings(self._engine, holdings(stream).items())

    async def sweep(self) -> None:
        """Safe to run at any time, and in several processes at once."""
        [columns] = await self._engine.rows.read(SPACE, [Slice(HOLDINGS_ROW)])
        streams = [stream for stream in await self._catalog.all() if not stream.dropped]
        for stream in streams:
            await self._expire(stream)
        in_use = {held for stream in streams for held in holdings(stream)}
        due: dict[bytes, Holding] = {}
        for held, _, value in columns:
            holding = msgspec.json.decode(value or b"", type=Holding)
            since_us = holding.unused_since_us
            if (held in in_use) != (since_us is None):
                since_us = None if held in in_use else now_us()
                await note_holdings(
                    self._engine,
                    [(held, msgspec.structs.replace(holding, unused_since_us=since_us))],
                )
            elif since_us is not None and now_us() - since_us >= GRACE_US:
                due[held] = holding
        if due:
            await self.free(due)
            until = int(time.time()) + 86_400
            freed = ((held, stamp) for held, stamp, _ in columns if held in due)
            await self._engine.rows.write(
                SPACE, [(HOLDINGS_ROW, held, stamp + 1, None, until) for held, stamp in freed]
            )
        await self._log.compact()
        await self._engine.compact()

    async def free_unused(self, stream: Stream) -> bool:
        """Frees all that the stream has used before, with no grace. Says whether there was any."""
        in_use = holdings(stream)
        unused = {
            held: holding
            for held, holding in (await read_holdings(self._engine)).items()
            if holding.stream == stream.name and holding.generation <= stream.generation
            if held not in in_use
        }
        # A fold writes its progress last, under the view's id.
        progress = await read_progress(self._engine, list(unused))
        await self.free(unused)
        return any(made.positions for made in progress)

    async def free(self, held: Mapping[bytes, Holding]) -> None:
        for holding in held.values():
            if holding.topic:
                await self._log.drop(holding.topic)
        if views := [view for view, holding in held.items() if not holding.topic]:
            await expiry.drop(self._engine, *views)
            await self._feeds.drop_layers(*views)
            await series_expiry.drop(self._engine, *views)
        await purge_rows(self._engine, copies.SPACE, *held)
        await purge_rows(self._engine, SPACE, *held)

    async def _expire(self, stream: Stream) -> None:
        keep_us = stream.keep_us
        for view in stream.foldable(stream.views) if keep_us else ():
            if isinstance(view, MetricView):
                await expiry.expire(self._engine, view.stat, keep_us, now_us())
            elif isinstance(view, SeriesView):
                await series_expiry.expire(self._engine, view.table(keep_us.get("series")))
            elif "feeds" in keep_us:
                floor_us = now_us() - keep_us["feeds"]
                last_us = self._layer_floors.get(view.id)
                if last_us is None or floor_us - last_us >= keep_us["feeds"] // LAYER_SWEEPS:
                    await self._feeds.expire_layer(view.id, floor_us)
                    self._layer_floors[view.id] = floor_us
        if "log" in keep_us:
            await self._trim_log(stream.name)
        if self._engine.region:
            await self._note_starts(stream)

    async def _note_starts(self, stream: Stream) -> None:
        # A user's topic may be missing or closed to us here, which must not stop the sweep.
        with suppress(RillfoldError):
            [extents] = await self._log.extents([stream.input])
            row = stream.starts_row
            cells: list[Cell] = [(row, e.source, e.start, b"", 0) for e in extents if e.start]
            await self._engine.rows.write(SPACE, cells)

    async def _trim_log(self, name: str) -> None:
        """Never past what every view and the archive have, by the very latest definition."""
        stream = await self._catalog.latest(name)
        if stream is None or stream.dropped or "log" not in stream.keep_us:
            return
        archive = [stream.archive.view] if stream.archive else []
        progress = await read_progress(self._engine, [*stream.fed, *archive])
        [extents] = await self._log.extents([stream.topic])
        for extent in extents:
            folded = min((made.at(extent.source).offset for made in progress), default=extent.end)
            before_us = now_us() - stream.keep_us["log"]
            await self._log.trim(stream.topic, extent.partition, folded, before_us)


async def read_holdings(engine: Engine) -> dict[bytes, Holding]:
    [columns] = await engine.rows.read(SPACE, [Slice(HOLDINGS_ROW)])
    return {held: msgspec.json.decode(value or b"", type=Holding) for held, _, value in columns}


async def note_holdings(engine: Engine, notes: Iterable[tuple[bytes, Holding]]) -> None:
    stamp, encode = now_us(), msgspec.json.encode
    cells: list[Cell] = [(HOLDINGS_ROW, held, stamp, encode(holding), 0) for held, holding in notes]
    await engine.rows.write(SPACE, cells)


def holdings(stream: Stream) -> dict[bytes, Holding]:
    ids = [*stream.views, stream.letters, stream.epoch, *(v.epoch for v in stream.views.values())]
    ids += [stream.archive.shelf, stream.archive.view] if stream.archive else []
    holding = Holding(stream.name, generation=stream.generation)
    own = msgspec.structs.replace(holding, topic=stream.topic)
    return {stream.id: own, **dict.fromkeys(filter(None, ids), holding)}
