"""The asyncio shell: it gives the state machines a clock and sockets, and users an interface."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from random import Random
from typing import Self

import msgspec

from rillfold.cluster.downing import Downing
from rillfold.cluster.membership import Membership
from rillfold.cluster.messages import Data, decode, encode
from rillfold.cluster.pubsub import PubSub
from rillfold.cluster.router import HashRing
from rillfold.cluster.singletons import Job, Singletons
from rillfold.cluster.state import ID, Member, State, Status
from rillfold.cluster.timing import Timing
from rillfold.cluster.topics import Topics
from rillfold.cluster.transport import Transport, parse_address
from rillfold.cluster.view import MemberView, View, member_view
from rillfold.errors import Conflict, Invalid, NotFound, TooLarge, Unavailable, suggestion
from rillfold.limits import MEMBER_BYTES

ALONE = "local"
"""The address of a member that does not listen."""

logger = logging.getLogger("rillfold.cluster")


class Cluster:
    """One member of a cluster. Use it as an async context manager, or `start` and `close` it.

    With no `listen` it is a cluster of one: no socket and no timer, and the same interface.

    - `listen`: HOST:PORT for gossip. Port 0 picks a free one; see `address`.
    - `join`: seeds, the addresses of some members. Without any, it founds a cluster.
    - `secret`: shared by all members. It is required unless `listen` is on loopback.
    - `advertise`: the address that others dial, if it is not `listen`.
    - `singletons`: jobs by name. Each runs on the oldest member that offers it.
    - `zone`, `info`: labels that the other members can read.
    - `stay_until_closed`: when told to leave, stop the singletons but wait for `close`, so that
      the application can first finish what it is doing. See `leaving`.
    """

    def __init__(
        self,
        listen: str | None = None,
        *,
        join: Sequence[str] = (),
        secret: str | None = None,
        advertise: str | None = None,
        singletons: Mapping[str, Job] | None = None,
        zone: str | None = None,
        info: Mapping[str, str] | None = None,
        downing: Downing | str = Downing.KEEP_MAJORITY,
        timing: Timing | None = None,
        stay_until_closed: bool = False,
    ) -> None:
        self._seeds = [join] if isinstance(join, str) else list(join)
        if listen is None and (self._seeds or advertise):
            raise Invalid("To join a cluster, a member needs a gossip address of its own.")
        for address in (*self._seeds, *filter(None, [advertise])):
            if parse_address(address)[1] == 0:
                raise Invalid(f"Nobody can dial {address}: it needs a port.")
        if downing not in list(Downing):
            raise Invalid(f"Downing is {' or '.join(Downing)}, not {downing!r}.")
        self._listen, self._advertise = listen, advertise
        self._downing = Downing(downing)
        self._staying = stay_until_closed
        self._timing = timing or Timing()
        self._profile = _profile(zone, tuple(singletons or ()), dict(info or {}))
        self._epoch_s = time.time() - time.monotonic()
        self._random = Random()
        self._transport = Transport(secret or "", self._on_frame, self._on_refused)
        self._singletons = Singletons(singletons or {}, self._settle_soon)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ticker: asyncio.TimerHandle | None = None
        self._settling = self._closed = False
        self._changed = asyncio.Event()
        self._ring = HashRing(())
        self._ring_of: State | None = None
        self._become(ALONE)
        self._known = self._membership.state
        self._known_id: str | None = None
        self._topics = Topics(self.id, self._known, self._now_s(), self._random, self._timing)
        self.pubsub = PubSub(self._topics, self._now_s, self._joined, self._settle_soon)

    async def start(self) -> None:
        """Listen and begin to join. It does not wait for the others: `joined` does."""
        if self._loop or self._closed:
            raise Conflict("A Cluster starts only once.")
        if self._listen is not None:
            await self._transport.listen(self._listen, self._advertise)
            self._become(self._transport.address)
        self._loop = asyncio.get_running_loop()
        if self._listen is not None:
            self._tick()
        self._settle()

    async def close(self, *, leave: bool = True) -> None:
        """Hand over the singletons, tell the others and stop. Without `leave`, just stop."""
        if self._closed:
            return
        self._staying = False
        try:
            if leave and self._loop:
                self._mark([self.id], Status.LEAVING)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.left(), self._timing.leave_timeout_s)
        finally:
            self._closed = True
            if self._ticker:
                self._ticker.cancel()
            self._singletons.assign(set())
            self.pubsub.close()
            self._changed.set()
            await self._transport.close()
        if stopping := list(self._singletons.running.values()):
            await asyncio.wait(stopping, timeout=self._timing.leave_timeout_s)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def address(self) -> str:
        return self._membership.address

    @property
    def id(self) -> str:
        """This member's id. It changes if the member is downed and joins again."""
        return self._membership.id

    @property
    def members(self) -> list[MemberView]:
        state = self._membership.state
        return [member_view(state, member.id) for member in state.members]

    @property
    def running(self) -> set[str]:
        """The singletons that run here."""
        return set(self._singletons.running)

    def view(self) -> View:
        state = self._membership.state
        return View(
            members=self.members,
            leader=state.leader.address if state.leader else None,
            singletons={job: owner.address for job, owner in sorted(state.owners.items())},
            address=self.address,
            running=sorted(self.running),
            converged=self._membership.converged,
            majority=state.majority_reachable,
        )

    async def changes(self) -> AsyncIterator[View]:
        """The view now, and again after each change. A slow reader skips to the latest."""
        while not self._closed:
            changed = self._changed
            yield self.view()
            await changed.wait()

    async def joined(self, members: int = 1) -> None:
        """Wait until this member is up, and that many are in all."""

        def enough() -> bool:
            up = sum(each.status is Status.UP for each in self._membership.state.members)
            return self._membership.me.status is Status.UP and up >= members

        await self._until(enough)

    async def leaving(self) -> None:
        """Wait until this member has begun to leave."""
        with contextlib.suppress(Unavailable):
            await self._until(lambda: self._membership.me.status >= Status.LEAVING)

    async def left(self) -> None:
        """Wait until this member has left, whether it chose to or another told it to."""
        with contextlib.suppress(Unavailable):
            await self._until(lambda: self._membership.departed)

    async def terminated(self, member_id: str) -> None:
        """Death watch: wait until the member with that id has left or been downed, for good."""

        def ended() -> bool:
            state = self._membership.state
            known = member_id in state.by_id
            return member_id not in state.active if known else state.has_removed(member_id)

        if not ID.fullmatch(member_id):
            raise Invalid(f"{member_id!r} is not a member's id. Take one from `members`.")
        await self._until(ended)

    def route(self, key: str) -> MemberView:
        """The member that `key` belongs to. Members that are in doubt or leaving are passed over.

        If none is fit, that is this one.
        """
        state = self._membership.state
        if state is not self._ring_of:
            self._ring_of = state
            if self._ring.nodes != state.by_address.keys():
                self._ring = HashRing(state.by_address)
        for address in self._ring.walk(key):
            for member_id in state.by_address[address]:
                working = state.by_id[member_id].status in (Status.WEAKLY_UP, Status.UP)
                if working and member_id not in state.doubts:
                    return member_view(state, member_id)
        return member_view(state, self.id)

    def leave(self, address: str | None = None) -> None:
        """Tell a member, by default this one, to hand over its singletons and go for good."""
        self._mark(self._find(address or self.address), Status.LEAVING)

    def down(self, address: str) -> None:
        """Give a member up without waiting for it. If it is alive, it joins again as a new one."""
        self._mark(self._find(address), Status.DOWN)

    def _find(self, address: str) -> list[str]:
        if self._listen is None:
            raise Invalid("This is a cluster of one with no gossip address: there is no other.")
        members = self._membership.state.members
        found = [member.id for member in members if address in (member.address, member.id)]
        if not found:
            known = (member.address for member in members)
            raise NotFound(f"No member is at {address!r}.{suggestion(address, known)}")
        return found

    def _mark(self, member_ids: list[str], status: Status) -> None:
        for member_id in member_ids:
            if member_id in self._membership.state.by_id:
                self._membership.mark(member_id, status, self._now_s())
        self._settle()

    def _become(self, address: str) -> None:
        profile, now_s = msgspec.structs.replace(self._profile, id=address), self._now_s()
        self._membership = Membership(
            profile, self._seeds, now_s, self._random, self._timing, self._downing
        )
        if self._listen is None:
            self._membership.found(now_s)

    def _now_s(self) -> float:
        return self._epoch_s + time.monotonic()

    def _joined(self) -> bool:
        return bool(self._membership.state.clock)

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            if self._closed:
                raise Unavailable("This member of the cluster has been closed.")
            await self._changed.wait()

    def _tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(self._timing.tick_s, self._tick)
        self._membership.tick(self._now_s())
        self._topics.tick(self._now_s())
        self._transport.close_idle()
        self._settle()

    def _on_frame(self, frame: bytes) -> None:
        packet = decode(frame)
        if isinstance(packet, Data):
            self._topics.receive(packet, self._now_s())
        else:
            self._membership.receive(packet, self._now_s())
        self._settle()

    def _on_refused(self, address: str) -> None:
        self._membership.refused(address)
        self._settle()

    def _settle_soon(self) -> None:
        if self._loop and not self._settling and not self._closed:
            self._settling = True
            self._loop.call_soon(self._settle)

    def _settle(self) -> None:
        """Act on whatever the state machines have decided."""
        self._settling = False
        if self._closed or self._loop is None:
            return
        membership = self._membership
        self._singletons.assign(membership.jobs)
        busy = self._staying or self._singletons.running
        if membership.me.status is Status.LEAVING and not busy:
            membership.mark(self.id, Status.EXITING, self._now_s())
        if membership.state is not self._known or membership.departed:
            if self._listen is not None:
                _log_changes(self._known, membership.state)
            if self._known_id not in (None, self.id):
                logger.warning("This member was downed, and is joining again.")
            self._known, self._known_id = membership.state, self.id
            self._topics.update(self.id, membership.state, self._now_s())
            self._changed.set()
            self._changed = asyncio.Event()
        self.pubsub.settle()
        for outbox, bulk in ((membership.outbox, False), (self._topics.outbox, True)):
            for address, packet in outbox:
                self._transport.send(address, encode(packet), bulk=bulk)
            outbox.clear()


def _profile(zone: str | None, jobs: tuple[str, ...], info: dict[str, str]) -> Member:
    """This member's labels, checked as the others will check them."""
    try:
        packed = msgspec.msgpack.encode(Member(f"{ALONE}#0.0", zone, jobs, info))
        profile = msgspec.msgpack.decode(packed, type=Member)
    except (TypeError, ValueError) as error:
        raise Invalid(f"A member's zone, info and job names are text: {error}") from None
    if len(packed) > MEMBER_BYTES:
        raise TooLarge(f"A member's zone, info and job names take at most {MEMBER_BYTES} bytes.")
    return profile


def _log_changes(old: State, new: State) -> None:
    for member in new.members:
        before = old.by_id.get(member.id)
        if before is None or before.status is not member.status:
            logger.info("%s is %s.", member.address, member_view(new, member.id).status)
    for member_id in old.doubts.keys() | new.doubts.keys():
        if member_id in new.active and new.reachable(member_id) != old.reachable(member_id):
            word = "reachable again" if new.reachable(member_id) else "unreachable"
            logger.warning("%s is %s.", new.by_id[member_id].address, word)
    if old.majority_reachable and not new.majority_reachable:
        logger.warning("This member cannot reach a majority of the cluster.")
