"""From the smallest cost to the largest: starting, idling, and ten times the usual data.

    python -m benchmarks.scale [--tools ../shared/tools] [--parts start events keys items]

Each job is a process of its own, on an empty SQLite store, and its result is checked.
"""

import argparse
import json
import os
import random
import statistics
import time
from pathlib import Path

import rillfold
from benchmarks import abel
from benchmarks.processes import measure, memory_mb
from rillfold.drill.processes import scratch_folder

START = 1_767_225_600
IDLE_S = 20
BATCH = 100_000
ITEMS_PER_FEED = 100


def start(folder, options):
    for words in (["-c", "pass"], ["-c", "import rillfold"], ["-m", "rillfold", "--help"]):
        seconds = statistics.median(measure(*words).seconds for _ in range(15))
        print(f"python {' '.join(words)}: {seconds * 1000:.0f} ms")
    with abel.serving(folder / "store") as (_, server):
        time.sleep(2)
        before_s = processor_s(server.pid)
        time.sleep(IDLE_S)
        share = (processor_s(server.pid) - before_s) / IDLE_S
        print(f"An idle server: {memory_mb(server.pid, 'VmRSS'):.0f} MB, {share:.2%} of a core")


def processor_s(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def events(folder, options):
    """Abel's workload, for ten times as long."""
    for size in (10**6, 10**7):
        file = abel.generate(options.tools, folder, count=size, hours=48 * size // 10**6)
        loaded = abel.load(store := folder / f"events{size}", file)
        abel.check([store], file)
        report(f"{size:,} events", loaded, store, lambda db: db.stats.query("abel", "upcs"))


def keys(folder, options):
    """Two events for each value of a tag, in no order. A value has three totals."""
    definition = {"time": "time", "metrics": {"n": {"aggregate": "count", "by": ["user"]}}}
    for size in (10**5, 10**6):
        users = [*range(size)] * 2
        random.shuffle(users)
        lines = (json.dumps({"time": START, "user": f"u{user}"}) + "\n" for user in users)
        (file := folder / "keys.jsonl").write_text("".join(lines))
        with rillfold.open(store := folder / f"keys{size}") as db:
            db.streams.define("s", definition)

        def query(db, size=size):
            [row] = db.stats.query("s", "n", where={"user": f"u{random.randrange(size)}"}).rows
            assert row.value == 2

        loaded = measure("-m", "rillfold", "load", "s", file, "--store", store)
        report(f"{size:,} values of a tag", loaded, store, query)


def items(folder, options):
    """A backfill of items with data, feed by feed, and then more in no order.

    A reader follows 100 feeds.
    """
    for size in (10**6, 10**7):
        store = folder / f"items{size}"
        sources = range(size // ITEMS_PER_FEED)
        added = measure("-m", __spec__.name, "--add", store, size, 0)
        with rillfold.open(store) as db:
            db.feeds.follow_many(
                (f"home:{n}", f"user:{s}") for n in range(200) for s in random.sample(sources, 100)
            )

        def page(db):
            assert len(db.feeds.read(f"home:{random.randrange(200)}", 50).items) == 50

        report(f"{size:,} feed items", added, store, page)
        added = measure("-m", __spec__.name, "--add", store, BATCH, len(sources))
        report(f"Then {BATCH:,} more, to any of their feeds", added, store, page)


def add(store, size, among):
    """With `among`, each item goes to a random one of that many feeds."""

    def item(n):
        feed = random.randrange(among) if among else n // ITEMS_PER_FEED
        return f"user:{feed}", f"{among}:{n}", START + random.randrange(10**7), {"n": n}

    with rillfold.open(store) as db:
        for first in range(0, size, BATCH):
            db.feeds.add_many(map(item, range(first, first + BATCH)))


def report(what, measured, store, read):
    times = []
    with rillfold.open(store) as db:
        for _ in range(200):
            began = time.perf_counter()
            read(db)
            times.append(time.perf_counter() - began)
    disk_mb = sum(path.stat().st_size for path in store.iterdir()) / 1e6
    cells = f"{measured.seconds:.1f} | {measured.own_mb:.0f} | {disk_mb:,.0f}"
    print(f"| {what} | {cells} | {statistics.median(times) * 1000:.2f} |", flush=True)


def main():
    parts = {part.__name__: part for part in (start, events, keys, items)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--add", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.add:
        return add(options.add[0], *map(int, options.add[1:]))
    print("| Job | Seconds | Peak own MB | On disk, MB | A read, ms |\n|---|--:|--:|--:|--:|")
    for name in options.parts:
        with scratch_folder() as folder:
            parts[name](folder, options)
    return None


if __name__ == "__main__":
    main()
