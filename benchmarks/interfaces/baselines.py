"""The bare cost of a case: as many rows moved by a plain driver, with no checks and no merging.

Rows are (key, member, time, JSON). SQLite syncs each transaction, Redis is one server and one
pipeline, and Cassandra gets prepared statements, 64 at a time.
"""

import asyncio
import heapq
import os
import sqlite3
from contextlib import asynccontextmanager
from itertools import batched, chain

from msgspec.json import decode, encode
lazy import acsylla
lazy import redis.asyncio

from rillfold.times import to_us


def put(size):
    """Writes that many rows. They hold the case's own input, if that is a list."""

    def prepare(bare, world, given):
        values = given if isinstance(given, list) else [world.data() for _ in world.range(size)]
        keyed = [(f"w{world.skewed(2000)}", world.id(), world.rng.random(), v) for v in values]
        return lambda: bare.put([(*row[:3], encode(row[3])) for row in keyed])

    return prepare


def get(size):
    """Reads that many rows by their keys."""

    def prepare(bare, world, given):
        places = world.stocked(size)
        return lambda: _decoded(bare.get(places))

    return prepare


def page(limit, keys=1):
    """Reads the newest rows of that many keys."""

    def prepare(bare, world, given):
        names = [f"user:{n}" for n in world.range(keys)]
        return lambda: _decoded(bare.page(names, limit))

    return prepare


def copy(bare, world, given):
    """Writes one synced copy of the case's file."""

    async def work():
        with (world.folder / "copy").open("wb") as file:
            file.write(given.read_bytes())
            file.flush()
            os.fsync(file.fileno())

    return work


async def _decoded(reading):
    values = [decode(value) for value in await reading]
    assert values
    return values


async def fill(bare, world):
    await bare.put([(feed, id, float(to_us(t)), encode(data)) for feed, id, t, data in world.stock])


class Sql:
    @classmethod
    @asynccontextmanager
    async def open(cls, path):
        self = cls()
        self.sql = sqlite3.connect(path)
        self.sql.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -32768;"
            "CREATE TABLE t (key, member, time, data, PRIMARY KEY (key, member)) WITHOUT ROWID;"
            "CREATE INDEX newest ON t (key, time)"
        )
        try:
            yield self
        finally:
            self.sql.close()

    async def put(self, rows):
        with self.sql:
            self.sql.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)

    async def get(self, places):
        query = "SELECT data FROM t WHERE key = ? AND member = ?"
        return [self.sql.execute(query, place).fetchone()[0] for place in places]

    async def page(self, keys, limit):
        query = (
            "SELECT data FROM (SELECT key, member FROM t INDEXED BY newest"
            f" WHERE key IN ({','.join('?' * len(keys))}) ORDER BY time DESC LIMIT {limit})"
            " JOIN t USING (key, member)"
        )
        return [data for (data,) in self.sql.execute(query, keys)]


class Redis:
    @classmethod
    @asynccontextmanager
    async def open(cls, host, port):
        self = cls()
        async with redis.asyncio.Redis(host=host, port=port) as self.redis:
            yield self

    async def put(self, rows):
        pipeline = self.redis.pipeline(transaction=False)
        for key, member, time, data in rows:
            pipeline.zadd(key, {member: time}).set(member, data)
        await pipeline.execute()

    async def get(self, places):
        return await self.redis.mget([member for _, member in places])

    async def page(self, keys, limit):
        pipeline = self.redis.pipeline(transaction=False)
        for key in keys:
            pipeline.zrevrange(key, 0, limit - 1, withscores=True)
        newest = heapq.nlargest(limit, chain(*await pipeline.execute()), key=lambda hit: hit[1])
        return await self.redis.mget([member for member, _ in newest])


class Cql:
    @classmethod
    @asynccontextmanager
    async def open(cls, hosts, port):
        self = cls()
        cluster = acsylla.create_cluster(
            hosts, port=port, consistency="quorum", log_level="disabled"
        )
        self.session = session = await cluster.create_session()
        for statement in (
            "CREATE KEYSPACE bare WITH replication = {'class': 'SimpleStrategy',"
            " 'replication_factor': 1}",
            "CREATE TABLE bare.t (key text, member text, time double, data blob,"
            " PRIMARY KEY (key, time, member)) WITH CLUSTERING ORDER BY (time DESC)",
        ):
            await session.execute(acsylla.create_statement(statement, timeout=60))
        prepare = session.create_prepared
        self.insert = await prepare("INSERT INTO bare.t (key, member, time, data) VALUES (?,?,?,?)")
        self.select = await prepare("SELECT time, data FROM bare.t WHERE key = ? LIMIT ?")
        try:
            yield self
        finally:
            await session.close()

    async def put(self, rows):
        await self._each(self.insert, rows)

    async def get(self, places):
        return [data for _, data in await self._each(self.select, [(key, 1) for key, _ in places])]

    async def page(self, keys, limit):
        rows = await self._each(self.select, [(key, limit) for key in keys])
        return [data for _, data in heapq.nlargest(limit, rows)]

    async def _each(self, statement, parameters):
        rows = []
        for some in batched(parameters, 64, strict=False):
            results = await asyncio.gather(*(self.session.execute(statement.bind(p)) for p in some))
            rows += [row.as_tuple() for result in results for row in result]
        return rows


async def echo(scope, receive, send):
    """An ASGI application, for the bare cost of a request."""
    body = (await receive())["body"]
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})
