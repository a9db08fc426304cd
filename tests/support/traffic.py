"""Steady writes to a deployment, with a record of what was acknowledged to check it against."""

import asyncio
import random
import time
from collections import Counter

from rillfold.errors import Unavailable

DEFINITION = {
    "metrics": {
        "plays": {"aggregate": "count", "by": ["track"], "every": []},
        "seconds": {"aggregate": "sum", "field": "seconds", "by": ["track"], "every": []},
    },
    "feeds": [{"feed": "liked:{fan}", "id": "{play}", "data": ["seconds"]}],
}
FEEDS = 4


async def until(condition, timeout_s=120):
    """Polls an async condition, through outages."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if await condition():
                return
        except Unavailable:
            pass
        assert time.monotonic() < deadline, f"gave up on {condition.__name__}"
        await asyncio.sleep(0.2)


class Traffic:
    """Events for the stream `name`, and feed items that the feed `name` follows."""

    def __init__(self, name):
        self.name = name
        self.totals = {"plays": Counter(), "seconds": Counter()}
        self.items = {}
        self.turns = 0
        self._rng = random.Random(0)

    async def prepare(self, db):
        await db.streams.define(self.name, DEFINITION)
        sources = [f"user:{self.name}{n}" for n in range(FEEDS)] + [f"liked:{self.name}"]
        await db.feeds.follow_many([(self.name, source) for source in sources])

    async def write(self, db):
        """One batch of events, one of which makes a feed item, then two adds and a remove."""
        rng, turn = self._rng, self._rng.randbytes(6).hex()
        events = [{"track": rng.choice("abcde"), "seconds": rng.randrange(999)} for _ in range(20)]
        events[0] |= {"fan": self.name, "play": f"play:{turn}"}
        await db.streams.send(self.name, events)
        for event in events:
            self.totals["plays"][event["track"]] += 1
            self.totals["seconds"][event["track"]] += event["seconds"]
        self.items[f"play:{turn}"] = {"seconds": events[0]["seconds"]}

        feed = f"user:{self.name}{rng.randrange(FEEDS)}"
        ids = [f"kept:{turn}", f"removed:{turn}"]
        await db.feeds.add_many([{"feed": feed, "id": id, "data": {"turn": turn}} for id in ids])
        await db.feeds.remove(feed, ids[1])
        self.items[ids[0]] = {"turn": turn}
        self.turns += 1

    async def keep_writing(self, db, stop):
        while not stop.is_set():
            await self.write(db)
            await asyncio.sleep(0.1)

    async def stored_totals(self, db):
        found = {}
        for metric in self.totals:
            answer = await db.stats.query(self.name, metric, by=["track"])
            found[metric] = {row.tags["track"]: row.value for row in answer.rows}
        return found

    async def stored_items(self, db):
        items, cursor = [], None
        while True:
            page = await db.feeds.read(self.name, limit=200, cursor=cursor)
            if page.missing:
                raise Unavailable(f"missing: {page.missing}")
            items += [(item.id, item.data) for item in page.items]
            if not (cursor := page.next):
                assert len(dict(items)) == len(items)
                return dict(items)
