"""A seeded storm of faults over a simulated cluster, and the checks that it must pass."""

from dataclasses import dataclass

from rillfold.cluster.messages import Gossip, Packet
from rillfold.cluster.simulator import Network, Process, Simulation
from rillfold.cluster.state import State, Status
from rillfold.cluster.timing import Timing

HEALING_LIMIT_S = 120.0


class Violation(Exception):
    """The protocol broke one of its promises."""


@dataclass(frozen=True, slots=True)
class Outcome:
    nodes: int
    faults: list[str]
    healing_s: float
    """Simulated time from the end of the last fault until all agreed."""
    removals: int


class Auditor:
    """Checks every state that any member adopts."""

    def __init__(self) -> None:
        self.removed: set[str] = set()
        self._last: dict[str, State] = {}
        self._ended: dict[str, set[str]] = {}
        self._versions: dict[frozenset[tuple[str, int]], State] = {}

    def __call__(self, process: Process) -> None:
        me, state = process.membership.id, process.membership.state
        before, ended = self._last.get(me, state), self._ended.setdefault(me, set())
        self._last[me] = state
        ended |= (before.by_id.keys() - state.by_id.keys()) | state.tombstones.keys()
        self.removed |= ended
        if revived := ended & state.by_id.keys():
            raise Violation(f"{me} took back {revived}, after removing them.")
        for member in state.members:
            if member.status < before.by_id.get(member.id, member).status:
                raise Violation(f"{me} lowered the status of {member.id}.")
        twin = self._versions.setdefault(frozenset(state.clock.counts.items()), state)
        if state.clock and (twin.members, twin.reports) != (state.members, state.reports):
            raise Violation(f"Two states share the clock {state.clock}.")


class Storm:
    """3 to 20 members, a lossy network, and a dozen faults at random. Then everything heals."""

    def __init__(self, seed: int) -> None:
        # Some runs prune tombstones within the storm, and some pass through the real encoding.
        timing = Timing(tombstone_s=30) if seed % 4 == 1 else Timing()
        self.simulation = Simulation(seed, timing, through_codec=seed % 10 == 0)
        self._random = self.simulation.random
        self._addresses = [f"n{index:02}:1" for index in range(3 + seed % 18)]
        self._seeds = self._random.sample(self._addresses, self._random.randint(1, 3))
        self._auditor = self.simulation.on_change = Auditor()
        self._recorded: list[tuple[str, Packet]] = []
        self.simulation.on_send = self._record

    def run(self) -> Outcome:
        """Raises `Violation` unless the cluster converges with one leader, reviving nobody."""
        simulation, random = self.simulation, self._random
        simulation.network = Network(
            jitter_s=random.choice((0.001, 0.05, 0.4)),
            loss=random.choice((0, 0.02, 0.1, 0.3)),
            duplication=random.choice((0, 0.05)),
        )
        simulation.exit_after_s = random.choice((0, 2))
        for address in self._addresses:
            self._start(address)
            simulation.run(random.random())
        faults = []
        for _ in range(random.randint(4, 12)):
            simulation.run(random.choice((0.1, 1, 3, 6, 25)))
            faults.append(self._fault())
        simulation.run(random.choice((1, 10, 30)))

        simulation.network = Network()
        for process in simulation.processes.values():
            process.stalled_until_s = min(process.stalled_until_s, simulation.now_s)
        try:
            healing_s = simulation.run_until(self._healed, HEALING_LIMIT_S, step_s=0.25)
            self._replay(len(self._recorded))
            simulation.run(1)
            simulation.run_until(self._healed, HEALING_LIMIT_S, step_s=0.25)
        except TimeoutError:
            raise Violation(f"No agreement after {faults}.") from None
        self._check_end()
        return Outcome(len(self._addresses), faults, healing_s, len(self._auditor.removed))

    def _start(self, address: str) -> None:
        self.simulation.start(address, self._seeds, skew_s=self._random.uniform(-5, 5))

    def _healed(self) -> bool:
        """Restarts whatever is not running, as a supervisor would."""
        for address in self._addresses:
            if address not in self.simulation.processes:
                self._start(address)
        return self.simulation.agreed()

    def _check_end(self) -> None:
        states = [process.membership.state for process in self.simulation.processes.values()]
        leaders = {state.leader and state.leader.id for state in states}
        if len(leaders) != 1 or None in leaders:
            raise Violation(f"The leaders are {leaders}.")
        if len(running := self.simulation.running()) != 1:
            raise Violation(f"The singleton runs on {running}.")

    def _fault(self) -> str:
        simulation, random = self.simulation, self._random
        network, alive = simulation.network, list(simulation.processes)
        shuffled = random.sample(self._addresses, len(self._addresses))
        cut = random.randrange(1, len(shuffled))
        kind = random.choice(_FAULTS) if alive else "restart"
        match kind:
            case "split" | "firewall":
                network.split(shuffled[:cut], shuffled[cut:], refuse=kind == "firewall")
            case "one-way":
                network.cut(shuffled[:cut], shuffled[cut:])
            case "bad link":
                network.cut(shuffled[:1], shuffled[1:2])
            case "heal":
                network.cuts.clear()
            case "stall":
                simulation.stall(random.choice(alive), random.choice((1, 3, 8, 40)))
            case "kill" | "vanish":
                simulation.kill(random.choice(alive), silently=kind == "vanish")
            case "restart":
                self._start(shuffled[0])
            case "leave" | "down":
                status = Status.LEAVING if kind == "leave" else Status.DOWN
                simulation.mark(random.choice(alive), random.choice(alive), status)
            case "replay":
                self._replay(20)
        return kind

    def _record(self, address: str, packet: Packet) -> None:
        if type(packet) is Gossip and self._random.random() < 0.1:
            self._recorded.append((address, packet))

    def _replay(self, messages: int) -> None:
        for address, packet in self._random.sample(
            self._recorded, min(messages, len(self._recorded))
        ):
            self.simulation.inject(address, packet)


_FAULTS = (
    *("split", "firewall", "one-way", "one-way", "bad link", "heal", "heal", "stall", "stall"),
    *("kill", "vanish", "restart", "restart", "leave", "down", "replay"),
)
