"""Reading one version of a blob from whichever of its blocks are sound."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from xxhash import xxh3_128

from rillfold.cold import shards
from rillfold.cold.shards import CHECKSUM_BYTES, LABEL_BYTES, NEEDED, SHARDS, STRIPE_BYTES, Label
from rillfold.cold.sites import Sites, reasons
from rillfold.cold.survey import Held, Survey
from rillfold.errors import NotFound, RillfoldError, Unavailable, Unreadable


class Cursor:
    """Reads one shard, and keeps its file open for as long as each read follows the last."""

    def __init__(self, shard: int, held: Held) -> None:
        self.shard, self.held = shard, held
        self._pieces: AsyncGenerator[bytes] | None = None
        self._buffer, self._position = memoryview(b""), 0

    def has(self, start: int, end: int) -> bool:
        return start == self._position and end - start <= len(self._buffer)

    async def read(self, start: int, end: int, last: int) -> bytes:
        """Fewer bytes if the file is short. No read will go past `last`."""
        if self._pieces is None or start != self._position:
            await self.close()
            self._pieces = self.held.place.get(self.held.file.path, start, last)
        parts, self._position = [], start
        while self._position < end:
            if not self._buffer:
                self._buffer = memoryview(await anext(self._pieces, b""))
                if not self._buffer:
                    break
            parts.append(part := self._buffer[: end - self._position])
            self._buffer, self._position = self._buffer[len(part) :], self._position + len(part)
        return b"".join(parts)

    async def close(self) -> None:
        pieces, self._pieces, self._buffer = self._pieces, None, memoryview(b"")
        if pieces:
            await pieces.aclose()


class Reader:
    label: Label

    def __init__(self, sites: Sites, survey: Survey, version: str) -> None:
        self._sites, self.survey, self._version = sites, survey, version
        self.cursors = [Cursor(*found) for found in survey.shards(version)]
        self.damaged: set[Cursor] = set()
        self._passed_over: set[Cursor] = set()

    async def open(self) -> None:
        if (count := self.survey.count(self._version)) < NEEDED:
            raise self._too_few(count)
        for cursor in self.cursors:
            size = cursor.held.file.size_bytes or 0
            label = shards.read_label(await self.read(cursor, max(0, size - LABEL_BYTES), size))
            if label and (label.name, label.version) == (self.survey.name, self._version):
                self.label = label
                return
        raise self._too_few(0)

    async def pieces(self, start: int, end: int) -> AsyncGenerator[bytes]:
        """A whole blob is also checked as a whole, before its last piece is given out."""
        stripes = range(start // STRIPE_BYTES, -(-end // STRIPE_BYTES)) if start < end else range(0)
        whole = xxh3_128() if (start, end) == (0, self.label.size_bytes) else None
        try:
            for number in stripes:
                stripe = await self._stripe(number, stripes.stop)
                if whole:
                    whole.update(stripe)
                    if number == stripes[-1] and whole.hexdigest() != self.label.checksum:
                        raise Unreadable(f"{self.label.name!r:.100} does not match its checksum.")
                offset = number * STRIPE_BYTES
                yield stripe[max(0, start - offset) : end - offset]
        finally:
            await self.aclose()

    async def fragment(self, cursor: Cursor, stripe: int, stop: int) -> bytes | None:
        """None unless it is sound. `stop` is past the last stripe that will be asked for."""
        block = await self.read(cursor, *map(self.label.offset, (stripe, stripe + 1, stop)))
        expected, fragment = block[:CHECKSUM_BYTES], block[CHECKSUM_BYTES:]
        if expected == shards.checksum(fragment, self._version, cursor.shard, stripe):
            return fragment
        self.damaged.add(cursor)
        return None

    async def read(self, cursor: Cursor, start: int, end: int, last: int | None = None) -> bytes:
        """Nothing if it cannot be read."""
        place, last = cursor.held.place, last or end
        if cursor.has(start, end):
            return await cursor.read(start, end, last)
        if cursor not in self._passed_over:
            try:
                with suppress(NotFound):
                    return await self._sites.attempt(place, cursor.read(start, end, last))
            except Unavailable as error:
                # One bad sector or dropped connection says little about the place's other shards.
                self.survey.down[place] = str(error)
                if place in self._sites.resting():
                    self._passed_over |= {c for c in self.cursors if c.held.place is place}
            await cursor.close()
        return b""

    async def aclose(self) -> None:
        for cursor in self.cursors:
            await cursor.close()

    async def _stripe(self, number: int, stop: int) -> bytes:
        sound: dict[int, bytes] = {}
        untried = sorted(self.cursors, key=self.damaged.__contains__)
        while len(sound) < NEEDED:
            if not untried:
                raise self._too_few(len(sound))
            asked, untried = untried[: NEEDED - len(sound)], untried[NEEDED - len(sound) :]
            found = await asyncio.gather(*(self.fragment(c, number, stop) for c in asked))
            sound |= {c.shard: f for c, f in zip(asked, found, strict=True) if f}
        return shards.decode(list(sound.values()))

    def _too_few(self, count: int) -> RillfoldError:
        down = self.survey.down
        return (Unavailable if down else Unreadable)(
            f"The blob {self.survey.name!r:.100} cannot be read: it needs {NEEDED} of its {SHARDS}"
            f" shards, and has only {count} that are sound and in reach. {reasons(down)}".strip()
        )
