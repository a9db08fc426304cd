"""What a watcher is told, however the news travels."""

import asyncio
import uuid
from contextlib import AsyncExitStack
from functools import partial

import pytest

import rillfold
from rillfold import Unavailable, limits, times
from rillfold.feeds.live import hub, mailbox
from rillfold.feeds.live.notices import Notice
from tests.support.cluster import members, until

WAYS = ["same process", "cluster", "mailbox", "mailbox on a farm"]
SLOW_WAYS = ["http", "mailbox on cassandra"]


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(mailbox, "TRUSTED_S", 0.005)
    for name in ("POLL_S", "LAYERS_POLL_S", "RELOAD_PAUSE_S"):
        monkeypatch.setattr(hub, name, 0.005)


@pytest.fixture(params=[*WAYS, *(pytest.param(way, marks=pytest.mark.slow) for way in SLOW_WAYS)])
async def pair(request, tmp_path):
    """A database to write through, and one to watch through."""
    way, location = request.param, tmp_path
    if shared := {"farm": "shared_farm", "cassandra": "cassandra"}.get(way.split()[-1]):
        location = request.getfixturevalue(shared).url()
    elif way == "http":
        location = request.getfixturevalue("server").url
    async with AsyncExitStack() as stack:
        nodes = await stack.enter_async_context(members(2)) if way == "cluster" else ()
        both = [
            await stack.enter_async_context(rillfold.open_async(location, background=False))
            for _ in range(1 if way == "same process" else 2)
        ]
        for db, node in zip(both, nodes, strict=False):
            db.backend.store.cluster = node
        yield both[0], both[-1]


only = lambda *ways: pytest.mark.parametrize("pair", ways, indirect=True)  # noqa: E731


async def told(watch, count):
    """The next updates, in short."""
    updates = [await watch.next(30) for _ in range(count)]
    return [f"{update.kind} {update.reason or update.item.id}" for update in updates]


def pausable(reader):
    """A lock that keeps a mailbox from being polled."""
    paused, collect = asyncio.Lock(), reader.collect

    async def when_allowed(deliver):
        async with paused:
            return await collect(deliver)

    reader.collect = when_allowed
    return paused


async def test_a_watcher_hears_what_readers_see_and_nothing_else(pair):
    feeds, watching = pair[0].feeds, pair[1].feeds
    home, bo, cy = (f"{uuid.uuid4().hex}:{name}" for name in ("home", "bo", "cy é\n"))
    await feeds.follow(home, bo)
    async with watching.watch(home) as watch:
        await feeds.add(bo, "a", {"text": "two\n\nlines"}, time=10)
        assert (await watch.next(30)).item == (await feeds.read(home)).items[0]

        await feeds.add(bo, "a", {"text": "two\n\nlines"}, time=10)  # A retry.
        await feeds.add(bo, "a", time=9)
        await feeds.remove(bo, "a", time=9)
        await feeds.add(cy, "not followed")
        await feeds.follow(bo, cy)  # Follows go one level deep.
        await feeds.add(home, "own")
        await feeds.remove(bo, "a", time=12)
        await feeds.remove(bo, "a", time=11)
        await feeds.add(bo, "a", time=12)
        await feeds.edit(home, "own", "new")
        assert await told(watch, 2) == ["add own", "remove a"]
        edit = await watch.next(30)
        assert (edit.kind, edit.item.data) == ("edit", "new")

        await feeds.follow(home, cy)
        assert await told(watch, 1) == ["reload follows"]
        await feeds.unfollow(home, bo)
        assert await told(watch, 1) == ["reload follows"]
        await feeds.add(bo, "unfollowed")
        await feeds.add(cy, "followed")
        assert await told(watch, 1) == ["add followed"]


@only("same process", "mailbox")
async def test_a_stale_write_is_no_news_to_a_watcher_that_never_saw_the_winner(pair):
    feeds = pair[0].feeds
    await feeds.add("f", "live", time=10)
    await feeds.remove("f", "dead", time=10)
    async with pair[1].feeds.watch("f") as watch:
        await feeds.add_many([("f", "live", 9), ("f", "dead", 10)])
        await feeds.remove_many([("f", "live", 9), ("f", "dead", 9)])
        await feeds.add("f", "last")
        assert await told(watch, 1) == ["add last"]


