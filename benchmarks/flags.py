"""What flags and degrading cost, how fast a change spreads, and what outages and overload do.

    python benchmarks/flags.py [calls] [spread] [outage] [overload] [--store URL]

`spread` runs three servers on a folder, on a farm, and on that farm as a cluster, or on `--store`.
It needs Linux, to read their CPU time.
"""

import argparse
import asyncio
import os
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
import timeit
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import uvloop

import rillfold
from rillfold.drill.processes import Process, free_port, listening
from rillfold.drill.redis import RedisFarm
from rillfold.operations.feeds import read_feed

CHANGES = 20
IDLE_S = 5
FLAGS = 100
CROWDS = (200, 4000)
LOAD_S = 5
OUTAGE_S = 8


@contextmanager
def serving(folder, store, *options):
    port = free_port()
    command = [sys.executable, "-m", "rillfold", "serve", "--store", str(store), *options]
    with Process([*command, "--listen", f"127.0.0.1:{port}"], folder / f"{port}.log") as server:
        server.wait_until(lambda: listening(port))
        server.port, server.url = port, f"http://127.0.0.1:{port}"
        yield server


def post(connection, path):
    connection.request("POST", path, b'{"context": {"targetingKey": "ann"}}')
    return connection.getresponse().read()


def best_us(work):
    timer = timeit.Timer(work)
    count, _ = timer.autorange()
    return min(timer.repeat(3, count)) / count * 1e6


def calls(folder, _):
    store = folder / "calls"
    with (
        serving(folder, store) as server,
        rillfold.open(server.url) as client,
        rillfold.open(store) as db,
    ):
        for number in range(FLAGS):
            db.flags.set(f"flag-{number}", 128, users=list(range(1000)), where={"plan": "pro"})
        db.feeds.add_many([{"feed": "f", "id": str(number)} for number in range(20)])
        inside = db._bridge.database.backend.store
        connection, path = HTTPConnection("127.0.0.1", server.port), "/ofrep/v1/evaluate/flags"

        def through_gate():
            with read_feed.gate(inside):
                pass

        for name, work in {
            "enabled, on a folder": lambda: db.flags.enabled("flag-0", "ann"),
            "enabled, on a server": lambda: client.flags.enabled("flag-0", "ann"),
            "enabled, with attributes": lambda: db.flags.enabled(
                "flag-0", "ann", attributes={"plan": "free"}
            ),
            "OFREP, one flag": lambda: post(connection, f"{path}/flag-0"),
            f"OFREP, {FLAGS} flags": lambda: post(connection, path),
            "off, on a folder": lambda: db.flags.off("flag-1"),
            "off, on a server": lambda: client.flags.off("flag-1"),
            "an operation's switch and cut-off": through_gate,
            "a page of 20 items, which includes that": lambda: db.feeds.read("f"),
        }.items():
            print(f"{name:42}{best_us(work):10.2f} µs")


def cpu_s(servers):
    times = (Path(f"/proc/{server.pid}/stat").read_text().split()[13:15] for server in servers)
    return sum(int(ticks) for pair in times for ticks in pair) / os.sysconf("SC_CLK_TCK")


def time_spread(name, folder, store, clustered=False):
    gossip = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    joining = ["--join", gossip[0], "--cluster-secret", "benchmark"]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                serving(folder, store, *["--gossip", address, *joining] * clustered)
            )
            for address in gossip
        ]
        writer, client = (stack.enter_context(rillfold.open(s.url)) for s in servers[:2])
        connections = [HTTPConnection("127.0.0.1", server.port) for server in servers]
        to_servers, to_client = [], []
        for number in range(CHANGES):
            on = number % 2 == 0
            time.sleep(random.random() * 0.3)
            began = time.perf_counter()
            writer.flags.set("spreading", 256 * on)
            wanted = b'"value":true' if on else b'"value":false'
            for connection in connections:
                while wanted not in post(connection, "/ofrep/v1/evaluate/flags/spreading"):
                    time.sleep(0.005)
            to_servers.append(time.perf_counter() - began)
            while client.flags.enabled("spreading") != on:
                time.sleep(0.005)
            to_client.append(time.perf_counter() - began)
        client.close()
        before = cpu_s(servers)
        time.sleep(IDLE_S)
        idle = (cpu_s(servers) - before) / len(servers) / IDLE_S
    print(
        f"{name:18} three servers: median {statistics.median(to_servers):.2f} s,"
        f" slowest {max(to_servers):.2f} s; and a client: slowest {max(to_client):.2f} s;"
        f" idle: {idle:.2%} of a core each"
    )


