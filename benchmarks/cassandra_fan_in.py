"""The newest 50 items over 100 feeds: the engine's fan-in beside 100 plain queries and a merge.

Usage: python benchmarks/cassandra_fan_in.py [--nodes 1|3]

The plain table has one row for each item and knows nothing of deletes or re-scoring. Every way
reads the same feeds at quorum, on the same nodes, and their answers are compared. With
cassandra-driver installed, its concurrent helper is measured too.
"""

import argparse
import asyncio
import heapq
import random
import statistics
import tempfile
import time
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import acsylla
import uvloop

from rillfold.drill.cassandra import THREE_RACKS, Cassandra
from rillfold.engines.cassandra import open_cassandra
from rillfold.engines.contract import Window

FEEDS, ITEMS, FOLLOWED, LIMIT = 1000, 60, 100, 50
WARM_UP_S, ROUNDS, ROUND_S = 3, 5, 0.6
SELECT = f"SELECT score, member, key FROM rillfold.plain WHERE key = ? LIMIT {LIMIT}"


def newest(feeds):
    return list(islice(heapq.merge(*feeds, reverse=True), LIMIT))


async def plain_table(cluster, feeds):
    driver = acsylla.create_cluster(
        cluster.hosts, port=cluster.port, consistency="quorum", log_level="disabled"
    )
    session = await driver.create_session()
    await session.query(
        "CREATE TABLE rillfold.plain (key blob, score double, member blob,"
        " PRIMARY KEY (key, score, member)) WITH CLUSTERING ORDER BY (score DESC, member DESC)"
    ).execute()
    insert = await session.create_prepared(
        "INSERT INTO rillfold.plain (key, member, score) VALUES (?, ?, ?)"
    )
    for entries in feeds.values():
        batch = acsylla.create_batch_unlogged()
        for entry in entries:
            batch.add_statement(insert.bind(entry[:3]))
        await session.execute_batch(batch)
    select = await session.create_prepared(SELECT)

    async def read(keys):
        results = await asyncio.gather(*(session.execute(select.bind((key,))) for key in keys))
        # Rows are decoded only as the merge reaches them.
        return newest((row.as_tuple() for row in result) for result in results)

    return session, read


def apache_driver(cluster):
    from cassandra import ConsistencyLevel
    from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
    from cassandra.concurrent import execute_concurrent_with_args
    from cassandra.query import tuple_factory

    profile = ExecutionProfile(row_factory=tuple_factory, consistency_level=ConsistencyLevel.QUORUM)
    driver = Cluster(
        cluster.hosts, cluster.port, execution_profiles={EXEC_PROFILE_DEFAULT: profile}
    )
    session = driver.connect()
    select = session.prepare(SELECT)

    async def read(keys):
        arguments = [(key,) for key in keys]
        results = execute_concurrent_with_args(session, select, arguments, concurrency=FOLLOWED)
        return newest(rows for _, rows in results)

    return read


async def latencies_ms(read, keys, rng, seconds):
    taken, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        await read(rng.sample(keys, FOLLOWED))
        taken.append((time.perf_counter() - start) * 1000)
    return taken


async def compare(title, ways, keys, rng):
    for _ in range(10):
        followed = rng.sample(keys, FOLLOWED)
        first, *others = [await read(followed) for read in ways.values()]
        if len(first) != LIMIT or any(other != first for other in others):
            raise SystemExit("the answers differ")
    for read in ways.values():
        await latencies_ms(read, keys, rng, WARM_UP_S)
    taken = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, read in ways.items():
            taken[name] += await latencies_ms(read, keys, rng, ROUND_S)
    print(title)
    ours = statistics.median(taken["Rillfold"])
    for name, times in taken.items():
        median = statistics.median(times)
        print(f"  {name:36} median {median:6.2f} ms, {median / ours:4.1f} times Rillfold's")


async def main(cluster):
    rng, engine = random.Random(0), await open_cassandra(cluster.url() + "?timeout=30")
    # Even feeds all post at one rate. Among skewed ones a few hold most of the newest items.
    spans = {"even": lambda: 1, "skewed": lambda: rng.lognormvariate(0, 2)}
    feeds = {
        key: [(key, b"post:%d" % n, 1e9 - 1e4 * span * rng.random(), False) for n in range(ITEMS)]
        for shape, draw in spans.items()
        for key, span in ((f"{shape}:{n}".encode(), draw()) for n in range(FEEDS))
    }
    for entries in feeds.values():
        await engine.sets.write("bench", entries)

    async def fan_in(keys):
        return (await engine.sets.merge("bench", keys, Window(LIMIT))).found

    session, plain = await plain_table(cluster, feeds)
    ways = {"Rillfold": fan_in, "100 queries, acsylla": plain}
    if find_spec("cassandra"):
        ways["100 queries, cassandra-driver"] = apache_driver(cluster)
    for shape in spans:
        keys = [key for key in feeds if key.startswith(shape.encode())]
        await compare(f"{shape} feeds, nodes: {len(cluster.nodes)}", ways, keys, rng)
    await session.close()
    await engine.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=1)
    places = THREE_RACKS[: parser.parse_args().nodes]
    with (
        tempfile.TemporaryDirectory() as folder,
        Cassandra(Path(folder), places, tuned=True) as cluster,
    ):
        uvloop.run(main(cluster))
