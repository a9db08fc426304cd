"""Three nodes, one in each of three data centres, losing one node and then two."""

import asyncio
import random
import sys
from contextlib import AsyncExitStack, contextmanager

import pytest

import rillfold
from rillfold.drill.cassandra import Cassandra
from rillfold.drill.kafka import Kafka
from rillfold.drill.rigged import Switches
from rillfold.engines.contract import Slice, Window
from rillfold.engines.purge import pages
from rillfold.errors import Unavailable
from tests.support.cassandra import cql, fresh_name, opened, retried
from tests.support.model import ModelRows, ModelSets
from tests.support.server import COMMAND, Server
from tests.support.traffic import Traffic, until

pytestmark = pytest.mark.slow

ZONES = [("a", "rack1"), ("b", "rack1"), ("c", "rack1")]
TOMBSTONES = 400
"""What a read may pass before the nodes abort it. By default, it is 100,000."""


@pytest.fixture(scope="module")
def _three_nodes(java, tmp_path_factory):
    # The lowest threshold that Cassandra allows: nodes give up on a peer in 10 s, and not 20.
    settings = {"phi_convict_threshold": 5, "tombstone_failure_threshold": TOMBSTONES}
    settings["tombstone_warn_threshold"] = TOMBSTONES
    with Cassandra(tmp_path_factory.mktemp("zones"), ZONES, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(_three_nodes):
    """The shared cluster, with whatever the last test broke put right."""
    return _three_nodes.start()


async def test_servers_that_start_together_make_one_schema(cluster):
    keyspace = fresh_name()
    async with AsyncExitStack() as stack:
        urls = [cluster.url(keyspace)] * 6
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


async def test_a_scan_gets_past_more_expired_cells_than_one_read_may(cluster, space):
    live = [(b"live %d" % n, b"", 1, b"v", 0) for n in range(20)]
    dead = [(b"dead %d" % n, b"", 1, None, 1) for n in range(2 * TOMBSTONES)]

    async def one_read_fails():
        try:
            await cql(cluster.url(), "SELECT DISTINCT key FROM rillfold.cells")
        except Unavailable as error:
            return "TOMBSTONES" in str(error)

    async def scanned():
        scan = pages(lambda cursor: engine.rows.scan(space, cursor))
        return sorted([cell async for page in scan for cell in page])

    async with opened(cluster.url()) as engine:
        await retried(lambda: engine.rows.write(space, live + dead))
        await until(one_read_fails)
        assert await retried(scanned) == sorted(live)
        assert space in (await retried(engine.spaces)).rows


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


@pytest.fixture(scope="module")
def _broker(java, tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def broker(_broker):
    return _broker.start()


@contextmanager
def failing_server(folder, cluster, broker):
    folder.mkdir()
    log = broker.url() + "?session_timeout=4"
    server = Server(folder, "--log", log, store=cluster.url())
    server.switches = Switches.at(file := folder / "switches")
    server.command[: len(COMMAND)] = [sys.executable, "-m", "rillfold.drill.rigged", str(file)]
    with server:
        yield server


@pytest.fixture
def servers(cluster, broker, tmp_path):
    with (
        failing_server(tmp_path / "one", cluster, broker) as one,
        failing_server(tmp_path / "other", cluster, broker) as other,
    ):
        yield one, other


async def suffer_everything(cluster, broker, servers):
    """Writes through both servers while everything fails in turn, then checks what was stored."""
    one, other = servers
    traffic, stop = Traffic(fresh_name()), asyncio.Event()

    def client(first, second):
        return rillfold.open_async(f"{first.url},{second.url}", retry_s=120, timeout_s=3)

    async def carry_on():
        """Waits until more writes are acknowledged, and the background fold has shown them."""
        turns = traffic.turns + 10

        async def writes():
            for writer in filter(asyncio.Task.done, writers):
                writer.result()
            return traffic.turns >= turns

        await until(writes)
        plays = traffic.totals["plays"].total()

        async def folds():
            return sum((await traffic.stored_totals(db))["plays"].values()) >= plays

        await until(folds)

    async def mid_fold(server, fault):
        setattr(server.switches, fault, True)

        async def the_fault():
            return not getattr(server.switches, fault)

        await until(the_fault)

    async with client(one, other) as db, client(other, one) as other_db:
        await traffic.prepare(db)
        writers = [asyncio.create_task(traffic.keep_writing(c, stop)) for c in (db, other_db)]
        try:
            await carry_on()
            cluster.nodes[0].kill()
            await carry_on()
            await asyncio.to_thread(cluster.nodes[0].restart)
            cluster.nodes[1].freeze()
            await carry_on()
            cluster.nodes[1].thaw()

            await mid_fold(one, "die_in_fold")
            await carry_on()
            await asyncio.to_thread(one.start)
            # Its partitions are folded again only once Kafka has given them to the other server.
            await mid_fold(other, "freeze_in_fold")
            await carry_on()
            other.thaw()
            await carry_on()

            await asyncio.to_thread(broker.nodes[0].restart)
            await carry_on()
            stop.set()
            await asyncio.gather(*writers)
        finally:
            for writer in writers:
                writer.cancel()

    for server in servers:
        async with rillfold.open_async(server.url, retry_s=60) as db:
            await db.streams.wait(traffic.name)
            assert await traffic.stored_items(db) == traffic.items
            assert await traffic.stored_totals(db) == traffic.totals, "the totals are wrong"


@pytest.mark.timeout(900)
async def test_totals_are_exact_and_no_write_is_lost_through_failures(cluster, broker, servers):
    await suffer_everything(cluster, broker, servers)


@pytest.mark.timeout(900)
async def test_without_the_position_check_they_are_not(cluster, broker, servers):
    for server in servers:
        server.switches.no_position_check = True
    with pytest.raises(AssertionError, match="the totals are wrong"):
        await suffer_everything(cluster, broker, servers)


async def test_with_two_nodes_down_calls_are_refused_until_one_returns(cluster, servers):
    server, traffic = servers[0], Traffic(fresh_name())
    calls = [
        ("GET", f"/v1/feeds/items?feed={traffic.name}"),
        ("POST", "/v1/feeds/items", [{"feed": "unfollowed", "id": "1"}]),
        ("GET", f"/v1/streams/{traffic.name}/metrics/plays"),
    ]

    async def statuses():
        replies = [asyncio.to_thread(server.request, *call) for call in calls]
        async with asyncio.timeout(30):
            return {reply.status for reply in await asyncio.gather(*replies)}

    async def recovery():
        return await statuses() == {200}

    async with rillfold.open_async(server.url, retry_s=60) as db:
        await traffic.prepare(db)
        await traffic.write(db)
        cluster.nodes[0].kill()
        cluster.nodes[2].freeze()
        assert await statuses() == await statuses() == {503}
        cluster.nodes[2].thaw()
        await until(recovery)
        await traffic.write(db)
        await db.streams.wait(traffic.name)
        assert await traffic.stored_items(db) == traffic.items
        assert await traffic.stored_totals(db) == traffic.totals
