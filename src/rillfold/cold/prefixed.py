"""Cold storage as a place: `cold://PREFIX`."""

import builtins
from collections.abc import AsyncGenerator
from contextlib import aclosing

from rillfold.cold.place import Content, Entry, Place, check_path
from rillfold.cold.service import Cold
from rillfold.cold.types import Blob


class Prefixed(Place):
    """Its files are the blobs whose names start with the prefix and a slash."""

    def __init__(self, cold: Cold, prefix: str) -> None:
        self._cold, self._prefix = cold, f"{check_path(prefix)}/" if prefix else ""
        self.location = f"cold://{prefix}"

    async def put(self, name: str, content: Content) -> builtins.list[str]:
        return (await self._cold.put(self._blob(name), content)).unreached

    async def get(self, name: str, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes]:
        def select(blob: Blob) -> tuple[int, int]:
            return start, blob.size_bytes if end is None else min(end, blob.size_bytes)

        async with aclosing((await self._cold.get(self._blob(name), select)).pieces) as pieces:
            async for piece in pieces:
                yield piece

    async def delete(self, name: str) -> builtins.list[str]:
        return (await self._cold.delete(self._blob(name))).unreached

    async def sweep(self) -> None:
        """Also removes the old shards of places that were down for a put or a delete."""
        sites = self._cold.sites
        await sites.each(lambda place: place.sweep(), down := sites.resting())
        async with aclosing(sites.surveys(self._prefix, None, down)) as surveys:
            async for survey in surveys:
                await sites.remove(survey.obsolete(), down)

    async def list(self, folder: str = "", after: str = "") -> AsyncGenerator[Entry]:
        prefix = f"{self._blob(folder)}/" if folder else self._prefix
        async with aclosing(self._cold.list(prefix, after and self._prefix + after)) as blobs:
            async for blob in blobs:
                yield Entry(blob.name.removeprefix(self._prefix), blob.size_bytes)

    def _blob(self, name: str) -> str:
        return self._prefix + check_path(name)
