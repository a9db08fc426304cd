"""Two regions, each with one Cassandra node, one Kafka broker and one server."""

import asyncio

import pytest

import rillfold
from rillfold.drill.cassandra import TWO_REGIONS, Cassandra
from rillfold.drill.kafka import Kafka
from rillfold.errors import Unavailable
from tests.support.cassandra import fresh_name, opened, retried
from tests.support.server import Server
from tests.support.traffic import Traffic, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def _two_regions(java, tmp_path_factory):
    with Cassandra(tmp_path_factory.mktemp("regions"), TWO_REGIONS) as cluster:
        yield cluster


@pytest.fixture
def cluster(_two_regions):
    return _two_regions.start()


async def test_guarded_rows_stay_global(cluster, space):
    async with (
        opened(cluster.url(dc="east") + "&timeout=2") as east,
        opened(cluster.url(dc="west")) as west,
    ):
        assert (east.region, west.region) == ("east", "west")
        assert await retried(lambda: west.guarded.swap(space, b"name", 0, 1, {b"owner": b"west"}))
        assert not await retried(lambda: east.guarded.swap(space, b"name", 0, 1, {}))
        cluster.nodes[1].freeze()
        await retried(lambda: east.rows.write(space, [(b"k", b"c", 1, b"v", 0)]))
        with pytest.raises(Unavailable):
            await east.guarded.swap(space, b"name", 1, 2, {b"owner": b"east"})
        with pytest.raises(Unavailable):
            await east.guarded.get(space, [b"name"])
        cluster.nodes[1].thaw()


@pytest.mark.timeout(600)
async def test_each_region_works_alone_and_they_agree_afterwards(cluster, tmp_path):
    traffic = Traffic(fresh_name())

    def server(dc, broker):
        return Server(tmp_path, "--log", broker.url(), store=cluster.url(dc=dc))

    async def agreement():
        for db in dbs:
            stored = await traffic.stored_totals(db), await traffic.stored_items(db)
            if stored != (traffic.totals, traffic.items):
                return False
        return True

    async def the_definition():
        return traffic.name in [stream.name for stream in await dbs[1].streams.list()]

    with (
        Kafka(tmp_path / "east") as east_log,
        Kafka(tmp_path / "west") as west_log,
        server("east", east_log) as east,
        server("west", west_log) as west,
    ):
        regions = [
            (cluster.nodes[0], east_log.nodes[0], east),
            (cluster.nodes[1], west_log.nodes[0], west),
        ]
        dbs = [rillfold.open_async(server.url, retry_s=60) for server in (east, west)]
        async with dbs[0], dbs[1]:
            await traffic.prepare(dbs[0])
            await until(the_definition)
            for db, away in zip(dbs, reversed(regions), strict=True):
                for process in away:
                    process.freeze()
                for _ in range(10):
                    await traffic.write(db)
                await db.streams.wait(traffic.name)
                assert await traffic.stored_totals(db) == traffic.totals
                assert await traffic.stored_items(db) == traffic.items
                # Cassandra drops what is 2 s old on arrival, so only hints will bring these.
                await asyncio.sleep(3)
                for process in away:
                    process.thaw()
                await until(agreement)
