"""A backup of a store that changes before each of its reads, against a naive model."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

import rillfold
from rillfold.backup import copying, saving
from rillfold.engines.sqlite import paging
from rillfold.streams import sweeper
from rillfold.values import cells
from tests.support.moving import DAY, START, with_metric
from tests.support.stores import Crash, before_each_call, stored

BY_TAG = {"aggregate": "count", "by": ["tag"], "every": ["day"]}


class World:
    """Random writes, and what they mean."""

    def __init__(self, db, seed):
        self.db, self.store, self.random = db, db.backend.store, random.Random(seed)
        self.ids = seed % 2 == 1
        self.batches = []
        self.clock = START
        self.states = defaultdict(lambda: [None])
        """For each direct item, every (time, data) that it has had since the backup began."""
        self.busy, self.calls_left = False, None

    def definition(self, version):
        """Each version has other views, under the same names, with the same answers."""
        where = {"n": {"gt": -1 - version}}
        return {
            "time": "time",
            "metrics": {"kept": BY_TAG, "changing": {**BY_TAG, "where": where}},
            "feeds": [{"feed": "tag:{tag}", "id": "{n}", "data": ["n"], "where": where}],
            **({"id": "{n}"} if self.ids else {}),
        }

    async def before_call(self, *_):
        if not self.busy:
            await self.act(self.random.choice([0, 0, 1, 2]))
        elif self.calls_left is not None:
            self.calls_left -= 1
            if self.calls_left < 0:
                raise Crash

    async def act(self, steps):
        self.busy = True
        actions = [self.send] * 3 + [self.fold] * 3 + [self.write_item] * 6 + [self.follow] * 2
        for action in self.random.choices([*actions, self.redefine, self.sweep], k=steps):
            self.clock += 1
            await action()
        self.busy = False

    async def send(self):
        if self.batches and self.random.random() < 0.3:
            await self.resend(self.db, self.random.randrange(len(self.batches)))
            return
        first = 2 * len(self.batches)
        day = self.random.randrange(300)
        self.batches.append(
            [
                {"n": n, "time": START + day * DAY, "tag": self.random.choice("abc")}
                for n in (first, first + 1)
            ]
        )
        await self.resend(self.db, len(self.batches) - 1)

    async def resend(self, db, index):
        key = None if self.ids else f"batch {index}"
        await db.streams.send("s", self.batches[index], idempotency_key=key)

    async def fold(self):
        """Often dies half way, with some cells ahead of their view's progress."""
        stream = await self.store.streams.get("s")
        self.calls_left = self.random.choice([None, self.random.randrange(4, 20)])
        with suppress(Crash):
            await self.store.streams.settle(stream)
        self.calls_left = None

    async def redefine(self):
        await self.db.streams.define("s", self.definition(self.clock))

    async def sweep(self):
        await self.db.streams.sweep()
        await self.db.streams.sweep()

    async def write_item(self):
        item, feeds = self.random.choice("uvwxyz"), self.db.feeds
        state = self.states[item][-1]
        data = self.random.choice([None, self.clock, self.clock, self.clock])
        if (choice := self.random.random()) < 0.2:
            await feeds.remove("direct", item, time=self.clock)
            state = None
        elif choice < 0.35 and state:
            await feeds.edit("direct", item, self.clock)
            state = (state[0], self.clock)
        else:
            await feeds.add("direct", item, time=self.clock, data=data)
            state = (self.clock, data)
        self.states[item].append(state)

    async def follow(self):
        change = self.random.choice([self.db.feeds.follow, self.db.feeds.unfollow])
        await change(self.random.choice("fgh"), self.random.choice("pqr"), time=self.clock)

    async def check_stream(self, db, batches, metrics=("kept", "changing")):
        events = [event for batch in self.batches[:batches] for event in batch]
        for metric in metrics:
            answer = await db.stats.query("s", metric, by=["tag"], every="day")
            found = {
                (row.time.timestamp() // DAY, row.tags["tag"]): row.value for row in answer.rows
            }
            assert found == Counter((event["time"] // DAY, event["tag"]) for event in events)
            assert answer.complete_from is None
            assert await total(db, metric) == len(events)
        for tag in "abc":
            page = await db.feeds.read(f"tag:{tag}", limit=1000)
            wanted = {str(e["n"]): {"n": e["n"]} for e in events if e["tag"] == tag}
            assert {item.id: item.data for item in page.items} == wanted

    async def check_feeds(self, db):
        items = {i.id: (i.time.timestamp(), i.data) for i in (await db.feeds.read("direct")).items}
        for item, states in self.states.items():
            assert items.get(item) in states
        following = [f for feed in "fgh" for f in (await db.feeds.following(feed)).follows]
        followers = [f for feed in "pqr" for f in (await db.feeds.followers(feed)).follows]
        assert set(following) == set(followers)


async def total(db, metric):
    return sum(row.value for row in (await db.stats.query("s", metric)).rows)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))]
)
async def test_a_backup_under_writes_restores_to_a_state_that_the_store_could_have_had(
    seed, tmp_path, monkeypatch
):
    monkeypatch.setattr(paging, "SCAN_ROWS", 12)
    monkeypatch.setattr(copying, "STEP_ITEMS", 8)
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    monkeypatch.setattr(saving, "FOLLOW_S", 0 if seed % 8 == 3 else 60)
    async with (
        rillfold.open_async(":memory:", background=False) as source,
        rillfold.open_async(":memory:", background=False) as target,
    ):
        world = World(source, seed)
        await source.streams.define("s", world.definition(0))
        await world.act(50)
        for states in world.states.values():
            del states[:-1]
        acknowledged = len(world.batches)

        store = source.backend.store
        before_each_call(monkeypatch, store.engine, world.before_call)
        for primitive in (store.engine.rows, store.engine.sets):

            async def scan(*arguments, real=primitive.scan):
                await world.before_call()
                return await real(*arguments)

            monkeypatch.setattr(primitive, "scan", scan)

        await source.backup(tmp_path / "backup")
        assert len(world.batches) > acknowledged

        await target.restore(tmp_path / "backup")
        await world.check_feeds(target)
        carried = await total(target, "kept") // 2
        assert carried >= acknowledged
        await world.check_stream(target, carried)

        for index in reversed(range(len(world.batches))):
            await world.resend(target, index)
        await world.check_stream(target, None)
        await target.streams.define("s", with_metric(world.definition(-0.5), "added", **BY_TAG))
        await world.check_stream(target, None, ["changing", "added"])

        await target.streams.drop("s")
        await target.streams.sweep()
        await target.streams.sweep()
        for space in ("seen", "sealed"):
            assert not await stored(target.backend.store.engine.rows, space)


async def test_a_value_that_is_compacted_between_two_pages(source, target, path, monkeypatch):
    monkeypatch.setattr(paging, "SCAN_ROWS", 1)
    monkeypatch.setattr(cells, "COMPACT_CELLS", 1)
    rows, count = source.backend.store.engine.rows, 0

    async def increment():
        nonlocal count
        for _ in range(3):
            await source.values.increment("likes")
            count += 1

    async def scan(space, cursor, real=rows.scan):
        if space == cells.HEADS:
            await increment()
        return await real(space, cursor)

    await increment()
    monkeypatch.setattr(rows, "scan", scan)
    await source.backup(path)
    await target.restore(path)
    assert 3 <= await target.values.get("likes") <= count
