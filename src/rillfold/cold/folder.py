"""A folder as a place."""

import builtins
import fcntl
import os
import tempfile
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from rillfold import limits
from rillfold.cold import mounts
from rillfold.cold.place import Content, Entry, Place, check_path, gathered
from rillfold.concurrency import in_thread
from rillfold.errors import NotFound, Unavailable

WRITE_BYTES = limits.MIB
READ_BYTES = 2 * limits.MIB
LISTED_AT_ONCE = 500
THREADS = 8
DRAFT = ".rillfold-partial-"
LOCKING_S = 60
"""An empty draft that is younger than this may be about to be locked by its writer."""


class Folder(Place):
    """A file is written as a hidden draft, synced and renamed. Only its owner can read it."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.root = Path(location).expanduser().absolute()
        self.location = str(self.root)
        # Its own threads, so that a disk that hangs holds up nothing else.
        self._threads = ThreadPoolExecutor(THREADS, "rillfold-folder")
        self._mounts: list[Path] | None = None

    async def put(self, name: str, content: Content) -> builtins.list[str]:
        target = self.root / check_path(name)
        draft = _Draft(self.root)
        try:
            async for run in gathered(content, WRITE_BYTES):
                is_last = sum(map(len, run)) < WRITE_BYTES
                await self._run(partial(draft.write, run, target if is_last else None))
        except BaseException:
            with suppress(Unavailable):
                await self._run(draft.discard)
            raise
        return []

    async def get(self, name: str, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes]:
        def take(file: BinaryIO) -> bytes:
            size = READ_BYTES if end is None else max(0, min(READ_BYTES, end - start))
            return os.pread(file.fileno(), size, start)

        def begin() -> tuple[BinaryIO, bytes]:
            try:
                file = (self.root / check_path(name)).open("rb", buffering=0)
            except FileNotFoundError:
                raise NotFound(f"There is no file {name} in {self.location}.") from None
            return file, take(file)

        file, piece = await self._run(begin)
        with file:
            while piece:
                yield piece
                start += len(piece)
                piece = b"" if start == end else await self._run(partial(take, file))

    async def delete(self, name: str) -> builtins.list[str]:
        await self._run(partial(self._delete, self.root / check_path(name)))
        return []

    async def sweep(self) -> None:
        await self._run(self._sweep)

    def address(self) -> tuple[str, str]:
        return "", os.path.realpath(self.root)

    async def list(self, folder: str = "", after: str = "") -> AsyncGenerator[Entry]:
        entries = self._walk(f"{check_path(folder)}/" if folder else "", after)
        while True:
            batch = await self._run(lambda: [*islice(entries, LISTED_AT_ONCE)])
            for entry in batch:
                yield entry
            if len(batch) < LISTED_AT_ONCE:
                return

    def _walk(self, prefix: str, after: str) -> Iterator[Entry]:
        try:
            with os.scandir(self.root / prefix) as found:
                children = {prefix + child.name + "/" * child.is_dir(): child for child in found}
        except FileNotFoundError:
            return
        for name, child in sorted(children.items()):
            if name.endswith("/"):
                if name >= after[: len(name)]:
                    yield from self._walk(name, after)
            elif name > after and not name.startswith(DRAFT):
                with suppress(FileNotFoundError):
                    yield Entry(name, child.stat().st_size)

    def _delete(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.unlink()
            _sync_folder(path.parent)
        with suppress(OSError):  # The first folder that is not empty ends it.
            while (path := path.parent) != self.root:
                path.rmdir()

    def _sweep(self) -> None:
        for path in self.root.glob(f"{DRAFT}*"):
            with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
                found = os.fstat(file.fileno())
                if found.st_size or time.time() - found.st_mtime > LOCKING_S:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()

    async def _run[Result](self, work: Callable[[], Result]) -> Result:
        def if_mounted() -> Result:
            if self._mounts is None:
                self._mounts = mounts.expected(self.root)
            mounts.require(self._mounts)
            return work()

        try:
            return await in_thread(if_mounted, self._threads)
        except OSError as error:
            raise Unavailable(f"{self.location}: {error.strerror or error}.") from error


class _Draft:
    """Its file is made by the first write, and locked for as long as its writer lives."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._file: BinaryIO | None = None
        # A write that was cancelled goes on in its thread, perhaps after the discard has begun.
        self._turn, self._discarded = threading.Lock(), False

    def write(self, run: list[bytes], target: Path | None) -> None:
        """With a target, this is the last run, and the draft becomes that file."""
        with self._turn:
            if self._discarded:
                return
            file = self._file or self._create()
            start = file.tell()
            file.writelines(run)
            if target:
                self._publish(file, target)
            elif start and hasattr(os, "posix_fadvise"):
                # Linux starts writing at once, so that the final sync has little left to wait for.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def discard(self) -> None:
        self._discarded = True
        with self._turn:
            if self._file:
                self._path.unlink(missing_ok=True)
                self._file.close()

    def _create(self) -> BinaryIO:
        _make_folder(self._root)
        handle, name = tempfile.mkstemp(prefix=DRAFT, dir=self._root)
        self._path, self._file = Path(name), os.fdopen(handle, "wb")
        fcntl.flock(handle, fcntl.LOCK_EX)
        return self._file

    def _publish(self, file: BinaryIO, target: Path) -> None:
        file.flush()
        os.fsync(file.fileno())
        while self._path.stat():
            # A delete takes away the folders that it leaves empty, perhaps just now.
            with suppress(FileNotFoundError):
                _make_folder(target.parent)
                self._path.replace(target)
                break
        file.close()
        with suppress(FileNotFoundError):
            _sync_folder(target.parent)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        with suppress(FileExistsError):
            path.mkdir()
        _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
