"""The three primitives in one SQLite file: the engine for one machine."""

from functools import partial
from pathlib import Path

from rillfold.engines.contract import Engine, GuardedRows, Spaces
from rillfold.engines.sqlite import guarded, paging, rows, sets
from rillfold.sqlite import Database

FORMAT_VERSION = 1


class SqliteEngine(Engine):
    reads_in_any_thread = True

    def __init__(self, database: Database) -> None:
        self._database = database
        self.sets = sets.SqliteSets(database)
        self.rows = rows.SqliteRows(database)

    @property
    def guarded(self) -> GuardedRows:
        return guarded.SqliteGuardedRows(self._database)

    async def spaces(self) -> Spaces:
        tables = ("sets", "cells", "guards")
        return Spaces(*[await paging.spaces(self._database, table) for table in tables])

    async def compact(self, *, thorough: bool = False) -> None:
        while await self._database.write(partial(rows.free_expired, limit=paging.DELETE_ROWS)):
            pass
        await self._database.compact(thorough=thorough)

    async def file_bytes(self) -> int | None:
        return self._database.file_bytes()

    async def close(self) -> None:
        await self._database.close()


async def open_sqlite(folder: Path, *, durable: bool = True) -> Engine:
    """Opens the engine in a folder that exists, creating its file if need be."""
    schema = ";".join([sets.SCHEMA, rows.SCHEMA, guarded.SCHEMA])
    database = await Database.open(folder / "store.db", schema, FORMAT_VERSION, durable=durable)
    return SqliteEngine(database)
