"""What is particular to the Cassandra engine, beyond the conformance suite."""

import asyncio
import gc
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rillfold.drill.cassandra import Cassandra
from rillfold.drill.jvm import Keystore
from rillfold.drill.proxy import FaultProxy
from rillfold.engines.cassandra import guarded, open_cassandra, partitions, windows
from rillfold.engines.cassandra.session import Session
from rillfold.engines.contract import Guarded, Slice, Window
from rillfold.engines.purge import pages
from rillfold.errors import Invalid, TooLarge, Unavailable, Unreadable
from tests.support.cassandra import cql, fresh_name, opened, retried
from tests.support.model import ModelRows, ModelSets

pytestmark = pytest.mark.slow


@pytest.fixture
def rows_read(monkeypatch):
    """The size of each reply from Cassandra."""
    sizes = []
    read, page = Session.read, Session.page

    async def counted_read(*args):
        rows = await read(*args)
        sizes.append(len(rows))
        return rows

    async def counted_page(*args):
        rows, state = await page(*args)
        sizes.append(len(rows))
        return rows, state

    monkeypatch.setattr(Session, "read", counted_read)
    monkeypatch.setattr(Session, "page", counted_page)
    return sizes


@pytest.mark.parametrize("seed", range(4))
async def test_windows_over_churned_sets_agree_with_the_model(engine, space, seed, monkeypatch):
    """Tiny replies send reads down every path: more pages, checks, and the whole set."""
    monkeypatch.setattr(windows, "SPARE_ROWS", 1)
    monkeypatch.setattr(windows, "LOG_ROWS", [5, 2000][seed % 2])
    rng, model = random.Random(seed), ModelSets()
    keys = [b"%d" % n for n in range(30)]
    entries = [
        (key, b"%d" % rng.randrange(members), float(rng.randrange(-50, 50)), rng.random() < dead)
        for key in keys
        for members, dead in [(rng.choice([2, 20, 400]), rng.choice([0, 0.2, 0.9]))]
        for _ in range(rng.choice([0, 3, 40, 400]))
    ]
    model.write(entries)
    await engine.sets.write(space, entries)
    for _ in range(60):
        distinct = rng.random() < 0.5
        places = [(e[2], e[1], e[0])[: 2 if distinct else 3] for e in rng.sample(entries, 2)]
        above, below = (rng.choice([None, place]) for place in sorted(places))
        window = Window(rng.choice([1, 5, 30, 10**9]), below, above, rng.random() < 0.4)
        some = rng.sample(keys, rng.choice([1, 3, 30]))
        found, missing = await engine.sets.merge(space, some, window, distinct=distinct)
        assert (found, missing) == (model.merge(some, window, distinct), [])
        found, _ = await engine.sets.select(space, some[:2], window)
        assert found == {key: model.merge([key], window) for key in some[:2]}


@pytest.mark.parametrize(
    "window", [Window(20), Window(20, below=(1e9, b"")), Window(20, None, None, True)]
)
async def test_a_small_set_under_heavy_churn_is_a_small_read(engine, space, rows_read, window):
    entries = [(b"online", b"%d" % (n % 10), float(n), False) for n in range(20_000)]
    await engine.sets.write(space, entries)
    found, _ = await engine.sets.merge(space, [b"online"], window)
    assert sorted(found) == [(score, member, key) for key, member, score, _ in entries[-10:]]
    assert sum(rows_read) < 200


async def test_a_large_set_with_a_busy_member_is_not_read_whole(engine, space, rows_read):
    quiet = [(b"k", b"%d" % n, float(n), False) for n in range(20_000)]
    busy = [(b"k", b"busy", 1e6 + n, False) for n in range(300)]
    await engine.sets.write(space, quiet + busy)
    found, _ = await engine.sets.merge(space, [b"k"], Window(3))
    assert [member for _, member, _ in found] == [b"busy", b"19999", b"19998"]
    assert sum(rows_read) < 3000


