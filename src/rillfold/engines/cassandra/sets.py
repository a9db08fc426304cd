"""Sets: two tables with the same partition key, written together and never read first.

`set_members` holds each member's winning mark. `set_log` holds every mark in the order of scores,
superseded ones too, since a blind write cannot know what it replaces. Both are written with the
score as timestamp, and `true` sorts above `false`, so a delete wins a tie. windows.py reads them.
"""

from collections.abc import Sequence
from typing import Self

from rillfold.algebra.lww import Mark
from rillfold.engines.cassandra.partitions import Scanner, by_key, space_prefix
from rillfold.engines.cassandra.scores import to_score, to_timestamp
from rillfold.engines.cassandra.session import Change, Prepared, Session
from rillfold.engines.cassandra.windows import SetQueries, WindowRead
from rillfold.engines.contract import Entry, Hit, Partial, Scanned, Sets, Window

BATCH_ENTRIES = 100
"""With the longest keys and members, a batch of these is still within Cassandra's 16 MiB."""


class CassandraSets(Sets):
    _session: Session
    _scanner: Scanner
    _queries: SetQueries
    _log: Prepared
    _mark: Prepared
    _trims: list[Prepared]

    @classmethod
    async def prepare(cls, session: Session) -> Self:
        self = cls()
        self._session = session
        self._scanner = await Scanner.prepare(
            session, "set_members", "member, writetime(deleted), deleted"
        )
        self._queries = await SetQueries.prepare(session)
        change = "USING TIMESTAMP ? SET deleted = ? WHERE key = ? AND member = ?"
        self._log = await session.prepare(f"UPDATE {{keyspace}}.set_log {change} AND score = ?")
        self._mark = await session.prepare(f"UPDATE {{keyspace}}.set_members {change}")
        self._trims = [
            await session.prepare(f"DELETE FROM {{keyspace}}.{t} USING TIMESTAMP ? WHERE key = ?")
            for t in ("set_log", "set_members")
        ]
        return self

    async def write(self, space: str, entries: Sequence[Entry]) -> None:
        scope = space_prefix(space)
        batches: list[list[Change]] = []
        filling: dict[bytes, list[Change]] = {}
        for key, member, score, deleted in entries:
            batch = filling.get(key)
            if batch is None or len(batch) == 2 * BATCH_ENTRIES:
                batches.append(batch := [])
                filling[key] = batch
            values = (to_timestamp(score), deleted, scope + key, member)
            batch += (self._mark, values), (self._log, (*values, score + 0.0))
        await self._session.write(batches)

    async def lookup(self, space: str, members: Sequence[tuple[bytes, bytes]]) -> list[Mark | None]:
        scope = space_prefix(space)
        found: dict[tuple[bytes, bytes], Mark] = {}

        async def fetch(request: tuple[bytes, Sequence[bytes]]) -> None:
            key, some = request
            rows = await self._session.read(self._queries.marks, scope + key, some)
            for member, timestamp, deleted in rows:
                found[key, member] = (to_score(timestamp), deleted)

        await self._session.each(by_key(members), fetch)
        return list(map(found.get, members))

    async def select(
        self, space: str, keys: Sequence[bytes], window: Window
    ) -> Partial[dict[bytes, list[Hit]]]:
        return await WindowRead(self._session, self._queries, space, keys, window).select()

    async def merge(
        self, space: str, keys: Sequence[bytes], window: Window, *, distinct: bool = False
    ) -> Partial[list[Hit]]:
        return await WindowRead(self._session, self._queries, space, keys, window).merge(distinct)

    async def trim(self, space: str, keys: Sequence[bytes], below: float) -> None:
        # One partition tombstone removes exactly what was written with a lower timestamp.
        scope, timestamp = space_prefix(space), to_timestamp(below) - 1
        await self._session.write(
            [[(query, (timestamp, scope + key)) for query in self._trims] for key in keys]
        )

    async def keys(
        self, space: str, prefixes: tuple[bytes, ...], cursor: bytes | None = None
    ) -> Scanned[bytes]:
        return await self._scanner.keys(space, prefixes, cursor)

    async def scan(
        self, space: str, cursor: bytes | None = None, prefix: bytes = b""
    ) -> Scanned[Entry]:
        rows, cursor = await self._scanner.scan(space, cursor, prefix)
        return Scanned([(key, member, to_score(t), gone) for key, member, t, gone in rows], cursor)
