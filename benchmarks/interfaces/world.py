"""Seeded inputs in awkward shapes, and the data that the cases start from."""

import csv
import json
import random

from rillfold.times import DAY, now_us, spell

PLAYS = {
    "time": "time",
    "metrics": {
        "plays": {"aggregate": "count", "by": ["country", "track"]},
        "listeners": {"aggregate": "unique", "field": "user", "by": ["country"]},
        "seconds": {"aggregate": "quantiles", "field": "seconds"},
    },
}
TAGS = [f"context.tags.t{n}" for n in range(5)]
WIDE = {"time": "time", "metrics": {"n": {"aggregate": "count", "by": TAGS, "every": ["day"]}}}
COUNTED = {"metrics": {"n": {"aggregate": "count"}}}


class World:
    """Sizes are given as they are in a full run. A smoke run divides them by `shrink`."""

    def __init__(self, seed, folder, shrink=1):
        self.rng, self.folder, self._shrink = random.Random(seed), folder, shrink
        self._now_us = now_us()
        self.stock = self.items(10_000)
        self.people = [self.id() for _ in self.range(1000)]

    def range(self, size):
        return range(max(size // self._shrink, min(size, 2)))

    def id(self):
        return "x" + self.rng.randbytes(6).hex()

    def skewed(self, size):
        """Half of the draws fall in the first eighth."""
        return int(len(self.range(size)) * self.rng.random() ** 3)

    def time(self):
        """In the last 30 days, in no order."""
        return spell(self._now_us - self.rng.randrange(30 * DAY))

    def data(self):
        return {"verb": "post", "actor": f"u{self.skewed(1000)}", "object": f"t{self.skewed(50)}"}

    def items(self, size, kind="user"):
        return [
            (f"{kind}:{self.skewed(2000)}", self.id(), self.time(), self.data())
            for _ in self.range(size)
        ]

    def stocked(self, size):
        """The feed and id of items that are stored."""
        return [item[:2] for item in self.rng.sample(self.stock, len(self.range(size)))]

    def links(self, size):
        return [(self.id(), f"idol:{self.skewed(2000)}") for _ in self.range(size)]

    def likes(self, size, item=None):
        return [(item or f"post:{self.skewed(2000)}", self.id()) for _ in self.range(size)]

    def points(self, size):
        return [(f"k{self.skewed(10)}", self.data(), self.time()) for _ in self.range(size)]

    def person(self):
        return {"name": f"{self.id()} surname{self.skewed(100)}", "email": self.id()}

    def events(self, size):
        return [
            {
                "time": self.time(),
                "user": f"u{self.rng.randrange(200_000)}",
                "track": f"t{int(self.rng.paretovariate(0.9)) % 500}",
                "country": f"c{int(self.rng.expovariate(0.4))}",
                "seconds": self.rng.randint(1, 400),
            }
            for _ in self.range(size)
        ]

    def wide_events(self, size):
        """A hundred fields, and five nested tags that make 32 totals."""
        return [
            {"time": self.time(), "context": {"tags": {f"t{n}": self.skewed(3) for n in range(5)}}}
            | {f"field{n}": self.rng.random() for n in range(100)}
            for _ in self.range(size)
        ]

    def csv(self, rows):
        path = self.folder / f"{self.id()}.csv"
        with path.open("w") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return path

    def json(self, document):
        return self.file(json.dumps(document).encode())

    def blob(self, size):
        return self.file(self.rng.randbytes(len(self.range(size))))

    def file(self, content):
        (path := self.folder / self.id()).write_bytes(content)
        return path

    async def fill(self, db, guarded):
        """`guarded` is whether the engine has unique fields and transactions."""
        await db.feeds.add_many(self.stock)
        for size in (10, 100, 2000):
            await db.feeds.follow_many((f"home:{size}", f"user:{n}") for n in self.range(size))
        await db.feeds.mute("home:muting", "t0", field="object")
        await db.reactions.add_many(self.likes(1000, "hit"))
        await db.reactions.add_many((id, "fan") for _, id in self.stocked(1000))
        for stream in ("plays", "sent", "loaded"):
            await db.streams.define(stream, PLAYS)
        await db.streams.define("wide", WIDE)
        await db.streams.load("plays", self.csv(self.events(10_000)))
        await db.series.define("heat", span="1d")
        await db.series.append_many("heat", self.points(5000))
        await db.records.define("plain")
        await db.records.define("people", search=["name"])
        await db.records.create_many("people", [(self.person(), id) for id in self.people])
        await db.records.search("people", "surname", wait=True)
        if guarded:
            await db.records.define("members", unique=["email"])
            await db.records.create("members", {"email": "ann"})
            await db.records.define("accounts", group="bank")
            await db.records.create("accounts", {"bank": "b", "sum": 0}, id="ann")
        await db.values.increment("counter")
        await db.values.add("large", *[self.id() for _ in self.range(10_000)])
        await db.flags.set("beta", 64, users=self.people)
        await db.cold.put("small", self.blob(10_000))
        await db.cold.put("large", self.blob(20_000_000))
