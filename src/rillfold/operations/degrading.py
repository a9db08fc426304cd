"""Refusing an operation whose feature is switched off, or whose dependency is down.

Failing requests prove little: the fault may lie with one key. They only prompt a probe. An
operation is cut off when it has stopped succeeding and the probes of something that it may need
fail too, and it comes back with the first probe that succeeds. In case it can do without that
something after all, one request is let through now and then.
"""

import asyncio
import math
import time
from collections.abc import Iterable

from msgspec.structs import replace

from rillfold.errors import CutOff, SwitchedOff, Unavailable
from rillfold.flags.mirror import Mirror
from rillfold.flags.types import Feature, Features, Health
from rillfold.operations.dependencies import Dependency

ALWAYS_ON = frozenset({"features", "cluster", "status"})
"""What an operator needs in order to see trouble and to end it."""
ROSHI = "roshi"
"""The one feature that has no operations: the listener for Roshi's protocol."""
TICK_S = 0.25
STALL_TICKS = 3
"""An operation that runs for this long without a success is in doubt, as is one that fails.
None is cut off sooner after a success."""
TRIAL_TICKS = 40
DOUBT_TICKS = 32
"""How long doubt lasts unless a success ends it: long enough for the probes to fail."""
RECHECK_S = 1.0
"""Between the probes of a dependency that answers, while an operation is in doubt."""


class Gate:
    """One operation's way in: `with gate:` refuses it, or notes how it went."""

    __slots__ = ("doubt", "feature", "name", "refusal", "running", "stalled", "trial", "writes")

    def __init__(self, feature: str, name: str, writes: bool) -> None:
        self.feature, self.name, self.writes = feature, name, writes
        self.running = self.stalled = self.doubt = 0
        self.trial = False
        self.refusal: tuple[type[Unavailable], str] | None = None

    @property
    def cut_off(self) -> str | None:
        """The reason, if it is."""
        return self.refusal[1] if self.refusal and self.refusal[0] is CutOff else None

    def check(self) -> None:
        if (refusal := self.refusal) and not self.trial:
            raise refusal[0](refusal[1])

    def __enter__(self) -> None:
        if self.refusal:
            self.check()
            self.trial = False
        self.running += 1

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        self.running -= 1
        if kind is None:
            self.stalled = self.doubt = 0
        elif issubclass(kind, Unavailable) and kind is not CutOff:
            self.doubt = DOUBT_TICKS


class Degrader:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._gates: dict[str, Gate] = {}
        self._dependencies: list[Dependency] = []
        self._watching: asyncio.Task[None] | None = None
        self._probing: dict[Dependency, asyncio.Task[None]] = {}
        self.routine_s = math.inf
        """Between probes while nothing is in doubt. A server sets it, for its metrics' sake."""
        mirror.listeners.append(self._decide_all)

    def admit(self, feature: str, name: str, *, writes: bool) -> Gate:
        if (gate := self._gates.get(name)) is None:
            self._decide(gate := Gate(feature, name, writes))
            gate = self._gates.setdefault(name, gate)
        return gate

    def depend_on(self, dependency: Dependency) -> None:
        self._dependencies.append(dependency)
        self._watching = self._watching or asyncio.create_task(self._watch())

    def switch_of(self, feature: str) -> Feature:
        snapshot = self._mirror.snapshot
        return (snapshot.switches.get(feature) if snapshot else None) or Feature(name=feature)

    async def until_on(self, feature: str) -> None:
        """For background jobs, which write."""
        while self.switch_of(feature).switch != "on":  # noqa: ASYNC110
            await asyncio.sleep(TICK_S)

    def view(self, names: Iterable[str]) -> Features:
        features = []
        for name in names:
            gates = [gate for gate in self._all_gates() if gate.feature == name]
            cut = {gate.name: gate.cut_off for gate in gates if gate.cut_off}
            features.append(
                replace(
                    self.switch_of(name),
                    cut_off=sorted(cut),
                    reason=next(iter(cut.values()), None),
                    running=sum(gate.running for gate in gates),
                )
            )
        health = [Health(d.name, d.failure is None, d.failure) for d in self._dependencies]
        return Features(features, health)

    async def close(self) -> None:
        tasks = [task for task in (self._watching, *self._probing.values()) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for dependency in self._dependencies:
            await dependency.close()

    def _all_gates(self) -> list[Gate]:
        return list(self._gates.values())  # Another thread may add one meanwhile.

    def _decide_all(self) -> None:
        for gate in self._all_gates():
            self._decide(gate)

    def _decide(self, gate: Gate) -> None:
        gate.refusal = None if gate.feature in ALWAYS_ON else self._refusal(gate)
        gate.trial = gate.trial and bool(gate.cut_off)

    def _refusal(self, gate: Gate) -> tuple[type[Unavailable], str] | None:
        feature = self.switch_of(gate.feature)
        if feature.switch == "off" or (feature.switch == "read-only" and gate.writes):
            how = "off" if feature.switch == "off" else "to read-only"
            why = f": {feature.note}" if feature.note else "."
            return SwitchedOff, f"An operator has switched {gate.feature} {how}{why}"
        for needed in self._dependencies if gate.doubt and gate.stalled >= STALL_TICKS else ():
            if needed.failure and needed.may_serve(gate.feature, gate.writes):
                return CutOff, f"Cut off while {needed.name!r} is down: {needed.failure}"
        return None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            doubted = [gate for gate in self._all_gates() if self._tick(gate)]
            for dependency in self._dependencies:
                needed = any(dependency.may_serve(gate.feature, gate.writes) for gate in doubted)
                usual_s = RECHECK_S if needed else self.routine_s
                pause_s = 0 if dependency.failed_rounds else usual_s
                due = time.monotonic() - dependency.probed_at >= pause_s
                if due and dependency not in self._probing:
                    self._probing[dependency] = asyncio.create_task(self._probe(dependency))

    def _tick(self, gate: Gate) -> bool:
        """Whether it is in doubt."""
        gate.stalled = gate.stalled + 1 if gate.running or gate.doubt else 0
        if gate.running and gate.stalled >= STALL_TICKS:
            gate.doubt = DOUBT_TICKS
        if gate.doubt or gate.refusal:
            self._decide(gate)
        if gate.cut_off:
            gate.trial |= gate.stalled % TRIAL_TICKS == 0
        elif gate.doubt:
            gate.doubt -= 1
        return gate.doubt > 0

    async def _probe(self, dependency: Dependency) -> None:
        try:
            await dependency.probe()
        finally:
            del self._probing[dependency]
        self._decide_all()
