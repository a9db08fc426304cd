"""The newest 50 over 100 followed feeds, with data, beside one bare SQL statement.

    python benchmarks/feed_page.py [--seed 1]

The statement runs on tables made for it, with the data in the index that it walks. It returns raw
rows, where Rillfold returns items with datetimes and decoded data.
"""

import argparse
import asyncio
import json
import random
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

import rillfold

FEEDS, ITEMS_EACH, READERS, FOLLOWS, PAGE = 5000, 50, 200, 100, 50
ROUNDS = 15
BARE = """
SELECT feed, id, time, data FROM items WHERE feed IN (SELECT source FROM follows WHERE feed = ?)
ORDER BY time DESC, id DESC LIMIT ?
"""


def fill(folder, rng):
    items = [
        (
            f"user:{feed}",
            f"post:{feed}:{n}",
            1.79e9 + rng.randrange(30 * 86400),
            {"verb": "post", "title": f"Post {n}"},
        )
        for feed in range(FEEDS)
        for n in range(ITEMS_EACH)
    ]
    follows = [
        (f"home:{reader}", f"user:{feed}")
        for reader in range(READERS)
        for feed in rng.sample(range(FEEDS), FOLLOWS)
    ]
    with rillfold.open(folder) as db:
        db.feeds.follow_many(follows)
        began = time.perf_counter()
        for start in range(0, len(items), 50_000):
            db.feeds.add_many(items[start : start + 50_000])
        print(f"backfill        {len(items) / (time.perf_counter() - began):,.0f} items/s")
    bare = sqlite3.connect(folder / "bare.db")
    bare.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA cache_size = -32768;"
        "CREATE TABLE items (feed, id, time, data, PRIMARY KEY (feed, time, id)) WITHOUT ROWID;"
        "CREATE TABLE follows (feed, source, PRIMARY KEY (feed, source)) WITHOUT ROWID"
    )
    with bare:
        rows = [(*item[:3], json.dumps(item[3])) for item in items]
        bare.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", rows)
        bare.executemany("INSERT INTO follows VALUES (?, ?)", follows)
    return bare


async def compare(folder, bare):
    homes = [f"home:{reader}" for reader in range(READERS)]
    async with rillfold.open_async(folder) as adb:
        with rillfold.open(folder) as db:
            for home in homes:
                found = [
                    (i.feed, i.id, i.time.timestamp(), json.dumps(i.data))
                    for i in db.feeds.read(home, PAGE).items
                ]
                if found != bare.execute(BARE, (home, PAGE)).fetchall():
                    raise SystemExit(f"The pages of {home} differ.")

            async def bare_sql(home):
                bare.execute(BARE, (home, PAGE)).fetchall()

            async def blocking(home):
                db.feeds.read(home, PAGE)

            sides = {"bare SQL": bare_sql, "async API": lambda home: adb.feeds.read(home, PAGE)}
            sides["blocking API"] = blocking
            times = {name: [] for name in sides}
            for _ in range(ROUNDS):
                for name, read in sides.items():
                    began = time.perf_counter()
                    for home in homes:
                        await read(home)
                    times[name].append((time.perf_counter() - began) / READERS)
    for name, rounds in times.items():
        ratio = statistics.median(rounds) / statistics.median(times["bare SQL"])
        print(f"{name:15} {statistics.median(rounds) * 1e6:.0f} µs, {ratio:.2f} times bare SQL")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    rng = random.Random(parser.parse_args().seed)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(compare(Path(folder), fill(Path(folder), rng)))


if __name__ == "__main__":
    main()
