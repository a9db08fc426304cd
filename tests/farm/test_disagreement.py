"""Replicas that each missed different writes still give the model's answers."""

import asyncio
import random
import time

import pytest

from rillfold.engines.contract import Slice, Window
from rillfold.engines.farm.page import Page
from tests.support.farm import client, contents, eventually, identical, write_to
from tests.support.model import ModelRows, ModelSets

QUORUMS = [(0, 1), (0, 2), (1, 2), (0, 1, 2)]
KEYS = [b"", b"a", b"a+", b"a\x00", b"b", b"c*", b"\xff"]
MEMBERS = [b"", b"\x00", b"\xff", b"Z", *(b"m%d" % n for n in range(8))]
MEMBERS += [b"prefix" + end for end in (b"", b"\x00", b"\x00\x00", b"\xff", b"prefixa", b"prefixB")]


def some_entries(rng, count):
    return [
        (rng.choice(KEYS), rng.choice(MEMBERS), rng.randrange(-4, 5) / 2, rng.random() < 0.4)
        for _ in range(count)
    ]


def some_cells(rng, count):
    values = [None, None, b"", b"x", b"y" * 100]
    return [
        (rng.choice(KEYS), rng.choice(MEMBERS), 2**62 - rng.randrange(4), rng.choice(values), 0)
        for _ in range(count)
    ]


def some_window(rng, distinct):
    def bound():
        place = rng.randrange(-4, 5) / 2, rng.choice(MEMBERS), rng.choice(KEYS)
        return rng.choice([None, None, place[:2], place[: 2 if distinct else 3]])

    return Window(rng.choice([1, 2, 3, 7, 1000]), bound(), bound(), rng.random() < 0.5)


async def scanned(primitive, prefix=b""):
    items, cursor = await primitive.scan("space", None, prefix)
    found = set(items)
    while cursor is not None:
        items, cursor = await primitive.scan("space", cursor, prefix)
        found.update(items)
    return found


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]
)
async def test_reads_agree_with_the_model_and_one_walk_levels_the_replicas(
    start_farm, connect, seed
):
    rng = random.Random(seed)
    farm = start_farm(rng.choice([(1, 1, 1), (1, 2, 3)]))
    strategy = rng.choice(["Quorum", "Quorum", "SendAllReadAll"])
    engine = await connect(farm.url(), repair_strategy="NoRepairs", read_strategy=strategy)
    sets, rows = ModelSets(), ModelRows()
    for quorum in QUORUMS:
        entries, cells = some_entries(rng, 70), some_cells(rng, rng.choice([4, 60]))
        await write_to(farm, quorum, sets=entries, rows=cells, space="space")
        sets.write(entries)
        rows.write(cells)

    for _ in range(100):
        keys, distinct = rng.sample(KEYS, rng.randint(1, len(KEYS))), rng.random() < 0.4
        window = some_window(rng, distinct)
        merged = await engine.sets.merge("space", keys, window, distinct=distinct)
        assert merged.found == sets.merge(keys, window, distinct), (keys, window, distinct)
        selected = await engine.sets.select("space", keys, window)
        assert selected.found == {key: sets.merge([key], window) for key in keys}, window

        start, stop = rng.choice([b"", *MEMBERS]), rng.choice([None, rng.choice(MEMBERS)])
        shape = start, stop, rng.choice([None, 0, 1, 2, 5]), rng.random() < 0.5
        slices = [Slice(key, *shape) for key in keys]
        read = await engine.rows.read("space", slices, deleted=distinct)
        assert read == [rows.read(part, distinct) for part in slices], shape

    pairs = [(key, member) for key in KEYS for member in MEMBERS]
    assert await engine.sets.lookup("space", pairs) == [sets.marks.get(pair) for pair in pairs]
    assert await engine.rows.get("space", pairs) == [rows.get(*pair) for pair in pairs]
    assert await scanned(engine.sets) == sets.entries()
    assert await scanned(engine.rows, b"c*") == {c for c in rows.all() if c[0] == b"c*"}

    assert not identical(farm)
    walk = await engine.walk()
    assert identical(farm) and walk.repaired_entries and not walk.skipped
    assert await scanned(engine.sets) == sets.entries()
    assert await scanned(engine.rows) == rows.all()
    assert (await engine.walk()).differing_keys == 0


async def test_reads_repair_sets_and_rows_on_every_replica(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url())
    await write_to(
        farm, [0, 1, 2], sets=[(b"k", b"old", 1.0, False)], rows=[(b"k", b"c", 1, b"x", 0)]
    )
    entries = [(b"k", b"old", 2.0, True), (b"k", b"new", 3.0, False)]
    await write_to(farm, [0, 1], sets=entries, rows=[(b"k", b"c", 2, None, 0)])

    async def read_and_compare():
        assert (await engine.sets.merge("roshi", [b"k"], Window(5))).found == [(3, b"new", b"k")]
        assert await engine.rows.read("roshi", [Slice(b"k")]) == [[]]
        return identical(farm)

    await eventually(read_and_compare)


