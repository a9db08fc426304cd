"""Finding and mending what is missing, damaged or left over. Any number may run at once."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from rillfold import limits
from rillfold.cold import layout
from rillfold.cold.place import Place
from rillfold.cold.reading import Reader
from rillfold.cold.shards import SHARDS
from rillfold.cold.sites import WRITTEN, Sites, locations
from rillfold.cold.survey import Held, Survey
from rillfold.cold.types import Scrubbed
from rillfold.cold.writing import write
from rillfold.errors import Invalid, Unavailable, Unreadable
from rillfold.times import now_us

MB_PER_S = 50.0
LEAST_MB_PER_S = 0.1
PAGE_S = 5.0
"""A page of a scrub ends with the first blob that takes it past this."""
FILE_BYTES = 16 * limits.KIB
"""What it costs the rate to open a file, however small."""
UNFINISHED_S = 24 * 3600
"""After this long, a put that left too few shards to read is taken for dead."""
NAMES = 100


class Pace:
    """Holds bytes to a rate. Time spent on other things earns no burst."""

    def __init__(self, mb_per_s: float) -> None:
        if not mb_per_s >= LEAST_MB_PER_S:
            raise Invalid(f"A scrub's rate is at least {LEAST_MB_PER_S} MB/s, unlike {mb_per_s}.")
        self._bytes_per_s, self._due = mb_per_s * 1e6, time.monotonic()

    async def spend(self, size_bytes: int) -> None:
        self._due = max(self._due + size_bytes / self._bytes_per_s, now := time.monotonic())
        await asyncio.sleep(self._due - now)


class Scrub:
    """One page of a scrub. A quick one trusts the shards that it can list, and reads none."""

    def __init__(self, sites: Sites, mb_per_s: float = MB_PER_S, *, quick: bool = False) -> None:
        self._sites, self._pace, self._quick = sites, Pace(mb_per_s), quick
        self._report = Scrubbed()
        self._down: dict[Place, str] = {}
        self._failed: set[Place] = set()

    async def run(self, after: str | None) -> Scrubbed:
        report, end = self._report, time.monotonic() + PAGE_S
        if after is None:
            await self._sites.each(lambda place: place.sweep(), self._down)
        async with aclosing(self._sites.surveys("", after, self._down)) as surveys:
            async for survey in surveys:
                if not (self._quick and self._is_in_order(survey)):
                    await self._tend(survey.name)
                else:
                    report.blobs += survey.version is not None
                if time.monotonic() > end:
                    report.next = survey.name
                    break
        report.unreached = locations([*self._down, *self._failed])
        return report

    def _is_in_order(self, survey: Survey) -> bool:
        if (mark := survey.mark) is None or _is_spent(mark):
            return False
        homes = self._sites.homes_of(survey, mark.version)
        expected: set[tuple[Place, str, int | None]] = {(p, mark.version, None) for p in homes}
        if mark.size_bytes is not None:
            expected |= {(place, mark.version, shard) for shard, place in enumerate(homes)}
        return expected == {(place, file.version, file.shard) for place, file in survey.held}

    async def _tend(self, name: str) -> None:
        sites, report = self._sites, self._report
        try:
            # The listing may be minutes old by now.
            survey = await sites.survey(name, self._down)
            version, sound, readable = survey.version, 0, True
            if version:
                try:
                    sound = await self._mend(survey, version)
                except Unreadable, Unavailable:
                    readable = False
            elif (mark := survey.mark) and not _is_spent(mark):
                await self._mark(survey, mark.version, None)
            self._failed |= survey.down.keys()
            # A put or a delete that came meanwhile could not remove what was being written here.
            survey = await sites.survey(name, self._down)
            report.removed += await sites.remove(_waste(survey), survey.down)
            self._failed |= survey.down.keys()
        except Unavailable:
            report.blobs += 1
            self._lose(name)
            return
        if version and survey.version == version:
            report.blobs += 1
            report.degraded += readable and sound < SHARDS
            if not readable:
                self._lose(name)

    def _lose(self, name: str) -> None:
        self._report.lost += 1
        self._report.lost_names = [*self._report.lost_names, name][:NAMES]

    async def _mend(self, survey: Survey, version: str) -> int:
        """Returns how many shards are then sound and at home."""

        async def content() -> AsyncGenerator[bytes]:
            async with aclosing(reader.pieces(0, reader.label.size_bytes)) as pieces:
                async for piece in pieces:
                    self._report.read_bytes += len(piece)
                    await self._pace.spend(len(piece) * (1 + 2 * len(wanted) // SHARDS))
                    yield piece

        homes, down = dict(enumerate(self._sites.homes_of(survey, version))), dict(survey.down)
        async with aclosing(Reader(self._sites, survey, version)) as reader:
            await reader.open()
            await self._pace.spend(FILE_BYTES * len(reader.cursors))
            if not self._quick:
                await self._verify(reader)
        good = [cursor for cursor in reader.cursors if cursor not in reader.damaged]
        sound = {cursor.shard for cursor in good if cursor.held.place is homes[cursor.shard]}
        # A shard that failed to be read is worth writing again.
        attempt = Survey(survey.name, survey.held, down)
        if wanted := {n: p for n, p in homes.items() if n not in sound and p not in down}:
            async with aclosing(content()) as pieces:
                _, written = await write(self._sites, attempt, version, pieces, wanted, 0)
            sound.update(written)
            self._report.repaired += len(written)
        if len(sound) >= WRITTEN:
            await self._mark(attempt, version, reader.label.size_bytes)
        strays = [
            cursor.held
            for cursor in reader.cursors
            if cursor.held.place is not homes[cursor.shard] and len(sound) == SHARDS
        ]
        await self._sites.remove(strays, down)
        survey.down = down
        return len(sound)

    async def _verify(self, reader: Reader) -> None:
        label = reader.label
        start = label.offset(label.stripes)
        for cursor in reader.cursors:
            expected = label.encode(cursor.shard)
            end = start + len(expected)
            if end != cursor.held.file.size_bytes or expected != await reader.read(
                cursor, start, end
            ):
                reader.damaged.add(cursor)
        for stripe in range(label.stripes):
            cursors = [cursor for cursor in reader.cursors if cursor not in reader.damaged]
            await asyncio.gather(*(reader.fragment(c, stripe, label.stripes) for c in cursors))
            size_bytes = (label.offset(stripe + 1) - label.offset(stripe)) * len(cursors)
            self._report.read_bytes += size_bytes
            await self._pace.spend(size_bytes)

    async def _mark(self, survey: Survey, version: str, size_bytes: int | None) -> None:
        path = layout.mark_path(survey.name, version, size_bytes)
        marked = {place for place, file in survey.held if file.path == path}
        unmarked = [place for place in self._sites.homes(survey.name) if place not in marked]
        await self._sites.mark(survey, version, size_bytes, unmarked)


def add(total: Scrubbed, page: Scrubbed) -> Scrubbed:
    counts = ("blobs", "read_bytes", "repaired", "removed", "degraded", "lost")
    return Scrubbed(
        **{name: getattr(total, name) + getattr(page, name) for name in counts},
        lost_names=(total.lost_names + page.lost_names)[:NAMES],
        unreached=sorted({*total.unreached, *page.unreached}),
        next=page.next,
    )


def _waste(survey: Survey) -> list[Held]:
    """With a place down, what looks unfinished may be whole, and a delete is still news to it."""
    if (obsolete := survey.obsolete()) or survey.down:
        return obsolete
    mark, kept = survey.mark, {survey.version}
    if mark and not _is_spent(mark):
        kept.add(mark.version)
    old = (held for held in survey.held if _age_s(held.file.version) > UNFINISHED_S)
    return [held for held in old if held.file.version not in kept]


def _is_spent(mark: layout.File) -> bool:
    return mark.size_bytes is None and _age_s(mark.version) > limits.BLOB_DELETE_S


def _age_s(version: str) -> float:
    return (now_us() - layout.time_us(version)) / 1e6
