"""One member's part in the gossip protocol, as a state machine with no I/O.

The caller feeds it `tick`, `receive` and `refused`, and sends whatever appears in `outbox`.
Messages may be lost, late, repeated or reordered. Times are epoch seconds that never go back.

There is no join message. A newcomer gossips a state that holds only itself, and the merge admits
it. Two clusters that were founded apart become one in the same way, as soon as one calls on a
seed that belongs to the other.
"""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace

from rillfold.algebra.vector_clock import Order
from rillfold.cluster.downing import Downing, KeepMajority
from rillfold.cluster.messages import Control, Digest, Expelled, Gossip, Outbox, Pong
from rillfold.cluster.monitor import AwakeClock, Monitor
from rillfold.cluster.state import Member, State, Status, address_of, new_id
from rillfold.cluster.timing import Timing

FANOUT = 3
"""Members that are told at once when the state changes."""

CONTACTS = 5
"""Former peers that an expelled member calls on, besides its seeds."""

TOMBSTONES = 2000
"""Past this many, the oldest are pruned early, so that a crash loop cannot swell the gossip."""


class Membership:
    def __init__(
        self,
        profile: Member,
        seeds: Sequence[str],
        now_s: float,
        random: Random,
        timing: Timing,
        downing: Downing = Downing.KEEP_MAJORITY,
    ) -> None:
        """`profile` describes this member, with its bare address for an id."""
        self.address = profile.address
        self.outbox: Outbox = []
        self.departed = False
        """It has left, and takes no further part."""
        self._profile = profile
        self._seeds = [seed for seed in seeds if seed != self.address]
        self._random = random
        self._timing = timing
        self._downing = downing
        self._awake = AwakeClock(now_s, timing.tick_s)
        self._lives = 0
        self._begin([], now_s)
        self._may_found_alone = not seeds or self.address in seeds

    def _begin(self, contacts: list[str], now_s: float) -> None:
        """Start a life under a new id."""
        self.id = new_id(self.address, now_s, self._random)
        self.state = State((replace(self._profile, id=self.id),))
        self.seen = 1
        """The mask of members that are known to have seen `state`."""
        self._lives += 1
        self._contacts = contacts
        self._may_found_alone = not (contacts or self._seeds)
        self._monitor = Monitor(self.id, self._timing, self._random, self.outbox)
        self._resolver = KeepMajority(self.id, self._timing)
        self._began_s = self._next_round_s = self._awake.read(now_s)
        self._joiners_since_s: float | None = None
        self._excused: set[str] = set()
        self._has_news = False
        self._may_spread = True

    @property
    def me(self) -> Member:
        return self.state.by_id[self.id]

    @property
    def converged(self) -> bool:
        """Whether every voter has seen this very state."""
        return not self.state.voters & ~self.seen

    @property
    def jobs(self) -> set[str]:
        """The singletons that this member should be running now."""
        state = self.state
        if self.departed or self.me.status is not Status.UP:
            return set()
        in_majority = state.majority_reachable and state.reachable(self.id)
        if self._downing is Downing.KEEP_MAJORITY and not in_majority:
            return set()
        return {job for job in self.me.jobs if state.owners[job].id == self.id}

    def found(self, now_s: float) -> None:
        """Come up alone, at once."""
        self._adopt(self._promoted(self.state, [self.me], now_s), now_s)

    def mark(self, member_id: str, status: Status, now_s: float) -> None:
        """Make any member LEAVING or DOWN, or this one EXITING once its singletons have stopped."""
        if not self.departed:
            self._adopt(self.state.with_status(self.id, [member_id], status), now_s)
            self._spread()

    def tick(self, now_s: float) -> None:
        """Call every `Timing.tick_s`."""
        if self.departed:
            return
        awake_s = self._awake.tick(now_s)
        self._monitor.tick(self.state, awake_s)
        self._report(now_s)
        if self.state.doubts and self._downing is Downing.KEEP_MAJORITY:
            self._adopt(self._resolver.decide(self.state, self.seen, awake_s), now_s)
        if (leader := self.state.leader) and leader.id == self.id:
            self._adopt(self._lead(now_s, awake_s), now_s)

        round_due = awake_s >= self._next_round_s
        if round_due:
            self._next_round_s = awake_s + self._timing.idle_gossip_s - self._timing.tick_s / 2
            self._call_on_seeds()
        if self._has_news or round_due or self.state.trusted & ~self.seen:
            self._gossip()
        self._may_spread = True
        self._spread()

    def receive(self, message: Control, now_s: float) -> None:
        sender = message.sender
        if self.departed:
            return
        if isinstance(message, Expelled):
            self._on_expelled(message, now_s)
        elif sender == self.id:
            # A seed turned out to be another name for this process.
            self._may_found_alone |= self._lives == 1
        elif sender not in self.state.active and self.state.condemns(sender):
            self._expel(sender)
        elif isinstance(message, Digest):
            self._on_digest(message)
        elif isinstance(message, Gossip):
            self._on_gossip(message, now_s)
        else:
            self._monitor.receive(message, self._awake.read(now_s))
            self._report(now_s)
            if isinstance(message, Pong) and sender not in self.state.by_id:
                # A new process answers at a member's address: bring it in.
                self._send_digest(address_of(sender))
        if self._has_news:
            self._spread()

    def refused(self, address: str) -> None:
        """A connection to `address` was refused."""
        if not self.departed:
            self._monitor.refused(self.state, address)
            if self.me.status is Status.EXITING:
                # When all stop at once, some are gone before they can say that they have heard.
                self._excused.add(address)
                self._check_exit()

    def _on_digest(self, digest: Digest) -> None:
        peer, clock = address_of(digest.sender), self.state.clock
        order = clock.compare(digest.clock) if clock else Order.CONCURRENT
        if order is Order.SAME:
            self._share_seen(peer, digest.seen)
        elif order is Order.BEFORE:
            self._send_digest(peer)
        else:
            self._send_state(peer)

    def _on_gossip(self, gossip: Gossip, now_s: float) -> None:
        peer = address_of(gossip.sender)
        self._adopt(self.state.merge(gossip.state, self.id), now_s, told_by=peer)
        if self.state.clock and self.state.clock == gossip.state.clock:
            self._share_seen(peer, gossip.seen)
        else:
            self._send_state(peer)

    def _share_seen(self, peer: str, packed: bytes) -> None:
        theirs = int.from_bytes(packed, "little")
        self.seen |= theirs
        if self.seen != theirs:
            self._send_digest(peer)
        self._check_exit()

    def _on_expelled(self, message: Expelled, now_s: float) -> None:
        if message.subject != self.id:
            return
        if not self.state.condemns(message.sender) or message.rank > self._rank():
            self._end_life(address_of(message.sender), now_s)
        elif message.rank < self._rank():
            self._expel(message.sender)

    def _expel(self, member_id: str) -> None:
        self.outbox.append((address_of(member_id), Expelled(self.id, member_id, self._rank())))

    def _rank(self) -> tuple[int, str]:
        return len(self.state.active), next(iter(self.state.active), "")

    def _end_life(self, told_by: str | None, now_s: float) -> None:
        """A member that was leaving is done. Any other joins again, as a new and young member."""
        if self.me.status in (Status.LEAVING, Status.EXITING):
            self.departed = True
            return
        peers = [peer for peer in self.state.by_address if peer not in (self.address, told_by)]
        contacts = self._random.sample(peers, min(len(peers), CONTACTS))
        self._begin([told_by, *contacts] if told_by else contacts, now_s)

    def _adopt(self, state: State, now_s: float, told_by: str | None = None) -> None:
        if state is self.state:
            return
        if state.condemns(self.id):
            self._end_life(told_by, now_s)
            return
        # This process holds the address, which proves that any other life there is over.
        if len(lives := state.by_address.get(self.address, ())) > 1:
            state = state.with_status(self.id, (x for x in lives if x != self.id), Status.DOWN)
        self.state = state
        self.seen = 1 << state.positions[self.id]
        self._has_news = True
        self._resolver.observe(state, self._awake.read(now_s))
        self._check_exit()

    def _check_exit(self) -> None:
        if self.me.status is Status.EXITING:
            excused = self.state.mask(lambda member: member.address in self._excused)
            self.departed = self.departed or not self.state.trusted & ~self.seen & ~excused

    def _report(self, now_s: float) -> None:
        """Put this member's verdicts into the state, if they have changed."""
        verdicts, state = self._monitor.verdicts, self.state
        if verdicts or self.id in state.reports:
            row = {each: verdict for each, verdict in verdicts.items() if each in state.active}
            if row != state.reports.get(self.id, {}):
                self._adopt(state.with_report(self.id, row), now_s)

    def _lead(self, now_s: float, awake_s: float) -> State:
        """The leader's moves. All but WEAKLY_UP wait until every voter has seen the state."""
        state, timing = self.state, self._timing
        if not state.voters:
            alone = not state.clock and not self._may_found_alone
            if alone or awake_s - self._began_s < timing.found_after_s:
                return state
        joiners = [
            member
            for member in state.active.values()
            if member.status < Status.UP and member.id not in state.doubts
        ]
        if not joiners or self.converged:
            self._joiners_since_s = None
        elif self._joiners_since_s is None:
            self._joiners_since_s = awake_s
        elif awake_s - self._joiners_since_s >= timing.weakly_up_after_s:
            return state.with_status(self.id, (each.id for each in joiners), Status.WEAKLY_UP)
        if not self.converged:
            return state
        if joiners:
            state = self._promoted(state, joiners, now_s)
        if len(state.active) < len(state.members):
            state = state.without(self.id, sorted(state.by_id.keys() - state.active), now_s)
        before_s = now_s - timing.tombstone_s
        if len(state.tombstones) > TOMBSTONES:
            times_s = sorted(tombstone.removed_s for tombstone in state.tombstones.values())
            before_s = max(before_s, min(now_s, times_s[-TOMBSTONES]))
        return state.forgetting(self.id, before_s)

    def _promoted(self, state: State, joiners: list[Member], now_s: float) -> State:
        up_ms = max(int(now_s * 1000), 1 + max(member.up_ms for member in state.members))
        up = (replace(member, status=Status.UP, up_ms=up_ms) for member in joiners)
        return state.with_members(self.id, up)

    def _call_on_seeds(self) -> None:
        if self.me.status >= Status.UP:
            self._contacts = []
        for address in (*self._seeds, *self._contacts):
            if address not in self.state.by_address:
                self._send_digest(address)

    def _spread(self) -> None:
        """Pass news on without waiting for a tick, but only once a tick: merges are news too."""
        if self._has_news and self._may_spread:
            self._has_news = self._may_spread = False
            told = 0
            for _ in range(FANOUT):
                told |= self._tell_one_of(self.state.trusted & ~self.seen & ~told)

    def _gossip(self) -> None:
        """Prefer a member that has not seen the state, but less so where many would pick it."""
        size = len(self.state.members)
        bias = min(0.8, max(0.08, 0.8 - 0.72 * (size - 400) / 800))
        unseen = self.state.trusted & ~self.seen
        others = (1 << size) - 1 & ~(1 << self.state.positions[self.id])
        self._tell_one_of(unseen if unseen and self._random.random() < bias else others)

    def _tell_one_of(self, mask: int) -> int:
        """Send a digest to the first of `mask` from a random place on. Returns that one's bit."""
        if not mask:
            return 0
        start = self._random.randrange(mask.bit_length())
        rest = mask >> start << start
        bit = rest & -rest
        self._send_digest(self.state.members[bit.bit_length() - 1].address)
        return bit

    def _send_digest(self, address: str) -> None:
        if self.state.clock:
            self.outbox.append((address, Digest(self.id, self.state.clock, self._packed_seen())))
        else:
            self._send_state(address)

    def _send_state(self, address: str) -> None:
        self.outbox.append((address, Gossip(self.id, self.state, self._packed_seen())))

    def _packed_seen(self) -> bytes:
        return self.seen.to_bytes((self.seen.bit_length() + 7) // 8, "little")
