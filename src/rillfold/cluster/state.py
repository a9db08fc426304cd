"""What members gossip: who belongs, who doubts whom, and who was removed.

A `State` never changes, and two of them merge to the same result in any order. Two states with
the same vector clock have the same members, so a set of members can travel as a bit mask.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cached_property
from random import Random
from typing import Annotated

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from rillfold.algebra.vector_clock import Order, VectorClock


class Status(IntEnum):
    """A member's status only rises. After EXITING or DOWN, the leader removes it."""

    JOINING = 0
    WEAKLY_UP = 1
    UP = 2
    LEAVING = 3
    EXITING = 4
    DOWN = 5


class Verdict(IntEnum):
    """What an observer holds against a member. It retracts when the member answers again."""

    SUSPECT = 1
    """Briefly silent: work is routed around it."""
    UNREACHABLE = 2
    """Silent for too long: it counts as being on the other side."""
    GONE = 3
    """Its port refuses two members: the process has probably ended."""


ID = re.compile(r"[^#]+#[0-9a-f]+\.[0-9a-f]+")
"""An address, the second of birth and a random number."""

type MemberId = Annotated[str, msgspec.Meta(pattern=rf"\A{ID.pattern}\Z")]


def new_id(address: str, now_s: float, random: Random) -> str:
    """Names one life of the process at `address`. An id that was removed never returns."""
    return f"{address}#{int(now_s):x}.{random.getrandbits(40):x}"


def address_of(member_id: str) -> str:
    return member_id.partition("#")[0]


def born_s(member_id: str) -> int:
    return int(member_id.partition("#")[2].partition(".")[0], 16)


class Member(msgspec.Struct, frozen=True, array_like=True):
    id: MemberId
    zone: str | None = None
    jobs: tuple[str, ...] = ()
    """The singletons that it can run."""
    info: dict[str, str] = {}
    """Whatever the application wants the others to know, such as a URL."""
    status: Status = Status.JOINING
    up_ms: int = 0
    """When it came up, and later than all who were up by then. 0 until it has."""

    @property
    def address(self) -> str:
        return address_of(self.id)

    def merge(self, other: Member) -> Member:
        status = max(self.status, other.status)
        up_ms = min(self.up_ms, other.up_ms) or max(self.up_ms, other.up_ms)
        return replace(self, status=status, up_ms=up_ms)


class Tombstone(msgspec.Struct, frozen=True, array_like=True, order=True):
    changes: int
    """The member's count in the vector clock when it was pruned."""
    removed_s: int


