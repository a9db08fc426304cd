"""Collections' definitions: one row, in the space of plain records so that one call reads both."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from rillfold import checks, limits
from rillfold.engines.contract import Column, Rows, Slice
from rillfold.errors import NotFound, Unavailable, Unreadable, suggestion
from rillfold.records.types import Collection

SPACE = "records"
KEY = b""
FORMAT = 1


class Catalog:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.seen: dict[str, Collection] = {}
        """Each definition as it was last read. It may have changed since."""

    async def get(self, name: str) -> Collection:
        return (await self.stamped(name))[1] or await self._refuse(name)

    async def stamped(self, name: str) -> tuple[int, Collection | None]:
        [columns] = await self._rows.read(SPACE, [self.slice(checks.label(name, "collection"))])
        return (columns[0][1], self.note(columns)[name]) if columns else (0, None)

    async def all(self) -> dict[str, Collection]:
        [columns] = await self._rows.read(SPACE, [Slice(KEY)])
        return self.note(columns)

    async def put(self, collection: Collection, stamp: int) -> None:
        cell = (KEY, collection.name.encode(), stamp, encode(collection), 0)
        await self._rows.write(SPACE, [cell])

    def slice(self, name: str) -> Slice:
        return Slice(KEY, name.encode(), name.encode() + b"\0")

    def note(self, columns: Iterable[Column]) -> dict[str, Collection]:
        found = {name.decode(): decode(value) for name, _, value in columns if value}
        self.seen.update(found)
        return found

    async def _refuse(self, name: str) -> Collection:
        hint = suggestion(name, await self.all()) or " Define it first."
        raise NotFound(f"There is no collection {name!r}.{hint}")


def encode(collection: Collection) -> bytes:
    return bytes([FORMAT]) + msgspec.msgpack.encode(collection)


@lru_cache(maxsize=2 * limits.COLLECTIONS)
def decode(stored: bytes) -> Collection:
    if stored[0] > FORMAT:
        raise Unreadable("A collection was defined by a newer release of Rillfold. Upgrade.")
    return msgspec.msgpack.decode(stored[1:], type=Collection)


def being_changed(name: str) -> Unavailable:
    return Unavailable(
        f"The definition of {name!r} is being changed, and writes wait until it has been."
        " If that was interrupted, define the collection again."
    )


def scope(collection: Collection) -> bytes:
    """Starts the key of everything that is stored for a collection in its present layout."""
    return collection.name.encode() + b"\0" + collection.layout.to_bytes(4)
