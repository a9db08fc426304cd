"""Who may vote, and how an instance that is stale, empty or new gets to."""

import asyncio
import time

import pytest

from rillfold.engines.contract import Slice, Window
from rillfold.errors import Unavailable
from tests.support.farm import client, contents, eventually, healthy, identical, write_to

PAGE = [(1.0, b"m", b"k")]
ENTRY = (b"k", b"m", 1.0, False)


async def page(engine):
    merged = (await engine.sets.merge("roshi", [b"k"], Window(5))).found
    assert (await engine.sets.select("roshi", [b"k"], Window(5))).found == {b"k": merged}
    return merged


def save(server):
    with client(server) as redis:
        redis.save()


def restart(server):
    server.kill()
    server.start()


def wipe(server):
    with client(server) as redis:
        redis.flushall()


@pytest.mark.parametrize("lose", [restart, wipe])
async def test_an_instance_that_lost_a_write_does_not_outvote_it(start_farm, connect, lose):
    farm = start_farm()
    engine = await connect(farm.url(), heal=False, repair_strategy="NoRepairs")
    save(farm.replicas[0][0])
    await write_to(farm, [0, 1], sets=[ENTRY], rows=[(b"k", b"c", 1, b"v", 0)])
    lose(farm.replicas[0][0])
    newcomer = await connect(farm.url(), heal=False, repair_strategy="NoRepairs")
    for reader in [engine, newcomer] * 3:
        assert await page(reader) == PAGE
        assert await reader.rows.read("roshi", [Slice(b"k")]) == [[(b"c", 1, b"v")]]
    farm.replicas[1][0].kill()
    with pytest.raises(Unavailable, match="still being refilled"):
        await page(newcomer)


async def test_two_wiped_replicas_do_not_make_a_new_farm(start_farm, connect):
    farm = start_farm()
    await write_to(farm, [0, 1, 2], sets=[ENTRY])
    wipe(farm.replicas[0][0])
    wipe(farm.replicas[1][0])
    engine = await connect(farm.url(), heal=False, repair_strategy="NoRepairs")
    assert [each.voting for each in engine.status()] == [False, False, True]
    for _ in range(3):
        assert await page(engine) == PAGE


@pytest.mark.parametrize("strategy", ["Quorum", "SendAllReadAll"])
async def test_two_restarted_replicas_are_heard_beside_the_one_that_votes(
    start_farm, connect, strategy
):
    farm = start_farm()
    engine = await connect(
        farm.url(), heal=False, read_strategy=strategy, repair_strategy="NoRepairs"
    )
    await write_to(farm, [0, 1, 2], sets=[(b"k", b"gone", 2.0, False)])
    await write_to(farm, [0, 1], sets=[ENTRY, (b"k", b"gone", 3.0, True)])
    for [server] in farm.replicas[:2]:
        save(server)
        restart(server)
    await eventually(lambda: [each.needs_walk for each in engine.status()] == [True, True, False])
    await eventually(lambda: not any(each.problem for each in engine.status()))
    for _ in range(3):
        assert await page(engine) == PAGE


async def test_a_walk_of_the_survivors_lets_every_client_read_again(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url())
    await write_to(farm, [0, 1, 2], sets=[ENTRY])
    farm.replicas[2][0].kill()
    restart(farm.replicas[0][0])
    with pytest.raises(Unavailable, match="still being refilled"):
        await page(engine)
    await (await connect(farm.url(0, 1), heal=False, write_timeout_s=0.1)).walk()
    assert await page(engine) == PAGE


async def test_a_replica_that_was_away_when_the_farm_looked_new_starts_a_walk(start_farm, connect):
    farm = start_farm(proxied=True)
    await write_to(farm, [0, 1, 2], sets=[ENTRY])
    wipe(farm.replicas[0][0])
    wipe(farm.replicas[1][0])
    farm.proxies[2][0].refuse()
    await connect(farm.url())
    farm.proxies[2][0].heal()
    await eventually(lambda: identical(farm))
    assert contents(farm.replicas[0]) == {b"k+": [(b"m", 1.0)]}


@pytest.mark.slow
async def test_walks_that_cannot_earn_a_mark_grow_rarer(start_farm, connect, caplog):
    farm = start_farm()
    await connect(farm.url(), write_timeout_s=0.01)
    await write_to(farm, [0, 1], sets=[ENTRY])
    with client(farm.replicas[2][0]) as redis:
        redis.config_set("maxmemory", 1)
    wipe(farm.replicas[0][0])
    await eventually(lambda: caplog.text.count("Walked") >= 4)
    ends = [record.created for record in caplog.records if "Walked" in record.getMessage()]
    assert ends[3] - ends[2] >= 1.4


