"""What the three primitives share: partition keys, the limits of one request, and scans."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from rillfold.engines.cassandra.session import (
    PAGE_ROWS_FIRST,
    Prepared,
    Row,
    Session,
    next_page_size,
)
from rillfold.engines.contract import Scanned, prefix_end
from rillfold.errors import Invalid

IN_VALUES = 100
"""Columns or members that one request names."""

SCAN_PARTITIONS = 2000
"""Partitions, of any space, that one step of a scan passes over."""

_TOKEN_MIN = -(2**63)
_CURSOR = struct.Struct(">qqH")


def space_prefix(space: str) -> bytes:
    """What a space's partition keys start with. It also keeps them from being empty."""
    return space.encode() + b"\0"


def chunks[Item](items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def by_key(places: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, Sequence[bytes]]]:
    """Gathers (key, name) pairs into one (key, names) for each request, without repeats."""
    names: dict[bytes, list[bytes]] = {}
    for key, name in dict.fromkeys(places):
        names.setdefault(key, []).append(name)
    return [(key, some) for key, every in names.items() for some in chunks(every, IN_VALUES)]


class Scanner:
    """Walks a table in token order, for the rows of the keys with some prefix.

    Spaces share tables, and a filter alone would time out on a long stretch without a match. So
    each step first lists a bounded run of partition keys, and reads rows only if one matches.
    A cursor holds that run's tokens, the size of the next page, and Cassandra's paging state.
    """

    def __init__(self, session: Session, keys: Prepared, rows: Prepared) -> None:
        self._session, self._keys, self._rows = session, keys, rows

    @classmethod
    async def prepare(cls, session: Session, table: str, columns: str) -> Self:
        source = f"FROM {{keyspace}}.{table} WHERE token(key) > ?"
        return cls(
            session,
            await session.prepare(f"SELECT DISTINCT token(key), key {source} LIMIT ?"),
            await session.prepare(
                f"SELECT key, {columns} {source} AND token(key) <= ?"
                " AND key >= ? AND key < ? ALLOW FILTERING"
            ),
        )

    async def spaces(self) -> set[str]:
        found: set[bytes] = set()
        after = _TOKEN_MIN
        while keys := await self._session.read(self._keys, after, SCAN_PARTITIONS):
            found.update(key.partition(b"\0")[0] for _, key in keys)
            after = keys[-1][0]
        return {space.decode() for space in found}

    async def scan(self, space: str, cursor: bytes | None, prefix: bytes) -> Scanned[Row]:
        """Rows of the key, without its space, and then the columns."""
        scope = space_prefix(space)
        start = scope + prefix
        try:
            after, upto, size = _CURSOR.unpack_from(cursor) if cursor else (_TOKEN_MIN, 0, 0)
        except struct.error:
            raise Invalid("That is not the cursor of a scan on Cassandra.") from None
        state = (cursor or b"")[_CURSOR.size :] or None
        size = size or PAGE_ROWS_FIRST
        if state is None:
            keys = await self._session.read(self._keys, after, SCAN_PARTITIONS)
            if not keys:
                return Scanned([], None)
            upto = keys[-1][0]
            if not any(key.startswith(start) for _, key in keys):
                return Scanned([], _CURSOR.pack(upto, upto, size))
        bounds = (after, upto, start, prefix_end(start))
        rows, state = await self._session.page(self._rows, bounds, size, state)
        if state:
            cursor = _CURSOR.pack(after, upto, next_page_size(size, rows)) + state
        else:
            cursor = _CURSOR.pack(upto, upto, size)
        return Scanned([(row[0][len(scope) :], *row[1:]) for row in rows], cursor)
