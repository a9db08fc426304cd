"""What the three primitives share: partition keys, the limits of one request, and scans."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from rillfold.engines.cassandra.session import (
    PAGE_ROWS_FIRST,
    Aborted,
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

NARROWING = 8
"""A step that meets too many expired cells tries again on this many times fewer tokens."""

_TOKEN_MIN, _TOKEN_MAX = -(2**63), 2**63 - 1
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
        source = f"FROM {{keyspace}}.{table} WHERE token(key) > ? AND token(key) <= ?"
        return cls(
            session,
            await session.prepare(f"SELECT DISTINCT token(key), key {source} LIMIT ?"),
            await session.prepare(
                f"SELECT key, {columns} {source} AND key >= ? AND key < ? ALLOW FILTERING"
            ),
        )

    async def spaces(self) -> set[str]:
        found: set[bytes] = set()
        after = _TOKEN_MIN
        while after < _TOKEN_MAX:
            keys, after = await self._run(after)
            found.update(key.partition(b"\0")[0] for key in keys)
        return {space.decode() for space in found}

    async def keys(
        self, space: str, prefixes: Sequence[bytes], cursor: bytes | None
    ) -> Scanned[bytes]:
        scope = space_prefix(space)
        starts = tuple(scope + prefix for prefix in prefixes)
        keys, upto = await self._run(_place(cursor)[0])
        return Scanned(
            [key[len(scope) :] for key in keys if key.startswith(starts)], _past(upto, 0)
        )

    async def scan(self, space: str, cursor: bytes | None, prefix: bytes) -> Scanned[Row]:
        """Rows of the key, without its space, and then the columns."""
        scope = space_prefix(space)
        start = scope + prefix
        after, upto, size = _place(cursor)
        state = (cursor or b"")[_CURSOR.size :] or None
        size = size or PAGE_ROWS_FIRST
        found: list[Row] = []
        if state is None:
            keys, upto = await self._run(after)
        if state or any(key.startswith(start) for key in keys):
            bounds = (after, upto, start, prefix_end(start))
            rows, state = await self._session.page(self._rows, bounds, size, state)
            found = [(row[0][len(scope) :], *row[1:]) for row in rows]
            if state:
                return Scanned(found, _CURSOR.pack(after, upto, next_page_size(size, rows)) + state)
        return Scanned(found, _past(upto, size))

    async def _run(self, after: int) -> tuple[list[bytes], int]:
        """The next partition keys, and the last token that they account for."""
        upto = _TOKEN_MAX
        while True:
            try:
                rows = await self._session.read(self._keys, after, upto, SCAN_PARTITIONS)
            except Aborted:
                # A LIMIT counts only live partitions, and any number of dead ones may lie between.
                if (upto := after + (upto - after) // NARROWING) == after:
                    raise
            else:
                full = len(rows) == SCAN_PARTITIONS
                return [key for _, key in rows], rows[-1][0] if full else upto


def _place(cursor: bytes | None) -> tuple[int, ...]:
    try:
        return _CURSOR.unpack_from(cursor) if cursor else (_TOKEN_MIN, 0, 0)
    except struct.error:
        raise Invalid("That is not the cursor of a scan on Cassandra.") from None


def _past(token: int, size: int) -> bytes | None:
    return _CURSOR.pack(token, token, size) if token < _TOKEN_MAX else None
