"""A place that holds named files: a folder, an object store, or cold storage."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable
from typing import NamedTuple

from rillfold import checks
from rillfold.errors import Invalid

type Content = bytes | AsyncIterable[bytes]


class Entry(NamedTuple):
    name: str
    size_bytes: int


class Place(ABC):
    """A name is a relative path with `/`. Whatever fails in the place raises `Unavailable`."""

    location: str
    """As its user wrote it. It holds no secret."""

    @abstractmethod
    async def put(self, name: str, content: Content) -> builtins.list[str]:
        """Writes or replaces a file, durably, and whole or not at all. Returns as `delete` does."""

    @abstractmethod
    def get(self, name: str, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes]:
        """The file's bytes from `start` up to `end`, in pieces. Raises `NotFound`."""

    @abstractmethod
    async def delete(self, name: str) -> builtins.list[str]:
        """Removes a file, if there is one. Returns what is down and may still hold its bytes."""

    @abstractmethod
    async def sweep(self) -> None:
        """Removes what killed writers have left behind."""

    @abstractmethod
    def list(self, folder: str = "", after: str = "") -> AsyncGenerator[Entry]:
        """The files at any depth under `folder`, by their full names, in order from `after`."""

    def address(self) -> tuple[str, str]:
        """A host and a path, the same however the place was spelt."""
        return "", self.location

    async def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        return b"".join([piece async for piece in self.get(name, start, end)])


def check_path(name: str) -> str:
    checks.name(name, "A file's name")
    if min(name) < " " or "\x7f" in name:  # An object store takes none of these.
        raise Invalid(f"The path {name!r:.60} has a control character.")
    if {"", ".", ".."} & set(name.split("/")):
        raise Invalid(f"{name!r:.60} is not a path that stays inside its place.")
    return name


async def gathered(content: Content, size: int) -> AsyncGenerator[list[bytes]]:
    """Runs of pieces with at least `size` bytes. The last run has fewer, perhaps none."""
    run, held = [], 0
    async for piece in pieces(content):
        run.append(piece)
        if (held := held + len(piece)) >= size:
            yield run
            run, held = [], 0
    yield run


async def pieces(content: Content) -> AsyncGenerator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        async for piece in content:
            yield piece
