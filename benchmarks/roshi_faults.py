"""Breaks one replica at a time under load, and reports what roshi-server's clients saw.

    python benchmarks/roshi_faults.py [--seconds S] [-- FLAGS FOR THE SERVER]

Each client owns its keys, so it knows exactly what every select must return: a lost write or a
deleted member shows as a wrong answer. Needs `redis-server`, and redis-py to look into it.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import aiohttp
import redis

from rillfold.drill.processes import LOOPBACK, Process, free_port, listening
from rillfold.drill.redis import RedisFarm

CLIENTS = 16
KEYS_PER_CLIENT = 20
MEMBERS = 40
PAGE = 20
WAIT_MAX_MS = 250
HEALING_MAX_S = 120
RILLFOLD = [sys.executable, "-m", "rillfold"]


@dataclass
class Phase:
    name: str
    waits_ms: list[float] = field(default_factory=list)
    failed: int = 0
    wrong: int = 0
    healed_after_s: float = 0


def b64(text):
    return b64encode(text.encode()).decode()


async def keep_busy(number, session, url, phases, stop):
    rng = random.Random(number)
    keys = [b64(f"{number}:{n}") for n in range(KEYS_PER_CLIENT)]
    live, scores = {}, count(1)

    async def send(method, query, body):
        phase, began = phases[-1], time.monotonic()
        async with session.request(method, f"{url}/?{query}", json=body) as response:
            reply = await response.json()
        phase.waits_ms.append((time.monotonic() - began) * 1000)
        phase.failed += response.status != 200 or "missing" in reply
        return reply

    async def check(some, limit):
        records = (await send("GET", f"limit={limit}&coalesce={len(some) > 1}", some)).get(
            "records"
        )
        found = next(iter(records.values())) if isinstance(records, dict) else records
        expected = sorted((t for t in live.values() if t["key"] in some), key=lambda t: -t["score"])
        phases[-1].wrong += found != expected[:limit]

    while not stop.is_set():
        key, member = rng.choice(keys), b64(f"m{rng.randrange(MEMBERS)}")
        written = {"key": key, "score": next(scores), "member": member}
        if rng.random() < 0.35:
            await send("DELETE", "", [written])
            live.pop((key, member), None)
        else:
            await send("POST", "", [written])
            live[key, member] = written
        await check(rng.choice([[key], keys]), PAGE)
    await check(keys, KEYS_PER_CLIENT * MEMBERS)


def inflict(farm, phases, seconds):
    """Blocks throughout, so it runs beside the clients on a thread."""

    def kill(server, proxy):
        server.kill()
        time.sleep(seconds)
        server.start()

    def hang(server, proxy):
        server.freeze()
        time.sleep(seconds)
        server.thaw()

    def cut_off(server, proxy):
        proxy.cut()
        time.sleep(seconds)
        proxy.heal()

    def restore(server, proxy):
        server.kill()
        server.start()

    def wipe(server, proxy):
        server.ask("FLUSHALL")

    time.sleep(min(seconds, 1))
    faults = {"Killed": kill, "Hung": hang, "Cut off": cut_off}
    faults |= {"Restarted from an old snapshot": restore, "Wiped": wipe}
    for turn, (name, fault) in enumerate(faults.items()):
        if fault is hang:  # The snapshot that the first replica will be restored from.
            farm.replicas[0][0].ask("SAVE")
        phases.append(Phase(name))
        fault(farm.replicas[turn % 3][0], farm.proxies[turn % 3][0])
        returned = time.monotonic()
        time.sleep(0.5)
        while not farm.whole():
            if time.monotonic() - returned > HEALING_MAX_S:
                raise TimeoutError(f"{name}: the farm did not heal")
            time.sleep(0.05)
        phases[-1].healed_after_s = time.monotonic() - returned


def sets_of(server):
    with redis.Redis(LOOPBACK, server.port, protocol=2) as client:
        names = client.keys("*[+\\-]")
        return {name: client.zrange(name, 0, -1, withscores=True) for name in names}


async def run(folder, seconds, flags):
    """What each phase saw, and whether the replicas were identical after one walk."""
    phases, stop, port = [Phase("None")], asyncio.Event(), free_port()
    with RedisFarm(folder, proxied=True) as farm:
        flags = [f"-redis.instances={farm.instances()}", *flags]
        command = [*RILLFOLD, "roshi-server", *flags, f"-http.address={LOOPBACK}:{port}"]
        with Process(command, folder / "server.log") as server:
            server.wait_until(lambda: listening(port))
            async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as clients:
                url = f"http://{LOOPBACK}:{port}"
                for number in range(CLIENTS):
                    clients.create_task(keep_busy(number, session, url, phases, stop))
                await asyncio.to_thread(inflict, farm, phases, seconds)
                stop.set()
        walker = [*RILLFOLD, "roshi-walker", *flags, "-once", f"-http.address={LOOPBACK}:0"]
        subprocess.run(walker, check=True, capture_output=True)
        first, *others = map(sets_of, farm)
        return phases, bool(first) and all(other == first for other in others)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=4, help="that each fault lasts")
    parser.add_argument("flags", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        phases, identical = asyncio.run(run(Path(folder), options.seconds, options.flags))
    print("| Fault | Requests | Failed | Wrong | Longest wait, ms | Healed after, s |")
    print("|---|---:|---:|---:|---:|---:|")
    for phase in phases:
        print(
            f"| {phase.name} | {len(phase.waits_ms):,} | {phase.failed} | {phase.wrong} "
            f"| {max(phase.waits_ms):.0f} | {phase.healed_after_s:.1f} |"
        )
    print(f"\nAfter one walk the replicas {'are identical' if identical else 'DIFFER'}.")
    held = all(not p.failed and not p.wrong and max(p.waits_ms) <= WAIT_MAX_MS for p in phases)
    return not (held and identical)


if __name__ == "__main__":
    sys.exit(main())
