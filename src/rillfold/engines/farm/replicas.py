"""The farm's instances as a whole: which hold a key, and how a batch of commands reaches them."""

import asyncio
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from rillfold.engines.farm.budget import Budget
from rillfold.engines.farm.instance import Instance
from rillfold.engines.farm.meter import Meter
from rillfold.engines.farm.quorum import Outcome, Policy, Read, Route, start_write
from rillfold.engines.farm.settings import HASHES, Settings
from rillfold.errors import Unavailable
from rillfold.limits import MIB

COMMAND_BYTES = 1 * MIB
"""A longer command is halved, if it has more than one item."""
FLIGHT_COMMANDS = 8
FLIGHT_BYTES = 4 * MIB
"""What one call has in flight at a time, so that a large one leaves room for others."""

type Job = tuple[Route, bytes, Sequence[Any]]
"""A command, where it goes, and the items that it is about."""


class Replicas:
    def __init__(self, settings: Settings, meter: Meter) -> None:
        self.options = options = settings.options
        self.meter = meter
        self.read_quorum = votes = settings.read_quorum
        self.shards = [
            [
                Instance(address, _placement(options.hash, shard, len(replica)), settings)
                for shard, address in enumerate(replica)
            ]
            for replica in settings.replicas
        ]
        self.instances = [instance for replica in self.shards for instance in replica]
        self._write_quorum = settings.write_quorum
        self._hash = HASHES[options.hash]
        # Keys whose hashes agree modulo this share an instance in every replica.
        self._period = math.lcm(*map(len, self.shards))
        self._routes: dict[int, Route] = {}
        self._turn = 0
        self._writes = 0

        everyone, hedge_s = len(self.shards), options.hedge_s
        self.quorum = Policy(votes, votes, votes, hedge_s)
        first_of_all = Policy(everyone, 1, 1, hedge_s, linger=True)
        self._select = {
            "Quorum": self.quorum,
            "SendAllReadAll": Policy(everyone, votes, 1, hedge_s, wait_for_all=True),
            "SendOneReadOne": Policy(1, 1, 1, hedge_s),
            "SendAllReadFirstLinger": first_of_all,
            "SendVarReadFirstLinger": first_of_all,
        }[options.read_strategy]._replace(meter=meter)
        self._thrifty = self._select._replace(ask=1, hedge_s=options.threshold_s)
        self._broadcasts = Budget(options.threshold_keys_per_s)
        self.settling = self.quorum._replace(least_votes=self._select.least_votes)
        """For looking up what a select's replicas disagreed on."""

    def select_policy(self, keys: int) -> Policy:
        """The read strategy's way to read so many keys now."""
        if self.options.read_strategy != "SendVarReadFirstLinger":
            return self._select
        granted = self._broadcasts.allows(keys)
        self.meter.counts[f"select.send_all_permit_{'granted' if granted else 'rejected'}"] += 1
        return self._select if granted else self._thrifty

    def route(self, key: bytes) -> Route:
        return self._route(self._hash(key) % self._period)

    def _route(self, slot: int) -> Route:
        if slot not in self._routes:
            self._routes[slot] = tuple(replica[slot % len(replica)] for replica in self.shards)
        return self._routes[slot]

    def split[Item](
        self, items: Sequence[Item], key: Callable[[Item], bytes] | None = None
    ) -> list[tuple[Route, Sequence[Item]]]:
        """Groups items by where their keys live. Without `key`, the items are the keys."""
        if self._period == 1:
            return [(self._route(0), items)] if items else []
        slots: defaultdict[int, list[Item]] = defaultdict(list)
        keys: Iterable[Any] = map(key, items) if key else items
        period = self._period
        for item, hashed in zip(items, map(self._hash, keys), strict=True):
            slots[hashed % period].append(item)
        return [(self._route(slot), group) for slot, group in slots.items()]

    async def write(self, jobs: Iterable[Job]) -> list[tuple[Job, list[Any]]]:
        """Runs each job at the write quorum, and returns the answers. Raises `Unavailable`."""
        quorum, timeout_s = self._write_quorum, self.options.write_timeout_s
        self._writes += 1
        try:
            return complete(await _run(jobs, lambda job: start_write(*job[:2], quorum, timeout_s)))
        finally:
            self._writes -= 1

    async def read(
        self,
        jobs: Iterable[Job],
        policy: Policy,
        on_late_dispute: Callable[[Job, list[Any]], None] | None = None,
        gap_s: float = 0,
    ) -> list[tuple[Job, Outcome]]:
        """Runs each job on as many replicas as `policy` wants, taking them in turns."""
        self._turn = turn = (self._turn + 1) % len(self.shards)

        def start(job: Job) -> asyncio.Future[Outcome]:
            late = partial(on_late_dispute, job) if on_late_dispute else None
            return Read(job[0][turn:] + job[0][:turn], job[1], policy, late).outcome

        return await _run(jobs, start, gap_s)

    async def close(self) -> None:
        while self._writes:  # noqa: ASYNC110 (an Event would cost every write something)
            await asyncio.sleep(0.005)
        await asyncio.gather(*(instance.close() for instance in self.instances))


def _placement(hash_name: str, shard: int, shards: int) -> str:
    return "all" if shards == 1 else f"{hash_name}%{shards}={shard}"


def jobs[Item](
    groups: Iterable[tuple[Route, Sequence[Item]]],
    most_items: int,
    pack: Callable[[Sequence[Item]], bytes],
) -> Iterator[Job]:
    """Cuts each group into commands short enough not to hold up Redis's other clients."""
    for route, items in groups:
        size = len(items) or 1
        if size > most_items:
            size = math.ceil(size / math.ceil(size / most_items))
        for start in range(0, len(items), size):
            part = items[start : start + size]
            command = pack(part)
            if len(command) > COMMAND_BYTES and len(part) > 1:
                yield from jobs([(route, part)], (len(part) + 1) // 2, pack)
            else:
                yield route, command, part


def complete(done: list[tuple[Job, Outcome]]) -> list[tuple[Job, list[Any]]]:
    """The same outcomes, unless one is a failure, which is raised."""
    answered = []
    for job, outcome in done:
        if isinstance(outcome, Unavailable):
            raise outcome
        answered.append((job, outcome))
    return answered


async def _run(
    jobs: Iterable[Job], start: Callable[[Job], asyncio.Future[Outcome]], gap_s: float = 0
) -> list[tuple[Job, Outcome]]:
    """Keeps a few jobs in flight. Commands are idempotent, so a failed one gets a second try."""
    done: list[tuple[Job, Outcome]] = []
    flying: deque[tuple[Job, asyncio.Future[Outcome]]] = deque()
    flying_bytes = 0
    hopeless: dict[Route, Unavailable] = {}
    pending = iter(jobs)
    while True:
        while len(flying) < FLIGHT_COMMANDS and flying_bytes < FLIGHT_BYTES:
            if (job := next(pending, None)) is None:
                break
            if job[0] in hopeless:
                done.append((job, hopeless[job[0]]))
                continue
            if gap_s and flying and flying[-1][0][0] != job[0]:
                await asyncio.sleep(gap_s)
            flying.append((job, start(job)))
            flying_bytes += len(job[1])
        if not flying:
            return done
        job, future = flying.popleft()
        flying_bytes -= len(job[1])
        outcome = await future
        if isinstance(outcome, Unavailable) and job[0] not in hopeless:
            await asyncio.gather(*(instance.revive() for instance in job[0]))
            outcome = await start(job)
            if isinstance(outcome, Unavailable) and not all(instance.up for instance in job[0]):
                hopeless[job[0]] = outcome
        done.append((job, outcome))
