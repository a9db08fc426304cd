"""Compares Python drivers for Cassandra on the three shapes of request that Rillfold makes.

Usage: pip install cassandra-driver acsylla; python benchmarks/cassandra_drivers.py

Both run under asyncio against one local node, 32 requests at a time. The node shares the machine,
so the client's own CPU time per request says more than the rate does.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import acsylla
import uvloop
from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.query import BatchStatement, BatchType, tuple_factory

from rillfold.drill.cassandra import Cassandra

KEYS = [b"key-%d" % number for number in range(100)]
COLUMNS = [b"column-%d" % number for number in range(60)]
VALUE = bytes(100)
INSERT = "INSERT INTO bench.cells (key, name, value) VALUES (?, ?, ?) USING TIMESTAMP ?"
SELECT = "SELECT name, value, writetime(value) FROM bench.cells WHERE key = ? LIMIT ?"
IN_FLIGHT = 32


class Apache:
    name = "cassandra-driver"

    async def open(self, node):
        profile = ExecutionProfile(
            row_factory=tuple_factory, consistency_level=ConsistencyLevel.QUORUM
        )
        self.cluster = Cluster(
            node.hosts, node.port, execution_profiles={EXEC_PROFILE_DEFAULT: profile}
        )
        self.session = self.cluster.connect()
        self.session.execute(
            "CREATE KEYSPACE bench WITH replication = "
            "{'class': 'SimpleStrategy', 'replication_factor': 1}"
        )
        self.session.execute(
            "CREATE TABLE bench.cells (key blob, name blob, value blob, PRIMARY KEY (key, name))"
        )
        self.insert, self.select = map(self.session.prepare, (INSERT, SELECT))
        return self

    def _run(self, statement):
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self.session.execute_async(statement).add_callbacks(
            lambda rows: loop.call_soon_threadsafe(future.set_result, rows),
            lambda error: loop.call_soon_threadsafe(future.set_exception, error),
        )
        return future

    async def write(self, key):
        batch = BatchStatement(BatchType.UNLOGGED)
        for column in COLUMNS:
            batch.add(self.insert, (key, column, VALUE, 1))
        await self._run(batch)

    async def read(self, key, limit):
        return await self._run(self.select.bind((key, limit)))

    async def close(self):
        self.cluster.shutdown()


class Acsylla:
    name = "acsylla"

    async def open(self, node):
        self.cluster = acsylla.create_cluster(node.hosts, port=node.port, consistency="quorum")
        self.session = await self.cluster.create_session()
        self.insert = await self.session.create_prepared(INSERT)
        self.select = await self.session.create_prepared(SELECT)
        return self

    async def write(self, key):
        batch = acsylla.create_batch_unlogged()
        for column in COLUMNS:
            batch.add_statement(self.insert.bind((key, column, VALUE, 1)))
        await self.session.execute_batch(batch)

    async def read(self, key, limit):
        result = await self.session.execute(self.select.bind((key, limit)))
        return [row.as_tuple() for row in result]

    async def close(self):
        await self.session.close()


async def measure(work, requests):
    """(requests per second, microseconds of this process's CPU per request)."""
    numbers = iter(range(requests))

    async def worker():
        for number in numbers:
            await work(KEYS[number % len(KEYS)])

    wall, cpu = time.perf_counter(), time.process_time()
    await asyncio.gather(*(worker() for _ in range(IN_FLIGHT)))
    return requests / (time.perf_counter() - wall), (time.process_time() - cpu) / requests * 1e6


async def main(node):
    drivers = [await Apache().open(node), await Acsylla().open(node)]
    shapes = {
        "write a batch of 60 cells": (1000, lambda driver: driver.write),
        "read 60 cells": (3000, lambda driver: lambda key: driver.read(key, 60)),
        "read 1 cell": (6000, lambda driver: lambda key: driver.read(key, 1)),
    }
    for shape, (requests, work) in shapes.items():
        runs = [[await measure(work(driver), requests) for driver in drivers] for _ in range(5)]
        for driver, results in zip(drivers, zip(*runs[2:], strict=True), strict=True):
            rate, cpu = map(statistics.median, zip(*results, strict=True))
            print(f"{shape:26} {driver.name:17} {rate:7,.0f} requests/s {cpu:5.0f} us of CPU each")
    written = [list(await driver.read(KEYS[0], 60)) for driver in drivers]
    if written[0] != written[1] or len(written[0]) != len(COLUMNS):
        raise SystemExit("the drivers read different cells")
    for driver in drivers:
        await driver.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Cassandra(Path(folder), tuned=True) as node:
        uvloop.run(main(node))
