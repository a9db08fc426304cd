"""`db.feeds.watch`."""

import asyncio
from collections import deque
from collections.abc import Generator
from typing import Any, Literal, Self, cast

import msgspec

from rillfold.api.backend import Backend
from rillfold.feeds.live.events import Event, EventStream
from rillfold.feeds.types import Item, Reload, Update
from rillfold.operations.live import WatchRequest, watch_feed

RECONNECT_PAUSE_S = 0.05
"""Keeps a client whose streams end at once from spinning."""


class AsyncWatch:
    """The updates of a feed. It is in effect once it is awaited, entered or iterated over.

    A stream that ends is opened again, on another server if need be, and then starts with a
    `reload`. If none answers for `retry_s`, reading raises `Unavailable`, and may be tried again.
    """

    def __init__(self, backend: Backend, feed: str) -> None:
        self._backend, self._request = backend, WatchRequest(feed)
        self._stream: EventStream | None = None
        self._events: deque[Event] = deque()
        self._closed = False
        self._loop: asyncio.AbstractEventLoop | None = None

    def __del__(self) -> None:
        if self._stream and self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._stream.close)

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
        try:
            async with asyncio.timeout(timeout_s):
                while not self._events and (stream := await self._open()):
                    self._events += await stream.receive()
                    if not self._events:
                        self._stream = None
                        await asyncio.sleep(RECONNECT_PAUSE_S)
        except TimeoutError:
            return None
        return _update(self._events.popleft()) if self._events else None

    async def close(self) -> None:
        self._closed = True
        self._events.clear()
        if self._stream:
            self._stream.close()

    async def _open(self) -> EventStream | None:
        if self._stream is None and not self._closed and not self._backend.closed:
            self._loop = asyncio.get_running_loop()
            self._stream = await self._backend.call(watch_feed, self._request)
            self._request = WatchRequest(self._request.feed, last_event_id="0")
            if self._closed:
                self._stream.close()
        return None if self._closed else self._stream


def _update(event: Event) -> Update:
    if event.name == "reload":
        return Update("reload", reason=msgspec.json.decode(event.data, type=Reload).reason)
    kind = cast(Literal["add", "remove", "edit"], event.name)
    return Update(kind, msgspec.json.decode(event.data, type=Item))