@only("same process", "mailbox")
@pytest.mark.slow
async def test_stream_items_come_one_by_one_and_a_rebuild_as_one_reload(pair):
    db, watching = pair
    rule = {"feed": "user:{user}", "id": "{n}"}
    await db.streams.define("posts", {"feeds": [rule]})
    await db.streams.wait("posts")
    async with watching.feeds.watch("user:bo") as watch, watching.feeds.watch("other") as other:
        await db.streams.send("posts", [{"user": "bo", "n": n} for n in range(3)], wait=True)
        assert await told(watch, 3) == ["add 0", "add 1", "add 2"]
        await db.feeds.remove("user:bo", "1")
        assert await told(watch, 1) == ["remove 1"]
        await db.streams.define("posts", {"feeds": [{**rule, "id": "post:{n}"}]})
        await db.streams.wait("posts")
        assert await told(watch, 1) == ["reload rebuilt"]
        await db.streams.send("posts", [{"user": "bo", "n": 3}])  # The watcher has to fold it.
        await db.feeds.add("other", "x")
        assert await told(watch, 1) + await told(other, 1) == ["add post:3", "add x"]


@only("mailbox")
async def test_a_folder_that_is_overtaken_in_a_rebuild_announces_none_of_it(pair, monkeypatch):
    slow, quick = pair
    await quick.streams.define("posts", {"feeds": [{"feed": "f", "id": "{n}"}]})
    await quick.streams.send("posts", [{"n": 1}], wait=True)
    await quick.streams.define("posts", {"feeds": [{"feed": "f", "id": "post:{n}"}]})
    feeds, reached, allowed = slow.backend.store.feeds, asyncio.Event(), asyncio.Event()
    add = feeds.add

    async def held(*arguments, **options):
        reached.set()
        await allowed.wait()
        await add(*arguments, **options)

    monkeypatch.setattr(feeds, "add", held)
    folding = asyncio.create_task(slow.streams.wait("posts"))
    await reached.wait()
    await quick.streams.wait("posts")
    async with quick.feeds.watch("f") as watch:
        allowed.set()
        await folding
        await slow.feeds.add("f", "last")
        assert await told(watch, 1) == ["add last"]


async def test_a_second_add_at_one_time_is_news_if_its_data_wins(adb):
    async with adb.feeds.watch("f") as watch:
        for data in "b", "a", "c":
            await adb.feeds.add("f", "x", data, time=1)
        assert [(await watch.next(30)).item.data for _ in range(2)] == ["b", "c"]


async def test_an_edit_is_news_though_its_servers_clock_is_behind(adb, monkeypatch):
    await adb.feeds.add("f", "x")
    async with adb.feeds.watch("f") as watch:
        await adb.feeds.edit("f", "x", "first", time=10)
        clock, behind_us = times.now_us.__self__, times.now_us() - 60 * 10**6
        monkeypatch.setattr(clock, "_wall_us", lambda: behind_us)
        monkeypatch.setattr(clock, "_last_us", 0)
        await adb.feeds.edit("f", "x", "second", time=11)
        assert (await adb.feeds.read("f")).items[0].data == "second"
        await adb.feeds.add("f", "last", "end")
        assert [(await watch.next(30)).item.data for _ in range(2)] == ["first", "second"]


@only("mailbox")
async def test_a_follow_that_is_undone_before_word_of_it_comes_still_means_a_reload(pair):
    """A read in between has shown a feed without its source's items."""
    feeds, paused = pair[0].feeds, pausable(pair[1].backend.store.feeds.hub._mailbox)
    await feeds.follow("home", "source")
    async with pair[1].feeds.watch("home") as watch:
        async with paused:
            await feeds.unfollow("home", "source")
            await feeds.follow("home", "source")
        assert (await watch.next(30)).reason == "follows"


async def test_a_reader_with_short_timeouts_still_gets_connected(adb, monkeypatch):
    attempt = adb.backend._attempt

    async def distant(*arguments):
        await asyncio.sleep(0.02)
        return await attempt(*arguments)

    async with adb.feeds.watch("f") as watch, asyncio.timeout(30):
        monkeypatch.setattr(adb.backend, "_attempt", distant)
        (await watch._open()).close()
        while not (update := await watch.next(0.001)):
            pass
        assert update.reason == "reconnected"


async def test_a_burst_becomes_a_reload(adb):
    async with adb.feeds.watch("f") as watch:
        await adb.feeds.add_many(("f", str(n)) for n in range(limits.WATCH_BURST + 1))
        assert await told(watch, 1) == ["reload burst"]


async def test_notices_that_cross_do_not_bring_an_item_back(adb):
    async with adb.feeds.watch("f") as watch:
        await adb.feeds.remove("f", "a", time=2)
        assert await told(watch, 1) == ["remove a"]
        adb.backend.store.feeds.hub._deliver([Notice("add", b"f", b"a", (10**6, False, 0), b"{}")])
        await adb.feeds.add("f", "b")
        assert await told(watch, 1) == ["add b"]


