"""One set of items and their data.

An item is a set member scored by its time. Its data is a cell under (set, id, time): written
before the member, so that no reader finds an item without it, and cleared once the member has
moved on, which it does for good.
"""

import time
from collections.abc import Sequence

import msgspec

from rillfold.engines.contract import STAMP_MAX, Cell, Engine, Entry, Hit, Slice
from rillfold.feeds.layers import DIRECT, SPACE, feed_of
from rillfold.feeds.types import Item
from rillfold.times import from_us

DATA_SPACE = "items"

type Addition = tuple[bytes, bytes, int, bytes | None]
"""(feed, id, time in microseconds, data as JSON)."""

CLEARED_S = 600
"""How long cleared data is marked as such, for readers that saw the item just before. If the data
comes back later, no live member points to it."""
VERSIONS_CHECKED = 8
"""A write looks at this many of an item's newest versions, and so tidies up after a crash too."""

_ADDED = 0
"""The stamp of an add's data. Edits are above it, so a replayed add does not undo one."""
_SEPARATOR = b"\xff"
"""A byte that is in no UTF-8 text."""
_TIME_BIAS = 2**63
_decode = msgspec.json.Decoder().decode


async def add(engine: Engine, prefix: bytes, additions: Sequence[Addition]) -> None:
    await engine.rows.write(
        DATA_SPACE,
        [
            (*data_place(prefix + feed, member, time_us), _ADDED, data, 0)
            for feed, member, time_us, data in additions
            if data is not None
        ],
    )
    await write(engine, [(prefix + feed, m, float(t), False) for feed, m, t, _ in additions])


async def write(engine: Engine, entries: Sequence[Entry]) -> None:
    """Merges entries in, then clears the data of whatever has lost."""
    await engine.sets.write(SPACE, entries)
    members = list({(key, member): None for key, member, _, _ in entries})
    winners = dict(zip(members, await engine.sets.lookup(SPACE, members), strict=True))
    slices = [Slice(_SEPARATOR.join(pair), b"", None, VERSIONS_CHECKED, True) for pair in members]
    versions = await engine.rows.read(DATA_SPACE, slices, deleted=True)
    candidates = {(key, member, score) for key, member, score, deleted in entries if not deleted}
    candidates.update(
        (*member, _time(column))
        for member, columns in zip(members, versions, strict=True)
        for column, _, value in columns
        if value is not None
    )
    await clear(
        engine,
        [
            (key, member, score)
            for key, member, score in candidates
            if (winner := winners[key, member]) and (score, False) < winner
        ],
    )


async def clear(engine: Engine, versions: Sequence[tuple[bytes, bytes, float]]) -> None:
    """Clears the data of each (key, member, score)."""
    expires = int(time.time()) + CLEARED_S
    cells: list[Cell] = [
        (*data_place(key, member, score), STAMP_MAX, None, expires)
        for key, member, score in versions
    ]
    await engine.rows.write(DATA_SPACE, cells)


async def edit(engine: Engine, edits: Sequence[tuple[Hit, int | None, bytes]], now_us: int) -> None:
    """Applies each (item, time of the edit, data). One with no time beats the data it finds.

    Edits go beside the feed's direct items, where they outlive the rebuilding of a layer.
    """
    places = [_direct_place(hit) for hit, _, _ in edits]
    versions = await engine.rows.get(DATA_SPACE, places)
    cells: list[Cell] = []
    for order, place, version in zip(range(len(edits)), places, versions, strict=True):
        _, time_us, data = edits[order]
        if time_us is None:
            time_us = max(now_us, version[0] + 1 if version else 0) + order
        cells.append((*place, min(max(time_us, _ADDED + 1), STAMP_MAX - 1), data, 0))
    await engine.rows.write(DATA_SPACE, cells)


async def with_data(engine: Engine, hits: Sequence[Hit]) -> list[Item | None]:
    """The item for each hit, or None for one that has been removed or replaced since."""
    places = [data_place(key, member, score) for score, member, key in hits]
    layered = [index for index, hit in enumerate(hits) if hit[2][:1] != DIRECT]
    versions = await engine.rows.get(DATA_SPACE, places + [_direct_place(hits[i]) for i in layered])
    for index, edited in zip(layered, versions[len(hits) :], strict=True):
        versions[index] = edited or versions[index]
    return [
        None
        if (data := version[1] if version else b"null") is None
        else Item(feed_of(key).decode(), member.decode(), from_us(score), _decode(data))
        for (score, member, key), version in zip(hits, versions, strict=False)
    ]


def data_place(key: bytes, member: bytes, score: float) -> tuple[bytes, bytes]:
    """The row and column of an entry's data."""
    return key + _SEPARATOR + member, (int(score) + _TIME_BIAS).to_bytes(8)


def came_with_add(cell: Cell) -> bool:
    """Whether this is the data that an item was added with, rather than an edit or a clearing."""
    return cell[2] == _ADDED


def _direct_place(hit: Hit) -> tuple[bytes, bytes]:
    score, member, key = hit
    return data_place(DIRECT + feed_of(key), member, score)


def _time(column: bytes) -> float:
    return float(int.from_bytes(column) - _TIME_BIAS)
