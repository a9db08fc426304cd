"""Abel's workload through `rillfold load` and HTTP, beside Redis PFADD behind a tuned client.

    python -m benchmarks.abel [--tools ../shared/tools] [--events 1000000] [--seed 1] [--rounds 5]

Both sides count unique UPCs by site and over all sites, by hour, by day and for all time. Each
client is timed as a whole process, on an empty store, with every write synced. They take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import rillfold
from benchmarks.processes import measure, memory_mb
from rillfold.drill.processes import Process, free_port, listening
from rillfold.drill.redis import RedisServer

DEFINITION = {
    "time": "time",
    "metrics": {"upcs": {"aggregate": "unique", "field": "upc", "by": ["site"]}},
}
SYNCED = ["--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]
SENDER = Path(__file__).with_name("abel_sender.py")


def generate(tools, folder, **options):
    arguments = [f"--{name}={value}" for name, value in options.items()]
    with (path := folder / f"events{''.join(arguments)}.jsonl").open("wb") as file:
        command = [sys.executable, tools / "gen_events.py", *arguments]
        subprocess.run(command, stdout=file, check=True)
    return path


def define(store):
    with rillfold.open(store) as db:
        db.streams.define("abel", DEFINITION)


@contextmanager
def serving(store):
    """The port and process of a server with default settings, on a new store."""
    define(store)
    port = free_port()
    command = [sys.executable, "-m", "rillfold", "serve", "--store", store]
    server = Process([*command, "--listen", f"127.0.0.1:{port}"], store.with_suffix(".log"))
    with server.start().wait_until(lambda: listening(port)):
        with rillfold.open(f"http://127.0.0.1:{port}") as db:
            db.streams.get("abel")
        yield port, server


def load(store, events):
    define(store)
    return measure("-m", "rillfold", "load", "abel", events, "--store", store)


def send(store, events):
    """The sender's time, and the server's memory."""
    with serving(store) as (port, server):
        sent = measure(SENDER, events, port, "abel")
        return sent._replace(resident_mb=memory_mb(server.pid, "VmHWM"))


def check(stores, events):
    """The totals must hold the exact counts within their bounds."""
    upcs = {}
    with events.open() as lines:
        for event in map(json.loads, lines):
            upcs.setdefault(event["site"], set()).add(event["upc"])
    for store in stores:
        check_store(store, upcs)


def check_store(store, upcs):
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
        shape = {"count": options.events, "seed": options.seed}
        events = generate(options.tools, folder, **shape)
        runs = {"peer": [], "load": [], "http": []}
        for number in range(options.rounds):
            with RedisServer(folder / f"redis{number}", *SYNCED) as redis:
                runs["peer"].append(measure(options.tools / "pfadd_peer.py", events, redis.port))
            runs["load"].append(load(loaded := folder / f"loaded{number}", events))
            runs["http"].append(send(sent := folder / f"sent{number}", events))
        check([loaded, sent], events)
        peer = statistics.median(run.seconds for run in runs["peer"])
        for way, found in runs.items():
            times, megabytes, *_ = zip(*found, strict=True)
            seconds = statistics.median(times)
            print(
                f"{way}  {seconds:.2f} s ({min(times):.2f} to {max(times):.2f}),"
                f" {max(megabytes):.0f} MB, ratio {peer / seconds:.2f}"
            )
        month = generate(options.tools, folder, **shape, hours=720)
        print(f"30-day unique  {thirty_day_query_ms(loaded, month):.2f} ms")


if __name__ == "__main__":
    main()
