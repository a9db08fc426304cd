"""Rows: one table row for each cell."""

import sqlite3
import time
from collections.abc import Sequence

from rillfold.algebra.lww import Version
from rillfold.concurrency import INLINE_ITEMS
from rillfold.engines.contract import Cell, Column, Rows, Scanned, Slice
from rillfold.engines.sqlite import paging
from rillfold.sqlite import Database, as_values

# Values run to many kilobytes, so they stay out of the index that every look-up walks.
SCHEMA = """
CREATE TABLE cells (
    space TEXT NOT NULL, key BLOB NOT NULL, name BLOB NOT NULL,
    stamp INTEGER NOT NULL, expires INTEGER NOT NULL, value BLOB,
    UNIQUE (space, key, name)
);
CREATE INDEX expiring ON cells (expires) WHERE expires > 0
"""

EXPIRED_PER_WRITE = 1000
_UNEXPIRED = "(expires = 0 OR expires > ?)"


class SqliteRows(Rows):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, space: str, cells: Sequence[Cell]) -> None:
        def upsert(connection: sqlite3.Connection) -> None:
            now = time.time()
            for values, parameters in as_values(cells):
                connection.execute(
                    "INSERT INTO cells (space, key, name, stamp, value, expires)"
                    f" SELECT ?, * FROM (VALUES {values})"
                    " WHERE column1 NOT NULL AND (column5 = 0 OR column5 > ?)"
                    " ON CONFLICT DO UPDATE SET"
                    " stamp = excluded.stamp, expires = excluded.expires, value = excluded.value"
                    f" WHERE NOT {_UNEXPIRED} OR {_rank('excluded')} > {_rank('cells')}",
                    (space, *parameters, now, now),
                )
            # Each write frees more expired cells than it can add, so no sweeper is needed.
            connection.execute(
                "DELETE FROM cells WHERE rowid IN"
                " (SELECT rowid FROM cells WHERE expires > 0 AND expires <= ? LIMIT ?)",
                (now, len(cells) + EXPIRED_PER_WRITE),
            )

        if cells:
            await self._database.write(upsert)

    async def get(self, space: str, cells: Sequence[tuple[bytes, bytes]]) -> list[Version | None]:
        def find(connection: sqlite3.Connection) -> list[Version | None]:
            now = time.time()
            return [
                None if version[0] is None else version
                for values, parameters in as_values(cells)
                for version in connection.execute(
                    f"SELECT stamp, value FROM (VALUES {values}) LEFT JOIN cells"
                    f" ON space = ? AND key = column1 AND name = column2 AND {_UNEXPIRED}"
                    " WHERE column1 NOT NULL",
                    (*parameters, space, now),
                )
            ]

        return await self._database.read(find, large=len(cells) > INLINE_ITEMS)

    async def read(
        self, space: str, slices: Sequence[Slice], *, deleted: bool = False
    ) -> list[list[Column]]:
        select = (
            "SELECT name, stamp, value FROM cells WHERE space = ? AND key = ? AND name >= ?"
            f" AND {_UNEXPIRED}{'' if deleted else ' AND value NOT NULL'}"
        )

        def each(connection: sqlite3.Connection) -> list[list[Column]]:
            now = time.time()
            return [
                connection.execute(
                    f"{select}{'' if stop is None else ' AND name < ?'}"
                    f" ORDER BY name {'DESC' if descending else 'ASC'} LIMIT ?",
                    (space, key, start, now)
                    + (() if stop is None else (stop,))
                    + (-1 if limit is None else limit,),
                ).fetchall()
                for key, start, stop, limit, descending in slices
            ]

        return await self._database.read(each, large=len(slices) > INLINE_ITEMS)

    async def drop(self, space: str, keys: Sequence[bytes]) -> None:
        await paging.delete(self._database, "cells", "rowid", space, keys)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Cell]:
        select = "SELECT key, name, stamp, value, expires FROM cells"
        cells, cursor = await paging.scan(self._database, select, "name", space, cursor, prefix)
        now = time.time()
        return Scanned([cell for cell in cells if not 0 < cell[4] <= now], cursor)


def _rank(table: str) -> str:
    """`algebra.lww.cell_rank`, in SQL."""
    return f"({table}.stamp, {table}.expires, {table}.value IS NULL, ifnull({table}.value, x''))"
