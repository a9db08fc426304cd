"""A copy of the flags and switches in this process, which keeps itself up to date."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from rillfold.concurrency import logger, require_loop
from rillfold.errors import Unavailable
from rillfold.flags.rules import Rule
from rillfold.flags.types import Feature

POLL_S = 0.3
"""A change passes through two mirrors on its way to a client, and has a second to get there."""
STALE_S = 3.0
"""A copy that nothing has confirmed for this long is no longer the best that there is."""


class Snapshot(NamedTuple):
    version: str
    """The stamp of the latest change in hex, a dash, and a digest of the latest few."""
    rules: Mapping[str, Rule]
    switches: Mapping[str, Feature] = {}

    @property
    def stamp(self) -> int:
        return int(self.version.partition("-")[0], 16)


class Mirror:
    """`fetch` is given the snapshot in hand, and returns that very one if it is still current."""

    def __init__(self, fetch: Callable[[Snapshot | None], Awaitable[Snapshot]]) -> None:
        self._fetch = fetch
        self._confirmed_at = -math.inf
        self._task: asyncio.Task[None] | None = None
        self.snapshot: Snapshot | None = None
        """Any thread may read it. It is replaced whole, and outlasts any outage."""
        self.listeners: list[Callable[[], None]] = []

    @property
    def age_s(self) -> float:
        """Since the snapshot was last known to be current."""
        return time.monotonic() - self._confirmed_at

    async def current(self) -> Snapshot:
        return self.snapshot or await self.refresh()

    async def refresh(self) -> Snapshot:
        require_loop()
        fetched = await self._fetch(self.snapshot)
        held = self.snapshot
        # A slow reply, or a server that is a moment behind, must not turn a flag back on. But a
        # store that stays behind has been replaced.
        if held and fetched.stamp < held.stamp and self.age_s < STALE_S:
            return held
        self.snapshot, self._confirmed_at = fetched, time.monotonic()
        if fetched is not held:
            for listener in self.listeners:
                listener()
        return fetched

    def follow(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._poll())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _poll(self) -> None:
        """Unlike `repeat`, it does not slow down after a failure, and is silent about a blip."""
        reported = False
        while True:
            await asyncio.sleep(POLL_S)
            try:
                await self.refresh()
                reported = False
            except Exception as error:
                if not reported and (self.age_s > STALE_S or not isinstance(error, Unavailable)):
                    logger.warning("Flags and switches stay as they were last seen: %s", error)
                    reported = True
