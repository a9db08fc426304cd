"""Writing and reading the points of one table."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from rillfold import cursors
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Column, Engine, Slice
from rillfold.series import layout
from rillfold.series.layout import INDEX, NO_FLOOR, PAGE_BITS, POINTS, SPACE, Table
from rillfold.series.types import Point, Points
from rillfold.times import LATEST_US, from_us, now_us

type NewPoint = tuple[bytes, int, bytes, int, bytes]
"""(key, time, id, stamp, JSON data). For one key, time and id, the highest stamp wins."""

WRITE_POINTS = 10_000
"""A large call is written in parts of this size, so that other calls get their turn."""
WAVE_BUCKETS = 32
"""The most buckets read at once. A read starts with one, and widens while they prove sparse."""


class Range(NamedTuple):
    """The first `limit` points of a key with start <= time < stop that lie past the cursor."""

    key: bytes
    start_us: int | None
    stop_us: int | None
    limit: int
    newest_first: bool
    cursor: str | None


async def append(engine: Engine, table: Table, points: Iterable[NewPoint]) -> None:
    """The index goes first, so a writer that dies leaves at most an empty bucket in it."""
    remaining, floor_us = iter(points), await _floor_us(engine, table)
    while part := list(islice(remaining, WRITE_POINTS)):
        index, cells = await compute(len(part), partial(_cells, table, floor_us, part))
        await engine.rows.write(INDEX, index)
        await engine.rows.write(POINTS, cells)


def _cells(
    table: Table, floor_us: int, points: Sequence[NewPoint]
) -> tuple[list[Cell], list[Cell]]:
    table_id, span_us = table.id, table.span_us
    rows: dict[tuple[bytes, int], bytes] = {}
    index: set[Cell] = set()
    cells: list[Cell] = []
    for key, time_us, point_id, stamp, data in points:
        if time_us < floor_us:
            continue
        bucket = time_us // span_us
        if (row := rows.get((key, bucket))) is None:
            row = rows[key, bucket] = layout.bucket_row(table_id, key, span_us, bucket)
            page = bucket >> PAGE_BITS
            page_row = layout.page_row(table_id, key, span_us, page)
            index.add((layout.root_row(table_id, key), layout.pair(span_us, page), 0, b"", 0))
            index.add((page_row, layout.number(bucket), 0, b"", 0))
        cells.append((row, layout.number(time_us) + point_id, stamp, data, 0))
    return list(index), cells


def kept_from_us(table: Table) -> int:
    return NO_FLOOR if table.keep_us is None else max(now_us() - table.keep_us, NO_FLOOR)


async def _floor_us(engine: Engine, table: Table) -> int:
    [stored] = await engine.rows.get(SPACE, [layout.floor_place(table.id)])
    return max(kept_from_us(table), stored[0] if stored else NO_FLOOR)


async def read(engine: Engine, table: Table, wanted: Range) -> Points:
    floor_us = await _floor_us(engine, table)
    start_us = floor_us if wanted.start_us is None else max(floor_us, wanted.start_us)
    start = layout.number(start_us)
    stop = layout.number(LATEST_US + 1 if wanted.stop_us is None else wanted.stop_us)
    if wanted.cursor is not None:
        time_us, point_id = cursors.decode(wanted.cursor, tuple[int, bytes])
        place = layout.number(min(max(time_us, NO_FLOOR), LATEST_US + 1)) + point_id
        if wanted.newest_first:
            stop = min(stop, place)
        else:
            start = max(start, place + b"\0")
    # One more than was asked for tells whether there is a next page.
    part = Slice(wanted.key, start, stop, wanted.limit + 1, wanted.newest_first)
    columns = await _merge_lanes(engine, table.id, part) if start < stop else []
    shown = columns[: wanted.limit]
    last = _cursor(shown[-1]) if shown else wanted.cursor
    return Points(
        [_point(column) for column in shown],
        next=last if len(columns) > len(shown) else None,
        first=_cursor(shown[0]) if shown else wanted.cursor,
        last=last,
        complete_from=None if floor_us == NO_FLOOR else from_us(floor_us),
    )


async def _merge_lanes(engine: Engine, table_id: bytes, part: Slice) -> list[Column]:
    [root] = await engine.rows.read(INDEX, [Slice(layout.root_row(table_id, part.key))])
    lanes: dict[int, list[int]] = defaultdict(list)
    for column, _, _ in reversed(root) if part.descending else root:
        span_us, page = layout.read_pair(column)
        lanes[span_us].append(page)
    found: list[Column] = []
    for span_us, pages in lanes.items():
        found += await _read_lane(engine, table_id, part, span_us, pages)
    if len(lanes) > 1:
        latest = {column[0]: column for column in sorted(found)}
        found = sorted(latest.values(), reverse=part.descending)
    return found[: part.limit]


async def _read_lane(
    engine: Engine, table_id: bytes, part: Slice, span_us: int, pages: list[int]
) -> list[Column]:
    found: list[Column] = []
    limit, width = part.limit or 0, 1
    async with aclosing(_buckets(engine, table_id, part, span_us, pages)) as listed:
        async for buckets in listed:
            while buckets:
                wave, buckets = buckets[:width], buckets[width:]
                rows = [layout.bucket_row(table_id, part.key, span_us, bucket) for bucket in wave]
                slices = [part._replace(key=row, limit=limit - len(found)) for row in rows]
                for columns in await engine.rows.read(POINTS, slices):
                    found += columns
                if len(found) >= limit:
                    return found[:limit]
                width = min(width * 4, WAVE_BUCKETS, limit - len(found))
    return found


async def _buckets(
    engine: Engine, table_id: bytes, part: Slice, span_us: int, pages: list[int]
) -> AsyncGenerator[list[int]]:
    """The lane's buckets that may hold points of the slice, in its order, a few at a time."""
    low, high = (layout.read_number(edge or b"") // span_us for edge in (part.start, part.stop))
    step = 2 * WAVE_BUCKETS
    for page in pages:
        row = layout.page_row(table_id, part.key, span_us, page)
        while low >> PAGE_BITS <= page <= high >> PAGE_BITS:
            rest = Slice(row, layout.number(low), layout.number(high + 1), step, part.descending)
            [columns] = await engine.rows.read(INDEX, [rest])
            buckets = [layout.read_number(column) for column, _, _ in columns]
            yield buckets
            if len(buckets) < step:
                break
            low, high = (low, buckets[-1] - 1) if part.descending else (buckets[-1] + 1, high)


def _point(column: Column) -> Point:
    name, _, data = column
    time = from_us(layout.read_number(name))
    return Point(time, name[layout.NUMBER_BYTES :].decode(), msgspec.json.decode(data or b"null"))


def _cursor(column: Column) -> str:
    return cursors.encode((layout.read_number(column[0]), column[0][layout.NUMBER_BYTES :]))
