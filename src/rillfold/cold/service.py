"""Blobs, coded across three sites. The sites hold all that there is to know about them.

A put writes the shards of a new version, then its marks, and only then removes older versions. So
whenever it stops, one version is whole. The newest mark outranks whatever a site that was away
brings back.
"""

import builtins
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from msgspec.structs import asdict

from rillfold import limits
from rillfold.cold import layout, shards
from rillfold.cold.place import Content, Place
from rillfold.cold.reading import Reader
from rillfold.cold.sites import WRITTEN, Sites, Spelling, locations
from rillfold.cold.survey import Survey
from rillfold.cold.transfers import Download
from rillfold.cold.types import Blob, Deleted, Stored
from rillfold.cold.upkeep import Upkeep
from rillfold.cold.writing import write
from rillfold.errors import Conflict, NotFound, Overloaded, Unavailable, Unreadable
from rillfold.times import from_us

LOOKS = 10
"""How often a read starts over because the blob's files changed under it."""


class Cold:
    def __init__(self, sites: Spelling, scrub_mb_per_s: float | None = None) -> None:
        shards.coder()
        self.sites = Sites(sites)
        self.upkeep = Upkeep(self.sites, scrub_mb_per_s)
        self._transfers = 0

    async def put(self, name: str, content: Content) -> Stored:
        survey = await self._survey_to_write(name)
        version, homes = layout.new_version(survey.newest), dict(enumerate(self.sites.homes(name)))
        with self._transfer():
            label, written = await write(self.sites, survey, version, content, homes, WRITTEN)
        unreached = await self._commit(survey, version, label.size_bytes)
        blob = _blob(name, version, label.size_bytes, len(written))
        return Stored(**asdict(blob), unreached=unreached)

    async def delete(self, name: str) -> Deleted:
        survey = await self._survey_to_write(name)
        if not (survey.held or survey.down):
            return Deleted([])
        return Deleted(await self._commit(survey, layout.new_version(survey.newest), None))

    async def get(
        self, name: str, select: Callable[[Blob], tuple[int, int] | None] = lambda _: None
    ) -> Download:
        """`select` gives a range. What keeps its first piece from being read is raised here."""
        layout.check_name(name)
        last = None
        for _ in range(LOOKS):
            survey = await self.sites.survey(name)
            try:
                return await self._begin(survey, select)
            except NotFound, Unreadable, Unavailable:
                if last == (last := set(survey.held)):
                    raise
        raise Unavailable(f"The blob {name!r:.100} is being replaced faster than it can be read.")

    async def describe(self, name: str) -> Blob:
        layout.check_name(name)
        for _ in range(2):  # One look can fall between a version's going and the next one's coming.
            if blob := await self._describe(await self.sites.survey(name)):
                return blob
        raise _no_blob(name)

    async def list(self, prefix: str = "", after: str | None = None) -> AsyncGenerator[Blob]:
        for given in filter(None, (prefix, after)):
            layout.check_name(given)
        async with aclosing(self.sites.surveys(prefix, after, self.sites.resting())) as surveys:
            async for survey in surveys:
                if blob := await self._describe(survey):
                    yield blob

    async def _describe(self, survey: Survey) -> Blob | None:
        if (version := survey.version) is None:
            return None
        if (mark := survey.mark) and mark.version == version:
            size_bytes = mark.size_bytes or 0
        else:
            try:
                async with aclosing(Reader(self.sites, survey, version)) as reader:
                    await reader.open()
            except Unreadable, Unavailable:
                if (later := await self.sites.survey(survey.name)).version == version:
                    raise
                return await self._describe(later)
            size_bytes = reader.label.size_bytes
        return _blob(survey.name, version, size_bytes, survey.count(version))

    async def _begin(
        self, survey: Survey, select: Callable[[Blob], tuple[int, int] | None]
    ) -> Download:
        async def pieces() -> AsyncGenerator[bytes]:
            with self._transfer():
                async with aclosing(reader.pieces(start, end)) as rest:
                    first = await anext(rest, b"")
                    yield b""  # Taken below, so that even an unread download cleans up.
                    if first:
                        yield first
                    try:
                        async for piece in rest:
                            yield piece
                    except Unreadable, Unavailable:
                        await self._check_current(blob)
                        raise

        if (version := survey.version) is None:
            raise _no_blob(survey.name)
        reader = Reader(self.sites, survey, version)
        async with aclosing(reader):
            await reader.open()
        blob = _blob(survey.name, version, reader.label.size_bytes, survey.count(version))
        start, end = (selected := select(blob)) or (0, blob.size_bytes)
        await anext(started := pieces())
        return Download(blob, start, end, started, selected is not None)

    async def _check_current(self, blob: Blob) -> None:
        with suppress(Unavailable):
            if (await self.sites.survey(blob.name)).version != blob.version:
                raise Conflict(f"{blob.name!r:.100} was replaced or deleted while it was read.")

    async def _survey_to_write(self, name: str) -> Survey:
        survey = await self.sites.survey(layout.check_name(name))
        self.sites.require(name, survey.down, WRITTEN)
        return survey

    async def _commit(
        self, before: Survey, version: str, size_bytes: int | None
    ) -> builtins.list[str]:
        """Marks a version and removes the older ones. Returns where those may still be."""
        name, homes = before.name, self.sites.homes(before.name)
        await self.sites.mark(before, version, size_bytes, homes)
        self.sites.require(name, before.down, WRITTEN)
        after = await self.sites.survey(name, before.down)
        await self.sites.remove(after.obsolete(), after.down)
        # A disk that is not mounted looks empty, rather than down.
        empty: set[Place] = set(homes) - {place for place, _ in before.held}
        existed = before.version is not None and before.mark is not None
        return locations([*after.down, *(empty if existed else ())])

    @contextmanager
    def _transfer(self) -> Iterator[None]:
        if self._transfers >= limits.BLOB_TRANSFERS:
            raise Overloaded(f"This process is already moving {self._transfers} blobs.")
        self._transfers += 1
        try:
            yield
        finally:
            self._transfers -= 1


def _blob(name: str, version: str, size_bytes: int, shards: int) -> Blob:
    return Blob(name, size_bytes, from_us(layout.time_us(version)), version, shards)


def _no_blob(name: str) -> NotFound:
    return NotFound(f"There is no blob {name!r:.100}.")
