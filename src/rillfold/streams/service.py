"""Streams, as the operations use them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from rillfold import checks
from rillfold.cold.locations import open_place
from rillfold.cold.place import Place
from rillfold.concurrency import compute
from rillfold.engines.contract import Engine
from rillfold.errors import Conflict, Invalid, NotFound, RillfoldError, Unavailable, suggestion
from rillfold.feeds.service import Feeds
from rillfold.logs.contract import Extent, Log
from rillfold.series import points
from rillfold.series.types import Points
from rillfold.stats.query import answer
from rillfold.stats.types import Answer, Query
from rillfold.streams import intake, revision, sources, undo
from rillfold.streams.archive.archiver import Archiver
from rillfold.streams.archive.shelf import Shelves
from rillfold.streams.background import Background
from rillfold.streams.catalog import Catalog, Lineup, Outdated, Stream
from rillfold.streams.definition import Definition
from rillfold.streams.folder import Folder
from rillfold.streams.intake import Parcel
from rillfold.streams.progress import read_progress
from rillfold.streams.reception import SMALL_BYTES, Reception, Request
from rillfold.streams.sealed import SealedLog
from rillfold.streams.series_view import SeriesView
from rillfold.streams.status import Status
from rillfold.streams.sweeper import Sweeper, holdings
from rillfold.streams.switchboard import Switchboard
from rillfold.streams.views import MetricView, View
from rillfold.times import from_us, now_us

BYTES_PER_ITEM = 16
"""For judging how much work a body holds before it is read."""
LAG_WAIT_S = 2.0
"""How long a query waits to learn its lag."""


class Streams:
    def __init__(
        self, engine: Engine, log: Log, feeds: Feeds, place: Callable[[str], Place] = open_place
    ) -> None:
        self.engine = engine
        self.log = log = SealedLog(log, engine)
        self.catalog = Catalog(engine)
        self.shelves = Shelves(engine, place)
        self.folder = Folder(engine, log, feeds, self.shelves)
        self.archiver = Archiver(engine, log, self.catalog, self.folder, self.shelves)
        self.undo = undo.Undo(self)
        self.sweeper = Sweeper(engine, log, feeds, self.catalog)
        self._switchboard = Switchboard(engine, feeds, self.catalog)
        self.background = Background(engine, log, self.catalog, self.folder, self._switchboard)
        self._receptions: WeakValueDictionary[str, Reception] = WeakValueDictionary()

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
        history = await self.history(stream, replace(stream, definition=definition))
        history = history if force else await self.shelves.vouch(stream, history)
        revised = replace(revision.revise(stream, definition, history, force=force), direct=direct)
        same = (stream.definition, stream.wanted, stream.direct)
        if not stream.wanted.ids() or (definition, revised.wanted, direct) != same:
            await self.archiver.prepare(stream, revised)
            await self.put(stream := revised)
        await self._switchboard.publish(stream)
        return stream

    async def put(self, stream: Stream) -> None:
        await self.sweeper.register(stream)
        await self.catalog.put(stream)
        await self._switchboard.publish(stream)

    async def history(self, stream: Stream, redefined: Stream | None = None) -> revision.History:
        redefined = redefined or stream
        [extents] = await self.log.extents([redefined.input])
        progress = await read_progress(self.engine, redefined.fed)
        return revision.History(extents, progress, self.engine.region)

    async def drop(self, name: str) -> None:
        stream = await self.get(name)
        ended = Stream(
            name=name, id=stream.id, generation=stream.generation + 1, partitions=0, dropped=True
        )
        await self.catalog.put(ended)
        await self._switchboard.publish(ended)
        # Elsewhere this takes a scan of the whole store, and is left to the sweeper.
        if self.log.local:
            await self.sweeper.free(holdings(stream))

    async def receive(self, name: str, body: bytes, media_type: str, key: bytes | None) -> int:
        """As `send`, in company with any other small bodies that have just come."""
        if len(body) > SMALL_BYTES:
            return await self.send(await self.get(name), body, media_type, key)
        if (reception := self._receptions.get(name)) is None:
            reception = Reception(partial(self.get, name), self.append, in_turn=self.log.local)
            self._receptions[name] = reception
        return await reception.send(Request(body, media_type, key))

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
        count = sum(parcel.batch.count for parcel in parcels)
        if stream.exclusions:
            parcels = await compute(count, partial(intake.strike, stream, parcels))
        if parcels:
            self.folder.cache.add(parcels)
            payloads = [(parcel.partition, parcel.batch.encode()) for parcel in parcels]
            await self.log.append(stream.topic, now_us(), payloads)
        return count

    async def settle(self, stream: Stream, view_ids: Collection[bytes] | None = None) -> bool:
        """Folds all that is acknowledged into these views, or all. Says whether that took work."""
        [extents] = await self.log.extents([stream.input])
        worked = False
        try:
            while await self.folder.step(
                stream, extents, stream.views if view_ids is None else view_ids
            ):
                worked = True
        except Outdated:
            await self.settle(await self.catalog.same(stream))
            return True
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
        async def read(stream: Stream) -> Answer:
            view, status = await self._to_read(stream, "metric", metric, attrgetter("metrics"))
            if not isinstance(view, MetricView):
                raise Invalid(f"{metric!r} is not a metric.")
            found = await answer(
                self.engine, view.stat, query, stream.keep_us, now_us(), sketches=sketches
            )
            return replace(status.onto(found), skipped=status.skipped)

        return await self._while_current(name, read)

    async def read_series(self, name: str, series: str, wanted: points.Range) -> Points:
        async def read(stream: Stream) -> Points:
            view, status = await self._to_read(stream, "series", series, attrgetter("series"))
            if not isinstance(view, SeriesView):
                raise Invalid(f"{series!r} is not a series.")
            table = view.table(stream.keep_us.get("series"))
            return status.onto(await points.read(self.engine, table, wanted))

        return await self._while_current(name, read)

    async def announce(self, name: str) -> None:
        """Shows a stream that was put straight into the catalog."""
        if stream := await self.catalog.latest(name):
            await self._switchboard.switch(stream) or await self._switchboard.publish(stream)

    async def sweep(self) -> None:
        """Finishes what was cut short, archives what is due, and frees what has expired."""
        failure = None
        for stream in await self.catalog.all():
            try:
                if not stream.dropped:
                    await self.undo.finish(stream)
                    await self.archiver.catch_up(stream, flush=False)
            except NotFound:
                continue  # Dropped meanwhile, or its topic is yet to be made.
            except RillfoldError as error:
                failure = error  # One stream's trouble must not hold up the others.
        await self.sweeper.sweep()
        if failure:
            raise failure

    async def _while_current[Found: (Answer, Points)](
        self, name: str, read: Callable[[Stream], Awaitable[Found]]
    ) -> Found:
        """An erasure frees the old views at once, perhaps under a read, which then starts over."""
        while True:
            began_s = time.monotonic()
            found = await read(stream := await self.get(name))
            with suppress(Outdated):
                if time.monotonic() - began_s >= undo.BRIEF_READ_S:
                    await self.catalog.check_current(stream)
                return found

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
            [extents] = await asyncio.wait_for(self.log.extents([stream.input]), LAG_WAIT_S)
        except RillfoldError, TimeoutError:
            return None
        return extents
