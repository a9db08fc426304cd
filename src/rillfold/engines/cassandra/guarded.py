"""Guarded rows: lightweight transactions on a table that nothing else writes.

A row is one value, replaced whole, so a removed column leaves no tombstone to be purged. The value
also lists the row's last few swaps, each by a random token. A swap whose answer was lost looks
there to learn whether it was the one that applied.
"""

import asyncio
import os
import random
import time
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec

from rillfold.engines.cassandra.partitions import Scanner, space_prefix
from rillfold.engines.cassandra.session import Prepared, Session
from rillfold.engines.contract import Guarded, GuardedRows, Scanned
from rillfold.errors import TooLarge, Unavailable
from rillfold.limits import MIB

ROW_BYTES = 7 * MIB
"""Paxos may carry a row twice in a message, and Cassandra takes 16 MiB."""

SWAPS_KEPT = 32
ATTEMPTS = 5
BACKOFF_S = 0.02


class _State(msgspec.Struct, array_like=True):
    columns: dict[bytes, bytes] = {}
    swaps: list[tuple[int, bytes]] = []
    """(the version that it started from, its token), oldest first."""


_decode = msgspec.msgpack.Decoder(_State).decode


class CassandraGuardedRows(GuardedRows):
    _session: Session
    _scanner: Scanner
    _glance: Prepared
    _settle: Prepared
    _create: Prepared
    _replace: Prepared

    @classmethod
    async def prepare(cls, session: Session) -> Self:
        self = cls()
        self._session = session
        self._scanner = await Scanner.prepare(session, "guarded", "version, state")
        select = "SELECT version, state FROM {keyspace}.guarded WHERE key = ?"
        self._glance = await session.prepare(select)
        self._settle = await session.prepare(select, serial=True)
        update = "UPDATE {keyspace}.guarded SET version = ?, state = ? WHERE key = ?"
        self._create = await session.prepare(f"{update} IF version = null")
        self._replace = await session.prepare(f"{update} IF version = ?")
        return self

    async def _read(self, query: Prepared, partition: bytes) -> tuple[int, _State]:
        rows = await self._session.read(query, partition)
        return (rows[0][0], _decode(rows[0][1])) if rows else (0, _State())

    async def get(self, space: str, keys: Sequence[bytes]) -> list[Guarded]:
        scope = space_prefix(space)

        async def fetch(key: bytes) -> Guarded:
            version, state = await self._read(self._settle, scope + key)
            return Guarded(version, state.columns)

        return await self._session.each(keys, fetch)

    async def swap(
        self,
        space: str,
        key: bytes,
        expected: int,
        version: int,
        changes: Mapping[bytes, bytes | None],
    ) -> bool:
        partition, token = space_prefix(space) + key, os.urandom(12)
        with self._session.writing():
            # Versions only rise, and any replica that shows one has its columns. So an ordinary
            # read will do, unless it is behind.
            found, state = await self._read(self._glance, partition)
            if found < expected:
                found, state = await self._read(self._settle, partition)
            if found != expected:
                return False
            merged = {**state.columns, **changes}
            columns = {name: value for name, value in merged.items() if value is not None}
            swaps = [*state.swaps, (expected, token)][-SWAPS_KEPT:]
            stored = msgspec.msgpack.encode(_State(columns, swaps))
            if len(stored) > ROW_BYTES:
                raise TooLarge(f"A guarded row on Cassandra is at most {ROW_BYTES} bytes.")
            if await self._propose(partition, expected, version, stored):
                return True
            # The row has moved on, perhaps by an attempt of ours that went unanswered.
            _, state = await self._read(self._settle, partition)
            if state.swaps and state.swaps[0][0] <= expected:
                return (expected, token) in state.swaps
            raise Unavailable(
                "A compare-and-set on Cassandra went unanswered, and its row has changed too"
                " often since to tell whether it applied."
            )

    async def _propose(self, partition: bytes, expected: int, version: int, stored: bytes) -> bool:
        """Tries until Cassandra gives a verdict. A repeat cannot apply twice: the version moves."""
        query = self._replace if expected else self._create
        values = (
            (version, stored, partition, expected) if expected else (version, stored, partition)
        )
        deadline = time.monotonic() + self._session.address.timeout_s
        attempt = 1
        while True:
            try:
                return await self._session.compare_and_set(query, *values)
            except Unavailable:
                if attempt == ATTEMPTS or (attempt > 1 and time.monotonic() > deadline):
                    raise
            await asyncio.sleep(random.uniform(0, BACKOFF_S * 2**attempt))
            attempt += 1

    async def scan(self, space: str, cursor: bytes | None = None) -> Scanned[tuple[bytes, Guarded]]:
        rows, cursor = await self._scanner.scan(space, cursor, b"")
        found = [(key, Guarded(version, _decode(state).columns)) for key, version, state in rows]
        return Scanned(found, cursor)
