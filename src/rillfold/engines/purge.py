"""Freeing everything under a prefix, on any engine. Slow on some: for background jobs."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from rillfold.engines.contract import Engine, Scanned


async def pages[Item](
    scan: Callable[[bytes | None], Awaitable[Scanned[Item]]],
) -> AsyncIterator[Sequence[Item]]:
    """Follows a scan to its end."""
    cursor = None
    while True:
        items, cursor = await scan(cursor)
        yield items
        if cursor is None:
            return


async def purge_rows(engine: Engine, space: str, prefix: bytes) -> None:
    async for cells in pages(lambda cursor: engine.rows.scan(space, cursor, prefix)):
        await engine.rows.drop(space, list({cell[0] for cell in cells}))


async def purge_sets(engine: Engine, space: str, prefix: bytes) -> None:
    async for entries in pages(lambda cursor: engine.sets.scan(space, cursor, prefix)):
        await engine.sets.trim(space, list({entry[0] for entry in entries}), math.inf)
