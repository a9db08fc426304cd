"""Where an archive's files are, and the copy of the log among them.

    STREAM/day=2027-01-04/SEGMENT.parquet    for warehouses
    STREAM/_log/SEGMENT.zst                  the log's own records, for rebuilding any view

The records keep their offsets, keys, loads and copies. So a fold that reads them here cannot tell
that the log has dropped them. A row in the store lists each source's segments by their ends.
"""

import asyncio
from collections.abc import Callable, Collection, Mapping
from compression import zstd
from dataclasses import dataclass
from datetime import date
from functools import cache, partial
from typing import NamedTuple

import msgspec

from rillfold.cold.place import Place
from rillfold.concurrency import in_thread
from rillfold.engines.contract import Cell, Engine, Slice
from rillfold.errors import NotFound, Unavailable, Unreadable
from rillfold.logs.contract import Fetched
from rillfold.streams.catalog import SPACE, Stream
from rillfold.streams.revision import History

FORMAT_VERSION = 1
FILES_AT_ONCE = 8
_PROBE = "_log/probe"


class Segment(NamedTuple):
    """A source's records with first <= offset < end."""

    source: bytes
    first: int
    start: int
    """Past `first`, if the log had dropped records before they could be archived."""
    end: int

    @property
    def name(self) -> str:
        return f"{self.source.hex()}-{self.first:016d}"

    @property
    def log_file(self) -> str:
        return f"_log/{self.name}.zst"

    def day_file(self, day: date) -> str:
        return f"day={day}/{self.name}.parquet"


def segment_of(file: str) -> str:
    return file.rpartition("/")[2].partition(".")[0]


class Shelves:
    def __init__(self, engine: Engine, open_place: Callable[[str], Place]) -> None:
        self._engine, self._open, self._opened = engine, open_place, cache(open_place)

    def spell(self, location: str) -> str:
        """The same place, named so that the current folder does not matter."""
        return self._open(location).location

    def of(self, stream: Stream) -> Shelf:
        if not (stream.archive and stream.definition.archive):
            raise NotFound(f"The stream {stream.name!r} has no archive.")
        place, archive = self._opened(stream.definition.archive.to), stream.archive
        inherited = archive.restored != stream.restored
        return Shelf(self._engine, place, stream.name, archive.shelf, archive.view, inherited)

    async def vouch(self, stream: Stream, history: History) -> History:
        """Adds what other regions have dropped, and the sources whose dropped records are all in
        files that are still there."""
        if elsewhere := history.elsewhere():
            [noted] = await self._engine.rows.read(SPACE, [Slice(stream.starts_row)])
            starts = {source: start for source, start, _ in noted if source in elsewhere}
            history = history._replace(dropped_elsewhere=starts)
        if not (stream.archive and history.is_trimmed()):
            return history
        shelf = self.of(stream)
        files = await shelf.files("_log")
        dropped = history.dropped().items()
        shelved = [source for source, start in dropped if await shelf.reach(source, files) >= start]
        return history._replace(shelved=shelved)


@dataclass(frozen=True)
class Shelf:
    engine: Engine
    place: Place
    folder: str
    id: bytes
    view_id: bytes
    inherited: bool
    """Whether its view came with a backup."""

    def __str__(self) -> str:
        location, mark, options = self.place.location.partition("?")
        return f"{location.rstrip('/')}/{self.folder}{mark}{options}"

    async def probe(self) -> None:
        await self.place.put(f"{self.folder}/{_PROBE}", b"")
        await self.place.delete(f"{self.folder}/{_PROBE}")

    async def files(self, under: str = "") -> dict[str, int]:
        """The size of each."""
        listed = self.place.list(f"{self.folder}/{under}".rstrip("/"))
        found = {name[len(self.folder) + 1 :]: size async for name, size in listed}
        found.pop(_PROBE, None)
        return found

    async def segments(
        self, source: bytes, past: int = 0, limit: int | None = None
    ) -> list[Segment]:
        """Those that are written, in order, from the one that holds the offset `past`."""
        later = Slice(self.id + source, (past + 1).to_bytes(8), limit=limit)
        [columns] = await self.engine.rows.read(SPACE, [later])
        return [
            Segment(source, first, int(start or b""), int.from_bytes(end))
            for end, first, start in columns
        ]

    async def reach(self, source: bytes, files: Collection[str]) -> int:
        """The offset before which these files have every record."""
        offset = 0
        for segment in await self.segments(source):
            if segment.start == offset and segment.log_file in files:
                offset = segment.end
        return offset

    async def stragglers(self) -> list[str]:
        """What was down as files were replaced, and so may still have what they held before."""
        [columns] = await self.engine.rows.read(SPACE, [Slice(self.view_id + b"down")])
        return [column.decode() for column, _, _ in columns]

    async def index(self, segment: Segment) -> None:
        source, first, start, end = segment
        cell = (self.id + source, end.to_bytes(8), first, b"%d" % start, 0)
        await self.engine.rows.write(SPACE, [cell])

    async def save(
        self, segment: Segment, fetched: Fetched, days: Mapping[date, bytes], old: Collection[str]
    ) -> None:
        """Replaces the segment's `old` files."""
        files = {segment.day_file(day): content for day, content in days.items()}
        down = []
        # First, since an event moves to another day if `time` is redefined.
        for name in {*old} - {*files, segment.log_file}:
            down += await self.place.delete(f"{self.folder}/{name}")
        named = [(f"{self.folder}/{name}", content) for name, content in files.items()]
        for at in range(0, len(named), FILES_AT_ONCE):
            puts = (self.place.put(*file) for file in named[at : at + FILES_AT_ONCE])
            for result in await asyncio.gather(*puts, return_exceptions=True):
                if isinstance(result, BaseException):
                    raise result
                down += result
        content = await in_thread(partial(_encode, fetched))
        down += await self.place.put(f"{self.folder}/{segment.log_file}", content)
        cells: list[Cell] = [(self.view_id + b"down", site.encode(), 0, b"", 0) for site in {*down}]
        await self.engine.rows.write(SPACE, cells)

    async def load(self, source: bytes, first: int) -> Fetched | None:
        name = f"{self.folder}/{Segment(source, first, first, first).log_file}"
        try:
            content = await self.place.read(name)
        except NotFound:
            return None
        return await in_thread(partial(_decode, content, f"{name} in {self.place.location}"))

    async def read(self, source: bytes, offset: int) -> Fetched | None:
        """The rest of the segment that holds an offset. One whose file was deleted is a gap."""
        for _, first, start, end in await self.segments(source, offset, 1):
            if stored := await self.load(source, first):
                records = [record for record in stored.records if offset <= record.offset < end]
                return Fetched(source, max(offset, start, stored.start), end, records)
            if not await self.files("_log"):
                raise Unavailable(f"The archive {self} is empty or not mounted here.")
            return Fetched(source, end, end, [])
        return None


def _encode(fetched: Fetched) -> bytes:
    encoded = msgspec.msgpack.encode((FORMAT_VERSION, fetched))
    return zstd.compress(encoded, options={zstd.CompressionParameter.checksum_flag: True})


def _decode(content: bytes, name: str) -> Fetched:
    try:
        packed = zstd.decompress(content)
        version, body = msgspec.msgpack.decode(packed, type=tuple[int, msgspec.Raw])
        if version > FORMAT_VERSION:
            raise Unreadable(f"{name} is from a newer release. Upgrade Rillfold.")
        return msgspec.msgpack.decode(body, type=Fetched)
    except (zstd.ZstdError, msgspec.DecodeError) as error:
        raise Unreadable(f"{name} is damaged: {error}.") from error