def spread(folder, store):
    if store:
        return time_spread("given", folder, store)
    time_spread("folder", folder, folder / "spread")
    with RedisFarm(folder / "farm") as farm:
        time_spread("farm", folder, farm.url())
        time_spread("farm, clustered", folder, farm.url(), clustered=True)
    return None


def outage(folder, _):
    """Two replicas of three freeze under a writer that does not wait for its replies."""
    replies, stop = [], threading.Event()

    def write(port):
        began, connection = time.perf_counter(), HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/feeds/items", b'[{"feed": "f", "id": "1"}]')
        body = connection.getresponse().read()
        kind = "ok" if b"accepted" in body else "cut off" if b"cut_off" in body else "failed"
        replies.append((kind, began, time.perf_counter()))
        connection.close()

    def keep_writing(port):
        while not stop.wait(0.05):
            threading.Thread(target=write, args=[port]).start()

    with RedisFarm(folder / "outage") as farm, serving(folder, farm.url()) as server:
        threading.Thread(target=keep_writing, args=[server.port], daemon=True).start()
        lost = [redis for [redis] in farm.replicas[:2]]
        time.sleep(1)
        frozen = time.perf_counter()
        for redis in lost:
            redis.freeze()
        time.sleep(OUTAGE_S)
        for redis in lost:
            redis.thaw()
        thawed = time.perf_counter()
        time.sleep(4)
        stop.set()
        time.sleep(0.2)
    refused = [(began, ended) for kind, began, ended in replies if kind == "cut off"]
    back = min(ended for kind, began, ended in replies if kind == "ok" and began > thawed)
    print(
        f"cut off after {min(refused)[0] - frozen:.1f} s; a refusal takes"
        f" {statistics.median(ended - began for began, ended in refused) * 1000:.1f} ms;"
        f" back {back - thawed:.1f} s after the thaw"
    )


async def press(port, crowd):
    """Each client asks again at once, or after Retry-After. One more watches /health."""
    timings = {b"200": [], b"503": [], b"health": []}
    links = [await asyncio.open_connection("127.0.0.1", port) for _ in range(crowd + 1)]
    end = time.perf_counter() + LOAD_S

    async def ask(reader, writer, path):
        while (began := time.perf_counter()) < end:
            writer.write(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % path)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            kind = b"health" if path == b"/health" else head[9:12]
            timings[kind].append(time.perf_counter() - began)
            await asyncio.sleep({b"200": 0, b"503": 1, b"health": 0.05}[kind])
        writer.close()

    paths = [b"/v1/feeds/items?feed=home&limit=200"] * crowd + [b"/health"]
    await asyncio.gather(*(ask(*link, path) for link, path in zip(links, paths, strict=True)))
    for kind, taken in timings.items():
        if taken:
            print(
                f"{crowd:5} clients, {kind.decode():6} {len(taken):6} replies,"
                f" median {statistics.median(taken):.2f} s, slowest {max(taken):.2f} s"
            )


def overload(folder, _):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with serving(folder, folder / "overload") as server, rillfold.open(server.url) as db:
        db.feeds.add_many([{"feed": f"user:{n % 50}", "id": str(n)} for n in range(5000)])
        db.feeds.follow_many([{"feed": "home", "source": f"user:{n}"} for n in range(50)])
        for crowd in CROWDS:
            uvloop.run(press(server.port, crowd))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, spread, outage, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--store")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts or parts:
            parts[name](Path(scratch), arguments.store)
