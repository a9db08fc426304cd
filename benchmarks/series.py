"""What the newest 50 points of a series cost: short, long, and across five empty years.

python benchmarks/series.py fill STORE
python benchmarks/series.py time STORE
"""

import argparse
import statistics
import time

import rillfold

NAME = "benchmark"
START = 1_600_000_000
YEAR = 365 * 86_400
BATCH = 20_000
ROUNDS = 300

SHAPES = {
    "1,000 points": range(START, START + 1000),
    "1M points": range(START, START + 1_000_000),
    "1,000 points, the last 25 five years later": [
        *range(START, START + 975),
        *range(START + 5 * YEAR, START + 5 * YEAR + 25),
    ],
}


def fill(db):
    db.series.define(NAME, span="1h")
    for key, times in SHAPES.items():
        for start in range(0, len(times), BATCH):
            batch = times[start : start + BATCH]
            db.series.append_many(NAME, [(key, {"c": at % 40}, at) for at in batch])


def measure(db):
    """The shapes take turns, so that the machine's moods fall on all alike."""
    taken = {key: [] for key in SHAPES}
    for _ in range(ROUNDS):
        for key, times in SHAPES.items():
            began = time.perf_counter()
            page = db.series.read(NAME, key, limit=50)
            taken[key].append(time.perf_counter() - began)
            assert [point.time.timestamp() for point in page.points] == list(times[:-51:-1])
    medians = {key: statistics.median(seconds) for key, seconds in taken.items()}
    for key, median in medians.items():
        print(f"{key:45} {median * 1000:6.2f} ms  {median / medians['1,000 points']:5.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["fill", "time"])
    parser.add_argument("store", help="a folder or a URL")
    arguments = parser.parse_args()
    with rillfold.open(arguments.store, background=False, retry_s=60) as opened:
        (fill if arguments.step == "fill" else measure)(opened)
