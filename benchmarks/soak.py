"""A server under a steady mix of every feature, watched for growth.

    python -m benchmarks.soak [--minutes 20] [--rate 40] [--seed N]

Calls arrive at a fixed rate, whatever became of the earlier ones. A quarter of them name a user
who was never seen before, so that anything kept for each key shows. The server is the one that
`rillfold serve` runs, plus a task that takes its measure. The first quarter of the run is warm-up,
and the command fails if the last quarter lies above the second, or if any call went wrong.
"""

import _sqlite3
import argparse
import asyncio
import ctypes
import gc
import json
import math
import random
import statistics
import sys
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

import aiohttp

import rillfold
from benchmarks.processes import memory_mb
from rillfold.api.settings import Settings
from rillfold.drill.processes import LOOPBACK, Process, free_port, listening, scratch_folder
from rillfold.server import running

SAMPLES = 40
USERS = 300
ALLOWED_GROWTH = {
    "Own memory, without SQLite's, MB": 4,
    "SQLite's caches, which have a fixed size, MB": math.inf,
    "Python's allocated blocks": 5_000,
    "Descriptors": 15,
    "Threads": 4,
    "Tasks": 25,
    "Items in all queues": 100,
    "Log records not yet folded": 10,
}
"""Room for the calls in flight, and for pools and caches that are still filling."""
PLAYS = {
    "metrics": {
        "plays": {"aggregate": "count", "by": ["track"]},
        "listeners": {"aggregate": "unique", "field": "user"},
        "seconds": {"aggregate": "quantiles", "field": "seconds"},
    },
    "feeds": [{"feed": "played:{track}", "id": "{id}", "where": {"seconds": {"gt": 380}}}],
}


def serve(folder, port, pause_s):
    sqlite_bytes = ctypes.CDLL(_sqlite3.__file__).sqlite3_memory_used
    sqlite_bytes.restype = ctypes.c_int64

    async def measure(store, url):
        while True:
            await asyncio.sleep(pause_s)
            gc.collect()
            objects = gc.get_objects()
            queued = sum(len(each) for each in objects if type(each) is deque)
            kinds = Counter(type(each).__qualname__ for each in objects).most_common(200)
            del objects
            figures = [
                memory_mb("self", "RssAnon") - (cached_mb := sqlite_bytes() / 1e6),
                cached_mb,
                sys.getallocatedblocks(),
                len([*Path("/proc/self/fd").iterdir()]),
                threading.active_count(),
                len(asyncio.all_tasks()),
                queued,
                sum(filter(None, store.streams.background.lags.values())),
            ]
            sample = dict(zip(ALLOWED_GROWTH, figures, strict=True))
            with (folder / "samples").open("a") as file:
                more = {"cpu_s": time.process_time(), "kinds": dict(kinds)}
                print(json.dumps(sample | more), file=file)

    sites = [str(folder / site) for site in "abc"]
    settings = Settings(store=str(folder / "store"), listen=f"{LOOPBACK}:{port}", sites=sites)
    running.serve(settings, measure)


