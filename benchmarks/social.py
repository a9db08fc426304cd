"""Grouped, notification and ranked pages, each beside a flat read of the same candidate items.

    python benchmarks/social.py [--store URL] [--seed 1]

A page's candidates are what it has to look at: the windows that its groups lie in, the items that
a badge counts, or those that are ranked against each other. Reactions are timed after that.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from functools import partial

import rillfold

READERS, FEEDS, FOLLOWS, DAYS, PAGE, ROUNDS = 20, 400, 100, 10, 20, 9
DAY_S, START_S = 86400, 20_000 * 86400
RANKING = {"half_life": "1d", "reactions": {"like": 1}}
CROWD = 200_000


async def fill(db, rng, name, each_day):
    """Feeds of which a reader's home shows `each_day` items a day, a third of them liked."""
    items = [
        (
            f"{name}:user:{feed}",
            f"{name}:{feed}:{day}:{n}",
            START_S + day * DAY_S + rng.randrange(DAY_S),
            {"verb": "like", "object": f"track:{int(rng.expovariate(0.1))}", "actor": f"u{feed}"},
        )
        for feed in range(FEEDS)
        for day in range(DAYS)
        for n in range(each_day // FOLLOWS)
    ]
    homes = [f"{name}:home:{reader}" for reader in range(READERS)]
    await db.feeds.add_many(items)
    await db.feeds.follow_many(
        (home, f"{name}:user:{feed}")
        for home in homes
        for feed in rng.sample(range(FEEDS), FOLLOWS)
    )
    recent = [item for item in items if item[2] >= START_S + (DAYS - 2) * DAY_S]
    liked = rng.sample(recent, len(recent) // 3)
    await db.reactions.add_many((i[1], f"u{n}") for i in liked for n in range(rng.randint(1, 5)))
    for home in homes:
        await db.notifications.mark_all_read(home, until=START_S + (DAYS - 0.2) * DAY_S)
    return homes


async def compare(label, homes, candidates, read, flat):
    times = {read: [], flat: []}
    for _ in range(ROUNDS):
        for side, rounds in times.items():
            began = time.perf_counter()
            for home in homes:
                await side(home)
            rounds.append((time.perf_counter() - began) / len(homes) * 1e3)
    ours, theirs = map(statistics.median, times.values())
    print(f"{label:24} {candidates:5} {ours:7.2f} ms {theirs:7.2f} ms {ours / theirs:5.2f} times")


async def pages(db, rng):
    print(f"{'page':24} items {'its time':>10} {'flat read':>10}")
    for each_day in (200, 1000):
        homes = await fill(db, rng, f"d{each_day}", each_day)
        for home in homes:
            if len({group.time.date() for group in (await db.feeds.grouped(home)).groups}) != 1:
                raise SystemExit("A page of groups was meant to lie in one day.")
        ranked = partial(db.feeds.ranked, ranking=RANKING | {"candidates": each_day})
        flat = partial(db.feeds.read, limit=each_day)
        await compare("grouped", homes, each_day, db.feeds.grouped, flat)
        await compare("notifications", homes, each_day, db.notifications.read, flat)
        await compare("ranked by likes", homes, each_day, ranked, flat)
    flat = partial(db.feeds.read, limit=100)
    await compare("badge", homes, 100, db.notifications.counts, flat)
    liked = partial(db.feeds.read, reactions="like", viewer="u0")
    await compare("with likes and viewer", homes, PAGE, liked, db.feeds.read)


async def reactions(db):
    began = time.perf_counter()
    for start in range(0, CROWD, 50_000):
        await db.reactions.add_many(("hit", f"u{n}") for n in range(start, start + 50_000))
    print(f"backfill of one item      {CROWD / (time.perf_counter() - began):,.0f} likes/s")
    for item in ("new", "hit"):
        began = time.perf_counter()
        for n in range(100):
            await db.reactions.add(item, f"late{n}")
        middle = time.perf_counter()
        for _ in range(100):
            count = (await db.reactions.tally(item, viewer="u0")).count
        like_ms, tally_ms = (middle - began) * 10, (time.perf_counter() - middle) * 10
        print(f"item with {count:7,} likes   like {like_ms:.2f} ms, count {tally_ms:.3f} ms")

    async def client(number):
        for n in range(30):
            await db.reactions.add(f"item{n}", f"client{number}")

    began = time.perf_counter()
    await asyncio.gather(*map(client, range(64)))
    print(f"64 callers at once        {64 * 30 / (time.perf_counter() - began):,.0f} likes/s")


async def run(store, rng):
    async with rillfold.open_async(store) as db:
        await pages(db, rng)
        await reactions(db)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", help="An empty store. The default is a temporary folder.")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(given.store or folder, random.Random(given.seed)))


if __name__ == "__main__":
    main()
