"""The index in a SQLite file: for each edition, a table of documents and their FTS5 trigrams."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from rillfold.errors import Unavailable
from rillfold.search.contract import Document, Index
from rillfold.sqlite import Database, as_values

FORMAT_VERSION = 1
SCHEMA = "CREATE TABLE editions (name TEXT PRIMARY KEY, note BLOB NOT NULL) WITHOUT ROWID"

_ADD = "INSERT INTO grams_{0} (rowid, text) SELECT new.number, new.text WHERE new.text NOT NULL;"
_REMOVE = (
    "INSERT INTO grams_{0} (grams_{0}, rowid, text)"
    " SELECT 'delete', old.number, old.text WHERE old.text NOT NULL;"
)
_EDITION = [
    "CREATE TABLE documents_{0}"
    " (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, rank TEXT NOT NULL, text TEXT)",
    "CREATE VIRTUAL TABLE grams_{0} USING fts5"
    " (text, content='', columnsize=0, tokenize='trigram case_sensitive 1')",
    f"CREATE TRIGGER added_{{0}} AFTER INSERT ON documents_{{0}} BEGIN {_ADD} END",
    "CREATE TRIGGER changed_{0} AFTER UPDATE ON documents_{0} WHEN old.text IS NOT new.text"
    f" BEGIN {_REMOVE} {_ADD} END",
]


class FtsIndex(Index):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def editions(self, prefix: str) -> dict[str, bytes]:
        sql = "SELECT name, note FROM editions WHERE name GLOB ?"
        return await self._database.read(lambda c: dict(c.execute(sql, (prefix + "*",))))

    async def create(self, edition: str) -> None:
        def create(connection: sqlite3.Connection) -> None:
            connection.execute("INSERT INTO editions VALUES (?, x'')", (edition,))
            for statement in _EDITION:
                connection.execute(statement.format(edition))

        await self._database.write(create)

    async def note(self, edition: str, note: bytes) -> None:
        sql = "UPDATE editions SET note = ? WHERE name = ?"
        if not await self._database.write(lambda c: c.execute(sql, (note, edition)).rowcount):
            raise Unavailable("The search index was replaced while it was written.")

    async def put(self, edition: str, documents: Sequence[Document]) -> None:
        def put(connection: sqlite3.Connection) -> None:
            for values, parameters in as_values([(d.id, d.rank, d.text) for d in documents]):
                connection.execute(
                    f"INSERT INTO documents_{edition} (id, rank, text)"
                    f" SELECT * FROM (VALUES {values}) WHERE column1 NOT NULL ON CONFLICT DO UPDATE"
                    " SET rank = excluded.rank, text = excluded.text WHERE excluded.rank > rank",
                    parameters,
                )

        await self._database.write(put)

    async def get(self, edition: str, ids: Sequence[str]) -> dict[str, Document]:
        def get(connection: sqlite3.Connection) -> dict[str, Document]:
            return {
                row[0]: Document.ranked(*row)
                for values, parameters in as_values([(record_id,) for record_id in ids])
                for row in connection.execute(
                    f"SELECT id, rank, text FROM documents_{edition} WHERE id IN (VALUES {values})",
                    parameters,
                )
            }

        return await self._database.read(get)

    async def find(self, edition: str, needles: Sequence[str], limit: int) -> list[Document]:
        phrases = " AND ".join('"' + needle.replace('"', '""') + '"' for needle in needles)
        sql = (
            f"SELECT id, rank, text FROM documents_{edition} WHERE number IN"
            f" (SELECT rowid FROM grams_{edition} WHERE grams_{edition} MATCH ? LIMIT ?)"
        )
        # FTS5 can run long without a turn for the handler that keeps a read off the event loop.
        return await self._database.read(
            lambda c: [Document.ranked(*row) for row in c.execute(sql, (phrases, limit))],
            large=True,
        )

    async def drop(self, edition: str) -> None:
        def drop(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM editions WHERE name = ?", (edition,))
            connection.execute(f"DROP TABLE IF EXISTS documents_{edition}")
            connection.execute(f"DROP TABLE IF EXISTS grams_{edition}")

        await self._database.write(drop)

    async def close(self) -> None:
        await self._database.close()


async def open_fts(path: Path, *, durable: bool = True) -> Index:
    """Opens the index in a file, creating it and its folder if need be."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"The search index cannot be in {path.parent}: {error}.") from error
    return FtsIndex(await Database.open(path, SCHEMA, FORMAT_VERSION, durable=durable))
