"""Read repair: what reads found the replicas to disagree on is mended in the background."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any

from rillfold.engines.farm.budget import Budget
from rillfold.engines.farm.instance import Instance
from rillfold.engines.farm.link import Failure
from rillfold.engines.farm.meter import Meter
from rillfold.engines.farm.replicas import Replicas
from rillfold.limits import MIB

QUEUE_ITEMS = 100_000
QUEUE_BYTES = 32 * MIB
"""What may wait for repair. More is dropped, and left to a later read or the walker."""
STEP_ITEMS = 200

type Item = tuple[bytes, bytes]
"""(key, member), or (key, record) of a row."""
type Mender = Callable[[str, Sequence[Item]], Awaitable[None]]


class Repairs:
    """One queue and one budget for every read. A large repair is spread over time, not refused."""

    def __init__(self, replicas: Replicas) -> None:
        options = replicas.options
        per_s = {"AllRepairs": -1, "NoRepairs": 0}.get(
            options.repair_strategy, options.repairs_per_s
        )
        self._enabled = per_s != 0
        self._budget = Budget(per_s)
        self._step = min(per_s, STEP_ITEMS) if per_s > 0 else STEP_ITEMS
        self._counts = replicas.meter.counts
        self._queues: dict[tuple[Mender, str], deque[Item]] = {}
        self._queued: set[tuple[Mender, str, Item]] = set()
        self._queued_bytes = 0
        self._task: asyncio.Task[None] | None = None

    def request(self, mend: Mender, space: str, items: Collection[Item]) -> None:
        self._counts["repair.call"] += 1
        self._counts["repair.request"] += len(items)
        for item in items:
            if (mend, space, item) in self._queued:
                continue
            full = len(self._queued) >= QUEUE_ITEMS or self._queued_bytes >= QUEUE_BYTES
            if full or not self._enabled:
                self._counts["repair.discarded"] += 1
                continue
            self._queued.add((mend, space, item))
            self._queued_bytes += len(item[0]) + len(item[1])
            self._queues.setdefault((mend, space), deque()).append(item)
        if self._queues and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._drain())

    async def close(self) -> None:
        self._enabled = False
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _drain(self) -> None:
        while self._queues:
            mend, space = turn = next(iter(self._queues))
            queue = self._queues.pop(turn)
            items = [queue.popleft() for _ in range(min(self._step, len(queue)))]
            if queue:
                self._queues[turn] = queue
            try:
                await self._budget.spend(len(items))
                await mend(space, items)
            finally:
                self._queued.difference_update((mend, space, item) for item in items)
                self._queued_bytes -= sum(len(key) + len(rest) for key, rest in items)


async def ask_each(instances: Iterable[Instance], command: bytes) -> dict[Instance, Any]:
    """The results of a reading script, from those of the instances that give one."""

    async def ask(instance: Instance) -> tuple[Instance, Any]:
        try:
            return instance, (await instance.link.call(command))[1]
        except Failure:
            return instance, None

    answers = await asyncio.gather(*map(ask, instances))
    return {instance: answer for instance, answer in answers if answer is not None}


async def write_repair(
    meter: Meter, instance: Instance, command: bytes, items: int
) -> int | Failure:
    """Writes to one instance. Returns how many items changed, or why it failed."""
    try:
        changed: int = await instance.link.call(command)
    except Failure as failure:
        meter.counts["repair.write_failure"] += items
        return failure
    meter.counts["repair.write_success"] += changed
    return changed
