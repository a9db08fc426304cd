"""The real protocol code on a simulated network and clock. A seed replays a run exactly."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Any

from rillfold.cluster.downing import Downing
from rillfold.cluster.membership import Membership
from rillfold.cluster.messages import Data, Gossip, Outbox, Packet, decode, encode
from rillfold.cluster.state import Member, State, Status
from rillfold.cluster.timing import Timing
from rillfold.cluster.topics import Topics
from rillfold.cluster.transport import FRAME_OVERHEAD_BYTES

EPOCH_S = 1_800_000_000.0
JOB = "job"
"""The singleton that every simulated member offers."""


@dataclass(slots=True, eq=False)
class Process:
    address: str
    membership: Membership
    topics: Topics
    skew_s: float
    stalled_until_s: float = 0.0
    sent_bytes: int = 0
    known: State | None = None


@dataclass(slots=True)
class Network:
    delay_s: float = 0.001
    jitter_s: float = 0.001
    """Each message takes up to this much longer, so messages overtake each other."""
    loss: float = 0.0
    duplication: float = 0.0
    cuts: dict[tuple[str, str], bool] = field(default_factory=dict)
    """(from, to) pairs that pass nothing, and whether they refuse instead of staying silent."""

    def cut(self, senders: Iterable[str], receivers: Sequence[str], refuse: bool = False) -> None:
        """Stop messages in one direction."""
        self.cuts |= {(a, b): refuse for a in senders for b in receivers if a != b}

    def split(self, one: Sequence[str], other: Sequence[str], refuse: bool = False) -> None:
        self.cut(one, other, refuse)
        self.cut(other, one, refuse)


class Simulation:
    def __init__(
        self,
        seed: int,
        timing: Timing | None = None,
        downing: Downing = Downing.KEEP_MAJORITY,
        *,
        count_bytes: bool = False,
        through_codec: bool = False,
    ) -> None:
        self.random = Random(seed)
        self.timing = timing or Timing()
        self.network = Network()
        self.now_s = 0.0
        self.processes: dict[str, Process] = {}
        self.on_change: Callable[[Process], None] = lambda process: None
        """Called whenever a process has a new state."""
        self.on_send: Callable[[str, Packet], None] | None = None
        self.exit_after_s = 0.0
        """How long a leaving member's singleton takes to stop."""
        self._downing = downing
        self._count_bytes = count_bytes
        self._through_codec = through_codec
        self._silent: set[str] = set()
        self._events: list[tuple[float, int, Callable[[Any, Any], None], Any, Any]] = []
        self._order = count()

    def start(self, address: str, seeds: Sequence[str], skew_s: float = 0.0) -> Process:
        """Start a process, in place of any at that address."""
        now_s, random = EPOCH_S + self.now_s + skew_s, Random(self.random.getrandbits(64))
        profile = Member(address, jobs=(JOB,))
        membership = Membership(profile, seeds, now_s, random, self.timing, self._downing)
        topics = Topics(membership.id, membership.state, now_s, random, self.timing)
        process = self.processes[address] = Process(address, membership, topics, EPOCH_S + skew_s)
        self._silent.discard(address)
        self._after(self.random.random() * self.timing.tick_s, self._tick, process, None)
        return process

    def kill(self, address: str, *, silently: bool = False) -> None:
        """End a process. Its port then refuses, unless the machine went with it."""
        del self.processes[address]
        if silently:
            self._silent.add(address)

    def stall(self, address: str, seconds: float) -> None:
        """Freeze a process. What is sent to it meanwhile waits."""
        self.processes[address].stalled_until_s = self.now_s + seconds

    def mark(self, at: str, subject: str, status: Status) -> None:
        """Do as an operator would at one process, to the member at the address `subject`."""
        process = self.processes[at]
        for member_id in process.membership.state.by_address.get(subject, ()):
            if member_id in process.membership.state.by_id:
                process.membership.mark(member_id, status, self.clock(process))
        self.settle(process)

    def inject(self, address: str, packet: Packet) -> None:
        self._after(0, self._deliver, address, packet)

    def clock(self, process: Process) -> float:
        return self.now_s + process.skew_s

    def run(self, seconds: float) -> None:
        end_s, events = self.now_s + seconds, self._events
        while events and events[0][0] <= end_s:
            self.now_s, _, handler, target, argument = heappop(events)
            handler(target, argument)
        self.now_s = end_s

    def run_until(self, holds: Callable[[], object], limit_s: float, step_s: float = 0.05) -> float:
        """The simulated seconds that it took for `holds()` to be true."""
        began_s = self.now_s
        while not holds():
            if self.now_s - began_s > limit_s:
                raise TimeoutError(f"Still not so after {limit_s} simulated seconds.")
            self.run(step_s)
        return self.now_s - began_s

    def agreed(self) -> bool:
        """Whether the members are exactly the running processes, all up, and all know that."""
        nodes = [process.membership for process in self.processes.values()]
        state = nodes[0].state
        return (
            all(node.state.clock == state.clock and node.converged for node in nodes)
            and {member.id for member in state.members} == {node.id for node in nodes}
            and all(member.status is Status.UP for member in state.members)
            and not state.reports
        )

    def running(self) -> list[str]:
        """Where the singleton runs."""
        return [address for address, each in self.processes.items() if each.membership.jobs]

    def settle(self, process: Process) -> None:
        """Do what the I/O shell does after every call into the state machines."""
        membership, topics = process.membership, process.topics
        if membership.state is not process.known:
            process.known = membership.state
            topics.update(membership.id, membership.state, self.clock(process))
            if membership.me.status is Status.LEAVING:
                self._after(self.exit_after_s, self._exit, process, membership.id)
            self.on_change(process)
        topics.flush()
        if membership.outbox:
            self._send(process, membership.outbox)
        if topics.outbox:
            self._send(process, topics.outbox)
        if membership.departed and self.processes.get(process.address) is process:
            self.kill(process.address)

    def _after(
        self, delay_s: float, handler: Callable[[Any, Any], None], target: Any, argument: Any
    ) -> None:
        heappush(self._events, (self.now_s + delay_s, next(self._order), handler, target, argument))

    def _ready(self, process: Process, handler: Callable[[Any, Any], None], argument: Any) -> bool:
        """Whether the process can act now. If it is stalled, the event waits for it."""
        if self.processes.get(process.address) is not process:
            return False
        if process.stalled_until_s > self.now_s:
            # The margin outweighs rounding, and keeps what waited in its order.
            self._after(process.stalled_until_s - self.now_s + 1e-6, handler, process, argument)
            return False
        return True

    def _tick(self, process: Process, _: None) -> None:
        if self._ready(process, self._tick, None):
            process.membership.tick(self.clock(process))
            process.topics.tick(self.clock(process))
            self._after(self.timing.tick_s, self._tick, process, None)
            self.settle(process)

    def _exit(self, process: Process, member_id: str) -> None:
        if self._ready(process, self._exit, member_id) and process.membership.id == member_id:
            process.membership.mark(member_id, Status.EXITING, self.clock(process))
            self.settle(process)

    def _refuse(self, process: Process, address: str) -> None:
        if self._ready(process, self._refuse, address):
            process.membership.refused(address)
            self.settle(process)

    def _deliver(self, address: str, packet: Packet) -> None:
        if process := self.processes.get(address):
            self._receive(process, packet)

    def _receive(self, process: Process, packet: Any) -> None:
        if self._ready(process, self._receive, packet):
            machine = process.topics if isinstance(packet, Data) else process.membership
            machine.receive(packet, self.now_s + process.skew_s)
            self.settle(process)

    def _send(self, process: Process, outbox: Outbox) -> None:
        network, draw = self.network, self.random.random
        for address, packet in outbox:
            if self.on_send:
                self.on_send(address, packet)
            if self._count_bytes:
                process.sent_bytes += _size_bytes(packet)
            if self._through_codec:
                packet = decode(encode(packet))
            refuses = network.cuts.get((process.address, address)) if network.cuts else None
            if refuses is False or address in self._silent or draw() < network.loss:
                continue
            delay_s = network.delay_s + draw() * network.jitter_s
            if refuses or address not in self.processes:
                self._after(2 * delay_s, self._refuse, process, address)
                continue
            self._after(delay_s, self._deliver, address, packet)
            if network.duplication and draw() < network.duplication:
                self._after(delay_s + 5 * draw(), self._deliver, address, packet)
        outbox.clear()


def _size_bytes(packet: Packet) -> int:
    """As framed for the wire. A state is packed once, however often it is sent."""
    if not isinstance(packet, Gossip):
        return FRAME_OVERHEAD_BYTES + len(encode(packet))
    cache = vars(packet.state)
    if "size_bytes" not in cache:
        cache["size_bytes"] = len(encode(Gossip(packet.sender, packet.state, b"")))
    return FRAME_OVERHEAD_BYTES + int(cache["size_bytes"]) + len(packet.seen)
