"""Times every operation through Python, HTTP and the command line, on each engine.

    python -m benchmarks.interfaces [--engines sqlite farm] [--ways python] [--cases REGEX]

Prints medians in milliseconds, and each one's ratio to a baseline: a plain driver moving as many
rows, plus a bare ASGI echo for HTTP, or plus an empty Python process for a command. The ways take
turns on one store. It fails if an operation has neither a case nor a reason in `UNTIMED`.
"""

import argparse
import json
import random
import re
import statistics
import sys
from collections import defaultdict

import uvloop

import rillfold
from benchmarks.interfaces import baselines, running
from benchmarks.interfaces.cases import CASES
from benchmarks.interfaces.world import COUNTED, World
from rillfold.drill.processes import scratch_folder

WAYS = ("python", "http", "command")


async def measure(engine, cases, options, folder):
    """Returns each case's milliseconds by way, and the operations that the cases called."""
    world, times = World(options.seed, folder), defaultdict(dict)
    (folder / "counted.json").write_text(json.dumps(COUNTED))

    async def take(case, db, column, way):
        times[case][column] = await running.time_case(case, db, world, options.budget, way)

    with running.engine(engine, folder) as (settings, driver):
        async with rillfold.open_async(**settings) as db, driver as bare:
            await world.fill(db, guarded=engine != "farm")
            await baselines.fill(bare, world)
            called = running.note_operations(db)
            for case in cases:
                await take(case, db, "bare", running.through_driver(case, bare, world))
                if "python" in options.ways:
                    await take(case, db, "python", running.through_api(case, db))
        if "http" in options.ways:
            async with running.served(settings, folder) as db:
                for case in cases:
                    await take(case, db, "http", running.through_api(case, db))
        if "command" in options.ways:
            async with rillfold.open_async(**settings, background=False) as db:
                for case in (case for case in cases if case.command):
                    await take(case, db, "command", running.through_command(case, settings, folder))
    return times, called


def report(engine, times, floors):
    print(f"\n| On {engine} | Bare | Python | HTTP | Command |\n|---|--:|--:|--:|--:|")
    ratios = defaultdict(list)
    for case, taken in times.items():
        cells = [figure(taken["bare"])]
        for way in WAYS:
            if way in taken:
                ratios[way].append(ratio := taken[way] / (taken["bare"] + floors[way]))
            cells.append(f"{figure(taken[way])} ({figure(ratio, 2)}×)" if way in taken else "")
        print(f"| {case.name} | {' | '.join(cells)} |")
    medians = [f"{statistics.median(ratios[way]):.1f}×" if ratios[way] else "" for way in WAYS]
    print(f"| Median of {len(times)} cases | | {' | '.join(medians)} |", flush=True)


def figure(number, digits=3):
    return f"{float(f'{number:.{digits}g}'):,g}"


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engines", nargs="+", choices=running.ENGINES, default=running.ENGINES)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--cases", default="", help=f"part of a name, or of {', '.join(CASES)}")
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for each figure")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    with scratch_folder() as folder:
        echo_ms, empty_ms = await running.floors_ms(folder)
    print(f"Seed {options.seed}. An echo takes {echo_ms:.2f} ms, and a process {empty_ms:.0f} ms.")
    for engine in options.engines:
        cases = [
            case
            for group, some in CASES.items()
            for case in some
            if re.search(options.cases, f"{group} {case.name}", re.IGNORECASE)
            and not (case.guarded and engine == "farm")
            and (group != "cold" or engine == "sqlite")  # Blobs do not touch the engine.
        ]
        with scratch_folder() as folder:
            times, called = await measure(engine, cases, options, folder)
        report(engine, times, {"python": 0, "http": echo_ms, "command": empty_ms})
        whole = engine == "sqlite" and "python" in options.ways and not options.cases
        if whole and (missing := running.uncovered(called)):
            sys.exit(f"These operations have no case: {', '.join(sorted(missing))}.")


uvloop.run(main())
