"""Folding a stream's log into its views.

Each view folds each source in order, and its progress is saved last. Everything before that is
safe to repeat, so a folder may die at any point, and any number may run at once.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from rillfold import limits
from rillfold.concurrency import compute, in_thread
from rillfold.engines.contract import Cell, Engine
from rillfold.errors import Unavailable
from rillfold.feeds.service import Feeds
from rillfold.logs.contract import Extent, Fetched, Log, is_other_life
from rillfold.streams import dead_letters, sources
from rillfold.streams.archive.shelf import Shelves
from rillfold.streams.catalog import SPACE, Catalog, Stream
from rillfold.streams.copies import find_copies, scope_of
from rillfold.streams.definition import Reading
from rillfold.streams.fields import Mask
from rillfold.streams.progress import Position, Progress, progress_cells, read_progress
from rillfold.streams.runs import DigestCache, Run, read_run
from rillfold.streams.views import Destination, View
from rillfold.times import now_us

FETCH_BYTES = 32 * limits.MIB


class Folder:
    def __init__(self, engine: Engine, log: Log, feeds: Feeds, shelves: Shelves) -> None:
        self._engine, self._log, self._feeds, self._shelves = engine, log, feeds, shelves
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self.cache = DigestCache()

    async def step(
        self, stream: Stream, extents: Sequence[Extent], view_ids: Collection[bytes]
    ) -> bool:
        """Folds one run for each of these views that is behind. Says whether any was."""
        behind = await self._behind(stream, extents, set(view_ids).intersection(stream.fed))
        for extent, ids in behind:
            # Only to save work: whoever waits here usually finds the run done.
            async with self._turns.setdefault(extent.source, asyncio.Lock()):
                await self._step_source(stream, extent, ids)
        return bool(behind)

    async def fetch(self, stream: Stream, extent: Extent, offset: int, max_bytes: int) -> Fetched:
        """From the log, or from the archive if the log has dropped them."""
        fetched = await self._log.read(stream.input, extent.partition, offset, max_bytes)
        if fetched.source != extent.source or fetched.end <= offset:
            raise Unavailable(f"The log of {stream.name!r} changed while it was read.")
        if fetched.start > offset and stream.archive:
            return await self._shelves.of(stream).read(extent.source, offset) or fetched
        return fetched

    async def note_rewind(
        self, stream: Stream, extents: Sequence[Extent], progress: dict[bytes, Progress]
    ) -> None:
        """A log that has lost its end gives out offsets again. Views that are past them pass
        over the new records, so that is a gap."""

        def cells(extents: Sequence[Extent]) -> list[Cell]:
            return [
                cell
                for view_id, made in progress.items()
                for source, end in ((extent.source, extent.end) for extent in extents)
                if made.at(source).offset > end
                for cell in progress_cells(view_id, source, made.at(source), now_us())
            ]

        # More likely another folder has just been quicker, which a later look will show.
        if cells(extents) and (gaps := cells((await self._log.extents([stream.input]))[0])):
            await self._engine.rows.write(SPACE, gaps)

    async def _behind(
        self, stream: Stream, extents: Sequence[Extent], view_ids: Collection[bytes]
    ) -> list[tuple[Extent, list[bytes]]]:
        progress = dict(zip(view_ids, await read_progress(self._engine, [*view_ids]), strict=True))
        await self._note_re_creation(extents, progress)
        behind = []
        for extent in extents:
            lagging = (view_id for view_id in view_ids if progress[view_id].lag([extent]))
            if views := stream.foldable(lagging):
                behind.append((extent, [view.id for view in views]))
                if extent.sealed:
                    # Later sources may hold copies of its events, so they wait for it.
                    view_ids = set(view_ids).difference(view.id for view in views)
        return behind

    async def _note_re_creation(
        self, extents: Sequence[Extent], progress: dict[bytes, Progress]
    ) -> None:
        """Nobody can tell what a deleted topic held past a view's position, so that is a gap."""
        start = Position(region=self._engine.region)
        cells = [
            cell
            for view_id, made in progress.items()
            for source in (extent.source for extent in extents if not extent.sealed)
            if source not in made.positions and is_other_life(source, made.positions)
            for cell in progress_cells(view_id, source, start, now_us())
        ]
        if cells:
            await self._engine.rows.write(SPACE, cells)

    async def _step_source(self, stream: Stream, extent: Extent, view_ids: list[bytes]) -> None:
        """Views at the same offset share one reading of the log, asked for or not."""
        views = stream.foldable(stream.fed)
        groups: dict[tuple[int, Reading, bytes | None], dict[View[Any], Position]] = defaultdict(
            dict
        )
        progress = await read_progress(self._engine, [view.id for view in views])
        for view, made in zip(views, progress, strict=True):
            position = made.at(extent.source)
            groups[position.offset, view.reading, stream.views[view.id].epoch][view] = position
        for (offset, _, _), positions in groups.items():
            if offset < extent.end and any(view.id in view_ids for view in positions):
                await Catalog(self._engine).check_current(stream)
                fetched = await self.fetch(stream, extent, offset, FETCH_BYTES)
                await self.fold(stream, extent.partition, fetched, positions)

    async def fold(
        self, stream: Stream, partition: int, fetched: Fetched, positions: dict[View[Any], Position]
    ) -> int:
        """Folds a run into views that share an offset and a `Reading`. Returns where it ended."""
        views = list(positions)
        reading, epoch = views[0].reading, stream.views[views[0].id].epoch
        if stream.exclusions:
            foreign = reading.source is not None
            fetched = await in_thread(
                partial(stream.exclusions.strike_all, fetched, foreign=foreign)
            )
        run = await in_thread(partial(read_run, fetched, views, self.cache))
        source, gap_before_us = fetched.source, None
        if fetched.start > positions[views[0]].offset:
            gap_before_us = fetched.records[0].time_us if fetched.records else now_us()

        skipped = dict.fromkeys(views, 0)
        if run.batches:
            firsts = await self.firsts(epoch or stream.id, partition, source, run, reading)
            for view in views:
                rebuilt = 0 if view.id in stream.serving.ids() else stream.targets.get(source, 0)
                destination = Destination(self._engine, self._feeds, source, run.end, rebuilt)
                content, offsets = await compute(len(firsts), partial(_gather, view, run, firsts))
                await view.fold(destination, content, offsets)
                skipped[view] = _count_skipped(view, run, firsts)
            if (reading, epoch) == (stream.definition.reading, stream.epoch):
                await dead_letters.keep(self._engine, stream, partition, fetched, run)
        cells: list[Cell] = []
        for view, before in positions.items():
            after = Position(run.end, before.skipped + skipped[view], self._engine.region)
            cells += progress_cells(view.id, source, after, gap_before_us)
        await self._engine.rows.write(SPACE, cells)
        return run.end

    async def firsts(
        self, owner: bytes, partition: int, source: bytes, run: Run, reading: Reading
    ) -> Mask:
        """Which events are neither erased, nor copies by their batch's key or their own id."""
        region = self._engine.region
        keyed = {n: (b.key, run.offsets[n], 0) for n, b in enumerate(run.batches) if b.key}
        scope = scope_of(owner, region, None)
        copies = await find_copies(self._engine, scope, source, list(keyed.values()))
        first_batches = np.ones(len(run.batches), bool)
        first_batches[list(keyed)] = np.logical_not(copies)
        firsts = run.per_event(first_batches.tolist()) & run.standing()
        if reading.id is not None:
            events, sightings = await compute(len(firsts), partial(_sightings, run, firsts))
            if reading.source is not None:
                apart = partial(sources.within_partition, reading.source, partition, sightings)
                sightings = await compute(len(sightings), apart)
            scope = scope_of(owner, region, reading.id)
            copies = await find_copies(self._engine, scope, source, sightings)
            firsts[events] = np.logical_not(copies)
        return firsts


def _sightings(run: Run, firsts: Mask) -> tuple[list[int], list[tuple[bytes, int, int]]]:
    ids = (event_id for digest in run.digests for event_id in digest.ids or ())
    batches = zip(run.offsets, run.batches, strict=True)
    places = ((offset, index) for offset, batch in batches for index in range(batch.count))
    events, sightings = [], []
    for event, (event_id, place, first) in enumerate(
        zip(ids, places, firsts.tolist(), strict=True)
    ):
        if first and event_id:
            events.append(event)
            sightings.append((event_id, *place))
    return events, sightings


def _gather(view: View[Any], run: Run, firsts: Mask) -> tuple[Any, Any]:
    extracts = [digest.extracts[view.id] for digest in run.digests]
    chosen = np.concatenate([extract.chosen for extract in extracts])
    content = view.join([extract.content for extract in extracts], firsts[chosen])
    return content, run.per_event(run.offsets)[chosen & firsts]


def _count_skipped(view: View[Any], run: Run, firsts: Mask) -> int:
    skipped = start = 0
    for digest in run.digests:
        extract = digest.extracts[view.id]
        skipped += sum(bool(firsts[start + i]) for i in (*digest.unreadable, *extract.problems))
        start += len(extract.chosen)
    return skipped
