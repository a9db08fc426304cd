"""Freeing points. This scans, which is slow on some engines: it is for background jobs."""

import time

from rillfold.engines.contract import STAMP_MAX, Cell, Engine
from rillfold.engines.purge import pages, purge_rows
from rillfold.series import layout
from rillfold.series.layout import INDEX, PAGE_BITS, POINTS, SPACE, Table
from rillfold.series.points import kept_from_us
from rillfold.times import MINUTE

SWEEPS = 16
"""How many times a series is scanned in the length of its retention."""
GRACE_US = MINUTE
"""How far below the floor a bucket must lie, for a write or a read that is still under way."""
CLEARED_S = 86_400


async def expire(engine: Engine, table: Table) -> None:
    """Raises the floor, then frees the buckets that lie wholly below it."""
    if table.keep_us is None:
        return
    floor_us, swept = kept_from_us(table), (table.id, b"swept")
    [last] = await engine.rows.get(SPACE, [swept])
    if last and floor_us - last[0] < table.keep_us // SWEEPS:
        return
    await engine.rows.write(SPACE, [(*layout.floor_place(table.id), floor_us, b"", 0)])
    async for cells in pages(lambda cursor: engine.rows.scan(INDEX, cursor, table.id)):
        buckets: list[bytes] = []
        cleared: list[Cell] = []
        for row, column, _, value, _ in cells:
            if value is not None and _end_us(row, column) <= floor_us - GRACE_US:
                cleared.append((row, column, STAMP_MAX, None, int(time.time()) + CLEARED_S))
                if row.startswith(table.id + layout.PAGE):
                    key, span_us, _ = layout.read_page_row(row)
                    bucket = layout.read_number(column)
                    buckets.append(layout.bucket_row(table.id, key, span_us, bucket))
        await engine.rows.drop(POINTS, buckets)
        await engine.rows.write(INDEX, cleared)
    await engine.rows.write(SPACE, [(*swept, floor_us, b"", 0)])


async def drop(engine: Engine, *table_ids: bytes) -> None:
    for space in (POINTS, INDEX):
        await purge_rows(engine, space, *table_ids)
    await engine.rows.drop(SPACE, table_ids)


def _end_us(row: bytes, column: bytes) -> int:
    """Where the time ends that a column of the index stands for."""
    if row[layout.ID_BYTES :].startswith(layout.ROOT):
        span_us, page = layout.read_pair(column)
        return ((page + 1) << PAGE_BITS) * span_us
    return (layout.read_number(column) + 1) * layout.read_page_row(row)[1]
