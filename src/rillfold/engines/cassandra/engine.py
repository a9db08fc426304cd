"""Opening and closing the engine."""

import asyncio
import random
import time
from typing import Self

from rillfold.engines.cassandra import schema
from rillfold.engines.cassandra.address import parse
from rillfold.engines.cassandra.guarded import ROW_BYTES, CassandraGuardedRows
from rillfold.engines.cassandra.partitions import Scanner
from rillfold.engines.cassandra.rows import BATCH_BYTES, CassandraRows
from rillfold.engines.cassandra.session import Refused, Session
from rillfold.engines.cassandra.sets import CassandraSets
from rillfold.engines.contract import (
    KEY_BYTES,
    Capacity,
    Engine,
    GuardedRows,
    InstanceStatus,
    Spaces,
)
from rillfold.errors import Unavailable
from rillfold.limits import KIB

SETTLE_TIMEOUTS = 6
"""How long nodes have to agree on a new schema, in request timeouts."""


class CassandraEngine(Engine):
    kind = "cassandra"
    _guarded: GuardedRows
    capacity = Capacity(BATCH_BYTES - 2 * KEY_BYTES - KIB, ROW_BYTES - KIB)

    def __init__(self, session: Session) -> None:
        self._session = session
        self.region = session.address.dc or ""

    @classmethod
    async def open(cls, url: str) -> Self:
        session = Session(parse(url))
        try:
            engine = cls(await session.connect())
            await engine._prepare()
        except BaseException:
            await session.close()
            raise
        return engine

    async def _prepare(self) -> None:
        session = self._session
        deadline = time.monotonic() + SETTLE_TIMEOUTS * session.address.timeout_s
        while True:
            try:
                await schema.ensure(session)
                self.sets = await CassandraSets.prepare(session)
                self.rows = await CassandraRows.prepare(session)
                self._guarded = await CassandraGuardedRows.prepare(session)
                return
            except Refused, Unavailable:
                # A node that has not yet heard of a new table refuses whatever names it.
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(random.uniform(0.1, 0.5))

    @property
    def guarded(self) -> GuardedRows:
        return self._guarded

    async def spaces(self) -> Spaces:
        tables = {"set_members": "member", "cells": "name", "guarded": "version"}
        scanners = [await Scanner.prepare(self._session, *table) for table in tables.items()]
        return Spaces(*[await scanner.spaces() for scanner in scanners])

    def status(self) -> list[InstanceStatus]:
        return [
            InstanceStatus(host, None, None if up else "it does not answer", up, needs_walk=False)
            for host, up in sorted(self._session.nodes.items())
        ]

    async def close(self) -> None:
        await self._session.close()
