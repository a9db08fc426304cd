"""Decides which instances may vote, and walks the farm when one of them needs it.

A Redis that restarted may be stale or empty, so it votes only while a mark stored in it names
its current run. To earn the mark it waits out one write timeout, by when every write that it
acknowledged in its last life has either failed or reached other replicas, and then takes a copy
from all of them. All of this is recorded in the instance, so any client can finish the job.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from time import monotonic

from rillfold.concurrency import repeat
from rillfold.engines.farm import scripts
from rillfold.engines.farm.budget import Budget
from rillfold.engines.farm.instance import PROBE_S, Instance
from rillfold.engines.farm.link import Failure
from rillfold.engines.farm.replicas import Replicas
from rillfold.engines.farm.rows import FarmRows
from rillfold.engines.farm.sets import FarmSets
from rillfold.engines.farm.walker import Walk, Walker

log = logging.getLogger("rillfold.farm")

LEASE_S = 5
"""How long after a healing client's death another takes over."""
PAUSE_MAX_S = 60
"""The longest pause between walks that keep failing."""
PROGRESS_S = 10


class Healer:
    def __init__(self, replicas: Replicas, sets: FarmSets, rows: FarmRows) -> None:
        self._replicas = replicas
        self._instances = replicas.instances
        self._sets = sets
        self._rows = rows
        self._budget = Budget(replicas.options.walk_keys_per_s)
        self._holder = secrets.token_hex(8)
        self._has_seen_marks = False
        self._pause_s = 0.0
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(repeat("Healing the farm", self._heal_if_needed, PROBE_S))

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def adopt(self) -> None:
        """Marks a new or inherited farm as it stands: one where a majority answers, unmarked."""
        if self._looks_new():
            await _on_each(self._instances, Instance.probe)
            if self._looks_new():
                # One that is away may have the data of a farm that only looks new.
                for instance in self._instances:
                    instance.missed_writes |= not instance.up
                await _on_each(self._instances, lambda i: _clear(i, i.standing.doubted, b""))

    def _looks_new(self) -> bool:
        if any(instance.up and instance.standing.mark for instance in self._instances):
            self._has_seen_marks = True
            return False
        whole = [all(instance.up for instance in replica) for replica in self._replicas.shards]
        # After marks have been seen, the replica that does not answer may be the one with the data.
        return all(whole) if self._has_seen_marks else 2 * sum(whole) > len(whole)

    async def walk(self, on_progress: Callable[[Walk], object] | None = None) -> Walk:
        await _on_each(self._instances, Instance.revive)
        await self.adopt()
        await _on_each(self._instances, Instance.probe)
        walker = Walker(self._replicas, self._sets, self._rows, self._budget)
        before = {instance: instance.standing for instance in self._instances if instance.up}
        ages_s = [standing.doubted_for_s for standing in before.values() if standing.doubted]
        if ages_s and len(self._replicas.shards) > 1:
            await asyncio.sleep(self._replicas.options.write_timeout_s - max(0, min(ages_s)))
        walk = await walker.run(on_progress)

        async def clear(instance: Instance) -> None:
            if str(instance.address) not in walk.skipped:
                _, doubted, behind, _ = before[instance]
                await _clear(instance, b"" if walk.skipped else doubted, behind)

        await _on_each(before, clear)
        return walk

    async def _heal_if_needed(self) -> None:
        await self.adopt()
        everyone_up = all(instance.up for instance in self._instances)
        needy = [
            instance
            for instance in self._instances
            if instance.up
            and (instance.standing.behind or (instance.standing.doubted and everyone_up))
        ]
        if len(self._replicas.shards) == 1:  # There is nothing to copy from.
            await _on_each(needy, lambda i: _clear(i, i.standing.doubted, i.standing.behind))
        elif needy and (walk := await self._heal(needy)):
            expected = self._instances if everyone_up else needy
            failed = any(str(instance.address) in walk.skipped for instance in expected)
            self._pause_s = min(2 * self._pause_s + PROBE_S, PAUSE_MAX_S) if failed else 0
            await asyncio.sleep(self._pause_s)

    async def _heal(self, needy: list[Instance]) -> Walk | None:
        """Walks, unless another client is at it. Two walks at once would only waste work."""
        link = needy[0].link
        try:
            if not await link.call(scripts.lease(self._holder, LEASE_S * 1000)):
                return None
        except Failure:
            return None

        async def keep_lease() -> None:
            while True:
                await asyncio.sleep(LEASE_S / 4)
                link.send(scripts.lease(self._holder, LEASE_S * 1000), lambda _: None)

        names = ", ".join(str(instance.address) for instance in needy)
        log.warning("Walking the farm to bring %s up to date.", names)
        renewing = asyncio.create_task(keep_lease())
        try:
            walk = await self.walk(log_progress(PROGRESS_S, logging.WARNING))
        finally:
            renewing.cancel()
            link.send(scripts.lease(self._holder, 0), lambda _: None)
        log.warning("Walked %s.", walk)
        return walk


def log_progress(interval_s: float, level: int = logging.INFO) -> Callable[[Walk], None]:
    """A progress callback that logs a line every so often."""
    logged_at = monotonic()

    def report(walk: Walk) -> None:
        nonlocal logged_at
        if monotonic() - logged_at >= interval_s:
            logged_at = monotonic()
            log.log(level, "Walking: %s.", walk)

    return report


async def _clear(instance: Instance, doubted: bytes, behind: bytes) -> None:
    if doubted or behind:
        await instance.link.call(scripts.mark(doubted, behind))
        await instance.probe()


async def _on_each(
    instances: Iterable[Instance], action: Callable[[Instance], Awaitable[None]]
) -> None:
    """An instance on which the action fails is left as it was, for a later round."""

    async def attempt(instance: Instance) -> None:
        with suppress(Failure):
            await action(instance)

    await asyncio.gather(*map(attempt, instances))