async def test_an_inherited_farm_votes_at_once_even_with_a_replica_down(start_farm, connect):
    farm = start_farm()
    for server in farm:
        with client(server) as redis:
            redis.zadd("k+", {"m": 1})
    farm.replicas[0][0].kill()
    engine = await connect(farm.url())
    assert [each.voting for each in engine.status()] == [False, True, True]
    assert await page(engine) == PAGE


@pytest.mark.slow
async def test_a_farm_that_restarts_as_a_whole_keeps_answering_and_heals(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url(), write_timeout_s=1)
    await write_to(farm, [2], sets=[ENTRY])
    for server in farm:
        save(server)
        restart(server)
    assert await page(engine) == PAGE
    await eventually(lambda: healthy(engine) and identical(farm))


@pytest.mark.slow
@pytest.mark.parametrize("lose", [restart, wipe])
async def test_a_returning_instance_is_refilled_with_no_help(start_farm, connect, lose):
    farm = start_farm((2, 2, 2))
    engines = [await connect(farm.url(), write_timeout_s=1) for _ in range(2)]
    entries = [(b"%d" % n, b"m", 1.0, n % 2 == 0) for n in range(300)]
    await write_to(farm, [0, 1, 2], sets=entries, rows=[(b"r", b"", 1, None, 0)], space="feed")
    before = contents(farm.replicas[0])
    began = time.monotonic()
    lose(farm.replicas[0][1])
    await eventually(lambda: not healthy(engines[0]))
    await eventually(lambda: all(map(healthy, engines)))
    assert time.monotonic() - began >= 1, "it must sit out one write timeout"
    assert contents(farm.replicas[0]) == before
    assert sum(engine.meter.counts["walk.keys"] for engine in engines) >= 301


@pytest.mark.slow
async def test_a_new_replica_with_another_shard_count_is_filled(start_farm, connect):
    farm = start_farm((2, 2, 3))
    entries = [(b"%d" % n, b"m", 1.0, n % 2 == 0) for n in range(300)]
    await write_to(
        farm, [0, 1], sets=entries, rows=[(b"%d" % n, b"", 1, b"v", 0) for n in range(50)]
    )
    engine = await connect(farm.url(), heal=False, write_timeout_s=0.5)
    assert not healthy(engine)
    progress = []
    walk = await engine.walk(lambda walk: progress.append(walk.keys))
    assert healthy(engine) and identical(farm)
    assert (walk.keys, walk.repaired_entries, walk.instances_done) == (350, 350, 7)
    assert len(set(progress)) > 2
    alone = await connect(farm.url(2))
    assert len((await alone.sets.merge("roshi", [e[0] for e in entries], Window(999))).found) == 150


async def test_a_replica_whose_shards_were_reordered_loses_its_vote(start_farm, connect):
    farm = start_farm((2, 1, 1))
    await write_to(farm, [0, 1, 2], sets=[ENTRY])
    farm.replicas[0].reverse()
    engine = await connect(farm.url(), heal=False)
    assert [each.voting for each in engine.status()] == [False, False, True, True]


async def test_no_mark_is_given_without_a_copy_from_every_replica(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url(), heal=False, write_timeout_s=0.1)
    wipe(farm.replicas[0][0])
    farm.replicas[1][0].kill()
    assert list((await engine.walk()).skipped) == [farm.replicas[1][0].address]
    assert not engine.status()[0].voting


async def test_no_mark_is_given_to_an_instance_wiped_during_the_walk(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url(), heal=False, write_timeout_s=0.1)
    wipe(farm.replicas[0][0])
    await engine.walk(lambda walk: wipe(farm.replicas[0][0]))
    assert not engine.status()[0].voting
    await engine.walk()
    assert engine.status()[0].voting


@pytest.mark.slow
async def test_a_walk_keeps_to_its_rate(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url(), walk_keys_per_s=100, walk_batch=10)
    await write_to(farm, [0, 1, 2], sets=[(b"%d" % n, b"m", 1.0, False) for n in range(200)])
    began = time.monotonic()
    await asyncio.wait_for(engine.walk(), 60)
    assert time.monotonic() - began >= 0.95  # The first second's worth is there from the start.
