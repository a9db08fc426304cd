"""Raw data between engines, and what a target refuses."""

import itertools
import time

import pytest

import rillfold
from rillfold.engines.contract import STAMP_MAX, Guarded
from rillfold.streams import revision
from rillfold.streams.catalog import Catalog
from tests.support.cassandra import fresh_name
from tests.support.farm import write_to
from tests.support.stores import before_each_call, stored

ENTRIES = [(b"", b"", -1.5, False), (b"k\xff", b"m", 1e300, True), (b"k", b"m\0", 0.0, False)]
GUARDED = Guarded(7, {b"": b"", b"name": b"ann"})


@pytest.fixture(params=["sqlite", "farm", pytest.param("cassandra", marks=pytest.mark.slow)])
async def other(request):
    """An empty store of each kind."""
    if request.param == "cassandra":
        location = request.getfixturevalue("cassandra").url(fresh_name())
    else:
        location = (
            request.getfixturevalue("start_farm")().url() if request.param == "farm" else None
        )
    async with rillfold.open_async(location or ":memory:", background=False) as db:
        yield db


def engine_of(db):
    return db.backend.store.engine


async def test_any_space_goes_there_and_back(request, source, other, target, path):
    soon = int(time.time()) + 3600
    cells = [
        (b"", b"", -STAMP_MAX, b"", 0),
        (b"k", b"deleted", 5, None, 0),
        (b"k", b"expiring", 6, b"value", soon),
        (b"k", b"cleared", STAMP_MAX, None, soon),
        *((b"wide", b"%d" % n, n, b"x", 0) for n in range(2100)),
    ]
    guarded = "farm" not in request.node.name
    engine = engine_of(source)
    await engine.rows.write("unheard", cells)
    await engine.sets.write("roshi", ENTRIES)
    await engine.sets.write("novel", ENTRIES)
    if guarded:
        await engine.guarded.swap("claims", b"k", 0, *GUARDED)

    await source.backup(path)
    await other.restore(path)
    await other.restore(path)
    # A restore leaves its own mark in "search", for indexes to catch up.
    expected = ({"roshi", "novel"}, {"unheard", "search"}, {"claims"} if guarded else set())
    assert await engine_of(other).spaces() == expected
    await other.backup(path)
    await target.restore(path)

    engine = engine_of(target)
    assert await engine.spaces() == expected
    assert sorted(await stored(engine.rows, "unheard")) == sorted(cells)
    for space in ("roshi", "novel"):
        assert sorted(await stored(engine.sets, space)) == sorted(ENTRIES)
    assert await engine.guarded.get("claims", [b"k"]) == [GUARDED if guarded else (0, {})]


async def refused(source, db, path, kind, message):
    await source.feeds.add("user:bo", "post:1", data="early in the file")
    await source.backup(path)
    before = await engine_of(db).spaces()
    with pytest.raises(kind, match=message):
        await db.restore(path)
    assert await engine_of(db).spaces() == before


async def test_what_a_farm_cannot_hold(start_farm, source, path):
    async with rillfold.open_async(start_farm().url() + "?max_size=3") as farm:
        await source.streams.define("s", {})
        await refused(source, farm, path, rillfold.Unsupported, "streams need a log")
        crowd = [(b"busy", b"%d" % n, float(n), False) for n in range(4)]
        await engine_of(source).sets.write("roshi", crowd)
        await refused(source, farm, path, rillfold.TooLarge, "more than the 3 members")
        await engine_of(source).sets.trim("roshi", [b"busy"], 1)
        await engine_of(source).guarded.swap("claims", b"k", 0, *GUARDED)
        await refused(source, farm, path, rillfold.Unsupported, "guarded rows.*compare and set")


async def test_a_farm_with_a_replica_down(start_farm, target, path):
    farm = start_farm()
    await write_to(farm, [0, 1, 2], sets=ENTRIES)
    await write_to(farm, [0, 1], sets=ENTRIES, space="missed")
    for server in farm.replicas[0]:
        server.kill()
    async with rillfold.open_async(farm.url()) as db:
        await db.backup(path)
    await target.restore(path)
    assert sorted(await stored(engine_of(target).sets, "missed")) == sorted(ENTRIES)


async def test_a_store_with_streams_is_not_backed_up_without_its_log(start_farm, path):
    async with rillfold.open_async(start_farm().url()) as db:
        await Catalog(engine_of(db)).put(revision.blank("s", None, 1))
        with pytest.raises(rillfold.Unsupported, match="a backup needs their log"):
            await db.backup(path)
    assert not path.exists()


async def test_a_short_outage_is_waited_out(source, path, monkeypatch):
    await source.feeds.add("user:bo", "post:1", data="kept")
    turns = itertools.count()

    async def fail_now_and_then(*_):
        if next(turns) % 4 == 1:
            raise rillfold.Unavailable("Not now.")

    async with rillfold.open_async(":memory:") as target:
        with monkeypatch.context() as patch:
            for db in (source, target):
                before_each_call(patch, engine_of(db), fail_now_and_then)
            await source.backup(path)
            await target.restore(path)
        assert [item.data for item in (await target.feeds.read("user:bo")).items] == ["kept"]


async def test_a_set_at_a_farms_cap_arrives_whole(start_farm, source, path):
    entries = [(b"full", b"%d" % n, 9.0 - n, n < 3) for n in range(6)]
    await engine_of(source).sets.write("roshi", entries)
    await source.backup(path)
    async with rillfold.open_async(start_farm().url() + "?max_size=3") as farm:
        await farm.restore(path)
        assert set(await stored(engine_of(farm).sets, "roshi")) == set(entries)


async def test_a_guarded_row_of_the_targets_own_is_refused(source, target, path):
    await engine_of(source).guarded.swap("claims", b"k", 0, *GUARDED)
    await engine_of(target).guarded.swap("claims", b"k", 0, 7, {b"name": b"bo"})
    await refused(source, target, path, rillfold.Conflict, "guarded row of its own")


@pytest.mark.slow
async def test_cassandra_takes_what_it_says_and_refuses_more(cassandra, source, path):
    async with rillfold.open_async(cassandra.url(fresh_name())) as db:
        value_bytes, row_bytes, _ = engine_of(db).capacity
        engine = engine_of(source)
        await engine.guarded.swap("claims", b"k", 0, 1, {b"": bytes(row_bytes)})
        await refused(source, db, path, rillfold.TooLarge, "a guarded row of")
        await engine.guarded.swap("claims", b"k", 1, 2, {b"": bytes(row_bytes - 8)})
        await engine.rows.write("big", [(b"k", b"", 1, bytes(value_bytes + 1), 0)])
        await refused(source, db, path, rillfold.TooLarge, "a value of")
        await engine.rows.write("big", [(b"k", b"", 2, bytes(value_bytes), 0)])
        await source.backup(path)
        await db.restore(path)
        assert await engine_of(db).rows.get("big", [(b"k", b"")]) == [(2, bytes(value_bytes))]
