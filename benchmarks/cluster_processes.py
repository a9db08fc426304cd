"""Kills, freezes, cuts, restarts and loads five real servers, and times what the others do.

    python benchmarks/cluster_processes.py [--runs 3] [SCENARIO ...]

The servers run with default settings on loopback, and share one SQLite folder. A time runs from
the signal until every other server says so over HTTP. The tests run these scenarios too.
"""

import argparse
import http.client
import json
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import rillfold
from rillfold.cluster.transport import MAC_BYTES, NONCE_BYTES
from rillfold.drill.processes import Process, free_port, listening
from rillfold.drill.proxy import FaultProxy

JOB = "retention"
PATIENCE_S = 90


class LinkProxy(FaultProxy):
    """Stands before one member, and swallows what a chosen other member sends it."""

    banned = None
    swallowed = 0

    async def _pump(self, source, sink, direction, caller):
        if direction == "requests":
            with suppress(OSError, EOFError):
                hello = await source.readexactly(NONCE_BYTES + MAC_BYTES + 1)
                name = await source.readexactly(hello[-1])
                if name.decode() == self.banned:
                    self.swallowed += 1
                    await source.read()
                else:
                    sink.write(hello + name)
        await super()._pump(source, sink, direction, caller)


class Node(Process):
    def __init__(self, folder, seeds, zone, proxy_stack=None):
        self.port, gossip_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.proxy = proxy_stack and proxy_stack.enter_context(LinkProxy(gossip_port))
        self.address = self.proxy.address if self.proxy else f"127.0.0.1:{gossip_port}"
        options = {
            "--store": folder / "store",
            "--listen": f"127.0.0.1:{self.port}",
            "--gossip": f"127.0.0.1:{gossip_port}",
            "--advertise": self.address,
            "--join": ",".join(seeds or [self.address]),
            "--cluster-secret": "not much of a secret",
            "--zone": zone,
        }
        words = [word for option in options.items() for word in option]
        super().__init__(
            [sys.executable, "-m", "rillfold", "serve", *words], folder / f"{self.port}.log"
        )

    def ready(self):
        return self.wait_until(lambda: listening(self.port) and self.ask("/health"))

    def ask(self, target, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", target, body, headers)
            response = connection.getresponse()
            reply = json.loads(response.read())
        if response.status != 200:
            raise RuntimeError(reply)
        return reply

    def view(self):
        return self.ask("/v1/cluster")


def wait(holds, since_s=None):
    """Seconds from `since_s` until `holds()`."""
    since_s = since_s or time.monotonic()
    while not holds():
        if time.monotonic() - since_s > PATIENCE_S:
            raise TimeoutError(f"Still not so after {PATIENCE_S} s.")
        time.sleep(0.02)
    return time.monotonic() - since_s


def settled(nodes):
    """Waits until all see just each other, up and in no doubt. Returns their ids by address."""
    expected = sorted((node.address, "up", False) for node in nodes)

    def agrees(node):
        members = node.view()["members"]
        return sorted((m["address"], m["status"], m["suspect"]) for m in members) == expected

    wait(lambda: all(map(agrees, nodes)))
    return {member["address"]: member["id"] for member in nodes[0].view()["members"]}


@contextmanager
def servers(folder, size=5, proxied=False):
    with ExitStack() as stack:
        nodes = []
        for index in range(size):
            seeds = [node.address for node in nodes[:2]]
            node = Node(folder, seeds, "abc"[index % 3], stack if proxied else None)
            nodes.append(stack.enter_context(node))
        for node in nodes:
            node.ready()
        settled(nodes)
        yield nodes


def owner_and_others(nodes):
    address = nodes[0].view()["singletons"][JOB]
    others = [node for node in nodes if node.address != address]
    return next(node for node in nodes if node.address == address), others


def reachable(view, address):
    return any(m["address"] == address and m["reachable"] for m in view["members"])


def runs_job(node):
    return JOB in node.view()["running"]


def kill(nodes):
    victim, others = owner_and_others(nodes)
    began_s = time.monotonic()
    victim.kill()
    noticed_s = wait(lambda: not any(reachable(n.view(), victim.address) for n in others), began_s)
    moved_s = wait(lambda: any(map(runs_job, others)), began_s)
    victim.start().ready()
    settled(nodes)
    return {"unreachable everywhere, s": noticed_s, "singleton runs elsewhere, s": moved_s}


def freeze(nodes):
    victim, others = owner_and_others(nodes)
    before = settled(nodes)
    routes = (f"/v1/cluster/route?key={number}" for number in count())
    route = next(each for each in routes if victim.ask(each)["address"] == victim.address)
    began_s = time.monotonic()
    victim.freeze()
    routed_s = wait(lambda: all(n.ask(route)["address"] != victim.address for n in others), began_s)
    moved_s = wait(lambda: any(map(runs_job, others)), began_s)
    victim.thaw()
    rejoined_s = wait(lambda: up_anew(victim, before))
    after = settled(nodes)
    return {
        "routed around everywhere, s": routed_s,
        "singleton runs elsewhere, s": moved_s,
        "up again after the thaw, s": rejoined_s,
        "others downed": sum(after[node.address] != before[node.address] for node in others),
    }


def up_anew(node, before):
    members = node.view()["members"]
    mine = [member for member in members if member["address"] == node.address]
    return any(m["id"] != before[node.address] and m["status"] == "up" for m in mine)


@contextmanager
def harmless(nodes):
    """Yields figures that it fills in at the end. The servers' logs miss no brief accusation."""
    before, figures = settled(nodes), {}
    offsets = {node: node.log.stat().st_size for node in nodes}
    yield figures
    after = settled(nodes)
    logs = b"".join(node.log.read_bytes()[offset:] for node, offset in offsets.items())
    figures["downed"] = sum(
        f"{address} is down".encode() in logs or after[address] != before[address]
        for address in before
    )
    figures["called unreachable"] = sum(f"{a} is unreachable".encode() in logs for a in before)


def stall(nodes):
    victim, _ = owner_and_others(nodes)
    with harmless(nodes) as figures:
        victim.freeze()
        time.sleep(3)
        victim.thaw()
        time.sleep(1)
    return figures


def bad_link(nodes, seconds=25):
    """The default outlasts the wait before an unreachable member is downed."""
    with harmless(nodes) as figures:
        # Each member watches three of the other four, so of any two, one watches the other.
        for one, other in (nodes[:2], nodes[1::-1]):
            one.proxy.banned = other.address
            one.proxy.reset()
        wait(lambda: all(node.proxy.swallowed for node in nodes[:2]))
        time.sleep(seconds)
        settled(nodes)  # Doubts that a stall raised pass. Those that the link raised would not.
        figures["connections swallowed"] = sum(node.proxy.swallowed for node in nodes)
        for node in nodes[:2]:
            node.proxy.banned, node.proxy.swallowed = None, 0
    return figures


def rolling_restart(nodes, patient=False):
    """A client writes throughout, and what was acknowledged is read back.

    A server that sleeps through a whole restart tells the new process of the old one, which is
    then logged as down. A `patient` restart rules that out: it waits until all have seen the exit.
    """
    done, feed = threading.Event(), f"restart:{time.time()}"
    offsets = {node: node.log.stat().st_size for node in nodes}
    url = "http://" + ",".join(node.url.removeprefix("http://") for node in nodes)

    def write(db):
        written = 0
        while written < 1000 and not done.wait(0.02):
            db.feeds.add(feed, str(written))
            written += 1
        return written

    with rillfold.open(url) as db, ThreadPoolExecutor(1) as pool:
        writing, slowest_s = pool.submit(write, db), 0
        try:
            for node in nodes:
                others = [other for other in nodes if other is not node]
                began_s = time.monotonic()
                if node.stop() != 0:
                    raise RuntimeError(node.log.read_text())
                slowest_s = max(slowest_s, wait(lambda: any(map(runs_job, others)), began_s))  # noqa: B023
                if patient:
                    settled(others)
                node.start().ready()
                settled(nodes)
        finally:
            done.set()
        written, kept = writing.result(), len(db.feeds.read(feed, limit=1000).items)
    logs = b"".join(node.log.read_bytes()[offset:] for node, offset in offsets.items())
    return {
        "downed": sum(f"{node.address} is down".encode() in logs for node in nodes),
        "slowest stop and hand-over, s": slowest_s,
        "writes": written,
        "writes lost": written - kept,
    }


def full_load(nodes, seconds=25):
    """Sixteen connections keep the singleton's owner busy with large writes and reads."""
    victim, _ = owner_and_others(nodes)
    body = json.dumps([{"feed": f"load:{n % 10}", "id": str(n)} for n in range(1000)])

    def hammer(number):
        requests = 0
        while not requests or time.monotonic() < end_s:
            requests += 1
            if number % 4:
                victim.ask("/v1/feeds/items?feed=load:1&limit=100")
            else:
                victim.ask("/v1/feeds/items", body)
        return requests

    with harmless(nodes) as figures, ThreadPoolExecutor(16) as pool:
        end_s = time.monotonic() + seconds
        figures["requests"] = sum(pool.map(hammer, range(16)))
    return figures


SCENARIOS = {
    each.__name__: each for each in (kill, freeze, stall, bad_link, rolling_restart, full_load)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    for name in options.scenarios or SCENARIOS:
        # A proxy accepts connections for a dead process, so only the link scenario has them.
        with (
            tempfile.TemporaryDirectory() as folder,
            servers(Path(folder), proxied=name == "bad_link") as nodes,
        ):
            runs = [SCENARIOS[name](nodes) for _ in range(options.runs)]
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            print(
                f"{name}: {figure}: median {statistics.median(values):.4g},"
                f" {min(values):.4g} to {max(values):.4g} in {len(runs)} runs",
                flush=True,
            )


if __name__ == "__main__":
    main()
