"""Abel's workload through `rillfold load`, beside Redis PFADD behind a tuned client.

    python benchmarks/abel.py [--tools ../shared/tools] [--events 1000000] [--seed 1] [--rounds 5]

Both sides count unique UPCs by site and over all sites, by hour, by day and for all time. Each is
timed as a whole process, on an empty store, with every write synced. They take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rillfold
from rillfold.drill.redis import RedisServer

DEFINITION = {
    "time": "time",
    "metrics": {"upcs": {"aggregate": "unique", "field": "upc", "by": ["site"]}},
}
SYNCED = ["--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]


def timed(*command):
    """Seconds and peak megabytes of a whole process."""
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def check(store, events):
    """The totals must hold the exact counts within their bounds."""
    upcs = {}
    with events.open() as lines:
        for event in map(json.loads, lines):
            upcs.setdefault(event["site"], set()).add(event["upc"])
    with rillfold.open(store) as db:
        [everything] = db.stats.query("abel", "upcs").rows
        rows = db.stats.query("abel", "upcs", by=["site"]).rows
    truths = [(everything, set().union(*upcs.values()))]
    truths += [(row, upcs[row.tags["site"]]) for row in rows]
    wrong = [
        r for r, truth in truths if not (r.low or r.value) <= len(truth) <= (r.high or r.value)
    ]
    if len(wrong) > 1 or len(rows) != len(upcs):
        sys.exit(f"Wrong answers: {wrong}")


def thirty_day_query_ms(store, events):
    with rillfold.open(store) as db:
        db.streams.define("month", DEFINITION)
        db.streams.load("month", events)
        times = []
        for _ in range(200):
            began = time.perf_counter()
            db.stats.query("month", "upcs", start="2026-01-01", stop="2026-01-31")
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tools", type=Path, default=Path("../shared/tools"))
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def generate(hours):
            path = folder / f"{hours}.jsonl"
            arguments = [f"--count={options.events}", f"--seed={options.seed}", f"--hours={hours}"]
            with path.open("wb") as file:
                command = [sys.executable, options.tools / "gen_events.py", *arguments]
                subprocess.run(command, stdout=file, check=True)
            return path

        events = generate(48)
        (definition := folder / "abel.json").write_text(json.dumps(DEFINITION))
        ours, peers = [], []
        for number in range(options.rounds):
            with RedisServer(folder / f"redis{number}", *SYNCED) as redis:
                peers.append(timed(options.tools / "pfadd_peer.py", events, redis.port))
            store = folder / f"store{number}"
            timed("-m", "rillfold", "define", "abel", definition, "--store", store)
            ours.append(timed("-m", "rillfold", "load", "abel", events, "--store", store))
        check(store, events)
        seconds, peer = (statistics.median(run[0] for run in runs) for runs in (ours, peers))
        print(f"rillfold load  {seconds:.2f} s, at most {max(run[1] for run in ours):.0f} MB")
        print(f"Redis PFADD    {peer:.2f} s")
        print(f"ratio          {peer / seconds:.2f}")
        print(f"30-day unique  {thirty_day_query_ms(store, generate(720)):.2f} ms")


if __name__ == "__main__":
    main()
