"""Publish/subscribe between members, as a state machine with no I/O.

A member with subscribers holds a numbered session with every other member. It sends its topics
down the session (`Want`), and the other sends back what is published to them (`Carry`). Both
directions count their messages, and a session that skips one or falls silent is replaced. So
delivery is in order and at most once, and a loss never goes unreported.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from rillfold.cluster.messages import Carry, Data, Outbox, Relayed, Reset, Want
from rillfold.cluster.monitor import AwakeClock
from rillfold.cluster.state import State, address_of
from rillfold.cluster.timing import Timing
from rillfold.limits import KIB

BATCH_BYTES = 256 * KIB
"""A `Want` or a `Carry` takes no further item once it is this large."""


@dataclass(slots=True)
class _Source:
    """The subscriber's end of a session."""

    session: int
    heard_s: float
    lost: bool
    """Subscribers have been told of a loss, and are owed word when it is over."""
    via: str | None
    sent: int = 0
    received: int = 0
    revision: int = 0
    """The revision of our topics that the publisher goes by. 0 until it has them all."""


@dataclass(slots=True)
class _Sink:
    """The publisher's end of a session."""

    session: int
    via: str | None
    sent: int = 0
    received: int = 0
    revision: int = 0
    topics: set[str] = field(default_factory=set)
    pending: list[tuple[str, bytes]] = field(default_factory=list)