async def test_a_fan_in_reads_a_few_rows_of_each_key(engine, space, rows_read):
    rng, keys = random.Random(0), [b"%d" % n for n in range(100)]
    entries = [(key, b"%d" % n, rng.random(), False) for key in keys for n in range(50)]
    await engine.sets.write(space, entries)
    found, _ = await engine.sets.merge(space, keys, Window(50))
    assert [score for score, _, _ in found] == sorted((e[2] for e in entries), reverse=True)[:50]
    assert sum(rows_read) < 500
    assert len(rows_read) < 20


async def test_ties_between_expiring_cells_do_not_depend_on_arrival(engine, space):
    expires, model = int(time.time()) + 3600, ModelRows()
    writes = [(5, None), (5, b"a"), (5, b"b"), (4, b"z"), (6, b"")]
    pairs = [(first, second) for first in writes for second in writes]
    for turn in (0, 1):
        cells = [(b"k", b"%d" % n, *pair[turn], expires) for n, pair in enumerate(pairs)]
        model.write(cells)
        await engine.rows.write(space, cells)
        await asyncio.sleep(1.1 * (not turn))
    [found] = await engine.rows.read(space, [Slice(b"k")], deleted=True)
    assert found == model.read(Slice(b"k"), deleted=True)


async def test_cassandra_itself_frees_an_expired_cell(cassandra, engine, space):
    far = 2**33
    await engine.rows.write(space, [(b"k", b"soon", 1, b"old", 0), (b"k", b"far", 1, b"v", far)])
    await engine.rows.write(space, [(b"k", b"soon", 2, b"new", int(time.time()))])
    partition = partitions.space_prefix(space) + b"k"
    query = f"SELECT name FROM rillfold.cells WHERE key = 0x{partition.hex()}"
    async with asyncio.timeout(30):
        while await cql(cassandra.url(), query) != [(b"far",)]:
            await asyncio.sleep(0.3)
    assert await engine.rows.get(space, [(b"k", b"soon"), (b"k", b"far")]) == [None, (1, b"v")]


async def test_writes_past_one_mutation_are_cut_up(engine, space):
    large = [(b"large", b"%02d" % n, 1, os.urandom(2**20), 0) for n in range(20)]
    many = [(b"many", b"%05d" % n, 1, b"", 0) for n in range(66_000)]
    await retried(lambda: engine.rows.write(space, large + many))
    found = await engine.rows.read(space, [Slice(b"large"), Slice(b"many")])
    assert found == [[cell[1:4] for cell in cells] for cells in (large, many)]
    with pytest.raises(TooLarge):
        await engine.rows.write(space, [(b"a", b"", 1, b"", 0), (b"b", b"", 1, bytes(2**24), 0)])
    assert await engine.rows.get(space, [(b"a", b"")]) == [None]
    await engine.rows.drop(space, [b"large", b"many"])


async def test_the_largest_guarded_row(engine, space):
    value = os.urandom(guarded.ROW_BYTES - 100)
    assert await engine.guarded.swap(space, b"k", 0, 1, {b"a": value})
    assert await engine.guarded.swap(space, b"k", 1, 2, {b"b": b""})
    with pytest.raises(TooLarge):
        await engine.guarded.swap(space, b"k", 2, 3, {b"c": bytes(100)})
    assert await engine.guarded.get(space, [b"k"]) == [Guarded(2, {b"a": value, b"b": b""})]


async def test_a_scan_resumes_on_another_connection(cassandra, space, monkeypatch):
    monkeypatch.setattr(partitions, "SCAN_PARTITIONS", 7)
    url = cassandra.url(fresh_name())
    cells = [(b"%d" % k, b"%d" % n, 1, b"v", 0) for k in range(40) for n in range(k * k)]
    async with opened(url) as one, opened(url) as other:
        await one.rows.write(space, cells)
        await one.rows.write("noise", [(b"%d" % n, b"", 1, b"", 0) for n in range(200)])
        scan = pages(lambda cursor: random.choice([one, other]).rows.scan(space, cursor))
        assert sorted([cell async for page in scan for cell in page]) == sorted(cells)


