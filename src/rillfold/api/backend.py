"""Where operations run, and trying them again when that fails."""

import asyncio
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec import Struct

from rillfold.api.settings import Settings
from rillfold.concurrency import require_loop
from rillfold.errors import Invalid, Overloaded, SwitchedOff, Unavailable
from rillfold.operations.declaration import Operation
from rillfold.operations.store import Store, scheme_of
lazy from rillfold.api.remote import Remote

FIRST_PAUSE_S = 0.02
LONGEST_PAUSE_S = 1.0


class Options(NamedTuple):
    settings: Settings
    retry_s: float
    timeout_s: float
    background: bool


class Backend(ABC):
    store: Store | None = None
    """The store, if it is in this process."""

    def __init__(self, retry_s: float) -> None:
        self._retry_s = retry_s
        self._closed = False

    @property
    def closed(self) -> bool:
        return self._closed

    async def call[Request: Struct, Reply](
        self, operation: Operation[Request, Reply], request: Request
    ) -> Reply:
        """The request's times and keys are fixed by now, so a second attempt changes nothing."""
        if operation.writes or not (self.store and self.store.engine.reads_in_any_thread):
            require_loop()
        return await self.retrying(lambda: self._attempt(operation, request))

    async def call_once[Request: Struct, Reply](
        self, operation: Operation[Request, Reply], request: Request
    ) -> Reply:
        """For a caller that polls, and so needs no retries."""
        return await self._attempt(operation, request)

    async def retrying[Reply](self, attempt: Callable[[], Awaitable[Reply]]) -> Reply:
        deadline, pause_s = None, FIRST_PAUSE_S
        while not self._closed:
            try:
                return await attempt()
            except SwitchedOff:
                raise
            except Unavailable as error:
                require_loop()
                pause_s = LONGEST_PAUSE_S if isinstance(error, Overloaded) else pause_s
                deadline = deadline or time.monotonic() + self._retry_s
                if time.monotonic() + pause_s > deadline:
                    raise
            await asyncio.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(pause_s * 2, LONGEST_PAUSE_S)
        raise Invalid("This database is closed.")

    async def close(self) -> None:
        self._closed = True

    @abstractmethod
    async def _attempt[Request: Struct, Reply](
        self, operation: Operation[Request, Reply], request: Request
    ) -> Reply: ...


class Local(Backend):
    store: Store

    def __init__(self, store: Store, retry_s: float) -> None:
        super().__init__(retry_s)
        self.store = store

    async def close(self) -> None:
        await super().close()
        await self.store.close()

    async def _attempt[Request: Struct, Reply](
        self, operation: Operation[Request, Reply], request: Request
    ) -> Reply:
        with operation.gate(self.store):
            return await operation.run(self.store, request)


async def connect(options: Options) -> Backend:
    settings = options.settings
    if scheme_of(settings.store) in ("http", "https"):
        return Remote(options)
    store = await Store.open(settings.store, settings.log, settings.node_id, settings.search)
    store.use_sites(settings.sites, settings.scrub_mb_per_s)
    if options.background:
        store.start_when_needed()
    return Local(store, options.retry_s)