def test_a_member_that_moves_between_the_read_and_the_lookup_stays_on_the_page():
    page = Page(Window(5))
    assert page.sift([[[(1.0, b"m", b"k")], [(2.0, b"m", b"k")]]]) == {(b"k", b"m")}
    page.settle({(b"k", b"m"): (3.0, False)})
    assert page.done and page.hits == [(3.0, b"m", b"k")]


@pytest.mark.slow
async def test_a_walk_levels_keys_too_large_for_one_command(start_farm, connect):
    farm = start_farm()
    engine = await connect(farm.url())
    entries = [(b"long", b"%d" % n, n / 3, n % 7 == 0) for n in range(15_000)]
    cells = [(b"wide", b"%d" % n, 1, b"%d" % n * 4000, 0) for n in range(400)]
    await write_to(farm, [0, 1, 2], sets=entries, rows=cells, space="space")
    assert (await engine.walk()).differing_keys == 0

    await write_to(farm, [0], sets=[(b"long", b"50", 1e6, True)], space="space")
    await write_to(farm, [1], rows=[(b"wide", b"7", 2, b"new", 0)], space="space")
    await write_to(farm, [0], rows=[(b"grown", b"a", 1, b"x", 0)], space="space")
    await write_to(farm, [2], rows=[(b"grown", *cell[1:]) for cell in cells], space="space")
    walk = await engine.walk()
    assert identical(farm) and (walk.differing_keys, walk.skipped) == (3, {})
    assert len((await engine.rows.read("space", [Slice(b"grown")]))[0]) == 401


@pytest.mark.parametrize("seed", range(3))
async def test_one_walk_levels_capped_sets(start_farm, connect, seed):
    rng = random.Random(seed)
    farm = start_farm()
    engine = await connect(farm.url(), max_size=3)
    for replicas in ([0], [1], [2], *QUORUMS):
        await write_to(farm, replicas, sets=some_entries(rng, 30), max_size=3)
    await engine.walk()
    assert identical(farm)
    assert max(map(len, contents(farm.replicas[0]).values())) == 3


async def test_only_roshis_space_is_capped(start_farm, connect):
    engine = await connect(start_farm([1]).url(), max_size=2)
    for space, kept in (("roshi", 2), ("feed", 5)):
        await engine.sets.write(space, [(b"k", b"%d" % n, float(n), False) for n in range(5)])
        assert len((await engine.sets.merge(space, [b"k"], Window(9))).found) == kept


@pytest.mark.slow
async def test_expired_cells_are_freed(start_farm, connect):
    farm = start_farm([1])
    engine = await connect(farm.url())
    soon = int(time.time()) + 2
    cells = [
        (b"all", b"a", 1, b"x", soon),
        (b"all", b"b", 1, b"x", soon),
        (b"one", b"a", 1, b"", soon),
    ]
    await engine.rows.write("s", [*cells, (b"mixed", b"a", 1, b"x", soon)])
    await engine.rows.write("s", [(b"mixed", b"b", 1, b"stays", 0)])
    await asyncio.sleep(soon - time.time() + 0.05)
    assert await engine.rows.read("s", [Slice(b"mixed")]) == [[(b"b", 1, b"stays")]]
    with client(farm.replicas[0][0]) as redis:
        await eventually(lambda: redis.type("rillfold:s:mixedR") == b"string")
        assert redis.ttl("rillfold:s:mixedR") == -1
    assert list(contents(farm.replicas[0])) == [b"rillfold:s:mixedR"]


@pytest.mark.parametrize("scores", [1, 10**9], ids=["all tied", "all different"])
async def test_a_fan_in_reads_little_more_than_it_returns(start_farm, connect, scores):
    farm = start_farm([1])
    engine = await connect(farm.url())
    rng = random.Random(0)
    keys = [b"%d" % n for n in range(2500)]
    entries = [(k, rng.randbytes(6), float(rng.randrange(scores)), False) for k in keys * 3]
    await engine.sets.write("s", entries)
    expected = sorted(((score, member, key) for key, member, score, _ in entries), reverse=True)
    with client(farm.replicas[0][0]) as redis:
        redis.config_resetstat()
        assert (await engine.sets.merge("s", keys, Window(50))).found == expected[:50]
        calls = {name: stats["calls"] for name, stats in redis.info("commandstats").items()}
    assert calls["cmdstat_zrevrange"] + calls["cmdstat_zrevrangebyscore"] < 1.1 * len(keys)
    assert engine.meter.counts["select.retrieved"] == 3 * 50  # from three slices of keys