@pytest.mark.parametrize("later_swaps", [0, 3, guarded.SWAPS_KEPT])
async def test_a_swap_whose_answer_is_lost_is_resolved_or_unknown(
    cassandra, engine, space, later_swaps, monkeypatch
):
    compare_and_set = Session.compare_and_set

    async def lose_the_answer(session, *args):
        monkeypatch.undo()
        proxy.mute()
        answer = asyncio.ensure_future(compare_and_set(session, *args))
        while (await engine.guarded.get(space, [b"k"]))[0].version == 0:
            await asyncio.sleep(0.01)
        for version in range(1, 1 + later_swaps):
            assert await engine.guarded.swap(space, b"k", version, version + 1, {})
        proxy.reset()
        proxy.heal()
        with pytest.raises(Unavailable) as caught:
            await answer
        await retried(lambda: through.rows.get(space, [(b"", b"")]))
        raise caught.value

    with FaultProxy(cassandra.port) as proxy:
        async with opened(f"cassandra://{proxy.address}?timeout=60") as through:
            monkeypatch.setattr(Session, "compare_and_set", lose_the_answer)
            swap = through.guarded.swap(space, b"k", 0, 1, {b"owner": b"me"})
            if later_swaps < guarded.SWAPS_KEPT:
                assert await swap is True
            else:
                with pytest.raises(Unavailable, match="whether it applied"):
                    await swap
    assert await engine.guarded.get(space, [b"k"]) == [Guarded(1 + later_swaps, {b"owner": b"me"})]


async def test_an_outage_is_unavailable_and_then_over(cassandra, space, caplog):
    keys = [b"%d" % n for n in range(10_000)]
    with FaultProxy(cassandra.port) as proxy:
        async with opened(f"cassandra://{proxy.address}?timeout=2") as engine:
            await retried(lambda: engine.sets.write(space, [(b"7", b"m", 1.0, False)]))
            for fault in (proxy.cut, proxy.refuse):
                fault()
                # Were each request to wait out its own timeout, this would take minutes.
                async with asyncio.timeout(60):
                    with pytest.raises(Unavailable):
                        await engine.sets.select(space, keys, Window(5))
                    with pytest.raises(Unavailable):
                        await engine.rows.get(space, [(key, b"") for key in keys])
            proxy.heal()
            found = await retried(lambda: engine.sets.merge(space, keys[:10], Window(5)))
            assert found == ([(1.0, b"m", b"7")], [])
    assert "node 127.0.0.1 is down" in caplog.text


async def test_close_finishes_writes_and_lets_go(cassandra, engine, space):
    def held():
        return [len(list(Path("/proc/self", part).glob("*"))) for part in ("fd", "task")]

    before = held()
    closing = await open_cassandra(cassandra.url())
    cells = [(b"%d" % n, b"", 1, b"v", 0) for n in range(1000)]
    write = asyncio.ensure_future(closing.rows.write(space, cells))
    await asyncio.sleep(0)
    await closing.close()
    await closing.close()
    await write
    with pytest.raises(Unavailable, match="closed"):
        await closing.rows.get(space, [(b"0", b"")])
    del closing, write
    gc.collect()
    assert all(now <= then for now, then in zip(held(), before, strict=True))
    assert all(await engine.rows.get(space, [cell[:2] for cell in cells]))


