"""What operations need from other machines, and asking whether it is there."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from rillfold.concurrency import logger
from rillfold.engines.contract import Engine
from rillfold.flags.journal import SPACE
from rillfold.search.contract import Index
lazy from rillfold.logs.kafka.probes import probes as kafka_probes

type Probe = Callable[[], Awaitable[object]]

NAP_S = 0.1
"""Patience is counted in naps, so a process that is paused or starved does not blame others."""
HEDGE_NAPS = 3
"""How long the first probe has to itself."""
ROUND_NAPS = 20
FAILED_ROUNDS = 2
"""In a row, before a dependency counts as down."""
STORE_KEYS = [b"probe %d" % number for number in range(12)]
"""Spread over the shards. Losing a part of the store is no reason to refuse the rest."""
STORELESS = ("cold",)
LOGGED = ("streams", "stats", "search")


class Dependency:
    """It is up if any one of its probes succeeds, however late.

    `may_serve` tells whether a feature may need it, for its writes or for its reads.
    """

    def __init__(
        self, name: str, probes: Sequence[Probe], may_serve: Callable[[str, bool], bool]
    ) -> None:
        self.name, self.may_serve, self._probes = name, may_serve, probes
        self.failed_rounds = 0
        self.probed_at = time.monotonic()
        self._answers = 0
        self._error: str | None = None
        self._attempts: set[asyncio.Task[None]] = set()

    @property
    def failure(self) -> str | None:
        """Why it counts as down, if it does."""
        if self.failed_rounds < FAILED_ROUNDS:
            return None
        return self._error or "It does not answer."

    async def probe(self) -> bool:
        """One round: the first probe, and the others if that fails or is slow."""
        answers = self._answers
        for probes, naps in ((self._probes[:1], HEDGE_NAPS), (self._probes[1:], ROUND_NAPS)):
            for probe in probes:
                self._attempts.add(task := asyncio.create_task(self._attempt(probe)))
                task.add_done_callback(self._attempts.discard)
            for _ in range(naps):
                if self._attempts and self._answers == answers:
                    await asyncio.wait(self._attempts, timeout=NAP_S)
            self.probed_at = time.monotonic()
            if self._answers > answers:
                return True
        self.failed_rounds += 1
        if self.failed_rounds == FAILED_ROUNDS:
            logger.warning("The dependency %r is down: %s", self.name, self.failure)
        return False

    async def close(self) -> None:
        for task in self._attempts:
            task.cancel()
        await asyncio.gather(*self._attempts, return_exceptions=True)

    async def _attempt(self, probe: Probe) -> None:
        """It may outlast its round, up to the timeout of what it calls."""
        try:
            await probe()
        except Exception as error:
            self._error = str(error) or repr(error)
            return
        if self.failure:
            logger.warning("The dependency %r has recovered.", self.name)
        self._answers += 1
        self.failed_rounds, self._error = 0, None


def of_engine(engine: Engine) -> list[Dependency]:
    """Reads may outlast writes, as on a full Redis. What is written has expired already."""
    if not engine.status():
        return []
    reads = [partial(engine.rows.get, SPACE, [(key, b"")]) for key in STORE_KEYS]
    writes = [partial(engine.rows.write, SPACE, [(key, b"", 0, b"", 1)]) for key in STORE_KEYS]
    return [
        Dependency("store", reads, lambda feature, _: feature not in STORELESS),
        Dependency("store-writes", writes, lambda feature, w: w and feature not in STORELESS),
    ]


def of_log(url: str) -> Dependency:
    return Dependency("log", kafka_probes(url), lambda feature, _: feature in LOGGED)


def of_index(index: Index) -> Dependency:
    return Dependency(
        "index", [partial(index.editions, "probe")], lambda feature, _: feature == "search"
    )
