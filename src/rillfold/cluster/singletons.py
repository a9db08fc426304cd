"""Starts and stops this member's singleton jobs as the cluster assigns them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from rillfold.concurrency import repeat

type Job = Callable[[], Awaitable[object]]
"""Runs until it is cancelled. If it returns or fails, it is started again after a pause."""

RESTART_PAUSE_S = 1.0

logger = logging.getLogger("rillfold.cluster")


class Singletons:
    def __init__(self, jobs: Mapping[str, Job], on_stopped: Callable[[], None]) -> None:
        self.running: dict[str, asyncio.Task[None]] = {}
        """Includes those that were cancelled and are still cleaning up."""
        self._jobs = dict(jobs)
        self._on_stopped = on_stopped
        self._cancelled: set[str] = set()

    def assign(self, names: set[str]) -> None:
        """Run these and no others. A job never starts while its last run is still stopping."""
        for name in self.running.keys() - names - self._cancelled:
            logger.debug("Stopping the singleton %r.", name)
            self._cancelled.add(name)
            self.running[name].cancel()
        for name in names - self.running.keys():
            logger.debug("Starting the singleton %r.", name)
            run = repeat(f"The singleton {name!r}", self._once(name), RESTART_PAUSE_S)
            self.running[name] = asyncio.create_task(run, name=name)
            self.running[name].add_done_callback(self._stopped)

    def _once(self, name: str) -> Job:
        async def run() -> None:
            try:
                await self._jobs[name]()
            finally:
                # A job that swallows its cancellation, or fails in cleaning up, still stops.
                if name in self._cancelled:
                    raise asyncio.CancelledError

        return run

    def _stopped(self, task: asyncio.Task[None]) -> None:
        del self.running[task.get_name()]
        self._cancelled.discard(task.get_name())
        self._on_stopped()
