"""Three nodes, one in each of three data centres, losing one node and then two."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest

from rillfold.drill.cassandra import Cassandra
from rillfold.engines.contract import Slice, Window
from rillfold.errors import Unavailable
from tests.support.cassandra import cql, fresh_name, opened, retried
from tests.support.model import ModelRows, ModelSets

pytestmark = pytest.mark.slow

ZONES = [("a", "rack1"), ("b", "rack1"), ("c", "rack1")]


@pytest.fixture(scope="module")
def _three_nodes(java, tmp_path_factory):
    # The lowest threshold that Cassandra allows: nodes give up on a peer in 10 s, and not 20.
    settings = {"phi_convict_threshold": 5}
    with Cassandra(tmp_path_factory.mktemp("zones"), ZONES, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(_three_nodes):
    """The shared cluster, with whatever the last test broke put right."""
    return _three_nodes.start()


async def test_servers_that_start_together_make_one_schema(cluster):
    keyspace = fresh_name()
    async with AsyncExitStack() as stack:
        urls = [f"cassandra://{host}:{cluster.port}/{keyspace}" for host in cluster.hosts * 2]
        engines = await asyncio.gather(*(stack.enter_async_context(opened(url)) for url in urls))
        for n, engine in enumerate(engines):
            await retried(lambda: engine.rows.write("s", [(b"k", b"%d" % n, 1, b"", 0)]))  # noqa: B023
        for engine in engines:
            [columns] = await retried(lambda: engine.rows.read("s", [Slice(b"k")]))  # noqa: B023
            assert len(columns) == len(engines)
    where = f"WHERE keyspace_name = '{keyspace}'"
    [(replicas,)] = await cql(
        cluster.url(), f"SELECT replication FROM system_schema.keyspaces {where}"
    )
    assert replicas.pop("class").endswith("NetworkTopologyStrategy")
    assert replicas == {"a": "1", "b": "1", "c": "1"}
    ids = f"SELECT table_name, id FROM system_schema.tables {where}"
    seen = [await cql(cluster.url(dc=dc), ids) for dc, _ in ZONES]
    assert seen[0] == seen[1] == seen[2]


async def test_swaps_are_never_guessed_while_a_node_freezes(cluster, space):
    verdicts = {}

    async def contend(engine, name):
        for turn in range(15):
            [row] = await retried(lambda: engine.guarded.get(space, [b"k"]))
            column = b"%s-%d" % (name, turn)
            if column == b"a-3":
                cluster.nodes[1].freeze()
            swap = engine.guarded.swap(space, b"k", row.version, row.version + 1, {column: b""})
            try:
                verdicts[column] = await swap
            except Unavailable:
                verdicts[column] = None

    async with opened(cluster.url()) as one, opened(cluster.url()) as other:
        await asyncio.gather(contend(one, b"a"), contend(other, b"b"), contend(other, b"c"))
        cluster.nodes[1].thaw()
        [row] = await retried(lambda: one.guarded.get(space, [b"k"]))
    assert row.version == len(row.columns) >= 3
    known = {column: verdict for column, verdict in verdicts.items() if verdict is not None}
    assert known == {column: column in row.columns for column in known}


async def test_losing_nodes_loses_no_write_and_names_what_is_missing(cluster, space, caplog):
    rng, sets, rows = random.Random(0), ModelSets(), ModelRows()
    keys = [b"%d" % n for n in range(60)]

    async def write_and_compare():
        draws = [
            (rng.choice(keys), b"%d" % rng.randrange(9), rng.randrange(99)) for _ in range(200)
        ]
        entries = [(key, name, float(n), rng.random() < 0.3) for key, name, n in draws]
        cells = [(key, name, n, rng.choice([None, b"a", b"b"]), 0) for key, name, n in draws]
        sets.write(entries)
        rows.write(cells)
        await retried(lambda: engine.sets.write(space, entries))
        await retried(lambda: engine.rows.write(space, cells))
        for window in (Window(40), Window(40, below=(50.0, b"")), Window(40, ascending=True)):
            assert await retried(lambda: complete(window)) == sets.merge(keys, window)  # noqa: B023
        slices = [Slice(key) for key in keys]
        assert await retried(lambda: engine.rows.read(space, slices)) == list(
            map(rows.read, slices)
        )

    async def complete(window):
        found, missing = await engine.sets.merge(space, keys, window)
        if missing:
            raise Unavailable(missing)
        return found

    async def part_of_the_fragile():
        found, missing = await fragile.sets.merge(space, keys, Window(100))
        assert sorted([key for _, _, key in found] + missing) == sorted(keys)
        if not 0 < len(missing) < len(keys) * 0.6:
            raise Unavailable(missing)

    keyspace = fresh_name()
    await cql(
        cluster.url(),
        f"CREATE KEYSPACE {keyspace} WITH replication ="
        " {'class': 'SimpleStrategy', 'replication_factor': 1}",
    )
    async with opened(cluster.url()) as engine, opened(cluster.url(keyspace)) as fragile:
        assert "replication factor of 1 on 3 nodes" in caplog.text
        await retried(lambda: fragile.sets.write(space, [(key, b"m", 1.0, False) for key in keys]))
        await write_and_compare()
        cluster.nodes[0].kill()
        await write_and_compare()
        await retried(part_of_the_fragile)
        # The node that missed those writes is now half of every quorum.
        await asyncio.to_thread(cluster.nodes[0].restart)
        cluster.nodes[2].freeze()
        await write_and_compare()
