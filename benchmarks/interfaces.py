"""Feeds and stats through Python, HTTP and the command line, on small and large inputs.

    python benchmarks/interfaces.py [--seed 1]

One caller at a time, on SQLite, with every write synced. HTTP is the Python client and a server
on this machine. A command's time is that of its whole process. Prints medians, in milliseconds.
"""

import argparse
import csv
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import rillfold
from rillfold.drill.processes import Process, free_port, listening
from rillfold.times import DAY, spell, to_us

RILLFOLD = [sys.executable, "-m", "rillfold"]
BUDGET_S = 1.0
START_US = to_us("2026-01-01")
DEFINITION = {
    "time": "time",
    "metrics": {
        "plays": {"aggregate": "count", "by": ["country", "track"]},
        "listeners": {"aggregate": "unique", "field": "user", "by": ["country"]},
        "seconds": {"aggregate": "quantiles", "field": "seconds"},
    },
}


def median_ms(work):
    times = []
    while sum(times) < BUDGET_S and len(times) < 200:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def events(rng, count):
    """Skewed, and out of order over 30 days."""
    return [
        {
            "time": spell(START_US + rng.randrange(30 * DAY)),
            "user": f"u{rng.randrange(200_000)}",
            "track": f"t{int(rng.paretovariate(0.9)) % 500}",
            "country": f"c{int(rng.expovariate(0.4))}",
            "seconds": rng.randint(1, 400),
        }
        for _ in range(count)
    ]


def cases(rng, folder):
    """Each name, with its call and its command."""
    ids = map(str, itertools.count())
    one, many = events(rng, 1), events(rng, 10_000)
    for name, rows in (("small.csv", many[:100]), ("large.csv", events(rng, 100_000))):
        with (folder / name).open("w") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def load(name):
        path = folder / name
        return lambda db: db.streams.load("s", path, again=True), f"load s {path} --again"

    def add_many(db):
        db.feeds.add_many((f"user:{n % 5000}", next(ids), None, {"n": n}) for n in range(10_000))

    return {
        "Add 1 item": (lambda db: db.feeds.add("user:1", next(ids), {"n": 1}), None),
        "Add 10,000 items": (add_many, None),
        "Page of 20, 10 follows": (lambda db: db.feeds.read("home:10"), "feed home:10"),
        "Page of 20, 5,000 follows": (lambda db: db.feeds.read("home:5000"), "feed home:5000"),
        "Count, buffered": (lambda db: db.stats.count("direct", tags={"a": 1}), None),
        "Send 1 event, folded": (lambda db: db.streams.send("s", one, wait=True), None),
        "Send 10,000 events, folded": (lambda db: db.streams.send("s", many, wait=True), None),
        "Load 100 CSV rows": load("small.csv"),
        "Load 100,000 CSV rows": load("large.csv"),
        "Query 1 row": (lambda db: db.stats.query("s", "listeners"), "stats s listeners"),
        "Query by hour and country": (
            lambda db: db.stats.query("s", "plays", every="hour", by=["country"]),
            "stats s plays --every hour --by country --json",
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    rng = random.Random(parser.parse_args().seed)
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        serve = [*RILLFOLD, "serve", "--store", folder / "served", "--listen", f"127.0.0.1:{port}"]
        with (
            Process(serve, folder / "log").start().wait_until(lambda: listening(port)),
            rillfold.open(folder / "local") as local,
            rillfold.open(f"http://127.0.0.1:{port}") as remote,
        ):
            for db in (local, remote):
                db.streams.define("s", DEFINITION)
                db.feeds.follow_many(
                    (f"home:{k}", f"user:{n}") for k in (10, 5000) for n in range(k)
                )
            print("| Work | Python | HTTP | Command |\n|---|--:|--:|--:|")
            for title, (call, command) in cases(rng, folder).items():
                runs = [partial(call, local), partial(call, remote)]
                if command:
                    words = [*RILLFOLD, *command.split(), "--store", folder / "local"]
                    runs.append(partial(subprocess.run, words, check=True, capture_output=True))
                cells = [f"{median_ms(run):.3g}" for run in runs]
                cells = [f"{float(cell):,g}" for cell in cells] + [""] * (not command)
                print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
