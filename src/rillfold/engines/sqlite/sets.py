"""Sets: a table by member, and an index of the live ones by score."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from rillfold.algebra.lww import Mark
from rillfold.concurrency import INLINE_ITEMS
from rillfold.engines.contract import Entry, Hit, Partial, Scanned, Sets, Window
from rillfold.engines.sqlite import paging
from rillfold.sqlite import STATEMENT_ROWS, Database, as_values, padded_length, placeholders

SCHEMA = """
CREATE TABLE sets (
    space TEXT NOT NULL, key BLOB NOT NULL, member BLOB NOT NULL,
    score REAL NOT NULL, deleted INTEGER NOT NULL,
    PRIMARY KEY (space, key, member)
) WITHOUT ROWID;
CREATE INDEX live ON sets (space, key, score, member, deleted) WHERE NOT deleted
"""


class SqliteSets(Sets):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, space: str, entries: Sequence[Entry]) -> None:
        def upsert(connection: sqlite3.Connection) -> None:
            for values, parameters in as_values(entries):
                connection.execute(
                    f"INSERT INTO sets SELECT ?, * FROM (VALUES {values}) WHERE column1 NOT NULL"
                    " ON CONFLICT DO UPDATE SET score = excluded.score, deleted = excluded.deleted"
                    " WHERE (excluded.score, excluded.deleted) > (score, deleted)",
                    (space, *parameters),
                )

        if entries:
            await self._database.write(upsert)

    async def lookup(self, space: str, members: Sequence[tuple[bytes, bytes]]) -> list[Mark | None]:
        def find(connection: sqlite3.Connection) -> list[Mark | None]:
            return [
                None if score is None else (score, bool(deleted))
                for values, parameters in as_values(members)
                for score, deleted in connection.execute(
                    f"SELECT score, deleted FROM (VALUES {values}) LEFT JOIN sets"
                    " ON space = ? AND key = column1 AND member = column2 WHERE column1 NOT NULL",
                    (*parameters, space),
                )
            ]

        return await self._database.read(find, large=len(members) > INLINE_ITEMS)

    async def select(
        self, space: str, keys: Sequence[bytes], window: Window
    ) -> Partial[dict[bytes, list[Hit]]]:
        def each(connection: sqlite3.Connection) -> dict[bytes, list[Hit]]:
            return {key: _first_hits(connection, space, [key], window) for key in keys}

        return Partial(await self._database.read(each, large=len(keys) > INLINE_ITEMS))

    async def merge(
        self, space: str, keys: Sequence[bytes], window: Window, *, distinct: bool = False
    ) -> Partial[list[Hit]]:
        hits = await self._database.read(
            lambda connection: _merge(connection, space, keys, window, distinct),
            large=len(keys) > INLINE_ITEMS,
        )
        return Partial(hits)

    async def trim(self, space: str, keys: Sequence[bytes], below: float) -> None:
        identity = "space, key, member"
        await paging.delete(self._database, "sets", identity, space, keys, "score < ?", below)

    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        return await paging.keys(self._database, "sets", space, prefixes, cursor)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Entry]:
        select = "SELECT key, member, score, deleted FROM sets"
        items, cursor = await paging.scan(self._database, select, "member", space, cursor, prefix)
        return Scanned(
            [(key, member, score, bool(gone)) for key, member, score, gone in items], cursor
        )


def _merge(
    connection: sqlite3.Connection,
    space: str,
    keys: Sequence[bytes],
    window: Window,
    distinct: bool,
) -> list[Hit]:
    """SQLite stops early in each key only when the key is not part of the order.

    So this fetches by score and member alone, keeps the ties that it has seen whole, and goes
    on from the one that the limit may have cut.
    """
    limit, below, above, ascending = window
    hits: list[Hit] = []
    window = Window(limit + 1, below, above, ascending)
    while True:
        found = _first_hits(connection, space, keys, window)
        exhausted = len(found) < window.limit
        if not exhausted:
            edge = found[-1][:2]
            while found and found[-1][:2] == edge:
                found.pop()
        hits += _without_copies(found, ascending) if distinct else found
        if exhausted or len(hits) >= limit:
            return hits[:limit]
        window = window._replace(limit=window.limit * 2)
        if found:
            window = window.after(found[-1][:2])


def _without_copies(hits: list[Hit], ascending: bool) -> list[Hit]:
    if len({member for _, member, _ in hits}) == len(hits):
        return hits
    return sorted({hit[:2]: hit for hit in sorted(hits)}.values(), reverse=not ascending)


def _first_hits(
    connection: sqlite3.Connection, space: str, keys: Sequence[bytes], window: Window
) -> list[Hit]:
    conditions = ""
    operands: list[Any] = []
    for sign, bound in (("<", window.below), (">", window.above)):
        if bound is not None and len(bound) == 2:
            conditions += f" AND (score, member) {sign} (?, ?)"
            operands += bound
        elif bound is not None:
            conditions += f" AND (score, member) {sign}= (?, ?)"
            conditions += f" AND (score, member, key) {sign} (?, ?, ?)"
            operands += (*bound[:2], *bound)
    order = "ASC" if window.ascending else "DESC"
    if len(keys) > STATEMENT_ROWS:
        keys = sorted(set(keys))
    hits: list[Hit] = []
    for start in range(0, len(keys), STATEMENT_ROWS):
        part = keys[start : start + STATEMENT_ROWS]
        length = padded_length(len(part))
        # With a bare parameter for its limit, newer SQLite plans a statement anew at every call.
        hits += connection.execute(
            "SELECT score, member, key FROM sets INDEXED BY live"
            f" WHERE space = ? AND key IN {placeholders(1, length)} AND NOT deleted{conditions}"
            f" ORDER BY score {order}, member {order} LIMIT ? + 0",
            (space, *part, *[None] * (length - len(part)), *operands, min(window.limit, 2**62)),
        )
    hits.sort(reverse=not window.ascending)
    return hits[: window.limit]
