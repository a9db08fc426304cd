"""Instances that are dead, hung, slow or full."""

import asyncio

import pytest

from rillfold.engines.contract import Slice, Window
from rillfold.engines.farm import link, open_farm
from rillfold.engines.farm.settings import HASHES, READ_STRATEGIES
from rillfold.errors import Unavailable, Unreadable
from tests.support.farm import client, eventually, healthy, identical, write_to

ENTRY = (b"k", b"m", 1.0, False)
PAGE = [(1.0, b"m", b"k")]
PATIENT = {"read_timeout_s": 600, "write_timeout_s": 600, "connect_timeout_s": 600}
"""With these, a call that waited for a hung instance would outlast the test."""


async def page(engine):
    return (await engine.sets.merge("s", [b"k"], Window(5))).found


@pytest.mark.parametrize("strategy", READ_STRATEGIES)
async def test_nobody_waits_for_a_hung_replica(start_farm, connect, strategy):
    farm = start_farm()
    engine = await connect(farm.url(), read_strategy=strategy, **PATIENT)
    farm.replicas[1][0].freeze()
    async with asyncio.timeout(60):
        await engine.sets.write("s", [ENTRY])
        for _ in range(6):
            assert await page(engine) == PAGE
            assert await engine.rows.read("s", [Slice(b"k")]) == [[]]


async def test_a_slow_replica_is_hedged_and_then_avoided(start_farm, connect):
    farm = start_farm(proxied=True)
    engine = await connect(farm.url(), **PATIENT)
    farm.proxies[0][0].mute()
    await engine.sets.write("s", [ENTRY])
    for _ in range(30):
        assert await page(engine) == PAGE
    assert engine.meter.counts["select.send_to"] < 30 * 2.5


@pytest.mark.parametrize(
    ("strategy", "asked"),
    [("Quorum", 2), ("SendAllReadAll", 3), ("SendOneReadOne", 1), ("SendAllReadFirstLinger", 3)],
)
async def test_each_strategy_asks_its_share_and_survives_what_it_should(
    start_farm, connect, strategy, asked
):
    farm = start_farm()
    engine = await connect(farm.url(), read_strategy=strategy, hedge_s=60)
    await write_to(farm, [0, 1, 2], sets=[ENTRY], space="s")
    assert await page(engine) == PAGE
    assert engine.meter.counts["select.send_to"] == asked
    farm.replicas[0][0].kill()
    farm.replicas[1][0].kill()
    if strategy == "Quorum":
        with pytest.raises(Unavailable, match=f"no quorum.*{farm.replicas[0][0].address}"):
            await page(engine)
    else:
        assert await page(engine) == PAGE
    with pytest.raises(Unavailable):
        await engine.sets.write("s", [ENTRY])


async def test_lingering_repairs_from_the_late_answers(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url(), read_strategy="SendAllReadFirstLinger")
    await write_to(farm, [0], sets=[ENTRY, (b"j", b"m", 1.0, False)], space="s")
    await page(engine)
    await engine.sets.select("s", [b"j"], Window(5))
    await eventually(lambda: identical(farm))


async def test_the_keys_of_a_lost_shard_are_named_and_the_rest_are_read(start_farm, connect):
    farm = start_farm((2, 2, 2))
    engine = await connect(farm.url())
    keys = [b"%d" % n for n in range(20)]
    await engine.sets.write("s", [(key, b"m", 1.0, False) for key in keys])
    farm.replicas[0][1].kill()
    farm.replicas[2][1].kill()
    lost = [key for key in keys if HASHES["murmur3"](key) % 2]
    kept = sorted(set(keys) - set(lost), reverse=True)

    found, missing = await engine.sets.merge("s", keys, Window(99))
    assert ([key for _, _, key in found], list(missing)) == (kept, lost)
    found, missing = await engine.sets.select("s", keys, Window(99))
    assert (set(found), list(missing)) == (set(kept), lost)
    for read in (
        engine.sets.merge("s", lost, Window(1)),
        engine.sets.select("s", lost, Window(1)),
        engine.sets.lookup("s", [(key, b"m") for key in keys]),
        engine.rows.read("s", [Slice(key) for key in keys]),
    ):
        with pytest.raises(Unavailable):
            await read


@pytest.mark.slow
async def test_the_queue_to_a_hung_instance_is_bounded(start_farm, connect, monkeypatch):
    monkeypatch.setattr(link, "QUEUE_BYTES", 1_000_000)
    farm = start_farm()
    engine = await connect(farm.url(), **PATIENT)
    farm.replicas[2][0].freeze()
    for n in range(100):
        await engine.rows.write("s", [(b"%d" % n, b"", 1, bytes(100_000), 0)])
    assert engine.status()[2].needs_walk
    farm.replicas[2][0].thaw()
    await eventually(lambda: healthy(engine) and identical(farm))
    assert engine.meter.counts["repair.write_success"] >= 89


