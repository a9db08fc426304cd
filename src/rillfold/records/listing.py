"""The ids of a collection, in order, spread over a few rows.

An id goes in before its record is written and is struck out after its record is deleted. So the
list may name a record that is not there, and never lacks one that is.
"""

from collections.abc import Iterable
from heapq import merge
from itertools import islice
from zlib import crc32

from rillfold.engines.contract import Cell, Rows, Slice
from rillfold.records.catalog import scope
from rillfold.records.types import Collection

SPACE = "records-listed"
SHARDS = 16


def cell(collection: Collection, id: str, stamp: int, *, live: bool) -> Cell:
    """Striking out takes the stamp that listed the id, and listing it again takes a higher one."""
    column = id.encode()
    key = scope(collection) + bytes([crc32(column) % SHARDS])
    return key, column, stamp, b"" if live else None, 0


async def write(rows: Rows, cells: Iterable[Cell]) -> None:
    if batch := list(cells):
        await rows.write(SPACE, batch)


async def page(
    rows: Rows, collection: Collection, after: str | None, limit: int, *, deleted: bool = False
) -> tuple[list[str], bool]:
    """Up to `limit` of the next ids, and whether there may be more."""
    start = b"" if after is None else after.encode() + b"\0"
    share = min(limit, 2 * limit // SHARDS + 8) + 1
    slices = [Slice(scope(collection) + bytes([n]), start, None, share) for n in range(SHARDS)]
    shards = await rows.read(SPACE, slices, deleted=deleted)
    # Past the end of a shard's full reply, that shard may have ids that were not read.
    horizon = min((shard[-1][0] for shard in shards if len(shard) == share), default=None)
    known = (id for id, _, _ in merge(*shards) if horizon is None or id <= horizon)
    ids = [id.decode() for id in islice(known, limit + 1)]
    return ids[:limit], horizon is not None or len(ids) > limit
