"""The log for one machine: a SQLite file, with one partition to a topic."""

import asyncio
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from rillfold.errors import RillfoldError, Unsupported
from rillfold.logs.contract import SOURCE_BYTES, Extent, Fetched, Log, Record, Topic
from rillfold.sqlite import Database, as_values

FORMAT_VERSION = 1
SCHEMA = """
CREATE TABLE topics (
    name TEXT PRIMARY KEY, source BLOB NOT NULL, start INTEGER NOT NULL, stop INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE records (
    source BLOB NOT NULL, position INTEGER NOT NULL, time_us INTEGER NOT NULL,
    payload BLOB NOT NULL, UNIQUE (source, position)
)
"""

TRIM_RECORDS = 500
"""Records freed in one transaction, so that appends get their turn."""


class SqliteLog(Log):
    partitions = 1
    local = True

    def __init__(self, database: Database) -> None:
        self._database = database
        self._appended = asyncio.Event()

    async def append(
        self, topic: Topic, time_us: int, payloads: Sequence[tuple[int, bytes]]
    ) -> None:
        def insert(connection: sqlite3.Connection) -> None:
            [(source, stop)] = connection.execute(
                "INSERT INTO topics VALUES (?, ?, 0, ?)"
                " ON CONFLICT DO UPDATE SET stop = stop + excluded.stop RETURNING source, stop",
                (topic.name, os.urandom(SOURCE_BYTES), len(payloads)),
            )
            numbered = list(enumerate((payload for _, payload in payloads), stop - len(payloads)))
            for values, parameters in as_values(numbered):
                connection.execute(
                    f"INSERT INTO records SELECT ?, column1, ?, column2 FROM (VALUES {values})"
                    " WHERE column1 NOT NULL",
                    (source, time_us, *parameters),
                )

        await self._database.write(insert)
        self._appended.set()

    async def extents(self, topics: Sequence[Topic]) -> list[list[Extent]]:
        for topic in (topic for topic in topics if topic.foreign):
            raise _no_such_topics(topic)
        return await self._database.read(
            lambda connection: [_extents(connection, topic) for topic in topics]
        )

    async def share(self, topics: Sequence[Topic]) -> list[list[Extent] | RillfoldError]:
        own = iter(await self.extents([topic for topic in topics if not topic.foreign]))
        return [_no_such_topics(topic) if topic.foreign else next(own) for topic in topics]

    async def read(self, topic: Topic, partition: int, offset: int, max_bytes: int) -> Fetched:
        def fetch(connection: sqlite3.Connection) -> Fetched:
            for _, source, start, end, _ in _extents(connection, topic):
                start = max(start, offset)
                records = _records(connection, source, start, max_bytes)
                end = records[-1].offset + 1 if records else max(start, end)
                return Fetched(source, start, end, records)
            return Fetched(b"", offset, offset, [])

        # As a large read, it has no trim come between its two statements.
        return await self._database.read(fetch, large=True)

    async def wait(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._appended.wait(), timeout_s)
        self._appended.clear()

    async def trim(self, topic: Topic, partition: int, offset: int, time_us: int) -> None:
        def trim_some(connection: sqlite3.Connection) -> bool:
            for _, source, start, end, _ in _extents(connection, topic):
                bound = min(offset, end, start + TRIM_RECORDS)
                [(kept,)] = connection.execute(
                    "SELECT ifnull(min(position), ?1) FROM records"
                    " WHERE source = ?2 AND position < ?1 AND time_us >= ?3",
                    (bound, source, time_us),
                )
                if kept > start:
                    connection.execute(
                        "DELETE FROM records WHERE source = ? AND position < ?", (source, kept)
                    )
                    connection.execute(
                        "UPDATE topics SET start = ? WHERE name = ?", (kept, topic.name)
                    )
                    return True
            return False

        while await self._database.write(trim_some):
            await self._database.reclaim()

    async def drop(self, topic: Topic) -> None:
        await self.trim(topic, 0, 2**62, 2**62)
        await self._database.write(
            lambda connection: (
                connection.execute(
                    "DELETE FROM topics WHERE name = ? AND start = stop", (topic.name,)
                ).rowcount
            )
        )

    async def close(self) -> None:
        await self._database.close()

    async def amend(
        self, topic: Topic, partition: int, changes: Sequence[tuple[Record, Record | None]]
    ) -> bool:
        def change(connection: sqlite3.Connection) -> None:
            same = "WHERE source = ? AND position = ? AND payload = ?"
            for extent in _extents(connection, topic):
                for old, new in changes:
                    place = (extent.source, old.offset, old.payload)
                    if new is None:
                        connection.execute(f"DELETE FROM records {same}", place)
                    else:
                        sql = f"UPDATE records SET payload = ? {same}"
                        connection.execute(sql, (new.payload, *place))

        if changes:
            await self._database.write(change)
        return True

    async def size(self, topic: Topic) -> int | None:
        def measure(connection: sqlite3.Connection) -> int:
            sql = "SELECT total(length(payload)) FROM topics JOIN records USING (source)"
            return int(connection.execute(f"{sql} WHERE name = ?", (topic.name,)).fetchall()[0][0])

        return await self._database.read(measure, large=True)

    async def compact(self, *, thorough: bool = False) -> None:
        await self._database.compact(thorough=thorough)

    async def file_bytes(self) -> int | None:
        return self._database.file_bytes()


def _no_such_topics(topic: Topic) -> Unsupported:
    return Unsupported(f"Reading the topic {topic.name!r} needs --log kafka://HOST:PORT.")


def _extents(connection: sqlite3.Connection, topic: Topic) -> list[Extent]:
    found = connection.execute(
        "SELECT source, start, stop FROM topics WHERE name = ?", (topic.name,)
    )
    return [Extent(0, *row) for row in found]


def _records(
    connection: sqlite3.Connection, source: bytes, start: int, max_bytes: int
) -> list[Record]:
    records = []
    sql = (
        "SELECT position, time_us, payload FROM records"
        " WHERE source = ? AND position >= ? ORDER BY position"
    )
    with closing(connection.execute(sql, (source, start))) as found:
        for row in found:
            records.append(Record(*row))
            max_bytes -= len(row[2])
            if max_bytes <= 0:
                break
    return records


async def open_sqlite_log(folder: Path, *, durable: bool = True) -> Log:
    """Opens the log in a folder that exists, creating its file if need be."""
    return SqliteLog(
        await Database.open(folder / "log.db", SCHEMA, FORMAT_VERSION, durable=durable)
    )