@pytest.mark.slow
async def test_a_silent_instance_is_skipped_and_probed(start_farm, connect):
    farm = start_farm(proxied=True)
    engine = await connect(farm.url(), read_timeout_s=1, connect_timeout_s=1)
    farm.proxies[2][0].cut()
    await eventually(lambda: engine.status()[2].problem)
    await engine.sets.write("s", [ENTRY])
    farm.proxies[2][0].heal()
    await eventually(lambda: healthy(engine) and identical(farm))


async def test_a_call_waits_for_connections_that_are_slow_to_set_up(start_farm, connect):
    farm = start_farm(proxied=True)
    engine = await connect(farm.url(), **PATIENT)
    for [proxy] in farm.proxies:
        proxy.delay(0.1)
        proxy.reset()
    await engine.sets.write("s", [ENTRY])
    assert await page(engine) == PAGE


async def test_a_call_does_not_wait_to_reconnect_to_a_hung_instance(start_farm, connect):
    farm = start_farm([1])
    engine = await connect(farm.url(), read_timeout_s=0.4, connect_timeout_s=600)
    farm.replicas[0][0].freeze()
    async with asyncio.timeout(60):
        with pytest.raises(Unavailable, match="no answer within"):
            await page(engine)


async def test_a_server_of_another_protocol_is_named():
    def answer(reader, writer):
        reading = asyncio.ensure_future(reader.read(4096))
        reading.add_done_callback(lambda _: (writer.write(b"HTTP/1.1 400\r\n"), writer.close()))

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        with pytest.raises(Unavailable, match="does not speak Redis's protocol"):
            await open_farm(f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}")


async def test_a_shard_lost_in_the_middle_of_a_page_repeats_nothing(start_farm, connect):
    farm = start_farm([2])
    engine = await connect(farm.url())
    kept, lost = sorted([b"a", b"b"], key=lambda key: HASHES["murmur3"](key) % 2)
    entries = [((kept, lost)[n % 2], b"%d" % n, float(n), False) for n in range(4000)]
    await engine.sets.write("s", entries)
    read = engine.sets._read

    async def read_and_lose_the_shard(*arguments):
        answers = await read(*arguments)
        farm.replicas[0][1].kill()
        return answers

    engine.sets._read = read_and_lose_the_shard
    hits, missing = await engine.sets.merge("s", [kept, lost], Window(1900))
    assert ([score for score, _, _ in hits], missing) == (list(range(3998, 198, -2)), [lost])


async def test_a_late_acknowledgement_does_not_count(start_farm, connect):
    farm = start_farm([1], proxied=True)
    engine = await connect(farm.url(), write_timeout_s=0.02)
    farm.proxies[0][0].delay(0.05)
    with pytest.raises(Unavailable, match=r"after more than 0\.02 s"):
        await engine.sets.write("s", [ENTRY])


async def test_flushed_scripts_are_loaded_again(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url())
    for server in farm:
        with client(server) as redis:
            redis.script_flush()
    await engine.sets.write("s", [ENTRY])
    assert await page(engine) == PAGE


async def test_a_full_redis_refuses_writes_whole_and_still_reads_and_frees(start_farm, connect):
    farm = start_farm([1])
    engine = await connect(farm.url())
    await engine.sets.write("s", [ENTRY])
    with client(farm.replicas[0][0]) as redis:
        redis.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="OOM"):
        await engine.sets.write("s", [(b"k", b"m", 2.0, True)])
    assert await page(engine) == PAGE
    await engine.sets.trim("s", [b"k"], 5)
    await engine.rows.drop("s", [b"k"])
    assert await page(engine) == []


async def test_a_scan_goes_on_when_its_replica_dies(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url())
    entries = {(b"%d" % n, b"m", 1.0, False) for n in range(1500)}
    await write_to(farm, [0, 1, 2], sets=list(entries), space="s")
    items, cursor = await engine.sets.scan("s")
    found = set(items)
    farm.replicas[0][0].kill()
    while cursor is not None:
        items, cursor = await engine.sets.scan("s", cursor)
        found.update(items)
    assert found == entries


async def test_opening_names_what_is_wrong(start_farm):
    farm = start_farm([1])
    with client(farm.replicas[0][0]) as redis:
        redis.hset("rillfold:instance", "format", 2)
    with pytest.raises(Unreadable, match="newer release"):
        await open_farm(farm.url())
    farm.replicas[0][0].kill()
    with pytest.raises(Unavailable, match=farm.replicas[0][0].address):
        await open_farm(farm.url())


async def test_closing_finishes_writes_and_leaves_no_task(start_farm, connect):
    farm = start_farm()
    engine = await open_farm(farm.url())
    entries = [(b"k", b"%d" % n, 1.0, False) for n in range(6000)]
    writing = asyncio.create_task(engine.sets.write("s", entries))
    await asyncio.sleep(0)
    await engine.close()
    await writing
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert identical(farm)
    with pytest.raises(Unavailable, match="closed"):
        await page(engine)
