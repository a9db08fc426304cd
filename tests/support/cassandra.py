"""Looking at Cassandra from outside the engine, and waiting for a cluster to recover."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager

from rillfold.engines.cassandra import open_cassandra
from rillfold.engines.cassandra.address import parse
from rillfold.engines.cassandra.session import Session
from rillfold.errors import Unavailable


def fresh_name():
    return "t" + uuid.uuid4().hex[:12]


@asynccontextmanager
async def opened(url):
    engine = await open_cassandra(url)
    try:
        yield engine
    finally:
        await engine.close()


async def cql(url, *queries):
    """Runs statements on one node of the cluster, and returns the rows of the last."""
    session = Session(parse(url))
    try:
        await session.connect()
        return [await session.administer(query) for query in queries][-1]
    finally:
        await session.close()


async def retried(call, timeout_s=90):
    """The result of `call()`, which is repeated for as long as it is unavailable."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return await call()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)