class State(msgspec.Struct, frozen=True, array_like=True, dict=True):
    members: tuple[Member, ...]
    """In order of id, and so of address."""
    clock: VectorClock = VectorClock()
    """Empty in a newcomer's first state. Whoever takes it in counts the change, so clocks hold
    only the few members that have changed something."""
    reports: dict[MemberId, dict[MemberId, Verdict]] = {}
    """Observer, then subject. Only the observer writes its row, so the clock dates the row."""
    tombstones: dict[MemberId, Tombstone] = {}
    horizon_s: int = -1
    """Stands for the pruned tombstones: whoever was born by then and is not a member is removed."""

    @cached_property
    def by_id(self) -> dict[str, Member]:
        return {member.id: member for member in self.members}

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each member's bit in a mask."""
        return {member.id: position for position, member in enumerate(self.members)}

    @cached_property
    def active(self) -> dict[str, Member]:
        """The members that are not yet on their way out."""
        exiting = Status.EXITING
        return {member.id: member for member in self.members if member.status < exiting}

    @cached_property
    def by_address(self) -> dict[str, list[str]]:
        """Active ids. An address has several from a restart until the newest downs the rest."""
        found: dict[str, list[str]] = {}
        for member_id in self.active:
            found.setdefault(address_of(member_id), []).append(member_id)
        return found

    @cached_property
    def ring(self) -> list[str]:
        """Active ids by hash, so that neighbours seldom share a machine or a zone."""
        return sorted(self.active, key=ring_hash)

    @cached_property
    def doubts(self) -> dict[str, Verdict]:
        """The gravest credible verdict on each active member that has one.

        A member that cannot hear accuses everyone. So an observer is not believed if it has more
        accusers than its subject has.
        """
        accusations = [
            (observer, subject, verdict)
            for observer, row in self.reports.items()
            for subject, verdict in row.items()
            if observer in self.active and subject in self.active
        ]
        accusers = Counter(subject for _, subject, _ in accusations)
        doubts: dict[str, Verdict] = {}
        for observer, subject, verdict in accusations:
            if accusers[observer] <= accusers[subject]:
                doubts[subject] = max(verdict, doubts.get(subject, verdict))
        return doubts

    def reachable(self, member_id: str) -> bool:
        return self.doubts.get(member_id, 0) < Verdict.UNREACHABLE

    def mask(self, keep: Callable[[Member], bool]) -> int:
        return int("".join(["01"[keep(member)] for member in reversed(self.members)]) or "0", 2)

    @cached_property
    def voters(self) -> int:
        """The members that count towards convergence."""
        voting = Status.UP, Status.LEAVING
        return self.mask(lambda member: member.status in voting)

    @cached_property
    def trusted(self) -> int:
        """The active members that nobody doubts."""
        active, doubts = self.active, self.doubts
        return self.mask(lambda member: member.id in active and member.id not in doubts)

    @cached_property
    def electors(self) -> int:
        """The voters, and their restarted successors, who could not come up without a majority."""
        seats = {m.address for m in self.members if m.status is Status.DOWN and m.up_ms}
        if not seats:
            return self.voters
        return self.voters | self.mask(lambda m: m.status < Status.UP and m.address in seats)

    def is_majority(self, side: int) -> bool:
        """Whether `side` has most electors, or half of them and the first."""
        lead = 2 * (side & self.electors).bit_count() - self.electors.bit_count()
        first = self.electors & -self.electors
        return lead > 0 or (lead == 0 and side & first == first)

    @cached_property
    def majority_reachable(self) -> bool:
        return not self.doubts or self.is_majority(self.mask(lambda m: self.reachable(m.id)))

    @cached_property
    def leader(self) -> Member | None:
        """The first reachable member, voters before others. Each side of a split has one."""
        candidates = [member for member in self.active.values() if self.reachable(member.id)]
        voters = (member for member in candidates if member.status >= Status.UP)
        return next(voters, candidates[0] if candidates else None)

    @cached_property
    def owners(self) -> dict[str, Member]:
        """Each singleton belongs to the oldest member that offers it.

        One that is leaving keeps its claim, which holds the next one back until it has stopped.
        """
        able = (member for member in self.active.values() if member.up_ms and member.jobs)
        youngest_first = sorted(able, key=lambda member: (member.up_ms, member.id), reverse=True)
        return {job: member for member in youngest_first for job in member.jobs}

    def has_removed(self, member_id: str) -> bool:
        if member_id in self.by_id:
            return False
        return member_id in self.tombstones or born_s(member_id) <= self.horizon_s

    def condemns(self, member_id: str) -> bool:
        """Whether that life is over: it is down or was removed."""
        member = self.by_id.get(member_id)
        return member.status is Status.DOWN if member else self.has_removed(member_id)

    def changed(self, author: str, **fields: object) -> State:
        """The next version. Every change goes through here."""
        return replace(self, **{"clock": self.clock.tick(author), **fields})

    def with_members(self, author: str, updated: Iterable[Member]) -> State:
        members = self.by_id | {member.id: member for member in updated}
        return self.changed(author, members=tuple(members.values()))

    def with_status(self, author: str, member_ids: Iterable[str], status: Status) -> State:
        """Raise these members to `status`. The same state, if none is below it."""
        members = (self.by_id[member_id] for member_id in member_ids)
        raised = [replace(member, status=status) for member in members if member.status < status]
        return self.with_members(author, raised) if raised else self

    def with_report(self, observer: str, row: dict[str, Verdict]) -> State:
        return self.changed(observer, reports=_rows(self.reports | {observer: row}, self.by_id))

    def without(self, author: str, member_ids: Iterable[str], now_s: float) -> State:
        """Remove members, with their clock entries and reports."""
        buried = {each: Tombstone(self.clock[each], int(now_s)) for each in member_ids}
        members = {each: member for each, member in self.by_id.items() if each not in buried}
        return self.changed(
            author,
            members=tuple(members.values()),
            clock=self.clock.only(members).tick(author),
            reports=_rows(self.reports, members),
            tombstones=self.tombstones | buried,
        )

    def forgetting(self, author: str, before_s: float) -> State:
        """Prune old tombstones into the horizon. The same state, if none is that old."""
        old = {
            member_id
            for member_id, tombstone in self.tombstones.items()
            if tombstone.removed_s < before_s and born_s(member_id) < before_s
        }
        if not old:
            return self
        return self.changed(
            author,
            tombstones={each: stone for each, stone in self.tombstones.items() if each not in old},
            horizon_s=max(self.horizon_s, *map(born_s, old)),
        )

    def merge(self, other: State, author: str) -> State:
        """What both know. It is `self` or `other` itself where one knows all of it."""
        if self.clock and other.clock:
            order = self.clock.compare(other.clock)
            if order is not Order.CONCURRENT:
                return other if order is Order.BEFORE else self
        merged = self._united(other)
        for side in (self, other):
            if merged == side:
                return side
        # The clock must tell this state from any other. It cannot if the news came from a
        # newcomer, or from a member whose entry was pruned before its last changes were known.
        uncounted = not (self.clock and other.clock) or any(
            member_id not in merged.by_id
            and count > merged.tombstones.get(member_id, Tombstone(0, 0)).changes
            for side in (self, other)
            for member_id, count in side.clock.counts.items()
        )
        return merged.changed(author) if uncounted else merged

    def _united(self, other: State) -> State:
        ours, theirs = self.by_id, other.by_id
        members = {
            member_id: member
            for member_id, member in ours.items()
            if member_id in theirs or not other.has_removed(member_id)
        }
        for member_id, member in theirs.items():
            known = ours.get(member_id)
            if known is None:
                if not self.has_removed(member_id):
                    members[member_id] = member
            elif known is not member and known != member:
                members[member_id] = known.merge(member)
        reports = {
            observer: row
            for side, rival in ((self, other), (other, self))
            for observer, row in side.reports.items()
            if side.clock[observer] >= rival.clock[observer]
        }
        tombstones = dict(self.tombstones)
        for member_id, tombstone in other.tombstones.items():
            tombstones[member_id] = max(tombstone, tombstones.get(member_id, tombstone))
        return State(
            tuple([members[member_id] for member_id in sorted(members)]),
            self.clock.merge(other.clock).only(members),
            _rows(reports, members),
            tombstones,
            max(self.horizon_s, other.horizon_s),
        )


def ring_hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def _rows(
    reports: Mapping[str, Mapping[str, Verdict]], members: Mapping[str, Member]
) -> dict[str, dict[str, Verdict]]:
    """The reports by members about members. A healthy cluster has none."""
    rows = {
        observer: {subject: verdict for subject, verdict in row.items() if subject in members}
        for observer, row in reports.items()
        if observer in members
    }
    return {observer: row for observer, row in rows.items() if row}
