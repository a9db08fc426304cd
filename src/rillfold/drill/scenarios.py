"""The faults, and the scenarios that are made of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import cycle

from rillfold.drill.deployment import Zone
from rillfold.drill.network import Side, can_part, parted
from rillfold.drill.processes import Process
from rillfold.drill.stage import Scenario, Stage, repeating

DARK_S = 1.0
"""How long a zone is cut off before it dies, so that it dies with writes that only it has."""
SKEW_S = 300
MUTE_S, AUDIBLE_S = 0.15, 0.35
RANDOM_FAULTS = 4


@contextmanager
def killed(processes: Sequence[Process]) -> Iterator[None]:
    for process in processes:
        process.kill()
    yield


@contextmanager
def frozen(processes: Sequence[Process]) -> Iterator[None]:
    for process in processes:
        process.freeze()
    yield


def isolated(stage: Stage, zone: Zone) -> AbstractContextManager[None]:
    rest = [other.side for other in stage.zones if other is not zone]
    processes = [process for side in rest for process in side.processes]
    return parted(zone.side, Side(processes, [proxy for side in rest for proxy in side.proxies]))


@contextmanager
def skewed(stage: Stage) -> Iterator[None]:
    ahead, behind = stage.random.sample(stage.zones, 2)
    ahead.switches.skew_s, behind.switches.skew_s = SKEW_S, -SKEW_S
    stage.say(f"Zone {ahead.name} is {SKEW_S} s ahead, and zone {behind.name} {SKEW_S} s behind")
    try:
        yield
    finally:
        ahead.switches.skew_s = behind.switches.skew_s = 0


def lose_zone(stage: Stage) -> None:
    """Kill a zone's server and storage, and start them from what they had on disk."""
    zone = stage.any_zone()

    @contextmanager
    def lost() -> Iterator[None]:
        stage.deployment.save(zone)
        with isolated(stage, zone) if can_part() else nullcontext():
            time.sleep(DARK_S)
            with killed(zone.processes):
                # What it had sent and the network was holding dies with it.
                for proxy in (p for each in stage.zones for p in each.side.proxies if can_part()):
                    proxy.reset()
        yield

    stage.suffer(f"Zone {zone.name} is lost", lost())


def freeze_zone(stage: Stage) -> None:
    """Hang every process of a zone, with its sockets open, and wake them."""
    zone = stage.any_zone()
    stage.suffer(f"Zone {zone.name} is frozen", frozen(zone.processes))


def cut_zone(stage: Stage) -> None:
    """Part a zone from the other two, while it runs on and clients still reach it."""
    zone = stage.any_zone()
    stage.suffer(f"Zone {zone.name} is cut off", isolated(stage, zone))


def wipe_replica(stage: Stage) -> None:
    """Delete all the data in one zone, and refill it from the others."""
    zone = stage.any_zone()
    with stage.healing(f"The data of zone {zone.name}'s {stage.deployment.replica} is wiped"):
        stage.deployment.wipe(zone)


def lose_replies(stage: Stage) -> None:
    """Let requests take effect, and break their connections before the replies arrive."""
    zone = stage.any_zone()
    storage = [own[0] for own in zone.storage.values()]
    # In turn, or on a slow machine no connection would last long enough for any call.
    targets = [*([each.front] for each in stage.zones), storage]
    turns = cycle(targets)

    def lose_some() -> None:
        for proxy in (proxies := next(turns)):
            proxy.mute()
        time.sleep(MUTE_S)
        for proxy in proxies:
            proxy.reset()
            proxy.heal()

    what = f"Replies are lost, from each server in turn and from zone {zone.name}'s storage"
    every_turn_s = len(targets) * (MUTE_S + AUDIBLE_S)
    stage.suffer(what, repeating(lose_some, AUDIBLE_S), max(stage.fault_s, every_turn_s))


def skew_clocks(stage: Stage) -> None:
    """Set one zone's clock five minutes ahead and another's behind, and step them back."""
    stage.suffer("Clocks are skewed", skewed(stage))


def restart(stage: Stage, zone: Zone) -> None:
    with stage.healing(f"Zone {zone.name} is restarted"):
        zone.server.stop()
        stage.deployment.save(zone)
        with ThreadPoolExecutor() as threads:
            list(threads.map(Process.stop, zone.storage))


def restart_in_turn(stage: Stage) -> None:
    """Stop each zone gracefully and start it, as in an upgrade."""
    for zone in stage.zones:
        restart(stage, zone)


def random_mix(stage: Stage) -> None:
    """Four faults in a row, with zones, lengths and clocks that the seed picks."""
    faults: list[Callable[[Stage], None]] = [lose_zone, freeze_zone, wipe_replica, lose_replies]
    faults += [lambda stage: restart(stage, stage.any_zone()), *[cut_zone] * can_part()]
    usual_s = stage.fault_s
    for fault in stage.random.sample(faults, RANDOM_FAULTS):
        stage.fault_s = usual_s * stage.random.uniform(0.1, 1)
        with skewed(stage) if stage.random.random() < 0.5 else nullcontext():
            fault(stage)
    stage.fault_s = usual_s


SCENARIOS: dict[str, Scenario] = {
    "lose-zone": lose_zone,
    "freeze-zone": freeze_zone,
    "cut-zone": cut_zone,
    "wipe-replica": wipe_replica,
    "lose-replies": lose_replies,
    "skew-clocks": skew_clocks,
    "restart-in-turn": restart_in_turn,
    "random": random_mix,
}
