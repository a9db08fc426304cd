"""Grows a simulated cluster to Akka's published size, then times 20 more joins and a crash.

    python benchmarks/cluster_scale.py [--nodes 2400]

The protocol code and the encoding are the real ones. Times are simulated: messages take 1 to 2 ms
and computing takes none. Bytes are frames as sent, without TCP's headers or handshakes.
"""

import argparse
import gc
import time
from contextlib import contextmanager

from rillfold.cluster.simulator import Simulation
from rillfold.cluster.state import Status

LAST_BATCH = 20
JOINS_PER_S = 200


def address(index):
    return f"10.0.{index // 250}.{index % 250 + 1}:7302"


@contextmanager
def phase(simulation, name):
    for process in simulation.processes.values():
        process.sent_bytes = 0
    began_s, cpu_s = simulation.now_s, time.process_time()
    yield
    took_s = simulation.now_s - began_s
    sent = [process.sent_bytes for process in simulation.processes.values()]
    mean = sum(sent) / len(sent)
    print(
        f"{name}: {took_s:.2f} s simulated; each node sent {mean / 1000:,.1f} kB "
        f"({mean / took_s / 1000:,.2f} kB/s), the busiest {max(sent) / 1000:,.0f} kB; "
        f"{time.process_time() - cpu_s:.0f} s of CPU",
        flush=True,
    )


def everywhere(simulation, holds):
    return lambda: all(holds(each.membership.state) for each in simulation.processes.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    nodes, seeds = options.nodes, [address(0)]
    simulation = Simulation(options.seed, count_bytes=True)
    gc.disable()  # Nothing here makes cycles, and collections would scan every node's state.

    with phase(simulation, f"Cold start of {nodes - LAST_BATCH}, until all agree"):
        for index in range(nodes - LAST_BATCH):
            simulation.start(address(index), seeds)
            simulation.run(1 / JOINS_PER_S)
        simulation.run_until(simulation.agreed, 300)

    with phase(simulation, f"{LAST_BATCH} more, until they are up everywhere"):
        for index in range(nodes - LAST_BATCH, nodes):
            simulation.start(address(index), seeds)
        all_up = everywhere(simulation, lambda state: state.voters.bit_count() == nodes)
        simulation.run_until(all_up, 300)
    with phase(simulation, "  and on until all know that all agree"):
        simulation.run_until(simulation.agreed, 300)

    with phase(simulation, "Idle"):
        simulation.run(5)

    with phase(simulation, "The singleton's owner is killed, until it runs elsewhere"):
        victim = simulation.processes[simulation.running()[0]]
        simulation.kill(victim.address)
        simulation.run_until(simulation.running, 300)
    with phase(simulation, "  and on until all agree that it is removed"):
        simulation.run_until(simulation.agreed, 300)

    state = next(iter(simulation.processes.values())).membership.state
    up = sum(member.status is Status.UP for member in state.members)
    print(f"{up} members are up; the vector clock has {len(state.clock.counts)} entries")


if __name__ == "__main__":
    main()
