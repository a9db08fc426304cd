"""What an archive costs, and how long undoing takes.

    python benchmarks/archive.py [--data ../shared/data/wikipedia-edits.jsonl.gz] [--days 5]

The Wikipedia edits are repeated with a later date for each day, and loaded a file a day.
"""

import argparse
import gzip
import tempfile
import time
from pathlib import Path

import rillfold

METRICS = {
    "edits": {"aggregate": "count", "by": ["channel"]},
    "editors": {"aggregate": "unique", "field": "user", "by": ["channel"]},
}
PLAIN = {"time": "time", "metrics": METRICS}
ADDED = {"metrics": METRICS | {"added": {"aggregate": "sum", "field": "added"}}}


def timed(what, work):
    began = time.perf_counter()
    result = work()
    print(f"{what:<45}{time.perf_counter() - began:>8.2f} s", flush=True)
    return result


def measure(folder, files, count):
    with rillfold.open(folder / "plain", background=False) as db:
        db.streams.define("s", PLAIN)
        timed("Load, with no archive", lambda: [db.streams.load("s", file) for file in files])
    with rillfold.open(folder / "store", background=False) as db:
        definition = PLAIN | {"archive": str(folder / "archive"), "retention": {"log": "1s"}}
        db.streams.define("s", definition)
        timed("Load, with an archive", lambda: [db.streams.load("s", file) for file in files])
        for what, pattern in [("JSON", "*.jsonl"), ("Parquet", "*.parquet"), ("_log", "*.zst")]:
            size = sum(file.stat().st_size for file in folder.rglob(pattern))
            print(f"{what:<45}{size / 1e6:>8.1f} MB")
        time.sleep(1)
        db.streams.sweep()
        db.streams.define("s", definition | ADDED)
        timed("Fill a new metric from the archive", lambda: db.streams.wait("s"))
        timed("Unload one day", lambda: db.streams.unload("s", files[0]))
        erased = timed("Erase one editor", lambda: db.streams.erase("s", {"user": "ClueBot NG"}))
        left = count * (len(files) - 1) - erased.events
        assert erased.events and db.stats.query("s", "edits").rows[0].value == left
        print(f"{count * len(files):,} events, of which {erased.events:,} were erased")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="../shared/data/wikipedia-edits.jsonl.gz")
    parser.add_argument("--days", type=int, default=5, choices=range(2, 31))
    options = parser.parse_args()
    lines = gzip.decompress(options.data.read_bytes())
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, f"{day}.jsonl") for day in range(1, options.days + 1)]
        for day, file in enumerate(files, 1):
            file.write_bytes(lines.replace(b'"2015-09-12T', b'"2015-09-%02dT' % day))
        measure(Path(name), files, lines.count(b"\n"))


if __name__ == "__main__":
    main()
