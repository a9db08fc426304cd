"""Where a value is kept: deltas in cells named by their hash, merged when they are read.

Deltas gather in one row for each *generation*. The value's head row names the open generation, and
holds a *base*: the merge of all generations below a floor, which is the base's stamp. Old
generations are dropped whole, so compaction leaves no tombstones for a reader to wade through.

Nobody takes a lock, and anyone may die at any step, because each side writes before it looks:

- A compactor opens the next generation, then reads, then writes the base.
- A writer writes its delta, then checks that the generation is still open. If so, every compactor
  of that generation will see the delta. If not, it writes again.
- A reader checks afterwards that the floor has not risen past the rows that it read.

A read may show a write that died on its way to a quorum, and that the next read will not show. So
a writer stores the generation or the base that it read before it relies on it.

That needs a read to see every finished write. So each *origin* has generations of its own, and
readers merge them all. An origin is one region of one store, so a backup merges into any store.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from rillfold import limits
from rillfold.algebra.crdts import Replicated, decode
from rillfold.concurrency import compute
from rillfold.engines.contract import Cell, Engine, Slice, prefixed
from rillfold.errors import Invalid, TooLarge, Unavailable, Unreadable

HEADS, DELTAS = "values", "deltas"
"""A backup copies spaces by name, so it finds in a base whatever has left the deltas."""

COMPACT_CELLS = 16
COMPACT_BYTES = 256 * limits.KIB
"""A generation ends at this many deltas, or this many bytes of them."""
BASE_BYTES = 7 * limits.MIB
"""What engines write in one piece. Only writers that race past the limit can make more."""
KEPT_GENERATIONS = 1
"""Below the floor, so that one compaction does not make a reader start again."""
ATTEMPTS = 20
DECODED_BYTES = 8 * limits.MIB
"""Cells whose decoded form is kept for the next read."""
BYTES_PER_ITEM = 32

_OPEN, _FLOOR, _BASE = b"o", b"f", b"b"


class Key(NamedTuple):
    """The type is part of the key, so two writers that disagree on it harm nothing."""

    name: bytes
    kind: type[Replicated[Any]]

    def column(self, part: bytes, origin: bytes = b"") -> bytes:
        return b"%b%b\xff%b" % (part, self.kind.type_name.encode(), origin)

    def row(self, origin: bytes, generation: int) -> bytes:
        return b"%b\xff%b\xff%d" % (self.name, self.column(b"", origin), generation)


class _Found(NamedTuple):
    cells: list[bytes]
    opened: dict[bytes, int]
    """By origin, as are the floors."""
    floors: dict[bytes, int]
    deltas: dict[tuple[bytes, int], list[bytes]]
    """By origin and generation."""


class Cells:
    def __init__(self, engine: Engine, identify: Callable[[], Awaitable[str]]) -> None:
        self._rows, self._identify = engine.rows, identify
        self._origin = b""
        self._decoded: dict[bytes, Replicated[Any]] = {}
        self._decoded_bytes = 0

    async def types(self, name: bytes) -> list[str]:
        """The types under which a name has been written."""
        [columns] = await self._rows.read(HEADS, [prefixed(name, _OPEN)])
        return sorted({column[1:].partition(b"\xff")[0].decode() for column, _, _ in columns})

    async def read(self, key: Key) -> Replicated[Any]:
        return await self.join(key, await self.stored(key))

    async def stored(self, key: Key) -> list[bytes]:
        """The states whose merge is the value."""
        return (await self._find(key)).cells

    async def merge(self, key: Key, delta: bytes) -> None:
        """Stores a valid state. It is safe to repeat."""
        origin = self._origin = self._origin or (await self._identify()).encode()
        found = await self._find(key)
        await self.check_room(key, found.cells, delta)
        generation = found.opened.get(origin, 0)
        deltas = found.deltas.get((origin, generation), [])
        # Before the write, so that a call that fails here has changed nothing.
        if len(deltas) >= COMPACT_CELLS or sum(map(len, deltas)) >= COMPACT_BYTES:
            generation += 1
            await self._compact(key, generation)
        column = hashlib.blake2b(delta, digest_size=16).digest()
        for _ in range(ATTEMPTS):
            await asyncio.gather(
                self._rows.write(HEADS, [self._head(key, _OPEN, generation)]),
                self._rows.write(DELTAS, [(key.row(origin, generation), column, 0, delta, 0)]),
            )
            opened, floor = await self._stamps(key, [(_OPEN, origin), (_FLOOR, origin)])
            if opened <= generation:
                return
            if generation < floor - KEPT_GENERATIONS:
                # The row may have been dropped before we wrote to it, and nobody would do so again.
                [base] = await self._rows.get(HEADS, [(key.name, key.column(_BASE, origin))])
                if base and base[1]:
                    await self._set_base(key, base[0], base[1], [generation])
            generation = opened
        raise _too_busy(key)

    async def _compact(self, key: Key, floor: int) -> None:
        """Merges the generations below `floor` into the base."""
        await self._rows.write(HEADS, [self._head(key, _OPEN, floor)])
        found = await self._find(key)
        before = found.floors.get(self._origin, 0)
        if before < floor and len(base := await self._encode(key, found.cells)) <= BASE_BYTES:
            # From one lower than is due, in case the compactor before died short of its drop.
            await self._set_base(key, floor, base, range(before - KEPT_GENERATIONS - 1, floor))

    async def _set_base(self, key: Key, floor: int, base: bytes, old: Iterable[int]) -> None:
        """Then drops those of the old generations that are no longer kept."""
        heads = [self._head(key, _BASE, floor, base), self._head(key, _FLOOR, floor)]
        await self._rows.write(HEADS, heads)
        rows = [key.row(self._origin, n) for n in old if 0 <= n < floor - KEPT_GENERATIONS]
        await self._rows.drop(DELTAS, rows)

    async def _find(self, key: Key) -> _Found:
        start = len(key.column(_OPEN))
        slices = [prefixed(key.name, key.column(part)) for part in (_OPEN, _BASE)]
        for _ in range(ATTEMPTS):
            opens, bases = await self._rows.read(HEADS, slices)
            opened = {column[start:]: stamp for column, stamp, _ in opens}
            floors = {column[start:]: stamp for column, stamp, _ in bases}
            places = [
                (origin, generation)
                for origin, last in opened.items()
                for generation in range(floors.get(origin, 0), last + 1)
            ]
            rows = await self._rows.read(DELTAS, [Slice(key.row(*place)) for place in places])
            risen = zip(opened, await self._stamps(key, [(_FLOOR, o) for o in opened]), strict=True)
            if all(floor - KEPT_GENERATIONS <= floors.get(origin, 0) for origin, floor in risen):
                cells = [value for row in (bases, *rows) for _, _, value in row if value]
                deltas = ([delta for _, _, delta in row if delta] for row in rows)
                return _Found(cells, opened, floors, dict(zip(places, deltas, strict=True)))
        raise _too_busy(key)

    async def check_room(self, key: Key, cells: list[bytes], delta: bytes) -> None:
        """A value that is full still takes what does not enlarge it, such as a retry."""
        if sum(map(len, cells)) + len(delta) > limits.VALUE_BYTES:
            size = len(await self._encode(key, [*cells, delta]))
            if size > limits.VALUE_BYTES and size > len(await self._encode(key, cells)):
                raise TooLarge(
                    f"The {key.kind.type_name} {key.name.decode()!r:.60} would take {size:,} bytes,"
                    f" and the limit is {limits.VALUE_BYTES:,}. Spread it over several keys."
                )

    async def _encode(self, key: Key, cells: list[bytes]) -> bytes:
        return await compute(_items(cells), (await self.join(key, cells)).encode)

    async def join(self, key: Key, cells: list[bytes], actor: str | None = None) -> Replicated[Any]:
        def join() -> Replicated[Any]:
            largest, *others = map(self._decode, sorted(cells, key=len, reverse=True))
            value = largest.copy(actor)
            for other in others:
                value.update(other)
            return value

        return await compute(_items(cells), join) if cells else key.kind(actor)

    def _decode(self, cell: bytes) -> Replicated[Any]:
        if (value := self._decoded.get(cell)) is None:
            try:
                value = decode(cell)
            except Invalid as error:
                raise Unreadable(f"A stored value cannot be read. {error}") from None
            if self._decoded_bytes > DECODED_BYTES:
                self._decoded, self._decoded_bytes = {}, 0
            self._decoded[cell] = value
            self._decoded_bytes += len(cell) + limits.KIB
        return value

    async def _stamps(self, key: Key, columns: list[tuple[bytes, bytes]]) -> list[int]:
        places = [(key.name, key.column(*column)) for column in columns]
        return [version[0] if version else 0 for version in await self._rows.get(HEADS, places)]

    def _head(self, key: Key, part: bytes, stamp: int, value: bytes = b"") -> Cell:
        return key.name, key.column(part, self._origin), stamp, value, 0


def _items(cells: list[bytes]) -> int:
    return sum(map(len, cells)) // BYTES_PER_ITEM


def _too_busy(key: Key) -> Unavailable:
    return Unavailable(f"The value {key.name.decode()!r:.60} is changing too fast to keep up with.")
