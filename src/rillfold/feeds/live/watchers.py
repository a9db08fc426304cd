"""One client's queue of events."""

import asyncio
from collections.abc import Callable

import msgspec

from rillfold import limits
from rillfold.feeds.live.events import Event, EventStream
from rillfold.feeds.types import Reason, Reload

EVENT_COST_BYTES = 200
"""What an event counts for in a backlog, besides its data."""

MARKED = Event("marked", b"{}")
"""Some of the feed's items were marked seen or read. It is never sent on to a client."""


def reload_event(reason: Reason) -> Event:
    return Event("reload", msgspec.json.encode(Reload(reason)))


class Watcher(EventStream):
    def __init__(self, on_close: Callable[[Watcher], None]) -> None:
        super().__init__()
        self._on_close = on_close
        self.hears_marks = False
        self._events: list[Event] = []
        self._backlog_bytes = 0
        self._stirred = asyncio.Event()

    def put(self, event: Event) -> bool:
        """False if the client is too far behind, and must be dropped."""
        if event is MARKED and not self.hears_marks:
            return True
        self._backlog_bytes += len(event.data) + EVENT_COST_BYTES
        if self._backlog_bytes > limits.WATCH_BACKLOG_BYTES:
            self._events = []
            return False
        self._events.append(event)
        self._stirred.set()
        return True

    async def receive(self) -> list[Event]:
        if not self.ended.is_set():
            await self._stirred.wait()
            self._stirred.clear()
        events, self._events, self._backlog_bytes = self._events, [], 0
        return events

    def close(self) -> None:
        if not self.ended.is_set():
            super().close()
            self._stirred.set()
            self._on_close(self)
