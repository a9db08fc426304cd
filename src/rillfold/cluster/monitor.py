"""Failure detection: one member's opinion of its neighbours on the ring.

Silence alone accuses nobody. A silent neighbour is first tried through other members, as in SWIM,
so one bad link goes unreported. Times given here are from `AwakeClock`, so an observer that was
itself stalled does not mistake that for its neighbours' silence.
"""

from bisect import bisect_right
from dataclasses import dataclass
from random import Random

from rillfold.cluster.messages import Outbox, Ping, Pong, Probe, Probed
from rillfold.cluster.phi import PhiDetector
from rillfold.cluster.state import State, Verdict, address_of, ring_hash
from rillfold.cluster.timing import Timing


class AwakeClock:
    """Seconds for which this process has been running. A stall counts as two ticks at most."""

    def __init__(self, now_s: float, tick_s: float) -> None:
        self._ticked_s = now_s
        self._awake_s = 0.0
        self._longest_s = 2 * tick_s

    def read(self, now_s: float) -> float:
        return self._awake_s + min(now_s - self._ticked_s, self._longest_s)

    def tick(self, now_s: float) -> float:
        self._awake_s = self.read(now_s)
        self._ticked_s = now_s
        return self._awake_s


@dataclass(slots=True)
class _Watch:
    address: str
    detector: PhiDetector
    heard_s: float
    """Its last sign of life, direct or relayed."""
    refused: bool = False
    confirmed: bool = False
    """A relay was refused as well."""


class Monitor:
    def __init__(self, me: str, timing: Timing, random: Random, outbox: Outbox) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._me = me
        self._timing = timing
        self._random = random
        self._outbox = outbox
        self._ping, self._pong = Ping(me), Pong(me)
        self._watches: dict[str, _Watch] = {}
        self._watching_for: State | None = None
        self._asked: dict[tuple[str, str], float] = {}
        """When each (asker, subject) probe was passed on, in case the subject's port refuses."""

    def tick(self, state: State, awake_s: float) -> None:
        if state is not self._watching_for:
            self._choose(state, awake_s)
        for subject, watch in self._watches.items():
            self._outbox.append((watch.address, self._ping))
            silence_s = awake_s - watch.heard_s
            if silence_s >= self._timing.probe_after_s:
                self._probe(state, subject)
                self._judge(subject, watch, silence_s)
        if self._asked:
            recent_s = awake_s - self._timing.probe_after_s
            self._asked = {probe: at_s for probe, at_s in self._asked.items() if at_s > recent_s}

    def receive(self, message: Ping | Pong | Probe | Probed, awake_s: float) -> None:
        sender = message.sender
        if isinstance(message, Ping):
            self._send(sender, Pong(self._me, message.asker) if message.asker else self._pong)
        elif isinstance(message, Pong):
            if message.asker:
                self._send(message.asker, Probed(self._me, sender, answered=True))
            else:
                self._heard(sender, awake_s, directly=True)
        elif isinstance(message, Probe):
            self._asked[sender, message.subject] = awake_s
            self._send(message.subject, Ping(self._me, asker=sender))
        elif message.answered:
            self._heard(message.subject, awake_s, directly=False)
        elif (watch := self._watches.get(message.subject)) and watch.refused:
            watch.confirmed = True
            self.verdicts[message.subject] = Verdict.GONE

    def refused(self, state: State, address: str) -> None:
        """Nothing listens at `address`. A stalled process keeps its port, so this is no stall."""
        for subject, watch in self._watches.items():
            if watch.address == address and not watch.refused:
                watch.refused = True
                self._probe(state, subject)
        for asker, subject in [probe for probe in self._asked if address_of(probe[1]) == address]:
            del self._asked[asker, subject]
            self._send(asker, Probed(self._me, subject, answered=False))

    def _heard(self, subject: str, awake_s: float, *, directly: bool) -> None:
        if watch := self._watches.get(subject):
            verdict = self.verdicts.pop(subject, 0)
            if directly and verdict < Verdict.UNREACHABLE:
                watch.detector.record(awake_s - watch.heard_s)
            watch.heard_s = awake_s
            watch.refused = watch.confirmed = False

    def _judge(self, subject: str, watch: _Watch, silence_s: float) -> None:
        # With two members there is no relay, and the observer's own word has to do.
        if watch.confirmed or (watch.refused and len(self._watches) == 1):
            self.verdicts[subject] = Verdict.GONE
        elif watch.refused or watch.detector.phi(silence_s) >= self._timing.phi_threshold:
            self.verdicts[subject] = Verdict.UNREACHABLE
        elif silence_s >= self._timing.suspect_after_s:
            self.verdicts[subject] = Verdict.SUSPECT

    def _probe(self, state: State, subject: str) -> None:
        relays = 1 if self.verdicts.get(subject, 0) >= Verdict.UNREACHABLE else self._timing.relays
        drawn = self._random.sample(state.ring, min(len(state.ring), 2 * relays + 2))
        unfit = (self._me, subject)
        fit = [each for each in drawn if each not in unfit and each not in self.verdicts]
        for relay in fit[:relays]:
            self._send(relay, Probe(self._me, subject))

    def _choose(self, state: State, awake_s: float) -> None:
        """Watch the next few undoubted members, the doubted ones between, and our own accused."""
        self._watching_for = state
        self.verdicts = {each: v for each, v in self.verdicts.items() if each in state.active}
        subjects = list(self.verdicts)
        ring, wanted, found = state.ring, self._timing.monitors, 0
        start = bisect_right(ring, ring_hash(self._me), key=ring_hash)
        for step in range(len(ring) - 1 if self._me in state.active else 0):
            subject = ring[(start + step) % len(ring)]
            subjects.append(subject)
            if subject not in state.doubts:
                found += 1
                if found == wanted:
                    break
            elif not found:
                # A member that is cut off doubles its reach each round, and so soon knows it.
                wanted = max(wanted, step + 1)
        self._watches = {
            subject: self._watches.get(subject) or self._watch(subject, awake_s)
            for subject in subjects
        }

    def _watch(self, subject: str, awake_s: float) -> _Watch:
        tick_s = self._timing.tick_s
        detector = PhiDetector((0.75 * tick_s, 1.25 * tick_s), self._timing.acceptable_pause_s)
        return _Watch(address_of(subject), detector, awake_s)

    def _send(self, member_id: str, message: Ping | Pong | Probe | Probed) -> None:
        self._outbox.append((address_of(member_id), message))
