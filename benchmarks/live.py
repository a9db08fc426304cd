"""How soon an item reaches its readers, and what a hot value costs.

    python -m benchmarks.live feeds [--subscribers 1000] [--items 100] [--unclustered]
    python -m benchmarks.live values [--increments 10000] [--store URL]

feeds: three servers share a SQLite folder. Every subscriber watches a feed of its own, which
follows one author, who writes through each server in turn. A delay runs from just before the write
is sent until a subscriber has parsed the event. All subscribers share this one process.
"""

import argparse
import asyncio
import json
import math
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import uvloop

import rillfold
from benchmarks.cluster_processes import servers
from rillfold.algebra.crdts import PNCounter
from rillfold.operations import values as ops
from tests.support.server import Server

PAUSE_S = 0.1


class Subscriber(asyncio.Protocol):
    def __init__(self, feed, arrivals):
        self.feed, self.arrivals = feed, arrivals
        self.open = asyncio.get_running_loop().create_future()
        self.unread = b""

    def connection_made(self, transport):
        transport.write(
            b"GET /v1/feeds/live?feed=%b HTTP/1.1\r\nHost: localhost\r\n\r\n" % self.feed
        )

    def data_received(self, data):
        if not self.open.done():
            self.open.set_result(data.split()[1])
        *blocks, self.unread = (self.unread + data).split(b"\n\n")
        for block in blocks:
            if item := block.partition(b"event: add\ndata: ")[2]:
                self.arrivals[int(json.loads(item)["id"])].setdefault(self, time.perf_counter())


def deliver(ports, subscribers, items):
    """For each item, the delay of each subscriber that got it; and how long each write took."""
    return uvloop.run(_deliver(ports, subscribers, items))


async def _deliver(ports, subscribers, items):
    loop, arrivals, sent = asyncio.get_running_loop(), [{} for _ in range(items)], []
    writers = [await rillfold.open_async(f"http://127.0.0.1:{port}") for port in ports]
    await writers[0].feeds.follow_many((f"home:{n}", "author") for n in range(subscribers))

    async def subscribe(number):
        reader = Subscriber(b"home:%d" % number, arrivals)
        port = ports[number % len(ports)]
        transport, _ = await loop.create_connection(lambda: reader, "127.0.0.1", port)
        if (status := await reader.open) != b"200":
            raise RuntimeError(f"A server answered {status}.")
        return transport

    transports = await asyncio.gather(*map(subscribe, range(subscribers)))
    writes = []
    for number in range(items):
        await asyncio.sleep(PAUSE_S)
        sent.append(time.perf_counter())
        data = {"verb": "post", "text": "x" * 200}
        await writers[number % len(ports)].feeds.add("author", str(number), data)
        writes.append(time.perf_counter() - sent[-1])
    deadline = time.monotonic() + 30
    while any(len(each) < subscribers for each in arrivals) and time.monotonic() < deadline:
        await asyncio.sleep(PAUSE_S)
    for transport in transports:
        transport.close()
    for writer in writers:
        await writer.close()
    pairs = zip(sent, arrivals, strict=True)
    return [[at - began for at in each.values()] for began, each in pairs], writes


def feeds(options, folder):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2 * options.subscribers + 1024), most))
    with ExitStack() as stack:
        if options.unclustered:
            nodes = [stack.enter_context(Server(folder)) for _ in range(3)]
        else:
            nodes = stack.enter_context(servers(folder, 3))
        delays, writes = deliver([node.port for node in nodes], options.subscribers, options.items)
    due = options.subscribers
    print(f"{sum(map(len, delays)):,} of {due * options.items:,} events arrived")
    padded = [sorted(each) + [math.inf] * (due - len(each)) for each in delays]
    reached_ms = sorted(1000 * each[math.ceil(0.99 * due) - 1] for each in padded)
    print(
        f"An item reached 99% of its readers in {statistics.median(reached_ms):.1f} ms (median"
        f" item), {reached_ms[-1]:.1f} ms (slowest item);"
        f" {sum(ms <= 100 for ms in reached_ms)} of {options.items} items within 100 ms"
    )
    print(
        f"Its write was acknowledged in {1000 * statistics.median(writes):.1f} ms (median),"
        f" {1000 * max(writes):.1f} ms (slowest)"
    )


async def _values(options, folder):
    async with rillfold.open_async(options.store or folder) as db:

        def keyed(key, number):
            request = ops.ChangeRequest("increment", ops.Target(key), str(number))
            return db.backend.call(ops.change_value, request)

        ways = {"increment": lambda key, _: db.values.increment(key), "with a key": keyed}
        for name, increment in ways.items():
            key, took_ms = f"{name} {time.time()}", []
            for number in range(options.increments):
                began = time.perf_counter()
                await increment(key, number)
                took_ms.append(1000 * (time.perf_counter() - began))

            async def caller(first, increment=increment, key=key):
                for number in range(first, options.increments, 64):
                    await increment(key, -1 - number)

            began = time.perf_counter()
            await asyncio.gather(*map(caller, range(64)))
            rate = options.increments / (time.perf_counter() - began)
            counter, tenth = await db.values.fetch(key, PNCounter), options.increments // 10
            print(
                f"{name}: {statistics.mean(took_ms[:tenth]):.2f} ms in the first tenth,"
                f" {statistics.mean(took_ms[-tenth:]):.2f} ms in the last; {rate:,.0f}/s from 64"
                f" callers; counted {counter.value:,} of {2 * options.increments:,}"
                f" in {len(counter.encode())} bytes"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["feeds", "values"])
    parser.add_argument("--subscribers", type=int, default=1000)
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--unclustered", action="store_true", help="servers share only the store")
    parser.add_argument("--increments", type=int, default=10_000)
    parser.add_argument("--store")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "feeds":
            feeds(options, Path(folder))
        else:
            uvloop.run(_values(options, Path(folder)))


if __name__ == "__main__":
    main()
