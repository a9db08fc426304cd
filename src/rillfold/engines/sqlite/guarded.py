"""Guarded rows: a version for each row, checked and moved in the writer's transaction."""

import sqlite3
from collections.abc import Mapping, Sequence

from rillfold.engines.contract import Guarded, GuardedRows, Scanned
from rillfold.sqlite import Database

SCHEMA = """
CREATE TABLE guards (
    space TEXT NOT NULL, key BLOB NOT NULL, version INTEGER NOT NULL, PRIMARY KEY (space, key)
) WITHOUT ROWID;
CREATE TABLE guarded (
    space TEXT NOT NULL, key BLOB NOT NULL, name BLOB NOT NULL, value BLOB NOT NULL,
    UNIQUE (space, key, name)
)
"""

SCAN_ROWS = 100


class SqliteGuardedRows(GuardedRows):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, space: str, keys: Sequence[bytes]) -> list[Guarded]:
        return await self._database.read(
            lambda connection: [_row(connection, space, key) for key in keys]
        )

    async def swap(
        self,
        space: str,
        key: bytes,
        expected: int,
        version: int,
        changes: Mapping[bytes, bytes | None],
    ) -> bool:
        def apply(connection: sqlite3.Connection) -> bool:
            current = connection.execute(
                "SELECT version FROM guards WHERE space = ? AND key = ?", (space, key)
            ).fetchall()
            if (current[0][0] if current else 0) != expected:
                return False
            connection.execute("REPLACE INTO guards VALUES (?, ?, ?)", (space, key, version))
            connection.executemany(
                "DELETE FROM guarded WHERE space = ? AND key = ? AND name = ?",
                [(space, key, name) for name, value in changes.items() if value is None],
            )
            connection.executemany(
                "REPLACE INTO guarded VALUES (?, ?, ?, ?)",
                [(space, key, name, value) for name, value in changes.items() if value is not None],
            )
            return True

        return await self._database.write(apply)

    async def scan(self, space: str, cursor: bytes | None = None) -> Scanned[tuple[bytes, Guarded]]:
        def page(connection: sqlite3.Connection) -> Scanned[tuple[bytes, Guarded]]:
            keys = connection.execute(
                "SELECT key FROM guards WHERE space = ? AND key >= ? ORDER BY key LIMIT ?",
                (space, cursor or b"", SCAN_ROWS),
            ).fetchall()
            rows = [(key, _row(connection, space, key)) for (key,) in keys]
            return Scanned(rows, rows[-1][0] + b"\0" if len(rows) == SCAN_ROWS else None)

        return await self._database.read(page, large=True)


def _row(connection: sqlite3.Connection, space: str, key: bytes) -> Guarded:
    found = connection.execute(
        "SELECT version, name, value FROM guards LEFT JOIN guarded USING (space, key)"
        " WHERE space = ? AND key = ?",
        (space, key),
    ).fetchall()
    columns = {name: value for _, name, value in found if name is not None}
    return Guarded(found[0][0] if found else 0, columns)