class Traffic:
    """Each method named in `MIX` is one user's visit."""

    MIX = frozendict(
        post=15, read=20, follow=3, like=10, notifications=6, watch=5, hang_up=2, events=6,
        query=5, records=5, search=4, values=6, series=4, flags=3, blob=0.3, bad=5, scrape=0.2,
    )  # fmt: skip

    def __init__(self, db, http, port, rng):
        self.db, self.http, self.port, self.rng = db, http, port, rng

    async def prepare(self):
        await self.db.streams.define("plays", PLAYS)
        await self.db.records.define("people", unique=["email"], search=["name"])
        await self.db.series.define("heat")
        await self.db.flags.set("beta", 64)
        await self.db.feeds.follow_many(
            (f"home:{n}", f"user:{self.known()}") for n in range(USERS) for _ in range(20)
        )

    def fresh(self):
        return self.rng.randbytes(8).hex()

    def known(self):
        return str(int(USERS * self.rng.random() ** 2))

    async def visit(self, name):
        await getattr(self, name)(self.fresh() if self.rng.random() < 0.25 else self.known())

    async def post(self, user):
        id = self.fresh()
        data = {"verb": "post", "actor": user, "object": self.known()}
        await self.db.feeds.add(f"user:{user}", id, data)
        if self.rng.random() < 0.2:
            await self.db.feeds.remove(f"user:{user}", id)

    async def read(self, user):
        page = await self.db.feeds.read(f"home:{user}", reactions="like", viewer=user)
        if page.next and self.rng.random() < 0.3:
            await self.db.feeds.read(f"home:{user}", cursor=page.next)

    async def follow(self, user):
        source = f"user:{self.fresh()}"
        await self.db.feeds.follow(f"home:{user}", source)
        await self.db.feeds.unfollow(f"home:{user}", source)

    async def like(self, user):
        await self.db.reactions.add(f"post:{user}", self.fresh())

    async def notifications(self, user):
        await self.db.notifications.read(f"user:{user}")
        await self.db.notifications.mark_all_seen(f"user:{user}")

    async def watch(self, user):
        async with self.db.feeds.watch(f"home:{user}", counts=self.rng.random() < 0.2) as updates:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.rng.uniform(0, 20)):
                    async for _ in updates:
                        pass

    async def hang_up(self, user):
        """A watcher that never reads, or half a request, and then a dropped connection."""
        _, writer = await asyncio.open_connection(LOOPBACK, self.port)
        watching = f"GET /v1/feeds/live?feed=home:{user} HTTP/1.1\r\nHost: {LOOPBACK}\r\n\r\n"
        half = f"POST /v1/feeds/items HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Length: 99\r\n\r\n["
        writer.write(self.rng.choice([watching, half]).encode())
        await asyncio.sleep(self.rng.uniform(0, 5))
        writer.transport.abort()

    async def events(self, user):
        plays = [
            {"id": self.fresh(), "user": user, "track": self.known(), "seconds": seconds}
            for seconds in self.rng.sample(range(400), 20)
        ]
        await self.db.streams.send("plays", plays)

    async def query(self, user):
        metric = self.rng.choice(list(PLAYS["metrics"]))
        await self.db.stats.query("plays", metric, every="hour", last="24h")

    async def records(self, user):
        fields = {"name": f"Person {user}", "email": f"{self.fresh()}@example.com"}
        record = await self.db.records.create("people", fields)
        await self.db.records.patch("people", record.id, {"seen": True})
        if self.rng.random() < 0.5:
            await self.db.records.delete("people", record.id)

    async def search(self, user):
        await self.db.records.search("people", user[:4])

    async def values(self, user):
        await self.db.values.increment(f"visits:{user}")
        await self.db.values.get(f"visits:{user}")

    async def series(self, user):
        await self.db.series.append("heat", user, {"c": self.rng.random()})
        await self.db.series.read("heat", user)

    async def flags(self, user):
        await self.db.flags.evaluate("beta", user)
        if self.rng.random() < 0.05:
            await self.db.flags.update("beta", self.rng.randrange(256))

    async def blob(self, user):
        content, name = self.rng.randbytes(100_000), self.fresh()
        await self.db.cold.put(name, content)
        assert await self.db.cold.get(name) == content
        await self.db.cold.delete(name)

    async def bad(self, user):
        method, path, body = self.rng.choice(
            [
                ("GET", f"/{user}", None),
                ("GET", f"/v1/feeds/items?feed={user}&cursor=nonsense", None),
                ("GET", f"/v1/streams/s{user}/metrics/m", None),
                ("GET", f"/v1/collections/c{user}/records/1", None),
                ("POST", "/v1/feeds/items", b'[{"feed": 1'),
                ("POST", "/v1/streams/plays/events", b"\xff"),
            ]
        )
        async with self.http.request(method, path, data=body) as response:
            assert 400 <= response.status < 500, (path, response.status)

    async def scrape(self, user):
        async with self.http.get("/metrics", raise_for_status=True) as response:
            await response.read()


async def drive(port, seconds, rate, rng):
    """Returns how many visits were made, and how many failed in each way."""
    url, failures = f"http://{LOOPBACK}:{port}", Counter()
    async with rillfold.open_async(url) as db, aiohttp.ClientSession(url) as http:
        traffic = Traffic(db, http, port, rng)
        await traffic.prepare()

        async def visit(name):
            try:
                await traffic.visit(name)
            except Exception as error:
                failures[f"{name}: {error!r}"] += 1

        names = rng.choices(list(Traffic.MIX), list(Traffic.MIX.values()), k=int(seconds * rate))
        began = time.monotonic()
        async with asyncio.TaskGroup() as visits:
            for number, name in enumerate(names):
                await asyncio.sleep(began + number / rate - time.monotonic())
                visits.create_task(visit(name))
    return len(names), failures


def report(samples):
    """Prints the median of each quarter, and returns the names of what grew."""
    size = len(samples) // 4
    quarters = [samples[n * size : (n + 1) * size] for n in range(4)]
    grown = []
    print("| Median of each quarter | 1st | 2nd | 3rd | 4th |\n|---|--:|--:|--:|--:|")
    for name, allowed in ALLOWED_GROWTH.items():
        medians = [statistics.median(sample[name] for sample in quarter) for quarter in quarters]
        print(f"| {name} | {' | '.join(f'{median:,.0f}' for median in medians)} |")
        if medians[3] - medians[1] > allowed:
            grown.append(name)
    gained = Counter(samples[-1]["kinds"]) - Counter(quarters[1][0]["kinds"])
    print("Objects gained since the warm-up:", gained.most_common(8))
    return grown


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=40, help="visits a second")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    seconds = options.minutes * 60
    if options.serve:
        return serve(Path(options.serve[0]), options.serve[1], seconds / SAMPLES)
    with scratch_folder() as folder:
        port = free_port()
        command = [sys.executable, "-m", __spec__.name, "--minutes", options.minutes]
        command += ["--serve", folder, port]
        with Process(command, folder / "log") as server:
            server.wait_until(lambda: listening(port))
            print(f"Seed {options.seed}. Samples go to {folder / 'samples'}", flush=True)
            rng = random.Random(options.seed)
            visits, failures = asyncio.run(drive(port, seconds, options.rate, rng))
            server.stop()
        samples = list(map(json.loads, (folder / "samples").read_text().splitlines()))[:SAMPLES]
        complaints = server.log.read_text()
    grown = report(samples)
    share = samples[-1]["cpu_s"] / seconds
    print(f"{visits:,} visits, {failures.total()} failed. The server used {share:.0%} of a core.")
    problems = [*(f"{name} grew." for name in grown), *failures, *complaints.splitlines()[:40]]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