async def test_a_write_that_landed_but_failed_makes_watchers_reload(adb, monkeypatch):
    sets = adb.backend.store.engine.sets
    write = sets.write

    async def unanswered(*arguments):
        await write(*arguments)
        raise Unavailable("The answer was lost.")

    monkeypatch.setattr(sets, "write", unanswered)
    monkeypatch.setattr(adb.backend, "_retry_s", 0)
    async with adb.feeds.watch("f") as watch:
        with pytest.raises(Unavailable):
            await adb.feeds.add("f", "a")
        assert await told(watch, 1) == ["reload failure"]


async def test_a_slow_watcher_is_dropped_and_told_to_reload(adb, monkeypatch):
    monkeypatch.setattr(limits, "WATCH_BACKLOG_BYTES", 1000)
    async with adb.feeds.watch("f") as slow, adb.feeds.watch("f") as quick:
        for number in range(6):
            await adb.feeds.add("f", str(number))
            assert await told(quick, 1) == [f"add {number}"]
        assert adb.backend.store.feeds.hub.watching == 1
        assert await told(slow, 1) == ["reload reconnected"]


async def test_old_notices_are_forgotten(adb, monkeypatch):
    monkeypatch.setattr(hub, "RANKS_S", 0)
    async with adb.feeds.watch("f") as watch:
        for number in range(3):
            await adb.feeds.add("f", str(number))
            assert await told(watch, 1) == [f"add {number}"]
        assert list(adb.backend.store.feeds.hub._ranks) == [(b"f", b"2")]


async def test_watchers_are_limited_and_leave_nothing_behind(adb, monkeypatch):
    monkeypatch.setattr(limits, "WATCHERS", 2)
    monkeypatch.setattr(hub, "LINGER_S", 0)
    monkeypatch.setattr(adb.backend, "_retry_s", 0)
    store = adb.backend.store
    await adb.feeds.follow("a", "source")
    first, second = await adb.feeds.watch("a"), await adb.feeds.watch("b")
    with pytest.raises(Unavailable, match="limit of 2"):
        await adb.feeds.watch("c")
    await first.close()
    del second
    await until(lambda: store.cluster.pubsub.idle and not store.feeds.hub._tasks)
    assert [update async for update in first] == []
    async with adb.feeds.watch("a") as again:
        await adb.feeds.add("source", "x")
        assert await told(again, 1) == ["add x"]


@only("cluster", "mailbox")
async def test_with_nobody_watching_a_write_adds_one_read_now_and_then(pair, monkeypatch):
    db, other = pair
    await other.feeds.watch("f")
    await other.close()
    await until(lambda: db.backend.store.cluster.pubsub.idle)
    monkeypatch.setattr(mailbox, "TRUSTED_S", 600)
    rows, spaces = db.backend.store.engine.rows, []

    def noting(call, space, *arguments, **options):
        spaces.append(space)
        return call(space, *arguments, **options)

    for name in ("read", "write", "get"):
        monkeypatch.setattr(rows, name, partial(noting, getattr(rows, name)))
    for number in range(10):
        await db.feeds.add("f", str(number))
    assert [space for space in spaces if space != "items"] == [mailbox.SPACE]


@only("cluster")
@pytest.mark.slow
async def test_members_need_no_mailbox_and_a_lost_one_means_a_reload(pair):
    db, watching = pair
    async with watching.feeds.watch("f") as watch:
        await db.feeds.add("f", "a")
        assert await told(watch, 1) == ["add a"]
        assert not await watching.backend.store.feeds.hub._mailbox._heads()
        await db.backend.store.cluster.close(leave=False)
        assert await told(watch, 1) == ["reload gap"]


@only("mailbox")
@pytest.mark.parametrize("mishap", ["overrun", "stall", "new period"])
@pytest.mark.slow
async def test_the_mailbox_never_loses_a_notice_silently(pair, mishap, monkeypatch):
    db, watching = pair
    monkeypatch.setattr(mailbox, "RING", 4)
    reader = watching.backend.store.feeds.hub._mailbox
    paused, period = pausable(reader), mailbox._period()
    monkeypatch.setattr(mailbox, "_period", lambda s=0: period)  # Whatever the time of day.
    async with watching.feeds.watch("f") as watch:
        async with paused:
            for number in range(5 if mishap == "overrun" else 2):
                await db.feeds.add("f", str(number))
            if mishap == "stall":
                reader._polled_s -= mailbox.STALL_S
            elif mishap == "new period":
                monkeypatch.setattr(mailbox, "_period", lambda s=0: period + (s >= 0))
                await db.feeds.add("f", "2")
        expected = {
            "overrun": ["add 1", "add 2", "add 3", "add 4", "reload gap"],
            "stall": ["add 0", "add 1", "reload gap"],
            "new period": ["add 0", "add 1", "add 2"],
        }[mishap]
        assert await told(watch, len(expected)) == expected
