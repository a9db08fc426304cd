"""Backup and restore: time and peak memory, beside SQLite's own page-by-page backup. Linux only.

    python -m benchmarks.backup [--events 1000000] [--items 200000] [--cassandra]

Each step is a `rillfold` command, start-up included. With --cassandra, the backup is also
restored into one Cassandra node with one Kafka broker, and made again from there.
"""

import argparse
import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import rillfold
from benchmarks import processes
from rillfold.drill.cassandra import Cassandra
from rillfold.drill.kafka import Kafka

START = 1_700_000_000
BATCH = 10_000
DEFINITION = {
    "time": "time",
    "metrics": {
        "plays": {"aggregate": "count", "by": ["track"], "every": ["day"]},
        "listeners": {"aggregate": "unique", "field": "user", "by": ["country"]},
        "seconds": {"aggregate": "quantiles", "field": "seconds"},
    },
}


def fill(folder, events, items):
    rng = random.Random(1)
    with rillfold.open(folder, background=False) as db:
        db.streams.define("plays", DEFINITION)
        for first in range(0, events, BATCH):
            batch = [
                {
                    "time": START + n * 7 * 86_400 // events,
                    "user": f"u{rng.randrange(100_000)}",
                    "track": f"t{rng.randrange(2000)}",
                    "country": f"c{rng.randrange(20)}",
                    "seconds": rng.randrange(600),
                }
                for n in range(first, min(first + BATCH, events))
            ]
            db.streams.send("plays", batch)
        db.streams.wait("plays")
        for first in range(0, items, BATCH):
            db.feeds.add_many(
                {
                    "feed": f"user:{rng.randrange(10_000)}",
                    "id": f"post:{n}",
                    "time": START + n,
                    "data": {"verb": "post", "title": rng.randbytes(20).hex()},
                }
                for n in range(first, min(first + BATCH, items))
            )


def measure(what, *arguments):
    seconds, resident_mb, own_mb, output = processes.measure("-m", "rillfold", *arguments)
    print(
        f"{what:22} {seconds:6.1f} s, at most {resident_mb:4.0f} MB resident, {own_mb:4.0f} its own"
    )
    return output


def copy_pages(folder, to):
    began = time.perf_counter()
    for path in folder.glob("*.db"):
        with closing(sqlite3.connect(path)) as old, closing(sqlite3.connect(to / path.name)) as new:
            old.backup(new)
    size = sum(path.stat().st_size for path in to.glob("*.db"))
    print(f"{'SQLite page copy':22} {time.perf_counter() - began:6.1f} s for {size:,} bytes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("--cassandra", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, file = folder / "source", folder / "backup"
        # In a process of its own, since a child's peak memory starts from its parent's.
        filling = get_context("spawn").Process(
            target=fill, args=(source, options.events, options.items)
        )
        filling.start()
        filling.join()
        if filling.exitcode:
            sys.exit("Filling the store failed.")
        copy_pages(source, folder)
        query = ["stats", "plays", "plays", "--by", "track", "--json"]
        answer = measure("A query, for scale", *query, "--store", source)
        summary = measure("Backup from SQLite", "backup", file, "--store", source)

        def restore(kind, *target):
            measure(f"Restore to {kind}", "restore", file, *target)
            if measure("The same query", *query, *target) != answer:
                sys.exit("The restored store gives another answer.")

        restore("SQLite", "--store", folder / "target")
        if options.cassandra:
            with Cassandra(folder / "cassandra") as cassandra, Kafka(folder / "kafka") as kafka:
                target = ["--store", cassandra.url(), "--log", kafka.url()]
                restore("Cassandra", *target)
                measure("Backup from Cassandra", "backup", folder / "again", *target)
        print(summary, end="")


if __name__ == "__main__":
    main()
