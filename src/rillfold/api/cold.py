"""`db.cold`."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Buffer, Callable, Iterable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

from rillfold import limits
from rillfold.api.backend import Backend
from rillfold.cold.layout import check_name
from rillfold.cold.transfers import Download, OutOfRange, Upload
from rillfold.cold.types import Blob, BlobPage, ColdStatus, Deleted, Scrubbed, Stored
from rillfold.concurrency import in_thread
from rillfold.errors import Conflict, Invalid, NotFound, Unavailable, Unsupported
from rillfold.operations import cold as ops
lazy from rillfold.cold.folder import Folder
lazy from rillfold.cold.scrub import add


@runtime_checkable
class Reader(Protocol):
    def read(self, size: int, /) -> bytes: ...


type Content = Buffer | os.PathLike[str] | Reader | Iterable[Buffer] | AsyncIterable[Buffer]

PIECE_BYTES = 9 * 256 * limits.KIB
"""A whole number of stripes."""


class AsyncCold:
    """Blobs of any size, coded across three sites."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def put(self, name: str, content: Content) -> Stored:
        """Stores a blob, whole or not at all. It replaces any other of that name.

        `content` is bytes, a `Path`, a binary file, or pieces of bytes. Only bytes and a regular
        file's path can be read again, so only those are retried.
        """
        check_name(name)
        if isinstance(content, str) or not isinstance(
            content, Buffer | os.PathLike | Reader | Iterable | AsyncIterable
        ):
            raise Invalid(
                "A blob's content is bytes, a Path, a binary file or pieces of bytes, not a"
                f" {type(content).__name__}."
            )
        is_file = isinstance(content, os.PathLike) and await in_thread(Path(content).is_file)
        if is_file or isinstance(content, Buffer):
            request = ops.Putting(name, Upload(partial(_pieces, content)))
            return await self._backend.call(ops.put_blob, request)
        used = False

        async def once() -> AsyncGenerator[bytes]:
            nonlocal used
            if used:
                raise Unavailable("The content was partly sent, and cannot be read again.")
            used = True
            async for piece in _pieces(content):
                yield piece

        return await self._backend.call_once(ops.put_blob, ops.Putting(name, Upload(once)))

    async def get(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        """A blob's bytes, from `start` up to `end`, all in memory."""
        return b"".join([piece async for piece in self.stream(name, start, end)])

    async def stream(
        self, name: str, start: int = 0, end: int | None = None
    ) -> AsyncGenerator[bytes]:
        """The same bytes in pieces, all of one version. If a server fails, another goes on."""
        if not (type(start) is int and (end is None or type(end) is int)) or start < 0:
            raise Invalid(f"start and end count bytes from 0, unlike {start!r} and {end!r}.")
        if end is not None and end <= start:
            if end < start:
                raise Invalid(f"A range cannot end at {end} and start at {start}.")
            await self.describe(name)
            return
        try:
            download = await self._begin(name, start, end)
        except OutOfRange:
            return
        async with aclosing(self._resumed(download)) as pieces:
            async for piece in pieces:
                yield piece

    async def download(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        progress: Callable[[float], object] | None = None,
    ) -> Blob:
        """Writes a blob to a file, which appears or is replaced once it is whole and synced."""

        async def watched() -> AsyncGenerator[bytes]:
            done = 0
            async for piece in pieces:
                yield piece
                if progress:
                    progress((done := done + len(piece)) / download.end)

        target = await in_thread(partial(_file_to_write, path))
        download = await self._begin(name, 0, None)
        async with aclosing(download.pieces), aclosing(self._resumed(download)) as pieces:
            await Folder(target.parent).put(target.name, watched())
        return download.blob

    async def describe(self, name: str) -> Blob:
        """A blob's size and time, and how many of its shards are in reach."""
        return await self._backend.call(ops.describe_blob, ops.Named(check_name(name)))

    async def list(
        self, prefix: str = "", *, limit: int = ops.DEFAULT_BLOBS, cursor: str | None = None
    ) -> BlobPage:
        """The blobs whose names start with `prefix`, by name."""
        request = ops.Listing(prefix and check_name(prefix), limit, cursor)
        return await self._backend.call(ops.list_blobs, request)

    async def delete(self, name: str) -> Deleted:
        """Deletes a blob, if there is one, and removes its shards."""
        return await self._backend.call(ops.delete_blob, ops.Named(check_name(name)))

    async def scrub(self, *, quick: bool = False, mb_per_s: float | None = None) -> Scrubbed:
        """Checks every shard, writes anew those that are missing or damaged, and removes leftovers.

        A `quick` scrub looks only for missing shards and leftovers.
        """
        total = Scrubbed()
        while True:
            request = ops.Scrubbing(quick, mb_per_s, total.next)
            total = add(total, await self._backend.call(ops.scrub_blobs, request))
            if total.next is None:
                return total

    async def status(self) -> ColdStatus:
        """Which places answer, and what the last scrub found."""
        return await self._backend.call(ops.get_cold_status, ops.AllPlaces())

    async def _begin(
        self, name: str, start: int, end: int | None, version: str | None = None
    ) -> Download:
        span = f"bytes={start}-{end - 1 if end else ''}" if start or end else None
        request = ops.Getting(check_name(name), span, version and f'"{version}"')
        download = await self._backend.call(ops.get_blob, request)
        if span and not download.partial and version in (None, download.blob.version):
            await download.pieces.aclose()
            raise Unsupported(
                f"A range of {name!r:.100} was asked for, and all of it came."
                " Have the proxy in between pass on the Range header."
            )
        return download

    async def _resumed(self, download: Download) -> AsyncGenerator[bytes]:
        """Asks for the rest after a failure, for as long as each try gets further."""
        blob, position = download.blob, download.start
        while True:
            try:
                async with aclosing(download.pieces) as pieces:
                    if download.blob.version != blob.version:
                        raise Conflict(f"{blob.name!r:.100} was replaced while it was read.")
                    async for piece in pieces:
                        position += len(piece)
                        yield piece
                return
            except Unavailable:
                if position in (download.start, download.end):
                    raise
            download = await self._begin(blob.name, position, download.end, blob.version)


async def _pieces(content: Content) -> AsyncGenerator[bytes]:
    if isinstance(content, Buffer):
        view = memoryview(content)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        for start in range(0, len(view), PIECE_BYTES):
            yield bytes(view[start : start + PIECE_BYTES])
    elif isinstance(content, os.PathLike):
        try:
            with await in_thread(lambda: Path(content).open("rb")) as file:
                async for piece in _pieces(file):
                    yield piece
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else Invalid
            raise kind(f"{os.fspath(content)} cannot be read: {error.strerror}.") from None
    elif isinstance(content, AsyncIterable):
        async for given in content:
            yield _checked(given)
    elif isinstance(content, Reader):
        while piece := _checked(await in_thread(partial(content.read, PIECE_BYTES))):
            yield piece
    else:
        for given in content:
            yield _checked(given)


def _checked(piece: object) -> bytes:
    if not isinstance(piece, Buffer):
        raise Invalid(f"A blob's pieces are bytes, not {type(piece).__name__}.")
    return bytes(piece)


def _file_to_write(path: str | os.PathLike[str]) -> Path:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise Invalid(f"{path} is not a regular file.")
    if not target.parent.is_dir():
        raise Invalid(f"{path} cannot be written: there is no folder {target.parent}.")
    return target
