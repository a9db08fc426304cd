"""Opening and closing the engine."""

import asyncio
import random
import time
from typing import Self

from rillfold.engines.cassandra import schema
from rillfold.engines.cassandra.address import parse
from rillfold.engines.cassandra.guarded import CassandraGuardedRows
from rillfold.engines.cassandra.rows import CassandraRows
from rillfold.engines.cassandra.session import Refused, Session
from rillfold.engines.cassandra.sets import CassandraSets
from rillfold.engines.contract import Engine, GuardedRows
from rillfold.errors import Unavailable

SETTLE_TIMEOUTS = 6
"""How long nodes have to agree on a new schema, in request timeouts."""


class CassandraEngine(Engine):
    _guarded: GuardedRows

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
            except (Refused, Unavailable):
                # A node that has not yet heard of a new table refuses whatever names it.
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(random.uniform(0.1, 0.5))

    @property
    def guarded(self) -> GuardedRows:
        return self._guarded

    async def close(self) -> None:
        await self._session.close()
