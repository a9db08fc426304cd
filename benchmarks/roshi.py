"""Rillfold's roshi-server and roshi-walker beside Roshi's, on the same Redis servers.

    python benchmarks/roshi.py --roshi FOLDER [--rows NAME,...] [--seconds S] [--rounds N]

FOLDER holds Roshi's built `roshi-server` and `roshi-walker`. Needs `wrk` and `redis-server`.
Both sides run at their default flags, take turns, and get the same requests. Before a row of
reads is timed, their replies are checked to be equal. Writes are read back through the other side.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from rillfold.drill.processes import LOOPBACK, Process, free_port, listening
from rillfold.drill.redis import RedisFarm

KEYS = 10_000
MEMBERS = 50
LONG_KEYS = 20
LONG_MEMBERS = 5000
EPOCH_S = 1_790_000_000
SPAN_S = 30 * 86_400
DISTINCT_REQUESTS = 500
CHECKED_REQUESTS = 3
RILLFOLD = [sys.executable, "-m", "rillfold"]

# wrk cycles through prepared requests. In a write, @ stands for digits that rise with every request
# and # for digits that differ in every run (digits are base64 too). So each tuple is a new member,
# and each run starts on empty keys.
WRK_SCRIPT = """
local prepared, sent, first = {}, 0, 0
function init(args)
  first = tonumber(args[2])
  for line in io.lines(args[1]) do
    local method, target, body = line:match("(%S+) (%S+) (.*)")
    body = body:gsub("@", ("@"):rep(10)):gsub("#", args[2])
    prepared[#prepared + 1] = wrk.format(method, target, nil, body)
  end
end
function request()
  sent = sent + 1
  local text = prepared[sent % #prepared + 1]
  if text:byte() == 71 then return text end
  return (text:gsub("@+", string.format("%010d", first + sent)))
end
function done(summary, latency)
  local e = summary.errors
  io.write(string.format("RESULT %d %f %f %d\\n", summary.requests, summary.duration / 1e6,
    latency:percentile(99) / 1000, e.connect + e.read + e.write + e.status + e.timeout))
end
"""

Request = tuple[str, str, str]


class Row(NamedTuple):
    name: str
    title: str
    connections: int
    target: float
    request: Callable[[random.Random], Request]
    shards: int = 1
    roshi_flags: tuple[str, ...] = ()
    stretch: int = 1
    """How many times longer Roshi runs, where few of its requests finish in a second."""


def b64(text: str) -> str:
    return b64encode(text.encode()).decode()


def some_keys(rng, count):
    return [f"user:{n}" for n in rng.sample(range(KEYS), count)]


def select(query, keys) -> Request:
    return "GET", f"/?{query}", json.dumps([b64(key) for key in keys])


def fan_in(count):
    return lambda rng: select("limit=50&coalesce=true", some_keys(rng, count))


def one_key(rng):
    return select("limit=10", some_keys(rng, 1))


@cache
def stored():
    """Each key's (score, member). Scores are distinct, because Roshi shuffles ties."""
    sizes = {f"user:{n}": MEMBERS for n in range(KEYS)}
    sizes |= {f"busy:{n}": LONG_MEMBERS for n in range(LONG_KEYS)}
    times_ms = iter(random.Random(1).sample(range(SPAN_S * 1000), sum(sizes.values())))
    return {
        key: sorted((EPOCH_S + at / 1000, f"post:{at}") for at in islice(times_ms, size))
        for key, size in sizes.items()
    }


def cursor_page(query, count):
    """A page that starts at one of the first key's own members."""

    def request(rng):
        keys = some_keys(rng, count)
        score, member = rng.choice(stored()[keys[0]][10:])
        bits = int.from_bytes(struct.pack(">d", score))
        return select(f"{query}&start={bits}A{quote(urlsafe_b64encode(member.encode()))}", keys)

    return request


def long_keys(rng, count):
    return [f"busy:{n}" for n in rng.sample(range(LONG_KEYS), count)]


def writes(method, count):
    def request(rng):
        tuples = [
            f'{{"key":"#{rng.randrange(KEYS):06}","score":@.5,"member":"@{rng.randrange(10**6):06}"}}'
            for _ in range(count)
        ]
        return method, "/", f"[{','.join(tuples)}]"

    return request


ONE_REPLICA = ("-farm.read.strategy=SendOneReadOne",)
ROWS = [
    Row("fan100", "Newest 50 over 100 keys", 16, 10, fan_in(100), stretch=2),
    Row("fan1000", "Newest 50 over 1,000 keys", 8, 15, fan_in(1000), stretch=3),
    Row("select", "Newest 10 of one key", 64, 1.3, one_key),
    Row("select1", "Newest 10 of one key", 1, 1, one_key),
    Row("fan1", "Newest 50 over 100 keys", 1, 1, fan_in(100)),
    Row("cursor", "Cursor page of one key", 64, 1, cursor_page("limit=10", 1)),
    Row(
        "cursor100", "Cursor page over 100 keys", 16, 1, cursor_page("limit=50&coalesce=true", 100)
    ),
    Row(
        "many",
        "Newest 10 of each of 100 keys",
        16,
        1,
        lambda rng: select("limit=10", some_keys(rng, 100)),
    ),
    Row(
        "skewed",
        "Newest 50 over 100 keys, 3 of them busy",
        16,
        1,
        lambda rng: select("limit=50&coalesce=true", some_keys(rng, 97) + long_keys(rng, 3)),
    ),
    Row(
        "long",
        "Newest 1,000 of a key of 5,000",
        16,
        1,
        lambda rng: select("limit=1000", long_keys(rng, 1)),
    ),
    Row("one100", "100 keys, Roshi on SendOneReadOne", 16, 0, fan_in(100), 1, ONE_REPLICA),
    Row("one1000", "1,000 keys, Roshi on SendOneReadOne", 8, 0, fan_in(1000), 1, ONE_REPLICA),
    Row("insert100", "Insert 100 tuples", 64, 2, writes("POST", 100)),
    Row("insert", "Insert 1 tuple", 64, 1.5, writes("POST", 1)),
    Row("insert1", "Insert 1 tuple", 1, 1, writes("POST", 1)),
    Row("delete100", "Delete 100 tuples", 64, 1, writes("DELETE", 100)),
    Row("delete", "Delete 1 tuple", 64, 1, writes("DELETE", 1)),
    Row("fan100x4", "Four shards: newest 50 over 100 keys", 16, 1, fan_in(100), 4),
    Row("selectx4", "Four shards: newest 10 of one key", 64, 1, one_key, 4),
    Row("insert100x4", "Four shards: insert 100 tuples", 64, 1, writes("POST", 100), 4),
]


def call(port, method, target, body):
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
        connection.request(method, target, body)
        reply = connection.getresponse()
        if reply.status != 200:
            sys.exit(f"{method} {target} gave {reply.status}: {reply.read()[:300]}")
        return json.load(reply)


class Bench:
    """Three replicas of so many shards, loaded, with both programs in front."""

    def __init__(self, stack, folder, shards, options):
        self.stack, self.folder, self.options = stack, folder, options
        self.farm = stack.enter_context(RedisFarm(folder, [shards] * 3))
        self.next_score = EPOCH_S
        self.ours = self.serve([*RILLFOLD, "roshi-server"])
        self.theirs = {}
        self.load()

    def serve(self, command):
        port = free_port()
        flags = [f"-redis.instances={self.farm.instances()}", f"-http.address={LOOPBACK}:{port}"]
        server = self.stack.enter_context(Process([*command, *flags], self.folder / f"{port}.log"))
        server.wait_until(lambda: listening(port))
        return port

    def load(self):
        tuples = [
            {"key": b64(key), "score": score, "member": b64(member)}
            for key, members in stored().items()
            for score, member in members
        ]
        for start in range(0, len(tuples), 20_000):
            call(self.ours, "POST", "/", json.dumps(tuples[start : start + 20_000]))

    def run(self, row):
        if row.roshi_flags not in self.theirs:
            command = [self.options.roshi / "roshi-server", *row.roshi_flags]
            self.theirs[row.roshi_flags] = self.serve(command)
        ports = self.theirs[row.roshi_flags], self.ours
        rng = random.Random(row.name)
        requests = [row.request(rng) for _ in range(DISTINCT_REQUESTS)]
        for request in requests[:CHECKED_REQUESTS]:
            self.check(request, ports)
        (self.folder / "requests").write_text("".join(" ".join(r) + "\n" for r in requests))
        (self.folder / "wrk.lua").write_text(WRK_SCRIPT)
        rounds = [[self.wrk(port, row) for port in ports] for _ in range(self.options.rounds)]
        return [
            [statistics.median(figures) for figures in zip(*side, strict=True)]
            for side in zip(*rounds, strict=True)
        ]

    def check(self, request, ports):
        method, target, body = request
        if method == "GET":
            theirs, ours = (call(port, *request)["records"] for port in ports)
            if theirs != ours or not ours:
                sys.exit(f"The replies to {target} differ, or are empty.")
            return
        for writer, reader in (ports, ports[::-1]):
            self.next_score += 1
            batch = body.replace("@", str(self.next_score)).replace("#", str(self.next_score))
            call(writer, "POST", target, batch)
            call(writer, method, target, batch)
            time.sleep(0.02)  # Roshi may show what its third replica has yet to delete.
            sent = json.loads(batch)
            found = call(reader, "GET", "/?limit=1000&coalesce=1", json.dumps([sent[0]["key"]]))
            if (sent[0] in found["records"]) != (method == "POST"):
                sys.exit(f"A {method} through one side does not show through the other.")

    def wrk(self, port, row):
        self.next_score += 1_000_000
        duration_s = self.options.seconds * (1 if port == self.ours else row.stretch)
        command = ["wrk", "-t1", f"-c{row.connections}", f"-d{duration_s}s"]
        command += ["--timeout", "30s", "-s", self.folder / "wrk.lua", f"http://{LOOPBACK}:{port}"]
        command += ["--", self.folder / "requests", str(self.next_score)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        requests, seconds, p99_ms, errors = map(float, output.rpartition("RESULT")[2].split())
        if errors or not requests:
            sys.exit(f"{row.name}: requests failed, or none finished.\n{output}")
        self.settle()
        # The requests in flight at the end count as half done, or a slow side would look slower.
        return (requests + row.connections / 2) / seconds, p99_ms

    def settle(self):
        """Waits out the requests that wrk abandoned, so that they do not slow the other side."""
        while True:
            began = time.monotonic()
            for port in (self.ours, *self.theirs.values()):
                call(port, *select("limit=1", ["user:0"]))
            if time.monotonic() - began < 0.01:
                return

    def walk(self):
        """Seconds from launch to exit, with the rate limit out of the way."""
        flags = [f"-redis.instances={self.farm.instances()}", f"-http.address={LOOPBACK}:0"]
        flags += ["-once", "-max.keys.per.second=100000000"]
        seconds = []
        for command in ([self.options.roshi / "roshi-walker"], [*RILLFOLD, "roshi-walker"]):
            began = time.monotonic()
            subprocess.run([*command, *flags], check=True, capture_output=True)
            seconds.append(time.monotonic() - began)
        return seconds


def main():
    names = ["walk", *(row.name for row in ROWS)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--roshi", type=Path, default=os.environ.get("RILLFOLD_TEST_ROSHI"))
    parser.add_argument("--rows", default=",".join(names), help="some of %(default)s")
    parser.add_argument("--seconds", type=int, default=1, help="of each run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side, for a median")
    options = parser.parse_args()
    chosen = options.rows.split(",")
    if options.roshi is None or not set(chosen) <= set(names):
        parser.error(f"give --roshi FOLDER, and rows from {','.join(names)}")

    print(
        "| Work | Connections | Roshi /s | Rillfold /s | Ratio | Roshi p99 ms | Rillfold p99 ms |"
    )
    print("|---|---:|---:|---:|---:|---:|---:|")
    missed = []
    for shards in (1, 4):
        rows = [row for row in ROWS if row.name in chosen and row.shards == shards]
        walking = shards == 1 and "walk" in chosen
        if not rows and not walking:
            continue
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            bench = Bench(stack, Path(folder), shards, options)
            if walking:
                theirs, ours = ((KEYS + LONG_KEYS) / seconds for seconds in bench.walk())
                print(
                    f"| Full walk, keys | | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} | | |"
                )
                missed += ["walk"] * (ours < theirs)
            for row in rows:
                (theirs, their_p99), (ours, our_p99) = bench.run(row)
                print(
                    f"| {row.title} | {row.connections} | {theirs:,.1f} | {ours:,.1f} "
                    f"| {ours / theirs:.2f} | {their_p99:.2f} | {our_p99:.2f} |",
                    flush=True,
                )
                if ours / theirs < row.target or (row.target > 1 and our_p99 > their_p99):
                    missed.append(row.name)
    print(f"\nShort of the target: {', '.join(missed)}" if missed else "\nEvery target was met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
