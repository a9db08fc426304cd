"""Running one scenario: load, faults, healing, and the check."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from random import Random

from rillfold.drill.deployment import Deployment, Zone
from rillfold.drill.load import Load
from rillfold.drill.report import Fault, Result, Span, conclusion, gather, judge, span
from rillfold.drill.traffic import Traffic
from rillfold.errors import Unavailable

type Scenario = Callable[["Stage"], None]
type Timeline = Callable[[float, str | Span], None]
"""Is told the time, and what has just happened or how the last moments went."""

CALM = 0.3
"""The load runs for this share of a fault's length before it, and after it has healed."""


class Stage:
    """What a scenario works with."""

    def __init__(
        self, deployment: Deployment, load: Load, fault_s: float, seed: str, timeline: Timeline
    ) -> None:
        self.deployment, self.zones, self.load = deployment, deployment.zones, load
        self.fault_s, self.random, self._timeline = fault_s, Random(seed), timeline
        self.faults: list[Fault] = []

    def any_zone(self) -> Zone:
        return self.random.choice(self.zones)

    def say(self, what: str) -> None:
        self._timeline(self.load.now(), what)

    def calm(self) -> None:
        time.sleep(CALM * self.fault_s)
        self.load.carry_on()

    def suffer(
        self, what: str, fault: AbstractContextManager[object], seconds: float | None = None
    ) -> None:
        """Holds a fault for `seconds` and until every client has got through, and then heals."""
        with self.healing(what), fault:
            time.sleep(self.fault_s if seconds is None else seconds)
            self.load.carry_on()

    @contextmanager
    def healing(self, what: str) -> Iterator[None]:
        """Puts right whatever the block has broken, and times that."""
        self.faults.append(fault := Fault(what, round(self.load.now(), 2)))
        self.say(what)
        yield
        fault.ended_s = round(self.load.now(), 2)
        # Starting it again would hide that a server did not stand the fault.
        fault.crashes = [
            str(zone.server.failure(f"ended by itself in zone {zone.name}"))
            for zone in self.zones
            if zone.server.crashed
        ]
        self.say("Healing")
        self.deployment.revive()
        whole_s = self.deployment.wait_until_whole() - self.load.zero
        fault.heal_s = round(whole_s - fault.ended_s, 2)
        self.say(f"Whole again, after {fault.heal_s:.1f} s")


def run(
    deployment: Deployment,
    name: str,
    scenario: Scenario,
    *,
    load: Load | None = None,
    fault_s: float | None = None,
    seed: int = 0,
    timeline: Timeline = lambda at_s, what: None,
) -> Result:
    """Several scenarios can take turns on one deployment, since each has keys of its own."""
    deployment.revive()
    deployment.wait_until_whole()
    load = load or Traffic(
        deployment.zones, streams=bool(deployment.log), pause_s=deployment.pause_s, seed=seed
    )
    stage = Stage(deployment, load, fault_s or deployment.fault_s, f"{seed} {name}", timeline)
    problem = None
    with load:
        load.start()
        with _ticking(load, timeline, deployment.fault_s / 5):
            try:
                stage.calm()
                scenario(stage)
                stage.calm()
            except Unavailable as error:
                problem = str(error)
        stage.say("Reading everything back")
        load.finish()
    result = judge(name, load.history, stage.faults, problem)
    stage.say(conclusion(gather(deployment.engine, seed, None, [result])))
    return result


@contextmanager
def repeating(action: Callable[[], object], pause_s: float) -> Iterator[None]:
    """Repeats an action on another thread, with a pause before each time. Its failure is raised at
    the end, or a fault that was never inflicted would pass."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(pause_s):
            action()

    with ThreadPoolExecutor(1) as thread:
        repeats = thread.submit(repeat)
        try:
            yield
        finally:
            ended.set()
    repeats.result()


def _ticking(load: Load, timeline: Timeline, every_s: float) -> AbstractContextManager[None]:
    since = 0.0

    def tick() -> None:
        nonlocal since
        now = load.now()
        timeline(
            now, span([call for call in load.history if since < call.ended <= now], since, now)
        )
        since = now

    return repeating(tick, every_s)
