"""Taking a load or a person's events out of a stream, by the rebuild that any change has.

What is asked is first written down, in rows that only grow. From there any process can finish it,
and each step is safe to repeat:

1. The stream gets the wider exclusions, and so a new epoch, whose views are all new.
2. Those are folded from the history and switched to. The archive is written over, file by file.
3. The log is amended. After an erasure the old views go at once, and the files are written anew.
4. A while later step 3 runs again, for what a writer that was under way has added since.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from rillfold import limits
from rillfold.engines.contract import Cell, Slice
from rillfold.engines.purge import purge_rows
from rillfold.errors import Conflict, Invalid, TooLarge
from rillfold.feeds import layers
from rillfold.feeds.live import mailbox
from rillfold.streams import copies, loads, revision, scrubbing, sweeper
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.exclusions import Exclusions
from rillfold.streams.types import Erased, Unloaded, Unreached
from rillfold.tables import some
from rillfold.times import now_us
lazy from rillfold.streams.service import Streams

HASH_BYTES = 16
BRIEF_READ_S = layers.BRIEF_READ_S
_CLEARED, _CHECKED = b"cleared", b"checked"


class Undo:
    def __init__(self, streams: Streams) -> None:
        self._streams, self._engine, self._catalog = streams, streams.engine, streams.catalog
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def unload(self, stream: Stream, name: str) -> Unloaded:
        load = loads.find(stream, await loads.read(self._engine, stream), name)
        if not load.unloaded:
            await self._require_history(stream, f"unload {load.path}")
            await loads.write(self._engine, stream, load := replace(load, unloaded=True))
        done = await self.finish(stream)
        kept_by = loads.heirs(await loads.read(self._engine, stream, load.head), load.tag)
        return Unloaded(load, kept_by, done)

    async def erase(self, stream: Stream, field: str, texts: Sequence[str]) -> Erased:
        known = await self._asked(stream)
        hashes = set(map(known.hash, texts)) - known.erased.get(field, frozenset())
        if len(hashes) + sum(map(len, known.erased.values())) > limits.ERASED_VALUES:
            raise TooLarge(f"Up to {limits.ERASED_VALUES:,} values are erased from one stream.")
        if hashes:
            await self._require_history(stream, "erase from it")
        extents = (await self._streams.history(stream)).extents
        read = self._streams.folder.fetch
        census = await scrubbing.take_census(read, stream, [*extents], field, texts)
        if census.mentions and not census.has_field and field not in known.erased:
            raise Invalid(
                f"No event of {stream.name!r} has a field {field!r}, but the value is elsewhere in"
                f" {some(census.mentions, 'event')}. Check the field's name. Nothing was erased."
            )
        if hashes:  # Retention may have come by meanwhile.
            await self._require_history(stream, "erase from it")
        cells: list[Cell] = [(_erased_row(stream), h + field.encode(), 0, b"", 0) for h in hashes]
        await self._engine.rows.write(SPACE, cells)
        done = await self.finish(stream, anyway=True)
        stream = await self._catalog.same(stream)
        return Erased(census.events, await self._unreached(stream, texts, census.mentions), done)

    async def finish(self, stream: Stream, *, anyway: bool = False) -> bool:
        """Does what is left of all that was asked. False if that waits for other processes."""
        async with self._turns.setdefault(stream.id, asyncio.Lock()):
            while True:
                stream = await self._catalog.same(stream)
                if (asked := await self._asked(stream)) and asked != stream.exclusions:
                    history = await self._streams.history(stream)
                    await self._streams.put(revision.exclude(stream, asked, history))
                    continue
                if stream.epoch is None:
                    return True
                places = [(stream.epoch, _CLEARED), (stream.epoch, _CHECKED)]
                cleared, checked = await self._engine.rows.get(SPACE, places)
                if cleared and not anyway:
                    if not checked and now_us() - cleared[0] >= sweeper.GRACE_US:
                        await self._clear(stream, first=False)
                        await self._engine.rows.write(SPACE, [(*places[1], 0, b"", 0)])
                    elsewhere = (await self._streams.history(stream)).elsewhere()
                    return await self._streams.archiver.is_rewritten(stream, elsewhere)
                await self._streams.settle(stream)
                latest = await self._catalog.same(stream)
                if latest.rebuilding and latest.stamp == stream.stamp:
                    return False
                if latest.epoch == stream.epoch and not latest.rebuilding:
                    await self._clear(latest, first=True)
                    await self._engine.rows.write(SPACE, [(*places[0], now_us(), b"", 0)])
                    anyway = False

    async def _clear(self, stream: Stream, *, first: bool) -> None:
        streams, erased = self._streams, bool(stream.exclusions.erased)
        if stream.archive:
            await streams.archiver.catch_up(stream, flush=first)
            await streams.shelves.of(stream).place.sweep()
        found = await scrubbing.scrub_log(streams.log, self._catalog, stream)
        if erased or not first:
            await purge_rows(self._engine, copies.SPACE, stream.id)
        if erased:
            await streams.announce(stream.name)  # Whoever switched may have died before that.
            await asyncio.sleep(BRIEF_READ_S)
            found |= await streams.sweeper.free_unused(stream)
            await mailbox.discard_posts(self._engine.rows)
        thorough = erased and (first or found)
        await streams.log.compact(thorough=thorough)
        await self._engine.compact(thorough=thorough)

    async def _asked(self, stream: Stream) -> Exclusions:
        [columns] = await self._engine.rows.read(SPACE, [Slice(_erased_row(stream))])
        erased = defaultdict(list)
        for column, _, _ in columns:
            erased[column[HASH_BYTES:].decode()].append(column[:HASH_BYTES])
        unloaded = loads.unneeded(await loads.read(self._engine, stream))
        return replace(stream.exclusions, salt=stream.id).widened(unloaded, erased)

    async def _require_history(self, stream: Stream, what: str) -> None:
        history = await self._streams.shelves.vouch(stream, await self._streams.history(stream))
        if stream.log_since_us or history.has_lost_log() or history.is_trimmed():
            raise Conflict(
                f"The stream {stream.name!r} cannot be rebuilt to {what}: some of its events are"
                " no longer in its log, and are in no archive. Nothing was changed."
            )

    async def _unreached(
        self, stream: Stream, texts: Sequence[str], mentions: int
    ) -> list[Unreached]:
        log, source, found = self._streams.log, stream.definition.source, []

        def add(place: str, advice: str) -> None:
            found.append(Unreached(place, advice))

        if source is not None:
            add(f"Kafka: your topic {source}", "The events stay until the topic expires them.")
        elif not await log.amend(stream.topic, 0, []):
            kept = stream.definition.retention.log
            advice = f"`retention.log` drops them {kept} after they came." if kept else None
            add("Kafka: the stream's log", advice or "They stay until you set `retention.log`.")
        if await self._engine.file_bytes() is None:
            add("The engine's own files", "Deleted data stays until they are next compacted.")
        add("Backups", "Earlier ones have the events. Erase again after restoring one.")
        if stream.archive:
            add("Copies of the archive", "Warehouses' tables, and a bucket's old versions.")
            for site in await self._streams.shelves.of(stream).stragglers():
                add(f"The site {site}", "It was down. The next scrub of cold storage clears it.")
        history = await self._streams.history(stream)
        sources = {extent.source for extent in history.extents} | history.elsewhere()
        if strangers := await self._streams.archiver.strangers(stream, sources):
            add(f"{some(strangers, 'file')} in the archive", "This store did not write them.")
        for place in stream.former_archives:
            add(f"The former archive in {place}", "Delete its files.")
        if mentions:
            add(some(mentions, "other event"), "They have the same text, but not as this field.")
        paths = [load.path for load in await loads.read(self._engine, stream)]
        if paths:
            add("The files that were loaded", "Loading them again brings none of the events back.")
        definition = msgspec.json.encode(stream.definition).decode()
        if any(text in path for path in paths for text in texts[: scrubbing.MENTIONED_VALUES]):
            add("The list of loads", "A file's path has the same text.")
        if any(text in definition for text in texts[: scrubbing.MENTIONED_VALUES]):
            add("The stream's definition", "It has the same text.")
        add("Data from elsewhere", "Other streams, records, follows, and items added or edited.")
        return found


def _erased_row(stream: Stream) -> bytes:
    return stream.id + b"erased"
