"""Ids, unique fields and transactions while clocks step back and processes are killed or frozen.

Usage: python -m benchmarks.records_faults [--cassandra] [--racers 200] [--rounds 2]

It runs on SQLite, or on three Cassandra nodes, and exits with an error if a promise is broken.
"""

import argparse
import asyncio
import multiprocessing
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from rillfold.drill.cassandra import THREE_RACKS, Cassandra
from rillfold.operations.store import Store
from rillfold.records.ids import Ids
from rillfold.times import wall_us
from tests.support import ordeals

PROCESSES, LIVES, CALLS, IDS_PER_CALL = 4, 10, 250, 1000


def make_ids(location, node):
    """Each life is a restart. The clock steps by up to a minute, mostly back, every 50 calls."""

    async def live():
        store, made, offset_us = await Store.open(location), [], [0]
        for _ in range(LIVES):
            ids = Ids(store.engine, node, lambda: wall_us() + offset_us[0])
            for call in range(CALLS):
                if call % 50 == 0:
                    offset_us[0] = random.randrange(-60_000_000, 20_000_000)
                made.append(np.array(await ids.take(IDS_PER_CALL)))
        await store.close()
        return np.concatenate(made)

    return asyncio.run(live())


def check_ids(location):
    broken = False
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        for node, how in ((None, "leased nodes"), (7, "all configured as one node")):
            made = np.sort(np.concatenate(pool.starmap(make_ids, [(location, node)] * PROCESSES)))
            repeats = int((made[1:] == made[:-1]).sum())
            print(f"{len(made):,} ids from {PROCESSES} processes, {how}: {repeats} repeated")
            broken |= repeats > 0
    return broken


async def check_servers(folder, location, node, racers, rounds):
    races = await ordeals.race_for_addresses(folder, location, racers, ordeals.HALTS)
    sound = [winners == holders == [found] for winners, holders, found in races]
    print(f"{racers} racers: exactly one owner in {sum(sound)} of {len(sound)} races", flush=True)
    bank, faults, resumed_s = await ordeals.transfers_under_faults(folder, location, node, rounds)
    print(f"{len(bank.history):,} appends, totals read {dict(bank.totals)}, faults {faults}")
    print("Commits resumed after", ", ".join(f"{each:.2f} s" for each in resumed_s), flush=True)
    return bool(faults) or not all(sound)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cassandra", action="store_true")
    parser.add_argument("--racers", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=2)
    given, began = parser.parse_args(), time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        location, node = str(folder / "store"), None
        if given.cassandra:
            cluster = stack.enter_context(Cassandra(folder, THREE_RACKS))
            location, node = cluster.url(), cluster.nodes[1]

        async def create_store():
            await (await Store.open(location)).close()

        asyncio.run(create_store())
        broken = check_ids(location)
        broken |= asyncio.run(check_servers(folder, location, node, given.racers, given.rounds))
    print(f"{time.monotonic() - began:.0f} s in all")
    raise SystemExit(broken)


if __name__ == "__main__":
    main()
