"""`db.feeds.watch`."""

import asyncio
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Literal, Self, cast

import msgspec

from rillfold.api.backend import Backend
from rillfold.feeds.live.events import Event, EventStream
from rillfold.feeds.types import Counts, Item, Reload, Update
from rillfold.operations.live import WatchRequest, watch_feed

RECONNECT_PAUSE_S = 0.05
"""Keeps a client whose streams end at once from spinning."""


class AsyncWatch:
    """The updates of a feed. It is in effect once it is awaited, entered or iterated over.

    A stream that ends is opened again, on another server if need be, and then starts with a
    `reload`. If none answers for `retry_s`, reading raises `Unavailable`, and may be tried again.
    """

    def __init__(self, backend: Backend, feed: str, *, counts: bool = False) -> None:
        self._backend, self._request = backend, WatchRequest(feed, counts)
        self._opening: asyncio.Task[EventStream] | None = None
        """A task of its own, so that a reader's short timeouts do not keep it from finishing."""
        self._events: deque[Event] = deque()
        self._closed = False

    def __del__(self) -> None:
        if self._opening and not (loop := self._opening.get_loop()).is_closed():
            loop.call_soon_threadsafe(_abandon, self._opening)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        if (update := await self.next()) is None:
            raise StopAsyncIteration
        return update

    async def next(self, timeout_s: float | None = None) -> Update | None:
        """The next update. None if there is none in that time, or if the watch is closed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not self._events and (stream := await self._open()):
                    events = await stream.receive()
                    self._events += events
                    if not events:
                        stream.close()
                        self._opening = None
                        await asyncio.sleep(RECONNECT_PAUSE_S)
        return _update(self._events.popleft()) if self._events and not self._closed else None

    async def close(self) -> None:
        self._closed = True
        if self._opening:
            _abandon(self._opening)

    async def _open(self) -> EventStream | None:
        if self._closed or self._backend.closed:
            return None
        opening = self._opening = self._opening or asyncio.create_task(
            self._backend.call(watch_feed, self._request)
        )
        if not opening.done():
            await asyncio.wait([opening])
        if opening.cancelled() or opening.exception():
            self._opening = None
        if self._closed:
            return None
        stream = opening.result()
        self._request.last_event_id = "0"
        return stream


def _abandon(opening: asyncio.Task[EventStream]) -> None:
    if not opening.done():
        opening.cancel()
    elif not opening.cancelled() and not opening.exception():
        opening.result().close()


def _update(event: Event) -> Update:
    if event.name == "reload":
        return Update("reload", reason=msgspec.json.decode(event.data, type=Reload).reason)
    if event.name == "counts":
        return Update("counts", counts=msgspec.json.decode(event.data, type=Counts))
    kind = cast(Literal["add", "remove", "edit"], event.name)
    return Update(kind, msgspec.json.decode(event.data, type=Item))
