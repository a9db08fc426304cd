"""The farm as an engine."""

import asyncio
from collections.abc import Callable

from rillfold.engines.contract import Capacity, Engine, GuardedRows, InstanceStatus, Spaces
from rillfold.engines.farm.healer import Healer
from rillfold.engines.farm.layout import ROSHI_SPACE
from rillfold.engines.farm.meter import Meter
from rillfold.engines.farm.repair import Repairs
from rillfold.engines.farm.replicas import Replicas
from rillfold.engines.farm.rows import FarmRows
from rillfold.engines.farm.sets import FarmSets
from rillfold.engines.farm.settings import Settings
from rillfold.engines.farm.spaces import list_spaces
from rillfold.engines.farm.walker import Walk
from rillfold.errors import Unavailable, Unsupported

STRAGGLER_S = 0.5
"""How long opening waits for the last instances, once a quorum of replicas has answered."""


class Farm(Engine):
    """Full replicas of sharded Redis, with quorums, read repair and a walker."""

    kind = "farm"

    def __init__(self, settings: Settings) -> None:
        self.meter = Meter()
        self.capacity = Capacity(set_members={ROSHI_SPACE: settings.options.max_size})
        self._settings = settings
        self._replicas = Replicas(settings, self.meter)
        self._repairs = Repairs(self._replicas)
        self.sets = sets = FarmSets(self._replicas, self._repairs)
        self.rows = rows = FarmRows(self._replicas, self._repairs)
        self._healer = Healer(self._replicas, sets, rows)

    @property
    def guarded(self) -> GuardedRows:
        raise Unsupported(
            "A Redis farm cannot compare and set, because its replicas merge writes and never "
            "agree on an order. Use SQLite or Cassandra for unique fields and transactions."
        )

    async def spaces(self) -> Spaces:
        return await list_spaces(self._replicas)

    async def walk(self, on_progress: Callable[[Walk], object] | None = None) -> Walk:
        """Makes the replicas equal, in one rate-limited pass, and lets refilled instances vote.

        It is safe at any time and from any number of clients. Instances that fail are left out,
        and named in the result's `skipped`.
        """
        return await self._healer.walk(on_progress)

    def status(self) -> list[InstanceStatus]:
        return [
            InstanceStatus(
                str(instance.address),
                number,
                None if instance.up else str(instance.link.failure),
                instance.up and instance.voting,
                instance.missed_writes or not instance.voting or bool(instance.standing.behind),
            )
            for number, replica in enumerate(self._replicas.shards)
            for instance in replica
        ]

    async def close(self) -> None:
        await self._healer.close()
        await self._repairs.close()
        await self._replicas.close()

    async def start(self, heal: bool, must_answer: bool) -> None:
        """The second half of `open_farm`."""
        instances = self._replicas.instances
        pending = {asyncio.create_task(instance.revive()) for instance in instances}
        try:
            while pending and not self._has_quorum():
                _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if pending:
                # Only the last to answer may know that this is not a new farm.
                marked = any(instance.standing.mark for instance in instances)
                await asyncio.wait(pending, timeout=STRAGGLER_S if marked else None)
        finally:
            for attempt in pending:
                attempt.cancel()
        for instance in instances:
            if instance.misconfigured:
                raise instance.misconfigured
        if must_answer and not any(instance.up for instance in instances):
            problems = "; ".join(f"{each.address}: {each.problem}" for each in self.status())
            raise Unavailable(f"No Redis of the farm answers ({problems}).")
        await self._healer.adopt()
        if heal:
            self._healer.start()

    def _has_quorum(self) -> bool:
        whole = sum(all(instance.up for instance in replica) for replica in self._replicas.shards)
        return whole >= max(self._settings.write_quorum, self._settings.read_quorum)
