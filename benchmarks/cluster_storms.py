"""Runs the membership protocol through seeded storms of faults, in the simulator.

python benchmarks/cluster_storms.py [--seeds 1000] [--first 0]
"""

import argparse
import statistics
import sys
from collections import Counter

from rillfold.cluster.storm import Storm, Violation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()

    outcomes = []
    for seed in range(options.first, options.first + options.seeds):
        try:
            outcomes.append(Storm(seed).run())
        except Violation as violation:
            print(f"seed {seed}: {violation}", flush=True)
    print(f"{len(outcomes)} of {options.seeds} seeds passed")
    if outcomes:
        sizes = [outcome.nodes for outcome in outcomes]
        healing_s = [outcome.healing_s for outcome in outcomes]
        faults = Counter(fault for outcome in outcomes for fault in outcome.faults)
        print(f"{min(sizes)} to {max(sizes)} nodes; {faults.total()} faults: {dict(faults)}")
        print(f"{sum(outcome.removals for outcome in outcomes)} members removed")
        print(
            f"simulated seconds from healing to agreement: "
            f"median {statistics.median(healing_s):.2f}, longest {max(healing_s):.2f}"
        )
    sys.exit(len(outcomes) < options.seeds)


if __name__ == "__main__":
    main()
