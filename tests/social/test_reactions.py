import asyncio
import random
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

import pytest

import rillfold
from rillfold import Invalid, Tally, Unavailable
from rillfold.social import journal, tallies
from tests.support.model import ModelRows
from tests.support.paging import paged
from tests.support.stores import before_each_call


def random_votes(rng, items, users, size):
    """Votes, and who likes each item once they are all in."""
    votes = [
        (rng.choice(items), rng.choice(users), rng.randint(1, 5), rng.random() < 0.3)
        for _ in range(size)
    ]
    last = {vote[:2]: vote[3] for vote in sorted(votes)}
    return votes, [{u for (i, u), gone in last.items() if i == item and not gone} for item in items]


async def cast(db, votes):
    for item, user, time, removed in votes:
        await (db.reactions.remove if removed else db.reactions.add)(item, user, time=time)


@pytest.mark.slow
async def test_counts_are_exact_after_writers_race_retry_and_reorder(any_store, name, monkeypatch):
    monkeypatch.setattr(tallies, "FAN_OUT", 2)  # So that writers meet at every level.
    rng, items = random.Random(1), [name("a"), name("b")]
    votes, likers = random_votes(rng, items, [name(n) for n in range(12)], 36)
    votes = rng.sample(votes * 2, 72)
    async with AsyncExitStack() as stack:
        dbs = [await stack.enter_async_context(rillfold.open_async(any_store)) for _ in range(3)]
        await asyncio.gather(*(cast(dbs[n % 3], votes[n::12]) for n in range(12)))
        for item, users in zip(items, likers, strict=True):
            assert (await dbs[0].reactions.tally(item)).count == len(users)
            assert {r.user for r in (await dbs[1].reactions.to_item(item, 99)).reactions} == users


class ShuffledRows:
    """The model's rows, with each row read and each cell written at a random moment."""

    def __init__(self, rng):
        self.rng, self.spaces = rng, {tallies.VOTES: ModelRows(), tallies.SUMS: ModelRows()}

    async def each(self, call, arguments):
        async def later(argument):
            for _ in range(int(self.rng.expovariate(0.2))):
                await asyncio.sleep(0)
            return call(argument)

        return await asyncio.gather(*map(later, arguments))

    async def write(self, space, cells):
        await self.each(lambda cell: self.spaces[space].write([cell]), cells)

    async def read(self, space, slices, deleted=False):
        return await self.each(lambda part: self.spaces[space].read(part, deleted), slices)

    async def get(self, space, cells):
        return [self.spaces[space].get(*cell) for cell in cells]


@pytest.mark.slow
async def test_the_count_is_exact_under_any_interleaving(monkeypatch):
    monkeypatch.setattr(tallies, "FAN_OUT", 2)
    for seed in range(150):
        rng = random.Random(seed)
        votes, [likers] = random_votes(rng, [b"i"], [rng.randbytes(4) for _ in range(5)], 6)
        rows = ShuffledRows(rng)
        batches = [[tallies.Vote(item, b"k", *rest)] for item, *rest in votes]
        await asyncio.gather(*(tallies.record(rows, batch) for batch in batches))
        assert await tallies.counts(rows, [(b"i", b"k")]) == [len(likers)], seed


@pytest.mark.slow
@pytest.mark.parametrize("fail_at", range(1, 11))
async def test_others_finish_a_like_whose_writer_died(tmp_path, monkeypatch, fail_at):
    calls = count()

    async def fail(*_):
        if next(calls) >= fail_at:
            raise Unavailable("Lost.")

    monkeypatch.setattr(journal, "ABANDONED_US", 0)
    monkeypatch.setattr(journal, "LOOK_S", 0)
    async with rillfold.open_async(tmp_path) as reader:
        await reader.reactions.add("post", "bo")
        assert (await reader.reactions.tally("post")).count == 1
        async with rillfold.open_async(tmp_path, retry_s=0) as writer:
            await writer.reactions.tally("post")
            before_each_call(monkeypatch, writer.backend.store.engine, fail)
            with pytest.raises(Unavailable):
                await writer.reactions.add("post", "ann")
        assert await reader.reactions.tally("post", viewer="ann") == Tally(2, True)
        assert len((await reader.reactions.by_user("ann")).reactions) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("items", "likes"), [(1, 1), (60, 1), (2, 300)])
async def test_likes_attach_in_two_engine_calls(adb, monkeypatch, items, likes):
    monkeypatch.setattr(journal, "LOOK_S", 3600)
    await adb.feeds.add_many(("f", str(n)) for n in range(items))
    await adb.reactions.add_many((str(n), f"u{u}") for n in range(items) for u in range(likes))
    read = partial(adb.feeds.read, "f", 100, reactions=["like", "🔥"], viewer="u0")
    await read()
    calls = []

    async def note(*call):
        calls.append(call)

    before_each_call(monkeypatch, adb.backend.store.engine, note)
    expected = {"like": Tally(likes, True), "🔥": Tally(0, False)}
    assert [item.reactions for item in (await read()).items] == [expected] * items
    assert calls[3:] == [("rows", "get", tallies.SUMS), ("rows", "get", tallies.VOTES)]


@pytest.mark.slow
def test_every_feed_that_shows_an_id_shares_its_reactions(store, name):
    store.feeds.add_many([(name("a"), name("post")), (name("b"), name("post"))])
    for _ in range(2):
        store.reactions.add(name("post"), "ann")
    store.reactions.add(name("post"), "bo", "repost")
    for feed in "ab":
        [item] = store.feeds.read(name(feed), reactions=["like", "repost"], viewer="bo").items
        assert item.reactions == {"like": Tally(1, False), "repost": Tally(1, True)}
    store.reactions.remove(name("post"), "ann")
    assert store.reactions.tally_many([name("post"), name("none")]) == [Tally(0, False)] * 2


def test_lists_are_paged_through_reactions_that_share_a_time(db):
    db.reactions.add_many((f"p{n}", "ann", "like", n // 4) for n in range(9))
    db.reactions.remove("p3", "ann")
    liked = paged(partial(db.reactions.by_user, "ann", 2), "reactions")
    assert [each.item for each in liked] == [f"p{n}" for n in (8, 7, 6, 5, 4, 2, 1, 0)]
    assert db.reactions.by_user("ann", kind="repost").reactions == []


def test_a_like_dated_in_the_future_can_be_taken_back(db):
    db.reactions.add("post", "ann", time=datetime.now(UTC) + timedelta(days=9))
    db.reactions.remove("post", "ann")
    assert db.reactions.tally("post", viewer="ann") == Tally(0, False)


@pytest.mark.parametrize("bad", [("", "ann"), ("post", 7), ("post", "ann", ""), ("post",)])
def test_one_bad_reaction_refuses_its_batch(db, bad):
    with pytest.raises(Invalid, match="entry 2"):
        db.reactions.add_many([("post", "bo"), bad])
    assert db.reactions.tally("post").count == 0
