"""Striking excluded events where they lie, and finding out what an erasure leaves."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from functools import partial
from typing import NamedTuple

import msgspec

from rillfold import limits
from rillfold.concurrency import in_thread
from rillfold.logs.contract import Extent, Fetched, Log, Record
from rillfold.streams import sources
from rillfold.streams.catalog import Catalog, Stream
from rillfold.streams.events import Events
from rillfold.streams.exclusions import Exclusions
from rillfold.streams.records import Batch

type Read = Callable[[Stream, Extent, int, int], Awaitable[Fetched]]
"""Fetches about so many bytes of a source, from an offset on."""

STEP_BYTES = 4 * limits.MIB
MENTIONED_VALUES = 20
"""With more values than this, other events are not searched for their text."""


class Census(NamedTuple):
    events: int
    """Those that have one of the values in the field, copies included."""
    mentions: int
    """Other events that have the text of one somewhere."""
    has_field: bool
    """Whether any event has the field at all."""


async def scrub_log(log: Log, catalog: Catalog, stream: Stream) -> bool:
    """Amends the stream's own log, where that can be done. Says whether it found anything to."""
    found = False
    [extents] = await log.extents([stream.topic])
    for extent in extents:
        offset = extent.start
        while offset < extent.end and await log.amend(stream.topic, extent.partition, []):
            # Another scrub may be at work too, so go by the latest rule until nothing changes.
            exclusions = (await catalog.same(stream)).exclusions
            fetched = await log.read(stream.topic, extent.partition, offset, STEP_BYTES)
            if changes := await in_thread(partial(_changes, exclusions, fetched)):
                found = await log.amend(stream.topic, extent.partition, changes)
            else:
                offset = fetched.end if fetched.end > offset else extent.end
    return found


async def take_census(
    read: Read, stream: Stream, extents: list[Extent], field: str, texts: Collection[str]
) -> Census:
    blank = Exclusions()
    rule = blank.widened([], {field: map(blank.hash, texts)})
    spellings = {s for text in texts for s in (text.encode(), msgspec.json.encode(text)[1:-1])}
    if len(texts) > MENTIONED_VALUES:
        spellings.clear()

    def count(fetched: Fetched) -> Census:
        events = mentions = 0
        has_field = False
        foreign = stream.input.foreign
        for record in stream.exclusions.strike_all(fetched, foreign=foreign).records:
            batch = sources.as_batch(record) if foreign else Batch.decode(record.payload)
            lines = batch.lines()
            matches = rule.matches(parsed := Events(lines, batch.count, frozenset([field])))
            has_field = has_field or any(value is not None for value in parsed.column(field))
            events += len(matches)
            if present := [spelling for spelling in spellings if spelling in lines]:
                others = (line for n, line in enumerate(lines.split(b"\n")) if n not in matches)
                mentions += sum(any(map(line.__contains__, present)) for line in others)
        return Census(events, mentions, has_field)

    counts = [await in_thread(partial(count, part)) async for part in _all(read, stream, extents)]
    events, mentions = sum(c.events for c in counts), sum(c.mentions for c in counts)
    return Census(events, mentions, any(c.has_field for c in counts))


async def _all(read: Read, stream: Stream, extents: list[Extent]) -> AsyncIterator[Fetched]:
    for extent in extents:
        offset = 0
        while offset < extent.end:
            yield (fetched := await read(stream, extent, offset, STEP_BYTES))
            offset = fetched.end if fetched.end > offset else extent.end


def _changes(exclusions: Exclusions, fetched: Fetched) -> list[tuple[Record, Record | None]]:
    pairs = ((old, exclusions.strike_record(old, foreign=False)) for old in fetched.records)
    return [(old, new) for old, new in pairs if new is not old]
