"""Small clusters for tests: simulated ones, and real ones inside the test's event loop."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from rillfold.cluster import Cluster, Timing
from rillfold.cluster.simulator import Simulation
from rillfold.cluster.storm import Auditor

# Quick to form, and as slow to accuse as the defaults, so that a busy machine fails no test.
QUICK = Timing(tick_s=0.05, idle_gossip_s=0.1, found_after_s=0.01, down_gone_after_s=0.2)


def simulated(size, seed=0, **options):
    """A simulation whose members all agree, and their addresses from the oldest on."""
    simulation = Simulation(seed, **options)
    simulation.on_change = Auditor()
    addresses = [f"n{index:02}:1" for index in range(size)]
    for address in addresses:
        simulation.start(address, addresses[:1])
    simulation.run_until(simulation.agreed, 30)
    return simulation, addresses


@asynccontextmanager
async def members(size, options=lambda index: {}):
    """Members on loopback that are all up, from the oldest on."""
    async with AsyncExitStack() as stack:
        nodes = []
        for index in range(size):
            seeds = [node.address for node in nodes[:1]]
            node = Cluster("127.0.0.1:0", **{"join": seeds, "timing": QUICK, **options(index)})
            nodes.append(await stack.enter_async_context(node))
            await asyncio.wait_for(node.joined(), 30)
        for node in nodes:
            await asyncio.wait_for(node.joined(size), 30)
        yield nodes


async def until(holds, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not holds():
            await asyncio.sleep(0.005)
