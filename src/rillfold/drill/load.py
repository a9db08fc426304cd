"""Clients that keep calling from a thread of their own, and the record of their calls."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from typing import Any, Self

from rillfold.drill.history import Call
from rillfold.errors import RillfoldError

type Client = Callable[[], Awaitable[object]]
"""Makes some calls. It is called again and again, until the load stops."""

current_call: ContextVar[Call] = ContextVar("current_call")
_client: ContextVar[int | None] = ContextVar("client", default=None)

POLL_S = 0.05


class Load(ABC):
    """Its blocking methods are for the thread that inflicts the faults."""

    def __init__(self) -> None:
        self.history: list[Call] = []
        self.stopping = False
        self.zero = time.monotonic()
        self._clients: list[asyncio.Task[None]] = []
        self._latest: dict[int | None, float] = {}
        """When each client began the last call that it has finished."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="load", daemon=True)

    @abstractmethod
    async def prepare(self) -> Sequence[Client]: ...

    @abstractmethod
    async def catch_up(self) -> None:
        """Waits for what is done in the background about the writes so far."""

    @abstractmethod
    async def read_back(self) -> None:
        """Makes the final reads, of every key that was written."""

    def now(self) -> float:
        return time.monotonic() - self.zero

    async def record(self, request: Callable[[], Awaitable[object]], **facts: Any) -> bool:
        """Makes a call, and tells whether it was acknowledged. `facts` are fields of `Call`."""
        self.history.append(call := Call(self.now(), **facts))
        token = current_call.set(call)
        try:
            await request()
            call.outcome = "acknowledged"
        except RillfoldError as error:
            # A refusal speaks only for the last attempt.
            call.outcome = "refused" if error.status < 500 and not call.retries else "unknown"
            call.error = str(error)
        finally:
            current_call.reset(token)
        call.ended, self._latest[_client.get()] = self.now(), call.began
        return call.outcome == "acknowledged"

    def start(self) -> None:
        async def keep_calling(number: int, client: Client) -> None:
            _client.set(number)
            while not self.stopping:
                await client()

        async def start() -> None:
            clients = enumerate(await self.prepare())
            self.zero = time.monotonic()
            self._clients = [asyncio.create_task(keep_calling(*client)) for client in clients]

        self._run(start())

    def carry_on(self) -> None:
        """Waits until every client has made a whole call, and the background work has followed.

        Otherwise clients could sit out a total outage in their retries, and nothing would fail.
        """

        async def carry_on(since: float) -> None:
            for number, client in enumerate(self._clients):
                while self._latest.get(number, -1) < since:
                    if (await asyncio.wait([client], timeout=POLL_S))[0]:
                        return client.result()
            return await self.catch_up()

        self._run(carry_on(self.now()))

    def finish(self) -> None:
        async def finish() -> None:
            self.stopping = True
            await asyncio.gather(*self._clients)
            await self.read_back()

        self._run(finish())

    def _run[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        async def cancel() -> None:
            self.stopping = True
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self._run(cancel())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
