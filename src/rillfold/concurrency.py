"""Sharing and pacing work on an event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import Any

INLINE_ITEMS = 2000
"""Work on up to this many items takes a few milliseconds: less than it is worth a thread for."""

logger = logging.getLogger("rillfold")
_loopless = ContextVar("loopless", default=False)


class Batcher[Request, Reply]:
    """Lets the calls that arrive while one batch is in flight share the next. There is no timer.

    `run` answers each request in order, with a reply or with an exception for that caller alone.
    """

    def __init__(
        self, run: Callable[[list[Request]], Awaitable[Sequence[Reply | Exception]]]
    ) -> None:
        self._run = run
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._task: asyncio.Task[None] | None = None

    def __call__(self, request: Request) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Reply] = loop.create_future()
        self._waiting.append((request, future))
        if self._task is None:
            self._task = loop.create_task(self._work())
        return future

    async def drain(self) -> None:
        """Waits until every call so far has its answer."""
        if self._task is not None:
            await asyncio.shield(self._task)

    async def _work(self) -> None:
        try:
            while batch := self._waiting:
                self._waiting = []
                try:
                    replies = await self._run([request for request, _ in batch])
                except Exception as error:
                    replies = [error] * len(batch)
                for (_, future), reply in zip(batch, replies, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(reply, Exception):
                        future.set_exception(reply)
                    else:
                        future.set_result(reply)
        finally:
            self._task = None


async def compute[Reply](items: int, work: Callable[[], Reply]) -> Reply:
    """Runs CPU work on that many items, in a thread if it would hold up the loop."""
    return work() if items <= INLINE_ITEMS else await in_thread(work)


async def in_thread[Reply](work: Callable[[], Reply], threads: Executor | None = None) -> Reply:
    require_loop()
    try:
        future = asyncio.get_running_loop().run_in_executor(threads, work)
    except RuntimeError:
        # Thread pools take no work once the interpreter is exiting, which is when buffers flush.
        return work()
    return await future


class NeedsLoop(BaseException):
    """A coroutine that was tried without an event loop has to start over on its own."""


def without_loop[Reply](coroutine: Coroutine[Any, Any, Reply]) -> Reply:
    """Runs a coroutine to its end in this thread, unless it calls `require_loop`."""
    token = _loopless.set(True)
    try:
        coroutine.send(None)
    except StopIteration as stop:
        reply: Reply = stop.value
        return reply
    finally:
        _loopless.reset(token)
    raise RuntimeError("A coroutine waited for an event loop without calling `require_loop`.")


def require_loop() -> None:
    """Goes before any waiting or writing that `without_loop` could reach."""
    if _loopless.get():
        raise NeedsLoop


async def repeat(name: str, job: Callable[[], Awaitable[object]], pause_s: float) -> None:
    """Runs a job for ever, with a pause between runs. A failure is logged once, and retried."""
    failure = None
    while True:
        try:
            await job()
            failure = None
        except Exception as error:
            if failure != (failure := repr(error)):
                logger.warning("%s failed, and will be tried again: %s", name, failure)
            await asyncio.sleep(1)
        await asyncio.sleep(pause_s)
