"""Rows: a partition for each, with a cell's stamp as Cassandra's own write timestamp.

Cassandra keeps the higher timestamp, and on a tie the greater bytes. So a value is stored behind
one byte, which is greater for a delete, and its merge is `cell_rank` with no read before a write.

Between cells that have a TTL, Cassandra breaks ties by when they arrived. So a cell that expires
goes into the map `expiring` instead, under a hash of itself. Assigning a map removes its entries
of lower timestamps and keeps those of the same one, and the reader takes the greatest.
"""

import struct
import time
from collections.abc import Sequence
from contextlib import aclosing
from typing import Self

from xxhash import xxh3_64_intdigest

from rillfold.algebra.lww import Version, cell_rank
from rillfold.engines.cassandra.partitions import Scanner, by_key, space_prefix
from rillfold.engines.cassandra.session import PAGE_ROWS_FIRST, Change, Prepared, Session
from rillfold.engines.contract import STAMP_MAX, Cell, Column, Rows, Scanned, Slice
from rillfold.errors import TooLarge
from rillfold.limits import MIB

LIVE, DELETED, EXPIRING = b"\0", b"\1", b"\2"

# Cassandra takes up to 16 MiB in one mutation, and the protocol counts statements in 16 bits.
BATCH_BYTES = 14 * MIB
BATCH_CELLS = 65_535
CELL_OVERHEAD_BYTES = 64

TTL_ENDS = 2**31 - 86_400
"""Cassandra refuses a TTL that ends in 2038 or later. Such a cell is hidden on time, but kept."""

_EXPIRING_HEAD = struct.Struct(">qq")
_COLUMNS = "name, value, writetime(value), expiring"


class CassandraRows(Rows):
    _session: Session
    _scanner: Scanner
    _put: Prepared
    _put_expiring: Prepared
    _get: Prepared
    _drop: Prepared
    _slices: dict[tuple[bool, bool], Prepared]

    @classmethod
    async def prepare(cls, session: Session) -> Self:
        self = cls()
        self._session = session
        self._scanner = await Scanner.prepare(session, "cells", _COLUMNS)
        update = "UPDATE {keyspace}.cells USING TIMESTAMP ?"
        where = "WHERE key = ? AND name = ?"
        self._put = await session.prepare(f"{update} SET value = ? {where}")
        self._put_expiring = await session.prepare(
            f"{update} AND TTL ? SET value = 0x{EXPIRING.hex()}, expiring = ? {where}"
        )
        self._drop = await session.prepare(
            f"DELETE FROM {{keyspace}}.cells USING TIMESTAMP {STAMP_MAX} WHERE key = ?"
        )
        select = f"SELECT {_COLUMNS} FROM {{keyspace}}.cells WHERE key = ?"
        self._get = await session.prepare(f"{select} AND name IN ?")
        self._slices = {
            (bounded, descending): await session.prepare(
                f"{select} AND name >= ?{' AND name < ?' * bounded}"
                + " ORDER BY name DESC" * descending
            )
            for bounded in (False, True)
            for descending in (False, True)
        }
        return self

    async def write(self, space: str, cells: Sequence[Cell]) -> None:
        scope, now = space_prefix(space), int(time.time())
        rows: dict[bytes, list[Cell]] = {}
        for cell in cells:
            rows.setdefault(cell[0], []).append(cell)
        batches: list[list[Change]] = []
        least_room = BATCH_BYTES
        for key, row in rows.items():
            partition, room = scope + key, 0
            for _, name, stamp, value, expires in row:
                stored = DELETED if value is None else LIVE + value
                size = len(partition) + len(name) + len(stored) + CELL_OVERHEAD_BYTES
                if size > room or len(batches[-1]) == BATCH_CELLS:
                    if size > BATCH_BYTES:
                        raise TooLarge(f"A value on Cassandra is at most {BATCH_BYTES} bytes.")
                    batches.append([])
                    room = BATCH_BYTES
                room -= size
                if room < least_room:
                    least_room = room
                if expires:
                    # A second to spare, so that Cassandra never drops a cell before its time.
                    ttl = max(expires - now, 0) + 1 if expires < TTL_ENDS else 0
                    entry = _EXPIRING_HEAD.pack(stamp, expires) + stored
                    entries = {xxh3_64_intdigest(entry) >> 1: entry}
                    batches[-1].append((self._put_expiring, (stamp, ttl, entries, partition, name)))
                else:
                    batches[-1].append((self._put, (stamp, stored, partition, name)))
        await self._session.write(batches, largest_bytes=BATCH_BYTES - least_room)

    async def get(self, space: str, cells: Sequence[tuple[bytes, bytes]]) -> list[Version | None]:
        scope = space_prefix(space)
        found: dict[tuple[bytes, bytes], Version] = {}

        async def fetch(request: tuple[bytes, Sequence[bytes]]) -> None:
            key, names = request
            for name, *stored in await self._session.read(self._get, scope + key, names):
                if cell := _decode(*stored):
                    found[key, name] = cell[:2]

        await self._session.each(by_key(cells), fetch)
        return list(map(found.get, cells))

    async def read(
        self, space: str, slices: Sequence[Slice], *, deleted: bool = False
    ) -> list[list[Column]]:
        scope = space_prefix(space)

        async def fetch(part: Slice) -> list[Column]:
            key, start, stop, limit, descending = part
            columns: list[Column] = []
            if limit == 0 or (stop is not None and stop <= start):
                return columns
            query = self._slices[stop is not None, descending]
            bounds = (scope + key, start) if stop is None else (scope + key, start, stop)
            first = min(limit or PAGE_ROWS_FIRST, PAGE_ROWS_FIRST)
            async with aclosing(self._session.pages(query, bounds, first)) as pages:
                async for rows, _ in pages:
                    for name, *stored in rows:
                        cell = _decode(*stored)
                        if cell and (deleted or cell[1] is not None):
                            columns.append((name, cell[0], cell[1]))
                    if limit is not None and len(columns) >= limit:
                        break
            return columns[:limit]

        return await self._session.each(slices, fetch)

    async def drop(self, space: str, keys: Sequence[bytes]) -> None:
        scope = space_prefix(space)
        await self._session.write([[(self._drop, (scope + key,))] for key in keys])

    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        return await self._scanner.keys(space, prefixes, cursor)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Cell]:
        rows, cursor = await self._scanner.scan(space, cursor, prefix)
        cells = [(key, name, *cell) for key, name, *stored in rows if (cell := _decode(*stored))]
        return Scanned(cells, cursor)


def _decode(
    value: bytes | None, stamp: int, expiring: dict[int, bytes] | None
) -> tuple[int, bytes | None, int] | None:
    """The (stamp, value, expiry) that these stored columns hold, unless it has expired."""
    if value is not None and value != EXPIRING:
        return stamp, None if value == DELETED else value[1:], 0
    cells = []
    for entry in (expiring or {}).values():
        stamp, expires = _EXPIRING_HEAD.unpack_from(entry)
        value = entry[_EXPIRING_HEAD.size :]
        cells.append((stamp, None if value == DELETED else value[1:], expires))
    cell = max(cells, key=lambda cell: cell_rank(*cell), default=None)
    return cell if cell and cell[2] > time.time() else None
