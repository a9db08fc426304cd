"""Unique fields and transactions on real servers that are killed and frozen.

Tests run these briefly, and benchmarks/records_faults.py at length.
"""

import asyncio
import os
import time
import uuid
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path
from random import Random

import rillfold
from rillfold.drill.processes import free_port
from tests.support.histories import Bank
from tests.support.server import Server

HALTS = [
    f"{step}.{signal}"
    for step in ("claimed", "committing", "committed")
    for signal in ("SIGSTOP", "SIGKILL")
]
FREEZE_S = 1.5
PATIENCE_S = 120


async def until(holds):
    async with asyncio.timeout(PATIENCE_S):
        while not holds():
            await asyncio.sleep(0.01)


def clustered(folder, store, count):
    gossip = [f"127.0.0.1:{free_port()}" for _ in range(count)]
    return [
        Server(folder, "--gossip", address, "--join", ",".join(gossip), store=store)
        for address in gossip
    ]


@asynccontextmanager
async def serving(servers):
    """Starts servers, and gives a client for each, which fails over to the others."""
    urls = [server.url for server in servers]
    async with AsyncExitStack() as clients:
        with ExitStack() as running:
            for server in servers:
                running.callback(server.kill)
            await asyncio.gather(*(asyncio.to_thread(server.start) for server in servers))
            yield [
                await clients.enter_async_context(
                    rillfold.open_async(
                        ",".join(urls[n:] + urls[:n]), retry_s=PATIENCE_S, timeout_s=2
                    )
                )
                for n in range(len(urls))
            ]


async def race_for_addresses(folder, store, racers, halts):
    """Races until each halt has struck. Returns each one's (winners, holders, found by value)."""
    env = {**os.environ, "HALTS": str(folder), "PYTHONPATH": str(Path(__file__).parents[2])}
    plugin = ("--plugin", "tests.support.halting")
    servers = [Server(folder, *plugin, store=store, env=env) for _ in range(2)]

    async def sign_up(db, users):
        try:
            return [(await db.records.create(users, {"email": "ann@example.com"})).id]
        except rillfold.Conflict:
            return []

    async def revive(mark, halt):
        [victim] = [server for server in servers if mark.name == f"halted-{server.pid}"]
        mark.unlink()
        if halt.endswith("SIGSTOP"):
            await asyncio.sleep(FREEZE_S)
            victim.thaw()
        else:
            victim.kill()
            await asyncio.to_thread(victim.start)

    results, halts = [], list(halts)
    async with serving(servers) as clients, asyncio.timeout(2 * PATIENCE_S):
        while halts:
            users = f"users-{uuid.uuid4().hex}"
            await clients[0].records.define(users, unique=["email"])
            (folder / halts[0]).touch()
            race = asyncio.gather(*(sign_up(clients[n % 2], users) for n in range(racers)))
            await until(lambda race=race: race.done() or any(folder.glob("halted-*")))
            # A swap whose answer is lost applies without reaching the halt. Then it is run again.
            for mark in list(folder.glob("halted-*")):
                await revive(mark, halts.pop(0))
            winners = [id for won in await race for id in won]
            holders = [each.id for each in (await clients[0].records.list(users, 1000)).records]
            found = await clients[1].records.find(users, "email", "ann@example.com")
            results.append((winners, holders, found and found.id))
    return results


async def transfers_under_faults(folder, store, storage_node=None, rounds=1, commits=20):
    """Returns the bank, its faults, and the seconds from each coordinator's death to a commit."""
    servers = clustered(folder, store, 3)
    acknowledged, resumed_s, running = [], [], True

    async def work(db, random):
        while running:
            began = time.monotonic()
            await random.choice([bank.transfer, bank.append])(db, random)
            acknowledged.append((began, time.monotonic()))
            await bank.audit(db, random)

    async def go_on():
        """Seconds until a transaction that began from now on has committed."""
        now, known = time.monotonic(), len(acknowledged)

        def ends():
            return [ended for began, ended in acknowledged[known:] if began >= now]

        await until(lambda: len(ends()) >= commits)
        return min(ends()) - now

    async def coordinator():
        def whole(server):
            members = server.request("GET", "/v1/cluster").json["members"]
            return (
                sum(m["status"] in ("up", "weakly-up") and not m["suspect"] for m in members) == 3
            )

        await asyncio.to_thread(servers[0].wait_until, lambda: all(map(whole, servers)))
        await go_on()
        url = (await clients[0].cluster.route(bank.group)).info["url"]
        return next(server for server in servers if server.url == url)

    async def freeze(process):
        process.freeze()
        await asyncio.sleep(FREEZE_S)
        process.thaw()
        await go_on()

    async with serving(servers) as clients:
        bank = await Bank(f"bank-{uuid.uuid4().hex}").open(clients[0])
        async with asyncio.TaskGroup() as workers:
            for seed in range(9):
                workers.create_task(work(clients[seed % 3], Random(seed)))
            for left in reversed(range(rounds)):
                await freeze(await coordinator())
                if storage_node:
                    await freeze(storage_node)
                (victim := await coordinator()).kill()
                resumed_s.append(await go_on())
                if left:
                    await asyncio.to_thread(victim.start)
            if storage_node:
                storage_node.kill()
                await go_on()
            running = False
        return bank, await bank.faults(clients[0]), resumed_s
