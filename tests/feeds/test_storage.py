"""How feeds use the engine."""

import asyncio
import csv
import gzip
import random
from collections import defaultdict

import pytest

from rillfold import TooLarge, limits
from rillfold.feeds.items import DATA_SPACE
from tests.support.paging import all_items
from tests.support.shared import shared
from tests.support.stores import Crash, before_each_call, stored


async def kept_data(adb):
    cells = await stored(adb.backend.store.engine.rows, DATA_SPACE)
    return [value for _, _, _, value, _ in cells if value is not None]


@pytest.mark.parametrize("follows", [1, 100, 3000])
async def test_a_page_takes_three_engine_calls(adb, monkeypatch, follows):
    await adb.feeds.follow_many(("home", f"user:{n}") for n in range(follows))
    await adb.feeds.add_many((f"user:{n % follows}", str(n % 60), n % 60, n) for n in range(6000))
    calls = []

    async def note(*call):
        calls.append(call)

    before_each_call(monkeypatch, adb.backend.store.engine, note)
    assert len((await adb.feeds.read("home", 50)).items) == 50
    assert len(calls) == 3


async def test_data_is_cleared_when_an_item_is_replaced_removed_or_replayed(adb):
    await asyncio.gather(*(adb.feeds.add("a", "1", f"v{n}", time=n) for n in (3, 1, 4, 2)))
    assert await kept_data(adb) == [b'"v4"']
    await adb.feeds.remove("a", "1")
    await adb.feeds.add("a", "1", "replayed", time=0)
    assert await kept_data(adb) == []


@pytest.mark.parametrize("crash_at", range(5))
async def test_a_crash_in_an_add_never_shows_an_item_with_the_wrong_data(
    adb, monkeypatch, crash_at
):
    await adb.feeds.add("a", "1", 1, time=1)
    calls = iter(range(99))

    async def crash(*_):
        if next(calls) == crash_at:
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        before_each_call(patch, adb.backend.store.engine, crash)
        await adb.feeds.add("a", "1", 2, time=2)
    [item] = (await adb.feeds.read("a")).items
    assert item.data == item.time.timestamp()
    await adb.feeds.remove("a", "1")
    assert await kept_data(adb) == []


async def test_an_item_removed_during_a_read_is_not_shown_without_its_data(adb, monkeypatch):
    await adb.feeds.add("a", "1", "text")
    once = iter([True])

    async def remove(kind, method, space):
        if (method, space) == ("get", DATA_SPACE) and next(once, False):
            await adb.feeds.remove("a", "1")

    before_each_call(monkeypatch, adb.backend.store.engine, remove)
    assert (await adb.feeds.read("a")).items == []


def test_follows_have_a_limit(db, monkeypatch):
    monkeypatch.setattr(limits, "FOLLOWS", 3)
    for source in "abcabc":
        db.feeds.follow("home", source)
    with pytest.raises(TooLarge, match="up to 3 feeds"):
        db.feeds.follow("home", "d")
    db.feeds.unfollow("home", "a")
    db.feeds.follow("home", "d")
    assert [follow.source for follow in db.feeds.following("home").follows] == list("bcd")


@pytest.mark.slow
def test_home_feeds_on_the_github_graph_equal_the_model(db):
    with gzip.open(shared("data/github-follows.csv.gz"), "rt") as file:
        edges = list(csv.reader(file))[1:]
    following = defaultdict(list)
    for a, b in edges:
        following[a].append(b)
        following[b].append(a)
    links = [(f"home:{a}", f"user:{b}", 1) for a, sources in following.items() for b in sources]
    assert (len(links), len(following["31890"])) == (578_006, 9458)

    # Few distinct times, and ids that several users share, make for ties and copies.
    rng = random.Random(0)
    posts = {
        user: {str(rng.randrange(20_000)) for _ in range(rng.randrange(4))} for user in following
    }
    items = [(f"user:{u}", id, int(id) % 200, {"n": int(id)}) for u in posts for id in posts[u]]
    for write, entries in ((db.feeds.follow_many, links), (db.feeds.add_many, items)):
        for start in range(0, len(entries), 50_000):
            write(entries[start : start + 50_000])

    busiest = sorted(following, key=lambda user: len(following[user]))[-5:]
    for user in busiest + rng.sample(sorted(following), 1000):
        ids = {id for source in following[user] for id in posts[source]}
        expected = sorted(((int(id) % 200, id, int(id)) for id in ids), reverse=True)
        found = all_items(db.feeds, f"home:{user}", limit=300 if user in busiest else 7)
        assert [(item.time.timestamp(), item.id, item.data["n"]) for item in found] == expected