class Topics:
    """Call `flush` after any other call, then send `outbox` and hand out `events`."""

    def __init__(self, me: str, state: State, now_s: float, random: Random, timing: Timing) -> None:
        self.outbox: Outbox = []
        self.events: list[tuple[str, bytes] | Literal["lost", "restored"]] = []
        """Messages from other members, and word of the places where some may be missing."""
        self.has_published = False
        """Until then, a subscriber that meets this member can have missed nothing."""
        self._me = me
        self._state = state
        self._random = random
        self._timing = timing
        self._awake = AwakeClock(now_s, timing.tick_s)
        self._wanted: dict[str, None] = {}
        self._changes: dict[str, bool] = {}
        self._revision = self._flushed_revision = self._sessions = self._ticks = 0
        self._sources: dict[str, _Source] = {}
        self._sinks: dict[str, _Sink] = {}

    @property
    def complete(self) -> bool:
        """Whether no member's messages are known to be missing."""
        return not any(source.lost for source in self._sources.values())

    @property
    def confirmed(self) -> int:
        """The revision that is in effect on every member but those reported lost."""
        awaited = (s.revision for s in self._sources.values() if s.received or not s.lost)
        return min(awaited, default=self._revision)

    @property
    def idle(self) -> bool:
        return not any(sink.topics for sink in self._sinks.values())

    def wanted(self, topic: str) -> bool:
        return any(topic in sink.topics for sink in self._sinks.values())

    def want(self, topics: Iterable[str], now_s: float) -> int:
        """Add topics. They are in effect once `confirmed` reaches the revision returned."""
        for topic in topics:
            if topic not in self._wanted:
                self._wanted[topic] = None
                self._changes[topic] = True
        first = not self._revision
        if first or self._changes:
            self._revision = self._flushed_revision + 1
        if first:
            self.update(self._me, self._state, now_s)
        return self._revision

    def drop(self, topic: str) -> None:
        del self._wanted[topic]
        if self._sources:
            self._changes[topic] = False
        else:
            self._changes.pop(topic, None)

    def publish(self, topic: str, data: bytes) -> None:
        self.has_published = True
        for sink in self._sinks.values():
            if topic in sink.topics:
                sink.pending.append((topic, data))

    def update(self, me: str, state: State, now_s: float) -> None:
        """Follow a change of membership."""
        peers = {} if me != self._me else state.active
        self._me, self._state = me, state
        self._sinks = {peer: sink for peer, sink in self._sinks.items() if peer in peers}
        if not self._revision:
            return  # With no subscriber so far, there is no session to keep.
        for peer, source in list(self._sources.items()):
            if peer not in peers:
                del self._sources[peer]
                self._report("restored" if source.lost and self.complete else "lost")
            elif not source.lost and not state.reachable(peer):
                self._reopen(peer, now_s)
        for peer in state.active:
            if peer != me and peer not in self._sources:
                self._open(peer, now_s, lost=False, via=None)

    def tick(self, now_s: float) -> None:
        awake_s = self._awake.tick(now_s)
        self._ticks += 1
        for peer, source in list(self._sources.items()):
            if awake_s - source.heard_s >= self._timing.session_timeout_s:
                self._reopen(peer, now_s, detour=not source.via)
            elif not source.received:
                self._send(peer, source.via, Want(self._me, source.session, 0, 0, [], []))
            elif self._ticks % 2:
                self._send_wants(peer, source, [])

    def receive(self, packet: Data, now_s: float) -> None:
        if not isinstance(packet, Relayed):
            message, via = packet, None
        elif packet.to == self._me:
            message, via = packet.message, packet.sender
        else:
            if packet.sender == packet.message.sender and packet.to in self._state.active:
                self._send(packet.to, packet.to, packet.message)
            return
        if isinstance(message, Want):
            self._on_want(message, via)
        elif (source := self._sources.get(message.sender)) and source.session == message.session:
            if isinstance(message, Reset) or message.sequence > source.received:
                self._reopen(message.sender, now_s)
            elif message.sequence == source.received:
                self._on_carry(message, source, now_s)

    def flush(self) -> None:
        """Batch up what has changed and what was published since the last call."""
        if self._changes or self._revision != self._flushed_revision:
            self._flushed_revision = self._revision
            changes, self._changes = list(self._changes.items()), {}
            for peer, source in self._sources.items():
                if source.received:
                    self._send_wants(peer, source, changes)
        for peer, sink in self._sinks.items():
            if sink.pending:
                self._send_carries(peer, sink)

    def _on_want(self, want: Want, via: str | None) -> None:
        peer = want.sender
        if peer not in self._state.active:
            return  # It asks again, by when gossip will have brought word of it.
        sink = self._sinks.get(peer)
        if want.sequence == 0 and (sink is None or sink.session < want.session):
            sink = self._sinks[peer] = _Sink(want.session, via)
        if sink is None or sink.session != want.session or want.sequence > sink.received:
            self._send(peer, via, Reset(self._me, want.session))
        elif want.sequence == sink.received:
            sink.received += 1
            sink.revision = max(sink.revision, want.revision)
            sink.topics.difference_update(want.drop)
            sink.topics.update(want.add)
            self._send_carries(peer, sink)

    def _on_carry(self, carry: Carry, source: _Source, now_s: float) -> None:
        if not source.received:
            # Only now, so that a dead member is not sent every topic at every attempt.
            self.flush()
            self._send_wants(carry.sender, source, [(topic, True) for topic in self._wanted])
        source.received += 1
        source.heard_s = self._awake.read(now_s)
        if carry.revision and not source.revision and (source.lost or carry.has_published):
            source.lost = False
            self._report("restored")
        source.revision = carry.revision
        self.events += carry.messages

    def _reopen(self, peer: str, now_s: float, *, detour: bool = False) -> None:
        if not self._sources[peer].lost:
            self._report("lost")
        via = None
        if detour and peer not in self._state.doubts:
            # Others still hear from it, so the fault lies in the link.
            relays = [each for each, source in self._sources.items() if not source.lost]
            relays = [each for each in relays if each != peer and not self._sources[each].via]
            via = self._random.choice(relays) if relays else None
        self._open(peer, now_s, lost=True, via=via)

    def _open(self, peer: str, now_s: float, *, lost: bool, via: str | None) -> None:
        self._sessions += 1
        self._sources[peer] = _Source(self._sessions, self._awake.read(now_s), lost, via, sent=1)
        self._send(peer, via, Want(self._me, self._sessions, 0, 0, [], []))

    def _report(self, event: Literal["lost", "restored"]) -> None:
        if not self.events or self.events[-1] != event:
            self.events.append(event)

    def _send_wants(self, peer: str, source: _Source, changes: list[tuple[str, bool]]) -> None:
        # A character is at most four bytes.
        batches = list(_batches(changes, lambda change: 4 * len(change[0])))
        for batch in batches:
            revision = self._flushed_revision if batch is batches[-1] else 0
            add = [topic for topic, wanted in batch if wanted]
            drop = [topic for topic, wanted in batch if not wanted]
            want = Want(self._me, source.session, source.sent, revision, add, drop)
            self._send(peer, source.via, want)
            source.sent += 1

    def _send_carries(self, peer: str, sink: _Sink) -> None:
        pending, sink.pending = sink.pending, []
        for batch in _batches(pending, lambda message: 4 * len(message[0]) + len(message[1])):
            carry = Carry(
                self._me, sink.session, sink.sent, sink.revision, self.has_published, batch
            )
            self._send(peer, sink.via, carry)
            sink.sent += 1

    def _send(self, peer: str, via: str | None, message: Want | Carry | Reset) -> None:
        packet = Relayed(self._me, peer, message) if via else message
        self.outbox.append((address_of(via or peer), packet))


def _batches[Item](items: list[Item], size_bytes: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Cut `items` at `BATCH_BYTES`. No items make one empty batch."""
    start = total = 0
    for index, item in enumerate(items):
        if total >= BATCH_BYTES:
            yield items[start:index]
            start, total = index, 0
        total += size_bytes(item) + 8
    yield items[start:]
