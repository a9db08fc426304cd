"""Measuring the space that each view takes. This reads the whole store, once."""

from collections import Counter
from functools import partial

from rillfold.engines.contract import Engine
from rillfold.engines.purge import pages
from rillfold.feeds import items, layers
from rillfold.feeds.layers import ID_BYTES
from rillfold.streams import copies, sealed
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.service import Streams
from rillfold.streams.sweeper import read_holdings
from rillfold.streams.types import Part, Usage

type _Owner = tuple[str | None, str, str]
"""(stream, kind, name)."""

NUMBER_BYTES = 8
"""A stamp or a score."""


async def measure(engine: Engine, streams: Streams | None, only: Stream | None) -> Usage:
    """The bytes of keys and values, before an engine adds its indexes or replicas."""
    chosen = [only] if only else await streams.catalog.all() if streams else []
    chosen = [stream for stream in chosen if not stream.dropped]
    held = await read_holdings(engine)
    owners: dict[bytes, _Owner] = {i: (h.stream, "unused", "") for i, h in held.items()}
    sizes: dict[_Owner, int | None] = {}
    for stream in chosen:
        owners |= (own := _owners(stream))
        sizes |= dict.fromkeys(own.values(), 0)
    for (space, start), size in (await _scan(engine, set(owners))).items():
        owner = owners.get(start, (None, "space", space))
        if owner[0] is not None and space in (copies.SPACE, sealed.SPACE):
            owner = (owner[0], "keys" if space == copies.SPACE else "restored log", "")
        sizes[owner] = (sizes.get(owner) or 0) + size
    files = [await engine.file_bytes()]
    if streams:
        files.append(await streams.log.file_bytes())
        for stream in chosen:
            sizes[stream.name, "log", ""] = await streams.log.size(stream.topic)
            if stream.archive:
                shelf = streams.shelves.of(stream)
                sizes[stream.name, "archive", str(shelf)] = sum((await shelf.files()).values())
    parts = [Part(*owner, size) for owner, size in sizes.items()]
    parts = [part for part in parts if only is None or part.stream == only.name]
    parts.sort(key=lambda part: (part.stream is None, part.stream, -(part.bytes or 0)))
    return Usage(parts, sum(filter(None, files)) or None)


def _owners(stream: Stream) -> dict[bytes, _Owner]:
    name = stream.name
    owners: dict[bytes, _Owner] = dict.fromkeys(stream.views, (name, "unused", ""))
    archive = [stream.archive.shelf, stream.archive.view] if stream.archive else []
    owners |= dict.fromkeys(filter(None, [stream.id, stream.epoch, *archive]), (name, "notes", ""))
    if stream.letters:
        owners[stream.letters] = (name, "dead letters", "")
    for lineup in (stream.serving, stream.wanted):
        owners |= {view: (name, "metric", metric) for metric, view in lineup.metrics.items()}
        owners |= {view: (name, "series", series) for series, view in lineup.series.items()}
        rules = ((view, stream.views[view].rule) for view in lineup.layers)
        owners |= {view: (name, "feed rule", rule.feed) for view, rule in rules if rule}
    return owners


async def _scan(engine: Engine, ids: set[bytes]) -> Counter[tuple[str, bytes]]:
    """Bytes by space, and by the id that the key is under, or b"" if by none."""
    sizes: Counter[tuple[str, bytes]] = Counter()
    spaces = await engine.spaces()
    topics = {held.hex().encode(): held for held in ids}

    def add(space: str, key: bytes, size: int) -> None:
        at = 1 if space in (layers.SPACE, items.DATA_SPACE) else 0
        start = key[at : at + ID_BYTES]
        if space == sealed.SPACE:
            start = topics.get(key[: 2 * ID_BYTES], b"")
        sizes[space, start if start in ids else b""] += len(key) + size + NUMBER_BYTES

    for space in sorted({*spaces.rows, SPACE}):
        async for cells in pages(partial(engine.rows.scan, space)):
            for key, column, _, value, _ in cells:
                add(space, key, len(column) + len(value or b""))
    for space in spaces.sets:
        async for entries in pages(partial(engine.sets.scan, space)):
            for key, member, _, _ in entries:
                add(space, key, len(member))
    for space in spaces.guarded:
        async for rows in pages(partial(engine.guarded.scan, space)):
            for key, (_, columns) in rows:
                add(space, key, sum(map(len, [*columns, *columns.values()])))
    return sizes
