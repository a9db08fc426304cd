"""Rows: one table row for each cell."""

import sqlite3
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from rillfold.algebra.lww import Version, cell_rank
from rillfold.concurrency import INLINE_ITEMS
from rillfold.engines.contract import Cell, Column, Rows, Scanned, Slice
from rillfold.engines.sqlite import paging
from rillfold.sqlite import STATEMENT_ROWS, Database, as_values

# A look-up reads the whole of each table row that it passes. So a large value is kept apart,
# and its cell holds its number.
SCHEMA = """
CREATE TABLE cells (
    space TEXT NOT NULL, key BLOB NOT NULL, name BLOB NOT NULL,
    stamp INTEGER NOT NULL, expires INTEGER NOT NULL, value,
    PRIMARY KEY (space, key, name)
) WITHOUT ROWID;
CREATE INDEX expiring ON cells (expires) WHERE expires > 0;
CREATE TABLE large_values (number INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
CREATE TRIGGER replaced AFTER UPDATE ON cells WHEN typeof(old.value) = 'integer'
    BEGIN DELETE FROM large_values WHERE number = old.value; END;
CREATE TRIGGER deleted AFTER DELETE ON cells WHEN typeof(old.value) = 'integer'
    BEGIN DELETE FROM large_values WHERE number = old.value; END
"""

LARGE_BYTES = 1500
EXPIRED_PER_WRITE = 1000

_IDENTITY = "space, key, name"
# As `expires > ?`, this would resemble the index's condition, and be planned anew at every call.
_UNEXPIRED = "(expires NOT BETWEEN 1 AND ?)"
# Numbers sort below the empty text, and bytes above it.
_VALUE = "iif(value < '', (SELECT bytes FROM large_values WHERE number = value), value)"
_OVERWRITE = (
    "ON CONFLICT DO UPDATE"
    " SET stamp = excluded.stamp, expires = excluded.expires, value = excluded.value"
)
_OUTRANKS = (  # `cell_rank`, in SQL.
    "(excluded.stamp, excluded.expires, excluded.value IS NULL) > (stamp, expires, value IS NULL)"
    f" OR (excluded.stamp = stamp AND excluded.expires = expires AND excluded.value > {_VALUE})"
)


class SqliteRows(Rows):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, space: str, cells: Sequence[Cell]) -> None:
        if cells:
            await self._database.write(lambda connection: _write(connection, space, cells))

    async def get(self, space: str, cells: Sequence[tuple[bytes, bytes]]) -> list[Version | None]:
        def find(connection: sqlite3.Connection) -> list[Version | None]:
            now = time.time()
            versions: list[Version | None] = [None] * len(cells)
            # Each row of a result costs a trip through the interpreter lock, so misses give none.
            for part, (values, parameters) in enumerate(as_values(cells, numbered=True)):
                for number, stamp, value in connection.execute(
                    f"SELECT column3, stamp, {_VALUE} FROM (VALUES {values}) CROSS JOIN cells"
                    f" ON space = ? AND key = column1 AND name = column2 AND {_UNEXPIRED}",
                    (*parameters, space, now),
                ).fetchall():
                    versions[part * STATEMENT_ROWS + number] = stamp, value
            return versions

        return await self._database.read(find, large=len(cells) > INLINE_ITEMS)

    async def read(
        self, space: str, slices: Sequence[Slice], *, deleted: bool = False
    ) -> list[list[Column]]:
        def each(connection: sqlite3.Connection) -> list[list[Column]]:
            now, execute = time.time(), connection.execute
            return [
                execute(
                    _slice_sql(deleted, descending, stop is not None),
                    (space, key, start, stop, now, limit),
                ).fetchall()
                for key, start, stop, limit, descending in slices
            ]

        return await self._database.read(each, large=len(slices) > INLINE_ITEMS)

    async def drop(self, space: str, keys: Sequence[bytes]) -> None:
        await paging.delete(self._database, "cells", _IDENTITY, space, keys)

    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        return await paging.keys(self._database, "cells", space, prefixes, cursor)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Cell]:
        select = f"SELECT key, name, stamp, {_VALUE}, expires FROM cells"
        cells, cursor = await paging.scan(self._database, select, "name", space, cursor, prefix)
        now = time.time()
        return Scanned([cell for cell in cells if not 0 < cell[4] <= now], cursor)


@cache
def _slice_sql(deleted: bool, descending: bool, bounded: bool) -> str:
    return (
        f"SELECT name, stamp, {_VALUE} FROM cells WHERE space = ? AND key = ? AND name >= ?"
        f" AND {'name < ?' if bounded else '? IS NULL'} AND {_UNEXPIRED}"
        f"{'' if deleted else ' AND value NOT NULL'}"
        f" ORDER BY name {'DESC' if descending else 'ASC'} LIMIT ifnull(?, -1)"
    )


def _write(connection: sqlite3.Connection, space: str, cells: Sequence[Cell]) -> None:
    now = time.time()
    small = []
    for cell in cells:
        if 0 < cell[4] <= now:
            continue
        if cell[3] is not None and len(cell[3]) > LARGE_BYTES:
            _write_large(connection, space, cell, now)
        else:
            small.append(cell)
    for values, parameters in as_values(small):
        connection.execute(
            "INSERT INTO cells (space, key, name, stamp, value, expires)"
            f" SELECT ?, * FROM (VALUES {values}) WHERE column1 NOT NULL"
            f" {_OVERWRITE} WHERE {_OUTRANKS} OR NOT {_UNEXPIRED}",
            (space, *parameters, now),
        )
    # Each write frees more expired cells than it can add, so no sweeper is needed.
    free_expired(connection, len(cells) + EXPIRED_PER_WRITE)


def free_expired(connection: sqlite3.Connection, limit: int) -> int:
    return connection.execute(
        f"DELETE FROM cells WHERE ({_IDENTITY}) IN"
        f" (SELECT {_IDENTITY} FROM cells WHERE expires > 0 AND expires <= ? LIMIT ?)",
        (time.time(), limit),
    ).rowcount


def _write_large(connection: sqlite3.Connection, space: str, cell: Cell, now: float) -> None:
    key, name, stamp, value, expires = cell
    rivals: list[Any] = connection.execute(
        f"SELECT stamp, iif(stamp = ?, {_VALUE}, NULL), expires FROM cells"
        f" WHERE space = ? AND key = ? AND name = ? AND {_UNEXPIRED}",
        (stamp, space, key, name, now),
    ).fetchall()
    if not rivals or cell_rank(stamp, value, expires) > cell_rank(*rivals[0]):
        number = connection.execute("INSERT INTO large_values VALUES (NULL, ?)", (value,)).lastrowid
        connection.execute(
            f"INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?) {_OVERWRITE}",
            (space, key, name, stamp, expires, number),
        )
