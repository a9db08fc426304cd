"""What keeps a replay from undoing an erasure: a time for each name, which only rises.

Readers never look at it. An eraser stores the time and then looks for what to remove. A writer
leaves out what is not after the time, writes, and looks at the time again. So one of the two sees
the other.
"""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from rillfold.engines.contract import Rows
from rillfold.engines.purge import pages
from rillfold.times import now_us

_ROW = b"\xff"
"""Starts no text, and so no other row's key."""


class Erasure(NamedTuple):
    time_us: int
    future: bool = True
    """Whether what is dated in the future goes too. Long after, that may be newer writes."""

    def removal_time(self, written_us: float) -> int | None:
        """The time at which to remove something, or None if it came after the erasure."""
        if written_us <= self.time_us:
            return self.time_us
        return int(written_us) if self.future and written_us > now_us() else None


class Erasures(NamedTuple):
    rows: Rows
    space: str

    async def record(self, name: bytes, time_us: int) -> None:
        await self.rows.write(self.space, [(_ROW + name, b"", time_us, b"", 0)])

    async def times(self, names: Iterable[bytes]) -> dict[bytes, int]:
        """When each of these was last erased, if it ever was."""
        distinct = list(set(names))
        found = await self.rows.get(self.space, [(_ROW + name, b"") for name in distinct])
        return {name: cell[0] for name, cell in zip(distinct, found, strict=True) if cell}

    async def each(self) -> AsyncIterator[tuple[bytes, Erasure]]:
        """Every name that was erased. May walk the whole space."""
        async for cells in pages(lambda cursor: self.rows.scan(self.space, cursor, _ROW)):
            for key, _, time_us, _, _ in cells:
                yield key.removeprefix(_ROW), Erasure(time_us, future=False)


def is_erasure(key: bytes) -> bool:
    return key.startswith(_ROW)