def test_closing_while_a_node_comes_and_goes_does_not_crash(cassandra):
    """The driver has races of its own here, so this runs in a process that can be lost."""
    program = """
import asyncio, gc, random, sys
from rillfold.drill.proxy import FaultProxy
from rillfold.engines.cassandra import open_cassandra

async def live(turn):
    with FaultProxy(int(sys.argv[1])) as proxy:
        engine = await open_cassandra(f"cassandra://{proxy.address}?timeout=30")
        proxy.delay(0.02)
        proxy.refuse() if turn % 2 else proxy.reset()
        await asyncio.sleep(random.random() * 0.4)
        write = asyncio.ensure_future(engine.rows.write("s", [(b"k", b"", 1, b"", 0)]))
        await asyncio.sleep(0)
        write.cancel()
        await engine.close()
        del engine, write
        gc.collect()
        await asyncio.sleep(0.3)

async def main():
    for _ in range(3):
        await asyncio.gather(*map(live, range(12)))

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program, str(cassandra.port)], check=True)


@pytest.mark.parametrize(
    ("comment", "cause"), [("rillfold format 2", "format version 2"), ("", "is not Rillfold's")]
)
async def test_a_newer_or_foreign_keyspace_is_refused(cassandra, comment, cause):
    keyspace = fresh_name()
    url = cassandra.url(keyspace)
    await cql(
        url,
        f"CREATE KEYSPACE {keyspace} WITH replication ="
        " {'class': 'SimpleStrategy', 'replication_factor': 1}",
        f"CREATE TABLE {keyspace}.cells (id int PRIMARY KEY) WITH comment = '{comment}'",
    )
    with pytest.raises(Unreadable, match=cause):
        await open_cassandra(url)
    tables = f"SELECT table_name FROM system_schema.tables WHERE keyspace_name = '{keyspace}'"
    assert await cql(url, tables) == [("cells",)]


@pytest.mark.parametrize("dc", [None, "dc1"])
async def test_one_replica_of_three_answers_nothing(cassandra, dc):
    url = cassandra.url("three_replicas", dc)
    await cql(
        url,
        "CREATE KEYSPACE IF NOT EXISTS three_replicas WITH replication ="
        " {'class': 'NetworkTopologyStrategy', 'dc1': 3}",
    )
    cells, entries = [(b"k", name, 1, b"", 0) for name in (b"a", b"b")], [(b"k", b"m", 1.0, False)]
    async with opened(url) as engine:
        for call, *arguments in [
            (engine.rows.write, cells[:1]),
            (engine.rows.write, cells),
            (engine.rows.get, [(b"k", b"a")]),
            (engine.rows.read, [Slice(b"k")]),
            (engine.rows.drop, [b"k"]),
            (engine.rows.scan,),
            (engine.sets.write, entries),
            (engine.sets.lookup, [(b"k", b"m")]),
            (engine.sets.select, [b"k"], Window(1)),
            (engine.sets.merge, [b"k", b"l"], Window(1)),
            (engine.sets.trim, [b"k"], 1.0),
            (engine.guarded.swap, b"k", 0, 1, {}),
        ]:
            with pytest.raises(Unavailable, match="too few nodes"):
                await call("s", *arguments)


async def test_no_keyspace_is_made_until_the_named_nodes_have_joined(cassandra):
    keyspace = fresh_name()
    url = f"cassandra://127.0.0.1,127.0.0.2,127.0.0.3:{cassandra.port}/{keyspace}?timeout=0.5"
    with pytest.raises(Unavailable):
        await open_cassandra(url)
    query = f"SELECT * FROM system_schema.keyspaces WHERE keyspace_name = '{keyspace}'"
    assert await cql(cassandra.url(), query) == []


async def test_an_unknown_region_is_refused(cassandra):
    with pytest.raises(Invalid, match="mars"):
        await open_cassandra(cassandra.url(dc="mars"))


async def test_a_password_and_tls(java, tmp_path):
    stranger = Keystore(tmp_path / "stranger", ["127.0.0.1"])
    with Cassandra(tmp_path, auth=True, tls=True) as node:
        url = node.url()
        async with opened(url) as engine:
            await engine.rows.write("s", [(b"k", b"c", 1, b"v", 0)])
            assert await engine.rows.get("s", [(b"k", b"c")]) == [(1, b"v")]
        for wrong, cause in [
            (url.replace(":cassandra@", ":hunter2@"), "password"),
            (url.replace("cassandra:cassandra@", ""), "user name"),
            (url.replace(str(node.ca_file), str(stranger.ca_file)), "certificate"),
            (url + "&verify=dns", "certificate"),
        ]:
            with pytest.raises(Invalid, match=cause) as caught:
                await open_cassandra(wrong)
            assert "hunter2" not in str(caught.value)
        with pytest.raises(Unavailable, match="TLS"):
            await open_cassandra(url.partition("?")[0])
