"""Streams, as the operations use them."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from rillfold import checks
from rillfold.concurrency import compute, within
from rillfold.engines.contract import Engine, prefixed
from rillfold.errors import Conflict, Invalid, NotFound, RillfoldError, Unavailable, suggestion
from rillfold.feeds.service import Feeds
from rillfold.logs.contract import Extent, Log
from rillfold.series import points
from rillfold.series.types import Points
from rillfold.stats.query import answer
from rillfold.stats.types import Answer, Query
from rillfold.streams import intake, revision, sources
from rillfold.streams.background import Background
from rillfold.streams.catalog import SPACE, Catalog, Lineup, Stream
from rillfold.streams.definition import Definition
from rillfold.streams.folder import Folder
from rillfold.streams.intake import Parcel
from rillfold.streams.progress import read_progress
from rillfold.streams.sealed import SealedLog
from rillfold.streams.series_view import SeriesView
from rillfold.streams.status import Status
from rillfold.streams.sweeper import Sweeper, holdings
from rillfold.streams.switchboard import Switchboard
from rillfold.streams.types import Load
from rillfold.streams.views import MetricView, View
from rillfold.times import from_us, now_us

BYTES_PER_ITEM = 16
"""For judging how much work a body holds before it is read."""
LAG_WAIT_S = 2.0
"""How long a query waits to learn its lag."""


class Streams:
    def __init__(self, engine: Engine, log: Log, feeds: Feeds) -> None:
        self.engine = engine
        self.log = log = SealedLog(log, engine)
        self.catalog = Catalog(engine)
        self.folder = Folder(engine, log, feeds)
        self._sweeper = Sweeper(engine, log, feeds, self.catalog)
        self._switchboard = Switchboard(engine, feeds, self.catalog)
        self.background = Background(engine, log, self.catalog, self.folder, self._switchboard)

    async def get(self, name: str) -> Stream:
        return await self.catalog.get(checks.label(name, "stream"))

    async def get_or_blank(self, name: str) -> Stream:
        stream = await self.catalog.latest(checks.label(name, "stream"))
        if stream is None or stream.dropped:
            return revision.blank(name, stream, self.log.partitions)
        return stream

    async def define(
        self, name: str, definition: Definition, *, force: bool = False, direct: bool = False
    ) -> Stream:
        stream = await self.get_or_blank(name)
        sources.check_source(definition)
        if definition.source != stream.definition.source and not force:
            await self._refuse_leaving_history(stream)
        redefined = replace(stream, definition=definition)
        [extents] = await self.log.extents([redefined.input])
        progress = await read_progress(self.engine, redefined.fed)
        history = revision.History(extents, progress, self.engine.region)
        revised = replace(revision.revise(stream, definition, history, force=force), direct=direct)
        same = (stream.definition, stream.wanted, stream.direct)
        if not stream.wanted.ids() or (definition, revised.wanted, direct) != same:
            await self._sweeper.register(stream := revised)
            await self.catalog.put(stream)
        await self._switchboard.publish(stream)
        return stream

    async def drop(self, name: str) -> None:
        stream = await self.get(name)
        ended = Stream(
            name=name, id=stream.id, generation=stream.generation + 1, partitions=0, dropped=True
        )
        await self.catalog.put(ended)
        await self._switchboard.publish(ended)
        # Elsewhere this takes a scan of the whole store, and is left to the sweeper.
        for held, holding in holdings(stream).items() if self.log.local else ():
            await self._sweeper.free(held, holding)

    async def send(self, stream: Stream, body: bytes, media_type: str, key: bytes | None) -> int:
        """Logs all of a body's events, or none."""
        stream.check_writable()
        work = partial(intake.pack_body, stream, body, media_type, key)
        return await self.append(stream, await compute(len(body) // BYTES_PER_ITEM, work))

    async def send_chunk(self, stream: Stream, lines: bytes, key: bytes, load: str) -> int:
        work = partial(intake.pack_chunk, stream, lines, key, load)
        return await self.append(stream, await compute(len(lines) // BYTES_PER_ITEM, work))

    async def append(self, stream: Stream, parcels: Sequence[Parcel]) -> int:
        """Returns how many events that was."""
        stream.check_writable()
        if parcels:
            self.folder.cache.add(parcels)
            payloads = [(parcel.partition, parcel.batch.encode()) for parcel in parcels]
            await self.log.append(stream.topic, now_us(), payloads)
        return sum(parcel.batch.count for parcel in parcels)

    async def settle(self, stream: Stream, view_ids: Collection[bytes] | None = None) -> bool:
        """Folds all that is acknowledged into these views, or all. Says whether that took work."""
        [extents] = await self.log.extents([stream.input])
        worked = False
        while await self.folder.step(
            stream, extents, stream.views if view_ids is None else view_ids
        ):
            worked = True
        return await self._switchboard.switch(stream, extents) or worked

    async def catch_up_layers(self, names: Collection[str]) -> bool:
        worked = False
        for name in names:
            if stream := await self.catalog.latest(name):
                worked |= await self._switchboard.publish(stream)
                if not stream.dropped:
                    # Changed rules are shown only once every view of the stream is ready.
                    unchanged = stream.wanted.layers == stream.serving.layers
                    view_ids = stream.wanted.layers if unchanged else None
                    worked |= bool(await self._catch_up(stream, view_ids))
        return worked

    async def query(self, name: str, metric: str, query: Query, *, sketches: bool) -> Answer:
        stream = await self.get(name)
        view, status = await self._to_read(stream, "metric", metric, attrgetter("metrics"))
        if not isinstance(view, MetricView):
            raise Invalid(f"{metric!r} is not a metric.")
        found = await answer(
            self.engine, view.stat, query, stream.keep_us, now_us(), sketches=sketches
        )
        return replace(status.onto(found), skipped=status.skipped)

    async def read_series(self, name: str, series: str, wanted: points.Range) -> Points:
        stream = await self.get(name)
        view, status = await self._to_read(stream, "series", series, attrgetter("series"))
        if not isinstance(view, SeriesView):
            raise Invalid(f"{series!r} is not a series.")
        table = view.table(stream.keep_us.get("series"))
        return status.onto(await points.read(self.engine, table, wanted))

    async def loads(self, stream: Stream, head: str = "") -> list[Load]:
        """The loads of files that begin with the same row, or all of them."""
        part = prefixed(stream.id + b"loads", head.encode())
        [columns] = await self.engine.rows.read(SPACE, [part])
        return [msgspec.json.decode(value or b"", type=Load) for _, _, value in columns]

    async def note_load(self, stream: Stream, load: Load) -> None:
        stream.check_writable()
        column = checks.name(load.head + load.id, "A load's id")
        key = stream.id + b"loads"
        if load.done and not any(await self.engine.rows.get(SPACE, [(key, column)])):
            raise Conflict(
                f"The stream {stream.name!r} was dropped and defined anew while {load.path} was"
                " loaded. Load it again."
            )
        cell = (key, column, int(load.done), msgspec.json.encode(load), 0)
        await self.engine.rows.write(SPACE, [cell])

    async def announce(self, name: str) -> None:
        """Shows a stream that was put straight into the catalog."""
        if stream := await self.catalog.latest(name):
            await self._switchboard.switch(stream) or await self._switchboard.publish(stream)

    async def sweep(self) -> None:
        await self._sweeper.sweep()

    async def _to_read(
        self, stream: Stream, kind: str, name: str, named: Callable[[Lineup], dict[str, bytes]]
    ) -> tuple[View[Any], Status]:
        """The view that answers under a name, and its status. That is read before the view is,
        so that the lag is never understated."""
        if name not in (views := named(stream.wanted)):
            hint = suggestion(name, views) or f" It has: {', '.join(views) or 'none'}."
            raise NotFound(f"The stream {stream.name!r} has no {kind} {name!r}.{hint}")
        view_id = views[name]
        current = self.log.local and await self._catch_up(stream, [view_id]) is not None
        rebuilding = not current and view_id not in stream.serving.ids()
        if rebuilding:
            view_id = named(stream.serving).get(name, view_id)
        view = stream.view(view_id)
        extents = [] if current else await self._extents_if_known(stream)
        [progress] = await read_progress(self.engine, [view_id])
        gaps_us = [progress.gap_before_us, stream.log_since_us if view_id in stream.late else None]
        return view, Status(
            [from_us(gap) for gap in gaps_us if gap is not None],
            rebuilding,
            None if extents is None else progress.lag(extents),
            sum(position.skipped for position in progress.positions.values()),
        )

    async def _refuse_leaving_history(self, stream: Stream) -> None:
        if any(made.positions for made in await read_progress(self.engine, stream.fed)):
            raise Conflict(
                f"With another `source`, every view of {stream.name!r} is rebuilt without the"
                " events that it has counted so far. Define a new stream, or force the change."
            )

    async def _catch_up(self, stream: Stream, view_ids: Collection[bytes] | None) -> bool | None:
        """Settles before a read. None if the user's topic is out of reach, which fails no read."""
        if not stream.input.foreign:
            return await self.settle(stream, view_ids)
        if await self._extents_if_known(stream) is not None:
            with suppress(Unavailable):
                return await self.settle(stream, view_ids)
        return None

    async def _extents_if_known(self, stream: Stream) -> list[Extent] | None:
        """The totals are in the store, so a query is worth answering without its log."""
        try:
            [extents] = await within(self.log.extents([stream.input]), LAG_WAIT_S)
        except (RillfoldError, TimeoutError):
            return None
        return extents
