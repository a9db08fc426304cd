"""Transfers within one group on three Cassandra nodes, beside a plain compare-and-set loop.

Usage: python -m benchmarks.records_contention [--clients 32]

The plain loop keeps the balances in one row. It reads at quorum, updates IF the version is the
same, and starts again if not: at once, after the same random pause that `transact` takes, or after
one so long, up to a second, that one client mostly runs alone.
All use one driver on the same nodes, in turns. With 2 accounts, any two transfers conflict.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvloop

import rillfold
from rillfold.api.transactions import pauses
from rillfold.drill.cassandra import THREE_RACKS, Cassandra
from rillfold.engines.cassandra.address import parse
from rillfold.engines.cassandra.session import Session
from tests.support.ordeals import clustered, serving

ROUNDS, ROUND_S = 3, 1.2


async def plain_loop(session, accounts):
    table = "{keyspace}.plain_bank"
    select = await session.prepare(f"SELECT version, balances FROM {table} WHERE id = ?")
    update = await session.prepare(
        f"UPDATE {table} SET version = ?, balances = ? WHERE id = ? IF version = ?"
    )
    create = await session.prepare(
        f"INSERT INTO {table} (id, version, balances) VALUES (?, 0, ?) IF NOT EXISTS"
    )
    await session.compare_and_set(create, accounts, json.dumps([0] * accounts))

    async def transfer(back_off, client):
        giver, taker = random.sample(range(accounts), 2)
        for pause_s in pauses("plain", 600):
            await asyncio.sleep(min(pause_s * back_off, 1))
            with suppress(rillfold.Unavailable):
                [(version, stored)] = await session.read(select, accounts)
                balances = json.loads(stored)
                balances[giver] -= 1
                balances[taker] += 1
                values = (version + 1, json.dumps(balances), accounts, version)
                if await session.compare_and_set(update, *values):
                    return

    return transfer


async def transactions(db, accounts):
    name, ids = f"accounts-{accounts}", [str(n) for n in range(accounts)]
    await db.records.define(name, group="bank")
    await db.records.create_many(name, [({"bank": name, "balance": 0}, id) for id in ids])

    async def transfer(dbs, client):
        giver, taker = random.sample(ids, 2)

        async def move(tx):
            for id, change in ((giver, -1), (taker, 1)):
                balance = (await tx.get(name, id)).fields["balance"]
                await tx.patch(name, id, {"balance": balance + change})

        await dbs[client % len(dbs)].transact(name, move, retry_s=600)

    return transfer


async def rate(transfer, clients):
    """Commits a second. Transfers that are under way at the end are not counted."""
    commits = 0

    async def work(client):
        nonlocal commits
        while True:
            await transfer(client)
            commits += 1

    began, workers = time.monotonic(), [asyncio.create_task(work(n)) for n in range(clients)]
    for failed in (await asyncio.wait(workers, timeout=ROUND_S))[0]:
        failed.result()
    measured = commits / (time.monotonic() - began)
    for worker in workers:
        worker.cancel()
    await asyncio.sleep(0.3)  # Lets the nodes finish what they were sent.
    return measured


async def main(folder, url, clients):
    async with rillfold.open_async(url) as db, serving(clustered(folder, url, 2)) as remote:
        session = await Session(parse(url)).connect()
        await session.administer(
            "CREATE TABLE rillfold.plain_bank (id int PRIMARY KEY, version int, balances text)"
        )
        for accounts in (100, 2):
            plain, ours = await plain_loop(session, accounts), await transactions(db, accounts)
            ways = {
                "plain loop": partial(plain, 0),
                "plain loop with pauses": partial(plain, 1),
                "plain loop, long pauses": partial(plain, 200),
                "Rillfold, embedded": partial(ours, [db]),
                "Rillfold, two servers": partial(ours, remote),
            }
            rates = defaultdict(list)
            for _ in range(1 + ROUNDS):
                for way, transfer in ways.items():
                    rates[way].append(await rate(transfer, clients))
            medians = {way: statistics.median(each[1:]) for way, each in rates.items()}
            prompt = max(medians["plain loop"], medians["plain loop with pauses"])
            for way, median in medians.items():
                rounds = ", ".join(f"{each:.0f}" for each in rates[way][1:])
                print(
                    f"{accounts:3} accounts  {way:23} {median:6.0f}/s ({rounds})"
                    f"  {median / prompt:.1f} x the better prompt loop,"
                    f" {median / medians['plain loop, long pauses']:.1f} x long pauses",
                    flush=True,
                )
        await session.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clients", type=int, default=32)
    clients = parser.parse_args().clients
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cassandra(Path(scratch), THREE_RACKS) as cluster,
    ):
        uvloop.run(main(Path(scratch), cluster.url(), clients))
