"""What has been seen and read in a feed.

Marks name the very items that they cover, because a time would also cover one that arrives late.
They merge by union. Only the newest are kept, and a floor takes the place of the rest. The marks of
items that have gone are dropped first, so the floor stays below the feed's own newest items.

Each writer stores the union of what it found in a cell of its own, and deletes the cells that it
has absorbed in the same write. So two writers lose nothing, and a row has about one live cell.
"""

import os
import struct
import time
import zlib
from bisect import bisect_left
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple, Self

import msgspec

from rillfold import limits
from rillfold.engines.contract import Cell, Hit, Rows, Slice
from rillfold.errors import Unreadable
from rillfold.times import EARLIEST_US

SPACE = "marks"
FORMAT = 1
"""The stamp of every cell."""
ABSORBED_S = 600
"""How long a cell stays deleted. If it comes back later, it adds nothing."""

_PRINT = struct.Struct(">QI")
PRINT_BYTES = _PRINT.size


def prints_of(hits: Iterable[Hit]) -> list[bytes]:
    """Each item's time and a checksum of its id. They sort by time."""
    pack, checksum = _PRINT.pack, zlib.crc32
    return [pack(int(score) - EARLIEST_US, checksum(member)) for score, member, _ in hits]


def split(packed: bytes) -> list[bytes]:
    return [packed[start : start + PRINT_BYTES] for start in range(0, len(packed), PRINT_BYTES)]


def time_of(print: bytes) -> int:
    return int.from_bytes(print[:8]) + EARLIEST_US


class Marked(NamedTuple):
    """The items that are seen, or those that are read."""

    prints: bytes = b""
    """In descending order."""
    floor_us: int = EARLIEST_US - 1
    """Every item from this time or before is marked."""
    all_us: int = EARLIEST_US - 1
    """The time of the latest call to mark all."""

    def union(self, other: Self) -> Marked:
        prints = sorted({*split(self.prints), *split(other.prints)}, reverse=True)
        floor_us = max(self.floor_us, other.floor_us)
        return Marked(_above(prints, floor_us), floor_us, max(self.all_us, other.all_us))

    @property
    def overflows(self) -> bool:
        return len(self.prints) > limits.MARKED_ITEMS * PRINT_BYTES

    def trimmed(self, newest: list[bytes], now_us: int) -> Marked:
        """With no more than the limit. `newest` is as many of the feed's items, and one more."""
        if not self.overflows:
            return self
        there = set(newest)
        known_us = time_of(newest[-1]) if len(newest) > limits.MARKED_ITEMS else EARLIEST_US - 1
        prints = [p for p in split(self.prints) if p in there or time_of(p) <= known_us]
        lost = map(time_of, prints[limits.MARKED_ITEMS :][:1])
        # A floor in the future would cover whatever is added until then.
        floor_us = max(self.floor_us, min(max(lost, default=self.floor_us), now_us))
        return Marked(_above(prints[: limits.MARKED_ITEMS], floor_us), floor_us, self.all_us)


def _above(prints: list[bytes], floor_us: int) -> bytes:
    return b"".join(prints[: bisect_left(prints, True, key=lambda p: time_of(p) <= floor_us)])


class Lookup:
    def __init__(self, marked: Marked) -> None:
        self._prints = set(split(marked.prints))
        self._lowest = (marked.floor_us + 1 - EARLIEST_US).to_bytes(8)

    def unmarked(self, prints: Iterable[bytes]) -> int:
        """How many of these are not marked."""
        marked, lowest = self._prints, self._lowest
        return len([print for print in prints if print not in marked and print >= lowest])


class Marks(NamedTuple):
    seen: Marked = Marked()
    read: Marked = Marked()

    def union(self, other: Self) -> Marks:
        return Marks(self.seen.union(other.seen), self.read.union(other.read))


_decode = msgspec.msgpack.Decoder(Marks).decode


class Stored(NamedTuple):
    marks: Marks
    columns: list[bytes]


async def read(rows: Rows, feed: bytes) -> Stored:
    [columns] = await rows.read(SPACE, [Slice(feed)])
    if any(stamp > FORMAT for _, stamp, _ in columns):
        raise Unreadable(f"The marks of {feed.decode()!r} were written by a newer release.")
    found = [_decode(value) for _, _, value in columns if value] or [Marks()]
    return Stored(reduce(Marks.union, found), [column for column, _, _ in columns])


async def replace(rows: Rows, feed: bytes, stored: Stored, marks: Marks | None) -> None:
    expires = int(time.time()) + ABSORBED_S
    cells: list[Cell] = [(feed, column, FORMAT, None, expires) for column in stored.columns]
    if marks:
        cells.append((feed, os.urandom(8), FORMAT, msgspec.msgpack.encode(marks), 0))
    await rows.write(SPACE, cells)
