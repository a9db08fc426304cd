"""Freeing everything under some prefixes.

On some engines each call walks all the keys, so it is for background jobs, with many at once.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from rillfold.engines.contract import Engine, Keyed, Scanned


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


async def purge_rows(engine: Engine, space: str, *prefixes: bytes) -> None:
    async for keys in _keys(engine.rows, space, prefixes):
        await engine.rows.drop(space, keys)


async def purge_sets(engine: Engine, space: str, *prefixes: bytes) -> None:
    async for keys in _keys(engine.sets, space, prefixes):
        await engine.sets.trim(space, keys, math.inf)


async def _keys(
    keyed: Keyed, space: str, prefixes: tuple[bytes, ...]
) -> AsyncIterator[list[bytes]]:
    if prefixes:
        async for keys in pages(partial(keyed.keys, space, prefixes)):
            yield list(dict.fromkeys(keys))
