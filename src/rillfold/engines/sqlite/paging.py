"""Scanning and freeing a table in steps short enough not to hold up other work."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import msgspec

from rillfold.engines.contract import KEY_BYTES, Scanned, prefix_end
from rillfold.sqlite import Database, as_values

SCAN_ROWS = 2000
SCAN_BYTES = 8 * 2**20
DELETE_ROWS = 10_000
ABOVE_ALL = b"\xff" * (KEY_BYTES + 1)


async def scan(
    database: Database, select: str, inner: str, space: str, cursor: bytes | None, prefix: bytes
) -> Scanned[Any]:
    """A page of `select`, whose first two columns are `key` and `inner`."""
    after = msgspec.msgpack.decode(cursor) if cursor else (prefix, b"")
    sql = (
        f"{select} WHERE space = ? AND (key, {inner}) {'>' if cursor else '>='} (?, ?) AND key < ?"
        f" ORDER BY key, {inner}"
    )

    def page(connection: sqlite3.Connection) -> Scanned[Any]:
        items, size = [], 0
        parameters = (space, *after, prefix_end(prefix) or ABOVE_ALL)
        with closing(connection.execute(sql, parameters)) as found:
            for item in found:
                items.append(item)
                size += sum(len(part) for part in item if type(part) is bytes)
                if len(items) == SCAN_ROWS or size >= SCAN_BYTES:
                    return Scanned(items, msgspec.msgpack.encode(item[:2]))
        return Scanned(items, None)

    return await database.read(page, large=True)


async def keys(
    database: Database, table: str, space: str, prefixes: Sequence[bytes], cursor: bytes | None
) -> Scanned[bytes]:
    def hop(connection: sqlite3.Connection) -> Scanned[bytes]:
        found, start = list[bytes](), cursor or b""
        sql = f"SELECT min(key) FROM {table} WHERE space = ? AND key >= ? AND key < ?"
        for prefix in sorted(prefixes):
            start, end = max(start, prefix), prefix_end(prefix) or ABOVE_ALL
            while (
                key := connection.execute(sql, (space, start, end)).fetchall()[0][0]
            ) is not None:
                found.append(key)
                start = key + b"\0"
                if len(found) == SCAN_ROWS:
                    return Scanned(found, start)
        return Scanned(found, None)

    return await database.read(hop, large=True)


async def spaces(database: Database, table: str) -> set[str]:
    def hop(connection: sqlite3.Connection) -> set[str]:
        found, space = set(), ""
        sql = f"SELECT min(space) FROM {table} WHERE space > ?"
        while space := connection.execute(sql, (space,)).fetchall()[0][0]:
            found.add(space)
        return found

    return await database.read(hop)


async def delete(
    database: Database,
    table: str,
    identity: str,
    space: str,
    keys: Sequence[bytes],
    where: str = "1",
    *operands: Any,
) -> None:
    """Deletes what matches under the keys. `identity` names the columns that identify a row."""
    for values, parameters in as_values([(key,) for key in keys]):
        sql = (
            f"DELETE FROM {table} WHERE ({identity}) IN (SELECT {identity} FROM {table}"
            f" WHERE space = ? AND key IN (VALUES {values}) AND {where} LIMIT {DELETE_ROWS})"
        )
        await _delete_all(database, sql, (space, *parameters, *operands))


async def _delete_all(database: Database, sql: str, parameters: Sequence[Any]) -> None:
    while await database.write(lambda connection: connection.execute(sql, parameters).rowcount):
        await database.reclaim()
